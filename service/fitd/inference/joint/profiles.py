"""The joint objective, as profile intervals need it.

A refit minimises over every member's own parameters. Doing that for each parameter of each member
would take time as the square of the members. But among many members, holding one's parameter moves
the shared ones by only a small part of their errors, so the others are replaced by their parabola.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.estimation.irls import iterate
from fitd.estimation.joint.members import JointInformation
from fitd.estimation.joint.reweighting import locate, noise_weighting
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.formula.quantity import Quantity
from fitd.inference.joint.parabola_rows import with_parabolas
from fitd.inference.joint.section import Section
from fitd.inference.profile.surface import Holds, SerialSurface, Squares, Surface, refit_control
from fitd.objectives.noise import NoiseModel
from fitd.problem.estimate import Estimate
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.record import Record
from fitd.solvers.linalg.factors import cholesky, merge_factors
from fitd.solvers.nonlinear.arrow import Arrow
from fitd.solvers.nonlinear.elimination import eliminate
from fitd.solvers.nonlinear.marquardt import WIDE_RADIUS
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.nonlinear.tangent import Settled, costs_of, with_cost
from fitd.solvers.solution import Control

#: Up to this many members, their own parameters are profiled on the joint objective itself.
MOST_EXACT_MEMBERS = 20
#: The members' refits inside one trial. Their cost is then right to the tolerance squared.
_ITERATIONS, _TOLERANCE = 50, 1e-7
#: For the screen, they may leave this share of √rise. That is 0.1% of the height at the most.
_SCREEN_SHARE = 0.05
#: A step has no part along a member's own directions if that is below this share of its length.
_ROUNDING_SHARE = 1e-6
#: The other members' parabola serves the screen if the section's √rise is within this share of its.
_REGULAR = 0.15
#: Each refit in a stack has its own copy of the rows. This many take a few MB.
_STACK_ROWS = 2**16


class _Objective(Record, frozen=True, dict=True):
    """Of some members: the loss of a noise model, or else the least squares of the arrow."""

    problem: JointProblem
    arrow: Arrow
    noise: NoiseModel | None
    #: At the joint minimum.
    settled: Settled

    @property
    def table(self) -> Floats:
        return self.settled.table

    def of_members(self, chosen: Ints) -> "_Objective":
        if len(chosen) == len(self.table):
            return self
        problem, arrow = self.problem.of_members(chosen), self.arrow.of_members(chosen)
        return _Objective(problem, arrow, self.noise, self.settled.take(chosen))

    @functools.cached_property
    def at_minimum(self) -> tuple[Floats, Floats]:
        """Each member's factor and loss."""
        if self.noise is None:
            return self.settled.factors, self.settled.costs
        return self.measure(self.table, by_member=True)

    def measure(self, table: Floats, by_member: bool = False) -> tuple[Floats, Floats]:
        """Each member's factor, whose gradient is that of the loss; and the loss, in some parts."""
        if self.noise is None:
            factors = self.arrow.factors(table)
            return factors, costs_of(factors)
        located = locate(self.problem, self.noise, table)
        parts = [located]
        if by_member:
            parts = [self.problem.part(located, k) for k in range(len(table))]
        factors = self.problem.arrow(self.noise.working(located)).factors(table)
        return factors, np.array([self.noise.loss(part) for part in parts])


class _Profile:
    """An objective as a function of a section, with all the other values minimised out."""

    def __init__(self, objective: _Objective, section: Section) -> None:
        self._objective, self._section = objective, section
        self._is_held = section.flags(objective.table.shape)
        self._tangent = objective.arrow.tangent(objective.settled, self._is_held)

    def factor(self, variables: Floats, tolerance: float = _TOLERANCE) -> Floats:
        """Of the section's columns, with the loss as its residual."""
        table, factors, losses = self._refit(variables, tolerance)
        if not (np.isfinite(factors).all() and np.isfinite(losses).all()):
            return np.full((len(variables) + 1, len(variables) + 1), math.inf)
        elimination = eliminate(factors, self._objective.arrow.are_free(table) & ~self._is_held)
        return with_cost(self._section.factor(elimination), float(losses.sum()))

    def _refit(self, variables: Floats, tolerance: float) -> tuple[Floats, Floats, Floats]:
        """The table at the minimum, and its `measure`."""
        objective, is_held = self._objective, self._is_held
        table = self._section.put(objective.table, variables)
        if not is_held.all():
            control = Control(objective.problem.first.control.deadline, _ITERATIONS, tolerance)
            found = objective.arrow.follow(self._tangent, table, control)
            if objective.noise is None:
                return found.table, found.factors, found.costs
            weighting = noise_weighting(objective.problem, found, objective.noise, is_held)
            table = iterate(weighting, found.table.ravel(), {}, control)[0].params
            table = table.reshape(is_held.shape)
        return table, *objective.measure(table)


