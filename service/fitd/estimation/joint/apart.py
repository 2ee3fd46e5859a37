"""Each member's own fit, from which a joint fit starts and by which it is judged.

Among many members of a named curve, only a sample needs the search. The others set out from its
fits, and one that then fits closely, sharply and down to the noise has no better fit elsewhere.
"""

import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.curves.landscape import variation
from fitd.estimation.curves.multistart import close_share, inflated
from fitd.estimation.families import fit_curves
from fitd.estimation.joint.origins import keeping_origin, with_origins
from fitd.estimation.noise import with_start_weights
from fitd.formula.structure import structure_of
from fitd.models.curves.model import as_curve
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.solvers.nonlinear.arrow import Arrow, rough_control
from fitd.solvers.nonlinear.jacobian import invert_factors
from fitd.solvers.nonlinear.tangent import Settled, costs_of
from fitd.solvers.solution import Stop

#: The median of so many members' values is off by about a third of one member's error.
_SAMPLE_MEMBERS = 12
#: A cost is noise if it lies within this many deviations of its χ².
_DEVIATIONS = 5.0

#: A member's own fit, its error, or nothing if it has too few rows.
OwnFit = Estimate | FitError | None


class Apart(Record, frozen=True):
    """The members' own fits."""

    #: With the origins of x that those fits need.
    problem: JointProblem
    #: With NaN for a member that has too few rows or no fit.
    table: Floats
    #: The costs there, or NaN.
    costs: Floats
    #: The members that were settled from the sample's fits, and need no search.
    is_sure: Flags
    #: All the members as they were settled from there, if most of them are sure.
    lent: Settled | None = None

    @property
    def rivals(self) -> Floats:
        """The table, with NaN also where a member's own fit is surely next to its joint one."""
        return np.where(self.is_sure[:, None], math.nan, self.table)


def fit_apart(problem: JointProblem, block: Block) -> Apart:
    """`block` has the rows with the weights of the start."""
    members, arrow = problem.members, problem.arrow(block)
    count, size = len(members), len(arrow.is_shared)
    table, costs = np.full((count, size), math.nan), np.full(count, math.nan)
    found = Apart(problem, table, costs, np.zeros(count, bool))
    may_lend = count >= 2 * _SAMPLE_MEMBERS and trusts_close_fits(problem)
    sample = np.arange(0, count if may_lend else 0, max(count // _SAMPLE_MEMBERS, 1))
    fits = _fit_into(found, arrow, sample, members)
    if np.isfinite(costs).any():
        found = _lend(found, arrow)
    is_due = ~found.is_sure
    is_due[sample] = False
    fits += _fit_into(found, arrow, np.flatnonzero(is_due), members)
    if any(own.problem.model.x_origin for own in fits if isinstance(own, Estimate)):
        problem = with_origins(problem, table)
        found = Apart(problem, table, costs, np.zeros(count, bool))
        members = [keeping_origin(member) for member in problem.members]
        _fit_into(found, problem.arrow(block), np.arange(count), members)
    return found


def own_fits(members: Sequence[Problem]) -> list[OwnFit]:
    """With the weights of the start, and whatever the caller's limits on iterations."""
    free = members[0].free_parameters
    able = [k for k, member in enumerate(members) if member.data.rows.count >= free]
    problems = [with_start_weights(members[k].without_limits()) for k in able]
    found = dict(zip(able, fit_curves(problems) if able else (), strict=True))
    return [found.get(k) for k in range(len(members))]


def table_of(fits: Sequence[OwnFit], size: int) -> Floats:
    """With NaN where there is no fit."""
    missing = [math.nan] * size
    return np.array([own.values if isinstance(own, Estimate) else missing for own in fits])


def noise_variance(apart: Apart) -> float:
    """Pooled from the members that have a fit, or zero if they have no rows to spare."""
    has_fit = np.isfinite(apart.costs)
    spare = _spare_rows(apart.problem) @ has_fit
    return float(apart.costs[has_fit].sum() / spare) if spare else 0.0


def noise_limit(degrees: Floats | Ints | float) -> Floats:
    """The most that noise explains of a χ² with these degrees of freedom."""
    return degrees + _DEVIATIONS * np.sqrt(2.0 * degrees)


def _spare_rows(problem: JointProblem) -> Ints:
    return problem.sizes - problem.first.free_parameters


def trusts_close_fits(problem: JointProblem) -> bool:
    """Only where a close fit is trusted in a single fit too. A wave's alias would be as close,
    starts and bounds choose among equal fits, and a robust start needs every member's own fit."""
    model, spec = as_curve(problem.first.model), problem.first.spec
    if not (model.named and model.named.tries):
        return False
    has_start = any(rule.start is not None for rule in spec.parameters.values())
    has_choice = has_start or spec.has_bounds or structure_of(model.formula).waves
    return not (has_choice or spec.loss.resists_outliers)


def _fit_into(apart: Apart, arrow: Arrow, chosen: Ints, members: Sequence[Problem]) -> list[OwnFit]:
    """Fit the chosen members, and put their values and costs in place."""
    if not len(chosen):
        return []
    fits = own_fits([members[k] for k in chosen.tolist()])
    apart.table[chosen] = table = table_of(fits, len(arrow.is_shared))
    costs = costs_of(arrow.of_members(chosen).factors(table))
    apart.costs[chosen] = np.where(np.isfinite(costs + table.sum(axis=1)), costs, math.nan)
    return fits


def _lend(sample: Apart, arrow: Arrow) -> Apart:
    """With the members that are sure. One Gauss–Newton step of all their parameters stands for
    their own fits."""
    problem, count = sample.problem, len(sample.table)
    lent = arrow.settle(_lent_starts(sample)[:, None], rough_control(problem.first.control))
    freed = arrow.tangent(lent, np.zeros_like(arrow.is_shared)).elimination
    steps, costs = freed.follow(np.zeros(lent.table.shape))
    spare = _spare_rows(problem)
    is_sure = (lent.stops == Stop.CONVERGED.value) & (spare > 0)
    is_sure &= costs <= noise_limit(spare.clip(0)) * noise_variance(sample)
    is_sure &= are_close(problem, arrow, lent)
    table = np.where(is_sure[:, None], lent.table + steps, sample.table)
    costs = np.where(is_sure, costs, sample.costs)
    return Apart(problem, table, costs, is_sure, lent if 2 * is_sure.sum() > count else None)


def _lent_starts(sample: Apart) -> Floats:
    """Each member has the sample's median of the shared values, and the others of the sampled
    member whose mean y is nearest to its own."""
    problem, lenders = sample.problem, np.flatnonzero(np.isfinite(sample.costs))
    means, rows = problem.totals(problem.whole.y) / problem.sizes, sample.table[lenders]
    nearest = np.abs(means[:, None] - means[lenders]).argmin(axis=1)
    return np.where(problem.variables.is_shared, np.median(rows, axis=0), rows)[nearest]


def are_close(problem: JointProblem, arrow: Arrow, settled: Settled) -> Flags:
    """By the rule that spares a single fit the search."""
    conditions, size = invert_factors(settled.factors)[2], len(arrow.is_shared)
    limits, freedoms = np.empty(len(conditions)), (problem.sizes - size).clip(1)
    named = as_curve(problem.first.model).named
    for members, stack in arrow.stacks:
        limits[members] = close_share(int(freedoms[members[0]])) * variation(stack)
        if named and named.half_width:
            limits[members[named.shows_one_flank(stack.x, settled.table[members])]] = -math.inf
    squares = map(inflated, settled.costs.tolist(), conditions.tolist(), freedoms.tolist())
    return np.fromiter(squares, float) <= limits
