"""Many counts as a few: their sums over narrow ranges of x, which are counts too.

A curve through those lies far nearer the answer than one through a sample, and is found without a
pass over the rows.
"""

import math
import operator

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, HeldRows
from fitd.formula.structure import structure_of
from fitd.models.curves.model import CurveModel
from fitd.models.peaks.model import PeakModel
from fitd.objectives.likelihoods import Likelihood, variance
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
#: The sums of a bin: of w, w x, w y and w y².
_SUMS = 4


def pooled(problem: Problem) -> Problem | None:
    """The problem on the means of bins, if it is a large one of counts, and those lose nothing but
    the noise of counting."""
    data, loss = problem.data, problem.spec.loss
    if not (isinstance(loss, Likelihood) and _may_pool(problem)):
        return None
    (low,), (high,) = data.survey.low, data.survey.high
    sums = data.rows.reduce(_bin_sums, operator.add, low, high)
    caller_weight = data.weights.root * data.weights.root
    x, y, weights, within, between, fullest = _means(sums, data.survey.y_mean, loss.highest_mean)
    expected = data.rows.count - len(y)
    allowed = _NOISE_DEVIATIONS * math.sqrt(2 * expected) + _SLOPE_SHARE * between * caller_weight
    is_even = fullest <= _FULLEST_BIN * data.survey.weight
    if not (is_even and within * caller_weight <= expected + allowed):
        return None
    # The survey stays that of all the rows, so that x and y keep their units and their origin.
    block = Block(x[:, None], y, weights)
    rows = HeldRows([block], len(y), problem.control.deadline)
    return problem._replace(data=data._replace(rows=rows, whole=block, sent=None, kept=None))


def _may_pool(problem: Problem) -> bool:
    """A wave or a break could lie within one bin. Peaks have a search of their own."""
    data, model = problem.data, problem.model
    if data.rows.count <= STACK_ROWS or len(data.names) > 1:
        return False
    if not isinstance(model, CurveModel) or isinstance(model, PeakModel):
        return False
    structure = structure_of(model.formula)
    return not (structure.waves or structure.breaks)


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
        for k, value in enumerate((weight, x_sum, y_sum, y_square)):
            sums[index, k] += value
        first = last
    return sums


@kernel(read(2), FLOAT, FLOAT, brief=True)
def _means(
    sums: Floats, y_mean: float, highest_mean: float
) -> tuple[Floats, Floats, Floats, float, float, float]:
    """The x, the y and the weight of each bin that has rows; Pearson's χ² within those bins and
    between them; and the largest weight."""
    check_shapes(sums.shape[1] == _SUMS)
    x, y, weights = np.empty(len(sums)), np.empty(len(sums)), np.empty(len(sums))
    used, within, between, fullest = 0, 0.0, 0.0, 0.0
    for k in range(len(sums)):
        weight, x_sum, y_sum, y_square = sums[k, 0], sums[k, 1], sums[k, 2], sums[k, 3]
        if not weight:
            continue
        mean = y_sum / weight
        x[used], y[used], weights[used] = x_sum / weight, mean, weight
        used, fullest = used + 1, max(fullest, weight)
        own_variance = variance(mean, highest_mean)
        if own_variance > 0:  # Otherwise its rows are all alike.
            within += (y_square - mean * y_sum) / own_variance
            between += weight * (mean - y_mean) ** 2 / own_variance
    return x[:used], y[:used], weights[:used], within, between, fullest
