"""A text file as UTF-8, and its lines by number."""

import json
import re
from collections.abc import Iterator
from mmap import mmap

import numpy as np

from fitd.runtime.arrays import Ints
from fitd.runtime.errors import FitError, UnsupportedFormatError, quoted
from fitd.runtime.wording import form_field

Text = bytes | mmap

#: Lines are looked at only as far as this.
_SAMPLE_BYTES = 1 << 19
#: Work on a large text goes in blocks that fit the cache, and lets go of the GIL between them.
_BLOCK = 1 << 18
_LINE_END = re.compile(rb"[\r\n]")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def as_utf8(data: Text, encoding: str | None) -> tuple[Text, bool]:
    """The text, and whether its encoding is known. What is not Unicode is taken as Windows-1252."""
    if encoding is not None:
        return _recoded(data, encoding), True
    unicode = json.detect_encoding(data[:4])
    if unicode == "utf-8" and np.frombuffer(data, np.uint8).max(initial=0) < 128:
        return data, True
    try:
        return str(data, unicode).encode(), True
    except UnicodeError:
        # Escapes keep apart the labels that differ only in a byte which has no letter.
        return str(data, "cp1252", "backslashreplace").removeprefix("ï»¿").encode(), False


def _recoded(data: Text, encoding: str) -> bytes:
    try:
        return str(data, encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        place = f" at byte {error.start + 1:,}" if isinstance(error, UnicodeDecodeError) else ""
        raise FitError(
            f"The file is not {quoted(encoding)}{place}. Correct {form_field('encoding')}.",
            "/encoding",
        ) from None


def check_is_text(data: Text) -> None:
    head = data[:4096]
    if len(_CONTROL.findall(head)) > 1 or head.startswith((b"%PDF", b"<?xml", b"<!", b"\0")):
        raise UnsupportedFormatError(
            "The file is not a table that fitd reads. Save it as CSV, TSV, xlsx, Parquet or Arrow."
        )


def lines_from(data: Text, number: int, most: int) -> list[str]:
    """Some whole lines with their ends, of which the first has this number."""
    start = line_offset(data, number)
    lines = data[start : start + _SAMPLE_BYTES].splitlines(keepends=True)
    if len(lines) > 2 and start + _SAMPLE_BYTES < len(data):
        lines.pop()
    return [line.decode(errors="replace") for line in lines[:most]]


def line_offset(data: Text, number: int) -> int:
    """Where the line with this number begins, or the end of a text that has fewer."""
    ahead = number - 1
    if not ahead:
        return 0
    for offsets in _line_starts(data):
        if ahead <= len(offsets):
            return int(offsets[ahead - 1])
        ahead -= len(offsets)
    return len(data)


def count_line_ends(data: Text) -> int:
    return sum(map(len, _line_starts(data)))


def _line_starts(data: Text) -> Iterator[Ints]:
    """Block by block, the offset after each LF, CR LF or lone CR."""
    codes = np.frombuffer(data, np.uint8)
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK + 1]
        feeds = block == ord("\n")
        ends = block == ord("\r")
        ends[:-1] &= ~feeds[1:]
        yield start + 1 + np.flatnonzero((ends | feeds)[:_BLOCK])


def single_spaced(data: Text, start: int) -> bytes:
    """The text from `start`, with one space between cells, and none at a line's ends."""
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
