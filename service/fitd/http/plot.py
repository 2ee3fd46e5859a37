"""The endpoint that draws a fit."""

from fitd import driver, plots
from fitd.estimation.cost import Cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.replies import Reply
from fitd.http.routes import fit_cost
from fitd.plots.query import PlotQuery
from fitd.schema.requests import FitRequest

_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
_EXAMPLE = {"x": {"Dose": [1, 2, 4, 8, 16, 32]}, "y": [1.7, 2.8, 4.5, 6.1, 7.7, 8.6]}


@endpoint(
    "/v1/plot",
    takes=FitRequest,
    gives=tuple(_MEDIA_TYPES.values()),
    query=PlotQuery,
    examples={"curve": ("A saturating curve", {**_EXAMPLE, "model": "michaelis_menten"})},
)
def plot(request: FitRequest, call: Call) -> Work[Reply]:
    """Fit one model to one data set, and draw it.

    The picture has the points, the curve and its confidence band, with the residuals below. With
    several columns it has observed against fitted values.
    """
    query, spec, data = call.query(PlotQuery), request.to_spec(), request.to_dataset()
    cost, rows = fit_cost(spec, data), len(data.y)
    yield Cost(cost.seconds + 0.2 + 2e-7 * rows, cost.bytes + 60 * query.width**2 + 150 * rows)
    picture = plots.plot(
        driver.fit_one(spec, data, call.budget), query.format, query.y_name, query.width
    )
    return Reply([picture], _MEDIA_TYPES[query.format])
