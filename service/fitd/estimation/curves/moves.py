"""A formula's symmetries: the changes of its parameters that leave its curve as it is.

They are found once for each formula, by trying signs, half turns and exchanges on made-up data.
Each is checked again on the real fit, so one that holds only by chance does no harm.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fitd.estimation.curves.landscape import curves, holding, screen, solvable, sum_of_squares
from fitd.formula.binding import Formula
from fitd.formula.components import components_of
from fitd.formula.names import natural_order
from fitd.formula.program import evaluate
from fitd.formula.structure import structure_of
from fitd.runtime.arrays import TINY, Flags, Floats
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import LOWER, UPPER, Y_SCALE, Stack, unconstrained
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

Pairs = tuple[tuple[int, int], ...]
#: The parameters that are fixed, with their values.
Fixed = tuple[tuple[int, float], ...]
Item = TypeVar("Item")
Finder = Callable[[Formula, Fixed, Deadline], tuple[Item, ...]]

#: Bounds on the work for one formula: the nonlinear parameters among which any exchange is tried,
#: those for which a move may need a refit, and the moves of each kind.
_MOST_EXCHANGED, MOST_REFITTED, _MOST_MOVES = 16, 8, 600
#: The made-up data: how many sets are drawn and kept, and their range, in which most formulas are
#: defined and none is flat.
_DRAWN_SETS, _KEPT_SETS, _GENERIC_RANGE = 16, 4, (0.3, 2.0)
#: Curves this near each other, as a share of their size, differ only by rounding.
_SAME_CURVE = 1e-10
#: Values this near each other differ only by the rounding of a solve.
_SAME_VALUE = 1e-9
#: And by that of a refit on the made-up data, which may be ill-conditioned.
_REFITTED_VALUE = 1e-4
#: A refit to an exact curve converges quadratically once it is near, so it needs few steps.
REFIT_STEPS = 60


class Move(NamedTuple):
    """Exchanges, changes of sign, and half a turn of a phase. The linear parameters follow."""

    swaps: Pairs = ()
    flips: tuple[int, ...] = ()
    turned: int | None = None
    #: Whether nothing has to follow, not even the linear parameters.
    is_complete: bool = False
    #: Whether the other nonlinear parameters have to follow too, as V does when ka and ke swap.
    needs_refit: bool = False
    #: Whether it only respells the fit: by swapping like terms, or changing signs or phases.
    is_cosmetic: bool = True

    def applied(self, params: Floats) -> Floats:
        moved = params.copy()
        for a, b in self.swaps:
            moved[..., a], moved[..., b] = params[..., b], params[..., a]
        for flip in self.flips:
            moved[..., flip] *= -1
        if self.turned is not None:
            moved[..., self.turned] += math.pi
        return moved


@functools.lru_cache(8192)
def ascending_pair(formula: Formula, swaps: Pairs) -> tuple[int, int] | None:
    """Two parameters that a move exchanges, of which the first should be the smaller.

    The earliest nonlinear one in the formula decides. Numbered ones ascend, and otherwise the first
    is the larger.
    """
    partners = dict(swaps) | {b: a for a, b in swaps}
    for first in formula.appearance:
        if first in partners and not formula.linear[first]:
            pair = (partners[first], first)
            stems = {re.sub("[0-9]+", "", formula.names[k]).casefold() for k in pair}
            if len(stems) > 1:
                return pair
            low, high = sorted(pair, key=lambda k: natural_order(formula.names[k]))
            return low, high
    return None


def follow(
    formula: Formula, exact: Stack, moves: tuple[Move, ...], moved: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """Let the other parameters follow each move, as near to the curve as the bounds allow.

    `exact` has each fit's own curve as its y, and `moved` is (fits, moves, params). Gives those
    params, and their costs.
    """
    params, costs = screen(formula, exact, moved, deadline)
    for k, move in enumerate(moves):
        if move.needs_refit:
            held = [
                j for j in (*itertools.chain(*move.swaps), *move.flips) if not formula.linear[j]
            ]
            part = holding(exact, held, params[:, k, held])
            solved = solvable(formula, part, False)
            found = minimise(part, params[:, k : k + 1], solved, Control(deadline, REFIT_STEPS))
            params[:, k], costs[:, k] = found.params[:, 0], found.cost[:, 0]
    # A value that need not have changed keeps every digit, and so stays on its bound.
    for kept in (moved, -moved):
        params = np.where(np.abs(params - kept) <= _SAME_VALUE * np.abs(kept), kept, params)
    return params.clip(exact.constraints[:, None, LOWER], exact.constraints[:, None, UPPER]), costs


def rounding_of(exact: Stack) -> Floats:
    """The cost below which a curve is the same as each fit's. Shape: (fits, 1)."""
    return _SAME_CURVE**2 * sum_of_squares(exact, exact.y)[:, None]


