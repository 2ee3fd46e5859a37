"""The covariance of a quantile fit, as R's `summary.rq(se = "ker")`.

It is Powell's sandwich, τ (1 − τ) H⁻¹ JᵀW²J H⁻¹. H is JᵀW²J with each row weighted by a normal
kernel of its residual, which estimates the noise's density at the curve.

R's kernel has one width for all w r, which it takes from their quartiles. That makes the errors far
too small in two cases, and only there do these differ from R's:

- The fit passes through over a third of the rows, so that the quartiles are nearly zero.
- The heavy rows' w r are much larger than the others', as where the weights are inverse variances.
"""

import functools
import math
import operator
from statistics import NormalDist

import numpy as np

from fitd.data.quantiles import interpolated_quantile
from fitd.data.rows import Block, Rows
from fitd.models.factoring import best_factor
from fitd.models.model import Model
from fitd.objectives.piecewise import Quantile
from fitd.problem import small_samples
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.problem.information import invert_free
from fitd.problem.ties import Ties
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.factors import triangle

#: The interquartile range of the standard normal, rounded as in `summary.rq`.
_NORMAL_IQR = 1.34
#: Quartiles this small beside the fitted values are their rounding.
_ROUNDING = 1e-14
#: The kernel is cut off at this many widths, where it is 1e-196, so that it cannot underflow.
_KERNEL_REACH = 30.0
#: The bandwidth is the one that suits a 95% interval, as in `summary.rq`.
_BANDWIDTH_LEVEL = 0.975
#: The `Ties.level` of a fit that can pass through a third of the rows. In simulations of normal
#: noise, R's 95% intervals cover over 90% up to there, and as little as 57% beyond.
_HIGHEST_LEVEL = 2 / 3
#: The powers a for which wᵃ r may scatter evenly: w is then 1/σ, 1/σ², or unrelated to the noise.
_POWERS = np.array([1.0, 0.5, 0.0])
#: So many rows tell those apart, wherever the weights vary enough for it to matter.
_POWER_SAMPLE = 2_000
#: A power is likely if its log-likelihood, for Laplace's law, is within this of the best. With the
#: best alone, simulated 95% intervals on 10 rows cover 80% to 92%, and with this 94% or more.
_DOUBT = 1.0
#: A residual below this share of the upper quartile is that of a row on the curve.
_ON_CURVE = 1e-8
#: R's width stands unless the heavy rows' w r are this many times the typical row's. In
#: simulations its 95% intervals cover 92% or more from 2 to 3 times, and as little as 86% up to 4.
_UNEVEN = 3.0


def kernel_sandwich(estimate: Estimate) -> tuple[Floats | None, float]:
    """A root of the params' covariance, and the noise of a reading of weight 1."""
    problem, params, loss = estimate.problem, estimate.params, estimate.problem.spec.loss
    assert isinstance(loss, Quantile)
    residuals = loss.weigh(problem.data, estimate.residual_rows())
    weights, power = problem.data.weights, _kernel_power(estimate, residuals)
    bandwidth = _hall_sheather_bandwidth(loss.tau, residuals.count)
    if scale := _scale_of_few(estimate, residuals, power):
        bandwidth = min(bandwidth, 1.0)  # On so few rows the rule gives up to 4.4 deviations.
    else:
        scale = _scale(estimate, residuals.derive(_weighted, power))
    # The scale is of wᵃ r, where the noise is of √w r.
    noise = scale * (problem.data.survey.weight / residuals.count) ** (0.5 - power)
    if not (width := bandwidth * scale) > 0:
        return None, noise

    def factor(width: float, power: float) -> Floats:
        columns = functools.partial(
            _columns, model=problem.model, params=params, width=width, power=power
        )
        return best_factor(problem.model, residuals, columns)

    # Unweighted or under sigma, w² is the weight of least squares, whose factor is known.
    is_known = weights.are_absolute or not weights.are_given
    meat = estimate.information.factor if is_known else factor(math.inf, 1.0)
    densities = factor(width, power)
    bread = invert_free(problem, frame_for(problem), densities, params, estimate.active).root
    size = math.sqrt(loss.tau * (1 - loss.tau) * math.tau) * width
    return size * bread @ triangle(meat[:, :-1] @ bread).T, noise


