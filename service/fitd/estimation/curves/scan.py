"""Where along x the residuals of many rows form a bump, such as a peak too narrow for a sample.

One pass sums the rows in narrow bins. The scan statistic is then the largest |Σ e| / √(n s²) over
runs of 1, 2, 4, … bins, where n counts a run's rows and s² is the variance of e.

e is w r / √w̄, for the mean weight w̄ of the row's bin. The plainer √w r would be biased under
weights that depend on y, as the first ones of counts do.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block
from fitd.formula.structure import structure_of
from fitd.models.curves.model import CurveModel
from fitd.models.model import Model
from fitd.problem.estimate import Estimate
from fitd.runtime import claims
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import FLOAT, INT, check_shapes, kernel, read, write

#: A bin has about so many rows, up to a limit on the bins.
_ROWS_PER_BIN, _MOST_BINS = 4, 2**14
#: A run has at least so many rows, and at most this share of the bins.
_FEWEST_ROWS, _WIDEST = 8, 1 / 8
#: With this share of its run's variance, one wild row scores 2 and three score 4.1 at most. All of
#: it would hide a peak of a few rows, whose own shape is most of that variance.
_OWN_SHARE = 0.25
#: A bin's sums: of 1, e and e²; and of w, w (x − the lowest x) and w y.
COUNT, RESIDUAL, SQUARE, WEIGHT, PLACE, READING = range(6)
_SUMS = 6
#: The width of a peak that fits only noise is some three times its error, and never this many.
_SHARP = 10.0


class Bump(NamedTuple):
    """The run of bins whose residuals lie most surely to one side."""

    #: (bins, sums), and the run among those.
    sums: Floats
    run: slice
    #: The x at its ends.
    low: float
    high: float
    #: Its scan statistic, and its mean residual in standard deviations of all the rows.
    score: float
    height: float


def is_vague(estimate: Estimate) -> bool:
    """Whether it is a curve with a part that may fit only noise, for want of the feature that it
    was meant for. An offset is not judged, since its size depends on the origin of x."""
    model = estimate.problem.model
    if not (isinstance(model, CurveModel) and model.formula.nonlinear):
        return False
    offsets = [offset.parameter for offset in structure_of(model.formula).offsets]
    lower, upper = estimate.problem.bounds().tolist()
    free = [k for k in model.formula.nonlinear if lower[k] < upper[k]]
    widths = [k for k in free if k not in offsets]
    if not widths:
        return bool(free)
    noise = math.sqrt(estimate.sums.weighted_squares / estimate.problem.data.rows.count)
    values, errors = estimate.values, estimate.information.unit_errors
    return not all(abs(values[k]) > _SHARP * noise * errors[k] for k in widths)


def strongest_bump(estimate: Estimate, least_height: float = 0.0) -> Bump | None:
    """Of a fit to one column, among the runs that are at least so high."""
    problem, data = estimate.problem, estimate.problem.data
    low, span = data.survey.low[0], data.survey.high[0] - data.survey.low[0]
    if len(data.names) > 1 or not 0 < span < math.inf:
        return None
    bins = min(data.rows.count // _ROWS_PER_BIN, _MOST_BINS)
    # Every block's sums are held until they are merged. They take about 12 bytes for each row.
    with claims.holding(8 * _SUMS * bins * 3 + 16 * data.rows.count * (data.whole is not None)):
        arguments = problem.model, estimate.params, low, span, bins
        sums = data.rows.reduce(_block_sums, operator.add, *arguments)
        _standardise(sums)
        first, last, score, height = _strongest(sums, least_height)
    ends = low + span * (first / bins), low + span * (last / bins)
    return Bump(sums, slice(first, last), *ends, score, height) if score else None


def _block_sums(
    block: Block, model: Model, params: Floats, low: float, span: float, bins: int
) -> Floats:
    x, residuals = np.ascontiguousarray(block.x[:, 0]), model.residuals(block, params)
    return _sum_by_bin(x, block.y, block.weights, residuals, low, span, bins)


@kernel(read(1), read(1), read(1), read(1), FLOAT, FLOAT, INT)
def _sum_by_bin(
    x: Floats, y: Floats, weights: Floats, residuals: Floats, low: float, span: float, bins: int
) -> Floats:
    check_shapes(len(x) == len(y) == len(weights) == len(residuals) and bins > 0)
    sums, per_unit = np.zeros((bins, _SUMS)), bins / span
    for i in range(len(x)):
        place, weight = (x[i] - low) * per_unit, weights[i]
        index = int(place) if 0 <= place < bins else bins - 1
        residual = weight * residuals[i]
        sums[index, COUNT] += 1
        sums[index, RESIDUAL] += residual
        sums[index, SQUARE] += residual * residual
        sums[index, WEIGHT] += weight
        sums[index, PLACE] += weight * (x[i] - low)
        sums[index, READING] += weight * y[i]
    return sums


@kernel(write(2), brief=True)
def _standardise(sums: Floats) -> None:
    """From the sums of w r and its square to those of e."""
    check_shapes(sums.shape[1] == _SUMS)
    for index in range(len(sums)):
        if sums[index, WEIGHT]:
            mean_weight = sums[index, WEIGHT] / sums[index, COUNT]
            sums[index, RESIDUAL] /= math.sqrt(mean_weight)
            sums[index, SQUARE] /= mean_weight


@kernel(read(2), FLOAT)
def _strongest(sums: Floats, least_height: float) -> tuple[int, int, float, float]:
    """The ends of the best run, its score and its height. s² is that of all the rows, or a share
    of the run's own if that is larger."""
    check_shapes(sums.shape[1] == _SUMS)
    bins = len(sums)
    before = np.zeros((bins + 1, SQUARE + 1))
    for index in range(bins):
        for k in range(SQUARE + 1):
            before[index + 1, k] = before[index, k] + sums[index, k]
    variance = before[bins, SQUARE] / before[bins, COUNT]
    best, width = (0, 0, 0.0, 0.0), 1
    while width <= _WIDEST * bins:
        for first in range(0, bins - width + 1, max(width // 4, 1)):
            last = first + width
            count = before[last, COUNT] - before[first, COUNT]
            total = before[last, RESIDUAL] - before[first, RESIDUAL]
            least = max(best[2] ** 2, least_height**2 * count)
            if count >= _FEWEST_ROWS and total * total > least * count * variance:
                squares = before[last, SQUARE] - before[first, SQUARE]
                own = (squares - total * total / count) / (count - 1)
                score = abs(total) / math.sqrt(count * max(variance, _OWN_SHARE * own))
                if score > best[2]:
                    best = (first, last, score, total / count / math.sqrt(variance))
        width *= 2
    return best
