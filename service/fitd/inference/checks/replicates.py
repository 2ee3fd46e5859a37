"""The pure error: how y scatters among rows that have the same x. It needs no model."""

import numpy as np

from fitd.data.rows import Block, Rows, join
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import FLOAT, INT, kernel, read

#: Large data with more distinct x than this get no test, so that its memory is bounded.
MOST_LEVELS = 2**14
#: Multiplying by 2⁶⁴ over the golden ratio spreads any bits over the high ones (Knuth's hashing).
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

#: One row for each distinct x, with the mean of y and the sum of the weights; and the pure error.
_Levels = tuple[Block, float]


@kernel(read(2, layout="A"), read(1), read(1), FLOAT, INT)
def group(
    x: Floats, y: Floats, weights: Floats, y_scale: float, most: int
) -> tuple[Ints, Floats, Floats, float]:
    """For each distinct x: its first row, Σ w and the weighted mean ȳ. Then Σ w (y − ȳ)², for y
    times `y_scale`. It gives up, with no rows, if there are more than `most`."""
    rows, columns = x.shape
    most, bits = min(most, rows), 2
    while 1 << bits < 2 * most:
        bits += 1
    slots, firsts = np.zeros(1 << bits, np.int64), np.zeros(most, np.int64)
    # Sums are of the distance from a level's first y, so that little cancels.
    totals, means, squares, count = np.zeros(most), np.zeros(most), 0.0, 0
    for i in range(rows):
        key = np.uint64(0)
        for j in range(columns):
            key ^= np.float64(x[i, j] + 0.0).view(np.uint64)  # Adding 0 turns −0 into 0.
            key = (key ^ (key >> np.uint64(32))) * _GOLDEN
        slot = np.int64(key >> np.uint64(64 - bits))
        while slots[slot]:
            first, j = firsts[slots[slot] - 1], 0
            while j < columns and x[first, j] == x[i, j]:
                j += 1
            if j == columns:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            if count == most:
                return firsts[:0], totals[:0], means[:0], 0.0
            firsts[count], slots[slot], count = i, count + 1, count + 1
        level = slots[slot] - 1
        distance = y[i] * y_scale - y[firsts[level]] * y_scale
        totals[level] += weights[i]
        means[level] += weights[i] * distance
        squares += weights[i] * distance**2
    for level in range(count):
        squares -= means[level] ** 2 / totals[level]
        means[level] = y[firsts[level]] + means[level] / totals[level] / y_scale
    return firsts[:count], totals[:count], means[:count], max(squares, 0.0)


def pure_error(rows: Rows, y_scale: float) -> tuple[int, float]:
    """The number of distinct x, or 0 if there are too many; and the scaled Σ w (y − ȳ)²."""
    (levels, squares), _ = rows.reduce(_of_block, _merge, y_scale)
    return len(levels.y), squares


def _of_block(block: Block, y_scale: float) -> tuple[_Levels, float]:
    firsts, weights, means, squares = group(block.x, block.y, block.weights, y_scale, MOST_LEVELS)
    return (Block(block.x[firsts], means, weights), squares), y_scale


def _merge(a: tuple[_Levels, float], b: tuple[_Levels, float]) -> tuple[_Levels, float]:
    ((first, first_squares), y_scale), ((second, second_squares), _) = a, b
    if not (len(first.y) and len(second.y)):
        return b if len(first.y) else a
    (levels, between), _ = _of_block(join([first, second]), y_scale)
    return (levels, first_squares + second_squares + between), y_scale
