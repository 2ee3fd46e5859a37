"""The search for a sum of many peaks, steps or waves, one component at a time.

Random candidates seldom put every component near its own feature. So, as in matching pursuit
(Mallat and Zhang, 1993), each is added where it removes most of what the others leave, and then all
are refitted. A component may also take half of a like one, which stood for two overlapping peaks.
At the end, the components that matter least are taken out and added again.

Left to itself, this may build a row of peaks from one broad peak and dips, or two peaks from a huge
pair that cancels. So it first allows only positive amplitudes, then only negative ones, and then
any, until one attempt leaves only noise.

A component that is left out has its amplitudes held at zero.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fitd.estimation.curves.landscape import (
    Proposals,
    curves,
    holding,
    leaves_only_noise,
    rounding_floor,
    screen,
    solvable,
)
from fitd.estimation.curves.search import FOLLOWED_STEPS, TRIAL_STEPS
from fitd.formula.binding import Formula
from fitd.formula.components import Component, components_of
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import within_bounds
from fitd.runtime.arrays import TINY, Floats
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import LOWER, UPPER, Stack
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: The plain search finds one or two components by itself, and sooner.
_FEWEST_COMPONENTS = 3
#: For each component that is added: the candidates that are compared, and the best fresh ones and
#: splits that are tried. `benchmarks/studies/hard_formulas.py` measures the outcome.
_CANDIDATES, _FRESH_TRIED, _SPLITS_TRIED = 96, 3, 3
#: The two halves of a split are this much narrower, and lie this many widths to either side. Their
#: sum then has nearly the spread of the whole, and a dip between them.
SPLIT_WIDTH, SPLIT_SHIFT = 0.55, 0.7
#: The other components will still move, so each refit can be rough.
_TOLERANCE = 1e-3
#: A smaller fall in cost than this share is only the same minimum, reached more exactly.
_LEAST_GAIN = 1e-4
#: How many of the least needed components may be moved in vain, once the residuals look like noise.
_MOVES_IN_VAIN = 3
#: A bound on the moves, for each component.
_MOST_MOVES = 3


class _Find(NamedTuple):
    params: Floats
    cost: float


def pursued_components(formula: Formula) -> list[Component]:
    """The components that can be added one at a time, if there are enough for that to pay."""
    structure = structure_of(formula)
    placed = {part.parameter for part in (*structure.offsets, *structure.waves)}
    components = [own for own in components_of(formula) if own.amplitudes]
    features = sum(not placed.isdisjoint(own.shaping) for own in components)
    return components if features >= _FEWEST_COMPONENTS else []


def pursue(formula: Formula, stack: Stack, deadline: Deadline) -> Floats:
    """Params near each fit's lowest minimum, within its bounds."""
    fits = (stack.take(slice(k, k + 1)) for k in range(len(stack.y)))
    return np.array([_best_attempt(formula, fit, deadline) for fit in fits])


def _best_attempt(formula: Formula, stack: Stack, deadline: Deadline) -> Floats:
    pursuit = _Pursuit(formula, stack, deadline)
    finds = []
    for signed in (*_with_one_sign(formula, stack), stack):
        finds.append(pursuit.finished(_Pursuit(formula, signed, deadline).run()))
        best = min(finds, key=lambda find: find.cost)
        if deadline.expired() or leaves_only_noise(stack, best.params[None])[0]:
            break
    return best.params


def _with_one_sign(formula: Formula, stack: Stack) -> list[Stack]:
    """The stack with positive amplitudes and with negative ones, where its bounds leave the choice.
    A wave has no such choice, since its phase takes the sign."""
    amplitudes = [k for own in pursued_components(formula) for k in own.amplitudes]
    lower, upper = stack.constraints[0, :2]
    open_signs = [k for k in amplitudes if lower[k] < 0 < upper[k]]
    if structure_of(formula).waves or not open_signs:
        return []
    positive, negative = stack.constraints.copy(), stack.constraints.copy()
    positive[:, LOWER, open_signs] = 0.0
    negative[:, UPPER, open_signs] = 0.0
    return [stack._replace(constraints=positive), stack._replace(constraints=negative)]


