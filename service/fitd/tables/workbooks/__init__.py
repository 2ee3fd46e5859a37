"""The table in a workbook: xlsx, ods or xls."""

import io
import struct
import zipfile
import zlib
from datetime import date, timedelta
from typing import Any
from xml.parsers.expat import ExpatError

import pyarrow as pa
from python_calamine import CalamineError

from fitd.runtime.errors import FitError, MalformedError, UnsupportedFormatError, listed, quoted
from fitd.tables.arrow import arrow_floats, arrow_texts
from fitd.tables.layout import (
    SAMPLE_ROWS,
    Layout,
    NoTableError,
    TextRows,
    find_layout,
    is_comment,
    rows_to_look_at,
    uncommented,
)
from fitd.tables.limits import FileLimits
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import PADDING, UNCALCULATED, Mark, decimal_mark, is_value
from fitd.tables.table import Table, TableLocation
from fitd.tables.tidying import default_names, tidy_table
from fitd.tables.workbooks.ods import Ods
from fitd.tables.workbooks.sheet import Sheet, Workbook
from fitd.tables.workbooks.xlsx import Xlsx

_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    ExpatError,
    SyntaxError,  # ElementTree's.
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    OverflowError,
)


def read_workbook(data: bytes, limits: FileLimits, options: ReadOptions) -> Table:
    """The named sheet's table, or that of the first visible sheet that has one."""
    refusal = NoTableError("The workbook has no visible sheet.")
    try:
        book = _open(data, limits)
        for name in _candidates(book, options.sheet):
            limits.deadline.check()
            sheet = book.sheet(name)
            if sheet.is_hidden and options.sheet is None:
                continue
            try:
                return _table(sheet, limits, options, TableLocation(0, name, book.sheets))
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


def _open(data: bytes, limits: FileLimits) -> Workbook:
    if not data.startswith(b"PK"):
        from fitd.tables.workbooks.xls import Xls

        return Xls(data, limits)
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" in archive.namelist():
        return Xlsx(data, archive, limits)
    if "content.xml" in archive.namelist():
        return Ods(data, archive, limits)
    raise UnsupportedFormatError(
        "The file is a zip archive, but no xlsx or ods workbook. Unpack it, or save it as xlsx or "
        "CSV."
    )


def _candidates(book: Workbook, wanted: str | None) -> list[str]:
    if wanted is None:
        return book.sheets
    key = wanted.strip().casefold()
    if found := [name for name in book.sheets if name.strip().casefold() == key]:
        return found
    raise FitError(
        f"There is no sheet {quoted(wanted)}. The sheets are {listed(book.sheets)}.", "/sheet"
    )


def _table(sheet: Sheet, limits: FileLimits, options: ReadOptions, origin: TableLocation) -> Table:
    grid = _with_uncalculated(sheet)[: options.last_row]
    top = next((number for number, row in enumerate(grid, 1) if row.count(None) < len(row)), 1)
    above, first = rows_to_look_at(options, top)
    numbers = [n for n in (*above, *range(first, first + SAMPLE_ROWS)) if n <= len(grid)]
    # The layout is found without the empty columns on the left, as in a text file.
    margin = min((_margin(grid[number - 1]) for number in numbers), default=0)
    rows = [_texts(grid[number - 1][margin:], limits) for number in numbers]
    layout = find_layout(rows, numbers, options)
    if all(sum(is_value(cell) or cell in ("True", "False") for cell in row) < 2 for row in rows):
        raise NoTableError("The workbook has no table with two columns of numbers or dates.")

    first_row = numbers[layout.start]
    body = grid[first_row - 1 :]
    for row in body:
        if row.count(None) == len(row) - 1 and is_comment([str(row[margin])]):
            row[margin] = None
    commented = _commented_header(rows, layout) if options.header_row is None else None
    header_index = commented if layout.header is None else layout.header
    header_row = 0 if header_index is None else numbers[header_index]
    _fill_merged(sheet, grid, header_row, first_row, limits)
    names = None
    if header_row:
        names = [*[""] * margin, *uncommented(_texts(grid[header_row - 1][margin:], limits))]

    # Only numbers that were typed as text say anything about how text is written.
    typed = (cell.strip() for row in body[:SAMPLE_ROWS] for cell in row if isinstance(cell, str))
    mark = options.decimal or decimal_mark(typed)
    cells = [_cells(column, mark, limits) for column in zip(*body, strict=True)]
    hidden = frozenset(i for span in sheet.hidden_columns for i in span[: len(cells)])
    table = tidy_table(names, cells, first_row, options, limits.deadline, mark, hidden)
    header = table.header._replace(aliases=default_names(table) if commented is not None else {})
    return table._replace(header=header, origin=origin._replace(header_row=header_row))


