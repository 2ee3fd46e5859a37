"""The endpoints that take a file."""

from functools import partial
from typing import Annotated, Any, TypeVar, get_origin

from pydantic import Field, WithJsonSchema

from fitd.estimation.cost import Cost
from fitd.http.costs import job_cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.fields import ColumnFields, SpellingFields
from fitd.http.forms import FORM, read_form
from fitd.http.results import ResultsQuery
from fitd.jobs.documents import decode_options, request_job
from fitd.jobs.formats import read_file
from fitd.jobs.tables import Job, choose_columns, default_options, table_job, value_count
from fitd.problem.spec import FitSpec
from fitd.runtime.errors import FitError, TooLargeError, pointer_to, quoted
from fitd.schema.json.decode import Scanned
from fitd.schema.options import Strict, Textual
from fitd.schema.requests import TableCompareOptions, TableOptions
from fitd.schema.responses import BatchReply, FitReply
from fitd.schema.validation import validate
from fitd.tables.arrow import is_text
from fitd.tables.choice import Choice, Wanted
from fitd.tables.limits import FileLimits
from fitd.tables.listing import TableReply, list_table
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

_LONGEST_FIELD = 2**16
#: No file within the limits has so many.
_MOST_ROWS = 2**40


class _File(Textual):
    file: Annotated[Any, WithJsonSchema({"type": "string", "format": "binary"})]
    """CSV, TSV or columns separated by spaces (also gzipped), xlsx, ods, xls, Parquet or Arrow."""


class _Layout(Strict):
    sheet: str | None = None
    """A workbook's sheet. By default the first that holds a table."""
    header_row: int | None = Field(None, ge=0, le=_MOST_ROWS)
    """The row with the names, as an editor or a spreadsheet numbers it. 0 means no header."""
    first_row: int | None = Field(None, ge=1, le=_MOST_ROWS)
    """The first row of data."""
    last_row: int | None = Field(None, ge=1, le=_MOST_ROWS)
    """The last row of data."""
    encoding: str | None = Field(None, max_length=100)
    """Of a text file that is neither Unicode nor Windows-1252, such as `gbk` or `shift_jis`."""


class TableForm(SpellingFields, _Layout, _File):
    """A table, and how to read it."""

    values: bool = True
    """Whether to list every cell. If not, each column has only its `preview`."""


class FileForm(SpellingFields, _Layout, ColumnFields, _File):
    """A table, how to read it, the columns to use and the options of the fit."""

    options: Annotated[Any, WithJsonSchema({"type": "string", "examples": ["{}"]})] = None
    """The rest of a fit request as JSON, such as `{"model": "four_pl"}`."""


class MemberQuery(Textual):
    member: int | None = Field(None, ge=0, le=_MOST_ROWS)
    """Where groups or several `y` make a batch: the one data set to take, by its index from 0."""


Form = TypeVar("Form", TableForm, FileForm)
Options = TypeVar("Options", TableOptions, TableCompareOptions)


@endpoint(
    "/v1/fit/file",
    takes=FileForm,
    gives=FitReply | BatchReply,
    media_type=FORM,
    query=ResultsQuery,
)
def fit_file(body: bytearray, call: Call) -> Work[Any]:
    """Fit one model to an uploaded table, or to each of its columns or groups."""
    query, reading = call.query(ResultsQuery), uploaded_job(body, call)
    del body
    job = yield from reading
    query.check(job.spec)
    yield job_cost(job)
    return query.answer(job.run(call.budget, query.pack), job.spec)


@endpoint("/v1/table", takes=TableForm, gives=TableReply, media_type=FORM)
def read_table(body: bytearray, call: Call) -> Work[TableReply]:
    """The columns of an uploaded table, as a fit would read them."""
    form = _form(TableForm, body, call)
    content = _only_table((yield from _read(form, call, [])))
    cell_bytes = sum(200 if is_text(cells.type) else 50 for cells in content.cells)
    yield Cost(1e-8 * cell_bytes * len(content.rows), cell_bytes * len(content.rows))
    return list_table(content, form.values)


