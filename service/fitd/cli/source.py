"""When `fitd fit` streams its path as a source, and how it shows the passes."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

from fitd.cli.terminal import Progress
from fitd.runtime.errors import FitError
from fitd.sources.paths import GLOB

#: A Parquet file with more values than this is streamed. Held, it would take some 300 MB.
_HELD_VALUES = 10_000_000
_BAR = 30


def is_source(arguments: Namespace) -> bool:
    path = arguments.path
    if os.path.isfile(path):
        needs_rows = arguments.plot or arguments.first_row or arguments.last_row
        return not needs_rows and _is_large_parquet(path)
    if not (os.path.isdir(path) or (GLOB.search(path) and not os.path.exists(path))):
        return False
    if arguments.plot:
        raise FitError("--plot takes one file, not a folder or a glob.")
    return True


def _is_large_parquet(path: str) -> bool:
    """With a cluster to use, any Parquet file counts as large."""
    with open(path, "rb") as file, contextlib.suppress(pa.ArrowException, OSError, ValueError):
        if file.read(4) == b"PAR1":
            about = pq.read_metadata(file)
            values = about.num_rows * about.num_columns
            return values > _HELD_VALUES or bool(os.environ.get("FITD_SCHEDULER"))
    return False


def show_pass(progress: Progress) -> Callable[[int, float], None]:
    def show(number: int, share: float) -> None:
        progress.stage = f"Pass {number} [{'#' * round(_BAR * share):-<{_BAR}}] {share:4.0%}"

    return show
