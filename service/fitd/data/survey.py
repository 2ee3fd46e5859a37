"""Summaries of the data and of residuals, one block at a time."""

import numpy as np

from fitd.data.rows import Block
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import inner, kernel, larger, read
from fitd.runtime.record import Record

_CHUNK = 256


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
    negated_low, high, mean = -out[0, j], out[1, j], 0.0
    for i in range(size):
        negated_low, high = larger(negated_low, -values[i]), larger(high, values[i])
        mean += shares[i] * values[i]
    out[0, j], out[1, j], out[2, j] = -negated_low, high, out[2, j] + mean


@kernel(read(3, layout="A"), read(2), read(2), reorder=True)
def extents(x: Floats, y: Floats, weights: Floats) -> Floats:
    """For each data set, the rows [low, high, mean] of its columns and then of y. The total weight
    stands after the lows."""
    fits, rows, columns = x.shape
    out = np.zeros((fits, 3, columns + 2))
    column, shares = np.empty(min(rows, _CHUNK)), np.empty(min(rows, _CHUNK))
    for fit in range(fits):
        own, weight = out[fit], 0.0
        for j in range(columns + 1):
            own[0, j], own[1, j] = np.inf, -np.inf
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
        own[0, columns + 1] = weight
    return out


def survey(block: Block) -> Survey:
    low, high, mean = extents(block.x[None], block.y[None], block.weights[None])[0].tolist()
    weight, _, _ = low.pop(), high.pop(), mean.pop()
    return Survey(len(block.y), low, high, mean, low.pop(), high.pop(), mean.pop(), weight)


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

    absolute: float
    squares: float
    weighted_squares: float
    #: Σ w (y − ȳ)².
    variation: float
    largest: float


@inner(reorder=True)
def add_sums(
    sums: Floats, residual: Floats, y: Floats, weights: Floats, y_scale: float, y_mean: float
) -> None:
    """Add these rows to `sums`, which is laid out as `Sums`."""
    absolute = squares = weighted = variation = 0.0
    largest = sums[4]
    centre = y_mean * y_scale
    for i in range(len(y)):
        absolute += abs(residual[i])
        squares += residual[i] ** 2
        weighted += weights[i] * residual[i] ** 2
        variation += weights[i] * (y[i] * y_scale - centre) ** 2
        largest = larger(largest, abs(residual[i]))
    sums[0] += absolute
    sums[1] += squares
    sums[2] += weighted
    sums[3] += variation
    sums[4] = largest


@kernel(read(1), read(1))
def sums_of(residual: Floats, weights: Floats) -> Floats:
    """The `Sums` that need no y."""
    sums = np.zeros(5)
    add_sums(sums, residual, residual, weights, 0.0, 0.0)
    return sums


def merge_sums(a: Floats, b: Floats) -> Floats:
    total = a + b
    total[..., 4] = np.maximum(a[..., 4], b[..., 4])
    return total
