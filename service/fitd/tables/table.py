"""A file's cells under their column names, whatever its format."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import pyarrow as pa
from msgspec import field

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.tables.columns import Column, Kind, read_column
from fitd.tables.header import Header
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import Mark


class RowNames(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> object: ...


class TableLocation(Record, frozen=True):
    """Where a table was found in a text file or a workbook."""

    #: 0 if there is no header.
    header_row: int
    sheet: str | None = None
    sheets: Sequence[str] = ()


class Table(Record, frozen=True):
    header: Header
    cells: Sequence[pa.ChunkedArray]
    #: Each row's number in the file, as an editor or a spreadsheet shows it.
    rows: RowNames
    options: ReadOptions = ReadOptions()
    deadline: Deadline = field(default_factory=Deadline)
    #: The decimal mark of numbers that are still text, if the caller or the file shows it.
    mark: Mark | None = None
    #: By position, why a column cannot be used. It does no harm unless it is.
    faults: Mapping[int, FitError] = {}
    origin: TableLocation | None = None
    #: Whether to look for numbers that seem to stand for a missing value, such as −9999.
    may_hold_codes: bool = True
    _columns: dict[int, Column] = field(default_factory=dict)

    def column(self, index: int) -> Column:
        """A column is read only when it is wanted."""
        if index not in self._columns:
            self.deadline.check()
            cells, name = self.cells[index], self.header.names[index]
            column = read_column(cells, name, self.options, self.deadline, self.mark)
            self._columns[index] = column._replace(error=self.faults.get(index, column.error))
        return self._columns[index]

    def kind(self, index: int) -> Kind:
        return self.column(index).kind

    def place(self, row: int, name: str) -> str:
        return place_of(self.rows, row, name)


def place_of(rows: RowNames, row: int, name: str) -> str:
    return f"Row {rows[row]}, column {quoted(name)}"
