"""Nonlinear least squares for stacks of small fits, each from many starts, in one compiled loop.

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
    new_registers,
    run,
)
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import BOOL, FLOAT, INT, inner, kernel, read, write
from fitd.runtime.threads import parallel_map, unlocked
from fitd.solvers.linalg.triangles import add_diagonal_row, back_substitute, reduce_columns
from fitd.solvers.nonlinear import marquardt
from fitd.solvers.nonlinear.jacobian import STACK, Stack, absorb
from fitd.solvers.nonlinear.marquardt import BEST, COST, FACTOR, ITERATIONS, LOWER, TRIAL, UPPER
from fitd.solvers.solution import Control, Solution, Stop

#: Values evaluated, beyond which another thread is worth waking.
_WORTH_SHARING = 200_000
_STOPS = list(Stop)
_TIME_LIMIT = int(Stop.TIME_LIMIT)
#: Linear terms this much larger than the data cancel, and fit rounding rather than the data.
_CANCELLING = 1e7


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


@inner()
def _linearise(
    program: Program,
    registers: Floats,
    columns: Floats,
    x: Floats,
    y: Floats,
    root: Floats,
    params: Floats,
    order: Ints,
    mask: int,
    factor: Floats,
) -> None:
    """The factor of root · [the derivatives in `order` | residual].

    With one chunk, registers keep their values between calls, so `mask` can leave work out.
    """
    rows, size = len(y), len(params)
    for k in range(size + 1):
        for j in range(size + 1):
            factor[k, j] = 0.0
    for first in range(0, rows, CHUNK):
        count = min(CHUNK, rows - first)
        load(registers, x[first : first + count], params)
        run(program.code, registers, count, mask)
        target, scale = y[first:], root[first:]
        for k in order[:-1]:
            source, column = registers[program.outputs[k]], columns[k]
            for i in range(count):
                column[i] = scale[i] * source[i]
        value, column = registers[program.outputs[size]], columns[size]
        for i in range(count):
            column[i] = scale[i] * (target[i] - value[i])
        absorb(factor, columns, count, order)


@inner()
def _add_ridge(factor: Floats, params: Floats, ridge: Floats, row: Floats) -> None:
    for k in range(len(params)):
        if ridge[k]:
            add_diagonal_row(factor, k, ridge[k], -ridge[k] * params[k], row)


@inner()
def _solve_linear(vectors: Floats, factors: Floats, solved: Flags, work: Floats) -> float:
    """Set the `solved` parameters, which were zero, to their best values. Gives the cost.

    One that passes a bound is held there, and the others are solved for again.
    """
    factor, trial, held, step = factors[FACTOR], vectors[TRIAL], work[0], work[1]
    size, again = len(trial), True
    cost = terms = before = 0.0
    for i in range(size + 1):
        before += factor[i, size] ** 2
    for k in range(size):
        held[k] = not solved[k]
    while again:
        reduce_columns(factor, held, factors[2], factors[3])
        back_substitute(factors[2], step)
        again = False
        for k in range(size):
            wanted = trial[k] + step[k]
            if solved[k] and (wanted < vectors[LOWER, k] or wanted > vectors[UPPER, k]):
                trial[k] = min(max(wanted, vectors[LOWER, k]), vectors[UPPER, k])
                held[k], again = 1.0, True
                for i in range(k + 1):
                    factor[i, size] -= factor[i, k] * trial[k]
    for k in range(size):
        trial[k] += step[k] if solved[k] else 0.0
    for i in range(size + 1):
        rest = factor[i, size]
        for k in range(i, size):
            rest -= factor[i, k] * step[k]
            terms += (factor[i, k] * trial[k]) ** 2 if solved[k] else 0.0
        cost += rest**2
    return cost if terms <= _CANCELLING**2 * before else math.inf


@kernel(*STACK, read(3), write(3), read(1, BOOL), FLOAT, FLOAT, INT, INT, BOOL, read(1, BOOL))
def _minimise(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    units: Floats,
    constraints: Floats,
    params: Floats,
    solved: Flags,
    initial_radius: float,
    tolerance: float,
    max_iterations: int,
    history_length: int,
    best_only: bool,
    halt: Flags,
) -> tuple[Floats, Ints, Ints, Floats]:
    fits, starts, size = params.shape
    rows = y.shape[1]
    cost, history = np.empty((fits, starts)), np.empty((fits, starts, history_length))
    stop, iterations = np.empty((fits, starts), np.int64), np.empty((fits, starts), np.int64)
    registers = new_registers(program, x.shape[2], rows)
    columns, root, work = (
        np.empty((size + 1, min(rows, CHUNK))),
        np.empty(rows),
        np.empty((2, size)),
    )
    vectors, factors, numbers = marquardt.new_state(size)
    trial, factor = vectors[TRIAL], factors[FACTOR]
    every, linear, count = np.empty(size + 1, np.int64), np.empty(size + 1, np.int64), 0
    for k in range(size + 1):
        every[k] = linear[count] = k
        count += k == size or solved[k]
    linear, projecting = linear[:count], count > 1
    keep = ~ON_X_ALONE if rows <= CHUNK else EVERYTHING
    rest = AFTER_LINEAR_PART if projecting and rows <= CHUNK else EVERYTHING

    for fit in range(fits):
        data, target, ridge = x[fit], y[fit], constraints[fit, 2]
        for i in range(rows):
            root[i] = math.sqrt(weights[fit, i]) * units[fit, 0]
        if rows <= CHUNK:
            load(registers, data, trial)
            run(program.code, registers, rows, ON_X_ALONE)
        for attempt in range(starts + best_only):
            # With `best_only`, the starts are only compared, and then the first slot gets the best.
            start = origin = attempt % starts
            limit = 0 if best_only and attempt < starts else max_iterations
            for other in range(starts if attempt == starts else 0):
                origin = other if cost[fit, other] < cost[fit, origin] else origin
            for k in range(size):
                vectors[LOWER, k], vectors[UPPER, k] = (
                    constraints[fit, 0, k],
                    constraints[fit, 1, k],
                )
                trial[k] = min(max(params[fit, origin, k], vectors[LOWER, k]), vectors[UPPER, k])
            for k in range(len(numbers)):
                numbers[k] = 0.0
            is_solved = attempt == starts
            status, screened = 0, cost[fit, origin] if is_solved else 0.0
            if halt[0] and start:
                status, numbers[COST] = _TIME_LIMIT, math.inf
            while not status:
                if (projecting or limit == 0) and not is_solved:
                    for k in linear[:-1]:
                        trial[k] = 0.0
                    _linearise(
                        program, registers, columns, data, target, root, trial, linear,
                        LINEAR_PART & keep, factor,
                    )  # fmt: skip
                    _add_ridge(factor, trial, ridge, work[0])
                    screened = _solve_linear(vectors, factors, solved, work)
                    if limit == 0:
                        numbers[COST] = screened if screened < math.inf else math.inf
                        for k in range(size):
                            vectors[BEST, k] = trial[k]
                        break
                _linearise(
                    program, registers, columns, data, target, root, trial, every,
                    keep if is_solved else rest & keep, factor,
                )  # fmt: skip
                is_solved = False
                _add_ridge(factor, trial, ridge, work[0])
                if screened == math.inf:
                    factor[size, size] = math.inf
                status = marquardt.advance(
                    vectors, factors, numbers, solved, initial_radius, tolerance, limit
                )
                if 0 < numbers[ITERATIONS] <= history_length:
                    history[fit, start, int(numbers[ITERATIONS]) - 1] = numbers[COST]
                if halt[0] and not status:
                    status = _TIME_LIMIT
            for k in range(size):
                params[fit, start, k] = vectors[BEST, k]
            cost[fit, start], stop[fit, start] = numbers[COST], status
            iterations[fit, start] = int(numbers[ITERATIONS])
    return cost, stop, iterations, history


def minimise(
    stack: Stack,
    starts: Floats,
    solved: Flags,
    control: Control,
    initial_radius: float = 1.0,
    best_only: bool = False,
) -> Minima:
    """Run Levenberg–Marquardt from each start, solving for the `solved` parameters at each trial.

    With a limit of 0 iterations, it only solves for those and gives the cost. With `best_only`, it
    does that first, and goes on from each fit's best start alone.
    """
    limit, halt = control.iterations_or(marquardt.MAX_ITERATIONS), control.deadline.flag
    history = min(limit, marquardt.MAX_ITERATIONS) if control.keep_history else 0
    tolerance = control.tolerance_or(marquardt.TOLERANCE)

    def run_from(params: Floats) -> Minima:
        settings = initial_radius, tolerance, limit, history, best_only, halt
        found = params, *_minimise(*stack, params, solved, *settings)
        return Minima(*[array[:, :1] for array in found] if best_only else found)

    params = np.array(starts, order="C")
    if params.size * (stack.y.shape[1] + 50) * (1 + min(limit, 20)) < _WORTH_SHARING:
        return run_from(params)
    if len(params) > 1 or best_only:
        return unlocked(run_from, params)
    parts = parallel_map(run_from, np.array_split(params, min(8, params.shape[1]), axis=1))
    return Minima._make(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
