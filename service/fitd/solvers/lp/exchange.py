"""The exchange method: the simplex method with long steps, after Barrodale and Roberts (1973).

The minimum is at a vertex, where as many rows have no residual as there are parameters. Each
iteration releases one row of this reference, goes to the lowest point on that edge, and takes in
the row that it meets there. The first reference is artificial: it pins each parameter to its start.
"""

import contextlib

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import INT, inner, kernel, read, write
from fitd.solvers.lp.piecewise import Piecewise
from fitd.solvers.solution import Control, Solution, Stop


def _nudges(count: int) -> Floats:
    """Ties would stall the method, so they are broken by these shares of a typical residual."""
    return np.random.default_rng(0).uniform(-1.5e-11, 1.5e-11, count)


_NUDGES = _nudges(4_096)


@inner()
def _lowest_point(lengths: Floats, turns: Floats, rows: Ints, count: int, slope: float) -> int:
    """The position of the kink at which a falling slope turns upward: a weighted quickselect."""
    low, high, found = 0, count, -1
    while low < high:
        pivot, front = lengths[(low + high) // 2], low
        nearer = level = 0.0
        for i in range(low, high):
            length, turn, row = lengths[i], turns[i], rows[i]
            # Swapping always, and moving on only for nearer kinks, leaves no branch to mispredict.
            lengths[i], turns[i], rows[i] = lengths[front], turns[front], rows[front]
            lengths[front], turns[front], rows[front] = length, turn, row
            nearer += turn * (length < pivot)
            front += length < pivot
        if front > low and slope + nearer >= 0:
            high = front
            continue
        slope, low = slope + nearer, front
        for i in range(front, high):
            if lengths[i] == pivot:
                level += turns[i]
                lengths[i], lengths[low] = lengths[low], lengths[i]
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
    blur: float,
    reference: Ints,
    above: Floats,
    below: Floats,
    flat: Flags,
) -> tuple[int, float, float]:
    """Which row to release, in which direction, and the slope there. The row is −1 at a minimum."""
    chosen, direction, slope, steepest = -1, 0.0, 0.0, 0.0
    for k in range(len(edges)):
        along = square = doubt = 0.0
        for j in range(len(edges)):
            along += gradient[j] * edges[k, j]
            square += edges[k, j] ** 2
            doubt += blur * abs(edges[k, j])
        row = reference[k]
        falls = (0.0 if row < 0 else above[row] if along > 0 else below[row]) - abs(along)
        if falls < -doubt and falls**2 > steepest * square and not flat[k]:
            chosen, direction, slope, steepest = k, -np.sign(along), falls, falls**2 / square
    return chosen, direction, slope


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
    """Exchange until the minimum, or until `falls` is full of each step's fall. Gives the count."""
    size, count = columns.shape
    pulls, rates = np.empty(count), np.empty(count)
    lengths, turns, rows = np.empty(count), np.empty(count), np.empty(count, np.int64)
    gradient = np.empty(size)
    flat, step = np.zeros(size, np.bool_), 0
    while step < len(falls):
        for i in range(count):
            pulls[i] = above[i] if residual[i] > 0 else -below[i]
        for row in reference:
            if row >= 0:
                pulls[row] = residual[row] = 0.0
        blur = 0.0
        for k in range(size):
            column, total, magnitude = columns[k], linear[k], abs(linear[k])
            for i in range(count):
                total -= pulls[i] * column[i]
                magnitude += abs(pulls[i] * column[i])
            gradient[k], blur = total, max(blur, 1e-13 * magnitude)
        released, direction, slope = _steepest_edge(
            edges, gradient, blur, reference, above, below, flat
        )
        if released < 0:
            return step

        for i in range(count):
            rates[i] = 0.0
        rounding = 0.0
        for k in range(size):
            column, share = columns[k], direction * edges[released, k]
            rounding += 1e-13 * abs(share)
            for i in range(count):
                rates[i] += share * column[i]
        for row in reference:
            if row >= 0:
                rates[row] = -0.0
        kinks = 0
        for i in range(count):
            lengths[kinks], rows[kinks] = residual[i] / rates[i], i
            turns[kinks] = (above[i] + below[i]) * abs(rates[i]) * (abs(rates[i]) > rounding)
            kinks += ((residual[i] > 0) == (rates[i] > 0)) & (turns[kinks] > 0)
        place = _lowest_point(lengths, turns, rows, kinks, slope)
        if place < 0:  # The columns are dependent, and this edge moves no row.
            flat[released] = True
            continue
        length, entering = lengths[place], rows[place]
        falls[step] = -slope * length
        for i in range(place):
            falls[step] -= turns[i] * (length - lengths[i])
        for i in range(count):
            residual[i] -= length * rates[i]
        if reference[released] >= 0:
            residual[reference[released]] = -direction * (length + 1e-300)
        reference[released], step = entering, step + 1

        leaving = edges[released]
        for j in range(size):
            leaving[j] *= direction / rates[entering]
        for k in range(size):
            flat[k] = False
            if k != released:
                overlap = 0.0
                for j in range(size):
                    overlap += edges[k, j] * columns[j, entering]
                for j in range(size):
                    edges[k, j] -= overlap * leaving[j]
    return step


def _nearest_vertex(columns: Floats, residual: Floats) -> tuple[Ints, Floats] | None:
    """The reference of the smallest residuals, and its edges, if those rows are independent."""
    reference = np.abs(residual).argsort()[: len(columns)].astype(np.int64)
    with contextlib.suppress(np.linalg.LinAlgError):
        edges = np.linalg.inv(columns[:, reference]).astype(float)
        if np.abs(edges).max() * np.abs(columns[:, reference]).max() < 1e6:
            return reference, edges
    return None


def solve_exchange(
    problem: Piecewise, start: Floats, control: Control, near: bool = False
) -> Solution:
    """Find a minimising vertex exactly. The problem must have no ridge. `near` says that the start
    is all but a vertex."""
    columns, target = np.ascontiguousarray(problem.columns), problem.target
    size, count = columns.shape
    typical = typical_size(target) + np.abs(start).max() or np.abs(target).mean() or 1e-100
    nudges = _NUDGES[:count] if count <= len(_NUDGES) else _nudges(count)
    nudged = target + (typical + 0.01 * np.abs(target)) * nudges
    nearest = _nearest_vertex(columns, target - start @ columns) if near else None
    reference, edges = nearest or (np.full(size, -1), np.eye(size))

    def vertex(of: Floats) -> Floats:
        return np.where(reference < 0, start, of[reference]) @ edges

    iterations, limit, history = 0, 1_000 + 200 * size, list[float]()
    optimal = False
    while not (stop := control.interruption(iterations, limit)):
        # Rounding builds up in the updates, so each bout starts from a fresh inverse.
        bout = min(
            max(1, 10**8 // (size * count)), 10 * size, control.iterations_or(limit) - iterations
        )
        falls, params = np.empty(bout), vertex(nudged)
        residual = nudged - params @ columns
        done = _exchange(
            columns, problem.above, problem.below, problem.linear, residual, edges, reference, falls
        )
        iterations, was_optimal, optimal = iterations + done, optimal, done < bout
        if control.keep_history:
            history += list(problem.objective(params) - np.cumsum(falls[:done]))
        if done:
            edges = np.linalg.inv(np.where(reference < 0, np.eye(size), columns[:, reference]))
        # After an optimum, a fresh start can only trade rows that tie.
        if not done or (optimal and was_optimal):
            stop = Stop.CONVERGED
            break
    return Solution(vertex(target), stop, iterations, history)
