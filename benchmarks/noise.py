"""The rows whose noise depends on the curve: counts, and errors in x."""

from functools import partial

import numpy as np

from benchmarks.race import Side, agree, in_process, race, threaded
from benchmarks.samples import good_start


def _decay(x, a, b, c):
    return a * np.exp(b * x) + c


def _minuit(x, counts, start, with_gradient):
    """MIGRAD on −log L, with the strategy that spends least on the errors."""
    from iminuit import Minuit

    def cost(params):
        mean = _decay(x, *params)
        return mean.sum() - counts @ np.log(mean)

    def gradient(params):
        a, b, c = params
        shape = np.exp(b * x)
        pull = 1 - counts / (a * shape + c)
        return np.array([pull @ shape, a * ((pull * x) @ shape), pull.sum()])

    minuit = Minuit(cost, start, grad=gradient if with_gradient else None)
    minuit.errordef, minuit.strategy = Minuit.LIKELIHOOD, 0
    with np.errstate(all="ignore"):
        return np.array(minuit.migrad().values)


def _within_errors(fit, theirs):
    """The peers stop sooner, so they need agree only to a tenth of a standard error."""
    errors = [parameter.standard_error for parameter in fit.parameters.values()]
    agree(fit.coefficients, theirs, 0.1, np.array(errors))


def poisson(run):
    random = run.random()
    x = np.linspace(0, 10, run.size(30_000))
    truth = random.uniform([50, -0.8, 1], [200, -0.3, 5])
    counts = random.poisson(_decay(x, *truth)).astype(float)
    minimise = partial(_minuit, x, counts, good_start(random, truth))
    peers = {"iminuit": partial(minimise, False), "iminuit with gradient": partial(minimise, True)}
    yield race(
        f"exponential on {len(x):,} counts",
        2,
        in_process(x, counts, model="exponential", loss="poisson"),
        threaded(peers),
        _within_errors,
    )


def _power(x, params):
    return params[0] * x ** params[1]


def _power_by_params(x, params):
    shape = x ** params[1]
    return np.array([shape, params[0] * shape * np.log(x)])


def _power_by_x(x, params):
    return params[0] * params[1] * x ** (params[1] - 1)


def x_sigma(run):
    from odrpack import odr_fit

    random, spread_x, spread_y = run.random(), 0.05, 0.3
    true_x = np.linspace(1, 10, run.size(30_000))
    truth = random.uniform([1, 1.2], [3, 2])
    x, y = random.normal(true_x, spread_x), random.normal(_power(true_x, truth), spread_y)
    start = good_start(random, truth)
    fit = partial(odr_fit, _power, x, y, start, weight_x=spread_x**-2, weight_y=spread_y**-2)
    exact = partial(fit, jac_beta=_power_by_params, jac_x=_power_by_x)
    yield race(
        f"power law on {len(x):,} points",
        3,
        in_process(x, y, model="power", sigma=spread_y, x_sigma=spread_x),
        [Side("odrpack", fit), Side("odrpack with Jacobians", exact)],
        lambda ours, theirs: _within_errors(ours, theirs.beta),
    )
