"""Excel's workbooks. Calamine reads the cells, and what it does not tell is found in the XML."""

import io
import posixpath
import re
import zipfile
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineWorkbook

from fitd.tables.limits import MOST_COLUMNS, FileLimits
from fitd.tables.workbooks.sheet import CellBlock, Sheet, grid_of, read_member, worksheets_of

_ADDRESS = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,7})([0-9]{1,12})["'][^<>]*(?<!/)>""")
_SHARED_USE = re.compile(rb"""t\s*=\s*["']s["'][^<>]*>\s*<[^<>]*>([0-9]{1,12})""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_COLUMN = re.compile(rb"<(?:\w++:)?col\s[^<>]*+>")
_ATTRIBUTE = re.compile(rb"""\s(\w++)\s*+=\s*+["']([^"'<>]*+)""")
_ANY_FORMULA = re.compile(rb"[<:]f[\s/>]")
#: A cell's tag, its formula, and its result if it has one.
_FORMULA_CELL = re.compile(
    rb"(<(?:\w++:)?c\s[^<>]*+>)\s*+<(?:\w++:)?f(?:\s[^<>]*+|/)?(?:(?<=/)>|>[^<]*+<[^<>]*+>)"
    rb"\s*+(?:<(?:\w++:)?v>([^<]*+))?"
)
_TRUE = ("1", "true")


class Xlsx:
    def __init__(self, data: bytes, archive: zipfile.ZipFile, limits: FileLimits) -> None:
        if limits.are_set:
            _check_size(archive, limits)
        self._archive, self._limits = archive, limits
        self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self._about = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        self._is_hidden = worksheets_of(self._book)
        self.sheets = [*self._is_hidden]

    def sheet(self, name: str) -> Sheet:
        found = self._book.get_sheet_by_name(name, load_merged_cells=True)
        merged = [
            CellBlock(range(top, bottom + 1), range(left, right + 1))
            for (top, left), (bottom, right) in found.merged_cell_ranges
        ]
        xml = self._xml_of(name)
        hidden, uncalculated = _hidden_columns(xml), self._uncalculated(xml)
        return Sheet(grid_of(found), hidden, merged, uncalculated, self._is_hidden[name])

    def _xml_of(self, name: str) -> bytes:
        sheets = self._about.iterfind(".//{*}sheet")
        (sheet, *_) = (own for own in sheets if own.get("name") == name)
        (link, *_) = (value for key, value in sheet.items() if key.endswith("}id"))
        links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        (target, *_) = (own.attrib["Target"] for own in links if own.get("Id") == link)
        path = posixpath.normpath(posixpath.join("/xl", target.removeprefix("xl/")))[1:]
        members = {member.filename.lower(): member for member in self._archive.infolist()}
        return self._archive.read(members[path.lower()])

    def _uncalculated(self, xml: bytes) -> list[tuple[int, int]]:
        """openpyxl saves no result. XlsxWriter saves 0, and asks for a calculation on opening."""
        if not _ANY_FORMULA.search(xml):
            return []
        settings = self._about.iterfind("{*}calcPr")
        distrusts_zeros = any(own.get("fullCalcOnLoad") in _TRUE for own in settings)
        absent, zeros, calculated_columns = [], [], set()
        for found in _FORMULA_CELL.finditer(xml):
            self._limits.deadline.check()
            tag, result = found.groups()
            if not (address := _ADDRESS.search(tag)):
                continue
            cell = int(address[2]) - 1, _column_number(address[1]) - 1
            is_text = dict(_ATTRIBUTE.findall(tag)).get(b"t") == b"str"
            if not result and not is_text:
                absent.append(cell)
            elif result == b"0" and distrusts_zeros:
                zeros.append(cell)
            else:
                calculated_columns.add(cell[1])
        return absent + [cell for cell in zeros if cell[1] not in calculated_columns]


def _hidden_columns(xml: bytes) -> list[range]:
    tags = _COLUMN.findall(xml, 0, max(0, xml.find(b"sheetData")))[:MOST_COLUMNS]
    columns = (dict(_ATTRIBUTE.findall(tag)) for tag in tags)
    return [
        range(int(column[b"min"]) - 1, int(column[b"max"]))
        for column in columns
        if column.get(b"hidden", b"").decode() in _TRUE
    ]


def _check_size(archive: zipfile.ZipFile, limits: FileLimits) -> None:
    """The reader fills the rectangle around a sheet's cells, and copies shared text into each."""
    size = sum(member.file_size for member in archive.infolist())
    limits.check_bytes(size)
    lengths, uses = [0], []
    for member in archive.infolist():
        content = read_member(archive, member)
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
    return rows, max(map(_column_number, letters), default=0)


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + letter - ord("A") + 1
    return number
