"""Exact weighted quantiles, without sorting or holding all the rows."""

import math
import operator
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import FLOAT, check_shapes, inner, kernel, read

#: `typical_size` looks at about this many values, which gives a median to about a tenth.
_TYPICAL_SAMPLE = 256
#: Up to this many rows, sorting them all costs less than bracketing.
_SORTED_ROWS = 2_000
#: A sample's quantile has a standard error in level of at most ½/√n. The bracket reaches 3.4 of
#: them to each side, so about one in a thousand misses, and is widened by the factor.
_MARGIN, _WIDENING = 1.7, 4
#: Weights split exactly at a level if they do so to this share, which allows for their rounding.
_EXACT_SPLIT = 1e-12
#: A bracket's rows are sought in runs of this many, of which few hold any.
_RUN = 32


class _Bracketed(NamedTuple):
    weight_below: float
    total_weight: float
    #: Of the rows inside the bracket, by block.
    values: list[Floats]
    weights: list[Floats]


def typical_size(values: Floats) -> float:
    """About the median of |values|, from a few of them."""
    sizes = np.sort(np.abs(values[:: len(values) // _TYPICAL_SAMPLE + 1]))
    return float(sizes[len(sizes) // 2])


def weighted_quantile(rows: Rows, level: float, guess: tuple[float, float] | None = None) -> float:
    """The quantile of the blocks' y. Where the weights split exactly there, it is a midpoint."""
    return _close_quantiles(rows, [level], guess)[0]


def interpolated_quantile(rows: Rows, level: float) -> float:
    """The quantile of rows of equal weight, as R and NumPy give it by default (type 7): it lies at
    (n − 1) · level along the sorted values, on the line between the two beside it."""
    position = (rows.count - 1) * level
    ranks = math.floor(position), math.ceil(position)
    low, high = _close_quantiles(rows, [(rank + 0.5) / rows.count for rank in ranks])
    return low + (position - ranks[0]) * (high - low)


def _close_quantiles(
    rows: Rows, levels: list[float], guess: tuple[float, float] | None = None
) -> list[float]:
    """The guess or a sample brackets the answers, and one pass gathers what lies in the bracket.
    `levels` ascend, and must be close together for that to be little."""
    if rows.count <= _SORTED_ROWS:
        _, values, weights, _ = rows.sample(rows.count)
        return _within(_Bracketed(0.0, weights.sum(), [values], [weights]), *levels)
    if guess:
        found = _within(rows.reduce(_bracket, _merge, *guess), *levels)
        if not np.isnan(found).any():
            return found
    sample = rows.sample(int(rows.count ** (2 / 3)))
    sampled = _bracket(sample, -math.inf, math.inf)
    margin = _MARGIN / math.sqrt(len(sample.y))
    while True:
        lowest, highest = levels[0] - margin, levels[-1] + margin
        low, high = _within(sampled, lowest, highest)
        low, high = low if lowest > 0 else -math.inf, high if highest < 1 else math.inf
        found = _within(rows.reduce(_bracket, _merge, low, high), *levels)
        if not np.isnan(found).any() or margin >= 1:
            return found
        margin *= _WIDENING


def _bracket(block: Block, low: float, high: float) -> _Bracketed:
    y, given = np.ascontiguousarray(block.y), np.ascontiguousarray(block.weights)
    below, total, values, weights = _split(y, given, low, high)
    # Only a value at an end of the bracket can be in it so often that the memory would run out.
    for end in (low, high):
        if np.count_nonzero(tied := values == end) > 1:
            values = np.append(values[~tied], end)
            weights = np.append(weights[~tied], weights[tied].sum())
    return _Bracketed(below, total, [values], [weights])


@inner()
def _gather(
    y: Floats, weights: Floats, low: float, high: float, values: Floats, kept: Floats
) -> None:
    """Each row of a run with any inside is written at the next place, which only those inside then
    keep. A test of each would be a branch that no processor could predict."""
    place = 0
    for first in range(0, len(y), _RUN):
        run, own, hits = y[first : first + _RUN], weights[first : first + _RUN], 0
        for i in range(len(run)):
            hits += (low <= run[i]) & (run[i] <= high)
        for i in range(len(run) if hits else 0):
            values[place], kept[place] = run[i], own[i]
            place += (low <= run[i]) & (run[i] <= high)


@kernel(read(1), read(1), FLOAT, FLOAT, reorder=True)
def _split(
    y: Floats, weights: Floats, low: float, high: float
) -> tuple[float, float, Floats, Floats]:
    """The weight below the bracket, the total weight, and the values and weights inside it."""
    check_shapes(len(weights) == len(y))
    below, total, count = 0.0, 0.0, 0
    for i in range(len(y)):
        below += weights[i] if y[i] < low else 0.0
        total += weights[i]
        count += (low <= y[i]) & (y[i] <= high)
    values, kept = np.empty(count + 1), np.empty(count + 1)
    _gather(y, weights, low, high, values, kept)
    return below, total, values[:count], kept[:count]


def _merge(a: _Bracketed, b: _Bracketed) -> _Bracketed:
    return _Bracketed._make(map(operator.add, a, b))


def _within(bracketed: _Bracketed, *levels: float) -> list[float]:
    """The quantiles, with NaN for one that lies outside the bracket."""
    below, total, value_parts, weight_parts = bracketed
    values = np.concatenate(value_parts)
    order, found = values.argsort(), []
    reached = below + np.concatenate(weight_parts)[order].cumsum()
    for level in levels:
        least, most = (level - _EXACT_SPLIT) * total, (level + _EXACT_SPLIT) * total
        first, last = reached.searchsorted([least, most])
        inside = below < least and last < len(values)
        found.append(float(values[order[first]] + values[order[last]]) / 2 if inside else math.nan)
    return found
