"""Patterns that weighted residuals show along an axis, which is a column or the fitted values.

`order` lists the rows by their `places` on the axis. Rows at one place are replicates, and their
order among themselves counts nowhere. All of this is compiled into the kernel of `measures.py`.
"""

import math

from fitd.inference.checks.projection import EXACT_ROW, dot, extend, log_f_tail
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.jit import inner

#: An axis whose median lies within this share of its range from one end, as that of doses does, is
#: spread out by ranks. Its polynomials would otherwise see only the few largest values.
_LOPSIDED = 0.15
#: Neighbours must share this much of the variance, as they do where Durbin and Watson's d is below
#: 1.5. Standard errors are then a quarter too small.
LEAST_CORRELATION = 0.25
#: A missed bend must hold this share of the squares.
LEAST_BEND = 0.2
#: The scatter in the outer thirds of an axis must differ by this factor.
LEAST_SPREAD = 1.5


@inner()
def is_monotone(places: Floats, order: Ints) -> bool:
    rises = falls = False
    for k in range(1, len(order)):
        rises |= places[order[k]] > places[order[k - 1]]
        falls |= places[order[k]] < places[order[k - 1]]
    return not (rises and falls)


@inner()
def fill_ranks(places: Floats, order: Ints, ranks: Floats) -> int:
    """Each row's rank, from −1 to 1, which ties share. Gives the number of places."""
    rows, first, count, step = len(order), 0, 0, 1 / len(order)
    for last in range(1, rows + 1):
        if last == rows or places[order[last]] != places[order[first]]:
            for k in range(first, last):
                ranks[order[k]] = (first + last) * step - 1
            first, count = last, count + 1
    return count


@inner()
def _count_places(places: Floats, order: Ints, most: int) -> int:
    count = 1
    for k in range(1, len(order)):
        if count == most:
            break
        count += places[order[k]] != places[order[k - 1]]
    return count


