"""The joint minimum of the coefficients that are neither zero nor on a bound.

While their signs stay the same, the lasso is linear in them, so one least-squares solve finds it.
The step stops where a coefficient first meets zero or a bound, which joins the active set, and the
rest are solved for again, as in Lawson and Hanson's NNLS.

The free columns' QR factors are kept from one solve to the next, so only the columns that have
changed sides cost anything. Along an elastic net's path they hold an earlier, larger ridge. Their
steps then fall short, and are made up by iteration, for as long as that is quicker than factoring
anew.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import inner, write
from fitd.solvers.linalg import updates
from fitd.solvers.linalg.triangles import back_substitute, forward_substitute

#: Columns are padded to a multiple of this length, since whole vectors leave no slow remainder.
VECTOR = 16
#: A column is surely independent of the others if they leave this many times its rounding error.
#: Below that, their own errors count too, magnified by the combination that cancels it.
_SURELY_INDEPENDENT = 1e9
#: The lasso is flat along a direction if its slope is below this share of its terms: about √ε.
_FLAT = 1e-8
#: A step is made up until a part gains this share of the squared residuals. It then moves the fit
#: by 1e-9 of their length.
_ARRIVED = 1e-18
#: Factoring anew is quicker than making up steps in more than one part for so many columns.
_COLUMNS_A_PART = 16
#: The places in `FreeColumns.counts`: how many columns are factored, how many are free, and how
#: many rows are in use.
_RANK, _FREE, _ROWS = range(3)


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


class System(NamedTuple):
    """The design, as (coefficients, rows); the target; and the residual at the present values."""

    columns: Floats
    target: Floats
    residual: Floats


class FreeColumns(NamedTuple):
    """The QR factors of the free columns. Below the design's rows, each has one for its ridge."""

    #: The vector after those in use is working space.
    basis: Floats
    triangle: Floats
    #: The free coefficients. Those whose columns are factored come first, in the triangle's order.
    order: Ints
    #: By place in that order.
    step: Floats
    last_part: Floats
    work: Floats
    #: By coefficient: whether its column is factored; with what ridge; and the row of that ridge,
    #: or 0 if it has none.
    is_factored: Flags
    ridge: Floats
    ridge_rows: Ints
    counts: Ints


@inner(allocates=True)
def new_free_columns(rows: int, size: int, ridges: int) -> FreeColumns:
    """There is room for all the columns, but memory is touched only as it is needed."""
    most = min(size, rows + ridges) + 1
    free = FreeColumns(
        basis=np.empty((most, rows + ridges + VECTOR)),
        triangle=np.empty((most, most)),
        order=np.empty(size, np.int64),
        step=np.empty(size),
        last_part=np.empty(size),
        work=np.empty(size),
        is_factored=np.empty(size, np.bool_),
        ridge=np.empty(size),
        ridge_rows=np.empty(size, np.int64),
        counts=np.empty(3, np.int64),
    )
    _clear(free, rows)
    return free


@inner()
def _clear(free: FreeColumns, rows: int) -> None:
    for k in range(len(free.order)):
        free.is_factored[k], free.ridge_rows[k] = False, 0
    free.counts[_RANK], free.counts[_FREE], free.counts[_ROWS] = 0, 0, rows


@inner(inline=True)
def is_free(own: Coefficients, k: int) -> bool:
    value = own.values[k]
    return (value != 0 or own.thresholds[k] == 0) and own.lower[k] < value < own.upper[k]


@inner(reorder=True)
def renew_residual(system: System, own: Coefficients) -> None:
    columns, target, residual = system
    for i in range(len(target)):
        residual[i] = target[i]
    for k in range(len(columns)):
        value = own.values[k]
        if value:
            for i in range(len(target)):
                residual[i] -= value * columns[k, i]


@inner(inline=True)
def _height(free: FreeColumns) -> int:
    return int(free.counts[_ROWS] + VECTOR - 1) // VECTOR * VECTOR


