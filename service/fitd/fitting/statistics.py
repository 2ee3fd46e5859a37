"""The statistics of a reply: noise, intervals, norms and goodness of fit."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.observations import Observations, Weights
from fitd.data.survey import Sums
from fitd.fitting.results import Parameter, ResidualNorms, Statistics
from fitd.fitting.task import Outcome, Task
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.errors import FitError
from fitd.solvers.figures import deviance, goodness, infer
from fitd.solvers.student import half_width


@functools.lru_cache(1024)
def critical_value(freedom: float, confidence: float) -> float:
    """The half-width of an interval, in standard errors."""
    return half_width(freedom, confidence) if freedom > 1e-9 else math.nan


def plain_noise(
    sums: Sums, spare_rows: float, y_scale: float, weights: Weights
) -> tuple[float, float]:
    """`noise_of` a least-squares fit."""
    if weights.kind == "sigma":
        return y_scale / weights.root, math.inf
    noise = math.sqrt(sums.weighted_squares / spare_rows) if spare_rows > 1e-9 else math.nan
    return noise, float(spare_rows)


def noise_of(task: Task, outcome: Outcome) -> tuple[float, float]:
    """The scaled standard deviation of a reading of weight 1, and its degrees of freedom."""
    data = task.data
    spare = data.rows.count - outcome.precision.estimated
    noise, freedom = plain_noise(outcome.sums, spare, data.y_scale, data.weights)
    if math.isnan(outcome.scale) or not 1e-9 < freedom < math.inf:
        return noise, freedom
    # Outliers would swell the squares. An M-estimate's scale is of √w r, a quantile's of w r.
    if task.spec.loss.is_robust:
        return outcome.scale, freedom
    return outcome.scale / math.sqrt(data.survey.weight / data.rows.count), freedom


def covariance_root(task: Task, outcome: Outcome) -> Floats | None:
    """K with K Kᵀ the covariance of the params, where there is one."""
    noise, root = noise_of(task, outcome)[0], outcome.covariance_root
    if task.spec.loss.name == "l2":
        root = outcome.precision.root * noise
    if root is None or task.spec.is_penalised or math.isnan(noise) or not np.isfinite(root).all():
        return None
    return root


def corrected_aic(task: Task, outcome: Outcome) -> float:
    """AICc. Fits that are exact to rounding count as equally good, so the simplest wins."""
    data, size = task.data, outcome.precision.estimated
    if not task.model.is_linear and not task.spec.is_penalised:
        # A curve that has degenerated still had all its parameters to choose.
        size = len(task.model.names) - sum(r.is_fixed for r in task.spec.parameters.values())
    known = data.weights.kind == "sigma"
    count, size = data.rows.count, size + (not known)
    squares = max(outcome.sums.weighted_squares, (8 * EPSILON) ** 2 * data.survey.weight)
    if count <= size + 1:
        raise FitError(
            f"AICc needs more than {size + 1:.3g} rows for this model, and there are {count}.", "/y"
        )
    fit = deviance(count, squares, data.y_scale, data.weights.root, data.weights.log_sum, known)
    if not math.isfinite(fit):
        raise FitError("AICc overflows. Check the units of sigma.", "/sigma")
    return fit + 2 * size * count / (count - size - 1)


def is_constant(data: Observations) -> bool:
    return data.survey.y_low == data.survey.y_high


def parameters_of(
    names: Sequence[str],
    values: list[float],
    errors: list[float],
    scales: Sequence[str],
    freedom: float,
    confidence: float,
) -> dict[str, Parameter]:
    """`scales` are the parameters whose intervals are taken on the log scale."""
    critical = critical_value(freedom, confidence)
    parameters: dict[str, Parameter] = {}
    for k, name in enumerate(names):
        value, error = values[k], errors[k]
        interval: list[float | None] | None = None
        chance = None
        if error < math.inf:
            low, high, chance = infer(value, error, freedom, critical, name in scales)
            interval = [low, high]
        parameters[name] = {
            "value": value,
            "standard_error": error,
            "interval": interval,
            "p_value": chance,
        }
    return parameters


def norms_of(sums: Sums, y_scale: float) -> ResidualNorms:
    return {
        "l1": sums.absolute / y_scale,
        "l2": math.sqrt(sums.squares) / y_scale,
        "linf": sums.largest / y_scale,
    }


def goodness_of(
    count: int, rank: int, estimated: float, sums: Sums, y_scale: float, weights: Weights
) -> Statistics:
    rss, rmse, deviation, r_squared, adjusted, aic, bic = goodness(
        count,
        estimated,
        sums.weighted_squares,
        sums.variation,
        y_scale,
        weights.root,
        weights.log_sum,
        weights.kind == "sigma",
    )
    return {
        "n": count,
        "rank": rank,
        "degrees_of_freedom": count - estimated,
        "rss": rss,
        "rmse": rmse,
        "residual_sd": deviation,
        "r_squared": r_squared,
        "adjusted_r_squared": adjusted,
        "aic": aic,
        "bic": bic,
    }


def statistics_of(task: Task, outcome: Outcome) -> Statistics:
    data, precision, sums = task.data, outcome.precision, outcome.sums
    statistics = goodness_of(
        data.rows.count, precision.rank, precision.estimated, sums, data.y_scale, data.weights
    )
    if is_constant(data):
        statistics["r_squared"] = statistics["adjusted_r_squared"] = None
    if task.model.is_linear and not task.model.has_intercept:
        total = sums.variation + data.survey.weight * (data.survey.y_mean * data.y_scale) ** 2
        statistics["uncentered_r_squared"] = (
            1 - sums.weighted_squares / total if total else math.nan
        )
    if outcome.method == "irls":
        statistics["scale"] = outcome.scale * data.unit
    return statistics