class JointSurfaces:
    """Makes the surfaces of one joint fit. The section's is to be used first."""

    def __init__(
        self,
        minimum: JointMinimum,
        information: JointInformation,
        members: Sequence[Estimate],
        section: Section,
    ) -> None:
        noise = minimum.noise if minimum.noise and minimum.noise.is_minimised else None
        self.objective = _Objective(minimum.problem, minimum.arrow, noise, minimum.settled)
        self.information, self.section, self.ratios = information, section, minimum.problem.ratios
        self._indexes = {id(estimate): k for k, estimate in enumerate(members)}
        #: Whether the section has been found not to follow its parabola.
        self.is_irregular = False

    def of_section(self, lot: Lot) -> Surface:
        return _SectionSurface(self, lot.estimates[0])

    def of_members(self, lot: Lot) -> Surface:
        return _MemberSurface(self, np.array([self._indexes[id(own)] for own in lot.estimates]))

    @functools.cached_property
    def others(self) -> Floats:
        """For each member, the Gram matrix of [Jacobian | residual] of all the others, with their
        own parameters minimised out: (members, variables + 1, variables + 1)."""
        objective, is_shared = self.objective, self.objective.problem.variables.is_shared
        factors = objective.at_minimum[0]
        rest = eliminate(factors, self.information.are_free & ~is_shared).rest * [*is_shared, True]
        grams = rest.mT @ rest
        return grams.sum(axis=0) - grams


def _heights(rises: Floats, gradients: Floats, along: Floats) -> Floats:
    """√rise, less what a step across would gain. The last axis of the others has the directions in
    which the fit's parabola is a unit sphere."""
    pulls = np.vecdot(gradients, along) ** 2 / np.vecdot(along, along)
    return np.sqrt(rises - np.vecdot(gradients, gradients) + pulls)


class _SectionSurface(SerialSurface):
    def __init__(self, joint: JointSurfaces, estimate: Estimate) -> None:
        super().__init__(estimate.problem.control.deadline)
        self._joint, self._estimate = joint, estimate
        self._exponents = np.array(estimate.problem.model.exponents, np.int64)
        self._factor = _Profile(joint.objective, joint.section).factor
        self._minimum = float(joint.objective.at_minimum[1].sum())

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        information, heights = self._estimate.information, np.full(lengths.shape, math.nan)
        root, basis = information.unit_root, information.design @ information.unit_root
        for k, step in enumerate(np.ldexp(steps[0], -self._exponents)):
            if step.any() and not self._deadline.expired():
                tolerance = _SCREEN_SHARE * lengths[0, k] / np.sqrt(self._minimum)
                factor = self._factor(self._estimate.params + step, min(tolerance, _SCREEN_SHARE))
                rise = factor[:, -1] @ factor[:, -1] - self._minimum
                gradient = factor[:, -1] @ factor[:, :-1] @ root
                heights[0, k] = _heights(rise, gradient, information.design @ step @ basis)
        is_regular = (lengths == 0) | (np.abs(heights - lengths) <= _REGULAR * lengths)
        if is_regular.all():
            return heights
        # These few parameters are worth their profiles, and the members' depend on them.
        self._joint.is_irregular = True
        return np.full(lengths.shape, math.nan)

    def squares(self, fit: int, derived: Sequence[Quantity]) -> Squares:
        size, bounds = len(self._exponents), self._estimate.problem.bounds()
        arguments = np.arange(size), np.zeros(size), self._exponents, bounds
        return Squares(self._factor, self._minimum, *arguments)


