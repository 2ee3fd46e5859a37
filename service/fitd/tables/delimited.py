"""Text whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import array
import contextlib
import csv
import io
import itertools
import json
import re
from collections import Counter
from statistics import median_high

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from fitd.errors import FitError, UnsupportedFormatError
from fitd.tables.columns import as_numpy, is_text
from fitd.tables.layout import (
    COMMENT,
    SAMPLE_ROWS,
    Layout,
    Rows,
    find_layout,
    is_comment,
    uncommented,
)
from fitd.tables.limits import FileLimits
from fitd.tables.spelling import MISSING, PADDING, TWO_WAYS, Mark, ambiguous_number, is_value
from fitd.tables.table import Table, typed_by_hand

_SAMPLE_BYTES = 1 << 19
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
# A word of a header that is laid out with spaces keeps the unit that follows it.
_NAME = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^)\]]*[)\]])?)')


def read_delimited(data: bytes, limits: FileLimits) -> Table:
    data = _utf8(data)
    if len(_CONTROL.findall(data[:4096])) > 1 or data.startswith((b"%PDF", b"<?xml", b"<!", b"\0")):
        raise UnsupportedFormatError(
            "The file is not a table that fitd reads. Save it as CSV, TSV, xlsx, Parquet or Arrow."
        )
    head = data[:_SAMPLE_BYTES]
    lines = head.splitlines(keepends=True)[: 2 * SAMPLE_ROWS]
    if len(lines) > 2 and len(head) < len(data):
        lines.pop()
    texts = [line.decode(errors="replace") for line in lines]
    delimiter = max("\t;|, ", key=lambda delimiter: _merit(texts, delimiter))
    rows, ends = _split(texts, delimiter, SAMPLE_ROWS)
    layout = find_layout(rows)
    header = None
    if layout.header is not None:
        line = "".join(texts[ends[layout.header] : ends[layout.header + 1]])
        header = _header(line, rows, layout, delimiter, texts[ends[layout.start]])
    width = max(layout.width, len(header or ()))

    start = sum(map(len, lines[: ends[layout.start]]))
    if len(data) * width > limits.max_values:
        limits.check_shape(_count_lines(data) - layout.start, width)
    limits.check_shape(0, width)
    if delimiter == " ":
        data, start = _single_spaced(data[start:]), 0
    elif f'{delimiter} "'.encode() in head:
        data, start = data[start:].replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode()), 0
    end = len(data) - len(data[-4096:]) + len(data[-4096:].rstrip(b"\r\n")) + 1
    body = pa.py_buffer(data)[start : max(start, end)]

    sample = rows[layout.start :]
    mark = layout.mark or (_mark_among_semicolons(sample, header) if delimiter == ";" else None)
    first_row = ends[layout.start] + 1
    reader = _Reader(delimiter, width, first_row, quoted=data.find(b'"', start) >= 0)
    cells = reader.read_regular(body, sample, mark) or reader.read_ragged(body)
    if reader.quoted:
        _refuse_swallowed_rows(cells, delimiter, first_row)
    return typed_by_hand(header, cells, first_row, mark)


def _utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    if encoding == "utf-8" and data.isascii():
        return data
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=[encoding, "windows-1252", "latin-1"]).unicode_markup
    return (text or "").encode()


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    count = 0
    # In blocks, so that the comparisons stay in the cache.
    for start in range(0, len(codes), 1 << 18):
        block = codes[start : start + (1 << 18) + 1]
        feeds = block == 10
        count += int(np.count_nonzero(feeds[1:] | ((block[:-1] == 13) & ~feeds[1:])))
    return count


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        data = data.replace(b" " + end, end).replace(end + b" ", end)
    return data.strip(b" ")


def _split(lines: list[str], delimiter: str, most: int) -> tuple[Rows, list[int]]:
    """The first rows' trimmed cells, and how many lines stand before each row."""
    if delimiter == " ":
        lines = [re.sub("^# +", "#", line.replace("\t", " ").strip()) for line in lines]
    # A comment's quotation marks need not come in pairs.
    plain = (line.replace('"', "") if line.startswith("#") else line for line in lines)
    reader = csv.reader(plain, delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], [0]
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(reader, most):
            rows.append([cell.strip(PADDING) for cell in row])
            ends.append(reader.line_num)
    return rows, ends


