"""A table's columns as JSON, for callers who want to see or choose among them."""

from typing import Any, Literal, NotRequired

import numpy as np
import pyarrow as pa
from typing_extensions import TypedDict

from fitd.data.dataset import MAX_NAME_LENGTH
from fitd.runtime.errors import FitError, OutOfTimeError
from fitd.runtime.shapes import described
from fitd.tables.arrow import distinct
from fitd.tables.choice import EVERY, Wanted, choose
from fitd.tables.columns import Kind
from fitd.tables.datasets import column_error
from fitd.tables.header import Finder, Pick
from fitd.tables.labels import label
from fitd.tables.table import Table

# A file may hold a long text once and use it in every row.
_LONGEST_TEXT = 100
#: Enough to show how a file was read, and to scroll a little.
PREVIEW_ROWS = 100
#: With fewer rows for each label, a column names the rows more than it groups them.
_ROWS_PER_GROUP = 4


@described
class TableColumn(TypedDict):
    """One column of a table."""

    number: int
    """From 1, as a spreadsheet shows it: empty columns count, though they are not listed."""
    name: str
    """Its heading."""
    key: str
    """What to send as `x` or `y` to choose it: its name, or its number if the name is shared."""
    kind: Kind
    """What most of its cells hold."""
    hidden: bool
    """Whether it is never a default: a workbook hides it, or it is the time of a date beside it."""
    default: Literal["x", "y"] | None
    """What a fit takes it for, if no column is named."""
    may_group: bool
    """Whether it looks like a `group_by`: text with no gaps, and 4 rows or more for each label."""
    preview: list[str | None]
    """Its first 100 cells as text, whether or not they can be fitted."""
    values: NotRequired[list[float | str | None]]
    """Its cells: dates in ISO 8601, text cut at 100 characters, and null where one is missing."""
    error: NotRequired[str]
    """In place of `values`: why a column of numbers or dates cannot be read."""


@described
class TableReply(TypedDict):
    """A table."""

    sheets: list[str]
    """A workbook's sheets. Other files have none."""
    sheet: str | None
    """The one that was read."""
    header_row: int | None
    """The row that has the names. It is 0 if there is none, and null for Parquet and Arrow."""
    first_row: int
    """The first row of data."""
    last_row: int
    """The last row of data."""
    rows: int
    """How many rows of data it has. Empty ones do not count."""
    preview_rows: list[int]
    """The numbers of the rows in each column's `preview`."""
    columns: list[TableColumn]
    """In the file's order."""
    x: list[str]
    """The columns that a fit takes as x by default."""
    y: str | None
    """The column that a fit takes as y by default."""
    choice_error: NotRequired[str]
    """Why there is no default, if there is none."""


def list_table(table: Table, with_values: bool = True) -> TableReply:
    finder, rows, origin = Finder(table.header), table.rows, table.origin
    shown = (i for i in range(len(table.cells)) if i not in table.header.blank)
    columns = {position: _column(table, finder, position, with_values) for position in shown}

    def number(row: int) -> int:
        return int(str(rows[row]))

    reply = TableReply(
        sheets=list(origin.sheets) if origin else [],
        sheet=origin.sheet if origin else None,
        header_row=origin.header_row if origin else None,
        first_row=number(0),
        last_row=number(len(rows) - 1),
        rows=len(rows),
        preview_rows=[*map(number, range(min(len(rows), PREVIEW_ROWS)))],
        columns=[*columns.values()],
        x=[],
        y=None,
    )
    try:
        choice = choose(table.header, table.kind, Wanted())
    except OutOfTimeError:
        raise
    except FitError as error:
        reply["choice_error"] = error.detail
        return reply
    reply["x"], reply["y"] = [pick.name for pick in choice.x], choice.y_name
    for pick in choice.x:
        columns[pick.position]["default"] = "x"
    columns[choice.y[0].position]["default"] = "y"
    return reply


def _column(table: Table, finder: Finder, position: int, with_values: bool) -> TableColumn:
    pick, column = finder.pick(position), table.column(position)
    is_usable = not finder.is_shared(position) and pick.name != EVERY
    listed = TableColumn(
        number=position + 1,
        name=pick.name[:MAX_NAME_LENGTH],
        key=pick.name if is_usable and len(pick.name) <= MAX_NAME_LENGTH else str(position + 1),
        kind=column.kind,
        hidden=position in table.header.hidden,
        default=None,
        may_group=column.kind == "text" and _may_group(table, position),
        preview=[_short(cell) for cell in table.cells[position][:PREVIEW_ROWS]],
    )
    if column.kind != "text" and (error := _error(table, pick)):
        listed["error"] = error
    elif with_values:
        listed["values"] = _values(table, position)
    return listed


def whole_columns(table: Table) -> list[tuple[str, list[Any]]]:
    """Each column's heading and cells, uncut: as they were read or, failing that, as text."""
    finder, columns = Finder(table.header), []
    for position, heading in enumerate(table.header.names):
        if position in table.header.blank:
            continue
        cells: Any
        if table.kind(position) == "text" or _error(table, finder.pick(position)):
            cells = [label(cell) or None for cell in table.cells[position]]
        else:
            cells = np.asarray(_values(table, position), object).tolist()
        columns.append((heading, cells))
    return columns


def _may_group(table: Table, position: int) -> bool:
    cells = table.cells[position]
    if pa.types.is_nested(cells.type):
        return False
    labels, codes = distinct(cells)
    if not 2 <= len(labels) <= len(cells) / _ROWS_PER_GROUP:
        return False
    # Notes are text too, but leave rows empty.
    return bool(codes.min() >= 0) and all(map(label, labels))


def _error(table: Table, pick: Pick) -> str | None:
    if error := column_error(table, pick):
        return error.detail
    if (infinite := np.isinf(table.column(pick.position).values())).any():
        place = table.place(int(infinite.argmax()), pick.name)
        return f"{place} is infinite. Correct it, or write NA."
    return None


def _values(table: Table, position: int) -> Any:
    column = table.column(position)
    if column.kind == "text":
        cells, codes = distinct(table.cells[position])
        return np.array([*map(_short, cells), None], object)[codes].tolist()
    values = column.values()
    if column.kind == "number":
        return values
    unit = "us" if np.nansum(values % 1) else "s" if np.nansum(values % 86_400) else "D"
    moments = np.round(values * 1e6).astype("datetime64[us]").astype(f"datetime64[{unit}]")
    return [None if text == "NaT" else text for text in moments.astype(str).tolist()]


def _short(cell: Any) -> str | None:
    return label(cell)[:_LONGEST_TEXT] or None
