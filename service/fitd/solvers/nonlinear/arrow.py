"""Least squares for many members that share some parameters, and each have others of their own.

The Jacobian is shaped like an arrow: a block for each member's own parameters, beside dense columns
for the shared ones. At each trial of the shared parameters, the stacked kernel minimises every
member over its own. Their columns are then projected out, member by member, and what is left merges
into one small factor for Levenberg–Marquardt. So the work grows only with the members and the rows.

A `table` is (members, parameters), and each of its shared columns holds one value.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitd.runtime.arrays import EPSILON, Flags, Floats, Ints
from fitd.solvers.linalg.factors import squared, triangle
from fitd.solvers.nonlinear.jacobian import Stack, linearise
from fitd.solvers.nonlinear.marquardt import solve_by_passes
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Solution, Stop

#: Members are solved this many times more finely than the shared parameters, but need no more than
#: the second tolerance, at which their cost is right to its rounding.
_FINER, _MEMBER_TOLERANCE = 3, 1e-8
#: A member that needs more steps in one trial is running off to infinity, and gains little more.
_TRIAL_ITERATIONS = 50
#: From a start near the minimum, the first step may be a full Gauss–Newton one.
WIDE_RADIUS = 100.0
#: A column depends on those before it if they leave this share of its length, which is rounding.
_DEPENDENT = 1e-13
#: Residuals within this many roundings of the curve's terms are noise.
_ROUNDINGS = 16


class Settled(NamedTuple):
    """Each member at the minimum over its own parameters."""

    table: Floats
    costs: Floats
    stops: Ints
    iterations: Ints


class Elimination(NamedTuple):
    """The members' factors, once some of their columns are projected out of the others."""

    #: (members, parameters): those columns, less any that depend on others of them.
    removed: Flags
    #: (members, parameters, parameters). Row k is that of R if column k was removed, and otherwise
    #: that of the identity.
    pivot_rows: Floats
    #: (members, rows, parameters + 1): what is left of the columns, and of the residual.
    rest: Floats

    def merged(self, shared: Ints) -> Floats:
        """The factor of what is left of the shared columns and of the residual."""
        rows = self.rest[:, :, [*shared, -1]]
        return squared(triangle(rows.reshape(-1, len(shared) + 1)))

    def directions(self) -> Floats:
        """(members, parameters, parameters). For a removed k, column k moves the fit by length 1,
        at right angles to the others. For any other, it moves parameter k by 1, and the removed
        ones follow so as to undo all that they can."""
        size = self.pivot_rows.shape[1]
        # Back-substitution, which unlike LAPACK's pivoting is blind to the parameters' units.
        inverse = np.broadcast_to(np.eye(size), self.pivot_rows.shape).copy()
        for k in np.flatnonzero(self.removed.any(axis=0))[::-1]:
            row = self.pivot_rows[:, k].copy()
            pivot, row[:, k] = row[:, k].copy(), 0.0
            inverse[:, k] -= np.einsum("mj,mjc->mc", row, inverse)
            inverse[:, k] /= pivot[:, None]
        return inverse


def eliminate(factors: Floats, wanted: Flags) -> Elimination:
    """Project each member's `wanted` columns out of the rest, by modified Gram–Schmidt."""
    members, size = wanted.shape
    rest, removed = factors.copy(), np.zeros_like(wanted)
    pivot_rows = np.broadcast_to(np.eye(size), (members, size, size)).copy()
    for k in np.flatnonzero(wanted.any(axis=0)):
        whole = np.einsum("mr,mr->m", factors[:, :, k], factors[:, :, k])
        left = np.einsum("mr,mr->m", rest[:, :, k], rest[:, :, k])
        removed[:, k] = is_new = wanted[:, k] & (left > _DEPENDENT**2 * whole)
        unit = rest[:, :, k] * np.where(is_new, 1 / np.sqrt(left), 0.0)[:, None]
        overlaps = unit[:, None] @ rest
        rest -= unit[:, :, None] * overlaps
        rest[is_new, :, k] = 0.0
        pivot_rows[is_new, k] = overlaps[is_new, 0, :size]
    return Elimination(removed, pivot_rows, rest)


def with_cost(factor: Floats, cost: float) -> Floats:
    """The factor with its last entry set so that its residual has this sum of squares."""
    explained = float(factor[:-1, -1] @ factor[:-1, -1])
    factor[-1, -1] = math.sqrt(max(cost - explained, 0.0)) if cost < math.inf else math.inf
    return factor


