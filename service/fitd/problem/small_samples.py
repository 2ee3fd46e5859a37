"""What an M-estimate needs where there are few rows for each parameter.

A model of p parameters can pass through p rows. Where those are about half of all, the median
residual shrinks at each step, until the scale is zero and every other row is an outlier. And one
wild row then bends least squares so far that reweighting cannot tell which row it was.
"""

import math

import numpy as np

from fitd.data.rows import Block
from fitd.models.model import leverages
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import EPSILON, TINY

#: From this many rows for each parameter, the scale and the start are those of R's `rlm`.
ROWS_PER_PARAMETER = 5
#: The share of clean data sets that may start from a fit without some of their rows. It keeps
#: false outliers under 5%, since a row that is left out of the start is seldom taken back.
FALSE_DELETION_RATE = 0.02
#: A smoother's penalty leaves a straight line free.
_LINE_PARAMETERS = 2


def is_small(rows: int, parameters: float) -> bool:
    """Whether the scale and the start must allow for the parameters."""
    return rows < ROWS_PER_PARAMETER * parameters


def corrected_median_level(rows: int, parameters: float) -> float:
    """The quantile of all n sizes |r| that is the median of the n − p largest. The p smallest say
    nothing of the noise, since the fit could make them zero."""
    return (rows + min(parameters, rows - 1)) / (2 * rows)


def log_deletion_p_value(rows: int, deleted: int, parameters: float, share_left: float) -> float:
    """The log of Bonferroni's p-value for outliers, where a fit without k = `deleted` rows leaves
    this share x of the sum of squares.

    Under normal noise, x is Beta(a, b) for a = (n − k − p)/2 and b = k/2, and there are C(n, k)
    ways to choose the rows. The tail is bounded by xᵃ max(1, (1 − x)ᵇ⁻¹) / (a B(a, b)), which is
    close wherever the p-value is small, and whose log cannot underflow.
    """
    a, b = (rows - deleted - parameters) / 2, deleted / 2
    if not (a > 0 and b > 0 and share_left < 1):  # Tied rows can leave none to delete.
        return math.inf
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    log_tail = a * math.log(max(share_left, TINY)) - math.log(a) - log_beta
    log_tail += max(0.0, (b - 1) * math.log1p(-max(share_left, 0.0)))
    return math.log(math.comb(rows, deleted)) + log_tail


def outlying_row(least_squares: Estimate, level: float = FALSE_DELETION_RATE) -> int | None:
    """The row that a small linear fit should start without, if there is one.

    Leaving a row out lowers the sum of squares by w r² / (1 − leverage), so nothing is refitted.
    """
    model, rows = least_squares.problem.model, least_squares.problem.data.rows
    parameters, squares = least_squares.flexibility, least_squares.sums.weighted_squares
    if not (model.is_linear and is_small(rows.count, parameters) and squares > 0):
        return None
    if least_squares.problem.spec.model.is_smoother:
        # A row far from the others is hard to predict, and the roughness shows by how much.
        parameters, squares = _LINE_PARAMETERS, least_squares.objective
    whole, params = rows.sample(rows.count), least_squares.params
    rest = 1 - leverages(whole, model, params, least_squares.information.unit_root)
    # A row that alone decides a parameter has a leverage of 1, and cannot be judged.
    rest[rest < math.sqrt(EPSILON)] = math.inf
    falls = whole.weights * model.residuals(whole, params) ** 2 / rest
    log_p_value = log_deletion_p_value(rows.count, 1, parameters, 1 - falls.max() / squares)
    return int(falls.argmax()) if log_p_value < math.log(level) else None


def without_row(block: Block, row: int) -> Block:
    """The block with no weight on that row of the whole data."""
    kept = block.start + np.arange(len(block.y)) != row
    return block._replace(weights=block.weights * kept)
