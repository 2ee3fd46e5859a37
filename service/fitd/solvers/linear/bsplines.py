"""Cubic B-splines that go on as straight lines beyond their knots (de Boor, 1978).

`knots` ascend, with each end four times over. Cell j lies between knots j + 3 and j + 4, and there
the curve is a blend of coefficients j to j + 3. An increment is a coefficient less the one before.
"""

import numpy as np

from fitd.data.survey import SUMS_LENGTH, add_sums
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import FLOAT, INT, check_shapes, inner, kernel, read
from fitd.solvers.linalg.bands import are_within

DEGREE = 3


def with_ends(breaks: Floats) -> Floats:
    """The knots of a spline whose cells lie between these ascending values."""
    return np.concatenate([breaks[:1].repeat(DEGREE), breaks, breaks[-1:].repeat(DEGREE)])


@inner(inline=True)
def _cell_of(knots: Floats, x: float, guess: int) -> int:
    """Rows often come in order, so the last row's cell is tried before bisection."""
    if knots[guess + DEGREE] <= x < knots[guess + DEGREE + 1]:
        return guess
    cell, count = 0, len(knots) - 2 * DEGREE - 1
    while count > 1:
        half = count >> 1
        cell += half * (knots[cell + half + DEGREE] <= x)
        count -= half
    return cell


@inner(inline=True)
def _blend(knots: Floats, cell: int, x: float) -> tuple[float, float, float, float]:
    """The four B-splines at x, by the recurrence of Cox and de Boor."""
    left1, left2, left3 = x - knots[cell + 3], x - knots[cell + 2], x - knots[cell + 1]
    right1, right2, right3 = knots[cell + 4] - x, knots[cell + 5] - x, knots[cell + 6] - x
    if left1 < 0:
        beyond = DEGREE * left1 / (knots[cell + 4] - knots[cell + 3])
        return 1 - beyond, beyond, 0.0, 0.0
    if right1 < 0:
        beyond = -DEGREE * right1 / (knots[cell + 4] - knots[cell + 3])
        return 0.0, 0.0, -beyond, 1 + beyond
    by_width = 1 / (right1 + left1)
    low, high = right1 * by_width / (right1 + left2), left1 * by_width / (right2 + left1)
    first = right1 * low / (right1 + left3)
    second = (left2 * low + right2 * high) / (right2 + left2)
    third = left1 * high / (right3 + left1)
    return (
        right1 * first,
        left3 * first + right2 * second,
        left2 * second + right3 * third,
        left1 * third,
    )


@kernel(read(1), read(1, layout="A"))
def locate(knots: Floats, x: Floats) -> tuple[Ints, Floats]:
    """Each x's cell, and the values (4, rows) of that cell's B-splines there."""
    check_shapes(len(knots) >= 2 * (DEGREE + 1))
    cells, blends, cell = np.empty(len(x), np.int64), np.empty((DEGREE + 1, len(x))), 0
    for i in range(len(x)):
        cell = cells[i] = _cell_of(knots, x[i], cell)
        blends[0, i], blends[1, i], blends[2, i], blends[3, i] = _blend(knots, cell, x[i])
    return cells, blends


@kernel(read(1, INT), read(2), read(2), read(1), read(1), FLOAT, FLOAT)
def residuals(
    cells: Ints,
    blends: Floats,
    params: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    y_mean: float,
) -> tuple[Floats, Floats, Floats]:
    """r = y · y_scale − the curve, its `Sums`, and XᵀWr. The params and XᵀWr are double-double.

    The B-splines sum to 1, so the curve is one coefficient plus shares of the others' distances
    from it. No digit is then lost to an offset in y, and a level stretch is exactly level.
    """
    size = params.shape[1]
    check_shapes(blends.shape == (DEGREE + 1, len(y)) and len(cells) == len(weights) == len(y))
    check_shapes(len(params) == 2 and are_within(cells, size - DEGREE))
    found, sums, gradient = np.empty(len(y)), np.zeros(SUMS_LENGTH), np.zeros((2, size))
    high, low = params[0], params[1]
    for i in range(len(y)):
        first = cells[i]
        base = first + 1 if abs(blends[0, i]) > abs(blends[DEGREE, i]) else first + 2
        residual = (y[i] * y_scale - high[base]) - low[base]
        for k in range(DEGREE + 1):
            distance = (high[first + k] - high[base]) + (low[first + k] - low[base])
            residual -= blends[k, i] * distance
        found[i] = residual
        for k in range(DEGREE + 1):
            gradient[0, first + k] += blends[k, i] * weights[i] * residual
    add_sums(sums, found, y, weights, y_scale, y_mean)
    return found, sums, gradient


@kernel(read(1))
def curvatures(knots: Floats) -> tuple[Floats, Floats]:
    """f″ at each distinct knot, as multiples of two increments; and rows whose squares sum to ∫f″²,
    as multiples of three. Row j of each begins at the increment from coefficient j to j + 1.

    f″ is linear in each cell, so ∫f″² is gᵀM g for its values g at the knots and a tridiagonal M.
    The rows are Cholesky's factor of M, times g.
    """
    check_shapes(len(knots) >= 2 * (DEGREE + 1))
    count = len(knots) - 2 * DEGREE
    at_knots, rows = np.zeros((count + 1, 2)), np.empty((count, 3))
    for j in range(count):
        scale = DEGREE * (DEGREE - 1) / (knots[j + 4] - knots[j + 2])
        at_knots[j, 0] = -scale / (knots[j + 4] - knots[j + 1])
        at_knots[j, 1] = scale / (knots[j + 5] - knots[j + 2])
    above = 0.0
    for j in range(count):
        diagonal = np.sqrt((knots[j + 4] - knots[j + 2]) / 3 - above**2)
        above = (knots[j + 4] - knots[j + 3]) / 6 / diagonal
        rows[j, 0] = diagonal * at_knots[j, 0]
        rows[j, 1] = diagonal * at_knots[j, 1] + above * at_knots[j + 1, 0]
        rows[j, 2] = above * at_knots[j + 1, 1]
    return at_knots[:count], rows
