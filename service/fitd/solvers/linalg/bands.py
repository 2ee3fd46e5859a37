"""Reducing rows that touch only four neighbouring columns, in time linear in their number.

A `Row` is (w, x₀, x₁, x₂, x₃, y), and stands for w (y − Σ xₖ · params[first + k])². Givens'
rotations without square roots (Gentleman, 1973) gather such rows into a triangle whose rows have
the same form, with x₀ = 1. It is as accurate as any QR, however unequal the weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import INT, check_shapes, inner, kernel, read

Row = tuple[float, float, float, float, float, float]

WIDTH = 4
#: The places in a `Row`, and its length.
WEIGHT, TARGET, ROW_LENGTH = 0, 5, 6
#: This many penalties are worked on side by side, in the processor's vectors.
LANES = 16
#: Where the three unfinished rows of each lane stand in a flat array, and then its squares.
_FIRST, _SECOND, _THIRD, _SQUARES = (k * ROW_LENGTH * LANES for k in range(4))


class Band(NamedTuple):
    """A triangle with four diagonals: all that least squares needs of some rows."""

    #: (params, ROW_LENGTH). Row k begins at column k.
    rows: Floats
    #: What no params can remove of Σ w r².
    squares: float

    def factor(self) -> Floats:
        """As the dense factor of [design | target]."""
        size, roots = len(self.rows), np.sqrt(self.rows[:, WEIGHT, None])
        factor = np.zeros((size + 1, size + 1))
        factor[:-1, :-1] = spread(self.rows[:, 1:TARGET] * roots, size)
        factor[:-1, -1:] = self.rows[:, TARGET:] * roots
        factor[-1, -1] = self.squares**0.5
        return factor


BandOf = Callable[[Block], Band]


def spread(diagonals: Floats, columns: int) -> Floats:
    """The matrix whose row k has `diagonals[k]` from column k on."""
    count, width = diagonals.shape
    # With rows that are one shorter, each begins one place further on.
    length = max(columns, count + width)
    skewed = np.zeros((count, length + 1))
    skewed[:, :width] = diagonals
    return skewed.ravel()[:-count].reshape(count, length)[:, :columns]


def merge_bands(first: Band, second: Band) -> Band:
    """The band of the rows of both."""
    rows, squares = _merged(first.rows, second.rows)
    return Band(rows, squares + first.squares + second.squares)


def by_rotations(rows: Rows, band_of: BandOf) -> Floats:
    """The dense factor of rows whose blocks have these bands."""
    return rows.reduce(band_of, merge_bands).factor()


def penalised(data: Band, penalty: Floats, strengths: Floats) -> Floats:
    """Two rows, by λ: the least ‖X b − y‖² + λ ‖P b‖², and log |XᵀX + λ PᵀP|. `penalty` has
    the rows of P, laid out as a band's."""
    found = np.empty((2, len(strengths)))
    for first in range(0, len(strengths), LANES):
        lanes = slice(first, first + LANES)
        squares, pivots = _penalised(data.rows, penalty, strengths[lanes])
        found[0, lanes] = squares + data.squares
        found[1, lanes] = np.ones(len(pivots)) @ np.log(pivots)
    return found


@inner(reorder=True, inline=True)
def _rotate(pivot: Row, row: Row) -> tuple[Row, Row]:
    """The triangle's row once it has taken in `row`, and what that leaves for the next."""
    d, _, r1, r2, r3, z = pivot
    w, x0, x1, x2, x3, y = row
    total = d + w * x0 * x0
    inverse = 1 / total
    kept = d * inverse if inverse < np.inf else 1.0
    taken = w * x0 * inverse if inverse < np.inf else 0.0
    return (
        (
            total,
            1.0,
            kept * r1 + taken * x1,
            kept * r2 + taken * x2,
            kept * r3 + taken * x3,
            kept * z + taken * y,
        ),
        (w * kept, x1 - x0 * r1, x2 - x0 * r2, x3 - x0 * r3, 0.0, y - x0 * z),
    )


@inner(inline=True)
def _load(flat: Floats, at: int, step: int) -> Row:
    return (
        flat[at],
        flat[at + step],
        flat[at + 2 * step],
        flat[at + 3 * step],
        flat[at + 4 * step],
        flat[at + 5 * step],
    )


@inner(inline=True)
def _store(flat: Floats, at: int, step: int, row: Row) -> None:
    flat[at], flat[at + step], flat[at + 2 * step] = row[0], row[1], row[2]
    flat[at + 3 * step], flat[at + 4 * step], flat[at + 5 * step] = row[3], row[4], row[5]


