"""The compiled loop that minimises a stack of small fits, each from many starts.

Parameters that enter linearly can be solved for at every trial: variable projection, in the form
of Kaufman (1975). The others then have far fewer ways to go wrong.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.formula.program import (
    AFTER_LINEAR_PART,
    CHUNK,
    EVERYTHING,
    LINEAR_PART,
    ON_X_ALONE,
    Program,
    load,
    load_params,
    new_chunks,
    new_registers,
    run,
)
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import BOOL, INT, check_shapes, inner, kernel, read, short_loops, write
from fitd.solvers.linalg.triangles import (
    add_diagonal_row,
    copy_factor,
    factor_free_columns,
    solve_least_squares,
)
from fitd.solvers.nonlinear import marquardt
from fitd.solvers.nonlinear.jacobian import (
    LOWER,
    RIDGE,
    STACK,
    UPPER,
    Y_SCALE,
    Stack,
    absorb_chunk,
    check_stack,
    every_column,
)
from fitd.solvers.nonlinear.marquardt import SETTINGS, Settings
from fitd.solvers.nonlinear.secant import is_corrected
from fitd.solvers.nonlinear.trust_region import State, new_state, within_bounds
from fitd.solvers.solution import Solution, Stop

#: Linear terms this much larger than the data cancel, and fit rounding rather than the data.
_CANCELLING = 1e7
_STOPS = list(Stop)


class Minima(NamedTuple):
    """Where each start led. Shapes: params (fits, starts, params); the rest (fits, starts)."""

    params: Floats
    cost: Floats
    stop: Ints
    iterations: Ints
    #: (fits, starts, iterations), or empty.
    history: Floats

    def take(self, fits: Ints) -> "Minima":
        return Minima._make(array[fits] for array in self)

    def replacing(self, fits: Ints, other: "Minima") -> "Minima":
        """These minima, with the others in place of some fits'."""
        longer = max(0, other.history.shape[2] - self.history.shape[2])
        result = self._replace(
            history=np.pad(self.history, ((0, 0), (0, 0), (0, longer))) if longer else self.history
        )
        for mine, theirs in zip(result, other, strict=True):
            mine[fits, ..., : theirs.shape[-1]] = theirs
        return result

    def solutions(self) -> list[Solution]:
        """Of each fit's first start."""
        stops, counts = self.stop[:, 0].tolist(), self.iterations[:, 0].tolist()
        histories = (
            [own[0, :count] for own, count in zip(self.history, counts, strict=True)]
            if self.history.size
            else [()] * len(stops)
        )
        return list(
            map(Solution, self.params[:, 0], map(_STOPS.__getitem__, stops), counts, histories)
        )


class _Space(NamedTuple):
    """Working space, which the fits of a stack use in turn."""

    #: √w · y_scale.
    row_scales: Floats
    registers: Floats
    columns: Floats
    #: The cost of each start, where they are screened.
    screened: Floats
    #: The `order` of the columns of the parameters that are solved for, and of all.
    solved_columns: Ints
    all_columns: Ints


class _Member(NamedTuple):
    """One fit of a stack."""

    program: Program
    x: Floats
    y: Floats
    ridge: Floats
    #: Marks the linear parameters that are solved for at each trial.
    solved: Flags
    space: _Space


@inner(inline=True)
def _linearise(member: _Member, state: State, order: Ints, stages: int) -> None:
    """Set the trial's factor, for the derivatives in `order`, by running these stages.

    Rows that fit in one chunk stay in the registers, so what depends on x alone is not run again.
    """
    short_loops()
    program, trial, factor = member.program, state.trial, state.trial_factor
    rows, size, space = len(member.y), len(trial), member.space
    if rows <= CHUNK:
        stages &= ~ON_X_ALONE
    for k in range(size + 1):
        for j in range(size + 1):
            factor[k, j] = 0.0
    for first in range(0, rows, CHUNK):
        count = min(CHUNK, rows - first)
        y, row_scales = member.y[first : first + count], space.row_scales[first:]
        if rows <= CHUNK:
            load_params(space.registers, member.x.shape[1], rows, trial)
        else:
            load(space.registers, member.x[first : first + count], trial)
        run(program.code, space.registers, count, stages)
        absorb_chunk(program.outputs, space.registers, y, row_scales, order, space.columns, factor)
    for k in range(size):
        ridge = member.ridge[k]
        if ridge:
            add_diagonal_row(factor, k, ridge, -ridge * trial[k], state.work_vector)


