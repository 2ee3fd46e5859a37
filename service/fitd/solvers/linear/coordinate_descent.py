"""Coordinate descent for the lasso and for bounds (Friedman, Hastie and Tibshirani, 2010).

Sweeps find which coefficients are zero or on a bound, but creep when columns are correlated. So
between sweeps the others are solved for at once, as in Lawson and Hanson's NNLS. That takes a copy
of the rows, reflected so that the free columns are a triangle. It is kept from one solve to the
next, so only the columns that have changed sides cost anything.
"""

import math

import numpy as np

from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import BOOL, FLOAT, INT, inner, kernel, read, write
from fitd.solvers.linalg.direct import rank_tolerance
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

_SWEEPS_A_SOLVE, _MAX_SWEEPS = 15, 100_000
_SOLVES_A_COPY = 6
# Rows of the state. `_LASSO` is half the weight, `_BLUR` is a column's rounding error, and
# `_COPIED` is the ridge that the reflected rows hold.
_PARAMS, _LOWER, _UPPER, _SQUARES, _BLUR, _LASSO, _RIDGE, _COPIED, _STEP = range(9)


@inner(inline=True)
def _is_free(state: Floats, k: int) -> bool:
    value = state[_PARAMS, k]
    return state[_LOWER, k] < value < state[_UPPER, k] and (value != 0 or state[_LASSO, k] == 0)


@inner(reorder=True)
def _objective(columns: Floats, target: Floats, state: Floats, residual: Floats) -> float:
    """Also renews the residual."""
    total = 0.0
    for i in range(len(target)):
        residual[i] = target[i]
    for k in range(len(columns)):
        value = state[_PARAMS, k]
        total += (2 * state[_LASSO, k] + state[_RIDGE, k] * abs(value)) * abs(value)
        for i in range(len(target) if value else 0):
            residual[i] -= value * columns[k, i]
    for i in range(len(target)):
        total += residual[i] ** 2
    return total


@inner(reorder=True)
def _sweep(columns: Floats, state: Floats, residual: Floats) -> bool:
    """Gives whether any coefficient changed sides."""
    changed = False
    for k in range(len(columns)):
        old, was_free, pull = state[_PARAMS, k], _is_free(state, k), 0.0
        for i in range(len(residual)):
            pull += columns[k, i] * residual[i]
        pull += state[_SQUARES, k] * old
        excess, curvature = abs(pull) - state[_LASSO, k], state[_SQUARES, k] + state[_RIDGE, k]
        felt = excess > 0 and curvature > state[_BLUR, k] ** 2
        new = math.copysign(excess, pull) / curvature if felt else 0.0
        new = state[_PARAMS, k] = min(max(new, state[_LOWER, k]), state[_UPPER, k])
        if new != old:
            changed |= not (was_free and _is_free(state, k)) or old * new * state[_LASSO, k] < 0
            for i in range(len(residual)):
                residual[i] -= (new - old) * columns[k, i]
    return changed


@inner(reorder=True)
def _reflect(rows: Floats, place: int, k: int, length: float, sums: Floats) -> None:
    """Gather column k's entries from this row down, which have this length, into this row."""
    pivot = -math.copysign(length, rows[place, k])
    rows[place, k] -= pivot
    by_pivot, by_head = 1 / pivot, 1 / rows[place, k]
    for j in range(len(sums)):
        sums[j] = 0.0
    for i in range(place, len(rows)):
        share = rows[i, k] * by_pivot
        for j in range(len(sums) if share else 0):
            sums[j] += share * rows[i, j]
    for i in range(place, len(rows)):
        share = rows[i, k] * by_head
        for j in range(len(sums) if share else 0):
            rows[i, j] += share * sums[j]
        rows[i, k] = 0.0
    rows[place, k] = pivot


@inner(reorder=True)
def _back_substitute(rows: Floats, basis: Ints, rank: int, right: Floats, step: Floats) -> None:
    for k in range(len(step)):
        step[k] = 0.0
    for i in range(rank - 1, -1, -1):
        rest = right[i]
        for k in range(len(step)):
            rest -= rows[i, k] * step[k]
        step[basis[i]] = rest / rows[i, basis[i]]


