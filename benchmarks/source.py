"""Parquet sources: against Dask's own least squares, and one worker against two."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import orjson
import psutil
import pyarrow.parquet as pq

from benchmarks.clients import output_of
from benchmarks.race import BLAS_THREADS, Result, Side, agree, blas_environment, named, race
from benchmarks.samples import as_table, plane
from benchmarks.tables import cost, figure, heading, line
from tests.support.cluster import dask_cluster
from tests.support.serving import SOURCE

_ROW_GROUP = 500_000
# Row groups go straight to arrays, which is faster than through dask.dataframe. Only the
# coefficients are computed.
_SCRIPT = """
import sys
import dask, dask.array, numpy, pyarrow.parquet

def read(group):
    table = pyarrow.parquet.ParquetFile(sys.argv[1]).read_row_group(group, use_threads=False)
    return numpy.array([numpy.ones(len(table)), *(column.to_numpy() for column in table)]).T

about = pyarrow.parquet.read_metadata(sys.argv[1])
shapes = [(about.row_group(g).num_rows, about.num_columns + 1) for g in range(about.num_row_groups)]
parts = [dask.array.from_delayed(dask.delayed(read)(g), s, float) for g, s in enumerate(shapes)]
table = dask.array.concatenate(parts)
print(dask.array.linalg.lstsq(table[:, :-1], table[:, -1])[0].compute().tolist())
"""


@contextlib.contextmanager
def _parquet(run, rows):
    """The path of one file, with pyarrow's default encoding and compression."""
    random = run.random()
    x, y = plane(random, min(rows, _ROW_GROUP), 10)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/plane.parquet"
        with pq.ParquetWriter(path, as_table(x, y).schema) as writer:
            for first in range(0, rows, len(y)):
                # Each row group has the same x, and fresh noise in y.
                shaken = y + 0.1 * y.std() * random.standard_normal(len(y))
                writer.write_table(as_table(x, shaken)[: rows - first])
        os.sync()
        yield path


def _fit(path, *flags):
    return "-m", "fitd", "fit", path, "--json", *flags


def _peak_memory(arguments):
    environment = os.environ | {"PYTHONPATH": str(SOURCE)}
    peak = 0
    with psutil.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE) as job:
        while job.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, job.memory_info().rss)
            time.sleep(0.005)
    return peak


def _same_fit(ours, theirs):
    agree(orjson.loads(ours)["coefficients"], orjson.loads(theirs), 1e-9)


def source(run):
    rows = run.size(50_000_000)
    with _parquet(run, rows) as path:
        script = partial(output_of, "-c", _SCRIPT, path)
        peers = [
            Side(named("dask.array.linalg.lstsq", n), partial(script, env=blas_environment(n)))
            for n in BLAS_THREADS
        ]
        yield race(
            f"{rows:,} × 10 as Parquet", 3, partial(output_of, *_fit(path)), peers, _same_fit
        )
        yield Result("Its peak memory", _peak_memory(_fit(path)), 2**29, "The limit", 1, "bytes")


def cluster(run):
    rows, losses = run.size(5_000_000), ("l2", "linf", "l1", "huber")
    heading(f"`fitd fit` on {rows:,} × 10 as Parquet", "Where", *(f"`{loss}`" for loss in losses))
    with _parquet(run, rows) as path:

        def measure(where, env=None):
            sides = [partial(output_of, *_fit(path, f"--loss={loss}"), env=env) for loss in losses]
            sides[0]()  # Workers load the solvers once.
            replies, times = zip(*(Side(where, side).turn() for side in sides), strict=True)
            return [orjson.loads(reply)["objective"] for reply in replies], times

        expected, times = measure("In process")
        line("In process", *map(cost, times))
        by_count = {}
        for count, where in ((1, "One worker"), (2, "Two workers")):
            with dask_cluster(count) as started:
                env = os.environ | {"FITD_SCHEDULER": started.address}
                objectives, by_count[count] = measure(where, env)
            agree(objectives, expected, 1e-10, expected)
            line(where, *map(cost, by_count[count]))
        gains = (one / two for one, two in zip(*by_count.values(), strict=True))
        line("Two against one", *(f"{figure(gain)}×" for gain in gains))
