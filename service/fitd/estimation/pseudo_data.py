"""Any fit as least squares on pseudo-data (Cox, 1983), which is how a smoother is judged.

Near a fit f, a loss is about κ Σ w (z − f)², for readings z that lie where the loss's slope pulls
each row. So λ can be chosen on z, and the fit is about that of least squares with λ / κ.
"""

import math
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitd.data.quantiles import weighted_quantile
from fitd.data.rows import Block, Rows
from fitd.models.linear.model import as_linear
from fitd.models.linear.spline import SplineSpec
from fitd.models.model import Model
from fitd.objectives.counts import CountingNoise
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.loss import Loss
from fitd.objectives.m_estimators import NORMAL_MEDIAN, MEstimator, residual_sizes
from fitd.objectives.piecewise import Quantile
from fitd.problem.constraints import ActiveSet, constrain
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.problem.information import Information, assess, invert_free
from fitd.problem.small_samples import corrected_median_level
from fitd.runtime.arrays import EPSILON, Floats

#: Counts are weighed as if their mean were at least this share of the largest. A curve that rests
#: on zero would otherwise seem to be known exactly there.
_LEAST_MEAN = 0.02
#: A mean ψ′ is about 0.8 under normal noise. A few rows can give anything, so this is its floor.
_LEAST_SLOPE = 0.4
#: Hall and Sheather's (1988) bandwidth for the median's density is this share, times n^−⅓.
_BANDWIDTH = 0.97
#: The quantiles that give that density lie within so many medians of the residuals, leaving aside
#: those under this share of the curve's range, where the fit passes through the row.
_FARTHEST, _EXACT_SHARE = 10.0, 1e-7


class PseudoData(NamedTuple):
    """Rows on which least squares stands in for another loss."""

    #: With z for y, in the caller's units.
    rows: Rows
    #: κ.
    curvature: float = 1.0
    #: The standard deviation of √w z in scaled units, where it is not that of the readings.
    deviation: float | None = None


def pseudo_data(estimate: Estimate, loss: Loss) -> PseudoData:
    """For this loss, near a fit that may be another loss's."""
    data, model, params = estimate.problem.data, estimate.problem.model, estimate.params
    if isinstance(loss, MEstimator):
        return _of_m_estimate(estimate, loss)
    if isinstance(loss, Quantile):
        return _of_quantile(estimate, loss)
    if isinstance(loss, Likelihood):
        noise = CountingNoise(loss, data.weights.root, data.y_scale, margin=_LEAST_MEAN)
        located = (data.original or data).rows.view(noise.locate, model, params)
        return PseudoData(located.derive(noise.held))
    return PseudoData(data.rows)


def information_of(estimate: Estimate, pseudo: PseudoData, active: ActiveSet) -> Information:
    """A spline's information as least squares on its pseudo-data has it."""
    problem, spline = estimate.problem, estimate.problem.spec.model
    assert isinstance(spline, SplineSpec) and spline.smoothing is not None
    weakened = replace(spline, smoothing=spline.smoothing / pseudo.curvature)
    spec = problem.spec._replace(model=weakened)
    problem = problem._replace(spec=spec, constraints=constrain(spec, problem.data, problem.model))
    factor = as_linear(problem.model).factor_at_origin(pseudo.rows)
    inverse = invert_free(problem, frame_for(problem), factor, estimate.params, active)
    return assess(problem, factor, inverse, active)


def robust_noise(estimate: Estimate) -> float:
    """The standard deviation of a reading of weight 1, from the median of the n − p largest sizes
    of the residuals."""
    data = estimate.problem.data
    sizes = estimate.residual_rows().view(residual_sizes, data.weights.are_given)
    level = corrected_median_level(data.rows.count, estimate.flexibility)
    return weighted_quantile(sizes, level) / NORMAL_MEDIAN


