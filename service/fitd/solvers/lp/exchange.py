"""The exchange method: the simplex method with long steps, after Barrodale and Roberts (1973).

It minimises a `Piecewise` problem that has no ridge.

The minimum is at a vertex, where as many rows have no residual as there are parameters. Each
iteration releases one row of this reference, goes to the lowest point on that edge, and takes in
the row that it meets there. The first reference is artificial: it pins each parameter to its start.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.jit import INT, check_shapes, inner, kernel, read, write
from fitd.solvers.lp.piecewise import TIE, Piecewise
from fitd.solvers.solution import Control, Solution, Stop

#: The relative error of a sum over the rows: some hundreds of ε.
_SUM_ROUNDING = 1e-13
#: A large target's nudge grows by this share of it, so that rounding does not swallow the nudge.
_OWN_SHARE = 0.01
#: The size that stands in for a typical residual when the targets and the start are all zero.
_LEAST_TYPICAL = 1e-100
#: A first reference that is worse conditioned than this would lose the nudges in rounding.
_MAX_START_CONDITION = 1e6
#: Undoing the nudges moves a well-conditioned vertex by much less than this many typical residuals.
_FAR_FROM_NUDGED = 1e4 * TIE
#: The limit on exchanges is the first number, plus the second for each parameter. It only ends
#: cycling, since a few for each parameter are usual.
_BASE_LIMIT, _LIMIT_A_PARAMETER = 1_000, 200
#: A bout of exchanges ends after so many for each parameter, since rounding builds up in the
#: updates; or once it has read so many values, so that the deadline is looked at.
_BOUT_A_PARAMETER, _BOUT_VALUES = 10, 10**8


def _nudges(count: int) -> Floats:
    """Ties would stall the method, so they are broken by these shares of a typical residual."""
    return np.random.default_rng(0).uniform(-1.5 * TIE, 1.5 * TIE, count)


_NUDGES = _nudges(4_096)


class _Kinks(NamedTuple):
    """The points along an edge at which a row's residual changes sign."""

    #: How far along each is, how much it adds to the slope, and its row.
    distances: Floats
    turns: Floats
    rows: Ints


@inner(reorder=True, inline=True)
def _set_gradient(columns: Floats, linear: Floats, row_slopes: Floats, gradient: Floats) -> float:
    """Gives the rounding error of the gradient's entries."""
    rounding = 0.0
    for k in range(len(columns)):
        column, total, magnitude = columns[k], linear[k], abs(linear[k])
        for i in range(len(row_slopes)):
            total -= row_slopes[i] * column[i]
            magnitude += abs(row_slopes[i] * column[i])
        gradient[k] = total
        rounding = max(rounding, _SUM_ROUNDING * magnitude)
    return rounding


@inner(reorder=True, inline=True)
def _set_rates(
    columns: Floats, edge: Floats, direction: float, reference: Ints, rates: Floats
) -> float:
    """How fast each row's fitted value rises along the edge. Gives the rates' rounding error."""
    for i in range(len(rates)):
        rates[i] = 0.0
    rounding = 0.0
    for k in range(len(columns)):
        column, share = columns[k], direction * edge[k]
        rounding += _SUM_ROUNDING * abs(share)
        for i in range(len(rates)):
            rates[i] += share * column[i]
    for row in reference:
        if row >= 0:
            rates[row] = -0.0
    return rounding


@inner(reorder=True, inline=True)
def _find_kinks(
    residual: Floats, rates: Floats, rounding: float, above: Floats, below: Floats, kinks: _Kinks
) -> int:
    """Gives their number. Every row is written, and only a kink is kept, which needs no branch."""
    distances, turns, rows = kinks
    count = 0
    for i in range(len(residual)):
        distances[count], rows[count] = residual[i] / rates[i], i
        turns[count] = (above[i] + below[i]) * abs(rates[i]) * (abs(rates[i]) > rounding)
        count += ((residual[i] > 0) == (rates[i] > 0)) & (turns[count] > 0)
    return count