@inner(reorder=True)
def _direction(rows: Floats, state: Floats, order: Ints, basis: Ints, work: Floats) -> float:
    """Set the step to the free coefficients' joint minimum, and give how far it may be followed."""
    params, step, size, rank = state[_PARAMS], state[_STEP], len(order), 0
    for k in order:
        if not _is_free(state, k):
            continue
        if basis[rank] == k:  # The triangle stands from the last solve, this far.
            rank += 1
            continue
        below = 0.0
        for i in range(rank + 1, len(rows)):
            below += rows[i, k] ** 2
        length = math.sqrt(below + rows[rank, k] ** 2)
        if not length > 1e9 * state[_BLUR, k]:
            for i in range(rank):
                work[i] = -rows[i, k]
            _back_substitute(rows, basis, rank, work, step)
            step[k], blur, slope, most = 1.0, 0.0, 0.0, 0.0
            for j in range(size):
                blur += abs(step[j]) * state[_BLUR, j]
                slope += step[j] * math.copysign(state[_LASSO, j], params[j])
                most += abs(step[j]) * state[_LASSO, j]
            # Dependent columns can trade places at no cost to the fit, until one meets a wall.
            if length <= blur and abs(slope) > 1e-8 * most:
                return -math.copysign(math.inf, slope)
            if not length > blur:
                continue
        if below:
            _reflect(rows, rank, k, length, work)
        basis[rank], basis[rank + 1], rank = k, -1, rank + 1
    for k in range(size):
        step[k] = math.copysign(state[_LASSO, k], params[k])
        step[k] += (state[_RIDGE, k] - state[_COPIED, k]) * params[k]
    for i in range(rank):
        pull, rest = step[basis[i]] / rows[i, basis[i]], rows[i, size]
        for k in range(size):
            rest -= rows[i, k] * params[k]
            step[k] -= rows[i, k] * pull
        work[i] = rest - pull
    _back_substitute(rows, basis, rank, work, step)
    return 1.0


@inner()
def _advance(state: Floats, longest: float) -> bool:
    """Follow the step until a coefficient meets a wall. Gives whether one did."""
    length, stopped, wall = abs(longest), -1, 0.0
    for k in range(state.shape[1]):
        value, step = state[_PARAMS, k], state[_STEP, k] * math.copysign(1.0, longest)
        ahead = state[_UPPER if step > 0 else _LOWER, k]
        if state[_LASSO, k] > 0 and value * step < 0 and ahead * value <= 0:
            ahead = 0.0
        if step and (ahead - value) / step < length:
            length, stopped, wall = (ahead - value) / step, k, ahead
    for k in range(state.shape[1] if length < math.inf else 0):
        moved = state[_PARAMS, k] + math.copysign(length, longest) * state[_STEP, k]
        moved = min(max(moved, state[_LOWER, k]), state[_UPPER, k])
        state[_PARAMS, k] = wall if k == stopped else moved
    return stopped >= 0


@inner()
def _free_first(state: Floats, order: Ints, spare: Ints) -> None:
    free = held = 0
    for k in order:
        if _is_free(state, k):
            order[free], free = k, free + 1
        else:
            spare[held], held = k, held + 1
    for place in range(held):
        order[free + place] = spare[place]


@inner()
def _copy_rows(columns: Floats, target: Floats, state: Floats, rows: Floats, order: Ints) -> None:
    """[design | target], and below it a row for each ridge."""
    size, last = columns.shape
    for i in range(len(rows)):
        for k in range(size):
            rows[i, k] = columns[k, i] if i < last else 0.0
        rows[i, size] = target[i] if i < last else 0.0
    for k in range(size):
        order[k], state[_COPIED, k] = k, state[_RIDGE, k]
        rows[last, k] = math.sqrt(state[_RIDGE, k])
        last = min(last + (state[_RIDGE, k] > 0), len(rows) - 1)


