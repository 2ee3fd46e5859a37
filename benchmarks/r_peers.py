"""Peers in R. R is started and holds the data before the clock starts."""

import contextlib
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.race import BLAS_THREADS, AbsentError, PeerError, Side, blas_environment, named

_ABSENT = "R: apt-get install r-cran-{quantreg,mass,glmnet,mgcv} libopenblas0-pthread"


def r_versions():
    code = """cat(sprintf("R %s (BLAS %s), quantreg %s, MASS %s", getRversion(),
        basename(dirname(extSoftVersion()["BLAS"])),
        packageVersion("quantreg"), packageVersion("MASS")))"""
    if not shutil.which("Rscript"):
        return "no R"
    found = subprocess.run(["Rscript", "-e", code], capture_output=True, text=True)
    return found.stdout or "no R packages"


@contextlib.contextmanager
def r_sides(package, design, y, expressions):
    """A `Side` for each named R expression in `x` and `y`, under each number of BLAS threads."""
    if not shutil.which("Rscript"):
        raise AbsentError(_ABSENT)
    with tempfile.NamedTemporaryFile() as table, contextlib.ExitStack() as stack:
        np.vstack([design.T, y]).tofile(table.name)
        script = Path(__file__).with_name("peers.R")
        sides = []
        for threads in BLAS_THREADS:
            process = subprocess.Popen(
                ["Rscript", script, package, table.name, str(len(y))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=blas_environment(threads),
            )
            stack.enter_context(process)
            _evaluate(process, "1")
            sides += [
                Side(named(name, threads), partial(_evaluate, process, expression))
                for name, expression in expressions.items()
            ]
        yield sides


def _evaluate(process, expression):
    print(expression, file=process.stdin, flush=True)
    answer = process.stdout.readline().split()
    if not answer:
        raise AbsentError(_ABSENT)
    if answer == ["failed"]:
        raise PeerError
    return np.array(answer, float)
