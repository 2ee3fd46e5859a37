"""How well a model fits: the residuals' norms, R², and the information criteria."""

import math
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from fitd.estimation.facts import FACTS
from fitd.estimation.lot import Lot
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.m_estimators import MEstimator
from fitd.problem.estimate import NO_FREEDOM, Estimate
from fitd.runtime.arrays import EPSILON, Floats, Records
from fitd.runtime.errors import FitError
from fitd.runtime.jit import INT, check_shapes, inner, kernel, read
from fitd.runtime.shapes import described
from fitd.runtime.unpacking import as_tuples

_LOG_TAU = math.log(math.tau)
_NOT_COUNTS = np.empty(0)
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


def statistics_of(lot: Lot) -> list[Statistics]:
    """Under every loss they come from Σ w r². One that does not exist is NaN."""
    spec, model, rows = lot.first.spec, lot.first.model, lot.first.data.rows.count
    of_counts = _NOT_COUNTS
    if isinstance(spec.loss, Likelihood):
        of_counts = np.array(list(map(_misfit_of_counts, lot.estimates)))
    numbers = zip(lot.estimates, as_tuples(_statistics(lot.facts, rows, of_counts)), strict=True)
    tables: list[Statistics] = [
        {
            "n": rows,
            "rank": estimate.information.rank,
            "degrees_of_freedom": estimate.degrees_of_freedom,
            "rss": rss,
            "rmse": rmse,
            "residual_sd": residual_sd,
            "r_squared": r_squared,
            "adjusted_r_squared": adjusted,
            "aic": aic,
            "bic": bic,
        }
        for estimate, (rss, rmse, residual_sd, r_squared, adjusted, aic, bic) in numbers
    ]
    if model.is_linear and not (model.has_intercept or spec.model.is_smoother):
        for table, estimate in zip(tables, lot.estimates, strict=True):
            table["uncentered_r_squared"] = _uncentered_r_squared(estimate)
    if isinstance(spec.loss, MEstimator):
        for table, estimate in zip(tables, lot.estimates, strict=True):
            table["scale"] = estimate.scale * estimate.problem.data.unit
    return tables


@kernel(FACTS, INT, read(1), brief=True)
def _statistics(facts: Records, rows: int, of_counts: Floats) -> Floats:
    """For each fit, the fields of `Statistics` from `rss` to `bic`. `of_counts` is empty, or has
    each fit's −2 log L."""
    check_shapes(len(of_counts) == 0 or len(of_counts) == len(facts))
    numbers = np.empty((len(facts), 7))
    for k in range(len(facts)):
        fit, own = facts[k], numbers[k]
        squares, unit, is_known = fit.squares, fit.unit, fit.has_known_noise
        per_degree = 1 / fit.spare if fit.spare > NO_FREEDOM else math.nan
        has_variation = fit.variation != 0 and not fit.y_is_constant
        unexplained = squares / fit.variation if has_variation else math.nan
        if not (fit.spare > NO_FREEDOM or is_known):
            misfit = math.nan  # An exact interpolation leaves no variance, and so no likelihood.
        elif len(of_counts):
            misfit = of_counts[k]
        else:
            misfit = _normal_misfit(squares, rows, unit, fit.log_weights, is_known)
        estimated = fit.effective_parameters + (not is_known)
        own[0], own[1] = squares * unit * unit, math.sqrt(squares / rows) * unit
        own[2] = math.sqrt(squares * per_degree) * unit
        own[3], own[4] = 1 - unexplained, 1 - unexplained * (rows - 1) * per_degree
        own[5], own[6] = misfit + 2 * estimated, misfit + math.log(rows) * estimated
    return numbers


def _uncentered_r_squared(estimate: Estimate) -> float:
    data, sums = estimate.problem.data, estimate.sums
    total = sums.variation + data.survey.weight * (data.survey.y_mean * data.y_scale) ** 2
    return 1 - sums.weighted_squares / total if total else math.nan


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
    if isinstance(problem.spec.loss, Likelihood):
        misfit = _misfit_of_counts(estimate)
    else:
        weights = data.weights
        misfit = _normal_misfit(squares, count, data.unit, weights.log_sum, weights.are_absolute)
    if not math.isfinite(misfit):
        raise FitError("AICc overflows. Check the units of sigma.", "/sigma")
    return misfit + 2 * estimated * count / (count - estimated - 1)


def _misfit_of_counts(estimate: Estimate) -> float:
    """−2 log L, from the deviance."""
    problem, data = estimate.problem, estimate.problem.data
    deviance = estimate.objective - problem.penalty_at(estimate.params, estimate.active)
    return deviance * data.unit * data.unit + data.weights.saturated


@inner()
def _normal_misfit(
    squares: float, rows: int, unit: float, log_weights: float, is_known: bool
) -> float:
    """−2 log L under normal noise, from the scaled Σ w r². Its variance `is_known` from `sigma`, or
    else is the one of maximum likelihood."""
    if is_known:
        return squares * unit * unit + rows * _LOG_TAU - log_weights
    if squares / rows == 0:
        return -math.inf
    log_variance = math.log(squares / rows) + 2 * math.log(unit)
    return rows * (_LOG_TAU + 1 + log_variance) - log_weights
