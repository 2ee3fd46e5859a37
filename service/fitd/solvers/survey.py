"""Summaries of the data and of residuals, one block at a time."""

from typing import NamedTuple

import numpy as np

from fitd.arrays import Floats
from fitd.solvers.compiled import FLOAT, inner, kernel, larger, read
from fitd.solvers.rows import Block


class Survey(NamedTuple):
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


@inner(reorder=True)
def _extent(values: Floats, shares: Floats) -> tuple[float, float, float]:
    negated_low, high, mean = -np.inf, -np.inf, 0.0
    for i in range(len(values)):
        negated_low, high = larger(negated_low, -values[i]), larger(high, values[i])
        mean += shares[i] * values[i]
    return -negated_low, high, mean


@kernel(read(2, layout="A"), read(1), read(1), reorder=True)
def _extents(x: Floats, y: Floats, weights: Floats) -> Floats:
    rows, columns = x.shape
    out = np.empty(3 * columns + 4)
    # Each value is shrunk before it is added, so that the sum cannot overflow.
    shares = np.empty(rows)
    weight = 0.0
    for i in range(rows):
        weight += weights[i]
    for i in range(rows):
        shares[i] = weights[i] / weight
    out[-4], out[-3], out[-2] = _extent(y, shares)
    out[-1] = weight
    shares[:] = 1.0 / rows
    column = np.empty(rows)
    for j in range(columns):
        for i in range(rows):
            column[i] = x[i, j]
        out[j], out[columns + j], out[2 * columns + j] = _extent(column, shares)
    return out


def survey(block: Block) -> Survey:
    found = _extents(block.x, block.y, block.weights).tolist()
    width = block.x.shape[1]
    return Survey(
        len(block.y), found[:width], found[width : 2 * width], found[2 * width : -4], *found[-4:]
    )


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


@kernel(read(1), read(1), read(1), FLOAT, FLOAT)
def sums_of(residual: Floats, y: Floats, weights: Floats, y_scale: float, y_mean: float) -> Floats:
    sums = np.zeros(5)
    add_sums(sums, residual, y, weights, y_scale, y_mean)
    return sums


def merge_sums(a: Floats, b: Floats) -> Floats:
    total = a + b
    total[..., 4] = np.maximum(a[..., 4], b[..., 4])
    return total
