"""The endpoint that reads Parquet files under the operator's data root."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fitd.estimation.cost import Cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.replies import RefusedError
from fitd.runtime.errors import FitError
from fitd.schema.json.cells import Cells
from fitd.schema.options import Strict
from fitd.schema.requests import FitOptions
from fitd.schema.responses import BatchReply, FitReply
from fitd.tables.choice import Wanted


def _as_names(value: Any) -> Any:
    """One name stands for a list of it. The decoder takes an empty list for numbers."""
    if isinstance(value, str):
        return [value]
    return [] if value is None or (isinstance(value, Cells) and not len(value)) else value


class SourceRequest(Strict):
    """Parquet files that the server can read, the columns to use and the options of the fit."""

    source: str = Field(min_length=1, max_length=1024)
    """A file, a folder or a glob, within the operator's data root."""
    x: Annotated[list[str], Field(fail_fast=True), BeforeValidator(_as_names)] = Field([])
    """By default the columns that a formula names, or else the other number and date columns."""
    y: str | None = None
    """The column to fit. By default the last column of numbers."""
    weights: str | None = None
    """A column of relative weights."""
    sigma: str | None = None
    """A column of absolute standard deviations."""
    group_by: str | None = None
    """Fit the rows of each of this column's values apart, and answer like a batch."""
    options: FitOptions | None = None
    """The rest of a fit request. Output for each row and mini-batches are refused."""


_EXAMPLES = {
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
    examples=_EXAMPLES,
    time_limit="max_source_seconds",
)
def fit_source(request: SourceRequest, call: Call) -> Work[FitReply | BatchReply]:
    """Fit one model to Parquet files of any size, or to each of their groups.

    It is off until the operator sets `FITD_DATA_ROOT`.
    """
    root, scheduler = call.settings.data_root, call.settings.scheduler
    if root is None:
        raise FitError("Sources are off. Ask the operator to set FITD_DATA_ROOT.", "/source")
    wanted = Wanted(tuple(request.x), request.y, request.weights, request.sigma, request.group_by)
    yield Cost(math.inf, 2**24)
    from fitd.sources.jobs import source_job
    from fitd.sources.workers import ClusterError

    try:
        spec = (request.options or FitOptions()).to_spec()
        job = source_job(request.source, root, wanted, spec, call.budget)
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
    return reply


def _place_in_request(pointer: str) -> str:
    """The core points into a fit request, whose options stand here under `options`."""
    field = pointer.removeprefix("/").partition("/")[0]
    is_option = field in FitOptions.model_fields and field not in SourceRequest.model_fields
    return f"/options{pointer}" if is_option else pointer
