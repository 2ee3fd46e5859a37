"""The search for the lowest minimum, where there is no start.

Each round compares many candidates by their cost alone, takes a few steps from some, and follows
the best of those to the end. Later rounds also redraw one or two parameters of the best fits so
far, which mends a fit that has one term in the wrong place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fitd.arrays import Flags, Floats, Ints
from fitd.budget import Deadline
from fitd.fitting.curves.draws import frequencies
from fitd.fitting.curves.formula import Formula
from fitd.fitting.curves.structure import structure_of
from fitd.solvers.nonlinear import Stack, minimise
from fitd.solvers.solution import Control

#: Candidates for these fits of the stack: so many, for this round.
Draw = Callable[[Ints, int, int], Floats]


class Effort(NamedTuple):
    draws: int
    tried: int
    followed: int
    #: How many rounds in a row may find nothing better.
    patience: int


def effort_for(unknown: int, named: bool) -> Effort:
    """By the number of parameters that cannot be solved for."""
    if named:
        return Effort(24 * unknown**2, 4 * unknown, 1 + unknown, unknown // 3)
    size = min(unknown, 5)
    return Effort(60 * size**2, 6 * size + 2, 2 + size, max(1, size - 1))


def solvable(formula: Formula, stack: Stack, bounded: bool) -> Flags:
    """The parameters to solve for directly. With `bounded`, also those to be clipped after."""
    lower, upper = stack.restraints[0, :2]
    return formula.linear & (lower < upper if bounded else np.isinf(lower) & np.isinf(upper))


def screen(
    formula: Formula, stack: Stack, candidates: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """The candidates with their linear parameters solved for, and their costs."""
    found = minimise(stack, candidates, solvable(formula, stack, True), Control(deadline, 0))
    return found.params, found.cost


def search(
    formula: Formula, stack: Stack, draw: Draw, effort: Effort, known: Floats, control: Control
) -> tuple[Floats, Floats]:
    """Params near each fit's lowest minimum, and their costs. `known` are earlier finds."""
    deadline, solved = control.deadline, solvable(formula, stack, False)
    brief, thorough = (
        Control(deadline, 12, 1e-6),
        Control(deadline, 300, control.tolerance_or(1e-6)),
    )
    unknown = np.flatnonzero(~formula.linear)
    size = len(formula.names)
    pool, costs = (
        np.zeros((len(stack.y), effort.followed, size)),
        np.full((len(stack.y), effort.followed), np.inf),
    )
    if known.shape[1]:
        pool[:, :1], costs[:, :1] = screen(formula, stack, known, deadline)
    active, idle = np.arange(len(stack.y)), np.zeros(len(stack.y), int)
    for turn in range(4 * effort.patience + 1):
        part, random = stack.take(active), np.random.default_rng(turn)
        candidates = draw(active, effort.draws, turn + 1)
        if turn and len(unknown) > 1:
            parents = (random.random(effort.draws) ** 2 * effort.followed).astype(int)
            kept = np.ones((effort.draws, size), bool)
            kept[np.arange(effort.draws), random.choice(unknown, (2, effort.draws))] = False
            kept[::3] = False
            candidates = np.where(kept, pool[active][:, parents], candidates)
        candidates, cost = screen(formula, part, candidates, deadline)

        # The best candidates are often alike, so half come from further down.
        order = _ranked(formula, part, candidates, cost)
        usable = np.isfinite(cost).sum(axis=1, keepdims=True)
        half = effort.tried // 2
        further = half + (np.arange(1, half + 1) / (half + 1)) ** 2 * np.maximum(
            0.8 * usable - half, 0
        )
        ranks = np.hstack([np.tile(np.arange(half), (len(active), 1)), further.astype(int)])
        tried = minimise(part, _take(candidates, _take(order, ranks)), solved, brief)

        best = _ranked(formula, part, tried.params, tried.cost)[:, : effort.followed]
        followed = minimise(part, _take(tried.params, best), solved, thorough)
        params, cost = (
            np.hstack([pool[active], followed.params]),
            np.hstack([costs[active], followed.cost]),
        )
        best = _ranked(formula, part, params, cost)[:, : effort.followed]
        gained = _take(cost, best)[:, 0] < costs[active, 0] * (1 - 1e-6) - _floor(part)[:, 0]
        pool[active], costs[active] = _take(params, best), _take(cost, best)
        idle[active] = np.where(gained, 0, idle[active] + 1)
        active = active[idle[active] < effort.patience + np.isinf(costs[active, 0])]
        if not len(active) or deadline.expired():
            break
    return pool[:, 0], costs[:, 0]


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
        score = score * (1 + 1e-6 * np.log1p(np.nan_to_num(turns, nan=0.0)))
    order = np.argsort(score, axis=1, kind="stable")
    ordered = _take(cost, order)
    repeat = np.abs(np.diff(ordered, axis=1, prepend=-1.0)) <= 1e-7 * ordered
    return _take(order, np.argsort(repeat | np.isinf(ordered), axis=1, kind="stable"))