@inner()
def _lowest_point(kinks: _Kinks, count: int, slope: float) -> int:
    """The position of the kink at which a falling slope turns upward, or −1 if there are none. It
    is a weighted quickselect, which leaves the nearer kinks in front of that one."""
    distances, turns, rows = kinks
    low, high, found = 0, count, -1
    while low < high:
        pivot, front = distances[(low + high) // 2], low
        nearer = level = 0.0
        for i in range(low, high):
            distance, turn, row = distances[i], turns[i], rows[i]
            # Swapping always, and moving on only for nearer kinks, leaves no branch to mispredict.
            distances[i], turns[i], rows[i] = distances[front], turns[front], rows[front]
            distances[front], turns[front], rows[front] = distance, turn, row
            nearer += turn * (distance < pivot)
            front += distance < pivot
        if front > low and slope + nearer >= 0:
            high = front
            continue
        slope, low = slope + nearer, front
        for i in range(front, high):
            if not distances[i] > pivot:  # Unlike ==, this takes in a NaN, so that the loop ends.
                level += turns[i]
                distances[i], distances[low] = distances[low], distances[i]
                turns[i], turns[low] = turns[low], turns[i]
                rows[i], rows[low] = rows[low], rows[i]
                low += 1
        slope, found = slope + level, low - 1
        if slope >= 0:
            break
    return found


@inner(reorder=True)
def _steepest_edge(
    edges: Floats,
    gradient: Floats,
    rounding: float,
    reference: Ints,
    above: Floats,
    below: Floats,
    flat: Flags,
) -> tuple[int, float, float]:
    """The place in the reference to release, in which direction, and the objective's slope that
    way. The place is −1 at a minimum."""
    chosen, direction, chosen_slope, steepest = -1, 0.0, 0.0, 0.0
    for k in range(len(edges)):
        along = square = error = 0.0
        for j in range(len(edges)):
            along += gradient[j] * edges[k, j]
            square += edges[k, j] ** 2
            error += rounding * abs(edges[k, j])
        row = reference[k]
        own_cost = 0.0 if row < 0 else above[row] if along > 0 else below[row]
        slope = own_cost - abs(along)
        if slope < -error and slope**2 > steepest * square and not flat[k]:
            chosen, direction, chosen_slope = k, -np.sign(along), slope
            steepest = slope**2 / square
    return chosen, direction, chosen_slope


@inner(reorder=True, inline=True)
def _pivot(edges: Floats, released: int, columns: Floats, entering: int, scale: float) -> None:
    """Update the inverse of the reference's rows, for the one that has entered."""
    leaving, size = edges[released], len(edges)
    for j in range(size):
        leaving[j] *= scale
    for k in range(size):
        if k != released:
            overlap = 0.0
            for j in range(size):
                overlap += edges[k, j] * columns[j, entering]
            for j in range(size):
                edges[k, j] -= overlap * leaving[j]


@kernel(
    read(2), read(1), read(1), read(1), write(1), write(2), write(1, INT), write(1), reorder=True
)
def _exchange(
    columns: Floats,
    above: Floats,
    below: Floats,
    linear: Floats,
    residual: Floats,
    edges: Floats,
    reference: Ints,
    falls: Floats,
) -> int:
    """Exchange until the minimum, or until `falls` is full of each step's fall. Gives the count.

    `reference` holds row numbers, or −1 for a pinned parameter. `edges[k]` is the change in the
    params that raises the fit at `reference[k]` by 1, and leaves it at the others.
    """
    size, count = columns.shape
    check_shapes(len(above) == len(below) == len(residual) == count and len(linear) == size)
    row_slopes, rates, gradient = np.empty(count), np.empty(count), np.empty(size)
    kinks = _Kinks(np.empty(count), np.empty(count), np.empty(count, np.int64))
    flat, step = np.zeros(size, np.bool_), 0
    while step < len(falls):
        for i in range(count):
            row_slopes[i] = above[i] if residual[i] > 0 else -below[i]
        for row in reference:
            if row >= 0:
                row_slopes[row] = residual[row] = 0.0
        rounding = _set_gradient(columns, linear, row_slopes, gradient)
        released, direction, slope = _steepest_edge(
            edges, gradient, rounding, reference, above, below, flat
        )
        if released < 0:
            return step

        rounding = _set_rates(columns, edges[released], direction, reference, rates)
        kink_count = _find_kinks(residual, rates, rounding, above, below, kinks)
        place = _lowest_point(kinks, kink_count, slope)
        if place < 0:  # The columns are dependent, and this edge moves no row.
            flat[released] = True
            continue
        distance, entering = kinks.distances[place], kinks.rows[place]
        falls[step] = -slope * distance
        for i in range(place):
            falls[step] -= kinks.turns[i] * (distance - kinks.distances[i])

        for i in range(count):
            residual[i] -= distance * rates[i]
        if reference[released] >= 0:  # Even a step of zero must leave that row on the right side.
            residual[reference[released]] = -direction * (distance + TINY)
        reference[released] = entering
        _pivot(edges, released, columns, entering, direction / rates[entering])
        for k in range(size):
            flat[k] = False
        step += 1
    return step


def _nearest_vertex(columns: Floats, residual: Floats) -> tuple[Ints, Floats] | None:
    """The reference of the smallest residuals, and its edges, if those rows are independent."""
    reference = np.abs(residual).argsort()[: len(columns)].astype(np.int64)
    with contextlib.suppress(np.linalg.LinAlgError):
        edges = np.linalg.inv(columns[:, reference]).astype(float)
        if np.abs(edges).max() * np.abs(columns[:, reference]).max() < _MAX_START_CONDITION:
            return reference, edges
    return None


def solve_exchange(
    problem: Piecewise, start: Floats, control: Control, near: bool = False
) -> Solution:
    """Find a minimising vertex exactly. The problem must have no ridge. `near` says that the start
    is all but a vertex."""
    columns, target = np.ascontiguousarray(problem.columns), problem.target
    size, count = columns.shape
    typical = typical_size(target) + np.abs(start).max() or np.abs(target).mean() or _LEAST_TYPICAL
    nudges = _NUDGES[:count] if count <= len(_NUDGES) else _nudges(count)
    nudged = target + (typical + _OWN_SHARE * np.abs(target)) * nudges
    nearest = _nearest_vertex(columns, target - start @ columns) if near else None
    reference, edges = nearest or (np.full(size, -1), np.eye(size))

    def vertex(of: Floats) -> Floats:
        return np.where(reference < 0, start, of[reference]) @ edges

    limit = _BASE_LIMIT + _LIMIT_A_PARAMETER * size
    longest_bout = min(max(1, _BOUT_VALUES // (size * count)), _BOUT_A_PARAMETER * size)
    iterations, history, optimal = 0, list[float](), False
    while not (stop := control.interruption(iterations, limit)):
        bout = min(longest_bout, control.iterations_or(limit) - iterations)
        falls, params = np.empty(bout), vertex(nudged)
        residual = nudged - params @ columns
        done = _exchange(
            columns, problem.above, problem.below, problem.linear, residual, edges, reference, falls
        )
        iterations += done
        was_optimal, optimal = optimal, done < bout
        if control.keep_history:
            history += list(problem.objective(params) - np.cumsum(falls[:done]))
        if done:  # Each bout starts from a fresh inverse.
            edges = np.linalg.inv(np.where(reference < 0, np.eye(size), columns[:, reference]))
        # After an optimum, a fresh start can only trade rows that tie.
        if not done or (optimal and was_optimal):
            stop = Stop.CONVERGED
            break
    params, nudged_params = vertex(target), vertex(nudged)
    # Where the reference's rows are nearly parallel, undoing the nudges can lead far uphill.
    if np.abs(params - nudged_params).max() > _FAR_FROM_NUDGED * typical:
        params = min(params, nudged_params, key=problem.objective)
    return Solution(params, stop, iterations, history)
