"""Least squares for many members that share some parameters, and each have others of their own.

The Jacobian is shaped like an arrow: a block for each member's own parameters, beside dense columns
for the shared ones. At each trial of the shared parameters, every member's own follow along their
tangent, and the stacked kernel corrects them. Their columns are then projected out, member by
member, and what is left merges into one small factor for Levenberg–Marquardt. So the work grows
only with the members and the rows.

A `table` is (members, parameters), and each of its shared columns holds one value.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.threads import parallel_map
from fitd.solvers.linalg.factors import triangle
from fitd.solvers.nonlinear.elimination import eliminate
from fitd.solvers.nonlinear.jacobian import Stack, linearise
from fitd.solvers.nonlinear.marquardt import TOLERANCE, WIDE_RADIUS, solve_by_passes
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.nonlinear.tangent import Settled, Tangent, costs_of, noise_in, rounding_of
from fitd.solvers.solution import Control, Solution, Stop

#: In a trial, the members' tolerance is this share of the step that led to it. Finer work would be
#: undone by the next step, which is about that much shorter.
_SHARE_OF_STEP = 1e-2
#: It is never looser than this.
_LOOSEST = 1e-2
#: Members within this tolerance have their costs right to the rounding.
_EXACT = 1e-8
#: A member that needs more steps in one trial is running off to infinity, and gains little more.
_TRIAL_ITERATIONS = 50
#: The tangent has misled a member that needs more corrections than this.
_CORRECTIONS = 8
#: A part of a stack is worth waking a thread for from this many rows, which take about 0.3 ms for
#: each step. There are at most so many parts.
_PART_ROWS, _MOST_PARTS = 10_000, 8


def rough_control(control: Control) -> Control:
    """For settling members whose shared values are yet to take their first step."""
    return Control(control.deadline, _TRIAL_ITERATIONS, _LOOSEST)


class Arrow(NamedTuple):
    """Minimises the sum of the stacks' costs, all between the same bounds."""

    #: Each with the indexes of the members that it holds, in ascending order.
    stacks: Sequence[tuple[Ints, Stack]]
    #: Which parameters are shared, and which enter linearly.
    is_shared: Flags
    is_linear: Flags
    #: [lower, upper].
    bounds: Floats

    def of_members(self, chosen: Ints) -> "Arrow":
        """With only these members, which must be in ascending order."""
        stacks = []
        for members, stack in self.stacks:
            places = np.searchsorted(members, chosen).clip(max=len(members) - 1)
            found = np.flatnonzero(members[places] == chosen)
            if len(found):
                stacks.append((found, stack.take(places[found])))
        return self._replace(stacks=stacks)

    def are_free(self, table: Floats) -> Flags:
        """Which values are neither fixed nor on a bound."""
        return (table > self.bounds[0]) & (table < self.bounds[1])

    def factors(self, table: Floats) -> Floats:
        """Each member's factor of [Jacobian | residual]."""

        def of_part(chosen: Ints | slice, stack: Stack) -> Sequence[Floats]:
            program, x, y, weights, units, _ = stack
            return linearise(program, x, y, weights, units, np.ascontiguousarray(table[chosen]))[:1]

        return self._by_parts(of_part)[0]

    def at(self, table: Floats) -> Settled:
        """The members as they stand, which are taken to have converged."""
        factors, members = self.factors(table), len(table)
        stops = np.full(members, Stop.CONVERGED.value)
        return Settled(table, costs_of(factors), stops, np.zeros(members, np.int64), factors)

    def settle(self, starts: Floats, control: Control, is_held: Flags | None = None) -> Settled:
        """Minimise each member over its own parameters, from the best of its starts (members,
        starts, parameters). Held values, by default the shared ones, stay as in the first start."""
        is_held = self._held(is_held, len(starts))
        solved = self.is_linear & ~is_held.all(axis=0) & np.isinf(self.bounds).all(axis=0)
        settled = self._descend(starts, control, is_held, solved)
        failed = np.flatnonzero(np.isinf(settled.costs))
        if len(failed) and solved.any():
            # Solving for the linear parameters gives up where they cancel.
            part = self.of_members(failed)
            again = part._descend(starts[failed], control, is_held[failed], solved & False)
            return settled.lowered(failed, again)
        return settled

    def revisit(
        self,
        settled: Settled,
        chosen: Ints,
        starts: Floats,
        control: Control,
        is_held: Flags | None = None,
    ) -> Settled:
        """With the chosen members settled from their starts, wherever that leads lower."""
        if not len(chosen):
            return settled
        table, is_held = settled.table, self._held(is_held, len(settled.table))
        starts = np.where(is_held[chosen, None], table[chosen, None], starts)
        found = self.of_members(chosen).settle(starts, control, is_held[chosen])
        return settled.lowered(chosen, found)

    def tangent(self, settled: Settled, is_held: Flags) -> Tangent:
        is_held = self._held(is_held, len(settled.table))
        # A member that is running off to infinity, as a flat one does, cannot follow its tangent.
        # It is as if on a bound, and projecting its columns out would give a false gradient.
        can_follow = (settled.stops == Stop.CONVERGED.value)[:, None] | self.is_linear
        following = self.are_free(settled.table) & ~is_held & can_follow
        return Tangent(settled, is_held, eliminate(settled.factors, following))

    def follow(self, tangent: Tangent, table: Floats, control: Control) -> Settled:
        """The members settled again, once the held values have changed to those of this table.

        The tangent predicts each minimum, and a few steps correct it. A member that it misleads
        is settled with all care, from the better of its old place and the predicted one.
        """
        (predicted, ceilings), is_held = tangent.predict(table), tangent.is_held
        corrections = min(control.iterations_or(_CORRECTIONS), _CORRECTIONS)
        brief = Control(control.deadline, corrections, control.tolerance, min_iterations=0)
        found = self.settle(predicted[:, None], brief, is_held)
        found.iterations[:] += 1
        is_led = (found.stops == Stop.CONVERGED.value) & (found.costs <= ceilings)
        if is_led.all():
            return found
        misled = np.flatnonzero(~is_led)
        starts = np.stack([table[misled], predicted[misled]], axis=1)
        return self.revisit(found, misled, starts, control, is_held)

    def minimise(self, settled: Settled, control: Control) -> tuple[Solution, Settled]:
        """The minimum, from members that need be only roughly settled. The solution is that of the
        shared parameters, and its stop says nothing of the members'."""
        tangent = self.tangent(settled, self.is_shared)
        if not self.is_shared.any():
            settled = self._finished(tangent, control)
            history = [float(settled.costs.sum())] * control.keep_history
            steps = int(settled.iterations.max())
            return Solution(np.empty(0), Stop.CONVERGED, steps, history), settled
        solution, tangent = _Trials(self, tangent, control).run()
        has_moved = (solution.params != settled.table[0, self.is_shared]).any()
        settled = self._finished(tangent, control)
        is_rough = tangent.roughness > max(control.tolerance_or(0.0), _EXACT)
        if solution.stop == Stop.CONVERGED and (is_rough or not has_moved):
            # Members that were not yet settled may have hidden a step of the shared parameters.
            again = control.after(solution)._replace(min_iterations=0)
            later, tangent = _Trials(self, self.tangent(settled, self.is_shared), again).run()
            if later.iterations:
                return solution.then(later), self._finished(tangent, control)
        return solution, settled

    def minimise_from(self, starts: Floats, control: Control) -> tuple[Solution, Settled]:
        """The same, from starts as for `settle`."""
        return self.minimise(self.settle(starts, rough_control(control)), control)

    def _held(self, is_held: Flags | None, members: int) -> Flags:
        """As flags for each member. By default, the shared values are held."""
        is_held = self.is_shared if is_held is None else is_held
        return is_held if is_held.ndim == 2 else is_held[None].repeat(members, axis=0)

    def _finished(self, tangent: Tangent, control: Control) -> Settled:
        """With every member within the caller's tolerance."""
        settled, share = tangent.settled, control.tolerance_or(TOLERANCE) ** 2
        is_near = tangent.elimination.gains() <= share * settled.costs
        is_near &= settled.stops == Stop.CONVERGED.value
        # The tangent does not show what leaving a bound would gain.
        may_leave = ~tangent.is_held & (self.bounds[0] < self.bounds[1])
        if is_near.all() and not (may_leave & ~self.are_free(settled.table)).any():
            return settled
        last = Control(control.deadline, control.max_iterations, control.tolerance)
        return self.follow(tangent, settled.table, last)

    def _descend(self, starts: Floats, control: Control, is_held: Flags, solved: Flags) -> Settled:
        members, count, size = starts.shape
        constraints = np.zeros((members, 3, size))
        constraints[:, :2] = np.where(is_held[:, None], starts[:, :1], self.bounds)

        def of_part(chosen: Ints | slice, stack: Stack) -> Settled:
            held = stack._replace(constraints=constraints[chosen])
            factors = np.empty((len(stack.y), size + 1, size + 1))
            found = minimise(held, starts[chosen], solved, control, WIDE_RADIUS, count > 1, factors)
            params, costs, stops, iterations, _ = found
            factors[np.isinf(costs[:, 0])] = math.nan
            table = np.ascontiguousarray(params[:, 0])
            return Settled(table, costs[:, 0], stops[:, 0], iterations[:, 0], factors)

        return Settled._make(self._by_parts(of_part))

    def _by_parts(self, work: Callable[[Ints | slice, Stack], Sequence[Any]]) -> Sequence[Any]:
        """The arrays that the work gives for some members and their stack, for all the members in
        order. Threads share the stacks that are large."""
        small, large = [], []
        for chosen, stack in self.stacks:
            count = min(stack.y.size // _PART_ROWS, _MOST_PARTS, len(chosen))
            if not count:
                small.append((chosen, stack))
            for k in range(count):
                part = slice(k * len(chosen) // count, (k + 1) * len(chosen) // count)
                large.append((chosen[part], stack.take(part)))
        parts = small + large
        if len(parts) == 1:
            return work(slice(None), parts[0][1])
        found = [work(*part) for part in small] + parallel_map(lambda part: work(*part), large)
        order = np.concatenate([chosen for chosen, _ in parts]).argsort()
        return [np.concatenate(arrays).take(order, axis=0) for arrays in zip(*found, strict=True)]


class _Trial(NamedTuple):
    """The members at some shared values."""

    values: Floats
    cost: float
    tangent: Tangent
    #: The factor of the shared columns and the residual, with the members' own projected out.
    merged: Floats


class _Trials:
    """The trials of the shared parameters. Each sets out from the best so far."""

    def __init__(self, arrow: Arrow, start: Tangent, control: Control) -> None:
        self._arrow, self._shared = arrow, np.flatnonzero(arrow.is_shared)
        self._control = control
        # No trial need be finer than the caller's tolerance, but none may undo what the start has.
        self._finest = min(control.tolerance_or(TOLERANCE), max(start.roughness, TOLERANCE))
        self._best = self._merge(start)
        self._latest: _Trial | None = None

    def run(self) -> tuple[Solution, Tangent]:
        """The minimum, and the members there."""

        def factor(values: Floats) -> Floats:
            self._latest = self._best if self._latest is None else self._try(values)
            if self._latest.cost <= self._best.cost:
                self._best = self._latest
            return self._latest.merged

        lower, upper = self._arrow.bounds[:, self._shared]
        solution = solve_by_passes(factor, self._best.values, lower, upper, self._control)
        if solution.stop == Stop.STALLED and self._is_lost_in_rounding():
            solution = solution._replace(stop=Stop.CONVERGED)
        for trial in (self._best, self._latest):
            if trial is not None and (trial.values == solution.params).all():
                return solution, trial.tangent
        return solution, self._try(solution.params).tangent

    def _try(self, values: Floats) -> _Trial:
        arrow, best = self._arrow, self._best
        moved = best.merged[:-1, :-1] @ (values - best.values)
        step = math.sqrt(moved @ moved / best.cost) if 0 < best.cost < math.inf else 0.0
        tolerance = min(max(_SHARE_OF_STEP * step, self._finest), _LOOSEST)
        table = best.tangent.settled.table.copy()
        table[:, self._shared] = values
        own = Control(self._control.deadline, _TRIAL_ITERATIONS, tolerance)
        return self._merge(arrow.tangent(arrow.follow(best.tangent, table, own), arrow.is_shared))

    def _merge(self, tangent: Tangent) -> _Trial:
        settled, shared = tangent.settled, self._shared
        values, cost = settled.table[0, shared], float(settled.costs.sum())
        if not cost < math.inf:
            return _Trial(values, math.inf, tangent, np.full((len(shared) + 1,) * 2, math.inf))
        return _Trial(values, cost, tangent, tangent.merged(shared, cost))

    def _is_lost_in_rounding(self) -> bool:
        """Whether all that a further step promises is the rounding of the members' own terms, which
        the merged factor does not show."""
        _, cost, (settled, *_), merged = self._best
        if not cost < math.inf:
            return False
        rounding = rounding_of(settled.factors[:, :, :-1], settled.table)
        free = self._arrow.are_free(settled.table[0])[self._shared]
        gains = triangle(merged[:, [*free, True]])[:-1, -1]
        return bool(gains @ gains <= noise_in(cost, rounding))
