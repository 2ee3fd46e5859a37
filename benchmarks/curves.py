"""The rows that fit curves in process."""

import contextlib
from functools import partial

import numpy as np
from scipy.optimize import curve_fit, differential_evolution, leastsq

from benchmarks.race import DisagreementError, Side, agree, in_process, race, threaded
from benchmarks.samples import by_name, good_start, nist

_FUNCTIONS = {n: getattr(np, n) for n in ("exp", "log", "sqrt", "sin", "cos", "arctan", "pi")}


def as_function(formula, names, **columns):
    """One of the benchmarks' own formulas as a NumPy function of its parameters."""
    return eval(f"lambda {', '.join(names)}: {formula}", {**_FUNCTIONS, **columns})


def _gaussian(x, a, mu, sigma, c):
    return a * np.exp((x - mu) ** 2 * (-0.5 / sigma**2)) + c


def _gaussian_jacobian(x, a, mu, sigma, c):
    z = (x - mu) / sigma
    bell = np.exp(-0.5 * z * z)
    by_mu = bell * z * (a / sigma)
    return np.array([bell, by_mu, by_mu * z, np.ones_like(x)])


def peak(run):
    random = run.random()
    x = np.linspace(0, 100, run.size(1_000_000))
    truth = random.uniform([5, 30, 3, 1], [50, 70, 10, 10])
    y = _gaussian(x, *truth) + 0.05 * truth[0] * random.standard_normal(len(x))
    start = good_start(random, truth)
    start[1] = truth[1] + 0.1 * truth[2]
    fit = partial(curve_fit, _gaussian, x, y, start, check_finite=False)
    exact = partial(fit, jac=_gaussian_jacobian, col_deriv=True)
    yield race(
        f"{len(x):,}-point gaussian",
        5,
        in_process(x, y, model="gaussian"),
        threaded({"curve_fit": fit, "curve_fit with Jacobian": exact}),
        lambda ours, theirs: agree(ours.coefficients, theirs[0], 1e-5, truth),
    )


@np.errstate(all="ignore")
def _evolve(curve, y, answer, seed):
    """The least sum of squares found by a vectorised search and a Levenberg–Marquardt polish."""

    def squares(population):
        sums = np.sum((curve(*population[..., None]) - y) ** 2, axis=-1)
        return np.where(np.isfinite(sums), sums, 1e150)

    found = differential_evolution(
        squares,
        np.sort(np.outer(answer, [0.1, 10])),
        # Without this, it would use every generation on the problems that have no noise.
        atol=1e-6 * len(y) * y.var(),
        rng=seed,
        vectorized=True,
        updating="deferred",
        polish=False,
    )
    with contextlib.suppress(ValueError):
        polished = leastsq(lambda p: curve(*p) - y, found.x, ftol=1e-12, full_output=True)[0]
        return min(found.fun, squares(polished))
    return found.fun


def search(run):
    certified, fits, searches, highest = nist("curves"), [], [], {}
    for name, (request, expected) in nist("no-start").items():
        name = name.removesuffix("-no-start")
        answer = certified[f"{name}-start1"][1]["coefficients"]
        x, y = np.array(request["x"], float), np.array(request["y"], float)
        names = [f"b{i + 1}" for i in range(len(answer))]
        curve = as_function(request["model"]["formula"], names, **by_name(x))
        fits.append(in_process(x, y, model=request["model"]))
        searches.append(partial(_evolve, curve, y, answer, run.seed))
        highest[name] = expected["statistics.rss"]
    missed = []

    def misses(sums):
        return [n for n, rss in zip(highest, sums, strict=True) if not rss <= highest[n]]

    def check(found, sums):
        """NIST is the judge. A miss by the peer is reported, and its time still counts."""
        if ours := misses(fit.statistics.rss for fit in found):
            raise DisagreementError(f"fitd misses NIST's minimum on {', '.join(ours)}")
        missed.extend(misses(sums))

    peer = Side("differential_evolution", lambda: [one() for one in searches])
    result = race(f"{len(fits)} NIST problems", 10, lambda: [f() for f in fits], [peer], check)
    yield result._replace(peer=peer.name + f" (misses {', '.join(missed)})" * bool(missed))
