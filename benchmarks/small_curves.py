"""The rows that fit small dose-response curves through the Python interface."""

import contextlib
import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import lmfit
import numpy as np
from scipy.optimize import curve_fit

import fitd
from benchmarks.race import BLAS_THREADS, AbsentError, Side, agree, named, race
from benchmarks.samples import dose_responses, four_pl_jacobian, good_start
from benchmarks.stock import four_pl

_NAMES = ("bottom", "top", "ec50", "hill")


def _same_curves(x, ours, theirs):
    agree(*(four_pl(x, *np.transpose(found)[..., None]) for found in (ours, theirs)), 1e-3)


def call(run):
    """Each turn fits the same twenty curves, one call each, and the times are for one."""
    random, points = run.random(), max(run.size(24), 16)
    x, responses, truths = dose_responses(random, 20, points)
    cases = list(zip(responses, good_start(random, truths), strict=True))
    model = lmfit.Model(four_pl)

    @np.errstate(all="ignore")
    def by_scipy(**options):
        fit = partial(curve_fit, four_pl, x, check_finite=False, **options)
        return [fit(y, start)[0] for y, start in cases]

    def by_lmfit():
        fits = (model.fit(y, x=x, **dict(zip(_NAMES, start, strict=True))) for y, start in cases)
        return [[fit.best_values[name] for name in _NAMES] for fit in fits]

    exact = partial(by_scipy, jac=four_pl_jacobian, col_deriv=True)
    for target, peers in (
        (2, [Side("curve_fit", by_scipy), Side("curve_fit with Jacobian", exact)]),
        (10, [Side("lmfit", by_lmfit)]),
    ):
        result = race(
            f"One {points}-point four_pl",
            target,
            lambda: [fitd.fit(x, y, model="four_pl").coefficients for y in responses],
            peers,
            partial(_same_curves, x),
        )
        yield result._replace(ours=result.ours / len(cases), theirs=result.theirs / len(cases))


@contextlib.contextmanager
def _minpack_loop():
    """The C function `fit_all`, built for this processor."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("minpack_loop.c"), f"{folder}/loop.so"
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        flags.append("-I/usr/include/cminpack-1")
        try:
            command = ["cc", *flags, source, "-o", library, "-lcminpack", "-lm"]
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            raise AbsentError("cminpack: apt-get install gcc libcminpack-dev") from None
        fit_all = ctypes.CDLL(library).fit_all
        doubles = np.ctypeslib.ndpointer(np.float64, flags="C_CONTIGUOUS")
        fit_all.argtypes = [*[ctypes.c_int] * 3, *[doubles] * 3]
        yield fit_all


def compiled(run):
    random = run.random()
    x, responses, truths = dose_responses(random, run.size(5000))
    starts = good_start(random, truths)

    def check(table, theirs):
        _same_curves(x, np.column_stack([table[name] for name in _NAMES]), theirs)

    with _minpack_loop() as fit_all:

        def loop(threads):
            params = np.array(starts, order="C")
            fit_all(*responses.shape, threads, x, responses, params)
            return params

        yield race(
            f"{len(responses):,} 24-point four_pl, arrays to a table",
            1,
            lambda: fitd.fit_batch(x, responses, model="four_pl").table(),
            [Side(named("C loop on cminpack", n), partial(loop, n)) for n in BLAS_THREADS],
            check,
        )
