"""How well a model fits: the residuals' norms, R², and the information criteria."""

import math
from typing import NotRequired

from typing_extensions import TypedDict

from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.m_estimators import MEstimator
from fitd.problem.estimate import NO_FREEDOM, Estimate
from fitd.runtime.arrays import EPSILON
from fitd.runtime.errors import FitError
from fitd.runtime.shapes import described

_LOG_TAU = math.log(math.tau)
#: Residuals up to this size, where y is near 1, are the rounding of y and of the curve.
ROUNDING_RESIDUAL = 8 * EPSILON


@described
class ResidualNorms(TypedDict):
    """Norms of the plain, unweighted residuals."""

    l1: float | None
    """Σ |r|."""
    l2: float | None
    """√(Σ r²)."""
    linf: float | None
    """max |r|."""


@described
class Statistics(TypedDict):
    """How well the model fits."""

    n: int
    """The rows that were used."""
    rank: int
    """How many parameters the data can tell apart."""
    degrees_of_freedom: float
    """n less the parameters estimated, which under a penalty is their effective number."""
    rss: float | None
    """Σ w r², or Σ (r/σ)²."""
    rmse: float | None
    """√(rss / n)."""
    residual_sd: float | None
    """√(rss / degrees_of_freedom)."""
    r_squared: float | None
    """The share of the variation about the weighted mean that is explained."""
    adjusted_r_squared: float | None
    """R², allowing for the number of parameters."""
    aic: float | None
    """Akaike's criterion, as R gives it."""
    bic: float | None
    """The Bayesian criterion, as R gives it."""
    uncentered_r_squared: NotRequired[float | None]
    """R² about zero, for a model without an intercept."""
    scale: NotRequired[float | None]
    """The residuals' robust scale, under `huber` and `bisquare`."""


def residual_norms(estimate: Estimate) -> ResidualNorms:
    """In the caller's units."""
    sums, y_scale = estimate.sums, estimate.problem.data.y_scale
    return {
        "l1": sums.absolute / y_scale,
        "l2": math.sqrt(sums.squares) / y_scale,
        "linf": sums.largest / y_scale,
    }


def statistics_of(estimate: Estimate) -> Statistics:
    """Under every loss they come from Σ w r². One that does not exist is NaN."""
    problem, sums = estimate.problem, estimate.sums
    data, model = problem.data, problem.model
    count, unit, squares = data.rows.count, data.unit, sums.weighted_squares
    degrees_of_freedom = estimate.degrees_of_freedom
    per_degree = 1 / degrees_of_freedom if degrees_of_freedom > NO_FREEDOM else math.nan
    has_variation = sums.variation and not data.y_is_constant
    unexplained = squares / sums.variation if has_variation else math.nan
    # An exact interpolation leaves no variance to estimate, and so no likelihood.
    has_known_noise = data.weights.are_absolute
    has_likelihood = degrees_of_freedom > NO_FREEDOM or has_known_noise
    misfit = _minus_twice_log_likelihood(estimate, squares) if has_likelihood else math.nan
    estimated = estimate.information.effective_parameters + (not has_known_noise)
    statistics: Statistics = {
        "n": count,
        "rank": estimate.information.rank,
        "degrees_of_freedom": degrees_of_freedom,
        "rss": squares * unit * unit,
        "rmse": math.sqrt(squares / count) * unit,
        "residual_sd": math.sqrt(squares * per_degree) * unit,
        "r_squared": 1 - unexplained,
        "adjusted_r_squared": 1 - unexplained * (count - 1) * per_degree,
        "aic": misfit + 2 * estimated,
        "bic": misfit + math.log(count) * estimated,
    }
    if model.is_linear and not (model.has_intercept or problem.spec.model.is_smoother):
        total = sums.variation + data.survey.weight * (data.survey.y_mean * data.y_scale) ** 2
        statistics["uncentered_r_squared"] = 1 - squares / total if total else math.nan
    if isinstance(problem.spec.loss, MEstimator):
        statistics["scale"] = estimate.scale * unit
    return statistics


def corrected_aic(estimate: Estimate) -> float:
    """AICc = −2 log L + 2 k n / (n − k − 1), for k estimated quantities (Hurvich and Tsai, 1989).

    Fits that are exact to rounding count as equally good, so the simplest wins.
    """
    problem, data = estimate.problem, estimate.problem.data
    parameters = estimate.flexibility
    if problem.spec.is_penalised:
        parameters = estimate.information.effective_parameters
    count, estimated = data.rows.count, parameters + (not data.weights.are_absolute)
    if count <= estimated + 1:
        raise FitError(
            f"AICc needs more than {estimated + 1:.3g} rows for this model, and there are {count}.",
            "/y",
        )
    squares = max(estimate.sums.weighted_squares, ROUNDING_RESIDUAL**2 * data.survey.weight)
    misfit = _minus_twice_log_likelihood(estimate, squares)
    if not math.isfinite(misfit):
        raise FitError("AICc overflows. Check the units of sigma.", "/sigma")
    return misfit + 2 * estimated * count / (count - estimated - 1)


def _minus_twice_log_likelihood(estimate: Estimate, squares: float) -> float:
    """Under normal noise, from the scaled Σ w r². Its variance is known from `sigma`, or else is
    the one of maximum likelihood. For counts, it comes from the deviance."""
    problem, data = estimate.problem, estimate.problem.data
    if isinstance(problem.spec.loss, Likelihood):
        deviance = estimate.objective - problem.penalty_at(estimate.params, estimate.active)
        return deviance * data.unit * data.unit + data.weights.saturated
    count, log_weights = data.rows.count, data.weights.log_sum
    if data.weights.are_absolute:
        return squares * data.unit * data.unit + count * _LOG_TAU - log_weights
    if not squares / count:
        return -math.inf
    log_variance = math.log(squares / count) + 2 * math.log(data.unit)
    return count * (_LOG_TAU + 1 + log_variance) - log_weights