@inner()
def bend(
    places: Floats,
    order: Ints,
    ranks: Floats,
    roots: Floats,
    basis: Floats,
    size: int,
    work: Floats,
    halt: Flags,
) -> int:
    """Extend the basis by the first two polynomials of the axis that the model lacks, if it can.
    Gives how many it added. `roots` are those of the weights."""
    rows = len(order)
    low, high = places[order[0]], places[order[rows - 1]]
    by_ranks = not _LOPSIDED < (places[order[rows // 2]] - low) / (high - low) < 1 - _LOPSIDED
    stretch = 2 / (high - low)
    u, previous, term = work[0], work[1], work[2]
    for i in range(rows):
        u[i] = ranks[i] if by_ranks else (places[i] - low) * stretch - 1
        previous[i], term[i] = roots[i] * u[i], roots[i]
    extended = size
    # On an axis with few places, as a 0/1 column is, higher polynomials only repeat the lower.
    for _ in range(_count_places(places, order, size + 2)):
        for i in range(rows):  # Chebyshev's recurrence.
            basis[extended, i] = term[i]
            previous[i], term[i] = term[i], 2 * u[i] * term[i] - previous[i]
        extended = extend(basis, extended)
        if extended == size + 2 or halt[0]:
            break
    return extended - size


@inner()
def bend_evidence(
    directions: Floats, residuals: Floats, spare: float, inflation: float, is_uneven: bool
) -> tuple[float, float]:
    """The log p-value of the F test of the first direction, or of both, and the share of the
    squares that they remove.

    Correlated noise gives a smooth direction `inflation` times the usual variance. Where the
    scatter `is_uneven`, a direction's variance is taken from the rows that it weighs.
    """
    squares, removed, log_p, share = dot(residuals, residuals), 0.0, 0.0, 0.0
    for k in range(len(directions)):
        direction = directions[k]
        overlap = dot(direction, residuals)
        removed += overlap**2
        left, spare_left = max(squares - removed, TINY), spare - k - 1
        if is_uneven:
            local = 0.0
            for i in range(len(residuals)):
                local += (direction[i] * (residuals[i] - overlap * direction[i])) ** 2
            inflation = max(inflation, local * len(residuals) / (squares - overlap**2))
        own = log_f_tail(left / (left + removed / inflation), k + 1, spare_left / inflation)
        if removed > LEAST_BEND * squares and own < log_p:
            log_p, share = own, removed / squares
    return log_p, share


@inner()
def pool(order: Ints, ranks: Floats, roots: Floats, values: Floats, pooled: Floats) -> int:
    """One value for each place, in order: Σ √w v / √Σ w, which has the variance of a single row.
    Gives the number of places."""
    rows, count, total, weight = len(order), 0, 0.0, 0.0
    for k in range(rows):
        row = order[k]
        total += roots[row] * values[row]
        weight += roots[row] ** 2
        if k + 1 == rows or ranks[order[k + 1]] != ranks[row]:
            pooled[count] = total / math.sqrt(weight)
            count, total, weight = count + 1, 0.0, 0.0
    return count


@inner(reorder=True)
def step_product(a: Floats, b: Floats) -> float:
    """Σ Δa Δb, which is aᵀA b for the matrix A of Durbin and Watson."""
    total = 0.0
    for i in range(1, len(a)):
        total += (a[i] - a[i - 1]) * (b[i] - b[i - 1])
    return total


@inner()
def serial_evidence(pooled: Floats, basis: Floats, size: int, count: int, is_uneven: bool) -> float:
    """The log p-value of d = Σ (Δr)² / Σ r², by the normal law with d's exact mean and variance
    (Durbin and Watson, 1950). The residuals and the basis have been pooled to `count` places."""
    series, spare = pooled[:count], count - size
    if spare < 3:
        return 0.0
    # The traces of MA and of (MA)², where M projects the basis out.
    trace, square_trace = 2.0 * (count - 1), 6.0 * count - 8
    for k in range(size):
        own = basis[k, :count]
        trace -= step_product(own, own)
        for i in range(count):
            second_difference = 2 * own[i] - own[max(i - 1, 0)] - own[min(i + 1, count - 1)]
            square_trace -= 2 * second_difference**2
        for j in range(size):
            square_trace += step_product(own, basis[j, :count]) ** 2
    squares = dot(series, series)
    variance = 2 * (spare * square_trace - trace**2) / (spare**2 * (spare + 2.0))
    if is_uneven:
        local = 0.0
        for i in range(1, count):
            local += (series[i] * series[i - 1] / squares) ** 2
        variance *= max(1.0, count * local)
    z = (trace / spare - step_product(series, series) / squares) / math.sqrt(variance)
    return math.log(math.erfc(z / math.sqrt(2.0)) / 2 + TINY) if z > 0 else 0.0


@inner(reorder=True)
def spread_evidence(
    order: Ints, ranks: Floats, sizes: Floats, rest: Floats, spare: float
) -> tuple[float, float]:
    """The log p-value of a trend of the sizes |r| / √(1 − h) along the ranks, and their mean in the
    last third over that in the first."""
    count = rank_sum = rank_squares = size_sum = size_squares = product = 0.0
    low = low_count = high = high_count = 0.0
    third = len(order) // 3
    low_end, high_end = ranks[order[third - 1]], ranks[order[len(order) - third]]
    for i in range(len(order)):
        # Flags are multiplied in, since a loop with branches would not be vectorised.
        counts = rest[i] > EXACT_ROW
        rank, size = ranks[i] * counts, sizes[i] * counts
        count, rank_sum, size_sum = count + counts, rank_sum + rank, size_sum + size
        rank_squares += rank * rank
        size_squares += size * size
        product += rank * size
        is_low, is_high = (rank <= low_end) & (rank < 0), (rank >= high_end) & (rank > 0)
        low, low_count = low + size * is_low, low_count + is_low
        high, high_count = high + size * is_high, high_count + is_high
    ratio = (high / high_count) / (low / low_count)
    if not (ratio > LEAST_SPREAD or ratio < 1 / LEAST_SPREAD):
        return 0.0, 1.0
    explained = (product - rank_sum * size_sum / count) ** 2
    explained /= (rank_squares - rank_sum**2 / count) * (size_squares - size_sum**2 / count)
    return log_f_tail(1 - explained, 1, spare), ratio