def _merit(lines: list[str], delimiter: str) -> tuple[int, bool, float]:
    """The right delimiter cuts rows into values. Commas and spaces also occur inside cells."""
    if not any(delimiter in line for line in lines):
        return -1, False, 0
    rows, _ = _split(lines, delimiter, SAMPLE_ROWS)
    counts = [
        (found, len(row))
        for row in rows[:: len(rows) // 60 + 1]
        if len(row) > 1 and (found := sum(map(is_value, row[:100])))
    ]
    if not counts:
        return 0, False, 0
    good = max(Counter(width for found, width in counts if found > 1).values(), default=0)
    share = median_high(found / min(width, 100) for found, width in counts)
    return good, delimiter not in ", ", share - 1e-9 * (delimiter == ",")


def _header(line: str, rows: Rows, layout: Layout, delimiter: str, below: str) -> list[str] | None:
    assert layout.header is not None
    names = uncommented(rows[layout.header])
    if delimiter == " " and len(names) != layout.width:
        line = line.strip().lstrip("# ")
        splits = (["".join(name) for name in _NAME.findall(line)], re.split(r"\s\s+|\t", line))
        names = next((split for split in splits if len(split) == layout.width), names)
    sample = [row for row in rows[layout.start :] if any(row) and not is_comment(row)]
    if len(names) == layout.width - 1 and (delimiter != "," or below.startswith('"')):
        # R's `write.table` gives the row names no heading.
        labels = [row[0] for row in sample]
        counted = labels == [str(number + 1) for number in range(len(labels))]
        if counted or below.startswith('"') or not any(map(is_value, labels)):
            return ["", *names]
    if delimiter == " ":
        return names if len(names) == layout.width else None
    # Decimal commas among commas make more cells than names.
    for row in sample if delimiter == "," else ():
        if any(row[len(names) :]):
            raise _wrong_length(rows.index(row) + 1, len(row), len(names))
    return names


def _wrong_length(row: int, found: int, width: int) -> FitError:
    return FitError(
        f"Row {row} has {found} cell{'s' * (found != 1)}, but the table has {width} columns. Write "
        "NA for a missing value, and put quotation marks around a cell that holds the separator, "
        "such as a number with a decimal comma."
    )


def _mark_among_semicolons(sample: Rows, header: list[str] | None) -> Mark | None:
    """For numbers that do not show their mark. Semicolons go with decimal commas."""
    if any("," in cell and is_value(cell) for row in sample for cell in row):
        return ","
    for index, cells in enumerate(itertools.zip_longest(*sample, fillvalue="")):
        # 987 beside 1.234 suggests thousands.
        doubtful = next(filter(re.compile(TWO_WAYS).fullmatch, cells), None)
        if doubtful and any(cell.isdigit() and len(cell) == 3 for cell in cells):
            name = header[index] if header and index < len(header) else str(index + 1)
            raise ambiguous_number(name, doubtful)
    return None


def _refuse_swallowed_rows(cells: list[pa.ChunkedArray], delimiter: str, first_row: int) -> None:
    """After a lone quotation mark, the following rows would vanish into one cell of text."""
    import pyarrow.compute as pc

    cut = re.escape(delimiter)
    row = rf"[\r\n](?:[^\r\n]*{cut}){{{min(len(cells) - 1, 50)}}}"
    for column in filter(lambda column: is_text(column.type), cells):
        swallowed = pc.and_(
            pc.match_substring_regex(column, row),
            pc.match_substring_regex(column, rf"[\r\n].*(?:[0-9]{cut}|{cut} ?-?[0-9])"),
        )
        if len(found := np.flatnonzero(as_numpy(swallowed) > 0)):
            raise FitError(
                f"Row {first_row + found[0]} opens a quotation mark and does not close it, which "
                "would hide the rows that follow. Close or remove it."
            )


class _Reader:
    """Reads the rows of data. An empty line stays, as a row of nulls, to keep the rows' numbers."""

    def __init__(self, delimiter: str, width: int, first_row: int, quoted: bool) -> None:
        self.delimiter, self.width, self.first_row = delimiter, width, first_row
        self.quoted = quoted

    def read_regular(
        self, body: pa.Buffer, sample: Rows, mark: Mark | None
    ) -> list[pa.ChunkedArray] | None:
        """In parallel, and straight to doubles where the sample has plain numbers."""
        # Codes such as 007, and integers too long for a double, must stay text to name groups.
        plain = re.compile(
            rf"[-+]?(0|[1-9]\d{{0,14}}|\d*[{mark or '.'}]\d*)([eE][-+]?\d+)?|{'|'.join(MISSING)}"
        )
        columns = itertools.zip_longest(*sample[:50], fillvalue="")
        numeric = {i for i, cells in enumerate(columns) if all(map(plain.fullmatch, cells))}
        for doubles in (numeric, set()) if numeric else (numeric,):
            with contextlib.suppress(pa.ArrowInvalid):
                cells = self._read(body, doubles, mark)
                # Only as text can a row of NA be told from an empty row.
                gaps = doubles and all(column.null_count for column in cells)
                if not gaps or np.all(sum(as_numpy(column.is_valid()) for column in cells)):
                    return cells
        return None

    def read_ragged(self, body: pa.Buffer) -> list[pa.ChunkedArray]:
        """Fills up short rows, cuts empty cells off long ones, and blanks comments."""
        mended, positions = io.StringIO(), array.array("q")
        refusals = []

        def mend(row: arrow_csv.InvalidRow) -> str:
            text, missing = row.text, self.width - row.actual_columns
            content = text.rstrip(PADDING + self.delimiter + "\x1a")
            if not content or COMMENT.match(content.lstrip()):
                content, missing = "", 0
            elif self.delimiter == " " or text.count(self.delimiter, len(content)) < -missing:
                number = self.first_row + row.number - 1
                refusals.append(_wrong_length(number, row.actual_columns, self.width))
                return "error"
            else:
                missing += text.count(self.delimiter, len(content))
            mended.write(f"{content}{self.delimiter * missing}\n")
            positions.append(row.number - 1)
            return "skip"

        try:
            cells = self._read(body, set(), None, mend)
            if not positions:
                return cells
            others = self._read(pa.py_buffer(mended.getvalue().encode()), set(), None)
        except pa.ArrowInvalid:
            raise (
                refusals[0]
                if refusals
                else FitError(
                    "The file has a quotation mark that is never closed. Close or remove it."
                )
            ) from None
        was_mended = np.zeros(len(cells[0]) + len(positions), bool)
        was_mended[positions] = True
        order = np.argsort(np.argsort(was_mended, kind="stable"))
        pairs = zip(cells, others, strict=True)
        return [pa.chunked_array(good.chunks + rest.chunks).take(order) for good, rest in pairs]

    def _read(
        self, body: pa.Buffer, doubles: set[int], mark: Mark | None, mend: object = None
    ) -> list[pa.ChunkedArray]:
        types = {str(i): pa.float64() if i in doubles else pa.string() for i in range(self.width)}
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                column_names=list(types), use_threads=mend is None, block_size=1 << 21
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=self.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=mend,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                null_values=MISSING if doubles else [""],
                strings_can_be_null=True,
                decimal_point=mark or ".",
                check_utf8=False,
            ),
        )
        return table.columns