@inner(inline=True)
def _absorb(flat: Floats, first: int, count: int, row: Row) -> float:
    """Rotate a row through `count` rows of a triangle. Gives the squares that are left of it."""
    own = flat[first * ROW_LENGTH :]
    for k in range(count):
        pivot, row = _rotate(_load(own, k * ROW_LENGTH, 1), row)
        _store(own, k * ROW_LENGTH, 1, pivot)
    return row[WEIGHT] * row[TARGET] ** 2


@inner()
def are_within(indexes: Ints, count: int) -> bool:
    """Whether they are all from 0 to count − 1. Asking inside a loop would slow it by half."""
    within = True
    for i in range(len(indexes)):
        within &= (indexes[i] >= 0) & (indexes[i] < count)
    return within


@kernel(read(1, INT), read(2), read(1), read(1), INT)
def reduce_rows(
    firsts: Ints, values: Floats, y: Floats, weights: Floats, size: int
) -> tuple[Floats, float]:
    """The fields of the `Band` of rows that have `values` (WIDTH, rows) from the columns `firsts`.

    A band fills in unless its rows come in order. So those that begin at one column first make a
    small triangle of their own.
    """
    check_shapes(values.shape == (WIDTH, len(y)) and len(firsts) == len(weights) == len(y))
    groups, squares = size - WIDTH + 1, 0.0
    check_shapes(are_within(firsts, groups))
    triangles, band = np.zeros(groups * WIDTH * ROW_LENGTH), np.zeros(size * ROW_LENGTH)
    for i in range(len(y)):
        row = (weights[i], values[0, i], values[1, i], values[2, i], values[3, i], y[i])
        squares += _absorb(triangles, firsts[i] * WIDTH, WIDTH, row)
    for first in range(groups):
        for k in range(WIDTH):
            row = _load(triangles, (first * WIDTH + k) * ROW_LENGTH, 1)
            squares += _absorb(band, first + k, WIDTH - k, row)
    return band.reshape(size, ROW_LENGTH), squares


@kernel(read(2), read(2))
def _merged(first: Floats, second: Floats) -> tuple[Floats, float]:
    size, squares = len(first), 0.0
    check_shapes(first.shape == second.shape == (size, ROW_LENGTH))
    band = np.zeros(size * ROW_LENGTH)
    for k in range(size):
        squares += _absorb(band, k, min(WIDTH, size - k), _load(first[k], 0, 1))
        squares += _absorb(band, k, min(WIDTH, size - k), _load(second[k], 0, 1))
    return band.reshape(size, ROW_LENGTH), squares


@kernel(read(2))
def gram_sums(band: Floats) -> Floats:
    """The sum of each row of XᵀWX, from the rows of a `Band`."""
    check_shapes(band.shape[1] == ROW_LENGTH)
    sums = np.zeros(len(band) + WIDTH)
    for first in range(len(band)):
        w, x0, x1, x2, x3, _ = _load(band[first], 0, 1)
        for k, value in enumerate((x0, x1, x2, x3)):
            sums[first + k] += w * value * (x0 + x1 + x2 + x3)
    return sums[: len(band)]


@inner(inline=True)
def _through(
    window: tuple[Row, Row, Row, Row], row: Row
) -> tuple[tuple[Row, Row, Row, Row], float]:
    """`_absorb`, for four rows of a triangle that are held in registers."""
    a, row = _rotate(window[0], row)
    b, row = _rotate(window[1], row)
    c, row = _rotate(window[2], row)
    d, row = _rotate(window[3], row)
    return (a, b, c, d), row[WEIGHT] * row[TARGET] ** 2


@kernel(read(2), read(2), read(1))
def _penalised(data: Floats, penalty: Floats, strengths: Floats) -> tuple[Floats, Floats]:
    """`_merged` for up to `LANES` multiples of the penalty. It keeps only the squares, and the
    pivots (params, multiples)."""
    size = len(data)
    check_shapes(data.shape == penalty.shape == (size, ROW_LENGTH) and len(strengths) <= LANES)
    state, pivots = np.zeros(_SQUARES + LANES), np.empty((size, len(strengths)))
    for k in range(size):
        row, (w, x0, x1, x2, x3, y) = _load(data[k], 0, 1), _load(penalty[k], 0, 1)
        for lane in range(len(strengths)):
            window = (
                _load(state, _FIRST + lane, LANES),
                _load(state, _SECOND + lane, LANES),
                _load(state, _THIRD + lane, LANES),
                (0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
            )
            window, left = _through(window, row)
            window, more = _through(window, (w * strengths[lane], x0, x1, x2, x3, y))
            pivots[k, lane] = window[0][WEIGHT]
            _store(state, _FIRST + lane, LANES, window[1])
            _store(state, _SECOND + lane, LANES, window[2])
            _store(state, _THIRD + lane, LANES, window[3])
            state[_SQUARES + lane] += left + more
    return state[_SQUARES : _SQUARES + len(strengths)], pivots
