"""Goodness of fit, and Student's t."""

import functools
import math

import numpy as np

from fitd.arrays import EPSILON, Floats
from fitd.errors import FitError
from fitd.fitting.observations import Observations
from fitd.fitting.results import Statistics
from fitd.fitting.task import Outcome, Task
from fitd.solvers import student

_LOG_TAU = math.log(math.tau)


@functools.lru_cache(1024)
def critical_value(freedom: float, confidence: float) -> float:
    """The half-width of an interval, in standard errors."""
    return student.critical_value(freedom, confidence) if freedom > 0 else math.nan


def noise_of(task: Task, outcome: Outcome) -> tuple[float, float]:
    """The scaled standard deviation of a reading of weight 1, and its degrees of freedom."""
    data = task.data
    if data.weights.kind == "sigma":
        return 1 / data.unit, math.inf
    freedom = float(data.rows.count - outcome.precision.estimated)
    if not freedom > 1e-9:
        return math.nan, freedom
    if math.isnan(outcome.scale):
        return math.sqrt(outcome.sums[2] / freedom), freedom
    # Outliers would swell the sum of squares. An M-estimate's scale is of r, a quantile's of w r.
    typical = math.sqrt(data.survey.weight / data.rows.count)
    return outcome.scale * (typical if task.spec.loss.is_robust else 1 / typical), freedom


def covariance_root(task: Task, outcome: Outcome) -> Floats | None:
    """K with K Kᵀ the covariance of the params, where there is one."""
    noise, root = noise_of(task, outcome)[0], outcome.covariance_root
    if task.spec.loss.name == "l2":
        root = outcome.precision.root * noise
    if root is None or task.spec.is_penalised or math.isnan(noise) or not np.isfinite(root).all():
        return None
    return root


def deviance(data: Observations, squares: float) -> float:
    """−2 log-likelihood under normal errors, from the scaled Σ w r²."""
    count, weights, unit = data.rows.count, data.weights, data.unit
    if weights.kind == "sigma":
        return squares * unit * unit + count * _LOG_TAU - weights.log_sum
    if not squares > 0:
        return -math.inf
    log_unit = math.log(weights.root) - math.log(data.y_scale)
    return count * (_LOG_TAU + 1 + math.log(squares / count) + 2 * log_unit) - weights.log_sum


def corrected_aic(task: Task, outcome: Outcome) -> float:
    """AICc. Fits that are exact to rounding count as equally good, so the simplest wins."""
    data, size = task.data, outcome.precision.estimated
    if not task.model.is_linear and not task.spec.is_penalised:
        # A curve that has degenerated still had all its parameters to choose.
        size = len(task.model.names) - sum(r.is_fixed for r in task.spec.parameters.values())
    count, size = data.rows.count, size + (data.weights.kind != "sigma")
    squares = max(outcome.sums[2], (8 * EPSILON) ** 2 * data.survey.weight)
    if count <= size + 1:
        raise FitError(
            f"AICc needs more than {size + 1:.3g} rows for this model, and there are {count}.", "/y"
        )
    if not math.isfinite(deviance(data, squares)):
        raise FitError("AICc overflows. Check the units of sigma.", "/sigma")
    return deviance(data, squares) + 2 * size * count / (count - size - 1)


def is_constant(data: Observations) -> bool:
    return data.survey.y_low == data.survey.y_high


def statistics_of(task: Task, outcome: Outcome) -> Statistics:
    data, precision = task.data, outcome.precision
    count, unit, squares, variation = data.rows.count, data.unit, outcome.sums[2], outcome.sums[3]
    freedom = count - precision.estimated
    unexplained = math.nan if is_constant(data) or not variation else squares / variation
    per_freedom = 1 / freedom if freedom > 1e-9 else math.nan
    # An exact interpolation leaves no variance to estimate.
    known = data.weights.kind == "sigma"
    fit = deviance(data, squares) if freedom > 1e-9 or known else math.nan
    size = precision.estimated + (not known)
    statistics: Statistics = {
        "n": count,
        "rank": precision.rank,
        "degrees_of_freedom": freedom,
        "rss": squares * unit * unit,
        "rmse": math.sqrt(squares / count) * unit,
        "residual_sd": math.sqrt(squares * per_freedom) * unit,
        "r_squared": 1 - unexplained,
        "adjusted_r_squared": 1 - unexplained * (count - 1) * per_freedom,
        "aic": fit + 2 * size,
        "bic": fit + math.log(count) * size,
    }
    if task.model.is_linear and not task.model.has_intercept:
        total = variation + data.survey.weight * (data.survey.y_mean * data.y_scale) ** 2
        statistics["uncentered_r_squared"] = 1 - squares / total if total else math.nan
    if outcome.method == "irls":
        statistics["scale"] = outcome.scale * (unit if known else 1 / data.y_scale)
    return statistics
