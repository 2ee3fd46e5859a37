"""Excel workbooks."""

import io
import re
import zipfile
import zlib
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, MalformedError, UnsupportedFormatError, listed, quoted
from fitd.tables.layout import SAMPLE_ROWS, NoTableError, find_layout, is_comment, uncommented
from fitd.tables.limits import FileLimits
from fitd.tables.spelling import PADDING, decimal_mark, is_value
from fitd.tables.table import Table, typed_by_hand

_ADDRESS = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,7})([0-9]{1,12})["'][^<>]*(?<!/)>""")
_SHARED_USE = re.compile(rb"""t\s*=\s*["']s["'][^<>]*>\s*<[^<>]*>([0-9]{1,12})""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
)


def read_workbook(data: bytes, limits: FileLimits, sheet: str | None) -> Table:
    """The named sheet's table, or that of the first visible sheet that has one."""
    try:
        _check_size(zipfile.ZipFile(io.BytesIO(data)), limits)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        refusal = NoTableError("The workbook has no visible sheet.")
        for name in _candidates(workbook, sheet):
            limits.deadline.check()
            found = workbook.get_sheet_by_name(name, load_merged_cells=False)
            grid = found.to_python(preserve_errors=True, empty_as_none=True)
            try:
                return _table(grid, (found.start or (0, 0))[0] + 1, limits.deadline)
            except NoTableError as error:
                refusal = error
    except BaseException as error:
        # The reader's panic, as on a duration out of range, has a class that cannot be imported.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise MalformedError(
            f"The workbook cannot be read ({quoted(str(error))}). Open it, and save it again."
        ) from None
    raise refusal


def _candidates(workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [name for name in names if name.strip().casefold() == wanted.strip().casefold()]:
        return found
    raise FitError(f"There is no sheet {quoted(wanted)}. The sheets are {listed(names)}.", "/sheet")


def _check_size(archive: zipfile.ZipFile, limits: FileLimits) -> None:
    """The reader fills the rectangle around a sheet's cells, and copies shared text into each."""
    if "xl/workbook.xml" not in archive.namelist():
        raise UnsupportedFormatError(
            "The file is a zip archive, but no xlsx workbook. Unpack it, or save it as xlsx or CSV."
        )
    if limits == FileLimits():
        return
    size = sum(member.file_size for member in archive.infolist())
    limits.check_bytes(size)
    lengths, uses = [0], []
    for member in archive.infolist():
        # Asking for one byte more makes the checksum fail if the size was understated.
        member.file_size += 1
        with archive.open(member) as stream:
            content = stream.read(member.file_size)
        if len(content) == member.file_size:
            raise zipfile.BadZipFile
        if member.filename.lower().endswith("sharedstrings.xml"):
            lengths = [len(item) for item in _SHARED_END.split(content)]
        elif b"sheetData" in content:
            limits.check_shape(*_extent(content))
            uses.append(np.fromiter((int(use[1]) for use in _SHARED_USE.finditer(content)), int))
    limits.check_bytes(size + sum(np.take(lengths, use, mode="clip").sum() for use in uses))


def _extent(sheet: bytes) -> tuple[int, int]:
    rows, letters = 0, set()
    for address in _ADDRESS.finditer(sheet):
        letters.add(address[1])
        rows = max(rows, int(address[2]))
    columns = 0
    for letter in max(letters, key=lambda name: (len(name), name.upper()), default=b"").upper():
        columns = columns * 26 + letter - ord("A") + 1
    return rows, columns


def _table(grid: list[list[Any]], first_row: int, deadline: Deadline) -> Table:
    deadline.check()
    rows = [[_text(cell).strip(PADDING) for cell in row] for row in grid[:SAMPLE_ROWS]]
    layout = find_layout(rows, first_row)
    header = None if layout.header is None else uncommented(rows[layout.header])
    body = grid[layout.start :]
    if all(sum(map(is_value, row)) < 2 for row in rows):
        raise NoTableError("The workbook has no table with two columns of numbers or dates.")
    for row in body:
        if isinstance(row[0], str) and is_comment(row[:1]) and row.count(None) == len(row) - 1:
            row[0] = None
    # Only numbers that were typed as text say anything about how text is written.
    mark = decimal_mark(c.strip() for row in body[:SAMPLE_ROWS] for c in row if isinstance(c, str))
    cells = [pa.chunked_array([_cells(column)]) for column in zip(*body, strict=True)]
    return typed_by_hand(header, cells, first_row + layout.start, mark, deadline)


def _cells(column: tuple[Any, ...]) -> pa.Array:
    if {float, int, type(None)}.issuperset(map(type, column)):
        return pa.array(column, pa.float64())
    return pa.array([None if cell is None else _exact_text(cell) for cell in column], pa.string())


def _exact_text(cell: Any) -> str:
    """As `_text`, but so that 1.234 cannot be taken for thousands."""
    text = _text(cell)
    return text + "0" if isinstance(cell, float | timedelta) and text[-4:-3] == "." else text


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, date):
        return cell.isoformat()
    # A spreadsheet's error has its spelling as `value`.
    return "" if cell is None else str(getattr(cell, "value", cell))
