"""The joint least-squares minimum of a curve, with no start.

Each member is first fitted alone. The medians of those fits are the start, and their costs are a
floor: a joint fit that rises above it by no more than noise leaves no room for a better one.
Otherwise other shared values are tried, and members that lie far above their floors are searched
again with the shared values held.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.estimation.families import fit_curves
from fitd.estimation.noise import with_start_weights
from fitd.formula.structure import structure_of
from fitd.models.curves.model import as_curve
from fitd.problem.constraints import constrain
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.joint import JointProblem
from fitd.problem.spec import ParameterRule
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.arrow import Arrow, Settled
from fitd.solvers.solution import Control

#: Enough to tell minima apart. The caller polishes the winner.
_ROUGH_ITERATIONS, _ROUGH_TOLERANCE = 30, 1e-4
#: A smaller fall in cost is the same minimum, reached more exactly.
_LEAST_GAIN = 1e-6
#: With so few members, a median is no better than a guess, and other starts cost little.
_FEW_MEMBERS = 8
#: Rival starts are compared on this many members. So many of them lend their values, and so many
#: pairs of parameters trade places.
_SAMPLE_MEMBERS, _LENDERS, _SWAPS = 32, 4, 6
#: A rise in cost is noise if it lies within this many deviations of its χ².
_DEVIATIONS = 5.0
#: The worst members are searched first, and the rest only if that mends some.
_FIRST_SUSPECTS, _MOST_ROUNDS = 64, 4


def fit_apart(problem: JointProblem) -> tuple[JointProblem, Floats]:
    """The table of each member's own fit, with NaN for one that has too few rows or no fit; and the
    problem with the origins of x that those fits need."""
    members = problem.members
    found = _fits(members)
    origins = _origins(problem, found)
    if any(origins):
        members = [
            member._replace(model=as_curve(member.model).measured_from(origin))
            for member, origin in zip(members, origins, strict=True)
        ]
        variables = problem.variables._replace(formula=as_curve(members[0].model).formula)
        problem = problem._replace(members=members, variables=variables)
        found = _fits([_keeping_origin(member) for member in members])
    return problem, _table(problem, found)


def _fits(members: Sequence[Problem]) -> list[Estimate | FitError | None]:
    free = members[0].free_parameters
    able = [k for k, member in enumerate(members) if member.data.rows.count >= free]
    problems = [with_start_weights(members[k].without_limits()) for k in able]
    found = dict(zip(able, fit_curves(problems) if able else (), strict=True))
    return [found.get(k) for k in range(len(members))]


def _table(problem: JointProblem, found: Sequence[Estimate | FitError | None]) -> Floats:
    missing = [math.nan] * len(problem.variables.is_shared)
    return np.array([own.values if isinstance(own, Estimate) else missing for own in found])


def _origins(problem: JointProblem, found: Sequence[Estimate | FitError | None]) -> list[float]:
    """Each member's smallest x, if any fit needed an origin. A shared amplitude or phase means one
    thing only if all have the same, and peaks have theirs in the one formula."""
    if not any(own.problem.model.x_origin for own in found if isinstance(own, Estimate)):
        return [0.0] * len(found)
    formula = problem.variables.formula
    moves_with_origin = formula.linear.copy()
    moves_with_origin[structure_of(formula).phases] = True
    moves_with_origin[[name == "c" for name in formula.names]] = False  # The named curves' level.
    is_named = as_curve(problem.first.model).named is not None
    if not is_named or (moves_with_origin & problem.variables.is_shared).any():
        return [problem.data.survey.low[0]] * len(found)
    return [member.data.survey.low[0] for member in problem.members]


def _keeping_origin(member: Problem) -> Problem:
    """With a curve that has no rates by which to choose another origin."""
    model = as_curve(member.model)
    if model.named is None or not model.named.rates:
        return member
    named = dataclasses.replace(model.named, rates=())
    return member._replace(model=model._replace(named=named))


class JointSearch:
    """On the `block` of a problem's rows. `apart` is the table of the members' own fits."""

    def __init__(self, problem: JointProblem, block: Block, apart: Floats) -> None:
        self._problem, self._block, self._arrow = problem, block, problem.arrow(block)
        self._is_shared = problem.variables.is_shared
        self._deadline = problem.first.control.deadline
        self._control = Control(self._deadline, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE)

        self._has_own = np.isfinite(apart.sum(axis=1))
        typical = np.median(apart[self._has_own], axis=0) if self._has_own.any() else self._pooled()
        assert typical is not None
        self._typical: Floats = typical
        self._apart = np.where(self._has_own[:, None], apart, self._typical)
        costs = (self._arrow.factors(self._apart)[:, :, -1] ** 2).sum(axis=1)
        self._floors = np.where(self._has_own & np.isfinite(costs), costs, 0.0)
        spare = (np.diff(problem.edges) - problem.first.free_parameters) @ self._has_own
        self._variance = self._floors.sum() / spare if spare else 0.0

    def run(self) -> Floats:
        """A table near the lowest minimum."""
        everyone = np.arange(len(self._apart))
        best = self._mended(self._descend(self._arrow, everyone, self._typical))
        is_explained = self._is_noise(
            (best.costs - self._floors).sum(), self._is_shared.sum() * (len(everyone) - 1)
        )
        is_settled = is_explained and len(everyone) > _FEW_MEMBERS
        has_choice = self._is_shared.any() and self._problem.variables.formula.nonlinear
        if has_choice and not is_settled and (rival := self._rival(best)) is not None:
            other = self._mended(self._descend(self._arrow, everyone, rival))
            best = min(best, other, key=lambda own: own.costs.sum())
        self._check_finite(best)
        return best.table

    def _is_noise(self, rise: Floats | float, degrees: float) -> Flags:
        limit = degrees + _DEVIATIONS * math.sqrt(2 * degrees)
        return np.less_equal(rise, limit * self._variance + _LEAST_GAIN * self._floors.mean())

    def _descend(self, arrow: Arrow, members: Ints, lent: Floats) -> Settled:
        """From the shared values of this row. Each member takes the row's others, or its own."""
        own = np.where(self._is_shared, lent, self._apart[members])
        starts = np.stack([own, np.broadcast_to(lent, own.shape)], axis=1)
        return arrow.minimise(starts, self._control)[1]

    def _rival(self, best: Settled) -> Floats | None:
        """A row of values that leads lower than the best table does, on a sample of the members."""
        chosen = np.unique(np.linspace(0, len(best.costs) - 1, _SAMPLE_MEMBERS).astype(int))
        block = self._block.take(self._problem.rows_of(chosen))
        arrow = self._problem.of_members(chosen).arrow(block)
        to_beat = arrow.minimise(best.table[chosen, None], self._control)[1].costs.sum()
        winner = None
        for row in self._candidates():
            if self._deadline.expired():
                break
            found = self._descend(arrow, chosen, row)
            if found.costs.sum() < to_beat * (1 - _LEAST_GAIN):
                to_beat, winner = found.costs.sum(), np.median(found.table, axis=0)
        return winner

    def _candidates(self) -> list[Floats]:
        """Some members' own values, those of all the rows as one curve, and the medians with a
        shared parameter in the place of another, as the rates of two exponentials may be."""
        lenders = self._apart[self._has_own]
        rows = [*lenders[:: -(-len(lenders) // _LENDERS) or 1]]
        if (pooled := self._pooled()) is not None:
            rows.append(pooled)
        model = as_curve(self._problem.first.model)
        if model.named is None or len(model.named.rates) > 1:
            nonlinear = model.formula.nonlinear
            pairs = itertools.product(nonlinear, repeat=2)
            swaps = [(j, k) for j, k in pairs if self._is_shared[j] and not self._is_shared[k]]
            for j, k in swaps[:_SWAPS]:
                for lent in (self._typical, *lenders[:2]):
                    rows.append(np.array(lent))
                    rows[-1][[j, k]] = rows[-1][[k, j]]
        return [np.clip(row, *self._arrow.bounds) for row in rows]

    def _pooled(self) -> Floats | None:
        """The fit of one curve to a sample of all the rows. With no other start, it must exist."""
        problem = self._problem
        aligned = problem.inputs(self._block.x) + problem.first.model.x_origin
        sample = problem.as_rows(self._block._replace(x=aligned)).sample(STACK_ROWS // 2)
        data = problem.data._replace(rows=problem.as_rows(sample), whole=sample, with_x_sigma=None)
        model = as_curve(problem.first.model)._replace(y_scale=data.y_scale)
        pooled = problem.first._replace(data=data, model=model).without_limits()
        (found,) = fit_curves([_keeping_origin(pooled)])
        if isinstance(found, Estimate):
            return np.array(found.values)
        if not self._has_own.any():
            own = _fits(problem.members)[0]
            raise problem.refusal(0, own if isinstance(own, FitError) else found)
        return None

    def _mended(self, best: Settled) -> Settled:
        """With each member in its lowest minimum at the shared values."""
        is_sought = ~self._is_shared & ~self._problem.variables.formula.linear
        most = _FIRST_SUSPECTS
        for _ in range(_MOST_ROUNDS if is_sought.any() else 0):
            rises = best.costs - self._floors
            suspects = np.flatnonzero(~self._is_noise(rises, max(self._is_shared.sum(), 1)))
            suspects = suspects[np.argsort(-rises[suspects])[:most]]
            if not len(suspects) or self._deadline.expired():
                break
            table = best.table.copy()
            searched = _table(self._problem, self._search(suspects, best.table[0]))
            table[suspects] = np.where(np.isfinite(searched), searched, table[suspects])
            starts = np.stack([best.table, table], axis=1)
            costs = self._arrow.settle(starts, self._control).costs
            if not (costs[suspects] < best.costs[suspects] * (1 - _ROUGH_TOLERANCE)).any():
                break
            best, most = self._arrow.minimise(starts, self._control)[1], len(rises)
        return best

    def _search(self, chosen: Ints, row: Floats) -> list[Estimate | FitError | None]:
        """These members' fits, with the shared values of the row held."""
        first = self._problem.first
        named = zip(first.model.names, row.tolist(), self._is_shared, strict=True)
        held = {name: ParameterRule(fixed=value) for name, value, is_held in named if is_held}
        spec = first.spec._replace(parameters={**first.spec.parameters, **held})
        constraints = constrain(spec, first.data, first.model)
        members = [_keeping_origin(self._problem.members[k]) for k in chosen]
        return _fits([own._replace(spec=spec, constraints=constraints) for own in members])

    def _check_finite(self, best: Settled) -> None:
        bad = np.flatnonzero(~np.isfinite(best.costs))[:1]
        if not len(bad):
            return
        self._deadline.check()
        (found,) = self._search(bad, best.table[0])
        if not isinstance(found, FitError):
            found = FitError(
                "The curve overflows or leaves its domain at the shared values that were tried. "
                "Give starts, or share fewer parameters."
            )
        raise self._problem.refusal(int(bad[0]), found)
