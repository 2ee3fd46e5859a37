"""OpenDocument spreadsheets.

A few bytes can repeat a cell a billion times, and Calamine expands every sheet when it opens the
file. So the XML is surveyed first, which also shows the hidden columns and the merged cells.
"""

import io
import re
import zipfile
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any
from xml.parsers import expat

from python_calamine import CalamineWorkbook

from fitd.tables.limits import FileLimits
from fitd.tables.workbooks.sheet import CellBlock, Sheet, grid_of, read_member, worksheets_of

_CELLS = ("table:table-cell", "table:covered-table-cell")
_DURATION = re.compile(r"(-?)PT([0-9]{1,9})H([0-9]{2})M([0-9]{2}(?:\.[0-9]+)?)S")


class Ods:
    def __init__(self, data: bytes, archive: zipfile.ZipFile, limits: FileLimits) -> None:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_bytes(size)
        contents = {member.filename: read_member(archive, member) for member in archive.infolist()}
        self._notes = _Survey(limits, size).of(contents.pop("content.xml"))
        self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self._is_hidden = worksheets_of(self._book)
        self.sheets = [*self._is_hidden]

    def sheet(self, name: str) -> Sheet:
        grid = grid_of(self._book.get_sheet_by_name(name, load_merged_cells=False))
        _read_durations(grid)
        notes = self._notes[name]
        return Sheet(
            grid, notes.hidden_columns, notes.merged, notes.uncalculated, self._is_hidden[name]
        )


def _read_durations(grid: list[list[Any]]) -> None:
    """Calamine gives a duration as a time of day, or from 24 hours on as the text PT36H00M00S."""
    columns = set()
    for row in grid:
        for column, cell in enumerate(row):
            if isinstance(cell, str) and (found := _DURATION.fullmatch(cell)):
                hours, minutes, seconds = (float(found[1] + part) for part in found.groups()[1:])
                row[column] = timedelta(hours=hours, minutes=minutes, seconds=seconds)
                columns.add(column)
    for row in grid:
        for column in columns:
            if isinstance(row[column], time):
                row[column] = datetime.combine(date.min, row[column]) - datetime.min


@dataclass
class _Notes:
    """What is known of one sheet."""

    hidden_columns: list[range] = field(default_factory=list)
    merged: list[CellBlock] = field(default_factory=list)
    uncalculated: list[tuple[int, int]] = field(default_factory=list)
    #: The rectangle from A1 that holds every cell with content.
    height: int = 0
    width: int = 0


class _Survey:
    def __init__(self, limits: FileLimits, size: int) -> None:
        self._limits, self._size = limits, size
        self._sheets: dict[str, _Notes] = {}
        self._notes = _Notes()
        self._earlier_cells = self._cells_passed = 0
        #: The sheet and the row that are open, if any.
        self._open: set[str] = set()
        #: Those that the present element stands for.
        self._rows = self._columns = range(0)
        #: How many times the text at hand will be copied.
        self._copies = 0

    def of(self, xml: bytes) -> dict[str, _Notes]:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.CharacterDataHandler = lambda text: self._count(len(text))
        parser.EndElementHandler = self._open.discard
        parser.Parse(xml, True)
        return self._sheets

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        def count(name: str) -> int:
            return abs(int(attributes.get(name, 1)))

        if tag in ("table:table", "table:table-row"):
            if tag in self._open:
                raise ValueError("a table stands in a cell")
            self._open.add(tag)
        if tag == "table:table":
            self._earlier_cells += self._notes.height * self._notes.width
            self._notes = self._sheets[attributes.get("table:name", "")] = _Notes()
            self._rows = self._columns = range(0)
        elif tag == "table:table-column":
            self._columns = _next(self._columns, count("table:number-columns-repeated"))
            if attributes.get("table:visibility", "visible") != "visible":
                self._notes.hidden_columns.append(self._columns)
        elif tag == "table:table-row":
            self._rows = _next(self._rows, count("table:number-rows-repeated"))
            self._columns = range(0)
        elif tag in _CELLS:
            # Calamine also holds empty cells, but for the last run in each row.
            self._cells_passed += len(self._columns)
            self._limits.check_shape(self._cells_passed, 1)
            self._columns = _next(self._columns, count("table:number-columns-repeated"))
            spans = count("table:number-rows-spanned"), count("table:number-columns-spanned")
            self._cell(attributes, *spans)
        else:
            self._count(count("text:c"))  # A run of spaces.

    def _cell(self, attributes: dict[str, str], row_span: int, column_span: int) -> None:
        notes, row, column = self._notes, self._rows.start, self._columns.start
        has_value = any(name.startswith("office:") for name in attributes)
        self._copies = 0
        if not has_value and "table:formula" not in attributes:
            return
        notes.height, notes.width = self._rows.stop, max(notes.width, self._columns.stop)
        self._limits.check_shape(notes.height, notes.width)
        self._limits.check_shape(self._earlier_cells + notes.height * notes.width, 1)
        self._copies = len(self._rows) * len(self._columns)
        self._count(sum(map(len, attributes.values())))
        if not has_value:
            notes.uncalculated.append((row, column))
        if row_span * column_span > 1:
            block = CellBlock(range(row, row + row_span), range(column, column + column_span))
            notes.merged.append(block)

    def _count(self, length: int) -> None:
        self._size += length * self._copies
        self._limits.check_bytes(self._size)


def _next(last: range, count: int) -> range:
    return range(last.stop, last.stop + count)
