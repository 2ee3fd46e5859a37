"""Among the params that give one fitted curve, such as with swapped terms, choose by a fixed rule.

Like data sets then get the same branch. In order, the rule prefers:

1. values near the caller's starts;
2. the order that names state, as `top` and `bottom` do;
3. positive values, of nonlinear parameters before linear ones;
4. phases near zero;
5. for parameters that trade places, the order that `ascending_pair` gives.
"""

import math
from collections.abc import Iterator

import numpy as np

from fitd.estimation.curves.folds import across_fold, folding_parameters
from fitd.estimation.curves.landscape import curves, sum_of_squares, take_each
from fitd.estimation.curves.moves import (
    Fixed,
    Move,
    ascending_pair,
    follow,
    rounding_of,
    symmetries,
)
from fitd.estimation.curves.ordered_names import names_contradicted
from fitd.formula.binding import Formula
from fitd.formula.structure import structure_of
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import LOWER, RIDGE, UPPER, Stack

#: A curve that differs from the fitted one by this share of the cost fits exactly as well. It
#: allows for the rounding of an angle on a far origin.
_SAME_COST = 1e-9
#: Two scores of the rule, or two penalties, that differ by less are a tie.
_TIE = 1e-9
#: Values that differ by less than this share are one fit, at a point where two branches meet.
_DISTINCT = 1e-4
#: The best move fails its check only if it passed by chance on made-up data, so few need a turn.
_CHECKED = 3
#: Three rates that trade places give five other fits. More would be of no use to a reader.
_MOST_ALTERNATIVES = 5


def usual_form(curve: NamedCurve, params: Floats, constraints: Floats | None = None) -> Floats:
    """Each fit with the curve's usual signs and order, unless its constraints stand in the way.
    Shapes: params (fits, params), constraints (fits, [lower, upper, ridge], params)."""
    if (form := curve.canonical) is None:
        return params
    usual = np.array([form(*row) if math.isfinite(sum(row)) else row for row in params.tolist()])
    if constraints is None:
        return usual
    lower, upper, ridge = constraints.transpose(1, 0, 2)
    is_within = ((usual >= lower) & (usual <= upper)).all(axis=1)
    is_allowed = is_within & _adds_no_penalty(ridge, params, usual)
    return np.where(is_allowed[:, None], usual, params)


def _adds_no_penalty(ridge: Floats, before: Floats, after: Floats) -> Flags:
    return ((ridge * after) ** 2).sum(axis=-1) <= ((ridge * before) ** 2).sum(axis=-1) * (1 + _TIE)


def preferred_form(
    formula: Formula, stack: Stack, params: Floats, starts: Floats | None, deadline: Deadline
) -> Floats:
    """For each fit, the params of the same curve, within its bounds, that the rule prefers.
    Shapes: params (fits, params); starts (params), with NaN where there is none."""
    moves = _moves_of(formula, stack, deadline)
    if not moves:
        return params
    return _Equivalents(formula, stack, params, starts, deadline).preferred(params, moves)


def alternatives(
    formula: Formula, stack: Stack, params: Floats, deadline: Deadline
) -> list[Floats]:
    """For a stack of one fit: other params that give the same curve, and mean something else.

    So they leave out swapped like terms, signs and phases, and values that contradict their names.
    """
    moves = _moves_of(formula, stack, deadline)
    telling = tuple(move for move in moves if not move.is_cosmetic)
    cosmetic = tuple(move for move in moves if move.is_cosmetic)
    folds = folding_parameters(formula, _fixed(stack.constraints[0]), deadline)
    if not (telling or folds):
        return []
    equivalents = _Equivalents(formula, stack, params[None], None, deadline)
    found = [equivalents.preferred(params[None], cosmetic)[0]]
    for known in found:  # It grows as it goes, since two moves in a row may reach yet another.
        for other in equivalents.reached_from(known, telling, folds):
            other = equivalents.preferred(other[None], cosmetic)[0]
            # Past the deadline, it may be a known fit that is only spelt otherwise.
            if deadline.expired() or len(found) > _MOST_ALTERNATIVES:
                break
            if not np.isclose(found, other, _DISTINCT, 0).all(axis=1).any():
                found.append(other)
    allowed = names_contradicted(formula, params)
    return [other for other in found[1:] if names_contradicted(formula, other) <= allowed]


def may_have_alternatives(formula: Formula, constraints: Floats, deadline: Deadline) -> bool:
    """Whether `alternatives` could find any, under one fit's [lower, upper, …]."""
    fixed = _fixed(constraints)
    are_cosmetic = all(move.is_cosmetic for move in symmetries(formula, fixed, deadline))
    return not are_cosmetic or bool(folding_parameters(formula, fixed, deadline))


def _fixed(constraints: Floats) -> Fixed:
    lower, upper = constraints[:2].tolist()
    return tuple((k, value) for k, value in enumerate(lower) if value == upper[k])


def _moves_of(formula: Formula, stack: Stack, deadline: Deadline) -> tuple[Move, ...]:
    return symmetries(formula, _fixed(stack.constraints[0]), deadline)