def once_for_each_formula(find: Finder[Item]) -> Finder[Item]:
    """Keep what is found. Trials that the deadline cuts short find nothing, and are not kept."""

    @functools.wraps(find)
    def recall(formula: Formula, fixed: Fixed, deadline: Deadline) -> tuple[Item, ...]:
        known = _known_of(formula, fixed)
        if find not in known and not deadline.expired():
            found = find(formula, fixed, deadline)
            if not deadline.expired():
                known[find] = found
        return known.get(find, ())

    return recall


@functools.lru_cache(256)
def _known_of(formula: Formula, fixed: Fixed) -> dict[object, tuple[Any, ...]]:
    return {}


@once_for_each_formula
def symmetries(formula: Formula, fixed: Fixed, deadline: Deadline) -> tuple[Move, ...]:
    """The moves that keep the curve, with these parameters `fixed` at these values. None is a
    product of others, and one that changes nothing comes first if there are phases to unwind."""
    free = [k for k in formula.nonlinear if k not in dict(fixed)]
    trial = Trial(formula, fixed, deadline)
    phases = [k for k in structure_of(formula).phases if k in free]
    found = [Move(is_complete=True)] if phases else []
    found += trial.passing([Move(turned=phase) for phase in phases])
    pairs = [pair for pair in itertools.permutations(free, 2) if _may_interact(formula, pair)]
    found += trial.passing(
        [Move(flips=pair, turned=pair[0]) for pair in pairs if pair[0] in phases]
    )
    found += _changes_of_sign(formula, free, trial)
    like = trial.passing([Move(swaps) for swaps in _like_swaps(formula)], may_refit=True)
    found += like
    found += _other_exchanges(formula, free, like, trial)
    return tuple(_without_needless_refits(found))


def _changes_of_sign(formula: Formula, free: list[int], trial: "Trial") -> Iterator[Move]:
    """Of up to three parameters. That others follow a sign is no news, unless they shape the curve
    and take new values."""
    found: set[tuple[int, ...]] = set()
    for count in (1, 2, 3):
        sets = [flips for flips in _products(free, count, found) if _may_interact(formula, flips)]
        for move in trial.passing([Move(flips=flips) for flips in sets], may_refit=count == 1):
            yield move._replace(is_cosmetic=not move.needs_refit or trial.only_reorders(move))
            if not move.needs_refit:
                found.add(move.flips)


def _other_exchanges(
    formula: Formula, free: list[int], like: list[Move], trial: "Trial"
) -> Iterator[Move]:
    """Of up to three pairs of parameters, apart from those that `like` components exchange."""
    explained = {frozenset(pair) for move in like for pair in move.swaps}
    pairs = [
        pair
        for pair in itertools.combinations(free[:_MOST_EXCHANGED], 2)
        if frozenset(pair) not in explained and _may_interact(formula, pair)
    ]
    found: set[Pairs] = set()
    for count in (1, 2, 3):
        sets = _products(pairs, count, found)
        disjoint = [swaps for swaps in sets if len(set(itertools.chain(*swaps))) == 2 * count]
        for move in trial.passing([Move(swaps) for swaps in disjoint], may_refit=count == 1):
            are_like_terms = _stand_apart(formula, move.swaps) and trial.only_reorders(move)
            yield move._replace(is_cosmetic=are_like_terms)
            found.add(move.swaps)


def _may_interact(formula: Formula, parameters: tuple[int, ...]) -> bool:
    """Like components trade places whole, so no other move involves two of them."""
    owners = _like_owners(formula)
    return len({owners[k] for k in parameters if k in owners}) < 2


@functools.lru_cache(256)
def _like_owners(formula: Formula) -> dict[int, int]:
    """The component of each parameter, where there are others of its kind."""
    components = components_of(formula)
    kinds = [own.kind for own in components]
    alike = [own for own in components if kinds.count(own.kind) > 1]
    return {k: place for place, own in enumerate(alike) for k in own.parameters}


def _products(
    items: list[Item], count: int, found: set[tuple[Item, ...]]
) -> list[tuple[Item, ...]]:
    """Sets of so many items, but for those that hold a set which was `found` to work by itself."""
    sets = itertools.islice(itertools.combinations(items, count), _MOST_MOVES)
    return [own for own in sets if not any(set(part) <= set(own) for part in found)]


