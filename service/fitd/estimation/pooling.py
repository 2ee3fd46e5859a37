"""Many counts as a few: their sums over narrow ranges of x, which are counts too.

A curve through those lies far nearer the answer than one through a sample, and is found without a
pass over the rows. From there, a quadrature of the likelihood mostly leads to within the tolerance
of the answer, so that the first pass over the rows is also the last.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, HeldRows
from fitd.formula.structure import structure_of
from fitd.models.curves.model import CurveModel
from fitd.models.peaks.model import PeakModel
from fitd.objectives.likelihoods import Likelihood, variance
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import FLOAT, check_shapes, inner, kernel, read

#: Pooling moves a smooth curve by the square of a bin's width, which with this many is less than
#: the noise of all but huge counts.
_BINS = 128
#: The x are too uneven for equal bins, as doses are, if one has more than this share of the weight.
_FULLEST_BIN = 0.05
#: Within the bins, Pearson's χ² may exceed its expectation by so many of its standard deviations,
#: and by this share of the χ² between them, which is what a smooth curve's slope adds.
_NOISE_DEVIATIONS, _SLOPE_SHARE = 5.0, 0.01
#: Each bin has this many nodes, for which `_sum_by_bin` is written. A cubic over a bin misses a
#: smooth curve by about 1e-8 of its change over the data.
_NODES = 4
#: Where the nodes lie, for a place u that runs from −1 to 1 over a bin. These are Gauss's, at which
#: evenly spread rows leave positive weights and the least error.
_NODE_PLACES = np.polynomial.legendre.leggauss(_NODES)[0]
#: Row k has the coefficient of uᵏ in each node's polynomial of Lagrange.
_LAGRANGE = np.linalg.inv(np.vander(_NODE_PLACES, increasing=True))
#: A bin's sums: first of w uᵏ and then of w y uᵏ, for each k below `_NODES`; and last of w y².
_OF_W, _OF_Y, _OF_SQUARES, _SUMS = 0, _NODES, 2 * _NODES, 2 * _NODES + 1
#: With fewer rows, the steps on the nodes take longer than the passes that they spare.
_QUADRATURE_ROWS = 8_192


class Pooled(NamedTuple):
    """A problem of many counts, on fewer rows."""

    #: A row for each bin, at its means.
    means: Problem
    #: A row for each node, if the rows are many and lie evenly enough within the bins.
    nodes: Problem | None


def pooled(problem: Problem) -> Pooled | None:
    """If it is a large problem of counts, whose bins lose nothing but the noise of counting."""
    data, loss = problem.data, problem.spec.loss
    if not (isinstance(loss, Likelihood) and _may_pool(problem)):
        return None
    (low,), (high,) = data.survey.low, data.survey.high
    sums = data.rows.reduce(_bin_sums, operator.add, low, high)
    caller_weight = data.weights.root * data.weights.root
    found = _means(sums, low, high, data.survey.y_mean, loss.highest_mean)
    x, y, weights, within, between, fullest = found
    expected = data.rows.count - len(y)
    allowed = _NOISE_DEVIATIONS * math.sqrt(2 * expected) + _SLOPE_SHARE * between * caller_weight
    is_even = fullest <= _FULLEST_BIN * data.survey.weight
    if not (is_even and within * caller_weight <= expected + allowed):
        return None
    means = _on_rows(problem, x, y, weights)
    if data.rows.count < _QUADRATURE_ROWS:
        return Pooled(means, None)
    x, y, weights, are_positive = _nodes(sums, low, high)
    return Pooled(means, _on_rows(problem, x, y, weights) if are_positive else None)


def _on_rows(problem: Problem, x: Floats, y: Floats, weights: Floats) -> Problem:
    """The survey stays that of all the rows, so that x and y keep their units and their origin."""
    block = Block(x[:, None], y, weights)
    rows = HeldRows([block], len(y), problem.control.deadline)
    return problem._replace(
        data=problem.data._replace(rows=rows, whole=block, sent=None, kept=None)
    )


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
        w0 = w1 = w2 = w3 = y0 = y1 = y2 = y3 = squares = 0.0
        for i in range(last - first):
            u = _place_in_bin(run_x[i], start, per_unit)
            weight, weighted_y = run_weights[i], run_weights[i] * run_y[i]
            w0, y0 = w0 + weight, y0 + weighted_y
            w1, y1 = w1 + weight * u, y1 + weighted_y * u
            w2, y2 = w2 + weight * u**2, y2 + weighted_y * u**2
            w3, y3 = w3 + weight * u**3, y3 + weighted_y * u**3
            squares += weighted_y * run_y[i]
        for k, value in enumerate((w0, w1, w2, w3, y0, y1, y2, y3, squares)):
            sums[index, k] += value
        first = last
    return sums


@inner(inline=True)
def _place_in_bin(x: float, start: float, bins_per_unit: float) -> float:
    """u. It is kept from reordering, which could lose the digits of an x far from zero."""
    return (x - start) * (2 * bins_per_unit) - 1


@inner(inline=True)
def _x_at(index: int, u: float, low: float, high: float) -> float:
    return low + (index + (u + 1) / 2) * ((high - low) / _BINS)


@kernel(read(2), FLOAT, FLOAT, brief=True)
def _nodes(sums: Floats, low: float, high: float) -> tuple[Floats, Floats, Floats, bool]:
    """The x, the y and the weight of the nodes of each bin that has rows, and whether all those
    weights are positive.

    Each row is shared among its bin's nodes by Lagrange's polynomials. So Σ w f(x) and Σ w y f(x)
    are the same over the nodes as over the rows for any cubic f, and the likelihood's gradient is
    made of such sums. Where counts are rare, a node's y may lie outside their range.
    """
    check_shapes(sums.shape[1] == _SUMS)
    most = len(sums) * _NODES
    x, y, weights = np.empty(most), np.empty(most), np.empty(most)
    used, are_positive = 0, True
    for index in range(len(sums)):
        for node in range(_NODES if sums[index, _OF_W] else 0):
            weight = y_sum = 0.0
            for k in range(_NODES):
                weight += _LAGRANGE[k, node] * sums[index, _OF_W + k]
                y_sum += _LAGRANGE[k, node] * sums[index, _OF_Y + k]
            x[used] = _x_at(index, _NODE_PLACES[node], low, high)
            y[used], weights[used] = y_sum / weight, weight
            are_positive &= weight > 0
            used += 1
    return x[:used], y[:used], weights[:used], are_positive


@kernel(read(2), FLOAT, FLOAT, FLOAT, FLOAT, brief=True)
def _means(
    sums: Floats, low: float, high: float, y_mean: float, highest_mean: float
) -> tuple[Floats, Floats, Floats, float, float, float]:
    """The x, the y and the weight of each bin that has rows; Pearson's χ² within those bins and
    between them; and the largest weight."""
    check_shapes(sums.shape[1] == _SUMS)
    x, y, weights = np.empty(len(sums)), np.empty(len(sums)), np.empty(len(sums))
    used, within, between, fullest = 0, 0.0, 0.0, 0.0
    for index in range(len(sums)):
        weight, y_sum, y_square = sums[index, _OF_W], sums[index, _OF_Y], sums[index, _OF_SQUARES]
        if not weight:
            continue
        mean = y_sum / weight
        x[used] = _x_at(index, sums[index, _OF_W + 1] / weight, low, high)
        y[used], weights[used] = mean, weight
        used, fullest = used + 1, max(fullest, weight)
        own_variance = variance(mean, highest_mean)
        if own_variance > 0:  # Otherwise its rows are all alike.
            within += (y_square - mean * y_sum) / own_variance
            between += weight * (mean - y_mean) ** 2 / own_variance
    return x[:used], y[:used], weights[:used], within, between, fullest
