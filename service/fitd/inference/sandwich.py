"""The covariance of a quantile fit, as R's `summary.rq(se = "ker")`.

It is Powell's sandwich, τ (1 − τ) H⁻¹ JᵀW²J H⁻¹. H is JᵀW²J with each row weighted by a normal
kernel of its residual, which estimates the noise's density at the curve.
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
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.problem.information import invert_free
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


def kernel_sandwich(estimate: Estimate) -> tuple[Floats | None, float]:
    """A root of the params' covariance, and the scale of the weighted residuals."""
    problem, params, loss = estimate.problem, estimate.params, estimate.problem.spec.loss
    assert isinstance(loss, Quantile)
    residuals = loss.weigh(problem.data, estimate.residual_rows())
    scale = _scale(estimate, residuals.derive(_weighted))
    width = _hall_sheather_bandwidth(loss.tau, residuals.count) * scale
    if not width > 0:
        return None, scale

    def factor(width: float) -> Floats:
        columns = functools.partial(_columns, model=problem.model, params=params, width=width)
        return best_factor(problem.model, residuals, columns)

    weights = problem.data.weights
    # Unweighted or under sigma, w² is the weight of least squares, whose factor is known.
    is_known = weights.are_absolute or not weights.are_given
    meat = estimate.information.factor if is_known else factor(math.inf)
    bread = invert_free(problem, frame_for(problem), factor(width), params, estimate.active).root
    size = math.sqrt(loss.tau * (1 - loss.tau) * math.tau) * width
    return size * bread @ triangle(meat[:, :-1] @ bread).T, scale


def _scale(estimate: Estimate, weighted: Rows) -> float:
    """The smaller of the standard deviation, and what the quartiles make of it."""
    count = weighted.count
    total, squares = weighted.reduce(_moments, operator.add)
    deviation = math.sqrt(max(squares - total**2 / count, 0.0) / max(count - 1, 1))
    iqr = interpolated_quantile(weighted, 0.75) - interpolated_quantile(weighted, 0.25)
    terms = estimate.information.design * np.atleast_2d(estimate.params)[0]
    most_rows_are_exact = iqr <= _ROUNDING * np.linalg.norm(terms) / math.sqrt(count)
    return deviation if most_rows_are_exact else min(deviation, iqr / _NORMAL_IQR)


def _hall_sheather_bandwidth(tau: float, count: int) -> float:
    """In standard deviations of the residuals (Hall and Sheather, 1988)."""
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    shape = 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1)
    share = math.cbrt(normal.inv_cdf(_BANDWIDTH_LEVEL) ** 2 * shape / count)
    while share and not share < tau < 1 - share:
        share /= 2
    return normal.inv_cdf(tau + share) - normal.inv_cdf(tau - share)


def _weighted(residuals: Block) -> Block:
    """y becomes w r, after which the rows count equally."""
    counts = (residuals.weights > 0).astype(float)
    return Block(residuals.x[:, :0], residuals.weights * residuals.y, counts, residuals.start)


def _moments(block: Block) -> Floats:
    return np.array([block.y.sum(), block.y @ block.y])


def _columns(residuals: Block, model: Model, params: Floats, width: float) -> Floats:
    u = np.minimum(np.abs(residuals.weights * residuals.y) / width, _KERNEL_REACH)
    kernel_weights = residuals.weights**2 * np.exp(-0.5 * u * u)
    return model.design(residuals._replace(weights=kernel_weights), params)
