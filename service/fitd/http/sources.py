"""The endpoint that reads Parquet files under the operator's data root."""

import math
from typing import Any

from pydantic import Field

from fitd.estimation.cost import Cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.examples import Examples
from fitd.http.fields import ColumnFields, SpellingFields
from fitd.http.replies import RefusedError
from fitd.http.results import ResultsQuery
from fitd.jobs.tables import default_options
from fitd.runtime.errors import FitError
from fitd.schema.options import Strict
from fitd.schema.requests import TableOptions
from fitd.schema.responses import BatchReply, FitReply
from fitd.sources.jobs import source_job
from fitd.sources.workers import ClusterError
from fitd.tables.choice import Wanted
from fitd.tables.options import ReadOptions


class _Source(Strict):
    source: str = Field(min_length=1, max_length=1024)
    """A file, a folder or a glob, within the operator's data root."""


class SourceRequest(SpellingFields, ColumnFields, _Source):
    """Parquet files that the server can read, the columns to use and the options of the fit."""

    options: TableOptions | None = None
    """The rest of a fit request. Output for each row and mini-batches are refused."""


_EXAMPLES: Examples = {
    "folder": ("All files of a folder", {"source": "readings", "x": ["time"], "y": "signal"}),
    "groups": (
        "A robust line for each sensor",
        {"source": "readings/*.parquet", "group_by": "sensor", "options": {"loss": "huber"}},
    ),
}


@endpoint(
    "/v1/fit/source",
    takes=SourceRequest,
    gives=FitReply | BatchReply,
    query=ResultsQuery,
    examples=_EXAMPLES,
    time_limit="max_source_seconds",
)
def fit_source(request: SourceRequest, call: Call) -> Work[Any]:
    """Fit one model to Parquet files of any size, or to each of their columns or groups.

    It is off until the operator sets `FITD_DATA_ROOT`.
    """
    root, scheduler = call.settings.data_root, call.settings.scheduler
    if root is None:
        raise FitError("Sources are off. Ask the operator to set FITD_DATA_ROOT.", "/source")
    query, wanted = call.query(ResultsQuery), Wanted.of(request)
    yield Cost(math.inf, 2**24)
    options = request.options or TableOptions()
    defaults = default_options(wanted).items()
    unset = {name: value for name, value in defaults if name not in options.model_fields_set}
    try:
        spec = options.model_copy(update=unset).to_spec()
        query.check(spec)
        job = source_job(request.source, root, wanted, ReadOptions.of(request), spec, call.budget)
        yield job.cost()
        reply: Any = job.run(call.budget, scheduler)
    except ClusterError as error:
        raise RefusedError(503, error.code, error.detail, {"retry-after": "5"}) from None
    except FitError as error:
        error.pointer = error.pointer and _place_in_request(error.pointer)
        raise
    for result in reply.get("results", ()):
        for fault in result.get("error", {}).get("errors", ()):
            fault["pointer"] = _place_in_request(fault["pointer"])
    return query.answer(reply, spec)


def _place_in_request(pointer: str) -> str:
    """The core points into a fit request, whose options stand here under `options`."""
    field = pointer.removeprefix("/").partition("/")[0]
    is_option = field in TableOptions.model_fields and field not in SourceRequest.model_fields
    return f"/options{pointer}" if is_option else pointer