class _Pursuit:
    """For a stack of one fit."""

    def __init__(self, formula: Formula, stack: Stack, deadline: Deadline) -> None:
        self.formula = formula
        self.stack = stack
        self.deadline = deadline
        self.components = pursued_components(formula)
        owned = {k for component in self.components for k in component.shaping}
        self.shared = [k for k in formula.nonlinear if k not in owned]
        self.turns = itertools.count(1)

    def run(self) -> _Find:
        # Even a component that is left out must be finite, so all begin at a candidate that is.
        best = self._best(self.stack, self._draw(self.stack.y), 0)
        for count, component in enumerate(self.components, 1):
            if self.deadline.expired():
                return best
            best = self._added(best.params, component, self.components[count:])
        return self._rearranged(self.finished(best))

    def finished(self, find: _Find) -> _Find:
        return self._best(self.stack, find.params[None], FOLLOWED_STEPS)

    def _rearranged(self, best: _Find) -> _Find:
        """Move one component at a time, the least needed first, for as long as that helps."""
        pending = self._worth_moving(best.params)
        for _ in range(_MOST_MOVES * len(self.components)):
            if not pending or self.deadline.expired():
                break
            component = pending.pop(0)
            rest = self._best(self._without([component]), best.params[None], TRIAL_STEPS)
            moved = self._added(rest.params, component, [])
            if moved.cost < best.cost * (1 - _LEAST_GAIN) - rounding_floor(self.stack)[0, 0]:
                best = self.finished(moved)
                pending = self._worth_moving(best.params)
        return best

    def _worth_moving(self, params: Floats) -> list[Component]:
        """The components, by the cost that is left without each."""
        if self.deadline.expired():
            return []

        def cost_without(component: Component) -> float:
            return self._best(self._without([component]), params[None], 2).cost

        ordered = sorted(self.components, key=cost_without)
        is_good = leaves_only_noise(self.stack, params[None])[0]
        return ordered[:_MOVES_IN_VAIN] if is_good else ordered

    def _added(self, params: Floats, component: Component, left_out: list[Component]) -> _Find:
        """The best fit that was found with one more component."""
        stack = self._without(left_out)
        present = [c for c in self.components if c is not component and c not in left_out]
        like = [other for other in present if other.kind == component.kind]
        before = self._best(self._without([component, *left_out]), params[None], 0)
        residuals = stack.y - curves(stack, before.params[None])

        candidates = self._placements(params, component, like, self._draw(residuals))
        if not present:
            candidates[:, self.shared] = self._draw(residuals)[:, self.shared]
        candidates, costs = self._screened(stack, candidates)
        starts = [candidates[costs.argsort()[:_FRESH_TRIED]]]
        splits = [self._split(params, component, other) for other in like]
        if splits := [split for split in splits if split is not None]:
            # A split seldom helps until its halves have moved, so each is judged after a step.
            stepped, costs = self._descend(stack, np.array(splits), 2)
            starts.append(stepped[costs.argsort()[:_SPLITS_TRIED]])
        return self._best(stack, np.concatenate(starts), TRIAL_STEPS)

    def _draw(self, y: Floats) -> Floats:
        """Candidates for all the parameters, as if these were the data."""
        proposals = Proposals(self.formula, None, self.stack._replace(y=y), True)
        return proposals.draw(np.zeros(1, int), _CANDIDATES, next(self.turns))[0]

    def _placements(
        self, params: Floats, component: Component, like: list[Component], fresh: Floats
    ) -> Floats:
        """The params with fresh values for one component. Peaks of a spectrum are often alike, so
        every other candidate has the shape of a like component, and only its place is fresh."""
        candidates = np.tile(params, (len(fresh), 1))
        candidates[:, component.shaping] = fresh[:, component.shaping]
        if self._centre(component) is None:
            return candidates
        for place, other in enumerate(like):
            for own, theirs in zip(component.shaping, other.shaping, strict=True):
                if own != self._centre(component):
                    candidates[2 * place :: 2 * len(like), own] = params[theirs]
        return within_bounds(candidates[None], self.stack.constraints, 0)[0]

    def _centre(self, component: Component) -> int | None:
        """The parameter that puts a peak or a step in its place."""
        structure = structure_of(self.formula)
        centres = {offset.parameter for offset in structure.offsets}.difference(structure.phases)
        return next((k for k in component.shaping if k in centres), None)

    def _split(self, params: Floats, component: Component, other: Component) -> Floats | None:
        """The params with a like component shared between itself and this one, if it has a centre
        and a width. A width is any other parameter whose units are a power of the centre's."""
        centre, own_centre = self._centre(other), self._centre(component)
        if centre is None or own_centre is None:
            return None
        dimensions = structure_of(self.formula).dimensions[:, :-2]
        powers = (dimensions @ dimensions[centre] / (dimensions[centre] ** 2).sum()).round(1)
        widths = [k for k in (*other.shaping, *self.shared) if k != centre and abs(powers[k]) > 0]
        if not widths:
            return None
        shift = SPLIT_SHIFT * np.abs(params[widths[0]]) ** (1 / powers[widths[0]])
        split = params.copy()
        for k in set(widths).intersection(other.shaping):
            split[k] *= SPLIT_WIDTH ** powers[k]
        split[component.shaping] = split[other.shaping]
        split[centre] -= shift
        split[own_centre] += shift
        return split

    def _without(self, components: list[Component]) -> Stack:
        return holding(self.stack, [k for own in components for k in own.amplitudes], 0.0)

    def _screened(self, stack: Stack, candidates: Floats) -> tuple[Floats, Floats]:
        params, costs = screen(self.formula, stack, candidates[None], self.deadline)
        return params[0], costs[0]

    def _descend(self, stack: Stack, starts: Floats, steps: int) -> tuple[Floats, Floats]:
        """Where each start leads in so many steps, and the cost there."""
        starts, costs = self._screened(stack, starts)
        if not steps:
            return starts, costs
        control = Control(self.deadline, steps, _TOLERANCE)
        found = minimise(stack, starts[None], solvable(self.formula, stack, False), control)
        return found.params[0], found.cost[0]

    def _best(self, stack: Stack, starts: Floats, steps: int) -> _Find:
        params, costs = self._descend(stack, starts, steps)
        return _Find(params[costs.argmin()], float(costs.min()))


def assigned(formula: Formula, params: Floats, constraints: Floats) -> Floats:
    """Each fit's params with its like components exchanged so as to lie nearest their own bounds,
    and then clipped to them. Shapes: params (fits, params), constraints as in a `Stack`."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    result = params.copy()
    for kind in {component.kind for component in components_of(formula)}:
        slots = np.array([own.parameters for own in components_of(formula) if own.kind == kind])
        for fit, (lower, upper, _) in enumerate(constraints):
            values = params[fit, slots]
            # (bounded component, found component, parameter)
            outside = values - values.clip(lower[slots][:, None], upper[slots][:, None])
            distances = (
                outside / (np.ptp(values, axis=0) + np.abs(outside).max(axis=(0, 1)) + TINY)
            ) ** 2
            _, found = linear_sum_assignment(np.nan_to_num(distances.sum(axis=2)))
            result[fit, slots] = values[found]
    return result.clip(constraints[:, LOWER], constraints[:, UPPER])
