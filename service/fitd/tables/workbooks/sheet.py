"""What each format of workbook gives: its sheets' names, and a sheet's cells as they are shown."""

import zipfile
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fitd.runtime.record import Record


class CellBlock(NamedTuple):
    """Indexes from 0."""

    rows: range
    columns: range


class Sheet(Record, frozen=True):
    #: Rows of equal length, from cell A1. An empty cell is None.
    grid: list[list[Any]]
    hidden_columns: Sequence[range]
    merged: Sequence[CellBlock]
    #: The row and column of each formula that was saved without its result.
    uncalculated: Collection[tuple[int, int]] = ()
    is_hidden: bool = False


class Workbook(Protocol):
    #: The worksheets' names.
    sheets: list[str]

    def sheet(self, name: str) -> Sheet: ...


def worksheets_of(book: CalamineWorkbook) -> dict[str, bool]:
    """Whether each is hidden, by name."""
    return {
        sheet.name: sheet.visible != SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def grid_of(sheet: CalamineSheet) -> list[list[Any]]:
    return sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """No more than the archive says that it holds."""
    size = member.file_size
    # Asking for one byte more makes the checksum fail if the size was understated.
    member.file_size += 1
    with archive.open(member) as stream:
        content = stream.read(size + 1)
    member.file_size = size
    if len(content) > size:
        raise zipfile.BadZipFile
    return content
