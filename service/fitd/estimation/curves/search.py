"""The search for the lowest minimum, where there is no start.

Each round compares many candidates by their cost alone, takes a few steps from some, and follows
the best of those to the end. Later rounds also redraw one or two parameters of the best fits so
far, which mends a fit that has one term in the wrong place.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fitd.formula.binding import Formula
from fitd.formula.program import evaluate
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import frequencies
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import Stack
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: Candidates for these fits of the stack: so many, for this round.
Draw = Callable[[Ints, int, int], Floats]
#: Where the stack is a sample of one data set: the cost that a start leads to on all its rows.
Judge = Callable[[Floats], float]
#: Further rounds for a wave that explains less than half of y.
_WAVE_PATIENCE = 7
_BINS = 80


class Effort(NamedTuple):
    draws: int
    tried: int
    followed: int
    #: How many rounds in a row may find nothing better.
    patience: int
    #: Whether one round can never be enough.
    cautious: bool = False


def effort_for(unknown: int, named: bool) -> Effort:
    """By the number of parameters that cannot be solved for."""
    if named:
        return Effort(24 * unknown**2, 2 * unknown**2 + 2, 2 * unknown, 2 * (unknown // 3), True)
    size = min(unknown, 5)
    return Effort(100 * size, 4 * size + 4, 2 + size, 2 * size - 1)


def solvable(formula: Formula, stack: Stack, bounded: bool) -> Flags:
    """The parameters to solve for directly. With `bounded`, also those to be clipped after."""
    lower, upper = stack.constraints[0, :2]
    return formula.linear & (lower < upper if bounded else np.isinf(lower) & np.isinf(upper))


def screen(
    formula: Formula, stack: Stack, candidates: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """The candidates with their linear parameters solved for, and their costs."""
    found = minimise(stack, candidates, solvable(formula, stack, True), Control(deadline, 0))
    return found.params, found.cost


def search(
    formula: Formula,
    stack: Stack,
    draw: Draw,
    effort: Effort,
    known: Floats | None,
    control: Control,
    judge: Judge | None,
) -> Floats:
    """Params near each fit's lowest minimum. `known` are earlier finds, one for each fit.

    Many rows are first averaged into a few. That find stands if it leaves only noise on them all.
    """
    rounds = functools.partial(_rounds, formula, draw, known, control)
    (fits, rows, columns), left = stack.x.shape, np.ones(len(stack.y), bool)
    pool = np.empty((fits, effort.followed, len(formula.names)))
    # Averaging could hide the fainter of a formula's waves.
    if rows > 4 * _BINS and columns == 1 and (effort.cautious or not structure_of(formula).waves):
        coarse, hasty = _averaged(stack), effort._replace(patience=min(effort.patience, 1))
        smooth = np.flatnonzero(_variation(coarse) > 0.9 * _variation(stack))
        part, solved = stack.take(smooth), solvable(formula, stack, False)
        brief = Control(control.deadline, 12, control.tolerance_or(1e-5))
        if len(smooth):
            found = minimise(part, rounds(hasty, coarse, smooth), solved, brief)
            pool[smooth] = _take(found.params, _ranked(formula, part, found.params, found.cost))
            unexplained, patterned = _leftovers(part, pool[smooth, 0], wild=5.0)
            left[smooth] = patterned | ~(unexplained < 0.1)
    if left.any():
        pool[left] = rounds(effort, stack, np.flatnonzero(left))
    return pool[:, 0] if judge is None else _judged(formula, stack, pool, judge, control.deadline)


def _judged(
    formula: Formula, stack: Stack, pool: Floats, judge: Judge, deadline: Deadline
) -> Floats:
    """A sample may rank close minima wrongly, so all the rows choose among those."""
    (cost,), rivals = screen(formula, stack, pool, deadline)[1], [0]
    for k in np.flatnonzero(cost < cost[0] * (1 + 20 / stack.y.shape[1])).tolist():
        if len(rivals) < 3 and (np.abs(cost[rivals] - cost[k]) > 1e-6 * cost[k]).all():
            rivals.append(k)
    if len(rivals) == 1 or deadline.expired():
        return pool[:, 0]
    return pool[:, min(rivals, key=lambda k: judge(pool[0, k]) * (1 + 1e-6 * k))]


def _averaged(stack: Stack) -> Stack:
    """With each run of neighbours along the one column made a single row."""
    order = stack.x[:, :, 0].argsort(axis=1)
    x, y, weights = (_take(values, order) for values in (stack.x[:, :, 0], stack.y, stack.weights))
    firsts = np.arange(_BINS) * order.shape[1] // _BINS
    x, y, weights = np.add.reduceat([x * weights, y * weights, weights], firsts, axis=2)
    return stack._replace(x=(x / weights)[:, :, None], y=y / weights, weights=weights)


def _variation(stack: Stack) -> Floats:
    return (stack.weights * (stack.y - stack.units[:, 1:]) ** 2).sum(axis=1)


def _rounds(
    formula: Formula,
    draw: Draw,
    known: Floats | None,
    control: Control,
    effort: Effort,
    stack: Stack,
    wanted: Ints,
) -> Floats:
    """The best few finds for each of the wanted fits, best first."""
    deadline, solved, fits = control.deadline, solvable(formula, stack, False), len(stack.y)
    tolerance = control.tolerance_or(1e-5)
    pool = np.zeros((fits, effort.followed, len(formula.names)))
    costs = np.full((fits, effort.followed), np.inf)
    if known is not None:
        pool[:, :1], costs[:, :1] = screen(formula, stack, known, deadline)
    active, idle = wanted, np.zeros(fits, int)
    waves = bool(structure_of(formula).waves)
    for turn in range(1, 3 * effort.patience + 2 + _WAVE_PATIENCE * waves):
        # A fit that is still poor gets ever more candidates, and a wave's minima are narrow.
        more = 2 ** min(max(0, turn - 4), 5 if waves else 2)
        part, candidates = stack.take(active), draw(active, more * effort.draws, turn)
        if turn > 1:
            candidates = _crossed(formula, pool[active], candidates, turn)
        candidates, cost = screen(formula, part, candidates, deadline)
        chosen = _promising(formula, part, candidates, cost, effort.tried)
        tried = minimise(part, chosen, solved, Control(deadline, 10, tolerance))
        best = _ranked(formula, part, tried.params, tried.cost)[:, : effort.followed]
        followed = minimise(
            part, _take(tried.params, best), solved, Control(deadline, 200, tolerance)
        )

        params = np.concatenate([pool[active], followed.params], axis=1)
        cost = np.concatenate([costs[active], followed.cost], axis=1)
        best = _ranked(formula, part, params, cost)[:, : effort.followed]
        gained = _take(cost, best)[:, 0] < costs[active, 0] * (1 - 1e-6) - _floor(part)[:, 0]
        pool[active], costs[active] = _take(params, best), _take(cost, best)
        idle[active] = np.where(gained, 0, idle[active] + 1)
        if not effort.patience or deadline.expired():
            break
        # A fit that leaves only noise needs little more proof, and none if several starts found it.
        agreeing = (tried.cost <= costs[active, :1] * 1.001 + _floor(part)).sum(axis=1)
        unproven = (agreeing < 3) | effort.cautious
        unexplained, patterned = _leftovers(part, pool[active, 0])
        patience = effort.patience + _WAVE_PATIENCE * waves * (unexplained > 0.5)
        patience = np.where(
            (unexplained < 1e-20) | ((unexplained < 0.1) & ~patterned), unproven, patience
        )
        active = active[idle[active] < patience]
        if not len(active):
            break
    return pool[wanted]


def _crossed(formula: Formula, pool: Floats, fresh: Floats, turn: int) -> Floats:
    """Two in three candidates are good fits so far, with one or two fresh parameters."""
    random, unknown, count = (
        np.random.default_rng(turn),
        formula.nonlinear,
        fresh.shape[1],
    )
    parents = (random.random(count) ** 2 * pool.shape[1]).astype(int)
    kept = np.ones(fresh.shape[1:], bool)
    kept[np.arange(count), random.choice(unknown, (2, count))] = False
    kept[::3] = False
    return np.where(kept, pool[:, parents], fresh)


def _promising(
    formula: Formula, stack: Stack, candidates: Floats, cost: Floats, count: int
) -> Floats:
    """The best candidates are often alike, so half come from further down."""
    half, usable = count // 2, np.isfinite(cost).sum(axis=1, keepdims=True)
    depth = (np.arange(-half + 1, half + 1).clip(0) / (half + 1)) ** 2
    ranks = np.arange(2 * half) + (depth * np.maximum(0.8 * usable - count, 0)).astype(int)
    return _take(candidates, _take(_ranked(formula, stack, candidates, cost), ranks))


def _leftovers(stack: Stack, params: Floats, wild: float = math.inf) -> tuple[Floats, Flags]:
    """The share of y's variation that each fit leaves, and whether its residuals show a pattern:
    a serial correlation along the first column, or one that is `wild` times the others."""
    squares, patterned = np.empty(len(params)), np.empty(len(params), bool)
    for k, (x, y, weights) in enumerate(zip(*stack[1:4], strict=True)):
        curve = evaluate(stack.program, x, params[k], False)[0]
        residuals = ((y - curve) * np.sqrt(weights))[x[:, 0].argsort()]
        squares[k] = residuals @ residuals
        patterned[k] = not residuals[1:] @ residuals[:-1] < 1.5 * squares[k] / len(y) ** 0.5
        patterned[k] |= np.abs(residuals).max() > wild * math.sqrt(squares[k] / len(y))
    return squares / _variation(stack), patterned


def _take(values: NDArray[Any], chosen: Ints) -> NDArray[Any]:
    return values[np.arange(len(values))[:, None], chosen]


def _floor(stack: Stack) -> Floats:
    """Costs below this are all rounding."""
    return 1e-26 * stack.weights.sum(axis=1, keepdims=True)


def _ranked(formula: Formula, stack: Stack, params: Floats, cost: Floats) -> Ints:
    """Best first, with repeats last. Of equally good fits, the lowest frequency comes first."""
    cost = score = cost + 1e4 * _floor(stack)
    for wave in structure_of(formula).waves:
        turns = (
            frequencies(wave, stack.x, params) * np.ptp(stack.x[:, :, wave.column], axis=1)[:, None]
        )
        score = score * (1 + 1e-6 * np.log1p(np.fmax(turns, 0.0)))
    order = score.argsort(axis=1, kind="stable")
    ordered = _take(cost, order)
    repeat = np.isinf(ordered)
    repeat[:, 1:] |= np.abs(ordered[:, 1:] - ordered[:, :-1]) <= 1e-7 * ordered[:, 1:]
    return _take(order, repeat.argsort(axis=1, kind="stable"))
