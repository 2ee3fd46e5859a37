"""Tells a file's format by its content, never by its name."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Sequence
from mmap import mmap

from fitd.runtime.errors import MalformedError
from fitd.tables.delimited import read_delimited
from fitd.tables.limits import FileLimits
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

# Also below a comment or a code fence, so that the error speaks of JSON and not of a table.
_JSON = re.compile(r"(?:\s|(?://|```).*+)*+(?:\{|\[\s*[\[{])")


def read_file(
    data: bytes | memoryview | mmap,
    limits: FileLimits,
    options: ReadOptions,
    labels: Sequence[str] = (),
) -> Table | bytes:
    """The table in a file, or the text of the JSON request that it holds.

    `labels` are the columns that name groups.
    """
    options.check()
    if data[:2] == b"\x1f\x8b":
        data = _gunzip(data, limits)
    magic = bytes(data[:256])
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from fitd.tables.workbooks import read_workbook

        options.refuse("a workbook", "encoding")
        return read_workbook(bytes(data), limits, options)
    options.refuse("a file that is no workbook", "sheet")
    if magic.startswith((b"PAR1\x15", b"ARROW1", b"\xff\xff\xff\xff")):
        from fitd.tables.columnar import read_arrow, read_parquet

        options.refuse("Parquet or Arrow", "header_row", "encoding")
        read = read_parquet if magic.startswith(b"PAR1") else read_arrow
        return read(memoryview(data), limits, options)
    # A table may stand below settings that are written as JSON.
    has_layout = options.header_row is not None or options.first_row is not None
    if not has_layout and _JSON.match(magic.decode(json.detect_encoding(magic), "ignore")):
        options.refuse("a JSON request", *options.__struct_fields__)
        return bytes(data)
    text = bytes(data) if isinstance(data, memoryview) else data
    return read_delimited(text, limits, options, labels)


def _gunzip(data: bytes | memoryview | mmap, limits: FileLimits) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while block := stream.read(1 << 20):
                limits.check_bytes(unpacked.tell() + len(block))
                unpacked.write(block)
    except (OSError, EOFError, zlib.error):
        raise MalformedError("The gzip file is damaged or cut short. Pack it again.") from None
    return unpacked.getvalue()
