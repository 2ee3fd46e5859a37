"""Tells a file's format by its content, never by its name."""

import gzip
import io
import json
import re
import zlib
from mmap import mmap

from fitd.runtime.errors import FitError, MalformedError, UnsupportedFormatError
from fitd.tables.delimited import read_delimited
from fitd.tables.limits import FileLimits
from fitd.tables.table import Table

# Also below a comment or a code fence, so that the error speaks of JSON and not of a table.
_JSON = re.compile(r"(?:\s|(?://|```).*+)*+(?:\{|\[\s*[\[{])")


def read_file(
    data: bytes | memoryview | mmap,
    limits: FileLimits,
    sheet: str | None = None,
    labels: str | None = None,
) -> Table | bytes:
    """The table in a file, or the text of the JSON request that it holds.

    `labels` is the column that names groups.
    """
    if data[:2] == b"\x1f\x8b":
        data = _gunzip(data, limits)
    magic = bytes(data[:256])
    if magic.startswith(b"PK\x03\x04"):
        from fitd.tables.workbook import read_workbook

        return read_workbook(bytes(data), limits, sheet)
    if sheet is not None:
        raise FitError('Only an xlsx workbook has sheets. Leave "sheet" out.', "/sheet")
    if magic.startswith((b"PAR1\x15", b"ARROW1", b"\xff\xff\xff\xff")):
        from fitd.tables.columnar import read_arrow, read_parquet

        return (read_parquet if magic.startswith(b"PAR1") else read_arrow)(memoryview(data), limits)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnsupportedFormatError(
            "The file is an old xls workbook, or has a password. Save it as xlsx or CSV."
        )
    if _JSON.match(magic.decode(json.detect_encoding(magic), "ignore")):
        return bytes(data)
    return read_delimited(bytes(data) if isinstance(data, memoryview) else data, limits, labels)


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