@inner()
def _list_free(own: Coefficients, free: FreeColumns) -> None:
    """Take the columns that are no longer free out of the factors, and list those that are."""
    order, rank = free.order, free.counts[_RANK]
    for place in range(rank - 1, -1, -1):
        if not is_free(own, order[place]):
            updates.remove_column(free.basis[:rank], free.triangle, _height(free), place)
            free.is_factored[order[place]] = False
            rank -= 1
            for later in range(place, rank):
                order[later] = order[later + 1]
    count = rank
    for k in range(len(order)):
        if is_free(own, k) and not free.is_factored[k]:
            order[count] = k
            count += 1
    free.counts[_RANK], free.counts[_FREE] = rank, count


@inner(inline=True)
def _lay_out(values: Floats, vector: Floats) -> None:
    """Copy them, with zeros in the ridges' rows."""
    for i in range(len(values)):
        vector[i] = values[i]
    below = vector[len(values) :]
    for i in range(len(below)):
        below[i] = 0.0


@inner(inline=True)
def _give_ridge_row(free: FreeColumns, k: int) -> None:
    before = _height(free)
    free.ridge_rows[k] = free.counts[_ROWS]
    free.counts[_ROWS] += 1
    if _height(free) > before:
        for place in range(free.counts[_RANK]):
            for i in range(VECTOR):
                free.basis[place, before + i] = 0.0


@inner(reorder=True, inline=True)
def _set_null_step(own: Coefficients, free: FreeColumns, place: int) -> float:
    """Set the step that raises the coefficient in this place by 1, and offsets it as well as the
    factored ones can. `work` has its column's overlaps with the basis. Gives the rounding error of
    that combination of columns."""
    rank, step = free.counts[_RANK], free.step[: free.counts[_FREE]]
    for j in range(len(step)):
        step[j] = -free.work[j] if j < rank else j == place
    back_substitute(free.triangle, step[:rank])
    rounding = 0.0
    for j in range(len(step)):
        rounding += abs(step[j]) * own.rounding[free.order[j]]
    return rounding


@inner(reorder=True, inline=True)
def _add_column(columns: Floats, own: Coefficients, free: FreeColumns, place: int) -> bool:
    """Factor the column in this place of the order. If it depends on those that are factored, this
    gives False, and sets the step along which they cancel."""
    k, rank = free.order[place], free.counts[_RANK]
    if own.ridge[k] and not free.ridge_rows[k]:
        _give_ridge_row(free, k)
    column = free.basis[rank, : _height(free)]
    _lay_out(columns[k], column)
    column[free.ridge_rows[k]] += math.sqrt(own.ridge[k])
    length = updates.orthogonalise(free.basis[:rank], column, free.work)
    has_room = rank + 1 < len(free.basis)
    if not (has_room and length > _SURELY_INDEPENDENT * own.rounding[k]):
        rounding = _set_null_step(own, free, place)
        if not (has_room and length > rounding):
            return False
    by_length = 1 / length
    for i in range(len(column)):
        column[i] *= by_length
    for i in range(rank):
        free.triangle[i, rank] = free.work[i]
    free.triangle[rank, rank] = length
    free.order[place], free.order[rank] = free.order[rank], k
    free.is_factored[k], free.ridge[k], free.counts[_RANK] = True, own.ridge[k], rank + 1
    return True


@inner(reorder=True, inline=True)
def _lasso_slope(own: Coefficients, free: FreeColumns) -> float:
    """Half the lasso's slope along the step, or zero if it is flat."""
    slope = terms = 0.0
    for place in range(free.counts[_FREE]):
        k = free.order[place]
        slope += free.step[place] * math.copysign(own.thresholds[k], own.values[k])
        terms += abs(free.step[place]) * own.thresholds[k]
    return slope if abs(slope) > _FLAT * terms else 0.0


@inner(reorder=True, inline=True)
def _set_newton_step(residual: Floats, own: Coefficients, free: FreeColumns) -> None:
    """Solve R step = Qᵀ residual − R⁻ᵀ g, where g is half the lasso's gradient. That right side is
    left in `work`."""
    rank, step = free.counts[_RANK], free.step[: free.counts[_FREE]]
    with_ridges = free.basis[rank, : _height(free)]
    _lay_out(residual, with_ridges)
    for place in range(len(step)):
        k = free.order[place]
        if place < rank and free.ridge[k]:
            with_ridges[free.ridge_rows[k]] = (
                -own.ridge[k] / math.sqrt(free.ridge[k]) * own.values[k]
            )
        step[place] = math.copysign(own.thresholds[k], own.values[k]) if place < rank else 0.0
    forward_substitute(free.triangle, step[:rank], 0)
    updates.set_products(free.basis[:rank], with_ridges, free.work)
    for place in range(rank):
        step[place] = free.work[place] = free.work[place] - step[place]
    back_substitute(free.triangle, step[:rank])


