"""A file's cells under their column names, whatever its format."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
from msgspec import field

from fitd.runtime.arrays import Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.tables.choice import Kind, column_names
from fitd.tables.columns import Column, arrow_flags, as_numpy, is_text, read_column
from fitd.tables.layout import NoTableError
from fitd.tables.spelling import DATE, PADDING, Mark

_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|合计|合計):?")


class RowNames(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> object: ...


class Table(Record, frozen=True):
    names: Sequence[str]
    cells: Sequence[pa.ChunkedArray]
    #: Each row's number in the file, as an editor or a spreadsheet shows it.
    rows: RowNames
    #: The decimal mark of numbers that are still text, if the file shows it.
    mark: Mark | None = None
    deadline: Deadline = field(default_factory=Deadline)
    _columns: dict[int, Column] = field(default_factory=dict)

    def column(self, index: int) -> Column:
        """A column is read only when it is wanted."""
        if index not in self._columns:
            self.deadline.check()
            cells, name = self.cells[index], self.names[index]
            self._columns[index] = read_column(cells, name, self.deadline, self.mark)
        return self._columns[index]

    def kind(self, index: int) -> Kind:
        return self.column(index).kind

    def place(self, row: int, name: str) -> str:
        return f"Row {self.rows[row]}, column {quoted(name)}"


def typed_by_hand(
    header: Sequence[str] | None,
    cells: list[pa.ChunkedArray],
    first_row: int,
    mark: Mark | None,
    deadline: Deadline,
) -> Table:
    """The table in a grid of cells, which may have empty rows and empty columns around it."""
    rows: range | Ints = range(first_row, first_row + len(cells[0]))
    if all(column.null_count or is_text(column.type) for column in cells):
        filled = np.zeros(len(rows), bool)
        for column in cells:
            if not filled.all():
                filled |= _filled(column)
        if not filled.all():
            cells = [column.filter(arrow_flags(filled)) for column in cells]
            rows = first_row + np.flatnonzero(filled)
    if not len(rows):
        raise NoTableError("The file has no rows of data below its header.")
    _refuse_summary(cells, rows)
    cells = [*map(_with_time_of_day, cells, cells[1:]), cells[-1]]

    names = [*(header or ()), *[""] * len(cells)]
    kept = [i for i, column in enumerate(cells) if names[i] or column.null_count < len(column)]
    names = column_names([names[i] for i in kept])
    table = Table(names, [cells[i] for i in kept], rows, mark, deadline)
    return table if header else _with_default_names(table)


def _filled(column: pa.ChunkedArray) -> np.ndarray:
    import pyarrow.compute as pc

    if is_text(column.type):
        return as_numpy(pc.match_substring_regex(column, f"[^{PADDING}]")) > 0
    return as_numpy(column.is_valid()) > 0


def _with_time_of_day(days: pa.ChunkedArray, times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Loggers write the date and the time in two columns, and the date alone would mislead."""
    if not (is_text(days.type) and is_text(times.type)):
        return days
    day, time = (next(filter(None, part[:50].to_pylist()), "").strip() for part in (days, times))
    if ":" not in time or not re.fullmatch(DATE, f"{day} {time}"):
        return days
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(days, times, " ")


def _with_default_names(table: Table) -> Table:
    """Names as in a JSON request: `x` and `y`, or `x1`, `x2`, … and `y`."""
    names = [f"column{index + 1}" for index in range(len(table.cells))]
    used = [index for index in range(len(names)) if table.kind(index) != "text"]
    for number, index in enumerate(used, 1):
        names[index] = "y" if index == used[-1] else "x" if len(used) == 2 else f"x{number}"
    return Table(names, table.cells, table.rows, table.mark, table.deadline)


def _refuse_summary(cells: list[pa.ChunkedArray], rows: range | Ints) -> None:
    """A row of totals would pass for a reading, since its label is in a column that is not used."""
    for column in filter(lambda column: is_text(column.type), cells):
        tail = [(cell or "").strip() for cell in column[max(len(rows) - 20, 0) :].to_pylist()]
        for back, cell in enumerate(reversed(tail[-4:]), 1):
            if _SUMMARY.fullmatch(cell) and tail.count(cell) == 1:
                raise FitError(
                    f"Row {rows[-back]} is labelled {quoted(cell)}, so it seems to sum up the "
                    "others. Delete the row, or change the label if it is a reading."
                )
