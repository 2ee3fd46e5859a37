"""The joint minimum of the coefficients that are neither zero nor on a bound.

While their signs stay the same, the lasso is linear in them, so one least-squares solve finds it.
The step stops where a coefficient first meets zero or a bound, which joins the active set, and the
rest are solved for again, as in Lawson and Hanson's NNLS.

The solve works on a copy of the rows, reflected so that the free columns are a triangle. It is kept
from one solve to the next, so only the columns that have changed sides cost anything.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import inner, write
from fitd.solvers.linalg.triangles import back_substitute, forward_substitute

#: Rows are padded to a multiple of this length, since whole vectors leave no slow remainder.
_VECTOR = 16
#: A column is surely independent of the others if they leave this many times its rounding error.
#: Below that, their own errors count too, magnified by the combination that cancels it.
_SURELY_INDEPENDENT = 1e9
#: The lasso is flat along a direction if its slope is below this share of its terms: about √ε.
_FLAT = 1e-8


class Coefficients(NamedTuple):
    """Each field has an entry for each coefficient."""

    values: Floats
    lower: Floats
    upper: Floats
    #: Half the lasso's weight, at which soft-thresholding cuts.
    thresholds: Floats
    ridge: Floats
    #: The squared length of its column, and the length of that column's rounding error.
    squares: Floats
    rounding: Floats


COEFFICIENTS = types.NamedUniTuple(write(1), len(Coefficients._fields), Coefficients)


class Reflected(NamedTuple):
    """Qᵀ [design | target], with a row for each ridge, and with the design's columns reordered."""

    rows: Floats
    #: The coefficient whose column stands in each place. The next two go by place too.
    order: Ints
    step: Floats
    work: Floats
    #: The ridge that the rows hold, by coefficient. It is NaN before they are filled.
    ridge: Floats
    #: One number: how many of the first columns are a triangle.
    rank: Ints


@inner(allocates=True)
def new_reflected(rows: int, size: int) -> Reflected:
    width = size // _VECTOR * _VECTOR + _VECTOR
    reflected = Reflected(
        rows=np.zeros((rows + 1, width)),
        order=np.empty(size, np.int64),
        step=np.empty(size),
        work=np.empty(width),
        ridge=np.empty(size),
        rank=np.zeros(1, np.int64),
    )
    for k in range(size):
        reflected.order[k], reflected.ridge[k] = k, math.nan
    return reflected


@inner(inline=True)
def is_free(own: Coefficients, k: int) -> bool:
    value = own.values[k]
    return own.lower[k] < value < own.upper[k] and (value != 0 or own.thresholds[k] == 0)


@inner(inline=True)
def renew(columns: Floats, target: Floats, own: Coefficients, reflected: Reflected) -> None:
    """Copy the rows afresh, unless they already hold the present ridge."""
    (size, count), rows = columns.shape, reflected.rows
    is_current = True
    for k in range(size):
        is_current &= reflected.ridge[k] == own.ridge[k]
    if is_current:
        return
    for i in range(len(rows)):
        for k in range(size):
            rows[i, k] = columns[k, i] if i < count else 0.0
        rows[i, size] = target[i] if i < count else 0.0
    ridge_row = count
    for k in range(size):
        reflected.order[k], reflected.ridge[k] = k, own.ridge[k]
        rows[ridge_row, k] = math.sqrt(own.ridge[k])
        ridge_row = min(ridge_row + (own.ridge[k] > 0), len(rows) - 1)
    reflected.rank[0] = 0


@inner(inline=True)
def _swap_columns(reflected: Reflected, first: int, second: int) -> None:
    rows, order = reflected.rows, reflected.order
    order[first], order[second] = order[second], order[first]
    for i in range(len(rows)):
        rows[i, first], rows[i, second] = rows[i, second], rows[i, first]


@inner(reorder=True)
def _reflect(rows: Floats, k: int, length: float, work: Floats) -> None:
    """Householder's reflection that gathers column k, which has this length from row k down, into
    row k. Rows in which that column is zero are left as they are."""
    first = k // _VECTOR * _VECTOR  # Earlier columns are zero in these rows.
    sums = work[first:]
    pivot = -math.copysign(length, rows[k, k])
    rows[k, k] -= pivot
    by_pivot, by_head = 1 / pivot, 1 / rows[k, k]
    for j in range(len(sums)):
        sums[j] = 0.0
    for i in range(k, len(rows)):
        share = rows[i, k] * by_pivot
        if share:
            row = rows[i, first:]
            for j in range(len(sums)):
                sums[j] += share * row[j]
    for i in range(k, len(rows)):
        share = rows[i, k] * by_head
        if share:
            row = rows[i, first:]
            for j in range(len(sums)):
                row[j] += share * sums[j]
        rows[i, k] = 0.0
    rows[k, k] = pivot