def even_powers(residuals: Block, exact: int) -> Floats:
    """Those of `_POWERS` for which log |wᵃ r| has about the least mean deviation from its median.
    The fit passes through `exact` rows or more, which say nothing of their noise."""
    sizes = np.abs(residuals.y)
    others = sizes.argsort()[exact:]
    others = others[sizes[others] > _ON_CURVE * np.quantile(sizes, 0.75)]
    if not len(others):
        return _POWERS
    logs = np.log(sizes[others]) + np.outer(_POWERS, np.log(residuals.weights[others]))
    spreads = np.abs(logs - np.median(logs, axis=1, keepdims=True)).sum(axis=1)
    return _POWERS[spreads <= spreads.min() * math.exp(_DOUBT / len(others))]


def _kernel_power(estimate: Estimate, residuals: Rows) -> float:
    """The a for which the kernel has one width for all wᵃ r. In doubt it is the lowest, which gives
    the heavy rows the most noise."""
    if estimate.problem.data.weights.kind != "weights":
        return 1.0
    sample = residuals.sample(_POWER_SAMPLE)
    exact = round(estimate.flexibility * len(sample.y) / residuals.count)
    power = float(even_powers(sample, exact).min())
    # Rows count in the sandwich by w², so that is how the heavy ones are found.
    logs, shares = np.log(sample.weights), (sample.weights / sample.weights.max()) ** 2
    excess = (1 - power) * (np.average(logs, weights=shares) - np.median(logs))
    return power if excess > math.log(_UNEVEN) else 1.0


def _scale_of_few(estimate: Estimate, residuals: Rows, power: float) -> float:
    """The scale of wᵃ r from the rows that the fit cannot pass through, if the others are too many
    for the quartiles. Otherwise 0, as where those rows are exact too."""
    data, count = estimate.problem.data, residuals.count
    if not small_samples.is_small(count, estimate.flexibility):
        return 0.0
    ties = Ties.of(data.rows.sample(count), round(estimate.flexibility), data.y_scale)
    if ties.level <= _HIGHEST_LEVEL:
        return 0.0
    whole = residuals.sample(count)
    scale = ties.scale(whole.y, np.abs(_weighted(whole, power).y))
    return scale if scale > _rounding(estimate) else 0.0


def _scale(estimate: Estimate, weighted: Rows) -> float:
    """The smaller of the standard deviation, and what the quartiles make of it."""
    count = weighted.count
    total, squares = weighted.reduce(_moments, operator.add)
    deviation = math.sqrt(max(squares - total**2 / count, 0.0) / max(count - 1, 1))
    iqr = interpolated_quantile(weighted, 0.75) - interpolated_quantile(weighted, 0.25)
    most_rows_are_exact = iqr <= _rounding(estimate)
    return deviation if most_rows_are_exact else min(deviation, iqr / _NORMAL_IQR)


def _rounding(estimate: Estimate) -> float:
    terms = estimate.information.design * np.atleast_2d(estimate.params)[0]
    return _ROUNDING * float(np.linalg.norm(terms)) / math.sqrt(estimate.problem.data.rows.count)


def _hall_sheather_bandwidth(tau: float, count: int) -> float:
    """In standard deviations of the residuals (Hall and Sheather, 1988)."""
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    shape = 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1)
    share = math.cbrt(normal.inv_cdf(_BANDWIDTH_LEVEL) ** 2 * shape / count)
    while share and not share < tau < 1 - share:
        share /= 2
    return normal.inv_cdf(tau + share) - normal.inv_cdf(tau - share)


def _weighted(residuals: Block, power: float) -> Block:
    """y becomes wᵃ r, after which the rows count equally."""
    counts = (residuals.weights > 0).astype(float)
    weighted = residuals.weights**power * residuals.y
    return Block(residuals.x[:, :0], weighted, counts, residuals.start)


def _moments(block: Block) -> Floats:
    return np.array([block.y.sum(), block.y @ block.y])


def _columns(residuals: Block, model: Model, params: Floats, width: float, power: float) -> Floats:
    """Each row has its weight w times its density, whose kernel for r has the width / wᵃ."""
    factors = residuals.weights**power
    u = np.minimum(np.abs(factors * residuals.y) / width, _KERNEL_REACH)
    kernel_weights = residuals.weights * factors * np.exp(-0.5 * u * u)
    return model.design(residuals._replace(weights=kernel_weights), params)
