"""The endpoints that draw a fit or a batch."""

from fitd import plots
from fitd.data.dataset import Dataset
from fitd.estimation.cost import Cost
from fitd.http import examples
from fitd.http.costs import job_cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.forms import FORM
from fitd.http.replies import Reply
from fitd.http.uploads import FileForm, MemberQuery, uploaded_job
from fitd.jobs.tables import Job
from fitd.plots.query import DEFAULT_WIDTH, MEDIA_TYPES, PlotQuery
from fitd.schema.requests import BatchRequest, FitRequest

_PICTURES = tuple(MEDIA_TYPES.values())
_EXAMPLE = {"x": {"Dose": [1, 2, 4, 8, 16, 32]}, "y": [1.7, 2.8, 4.5, 6.1, 7.7, 8.6]}
#: To draw one panel of a grid, and to hold its pixels twice while they are packed.
_PANEL = Cost(0.01, 900_000)
_SVG_PANEL_BYTES = 300_000
#: To set up any figure and save it; and to place one row's point and residual.
_FIGURE_SECONDS, _ROW = 0.2, Cost(2e-7, 100)
#: Times the square of a PNG's width: its pixels, which are doubled both ways, and their copies.
_PIXEL_BYTES = 60


@endpoint(
    "/v1/plot",
    takes=FitRequest,
    gives=_PICTURES,
    query=PlotQuery,
    examples={"curve": ("A saturating curve", {**_EXAMPLE, "model": "michaelis_menten"})},
)
def plot(request: FitRequest, call: Call) -> Work[Reply]:
    """Fit one model to one data set, and draw it.

    The picture has the points, the curve and its confidence band, with the residuals below. With
    several columns it has observed against fitted values.
    """
    job = Job(request.to_spec(), request.to_dataset())
    return (yield from _draw(job, call.query(PlotQuery), call))


@endpoint(
    "/v1/plot/batch", takes=BatchRequest, gives=_PICTURES, query=PlotQuery, examples=examples.BATCH
)
def plot_batch(request: BatchRequest, call: Call) -> Work[Reply]:
    """Fit one model to many data sets, and draw them.

    Up to 8 are overlaid, and up to 400 are drawn as a grid.
    """
    job = Job(request.to_spec(), [*request.to_members()])
    return (yield from _draw(job, call.query(PlotQuery), call))


class FilePlotQuery(MemberQuery, PlotQuery):
    pass


@endpoint("/v1/plot/file", takes=FileForm, gives=_PICTURES, media_type=FORM, query=FilePlotQuery)
def plot_file(body: bytearray, call: Call) -> Work[Reply]:
    """Draw the fit or the batch that `/v1/fit/file` makes of the same form."""
    query, reading = call.query(FilePlotQuery), uploaded_job(body, call)
    del body
    job = yield from reading
    if query.member is not None:
        data = job.dataset(query.member)
        # A data set that shares parameters cannot be fitted without the others.
        if job.spec.shared is None:
            job = job._replace(data=data)
    return (yield from _draw(job, query, call, query.member))


def _draw(job: Job, query: PlotQuery, call: Call, member: int | None = None) -> Work[Reply]:
    plots.check_count(job, member)
    sets = job.datasets()
    rows = sum(len(data.y) for data in sets if isinstance(data, Dataset))
    cost, width = job_cost(job), query.width or DEFAULT_WIDTH
    panels = (_PANEL.bytes if query.format == "png" else _SVG_PANEL_BYTES) * len(sets)
    pixels = _PIXEL_BYTES * width**2 if query.format == "png" else 0
    yield Cost(
        cost.seconds + _FIGURE_SECONDS + _ROW.seconds * rows + _PANEL.seconds * len(sets),
        cost.bytes + pixels + panels + _ROW.bytes * rows,
    )
    _, picture = plots.plot_job(job, call.budget, query, member)
    return Reply([picture], MEDIA_TYPES[query.format])
