"""The figures that a reply gives of a fit: intervals, p-values and goodness.

Residuals are scaled: in the caller's units a weighted one is `root / y_scale` times as large.
"""

import math

from fitd.runtime.jit import BOOL, FLOAT, kernel
from fitd.solvers.student import tails

_LOG_TAU = math.log(math.tau)


@kernel(FLOAT, FLOAT, FLOAT, FLOAT, BOOL, brief=True)
def infer(
    value: float, error: float, freedom: float, critical: float, is_scale: bool
) -> tuple[float, float, float]:
    """A parameter's interval, which for a positive scale is on the log scale, and its p-value."""
    margin = critical * error
    chance = tails(value / error, freedom) if error else 0.0 if value else math.nan
    if is_scale and value > 0:
        factor = math.exp(margin / value)
        return value / factor, value * factor, chance
    return value - margin, value + margin, chance


@kernel(*[FLOAT] * 5, BOOL, brief=True)
def deviance(
    count: float, squares: float, y_scale: float, root: float, log_sum: float, known: bool
) -> float:
    """−2 log-likelihood under normal errors, from Σ w r² and Σ log w. The weights are inverse
    variances if those are `known`."""
    if known:
        return squares * (root / y_scale) * (root / y_scale) + count * _LOG_TAU - log_sum
    log_unit = math.log(root) - math.log(y_scale)
    return count * (_LOG_TAU + 1 + math.log(squares / count) + 2 * log_unit) - log_sum


@kernel(*[FLOAT] * 7, BOOL, brief=True)
def goodness(
    count: float,
    estimated: float,
    squares: float,
    variation: float,
    y_scale: float,
    root: float,
    log_sum: float,
    known: bool,
) -> tuple[float, float, float, float, float, float, float]:
    """rss, rmse, the residuals' sd, R², adjusted R², AIC and BIC. NaN where one does not exist."""
    freedom, unit, size = count - estimated, root / y_scale, estimated + (not known)
    unexplained = squares / variation if variation else math.nan
    per_freedom = 1 / freedom if freedom > 1e-9 else math.nan
    # An exact interpolation leaves no variance to estimate.
    has_variance = freedom > 1e-9 or known
    fit = deviance(count, squares, y_scale, root, log_sum, known) if has_variance else math.nan
    return (
        squares * unit * unit,
        math.sqrt(squares / count) * unit,
        math.sqrt(squares * per_freedom) * unit,
        1 - unexplained,
        1 - unexplained * (count - 1) * per_freedom,
        fit + 2 * size,
        fit + math.log(count) * size,
    )