def _of_m_estimate(estimate: Estimate, loss: MEstimator) -> PseudoData:
    """z = f + s ψ(r/s) / κ, where κ is the mean of ψ′."""
    problem, count = estimate.problem, estimate.problem.data.rows.count
    spare = max(estimate.degrees_of_freedom, 1.0)
    # The residuals of a flexible fit are smaller than the noise, by about this factor.
    scale = estimate.scale if loss.scale else estimate.scale * math.sqrt(count / spare)
    slopes, squares = estimate.residual_rows().reduce(_psi_sums, operator.add, loss, scale)
    slope = max(slopes / count, _LEAST_SLOPE)
    at_fit = problem.model, estimate.params, problem.data.y_scale
    rows = problem.data.rows.derive(_with_bounded_pull, *at_fit, loss, scale, slope)
    return PseudoData(rows, slope, math.sqrt(squares / spare) / slope)


def _psi_sums(residuals: Block, loss: MEstimator, scale: float) -> Floats:
    """Σ ψ′ and Σ (s ψ)²."""
    sizes = np.abs(residuals.y) * np.sqrt(residuals.weights)
    u = loss.relative(sizes, scale)
    return np.array([loss.psi_slope(u), (sizes * loss.weight(u)) ** 2]).sum(axis=1)


def _with_bounded_pull(
    block: Block,
    model: Model,
    params: Floats,
    y_scale: float,
    loss: MEstimator,
    scale: float,
    slope: float,
) -> Block:
    residuals = model.residuals(block, params)
    kept = loss.weight(loss.relative(np.abs(residuals) * np.sqrt(block.weights), scale))
    return block._replace(y=model.at(block.x, params) + residuals * kept / slope / y_scale)


def _of_quantile(estimate: Estimate, loss: Quantile) -> PseudoData:
    """z = f + q + (τ − [r < q]) / g, where q is the residuals' τ-quantile and g their density
    there. 1/g is the slope of their quantiles around τ (Siddiqui, 1960)."""
    problem, data, tau = estimate.problem, estimate.problem.data, loss.tau
    count, standardised = data.rows.count, estimate.residual_rows().derive(_standardised)
    # A quantile fit passes through about as many rows as it has parameters. They say nothing of g.
    exact = estimate.flexibility / count if problem.spec.loss == loss else 0.0
    reach = _BANDWIDTH * count ** (-1 / 3) * 2 * min(tau, 1 - tau) + 1 / count + exact
    levels = np.clip([tau - reach, tau, tau + reach], 0.5 / count, 1 - 0.5 / count)
    low, middle, high = (weighted_quantile(standardised, level) for level in levels)
    # On few rows the levels reach the extremes, where a wild row's size must not count.
    missed = standardised.view(_missed, _EXACT_SHARE * float(np.ptp(estimate.params[0])))
    if (farthest := _FARTHEST * weighted_quantile(missed, 0.5)) > 0:
        low, high = max(low, middle - farthest), min(high, middle + farthest)
    share = max(levels[2] - levels[0] - exact, 1 / count)
    # The rounding is that of the curve, which may be tiny beside a wild row's y.
    sparsity = max((high - low) / share, EPSILON * (float(abs(estimate.params).max()) or 1.0))

    at_fit = problem.model, estimate.params, data.y_scale
    rows = data.rows.derive(_with_quantile_pull, *at_fit, tau, middle, sparsity)
    curvature = loss.multiple / sparsity / 2
    if not loss.takes_root_weights(data):
        curvature *= math.sqrt(data.survey.weight / count)
    return PseudoData(rows, curvature, math.sqrt(tau * (1 - tau)) * sparsity)


def _standardised(residuals: Block) -> Block:
    """y becomes √w r, after which the rows count equally."""
    y = residuals.y * np.sqrt(residuals.weights)
    return Block(residuals.x[:, :0], y, np.ones(len(y)), residuals.start)


def _missed(standardised: Block, least: float) -> Block:
    """y becomes its size, and only the rows where that exceeds `least` count."""
    sizes = np.abs(standardised.y)
    return standardised._replace(y=sizes, weights=(sizes > least).astype(float))


def _with_quantile_pull(
    block: Block,
    model: Model,
    params: Floats,
    y_scale: float,
    tau: float,
    middle: float,
    sparsity: float,
) -> Block:
    roots = np.sqrt(block.weights)
    is_below = model.residuals(block, params) * roots < middle
    pull = (middle + (tau - is_below) * sparsity) / roots
    return block._replace(y=model.at(block.x, params) + pull / y_scale)
