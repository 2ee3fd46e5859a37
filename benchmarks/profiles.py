"""The row that traces profile intervals."""

import warnings

import numpy as np
from scipy import stats

import fitd
from benchmarks.r_peers import r_sides
from benchmarks.race import AbsentError, Side, agree, race
from benchmarks.samples import good_start
from benchmarks.stock import four_pl

_NAMES = ("bottom", "top", "ec50", "hill")
#: `confint` interpolates between a few points, and MINOS stops within 1% of the rise.
_TOLERANCE = 0.02


def profile(run):
    """Each side fits, the peers from a good start, and gives all four 95% intervals."""
    try:
        import iminuit
        import lmfit
    except ImportError:
        raise AbsentError("lmfit and iminuit: pip install '.[bench]'") from None
    random = run.random()
    x = np.geomspace(0.03, 300, max(run.size(24) // 2, 6)).repeat(2)
    truth = random.uniform([2, 80, 1, 0.8], [10, 120, 5, 1.5])
    y = four_pl(x, *truth) + 3 * random.standard_normal(len(x))
    start = dict(zip(_NAMES, good_start(random, truth).tolist(), strict=True))
    degrees = len(x) - len(start)
    critical = stats.f.ppf(0.95, 1, degrees)

    def by_lmfit():
        minimiser = lmfit.Minimizer(
            lambda own: four_pl(x, *own.valuesdict().values()) - y, lmfit.create_params(**start)
        )
        with warnings.catch_warnings(action="ignore"):
            found = lmfit.conf_interval(minimiser, minimiser.leastsq(), sigmas=[0.95])
        return [(found[name][0][1], found[name][-1][1]) for name in _NAMES]

    def squares(*values):
        residuals = four_pl(x, *values) - y
        return residuals @ residuals

    def by_minos():
        minuit = iminuit.Minuit(squares, *start.values(), name=_NAMES)
        minuit.strategy = 0
        minuit.errordef = minuit.migrad().fval / degrees * critical
        errors = minuit.minos().merrors
        return [minuit.values[n] + np.array([errors[n].lower, errors[n].upper]) for n in _NAMES]

    def ours():
        found = fitd.fit(x, y, model="four_pl", intervals="profile")
        return [parameter.interval for parameter in found.parameters.values()]

    def check(intervals, theirs):
        agree(intervals, np.reshape(theirs, (-1, 2)), _TOLERANCE, np.diff(intervals))

    starts = ", ".join(f"{name} = {value!r}" for name, value in start.items())
    fit = f"nls(y ~ bottom + (top - bottom) / (1 + (ec50 / x)^hill), start = list({starts}))"
    in_r = {"R's confint": f"t(suppressMessages(confint({fit})))"}
    with r_sides("MASS", x[:, None], y, in_r) as sides:
        peers = [Side("lmfit's conf_interval", by_lmfit), Side("MINOS", by_minos), *sides]
        yield race(f"Profiles of a {len(x)}-point four_pl", 10, ours, peers, check)