def _like_swaps(formula: Formula) -> Iterator[Pairs]:
    """Of very many like components, only those near each other. That still sorts them."""
    components = components_of(formula)
    pairs = []
    for kind in {own.kind for own in components}:
        places = enumerate(k for k, own in enumerate(components) if own.kind == kind)
        pairs += [(j - i, a, b) for (i, a), (j, b) in itertools.combinations(places, 2)]
    for a, b in sorted(pair[1:] for pair in sorted(pairs)[:_MOST_MOVES]):
        yield tuple(zip(components[a].parameters, components[b].parameters, strict=True))


def _stand_apart(formula: Formula, swaps: Pairs) -> bool:
    """Whether no two that trade places meet in one constant, as ka and ke do in ka/(ka − ke). Those
    that do play different parts, even if the formula is symmetric in them."""
    graph = formula.graph
    constants = [k for k in graph.parts_of(formula.result) if not graph.depends_on_x(k)]
    return not any(set(pair) <= set(graph.parameters_in(k)) for k in constants for pair in swaps)


def _without_needless_refits(moves: list[Move]) -> Iterator[Move]:
    """A refit may only find the rest of a move that is known, such as a second sign."""
    direct = [move for move in moves if not move.needs_refit]
    for move in moves:
        is_part = (
            set(move.flips) <= set(other.flips) and set(move.swaps) <= set(other.swaps)
            for other in direct
        )
        if not (move.needs_refit and any(is_part)):
            yield move


class Trial:
    """Tries moves on a few made-up data sets, which the formula fits exactly."""

    def __init__(self, formula: Formula, fixed: Fixed, deadline: Deadline) -> None:
        self.formula = formula
        self.deadline = deadline
        random, size = np.random.default_rng(0), len(formula.names)
        held, values = [k for k, _ in fixed], np.array([value for _, value in fixed])
        params = random.uniform(*_GENERIC_RANGE, (_DRAWN_SETS, size))
        params[:, held] = values
        x = random.uniform(*_GENERIC_RANGE, (2 * size + 8, len(formula.columns)))
        is_finite = np.isfinite([evaluate(formula.program, x, own, False)[0] for own in params])
        kept = (-is_finite.sum(axis=1)).argsort(kind="stable")[:_KEPT_SETS]
        kept = kept[is_finite[kept].any(axis=1)]
        self.params = params[kept]
        self.stack: Stack | None = None
        if len(kept):
            # Rows outside the formula's domain give way to copies of the others.
            rows = np.array([np.resize(np.flatnonzero(is_finite[k]), len(x)) for k in kept])
            ones, units = np.ones(rows.shape), np.ones((len(kept), 2))
            stack = Stack(
                formula.program, x[rows], ones, ones, units, unconstrained(size, len(kept))
            )
            y = curves(stack, self.params)
            units[:, Y_SCALE] = 1 / (np.abs(y).max(axis=1) + TINY)
            self.stack = holding(stack._replace(y=y, units=units), held, values)

    def passing(self, moves: list[Move], may_refit: bool = False) -> list[Move]:
        """The moves that keep the curve of some data set. With no data, any might."""
        moves = [] if self.deadline.expired() else moves[:_MOST_MOVES]
        if not moves or self.stack is None:
            return moves
        works = np.any(self._outcome(self.stack, moves)[1], axis=0).tolist()
        failed = [move for move, does in zip(moves, works, strict=True) if not does]
        passed = self._marked_complete(self.stack, list(itertools.compress(moves, works)))
        if may_refit and 1 < len(self.formula.nonlinear) <= MOST_REFITTED:
            passed += self.passing([move._replace(needs_refit=True) for move in failed])
        return passed

    def _marked_complete(self, stack: Stack, moves: list[Move]) -> list[Move]:
        if not moves:
            return moves
        moved = np.stack([move.applied(self.params) for move in moves], axis=1)
        none_solved = np.zeros(moved.shape[2], bool)
        costs = minimise(stack, moved, none_solved, Control(self.deadline, 0)).cost
        is_complete = np.all(costs <= rounding_of(stack), axis=0).tolist()
        return [
            move._replace(is_complete=own) for move, own in zip(moves, is_complete, strict=True)
        ]

    def only_reorders(self, move: Move) -> bool:
        """Whether a move gives the same values in other places, but for their signs."""
        if self.stack is None:
            return True
        params, works = self._outcome(self.stack, [move])
        before, after = (np.sort(np.abs(own), axis=1) for own in (self.params, params[:, 0]))
        return bool(np.isclose(before, after, _REFITTED_VALUE)[works[:, 0]].all(axis=1).any())

    def _outcome(self, stack: Stack, moves: list[Move]) -> tuple[Floats, Flags]:
        moved = np.stack([move.applied(self.params) for move in moves], axis=1)
        params, costs = follow(self.formula, stack, tuple(moves), moved, self.deadline)
        return params, costs <= rounding_of(stack)