@inner(inline=True)
def _solve_within_bounds(state: State, solved: Flags) -> None:
    """Set the step of the `solved` parameters, from zero. One that would pass a bound is put on it
    and taken out of the residual, and the others are solved for again."""
    short_loops()
    factor, trial, active, step = state.trial_factor, state.trial, state.active, state.step
    size, again = len(trial), True
    for k in range(size):
        active[k] = not solved[k]
    while again:
        factor_free_columns(factor, active, state.free_factor, state.work_vector)
        solve_least_squares(state.free_factor, step)
        again = False
        for k in range(size):
            wanted = trial[k] + step[k]
            if solved[k] and (wanted < state.lower[k] or wanted > state.upper[k]):
                trial[k] = within_bounds(state, k, wanted)
                active[k] = again = True
                for i in range(k + 1):
                    factor[i, size] -= factor[i, k] * trial[k]


@inner(inline=True)
def _project(member: _Member, state: State) -> float:
    """Set the trial's linear parameters to their best values. Gives the cost there, or infinity if
    their terms cancel."""
    short_loops()
    factor, trial, step, solved = state.trial_factor, state.trial, state.step, member.solved
    size = len(trial)
    for k in member.space.solved_columns[:-1]:
        trial[k] = 0.0
    _linearise(member, state, member.space.solved_columns, LINEAR_PART)
    cost_before = 0.0
    for i in range(size + 1):
        cost_before += factor[i, size] ** 2

    _solve_within_bounds(state, solved)
    for k in member.space.solved_columns[:-1]:
        trial[k] += step[k]
    cost = squared_terms = 0.0
    for i in range(size + 1):
        residual = factor[i, size]
        for k in range(i, size):
            residual -= factor[i, k] * step[k]
            if solved[k]:
                squared_terms += (factor[i, k] * trial[k]) ** 2
        cost += residual**2
    return cost if squared_terms <= _CANCELLING**2 * cost_before else math.inf


@inner(inline=True)
def _begin(state: State, start: Floats) -> None:
    short_loops()
    marquardt.restart(state)
    for k in range(len(start)):
        state.trial[k] = within_bounds(state, k, start[k])


@inner()
def _screen(member: _Member, state: State, params: Floats) -> float:
    """Solve for a start's linear parameters, in place. Gives its cost."""
    short_loops()
    _begin(state, params)
    cost = _project(member, state)
    for k in range(len(params)):
        params[k] = state.trial[k]
    return cost if cost < math.inf else math.inf


@inner()
def _descend(
    member: _Member,
    state: State,
    params: Floats,
    screened_cost: float,
    settings: Settings,
    history: Floats,
    halt: Flags,
) -> int:
    """Run Levenberg–Marquardt from a start, in place. Gives a `Stop`. `screened_cost` is what
    `_screen` gave for this start, or NaN if it has not been screened."""
    short_loops()
    progress, size = state.progress[0], len(params)
    _begin(state, params)
    stop, projected_cost = Stop.RUNNING.value, screened_cost
    while stop == Stop.RUNNING:
        stages = EVERYTHING
        # The last steps are so short that they move the linear parameters to their best anyway.
        is_far = not is_corrected(state)
        if len(member.space.solved_columns) > 1 and math.isnan(projected_cost) and is_far:
            projected_cost = _project(member, state)
            if len(member.y) <= CHUNK:
                stages = AFTER_LINEAR_PART
        _linearise(member, state, member.space.all_columns, stages)
        if projected_cost == math.inf:
            state.trial_factor[size, size] = math.inf
        projected_cost = math.nan
        stop = marquardt.advance(state, member.solved, settings)
        if 0 < progress.iterations <= len(history):
            history[progress.iterations - 1] = progress.cost
        if halt[0] and stop == Stop.RUNNING:
            stop = Stop.TIME_LIMIT.value
    for k in range(size):
        params[k] = state.best[k]
    return stop


