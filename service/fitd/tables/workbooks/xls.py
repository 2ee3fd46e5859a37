"""Excel's workbooks from before 2007, whose records [MS-XLS] defines.

Calamine would expand every sheet before its size could be checked, so xlrd reads these. olefile
takes the records out of their container, since xlrd can follow a damaged one for ever.
"""

import contextlib
import io
import struct
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import olefile
import xlrd

from fitd.runtime.errors import FitError, UnsupportedFormatError
from fitd.tables.limits import FileLimits
from fitd.tables.workbooks.sheet import CellBlock, Sheet

#: Formula, MulRk, MulBlank, RString, LabelSst, Blank, Number, Label, BoolErr and RK. Each begins
#: with its row and its column.
_CELL_RECORDS = {0x06, 0xBD, 0xBE, 0xD6, 0xFD, 0x201, 0x203, 0x204, 0x205, 0x27E}
#: Those among them that hold several cells, and end with their last column.
_RUN_RECORDS = {0xBD, 0xBE}
#: Defined names, which xlrd would evaluate without any bound.
_NAME_RECORD = 0x18
_PASSWORD_RECORD = 0x2F
_UNKNOWN_RECORD = 0xFFFF
#: The container's header, and its smallest sector.
_HEADER_BYTES = 512


@contextlib.contextmanager
def _damage_as_value_error() -> Iterator[None]:
    """Both libraries meet a damaged file with assertions, and with errors of any class."""
    try:
        yield
    except (FitError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(str(error)) from None


class Xls:
    @_damage_as_value_error()
    def __init__(self, data: bytes, limits: FileLimits) -> None:
        # olefile would read as many sectors of the allocation table as the header claims.
        if len(data) < _HEADER_BYTES or _claimed_sectors(data) * _HEADER_BYTES > len(data):
            raise EOFError
        container = olefile.OleFileIO(io.BytesIO(data))
        stream = next(filter(container.exists, ("Workbook", "Book")), None)
        if stream is None:
            raise _unsupported()
        limits.check_bytes(container.get_size(stream))
        if container.get_size(stream) > len(data) or container.root.size > len(data):
            raise EOFError
        records = bytearray(container.openstream(stream).read())
        _survey(records, limits)
        self._limits = limits
        self._book = xlrd.open_workbook(
            file_contents=bytes(records),
            logfile=io.StringIO(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
        )
        self.sheets = self._book.sheet_names()

    @_damage_as_value_error()
    def sheet(self, name: str) -> Sheet:
        found = self._book.sheet_by_name(name)
        rows = [found.row(index) for index in range(found.nrows)]
        self._limits.check_bytes(sum(len(str(cell.value)) for row in rows for cell in row))
        width = max(map(len, rows), default=0)
        grid = [[*map(self._value, row), *[None] * (width - len(row))] for row in rows]
        hidden = [range(i, i + 1) for i, column in found.colinfo_map.items() if column.hidden]
        merged = [
            CellBlock(range(top, bottom), range(left, right))
            for top, bottom, left, right in found.merged_cells
        ]
        return Sheet(grid, hidden, merged, is_hidden=bool(found.visibility))

    def _value(self, cell: xlrd.sheet.Cell) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            style = self._book.format_map[self._book.xf_list[cell.xf_index].format_key].format_str
            if cell.value < 1 or "[h" in style.lower():
                return timedelta(milliseconds=round(cell.value * 86_400_000))
            moment = xlrd.xldate_as_datetime(cell.value, self._book.datemode)
            return moment if cell.value % 1 else moment.date()
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return None if cell.value == "" else cell.value


def _claimed_sectors(data: bytes) -> int:
    """The most that the header gives to the FAT, the directory, the mini FAT or the DIFAT."""
    return max(struct.unpack_from("<I", data, offset)[0] for offset in (40, 44, 64, 72))


def _survey(records: bytearray, limits: FileLimits) -> None:
    """Check the rectangle that holds the cells of all sheets, and mask the defined names."""
    at = height = width = 0
    while at + 4 <= len(records):
        kind, length = struct.unpack_from("<HH", records, at)
        if kind == _PASSWORD_RECORD:
            raise _unsupported()
        if kind == _NAME_RECORD:
            struct.pack_into("<H", records, at, _UNKNOWN_RECORD)
        if kind in _CELL_RECORDS:
            row, column = struct.unpack_from("<HH", records, at + 4)
            if kind in _RUN_RECORDS:
                (column,) = struct.unpack_from("<H", records, at + 2 + length)
            height, width = max(height, row + 1), max(width, column + 1)
        limits.check_shape(height, width)
        at += 4 + length


def _unsupported() -> UnsupportedFormatError:
    return UnsupportedFormatError(
        "The file has a password, or is no workbook. Save it as xlsx or CSV, with no password."
    )
