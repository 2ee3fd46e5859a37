"""The endpoints that answer other questions about the form of `/v1/fit/file`."""

from fitd import operations
from fitd.estimation.cost import Cost
from fitd.http.costs import compare_cost, job_cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.forms import FORM
from fitd.http.replies import Reply
from fitd.http.results import CSV
from fitd.http.uploads import FileForm, MemberQuery, uploaded_job, uploaded_table
from fitd.jobs.rows import fitted_rows
from fitd.jobs.tables import table_job
from fitd.presentation.results import table_as_csv
from fitd.schema.options import Textual
from fitd.schema.requests import TableCompareOptions, TableOptions
from fitd.schema.responses import CompareReply, ParametersReply
from fitd.tables.spelling import Mark

#: To hold one cell as an object and then as text, and to write it.
_CELL = Cost(2e-6, 250)


class RowsQuery(Textual):
    csv_decimal: Mark = "."
    """`,` writes decimal commas with semicolons between them, for a spreadsheet that expects so."""


@endpoint(
    "/v1/compare/file", takes=FileForm, gives=CompareReply, media_type=FORM, query=MemberQuery
)
def compare_file(body: bytearray, call: Call) -> Work[CompareReply]:
    """Rank several models on an uploaded table by AICc.

    `options` is the rest of a request to `/v1/compare`.
    """
    query, reading = call.query(MemberQuery), uploaded_table(body, call, TableCompareOptions)
    del body
    table, choice, options = yield from reading
    job = table_job(table, choice, options.to_spec(), call.budget.limits)
    del table
    data = job.dataset(query.member)
    candidates = options.for_columns(len(data.x.names))
    yield compare_cost(candidates, data)
    reply = operations.compare(candidates, data, call.budget)
    reply["columns"] = job.columns or {}
    if isinstance(job.data, list):
        reply["ids"] = [name for name, _ in job.data]
    return reply


@endpoint("/v1/parameters/file", takes=FileForm, gives=ParametersReply, media_type=FORM)
def name_parameters(body: bytearray, call: Call) -> Work[ParametersReply]:
    """Name the parameters that a fit of the same form would have, without fitting."""
    reading = uploaded_job(body, call)
    del body
    job = yield from reading
    yield Cost(0.01, job_cost(job).bytes)
    return {"parameters": job.parameter_names(call.budget)}


@endpoint("/v1/fitted/file", takes=FileForm, gives=(CSV,), media_type=FORM, query=RowsQuery)
def fitted_file(body: bytearray, call: Call) -> Work[Reply]:
    """Give an uploaded table back, with each row's fitted value and residual.

    The fit or the batch is the one that `/v1/fit/file` makes of the same form.
    """
    query, reading = call.query(RowsQuery), uploaded_table(body, call, TableOptions)
    del body
    table, choice, options = yield from reading
    job = table_job(table, choice, options.to_spec(), call.budget.limits)
    cost, cells = job_cost(job), len(table.rows) * (len(table.cells) + 3 * len(choice.y))
    yield Cost(cost.seconds + _CELL.seconds * cells, cost.bytes + _CELL.bytes * cells)
    columns = fitted_rows(table, choice, job, call.budget)
    return Reply([table_as_csv(columns, query.csv_decimal)], f"{CSV}; charset=utf-8")
