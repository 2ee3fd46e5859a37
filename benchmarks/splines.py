"""The row that smooths."""

import numpy as np
from scipy.interpolate import BSpline, make_smoothing_spline

from benchmarks.r_peers import r_sides
from benchmarks.race import agree, in_process, race, threaded

_NOISE = 0.2
#: The curves are compared at this many points, so that R prints little.
_POINTS = 21
#: SciPy takes a millisecond a row, so beyond this many it would only make the run long.
_MOST_FOR_SCIPY = 10_000


def spline(run):
    random, rows = run.random(), max(run.size(3_000), 60)
    x = np.linspace(0, 10, rows) + random.uniform(-4, 4, rows) / rows
    rate, phase = random.uniform([1, 0], [2, 6])
    y = np.sin(rate * x + phase) + _NOISE * random.standard_normal(rows)
    at, at_in_r = np.linspace(0.5, 9.5, _POINTS), f"seq(0.5, 9.5, length.out = {_POINTS})"
    gam = 'predict({}(y ~ s(x, k = 30, bs = "cr"){}), data.frame(x = {}))'
    in_r = {
        "smooth.spline": f"predict(smooth.spline(x, y), {at_in_r})$y",
        "mgcv's gam": gam.format("gam", "", at_in_r),
        "mgcv's bam": gam.format("bam", ", discrete = TRUE", at_in_r),
    }
    in_python = {"make_smoothing_spline": lambda: make_smoothing_spline(x, y)(at)}

    def check(fit, theirs):
        """Each chooses its own λ, so they agree only to within the curve's standard error."""
        ours = BSpline(fit.knots, fit.coefficients, 3)(at)
        spent = rows - fit.statistics.degrees_of_freedom
        agree(ours, theirs, 2, _NOISE * np.sqrt(spent / rows))

    with r_sides("mgcv", x[:, None], y, in_r) as sides:
        peers = sides + threaded(in_python if rows <= _MOST_FOR_SCIPY else {})
        work = f"{rows:,} points, automatic smoothing"
        yield race(work, 2, in_process(x, y, model="spline"), peers, check)