@inner(reorder=True, inline=True)
def _make_up_step(residual: Floats, own: Coefficients, free: FreeColumns) -> bool:
    """Lengthen the step, and `work`, by what too large a ridge in the factors has cost it. Each
    part solves RᵀR part = excess ridge · last part. Gives False if they shrink too slowly."""
    rank, staleness = free.counts[_RANK], 1.0
    order, part = free.order[:rank], free.last_part[:rank]
    for place, k in enumerate(order):
        part[place] = free.step[place]
        if free.ridge[k] != own.ridge[k]:
            is_larger = free.ridge[k] > own.ridge[k]
            staleness = max(staleness, free.ridge[k] / own.ridge[k] if is_larger else math.inf)
    if not 1 < staleness < math.inf:
        return staleness == 1
    # A ridge that is so many times too large can hide that many times the gain.
    least = _ARRIVED * updates.square_of(residual) / staleness
    gain = updates.square_of(free.work[:rank])
    slowest = _ARRIVED ** (_COLUMNS_A_PART / rank)
    while gain > least:
        for place, k in enumerate(order):
            part[place] *= free.ridge[k] - own.ridge[k]
        forward_substitute(free.triangle, part, 0)
        last_gain, gain = gain, updates.square_of(part)
        if not gain < slowest * last_gain:
            return False
        for place in range(rank):
            free.work[place] += part[place]
        back_substitute(free.triangle, part)
        for place in range(rank):
            free.step[place] += part[place]
    return True


@inner(reorder=True)
def _set_step(system: System, own: Coefficients, free: FreeColumns) -> float:
    """Factor the free columns, and set the step to their joint minimum. Gives the multiple of the
    step that may be taken: 1, or ±∞ where columns depend on each other."""
    while True:
        _list_free(own, free)
        for place in range(free.counts[_RANK], free.counts[_FREE]):
            # Dependent columns trade places at no cost to the fit, for as long as the lasso falls.
            if not _add_column(system.columns, own, free, place):
                slope = _lasso_slope(own, free)
                if slope:
                    return -math.copysign(math.inf, slope)
        _set_newton_step(system.residual, own, free)
        if _make_up_step(system.residual, own, free):
            return 1.0
        _clear(free, len(system.residual))


@inner(inline=True)
def _take_step(own: Coefficients, free: FreeColumns, multiple: float) -> bool:
    """Go up to this multiple of the step. Gives whether zero or a bound blocked a coefficient."""
    sign, length = math.copysign(1.0, multiple), abs(multiple)
    order, blocked, blocked_at = free.order[: free.counts[_FREE]], -1, 0.0
    for place, k in enumerate(order):
        value, step = own.values[k], sign * free.step[place]
        ahead = own.upper[k] if step > 0 else own.lower[k]
        if own.thresholds[k] > 0 and value * step < 0 and ahead * value <= 0:
            ahead = 0.0
        if step and (ahead - value) / step < length:
            length, blocked, blocked_at = (ahead - value) / step, k, ahead
    if length < math.inf:
        for place, k in enumerate(order):
            moved = own.values[k] + sign * length * free.step[place]
            own.values[k] = min(max(moved, own.lower[k]), own.upper[k])
    if blocked >= 0:
        own.values[blocked] = blocked_at
    return blocked >= 0


@inner(reorder=True)
def solve_free(system: System, own: Coefficients, free: FreeColumns, halt: Flags) -> bool:
    """Move the free coefficients to their joint minimum. Gives False if it was halted first.

    The residual there comes from the factors. One from the coefficients would have their rounding
    along the free columns, which can swamp the slope of a column that nearly depends on those.
    """
    residual = system.residual
    while not halt[0]:
        renew_residual(system, own)
        if not _take_step(own, free, _set_step(system, own, free)):
            for place in range(free.counts[_RANK]):
                vector, share = free.basis[place], free.work[place]
                for i in range(len(residual)):
                    residual[i] -= share * vector[i]
            return True
    return False
