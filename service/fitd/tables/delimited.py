"""Text whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import contextlib
import csv
import itertools
import json
import re
from collections import Counter
from mmap import mmap
from statistics import median_high

import numpy as np
import pyarrow as pa

from fitd.runtime.errors import UnsupportedFormatError
from fitd.tables.choice import column_names, positions_of
from fitd.tables.grid import Grid, wrong_length
from fitd.tables.layout import (
    SAMPLE_ROWS,
    Layout,
    Rows,
    find_layout,
    is_comment,
    uncommented,
)
from fitd.tables.limits import FileLimits
from fitd.tables.spelling import PADDING, TWO_WAYS, Mark, ambiguous_number, is_value
from fitd.tables.table import Table, typed_by_hand

_SAMPLE_BYTES = 1 << 19
# Work on a large text goes in blocks that fit the cache, and lets go of the GIL between them.
_BLOCK = 1 << 18
_LINE_END = re.compile(rb"[\r\n]")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
# A word of a header that is laid out with spaces keeps the unit that follows it.
_NAME = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^)\]]*[)\]])?)')


def read_delimited(data: bytes | mmap, limits: FileLimits, labels: str | None) -> Table:
    """The column `labels` stays text, so that 007 and 1.10 keep their spelling."""
    data = _utf8(data)
    head = data[:_SAMPLE_BYTES]
    if len(_CONTROL.findall(head[:4096])) > 1 or head.startswith((b"%PDF", b"<?xml", b"<!", b"\0")):
        raise UnsupportedFormatError(
            "The file is not a table that fitd reads. Save it as CSV, TSV, xlsx, Parquet or Arrow."
        )
    lines = head.splitlines(keepends=True)[: 2 * SAMPLE_ROWS]
    if len(lines) > 2 and len(head) < len(data):
        lines.pop()
    texts = [line.decode(errors="replace") for line in lines]
    delimiter = max("\t;|, ", key=lambda delimiter: _merit(texts, delimiter))
    rows, ends = _split(texts, delimiter, SAMPLE_ROWS)
    # A sentence has a space after its comma, where the row below it has none.
    spaced = [delimiter == "," and ", " in texts[start] for start in ends[:-1]]
    pairs = enumerate(itertools.pairwise(spaced))
    prose = {i for i, (own, below) in pairs if own and not below and " " in "".join(rows[i])}
    layout = find_layout(rows, prose=prose)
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
        data, start = _single_spaced(data, start), 0
    elif f'{delimiter} "'.encode() in head:
        data, start = data[start:].replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode()), 0
    end = len(data) - len(data[-4096:]) + len(data[-4096:].rstrip(b"\r\n")) + 1
    body = pa.py_buffer(data)[start : max(start, end)]

    sample = rows[layout.start :]
    mark = layout.mark or (_mark_among_semicolons(sample, header) if delimiter == ";" else None)
    first_row = ends[layout.start] + 1
    grid = Grid(delimiter, width, first_row, mark, data.find(b'"', start) >= 0, limits.deadline)
    names = column_names([*(header or ()), *[""] * width][:width])
    as_text = positions_of(labels, names) if labels else []
    cells = grid.read(body, sample, as_text)
    return typed_by_hand(header, cells, first_row, mark, limits.deadline)


def _utf8(data: bytes | mmap) -> bytes | mmap:
    encoding = json.detect_encoding(data[:4])
    if encoding == "utf-8" and np.frombuffer(data, np.uint8).max(initial=0) < 128:
        return data
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data[:], user_encodings=[encoding, "windows-1252", "latin-1"])
    return (decoded.unicode_markup or "").encode()


def _count_lines(data: bytes | mmap) -> int:
    codes = np.frombuffer(data, np.uint8)
    count = 0
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK + 1]
        feeds = block == 10
        count += int(np.count_nonzero(feeds[1:] | ((block[:-1] == 13) & ~feeds[1:])))
    return count


def _single_spaced(data: bytes | mmap, start: int) -> bytes:
    """With one space between cells, and none at a line's ends."""
    pieces = []
    while start < len(data):
        found = _LINE_END.search(data, start + _BLOCK)
        end = found.end() if found else len(data)
        block = np.frombuffer(b"\n" + data[start:end].replace(b"\t", b" ") + b"\n", np.uint8)
        for neighbour in (1, -1):
            spare = (block == ord(" ")) & (np.roll(block, neighbour) <= ord(" "))
            block = block[~spare] if spare.any() else block
        pieces.append(block[1:-1].data)
        start = end
    return b"".join(pieces)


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
    if delimiter != " " and not any(delimiter in line for line in lines):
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
            raise wrong_length(rows.index(row) + 1, len(row), len(names))
    return names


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
