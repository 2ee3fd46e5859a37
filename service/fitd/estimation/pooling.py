"""Many counts as a few: their sums over narrow ranges of x, which are counts too.

A curve through those lies far nearer the answer than one through a sample, and is found without a
pass over the rows.
"""

import math
import operator

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import STACK_ROWS, Block, HeldRows
from fitd.formula.structure import structure_of
from fitd.models.curves.model import CurveModel
from fitd.models.peaks.model import PeakModel
from fitd.objectives.likelihoods import Likelihood
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import FLOAT, check_shapes, kernel, read

#: Pooling moves a smooth curve by the square of a bin's width, which with this many is less than
#: the noise of all but huge counts.
_BINS = 128
#: The x are too uneven for equal bins, as doses are, if one has more than this share of the weight.
_FULLEST_BIN = 0.05
#: Within the bins, Pearson's χ² may exceed its expectation by so many of its standard deviations,
#: and by this share of the χ² between them, which is what a smooth curve's slope adds.
_NOISE_DEVIATIONS, _SLOPE_SHARE = 5.0, 0.01
#: The sums of a bin: of 1, w, w x, w y and w y².
_SUMS = 5


def pooled(problem: Problem) -> Problem | None:
    """The problem on the means of bins, if it is a large one of counts, and those lose nothing but
    the noise of counting."""
    data, loss = problem.data, problem.spec.loss
    if not (isinstance(loss, Likelihood) and _may_pool(problem)):
        return None
    (low,), (high,) = data.survey.low, data.survey.high
    sums = data.rows.reduce(_bin_sums, operator.add, low, high)
    rows, weights, x_sums, y_sums, y_squares = np.ascontiguousarray(sums[sums[:, 0] > 0].T)
    if not weights.max() <= _FULLEST_BIN * data.survey.weight:
        return None
    x, y = x_sums / weights, y_sums / weights

    caller_weight = data.weights.root * data.weights.root
    variances = loss.first_guess(y, weights * caller_weight)[1]
    precisions = caller_weight / np.where(loss.variance(y) > 0, loss.variance(y), variances)
    within = float((y_squares - y * y_sums) @ precisions)
    between = float((y - data.survey.y_mean) ** 2 * weights @ precisions)
    expected = rows.sum() - len(y)
    allowed = _NOISE_DEVIATIONS * math.sqrt(2 * expected) + _SLOPE_SHARE * between
    if not within <= expected + allowed:
        return None
    return problem._replace(data=_on_block(data, Block(x[:, None], y, weights), problem))


def _may_pool(problem: Problem) -> bool:
    """A wave or a break could lie within one bin. Peaks have a search of their own."""
    data, model = problem.data, problem.model
    if data.rows.count <= STACK_ROWS or len(data.names) > 1:
        return False
    if not isinstance(model, CurveModel) or isinstance(model, PeakModel):
        return False
    structure = structure_of(model.formula)
    return not (structure.waves or structure.breaks)


def _on_block(data: Observations, block: Block, problem: Problem) -> Observations:
    """The survey stays that of all the rows, so that x and y keep their units and origin."""
    rows = HeldRows([block], len(block.y), problem.control.deadline)
    return data._replace(rows=rows, whole=block, sent=None, kept=None)


def _bin_sums(block: Block, low: float, high: float) -> Floats:
    return _sum_by_bin(np.ascontiguousarray(block.x[:, 0]), block.y, block.weights, low, high)


@kernel(read(1), read(1), read(1), FLOAT, FLOAT, reorder=True)
def _sum_by_bin(x: Floats, y: Floats, weights: Floats, low: float, high: float) -> Floats:
    """Shape: (bins, sums). Neighbouring rows mostly share a bin, so each run is added at once."""
    check_shapes(len(x) == len(y) == len(weights))
    sums, per_unit, first = np.zeros((_BINS, _SUMS)), _BINS / (high - low), 0
    while first < len(x):
        place = (x[first] - low) * per_unit
        index = int(place) if 0 <= place < _BINS else _BINS - 1
        start, end = low + index / per_unit, low + (index + 1) / per_unit
        last = first + 1
        while last < len(x) and start <= x[last] < end:
            last += 1
        run_x, run_y, run_weights = x[first:last], y[first:last], weights[first:last]
        weight = x_sum = y_sum = y_square = 0.0
        for i in range(last - first):
            weight += run_weights[i]
            x_sum += run_weights[i] * run_x[i]
            y_sum += run_weights[i] * run_y[i]
            y_square += run_weights[i] * run_y[i] * run_y[i]
        for k, value in enumerate((float(last - first), weight, x_sum, y_sum, y_square)):
            sums[index, k] += value
        first = last
    return sums
