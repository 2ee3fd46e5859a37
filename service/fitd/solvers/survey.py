"""Summaries of the data and of residuals, one block at a time."""

from typing import NamedTuple

import numpy as np

from fitd.arrays import Floats
from fitd.record import Record
from fitd.solvers.compiled import inner, kernel, larger, read
from fitd.solvers.rows import Block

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
def _extend(out: Floats, values: Floats, shares: Floats, size: int) -> None:
    """Widen [−low, high, mean]. Each value is shrunk before it is added, so none can overflow."""
    negated_low, high, mean = out[0], out[1], 0.0
    for i in range(size):
        negated_low, high = larger(negated_low, -values[i]), larger(high, values[i])
        mean += shares[i] * values[i]
    out[0], out[1], out[2] = negated_low, high, out[2] + mean


@kernel(read(2, layout="A"), read(1), read(1), reorder=True)
def _extents(x: Floats, y: Floats, weights: Floats) -> Floats:
    """[low, high, mean] for each column and for y, and then the total weight."""
    rows, columns = x.shape
    out, weight = np.zeros((columns + 2, 3)), 0.0
    column, shares = np.empty(min(rows, _CHUNK)), np.empty(min(rows, _CHUNK))
    for j in range(columns + 1):
        out[j, 0] = out[j, 1] = -np.inf
    for i in range(rows):
        weight += weights[i]
    for first in range(0, rows, _CHUNK):
        size, part, weighted = min(_CHUNK, rows - first), x[first:], weights[first:]
        for i in range(size):
            shares[i] = weighted[i] / weight
        _extend(out[columns], y[first:], shares, size)
        for i in range(size):
            shares[i] = 1 / rows
        for j in range(columns):
            for i in range(size):
                column[i] = part[i, j]
            _extend(out[j], column, shares, size)
    for j in range(columns + 1):
        out[j, 0] = -out[j, 0]
    out[columns + 1, 0] = weight
    return out


def survey(block: Block) -> Survey:
    low, high, mean = _extents(block.x, block.y, block.weights).T.tolist()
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


class Sums(NamedTuple):
    """Of the residuals r and the response y, both scaled."""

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