def _commented_header(rows: TextRows, layout: Layout) -> int | None:
    """With no other header, the last comment above the data, if it names each column."""
    last = next((i for i in reversed(range(layout.start)) if any(rows[i])), None)
    if layout.header is not None or last is None:
        return None
    return last if is_comment(rows[last]) and all(rows[last]) else None


def _with_uncalculated(sheet: Sheet) -> list[list[Any]]:
    """Such a cell may lie outside the grid, which has only the cells with values."""
    grid = sheet.grid
    if not sheet.uncalculated:
        return grid
    height, width = (1 + max(indexes) for indexes in zip(*sheet.uncalculated, strict=True))
    width = max(width, len(grid[0]) if grid else 0)
    grid.extend([] for _ in range(height - len(grid)))
    for cells in grid:
        cells.extend([None] * (width - len(cells)))
    for row, column in sheet.uncalculated:
        grid[row][column] = UNCALCULATED
    return grid


def _fill_merged(
    sheet: Sheet, grid: list[list[Any]], header_row: int, first_row: int, limits: FileLimits
) -> None:
    """A merged label fills its block. A number fills only its column: it is one quantity."""
    copied = 0
    for rows, columns in sheet.merged:
        if not (rows and columns and rows.start < len(grid) and columns.start < len(grid[0])):
            continue
        value = grid[rows.start][columns.start]
        across = range(columns.start, min(columns.stop, len(grid[0])))
        header = [header_row - 1] if header_row - 1 in rows else []
        # A name that is merged over the row of units is no cell of the data.
        data = range(0) if header else range(max(rows.start, first_row - 1), rows.stop)
        filled = [*header, *data[: max(0, len(grid) - data.start)]]
        copied += len(filled) * len(across) * len(str(value))
        limits.check_bytes(copied)
        for row in filled:
            for column in across if header or isinstance(value, str) else across[:1]:
                grid[row][column] = value


def _margin(row: list[Any]) -> int:
    return next((index for index, cell in enumerate(row) if cell is not None), len(row))


def _texts(row: list[Any], limits: FileLimits) -> list[str]:
    limits.deadline.check()
    return [_text(cell).strip(PADDING) for cell in row]


def _cells(column: tuple[Any, ...], mark: Mark | None, limits: FileLimits) -> pa.ChunkedArray:
    limits.deadline.check()
    if {float, int, type(None)}.issuperset(map(type, column)):
        return pa.chunked_array([arrow_floats(column)])
    texts = [None if cell is None else _exact_text(cell, mark) for cell in column]
    return pa.chunked_array([arrow_texts(texts).cast(pa.string())])


def _exact_text(cell: Any, mark: Mark | None) -> str:
    """As `_text`, but a number has the text's decimal mark, and cannot be taken for thousands."""
    text = _text(cell)
    if not isinstance(cell, float | timedelta):
        return text
    return (text + "0" if text[-4:-3] == "." else text).replace(".", mark or ".")


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, date):
        return cell.isoformat()
    # A spreadsheet's error has its spelling as `value`.
    return "" if cell is None else str(getattr(cell, "value", cell))