class _MemberSurface(SerialSurface):
    """Of some members, each in its own units."""

    def __init__(self, joint: JointSurfaces, members: Ints) -> None:
        problem = joint.objective.problem
        super().__init__(problem.first.control.deadline)
        self._joint, self._members, self._variables = joint, members, problem.variables
        is_coupled = problem.variables.is_shared.any()
        self._is_exact = is_coupled and len(problem.members) <= MOST_EXACT_MEMBERS

    @functools.cached_property
    def _objective(self) -> _Objective:
        return self._joint.objective.of_members(self._members)

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        joint, members = self._joint, self._members
        if joint.objective.noise is None and self._variables.bases is not None:
            return lengths
        if joint.is_irregular and self._is_exact:
            return np.full(lengths.shape, math.nan)
        objective = self._objective
        steps = np.ldexp(steps, -self._variables.exponents)
        (factors, least), roots = objective.at_minimum, joint.information.roots[members]
        others, design = joint.others[members], factors[:, :, :-1]
        curvature, slope = others[:, :-1, :-1], others[:, None, -1, :-1]
        along = steps @ ((curvature + design.mT @ design) @ roots)
        gradients = slope - steps @ curvature
        rises = -np.einsum("msk,msk->ms", gradients + slope, steps)
        is_measured = self._is_measured(along)
        for k in np.flatnonzero(is_measured):
            moved, losses = objective.measure(objective.table + steps[:, k], by_member=True)
            rises[:, k] += losses - least
            gradients[:, k] += np.einsum("mr,mrk->mk", moved[:, :, -1], moved[:, :, :-1])
        heights = _heights(rises, gradients @ roots, along) * joint.ratios[members, None]
        return np.where(is_measured, heights, lengths)

    def _is_measured(self, along: Floats) -> Flags:
        """For each step. One along the shared directions alone is a step of the section, which has
        been seen to follow its parabola with all the members."""
        if self._is_exact or self._joint.is_irregular:
            return np.ones(along.shape[1], bool)
        squares = np.einsum("msk,msk->sk", along, along)
        own = squares[:, ~self._variables.is_shared].sum(axis=1)
        return ~(own <= _ROUNDING_SHARE**2 * squares.sum(axis=1))

    def refit(
        self, holds: Holds, derived: Sequence[Quantity], tolerance: float
    ) -> tuple[Floats, Floats]:
        if self._is_exact or self._joint.objective.noise is not None:
            return super().refit(holds, derived, tolerance)
        control, size = refit_control(self._deadline, tolerance), holds.starts.shape[2]
        most = max(1, _STACK_ROWS * len(self._members) // self._objective.problem.data.rows.count)
        values, rises = np.empty((len(holds.fits), size)), np.empty(len(holds.fits))
        programs = np.maximum(holds.quantities - size, -1)
        for program in np.unique(programs).tolist():
            alike = np.flatnonzero(programs == program)
            quantity = derived[program] if program >= 0 else None
            for part in np.array_split(alike, -(-len(alike) // most)):
                values[part], rises[part] = self._refit_stack(quantity, holds.take(part), control)
                self._deadline.check()
        return values, rises

    @functools.cached_property
    def _parabolas(self) -> Floats:
        """For each member, the factor of the others in the changes of the shared variables."""
        kept = [*self._variables.is_shared, True]
        grams = self._joint.others[self._members][:, kept][:, :, kept]
        return np.array([cholesky(np.ascontiguousarray(gram))[:-1] for gram in grams])

    @functools.cached_property
    def _minima(self) -> Floats:
        own = self._objective.at_minimum[1]
        return own + (self._parabolas[:, :, -1] ** 2).sum(axis=1)

    def _refit_stack(
        self, quantity: Quantity | None, holds: Holds, control: Control
    ) -> tuple[Floats, Floats]:
        variables, objective, fits = self._variables, self._objective, holds.fits
        exponents, ratios = variables.exponents, self._joint.ratios[self._members[fits]]
        ((_, stack),), parabolas = objective.arrow.stacks, self._parabolas[fits]
        parabolas[:, :, -1] += parabolas[:, :, :-1] @ objective.table[0, variables.is_shared]
        drawn = quantity, holds.stiffness / ratios, holds.targets
        stack = with_parabolas(stack.take(fits), variables, parabolas, *drawn)
        if quantity is None:
            held = np.ldexp(holds.targets, -exponents[holds.quantities])
            stack.constraints[np.arange(len(held)), :2, holds.quantities] = held[:, None]
        starts = np.ldexp(holds.starts, -exponents)
        starts = np.where(variables.is_parameter, starts, objective.table[fits, None])
        found = minimise(stack, starts, np.zeros(len(exponents), bool), control, WIDE_RADIUS, True)
        values = np.ldexp(found.params[:, 0], exponents)
        values = np.where(variables.is_parameter, values, holds.starts[:, -1])
        return values, (found.cost[:, 0] - self._minima[fits]) * ratios**2

    def squares(self, fit: int, derived: Sequence[Quantity]) -> Squares:
        joint, member, variables = self._joint, int(self._members[fit]), self._variables
        objective, row = joint.objective, member
        if not self._is_exact:
            objective, row = objective.of_members(self._members[fit : fit + 1]), 0
        own = np.flatnonzero(variables.is_parameter & ~variables.is_shared).tolist()
        section = Section.of(objective.problem, [(row, k) for k in own])
        columns, ratio = section.columns, joint.ratios[member]
        origin = joint.objective.table[member, columns]
        rows = np.zeros((section.is_shared.sum(), len(columns) + 1))
        if not self._is_exact:
            rows[:, [*section.is_shared, True]] = self._parabolas[fit]

        profile = _Profile(objective, section)

        def linearise(values: Floats) -> Floats:
            factor = profile.factor(values)
            if rows.any() and np.isfinite(factor).all():
                moved = rows.copy()
                moved[:, -1] -= rows[:, :-1] @ (values - origin)
                factor = merge_factors(factor, moved)
            return factor * ratio

        least = float((linearise(origin)[:, -1] ** 2).sum())
        exponents, bounds = variables.exponents[columns], variables.bounds[:, columns]
        return Squares(linearise, least, columns, np.zeros(len(columns)), exponents, bounds)