@inner(reorder=True, inline=True)
def _set_null_step(own: Coefficients, reflected: Reflected, rank: int, place: int) -> float:
    """Set the step that raises the coefficient in this place by 1, and offsets it as well as the
    triangle's can. Gives the rounding error of that combination of columns."""
    step = reflected.step
    for j in range(len(step)):
        step[j] = -reflected.rows[j, place] if j < rank else j == place
    back_substitute(reflected.rows, step[:rank])
    rounding = 0.0
    for j in range(len(step)):
        rounding += abs(step[j]) * own.rounding[reflected.order[j]]
    return rounding


@inner(reorder=True, inline=True)
def _lasso_slope(own: Coefficients, reflected: Reflected) -> float:
    """Half the lasso's slope along the step, or zero if it is flat."""
    slope = terms = 0.0
    for place, k in enumerate(reflected.order):
        slope += reflected.step[place] * math.copysign(own.thresholds[k], own.values[k])
        terms += abs(reflected.step[place]) * own.thresholds[k]
    return slope if abs(slope) > _FLAT * terms else 0.0


@inner(reorder=True, inline=True)
def _set_newton_step(own: Coefficients, reflected: Reflected, rank: int) -> None:
    """Solve RᵀR step = Rᵀ residual − g. R is the triangle, and g is half the gradient of the lasso
    and of any ridge that the rows lack."""
    rows, step, values = reflected.rows, reflected.step, reflected.work
    size = len(step)
    for place, k in enumerate(reflected.order):
        value = values[place] = own.values[k]
        gradient = math.copysign(own.thresholds[k], value)
        gradient += (own.ridge[k] - reflected.ridge[k]) * value
        step[place] = gradient if place < rank else 0.0
    forward_substitute(rows, step[:rank], 0)
    for i in range(rank):
        residual = rows[i, size]
        for place in range(size):
            residual -= rows[i, place] * values[place]
        step[i] = residual - step[i]
    back_substitute(rows, step[:rank])


@inner(reorder=True, inline=True)
def _set_step(own: Coefficients, reflected: Reflected) -> float:
    """Bring the free columns into the triangle, and set the step to their joint minimum. Gives the
    multiple of the step that may be taken: 1, or ±∞ where columns depend on each other."""
    rows, rank = reflected.rows, 0
    for place in range(len(reflected.order)):
        k = reflected.order[place]
        if not is_free(own, k):
            continue
        if place == rank < reflected.rank[0]:  # The triangle stands from the last solve, this far.
            rank += 1
            continue
        below = 0.0
        for i in range(rank + 1, len(rows)):
            below += rows[i, place] ** 2
        length = math.sqrt(below + rows[rank, place] ** 2)
        if not length > _SURELY_INDEPENDENT * own.rounding[k]:
            is_dependent = not length > _set_null_step(own, reflected, rank, place)
            if is_dependent:
                # Such columns trade places at no cost to the fit, for as long as the lasso falls.
                slope = _lasso_slope(own, reflected)
                if slope:
                    return -math.copysign(math.inf, slope)
                continue
        if place != rank:
            _swap_columns(reflected, rank, place)
        if below:
            _reflect(rows, rank, length, reflected.work)
        rank += 1
        reflected.rank[0] = rank
    _set_newton_step(own, reflected, rank)
    return 1.0


@inner(inline=True)
def _take_step(own: Coefficients, reflected: Reflected, multiple: float) -> bool:
    """Go up to this multiple of the step. Gives whether zero or a bound blocked a coefficient."""
    sign, length = math.copysign(1.0, multiple), abs(multiple)
    blocked, blocked_at = -1, 0.0
    for place, k in enumerate(reflected.order):
        value, step = own.values[k], sign * reflected.step[place]
        ahead = own.upper[k] if step > 0 else own.lower[k]
        if own.thresholds[k] > 0 and value * step < 0 and ahead * value <= 0:
            ahead = 0.0
        if step and (ahead - value) / step < length:
            length, blocked, blocked_at = (ahead - value) / step, k, ahead
    if length < math.inf:
        for place, k in enumerate(reflected.order):
            moved = own.values[k] + sign * length * reflected.step[place]
            own.values[k] = min(max(moved, own.lower[k]), own.upper[k])
    if blocked >= 0:
        own.values[blocked] = blocked_at
    return blocked >= 0


@inner(inline=True)
def solve_free(own: Coefficients, reflected: Reflected, halt: Flags) -> bool:
    """Move the free coefficients to their joint minimum. Gives False if it was halted first."""
    while not halt[0]:
        if not _take_step(own, reflected, _set_step(own, reflected)):
            return True
    return False
