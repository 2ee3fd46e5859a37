"""Summaries of the data and of residuals, one block at a time."""

from collections.abc import Sequence

import numpy as np

from fitd.data.rows import Block, stacked
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import check_shapes, inner, kernel, larger, read
from fitd.runtime.record import Record

_CHUNK = 256
#: The rows of a data set's `extents`.
LOW, HIGH, MEAN = range(3)
#: Where each field of `Sums` stands, in the arrays that kernels give.
ABSOLUTE, SQUARES, WEIGHTED_SQUARES, VARIATION, LARGEST = range(5)
SUMS_LENGTH = 5


class Survey(Record, frozen=True):
    """The extent of each column of x. A NaN or an infinity in the data shows in the means."""

    size: int
    low: list[float]
    high: list[float]
    mean: list[float]
    y_low: float
    y_high: float
    #: Weighted, unlike the means of x.
    y_mean: float
    weight: float


@inner(reorder=True, inline=True)
def _extend(out: Floats, j: int, values: Floats, shares: Floats, size: int) -> None:
    """Widen column j. Each value is shrunk before it is added, so that no mean can overflow."""
    negated_low, high, mean = -out[LOW, j], out[HIGH, j], 0.0
    for i in range(size):
        negated_low, high = larger(negated_low, -values[i]), larger(high, values[i])
        mean += shares[i] * values[i]
    out[LOW, j], out[HIGH, j] = -negated_low, high
    out[MEAN, j] += mean


@kernel(read(3, layout="A"), read(2), read(2), reorder=True)
def extents(x: Floats, y: Floats, weights: Floats) -> Floats:
    """For each data set, the rows [LOW, HIGH, MEAN] of its columns and then of y. The total weight
    stands after the lows."""
    fits, rows, columns = x.shape
    check_shapes(y.shape == weights.shape == (fits, rows))
    out = np.zeros((fits, 3, columns + 2))
    column, shares = np.empty(min(rows, _CHUNK)), np.empty(min(rows, _CHUNK))
    for fit in range(fits):
        own, weight = out[fit], 0.0
        for j in range(columns + 1):
            own[LOW, j], own[HIGH, j] = np.inf, -np.inf
        for i in range(rows):
            weight += weights[fit, i]
        for first in range(0, rows, _CHUNK):
            size, part, weighted = min(_CHUNK, rows - first), x[fit, first:], weights[fit, first:]
            for i in range(size):
                shares[i] = weighted[i] / weight
            _extend(own, columns, y[fit, first:], shares, size)
            for i in range(size):
                shares[i] = 1 / rows
            for j in range(columns):
                for i in range(size):
                    column[i] = part[i, j]
                _extend(own, j, column, shares, size)
        own[LOW, columns + 1] = weight
    return out


def surveys(blocks: Sequence[Block]) -> list[Survey]:
    """Of blocks that have one shape."""
    found, size = [], len(blocks[0].y)
    for low, high, mean in extents(*stacked(blocks)).tolist():
        weight, _, _ = low.pop(), high.pop(), mean.pop()
        found.append(Survey(size, low, high, mean, low.pop(), high.pop(), mean.pop(), weight))
    return found


def survey(block: Block) -> Survey:
    return surveys([block])[0]


def merge_surveys(a: Survey, b: Survey) -> Survey:
    size, weight = a.size + b.size, a.weight + b.weight
    return Survey(
        size,
        list(map(min, a.low, b.low)),
        list(map(max, a.high, b.high)),
        [p * (a.size / size) + q * (b.size / size) for p, q in zip(a.mean, b.mean, strict=True)],
        min(a.y_low, b.y_low),
        max(a.y_high, b.y_high),
        a.y_mean * (a.weight / weight) + b.y_mean * (b.weight / weight),
        weight,
    )


class Sums(Record, frozen=True, gc=False):
    """Of the residuals r and the response y, both scaled. Kernels give them as an array."""

    #: Σ |r|, Σ r² and Σ w r².
    absolute: float
    squares: float
    weighted_squares: float
    #: Σ w (y − ȳ)².
    variation: float
    #: max |r|.
    largest: float


@inner(reorder=True)
def add_sums(
    sums: Floats, residual: Floats, y: Floats, weights: Floats, y_scale: float, y_mean: float
) -> None:
    """Add these rows to `sums`, which is laid out as `Sums`."""
    absolute = squares = weighted = variation = 0.0
    largest = sums[LARGEST]
    centre = y_mean * y_scale
    for i in range(len(y)):
        absolute += abs(residual[i])
        squares += residual[i] ** 2
        weighted += weights[i] * residual[i] ** 2
        variation += weights[i] * (y[i] * y_scale - centre) ** 2
        largest = larger(largest, abs(residual[i]))
    sums[ABSOLUTE] += absolute
    sums[SQUARES] += squares
    sums[WEIGHTED_SQUARES] += weighted
    sums[VARIATION] += variation
    sums[LARGEST] = largest


@kernel(read(1), read(1))
def sums_of(residual: Floats, weights: Floats) -> Floats:
    """The `Sums` that need no y."""
    check_shapes(len(weights) == len(residual))
    sums = np.zeros(SUMS_LENGTH)
    add_sums(sums, residual, residual, weights, 0.0, 0.0)
    return sums


def merge_sums(a: Floats, b: Floats) -> Floats:
    total = a + b
    total[..., LARGEST] = np.maximum(a[..., LARGEST], b[..., LARGEST])
    return total
