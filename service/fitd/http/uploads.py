"""The endpoints that take a file."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, WithJsonSchema

from fitd.data.dataset import Dataset
from fitd.estimation.cost import Cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.forms import read_form
from fitd.http.replies import packed
from fitd.http.routes import batch_cost
from fitd.runtime.errors import FitError, TooLargeError, pointer_to, quoted
from fitd.schema.json.decode import Scanned
from fitd.schema.options import Strict
from fitd.schema.requests import FitOptions
from fitd.schema.responses import BatchReply, FitReply
from fitd.schema.validation import validate
from fitd.tables.choice import Wanted
from fitd.tables.columns import is_text
from fitd.tables.documents import decode_options, request_job
from fitd.tables.formats import read_file
from fitd.tables.jobs import table_job
from fitd.tables.limits import FileLimits
from fitd.tables.listing import TableReply, list_table
from fitd.tables.table import Table

_FORM = "multipart/form-data"
_LONGEST_NAME = 2**16


class TableForm(Strict):
    """A table."""

    file: Annotated[Any, WithJsonSchema({"type": "string", "format": "binary"})]
    """CSV, TSV or columns separated by spaces (also gzipped), xlsx, Parquet or Arrow."""
    sheet: str | None = None
    """A workbook's sheet. By default the first that holds a table."""


class FileForm(TableForm):
    """A table, the columns to use and the options of the fit."""

    x: list[str] = Field([], examples=[[]])
    """By default the columns that a formula names, or else the other number and date columns."""
    y: str | None = None
    """The column to fit. By default the last column of numbers."""
    weights: str | None = None
    """A column of relative weights."""
    sigma: str | None = None
    """A column of absolute standard deviations."""
    group_by: str | None = None
    """Fit the rows of each of this column's values apart, and answer like a batch."""
    options: Annotated[Any, WithJsonSchema({"type": "string", "examples": ["{}"]})] = None
    """The rest of a fit request as JSON, such as `{"model": "four_pl"}`."""


Form = TypeVar("Form", bound=TableForm)


@endpoint("/v1/fit/file", takes=FileForm, gives=FitReply | BatchReply, media_type=_FORM)
def fit_file(body: bytearray, call: Call) -> Work[FitReply | BatchReply]:
    """Fit one model to an uploaded table, or to each of its groups."""

    def decode(text: bytes) -> Any:
        return Scanned(text, call.settings.max_values, call.budget.limits).parse()

    form = _form(FileForm, body, call)
    wanted = Wanted(tuple(form.x), form.y, form.weights, form.sigma, form.group_by)
    document = {} if form.options is None else decode_options(bytes(form.options), decode)
    spec = validate(FitOptions, document).to_spec()
    content = yield from _read(form, call, form.group_by)
    if isinstance(content, Table):
        job = table_job(content, wanted, spec, call.budget.limits)
    else:
        job = request_job(content, decode, wanted, document)
    del body, form, content

    sets = [job.data] if isinstance(job.data, Dataset) else [data for _, data in job.data]
    cost = batch_cost(job.spec, sets)
    # A packed file's numbers take more memory than its body has claimed.
    held = sum(data.x.values.nbytes for data in sets if isinstance(data, Dataset))
    yield Cost(cost.seconds, cost.bytes + held)
    return job.run(call.budget, packed)


@endpoint("/v1/table", takes=TableForm, gives=TableReply, media_type=_FORM)
def read_table(body: bytearray, call: Call) -> Work[TableReply]:
    """The columns of an uploaded table, as a fit would read them."""
    content = yield from _read(_form(TableForm, body, call), call)
    if not isinstance(content, Table):
        raise FitError("The file is JSON, not a table. Send it to /v1/fit.", "/file")
    cell_bytes = sum(200 if is_text(cells.type) else 50 for cells in content.cells)
    yield Cost(1e-8 * cell_bytes * len(content.rows), cell_bytes * len(content.rows))
    return list_table(content._replace(deadline=call.budget.deadline))


def _form(model: type[Form], body: bytearray, call: Call) -> Form:
    fields: dict[str, Any] = {}
    for name, content in read_form(body, call.header("content-type")):
        if name in fields and name != "x":
            raise FitError(f"{quoted(name)} is given twice. Give it once.", pointer_to(name))
        # A browser sends the fields that were left blank too.
        if name == "file" or (name == "options" and content):
            fields[name] = content
        elif text := str(content[:_LONGEST_NAME], errors="replace"):
            if name == "x":
                fields.setdefault(name, []).append(text)
            else:
                fields[name] = text
    return validate(model, fields)


def _read(form: TableForm, call: Call, labels: str | None = None) -> Work[Table | bytes]:
    """Only reading shows how far a file unpacks, so memory is claimed in growing steps.

    A step that is too small costs little, since the readers check their limits first.
    """
    settings = call.settings
    most_bytes, most_values = settings.max_body_bytes, settings.max_values
    size = len(form.file) + 2**18
    while True:
        max_bytes, max_values = min(size, most_bytes), min(size // 6, most_values)
        yield Cost(1e-8 * max_bytes, 2 * max_bytes + 24 * max_values)
        limits = FileLimits(max_bytes, max_values, call.budget.deadline)
        try:
            return read_file(form.file, limits, form.sheet, labels)
        except TooLargeError:
            if (max_bytes, max_values) == (most_bytes, most_values):
                raise
            size *= 4
