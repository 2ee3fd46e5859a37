"""Measure fitd beside its peers, and print the tables of docs/speed.md."""

import argparse
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from benchmarks import (
    accuracy,
    command,
    curves,
    growth,
    joint,
    linear,
    noise,
    peaks,
    penalties,
    profiles,
    served,
    small_curves,
    source,
    splines,
)
from benchmarks.clients import RefusedError
from benchmarks.r_peers import r_versions
from benchmarks.race import AbsentError, DisagreementError, Run
from benchmarks.tables import cost, figure, heading, line, verdict
from fitd.http.resources import cores
from fitd.runtime.errors import FitError, TooLargeError

#: Each row takes a `Run`, and yields one `Result` or more.
ROWS = {
    "small": served.small,
    "json": served.json,
    "l2": linear.l2,
    "descent": linear.descent,
    "l1": linear.l1,
    "minimax": linear.minimax,
    "huber": linear.huber,
    "ridge": penalties.ridge,
    "lasso": penalties.lasso,
    "curve": served.curve,
    "peak": curves.peak,
    "peaks": peaks.peaks,
    "search": curves.search,
    "profile": profiles.profile,
    "poisson": noise.poisson,
    "x_sigma": noise.x_sigma,
    "spline": splines.spline,
    "batch": served.batch,
    "compiled": small_curves.compiled,
    "call": small_curves.call,
    "shared": joint.shared,
    "upload": served.upload,
    "csv": command.csv,
    "source": source.source,
}
#: Each of these takes a `Run`, and prints a table of its own.
TABLES = {
    "cluster": source.cluster,
    "startup": command.startup,
    "growth": growth.growth,
    "digits": accuracy.digits,
}
_PACKAGES = "numpy scipy numba scikit-learn statsmodels pandas dask pyarrow fastapi uvicorn"


def _describe(run):
    cpu = Path("/proc/cpuinfo")
    lines = cpu.read_text().splitlines() if cpu.exists() else []
    models = (text.partition(": ")[2] for text in lines if text.startswith("model name"))
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')} kernel)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    print(
        f"Seed {run.seed}, scale {run.scale:g}. {next(models, platform.machine())}, {cores()} "
        f"cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}.\n"
        f"Python {platform.python_version()},",
        *(f"{name} {version(name)}," for name in _PACKAGES.split()),
        f"{', '.join(sorted(blas))}; {r_versions()}.",
    )


def _print_row(name, run):
    for result in ROWS[name](run):
        # At other sizes, the target is only not to fall behind.
        ratio, target = result.theirs / result.ours, result.target if run.scale == 1 else 1
        costs = (cost(value, result.unit) for value in (result.ours, result.theirs))
        judged = f"{figure(ratio)}×", f"{target:g}×", verdict(ratio >= target)
        line(f"`{name}`", result.work, result.peer, *costs, *judged)


def main():
    names = [*ROWS, *TABLES]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(names)}")
    parser.add_argument("--seed", type=int, default=0, help="decides the simulated data")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes: try 0.1, 10")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"there is no row {unknown.pop()}. Choose from: {' '.join(names)}")
    chosen = [name for name in names if name in (arguments.rows or names)]
    run, disagreed = Run(arguments.seed, arguments.scale), False
    _describe(run)
    if chosen[0] in ROWS:
        heading("Speed", "Row", "Work", "Best peer", "fitd", "Peer", "Ratio", "Target", "Result")
    for name in chosen:
        try:
            _print_row(name, run) if name in ROWS else TABLES[name](run)
        except AbsentError as error:
            line(f"`{name}`", f"Not run. It needs {error}")
        except TooLargeError as error:
            line(f"`{name}`", f"Not run at this size. {error}")
        except (DisagreementError, FitError, RefusedError) as error:
            line(f"`{name}`", f"**Wrong.** {error}")
            disagreed = True
    sys.exit(disagreed)


if __name__ == "__main__":
    main()