class Arrow(NamedTuple):
    """Minimises the sum of the stacks' costs, all between the same bounds."""

    #: Each with the indexes of the members that it holds.
    stacks: Sequence[tuple[Ints, Stack]]
    #: Which parameters are shared, and which enter linearly.
    is_shared: Flags
    is_linear: Flags

    @property
    def bounds(self) -> Floats:
        """[lower, upper]."""
        return self.stacks[0][1].constraints[0, :2]

    def are_free(self, table: Floats) -> Flags:
        """Which values are neither fixed nor on a bound."""
        return (table > self.bounds[0]) & (table < self.bounds[1])

    def factors(self, table: Floats) -> Floats:
        """Each member's factor of [Jacobian | residual]."""
        members, size = table.shape
        factors = np.empty((members, size + 1, size + 1))
        for chosen, (program, x, y, weights, units, _) in self.stacks:
            factors[chosen] = linearise(program, x, y, weights, units, table[chosen])[0]
        return factors

    def settle(self, starts: Floats, control: Control, held: Flags | None = None) -> Settled:
        """Minimise each member over its own parameters, from the best of its starts (members,
        starts, parameters). `held` marks further values that stay as in the first start."""
        members, _, size = starts.shape
        is_held = np.broadcast_to(self.is_shared if held is None else held, (members, size))
        is_held = is_held | self.is_shared
        solved = self.is_linear & ~is_held.all(axis=0) & np.isinf(self.bounds).all(axis=0)
        counts = np.empty((2, members), np.int64)
        settled = Settled(np.empty((members, size)), np.empty(members), counts[0], counts[1])
        for chosen, stack in self.stacks:
            constraints, own = stack.constraints.copy(), starts[chosen]
            np.copyto(constraints[:, :2], own[:, :1], where=is_held[chosen, None])
            stack, choose = stack._replace(constraints=constraints), starts.shape[1] > 1
            found = minimise(stack, own, solved, control, WIDE_RADIUS, choose)
            failed = np.flatnonzero(np.isinf(found.cost[:, 0]))
            if len(failed) and solved.any():
                # Solving for the linear parameters gives up where they cancel.
                part, none = stack.take(failed), solved & False
                again = minimise(part, own[failed], none, control, WIDE_RADIUS, choose)
                found = found.replacing(failed, again)
            for whole, values in zip(settled, found, strict=False):
                whole[chosen] = values[:, 0]
        return settled

    def minimise(self, starts: Floats, control: Control) -> tuple[Solution, Settled]:
        """The minimum, from starts as for `settle`. The solution is that of the shared parameters,
        and its stop says nothing of the members'."""
        trials = _Trials(self, starts, control)
        if not self.is_shared.any():
            settled = self.settle(starts, control._replace(keep_history=False))
            history = [float(settled.costs.sum())] * control.keep_history
            steps = int(settled.iterations.max())
            return Solution(np.empty(0), Stop.CONVERGED, steps, history), settled
        lower, upper = self.bounds[:, self.is_shared]
        start = np.clip(starts[0, 0, self.is_shared], lower, upper)
        solution = solve_by_passes(trials.factor, start, lower, upper, control)
        if solution.stop == Stop.STALLED and trials.is_lost_in_rounding():
            solution = solution._replace(stop=Stop.CONVERGED)
        best = trials.settled
        is_rough = control.tolerance_or(0.0) > _FINER * _MEMBER_TOLERANCE
        if best is not None and is_rough and (best.stops == Stop.CONVERGED).all():
            return solution, best
        last = Control(control.deadline, control.max_iterations, control.tolerance)
        return solution, self.settle(trials.starts_at(solution.params)[:, :1], last)


class _Trials:
    """The trials of the shared parameters. Each sets out from the best so far."""

    def __init__(self, arrow: Arrow, starts: Floats, control: Control) -> None:
        self._arrow, self._starts, self._shared = arrow, starts, np.flatnonzero(arrow.is_shared)
        tolerance = max(control.tolerance_or(0.0) / _FINER, _MEMBER_TOLERANCE)
        self._control = Control(control.deadline, _TRIAL_ITERATIONS, tolerance)
        self._cost = math.inf
        #: At the best trial: the members, their factors, their elimination and the merged factor.
        self.settled: Settled | None = None
        self._best: tuple[Floats, Elimination, Floats] | None = None

    def starts_at(self, values: Floats) -> Floats:
        """The best table with these shared values; and the same where the tangent leads."""
        starts = self._starts
        if self._best is not None:
            step = values - starts[0, 0, self._shared]
            ahead = starts[:, 0] + self._best[1].directions()[:, :, self._shared] @ step
            starts = np.stack([starts[:, 0], ahead], axis=1)
        starts = starts.copy()
        starts[:, :, self._shared] = values
        return starts

    def factor(self, values: Floats) -> Floats:
        arrow = self._arrow
        settled = arrow.settle(self.starts_at(values), self._control)
        cost = float(settled.costs.sum())
        if not cost < math.inf:
            return np.full((len(values) + 1, len(values) + 1), math.inf)
        factors = arrow.factors(settled.table)
        # A member that is running off to infinity, as a flat one does, cannot follow its tangent.
        # It is as if on a bound, and projecting its columns out would give a false gradient.
        can_follow = (settled.stops == Stop.CONVERGED)[:, None] | arrow.is_linear
        following = arrow.are_free(settled.table) & ~arrow.is_shared & can_follow
        elimination = eliminate(factors, following)
        merged = with_cost(elimination.merged(self._shared), cost)
        # Where the members' own can stand in for a shared parameter, only rounding is left of it.
        whole = np.einsum("mrk,mrk->k", factors, factors)[self._shared]
        merged[:, :-1] *= (merged[:, :-1] ** 2).sum(axis=0) > _DEPENDENT**2 * whole
        if cost <= self._cost:
            self._cost, self._starts, self.settled = cost, settled.table[:, None], settled
            self._best = factors, elimination, merged
        return merged

    def is_lost_in_rounding(self) -> bool:
        """Whether all that a further step promises is the rounding of the members' own terms, which
        the merged factor does not show."""
        if self._best is None:
            return False
        factors, _, merged = self._best
        table = self._starts[:, 0]
        rounding = rounding_of(factors[:, :, :-1], table) * _ROUNDINGS
        free = self._arrow.are_free(table)[0, self._shared]
        gains = triangle(merged[:, [*free, True]])[:-1, -1]
        return bool(gains @ gains <= rounding * (rounding + math.sqrt(self._cost)))


def rounding_of(designs: Floats, table: Floats) -> float:
    """The length of the rounding errors in the weighted fit, from each member's Jacobian."""
    return EPSILON * float(np.linalg.norm(designs * table[:, None]))
