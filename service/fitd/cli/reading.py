"""Whether `fitd fit` streams its path as a source, and how it reads one that it holds.

This runs while another thread imports the solvers, so it imports none of their libraries.
"""

import contextlib
import mmap
import os
import sys
from argparse import Namespace

import pyarrow as pa

from fitd.jobs.formats import read_file
from fitd.sources.paths import GLOB
from fitd.tables.limits import FileLimits
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

#: A Parquet file with more values than this is streamed. Held, it would take some 300 MB.
_HELD_VALUES = 10_000_000
#: A larger file is mapped into memory, which saves copying it.
_MAPPED_BYTES = 2**20


def is_streamed(arguments: Namespace) -> bool:
    """A picture needs the rows in memory, and so does a choice among one file's rows."""
    if arguments.plot:
        return False
    if not os.path.isfile(arguments.path):
        return _names_several(arguments.path)
    return not (arguments.first_row or arguments.last_row) and _is_large_parquet(arguments.path)


def read_whole(arguments: Namespace) -> Table | bytes:
    """The path's table, or the text of the JSON request that it holds."""
    options = ReadOptions.of(arguments)
    if not _names_several(arguments.path):
        return read_file(_content(arguments.path), FileLimits(), options, arguments.group_by)
    from fitd.sources.whole import read_source

    return read_source(arguments.path, options)


def _names_several(path: str) -> bool:
    return os.path.isdir(path) or (GLOB.search(path) is not None and not os.path.exists(path))


def _is_large_parquet(path: str) -> bool:
    """With a cluster to use, any Parquet file counts as large."""
    with open(path, "rb") as file, contextlib.suppress(pa.ArrowException, OSError, ValueError):
        if file.read(4) == b"PAR1":
            import pyarrow.parquet as pq

            about = pq.read_metadata(file)
            values = about.num_rows * about.num_columns
            return values > _HELD_VALUES or bool(os.environ.get("FITD_SCHEDULER"))
    return False


def _content(path: str) -> bytes | mmap.mmap:
    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        # A pipe has no size.
        is_large = path != "-" and os.fstat(file.fileno()).st_size > _MAPPED_BYTES
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