class _Equivalents:
    """The params that give the same curve as each fit of a stack."""

    def __init__(
        self,
        formula: Formula,
        stack: Stack,
        params: Floats,
        starts: Floats | None,
        deadline: Deadline,
    ) -> None:
        self.formula = formula
        self.deadline = deadline
        self.starts = np.full(params.shape[1], np.nan) if starts is None else starts
        self.phases = structure_of(formula).phases
        self.is_started = ~np.isnan(self.starts)
        self.usual_phases = np.where(self.is_started, self.starts, 0.0)[self.phases]
        self.ridge = stack.constraints[:, None, RIDGE]
        # The target is the fitted curve itself, so that the answer holds under any loss.
        bounds = stack.constraints.copy()
        bounds[:, RIDGE] = 0.0
        self.exact = stack._replace(y=curves(stack, params), constraints=bounds)
        cost = sum_of_squares(stack, stack.y - self.exact.y)[:, None]
        self.tolerance = _SAME_COST * cost + rounding_of(self.exact)

    def after(self, params: Floats, moves: tuple[Move, ...]) -> tuple[Floats, Flags]:
        """The params after each move, (fits, moves, params), and whether they fit as well."""
        moved = self._moved(params, moves)
        moved, costs = follow(self.formula, self.exact, moves, moved, self.deadline)
        is_same = (costs <= self.tolerance) & np.isfinite(self.tolerance)
        return moved, is_same & _adds_no_penalty(self.ridge, params[:, None], moved)

    def reached_from(
        self, params: Floats, moves: tuple[Move, ...], folds: tuple[int, ...]
    ) -> Iterator[Floats]:
        """For a stack of one fit: the params that fit as well after a move, or across a fold."""
        own = params[None]
        if moves:
            moved, is_same = self.after(own, moves)
            yield from moved[is_same]
        for k in folds:
            arguments = self.exact, own, k, self.tolerance, self.deadline
            moved, is_same = across_fold(self.formula, *arguments)
            yield from moved[is_same & _adds_no_penalty(self.ridge, own[:, None], moved)]

    def preferred(self, params: Floats, moves: tuple[Move, ...]) -> Floats:
        """Make the best move, for as long as one leads to params that the rule prefers."""
        # Sorting takes up to one exchange for each pair, and a sign may take two moves.
        for _ in range(2 * max(len(moves), math.comb(params.shape[1], 2))):
            tried = () if self.deadline.expired() else self._worth_trying(params, moves)
            if not tried:
                break
            moved, is_same = self.after(params, tried)
            order, is_better = self._ranked(params, tried, moved, is_same)
            if not is_better.any():
                break
            params = np.where(is_better[:, :1], take_each(moved, order[:, :1])[:, 0], params)
        return params

    def _worth_trying(self, params: Floats, moves: tuple[Move, ...]) -> tuple[Move, ...]:
        """Many peaks have hundreds of exchanges. Where one of those leads is known without a solve,
        so only each fit's best few need be checked."""
        complete = tuple(move for move in moves if move.is_complete)
        others = tuple(move for move in moves if not move.is_complete)
        if not complete:
            return others
        moved = self._moved(params, complete)
        bounds = self.exact.constraints
        lower, upper = bounds[:, None, LOWER], bounds[:, None, UPPER]
        is_allowed = ((lower <= moved) & (moved <= upper)).all(axis=2)
        is_allowed &= _adds_no_penalty(self.ridge, params[:, None], moved)
        order, is_better = self._ranked(params, complete, moved, is_allowed)
        best = np.unique(order[:, :_CHECKED][is_better[:, :_CHECKED]])
        return (*(complete[k] for k in best), *others)

    def _moved(self, params: Floats, moves: tuple[Move, ...]) -> Floats:
        """Before the other parameters follow, and with the phases unwound."""
        moved = np.stack([move.applied(params) for move in moves], axis=1)
        if self.phases:
            moved[:, :, self.phases] -= math.tau * np.round(self._phase_gaps(moved) / math.tau)
        return moved

    def _ranked(
        self, params: Floats, moves: tuple[Move, ...], moved: Floats, is_allowed: Flags
    ) -> tuple[Ints, Flags]:
        """Each fit's moves from best to worst, and in that order whether each is an improvement."""
        disorder = np.zeros(is_allowed.shape)
        for k, move in enumerate(moves):
            if pair := ascending_pair(self.formula, move.swaps):
                disorder[:, k] = np.sign(params[:, pair[1]] - params[:, pair[0]])
        scores = self._scores(np.concatenate([params[:, None], moved], axis=1))
        changes = np.concatenate([scores[:, :, 1:] - scores[:, :, :1], disorder[None]])
        changes[np.abs(changes) <= _TIE] = 0.0
        # The first score that a move changes decides.
        deciding = np.take_along_axis(changes, (changes != 0).argmax(axis=0)[None], axis=0)[0]
        is_better = is_allowed & (deciding < 0)
        order = np.lexsort([*changes[::-1], ~is_better])
        return order, take_each(is_better, order)

    def _phase_gaps(self, params: Floats) -> Floats:
        return params[:, :, self.phases] - self.usual_phases

    def _scores(self, params: Floats) -> Floats:
        """The first four points of the rule, where lower is better: (4, fits, candidates)."""
        gaps = np.abs(params - self.starts) / (np.abs(params) + np.abs(self.starts) + TINY)
        turns = np.abs(self._phase_gaps(params)) / math.tau
        gaps[:, :, self.phases] = turns
        from_starts = (gaps[:, :, self.is_started] ** 2).sum(axis=2)
        is_negative = params < 0
        is_negative[:, :, self.phases] = False
        # One nonlinear parameter outweighs all the linear ones.
        negatives = is_negative @ np.where(self.formula.linear, 1, len(self.starts))
        contradicted = names_contradicted(self.formula, params)
        return np.array([from_starts, contradicted, negatives, turns.sum(axis=2)])
