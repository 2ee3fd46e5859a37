"""Standard errors of quantile fits: Powell's kernel sandwich with Hall and Sheather's bandwidth,
as R's `summary.rq(se = "ker")`."""

import functools
import math
import operator
from statistics import NormalDist

import numpy as np

from fitd.data.quantiles import interpolated_quantile
from fitd.data.rows import Block, Rows
from fitd.fitting.frame import frame_for
from fitd.fitting.linear.least_squares import best_factor
from fitd.fitting.precision import invert_free
from fitd.fitting.task import Model, Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.factors import triangle


def _weighted(residuals: Block) -> Block:
    x, y, weights, start = residuals
    return Block(x[:, :0], weights * y, (weights > 0).astype(float), start)


def _moments(block: Block) -> Floats:
    return np.array([block.y.sum(), block.y @ block.y])


def _columns(residuals: Block, model: Model, params: Floats, width: float) -> Floats:
    u = np.minimum(np.abs(residuals.weights * residuals.y) / width, 30.0)
    return model.design(
        residuals._replace(weights=residuals.weights**2 * np.exp(-0.5 * u * u)), params
    )


def _bandwidth(tau: float, count: int) -> float:
    """In standard deviations of the residuals."""
    quantile = NormalDist().inv_cdf
    z = quantile(tau)
    density = math.exp(-z * z / 2) / math.sqrt(math.tau)
    share = (1.5 * (quantile(0.975) * density) ** 2 / (2 * z * z + 1) / count) ** (1 / 3)
    while share and not share < tau < 1 - share:
        share /= 2
    return quantile(tau + share) - quantile(tau - share)


def quantile_covariance(
    task: Task, outcome: Outcome, residuals: Rows
) -> tuple[Floats | None, float]:
    """A root of the params' covariance, and the spread of the weighted residuals. The rows'
    weights are those that multiply |r|."""
    params, tau, count = outcome.solution.params, task.spec.loss.tau, residuals.count
    weighted = residuals.derive(_weighted)
    total, squares = weighted.reduce(_moments, operator.add)
    deviation = math.sqrt(max(squares - total**2 / count, 0.0) / max(count - 1, 1))
    quartiles = interpolated_quantile(weighted, 0.75) - interpolated_quantile(weighted, 0.25)
    # Where most rows fit exactly, the quartiles are only rounding.
    fitted = (
        np.linalg.norm(outcome.precision.factor[:, :-1] * np.atleast_2d(params)[0]) / count**0.5
    )
    spread = min(deviation, quartiles / 1.34) if quartiles > 1e-14 * fitted else deviation
    width = _bandwidth(tau, count) * spread
    if not width > 0:
        return None, spread

    def factor(width: float) -> Floats:
        columns = functools.partial(_columns, model=task.model, params=params, width=width)
        return best_factor(task, residuals, columns)

    meat = factor(math.inf) if task.data.weights.kind == "weights" else outcome.precision.factor
    root = invert_free(task, frame_for(task), factor(width), params, outcome.held).root
    size = math.sqrt(tau * (1 - tau) * math.tau) * width
    return size * root @ triangle(meat[:, :-1] @ root).T, spread