def uploaded_job(body: bytearray, call: Call) -> Work[Job]:
    """The data and the options in a `FileForm`. The body and the cells are freed when it ends."""
    content, wanted, document, options = yield from _open(body, call, TableOptions)
    if not isinstance(content, Table):
        return request_job(content, partial(_decode, call), wanted, document)
    spec = options.to_spec()
    choice = yield from _choose(content, wanted, spec, call)
    return table_job(content, choice, spec, call.budget.limits)


def uploaded_table(
    body: bytearray, call: Call, model: type[Options]
) -> Work[tuple[Table, Choice, Options]]:
    """The table in a `FileForm`, the columns that are chosen, and its options as a `model`."""
    content, wanted, _, options = yield from _open(body, call, model)
    table = _only_table(content)
    return table, (yield from _choose(table, wanted, options.to_spec(), call)), options


def _open(
    body: bytearray, call: Call, model: type[Options]
) -> Work[tuple[Table | bytes, Wanted, dict[str, Any], Options]]:
    """The file's content, the columns wanted, and the options both as sent and as a `model`."""
    form = _form(FileForm, body, call)
    wanted, text = Wanted.of(form), form.options
    document = {} if text is None else decode_options(bytes(text), partial(_decode, call))
    options = validate(model, default_options(wanted) | document)
    return (yield from _read(form, call, form.group_by)), wanted, document, options


def _decode(call: Call, text: bytes, subject: str) -> Any:
    return Scanned(text, call.settings.max_values, call.budget.limits, subject).parse()


def _only_table(content: Table | bytes) -> Table:
    if not isinstance(content, Table):
        raise FitError("The file is JSON, not a table. Send it to /v1/fit.", "/file")
    return content


def _choose(table: Table, wanted: Wanted, spec: FitSpec, call: Call) -> Work[Choice]:
    choice = choose_columns(table, wanted, spec, call.budget.limits)
    if len(choice.y) > 1:
        # Each value is held twice while the rows are sorted by group.
        size = 16 * value_count(table, choice) + sum(cells.nbytes for cells in table.cells)
        yield Cost(1e-9 * size, size)
    return choice


def _form(model: type[Form], body: bytearray, call: Call) -> Form:
    fields: dict[str, Any] = {}
    lists = {key for key, own in model.model_fields.items() if get_origin(own.annotation) is list}
    for name, content in read_form(body, call.header("content-type")):
        if name in fields and name not in lists:
            raise FitError(f"{quoted(name)} is given twice. Give it once.", pointer_to(name))
        # A browser sends the fields that were left blank too.
        if name == "file" or (name == "options" and content):
            fields[name] = content
        elif text := str(content[:_LONGEST_FIELD], errors="replace"):
            if name in lists:
                fields.setdefault(name, []).append(text)
            else:
                fields[name] = text
    return validate(model, fields)


def _read(form: TableForm | FileForm, call: Call, labels: list[str]) -> Work[Table | bytes]:
    """Only reading shows how far a file unpacks, so memory is claimed in growing steps.

    A step that is too small costs little, since the readers check their limits first.
    """
    settings, options = call.settings, ReadOptions.of(form)
    most_bytes, most_values = settings.max_body_bytes, settings.max_values
    size = len(form.file) + 2**18
    while True:
        max_bytes, max_values = min(size, most_bytes), min(size // 6, most_values)
        yield Cost(1e-8 * max_bytes, 2 * max_bytes + 24 * max_values)
        limits = FileLimits(max_bytes, max_values, call.budget.deadline)
        try:
            return read_file(form.file, limits, options, labels)
        except TooLargeError:
            if (max_bytes, max_values) == (most_bytes, most_values):
                raise
            size *= 4