@kernel(read(2), read(1), write(2), read(3), write(2), write(1), FLOAT, INT, read(1, BOOL))
def _descend(
    columns: Floats,
    target: Floats,
    state: Floats,
    penalties: Floats,
    path: Floats,
    history: Floats,
    tolerance: float,
    most: int,
    halt: Flags,
) -> tuple[int, bool]:
    """Fill in the path, one point for each [lasso, ridge] of the penalties. Gives the last point's
    number of sweeps, and whether they converged."""
    size, count = columns.shape
    ridges = 0
    for k in range(size):
        ridges += penalties[0, 1, k] > 0
    width = size // 16 * 16 + 16  # Whole vectors leave no slow remainder.
    rows, residual = np.zeros((count + ridges + 1, width)), np.empty(count)
    indexes, work = np.empty((3, size + 1), np.int64), np.empty(width)
    order, basis, spare = indexes[0, :size], indexes[1], indexes[2]
    sweeps, converged = 0, False
    for point in range(len(path)):
        for k in range(size):
            state[_LASSO, k], state[_RIDGE, k] = penalties[point, 0, k] / 2, penalties[point, 1, k]
        _objective(columns, target, state, residual)
        sweeps, streak, solves, converged, before = 0, 0, 0, False, math.inf
        # Rows with an earlier, larger ridge give short steps, which serve if a few of them do.
        renewal = _SOLVES_A_COPY if point and ridges and size > 30 else 0
        while not converged and sweeps < most and not halt[0]:
            changed = _sweep(columns, state, residual)
            converged = solves > renewal and not streak and not changed
            sweeps, streak = sweeps + 1, streak + 1
            if not converged and (not changed or streak == _SWEEPS_A_SOLVE):
                if solves == renewal and (ridges or not point):
                    _copy_rows(columns, target, state, rows, order)
                    basis[0] = -1
                blocked, streak, solves = True, 0, solves + 1
                while blocked and not halt[0]:
                    _free_first(state, order, spare)
                    blocked = _advance(state, _direction(rows, state, order, basis, work))
                value = _objective(columns, target, state, residual)
                converged, before = not (blocked or before - value > tolerance * value), value
            if sweeps <= len(history):
                history[sweeps - 1] = _objective(columns, target, state, residual)
        for k in range(size):
            path[point, k] = state[_PARAMS, k]
    return sweeps, converged


def _prepared(problem: LeastSquares, start: Floats) -> tuple[Floats, Floats, Floats]:
    design, target, lower, upper, _, noise = problem
    squares = np.einsum("rk,rk->k", design, design)
    blur = np.maximum(noise, 16 * rank_tolerance(*design.shape) * np.sqrt(squares))
    state = np.empty((_STEP + 1, len(start)))
    state[:_LASSO] = start, lower, upper, squares, blur
    return np.ascontiguousarray(design.T), target, state


def solve_coordinate_descent(problem: LeastSquares, start: Floats, control: Control) -> Solution:
    most, path = control.iterations_or(_MAX_SWEEPS), np.empty((1, len(start)))
    history = np.empty(min(most, _MAX_SWEEPS) * control.keep_history)
    settings = control.tolerance_or(1e-15), most, control.deadline.flag
    penalties = np.array([[problem.lasso, np.zeros(len(start))]])
    sweeps, converged = _descend(*_prepared(problem, start), penalties, path, history, *settings)
    stop = Stop.CONVERGED if converged else control.interruption(sweeps, _MAX_SWEEPS)
    return Solution(path[0], stop, sweeps, history[:sweeps])


def follow_path(
    problem: LeastSquares, penalties: Floats, start: Floats, control: Control
) -> Floats:
    """The minima under penalties that fall, (points, [lasso, ridge], params), in place of the
    problem's own. A ridge multiplies params²."""
    path, settings = np.empty((len(penalties), len(start))), (1e-11, 2_000, control.deadline.flag)
    _descend(*_prepared(problem, start), penalties, path, np.empty(0), *settings)
    control.deadline.check()
    return path