@inner()
def _prepare(
    member: _Member, state: State, weights: Floats, y_scale: float, constraints: Floats
) -> None:
    """What all the starts of one fit share."""
    rows = len(weights)
    for i in range(rows):
        member.space.row_scales[i] = math.sqrt(weights[i]) * y_scale
    for k in range(len(state.trial)):
        state.lower[k], state.upper[k] = constraints[LOWER, k], constraints[UPPER, k]
    if rows <= CHUNK:
        load(member.space.registers, member.x, state.trial)
        run(member.program.code, member.space.registers, rows, ON_X_ALONE)


@inner()
def _move_best_to_front(params: Floats, costs: Floats) -> None:
    short_loops()
    best = 0
    for start in range(len(costs)):
        if costs[start] < costs[best]:
            best = start
    costs[0] = costs[best]
    for k in range(params.shape[1]):
        params[0, k] = params[best, k]


@inner(allocates=True)
def _columns_of(solved: Flags) -> Ints:
    """The `order` of the marked parameters."""
    order, count = every_column(len(solved)), 0
    for k in range(len(order)):
        if k == len(solved) or solved[k]:
            order[count] = k
            count += 1
    return order[:count]


@inner()
def _minimise_each(
    stack: Stack,
    solved: Flags,
    space: _Space,
    state: State,
    settings: Settings,
    best_only: bool,
    halt: Flags,
    found: Minima,
    factors: Floats,
) -> None:
    """Fill in `found`, whose params are the starts. It stands apart from the kernel so that no
    references are counted for each fit."""
    short_loops()
    params, costs, stops, iterations, history = found
    starts, kept, screened = params.shape[1], costs.shape[1], space.screened
    for fit in range(len(params)):
        constraints = stack.constraints[fit]
        x, y, ridge = stack.x[fit], stack.y[fit], constraints[RIDGE]
        member = _Member(stack.program, x, y, ridge, solved, space)
        _prepare(member, state, stack.weights[fit], stack.units[fit, Y_SCALE], constraints)
        if best_only and starts:
            for start in range(starts):
                screened[start] = math.inf
                if not (halt[0] and start):
                    screened[start] = _screen(member, state, params[fit, start])
            _move_best_to_front(params[fit], screened)
        for start in range(kept):
            if halt[0] and start:
                break
            if settings.max_iterations == 0 and not best_only:
                costs[fit, start] = _screen(member, state, params[fit, start])
                stops[fit, start] = Stop.RUNNING.value
                continue
            stops[fit, start] = _descend(
                member, state, params[fit, start], screened[start], settings,
                history[fit, start], halt,
            )  # fmt: skip
            costs[fit, start] = state.progress[0].cost
            iterations[fit, start] = state.progress[0].iterations
        if len(factors):
            copy_factor(state.best_factor, factors[fit])


@kernel(*STACK, read(3), write(3), read(1, BOOL), SETTINGS, INT, BOOL, read(1, BOOL), write(3))
def minimise_stack(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    units: Floats,
    constraints: Floats,
    params: Floats,
    solved: Flags,
    settings: Settings,
    history_length: int,
    best_only: bool,
    halt: Flags,
    factors: Floats,
) -> tuple[Floats, Ints, Ints, Floats]:
    """Move `params` from the starts to the minima. Gives the other fields of `Minima`."""
    short_loops()
    (fits, starts, size), rows = params.shape, y.shape[1]
    check_stack(program, x, y, weights, units, fits, size)
    check_shapes(len(constraints) >= fits and constraints.shape[2] == len(solved) == size)
    check_shapes(not len(factors) or factors.shape == (fits, size + 1, size + 1))
    kept = min(starts, 1) if best_only else starts
    # These stand for the starts that a halt leaves out. Each fit's first is always evaluated.
    costs, stops = np.full((fits, kept), math.inf), np.full((fits, kept), Stop.TIME_LIMIT.value)
    iterations, history = np.zeros((fits, kept), np.int64), np.empty((fits, kept, history_length))
    space = _Space(
        row_scales=np.empty(rows),
        registers=new_registers(program, x.shape[2], rows),
        columns=new_chunks(size + 1, rows),
        screened=np.full(starts, math.nan),
        solved_columns=_columns_of(solved),
        all_columns=every_column(size),
    )
    stack = Stack(program, x, y, weights, units, constraints)
    found = Minima(params, costs, stops, iterations, history)
    _minimise_each(stack, solved, space, new_state(size), settings, best_only, halt, found, factors)
    return costs, stops, iterations, history
