"""What is timed from the start of a process: the command line, and start-up."""

import os
import statistics
import tempfile
import time
from functools import partial

import orjson
import pyarrow.csv

from benchmarks.clients import fitd_service, output_of
from benchmarks.linear import shape
from benchmarks.race import BLAS_THREADS, Side, agree, blas_environment, named, race
from benchmarks.samples import as_table, plane
from benchmarks.tables import cost, heading, line, verdict
from tests.support.serving import SOURCE

# The pyarrow engine and the narrow import are pandas' and statsmodels' fastest ways.
_SCRIPT = """
import sys
import pandas
from statsmodels.regression.linear_model import OLS
table = pandas.read_csv(sys.argv[1], engine="pyarrow")
y = table.pop("y")
table.insert(0, "intercept", 1.0)
fit = OLS(y, table).fit()
print([fit.params.tolist(), fit.bse.tolist()])
"""
_POLARS_SCRIPT = """
import sys
import numpy, polars
table = polars.read_csv(sys.argv[1])
design = table.select(polars.lit(1.0), polars.exclude("y")).to_numpy()
print([numpy.linalg.lstsq(design, table["y"].to_numpy())[0].tolist()])
"""


def _same_fit(ours, theirs):
    parameters = orjson.loads(ours)["parameters"].values()
    # Not every peer gives standard errors.
    for key, values in zip(("value", "standard_error"), orjson.loads(theirs), strict=False):
        agree([parameter[key] for parameter in parameters], values, 1e-9)


def csv(run):
    x, y = plane(run.random(), run.size(1_000_000), 10)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pyarrow.csv.write_csv(as_table(x, y), file.name)
        ours = partial(output_of, "-m", "fitd", "fit", file.name, "--json")
        for name, text, target in (
            ("pandas and statsmodels", _SCRIPT, 2),
            ("Polars and lstsq", _POLARS_SCRIPT, 1),
        ):
            script = partial(output_of, "-c", text, file.name)
            peers = [
                Side(named(name, n), partial(script, env=blas_environment(n))) for n in BLAS_THREADS
            ]
            yield race(f"{shape(x)} as CSV", target, ours, peers, _same_fit, seconds=5)


def _until_ready():
    start = time.perf_counter()
    with fitd_service():
        return time.perf_counter() - start


def _to_run(*arguments, env=None):
    return Side("fitd", partial(output_of, *arguments, env=env)).turn()[1]


def _report(work, seconds, target):
    line(work, cost(seconds), f"{target:g} s", verdict(seconds <= target))


def startup(_):
    heading("Start-up", "Work", "Time", "Target", "Result")
    _report("Every worker is ready", statistics.median(_until_ready() for _ in range(3)), 3)
    fit = ("-m", "fitd", "fit", SOURCE.parent / "examples" / "calibration.csv")
    _report("`fitd fit` on a small file", statistics.median(_to_run(*fit) for _ in range(5)), 1)
    with tempfile.TemporaryDirectory() as cache:
        cold = {**os.environ, "NUMBA_CACHE_DIR": cache}
        _report("The first line fit after installing", _to_run(*fit, env=cold), 15)
        everything = _to_run("-c", "import fitd.http.app", env=cold)
        line("Compiling the rest, for the service", cost(everything), "", "")
