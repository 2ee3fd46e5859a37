"""The joint objective, as profile intervals need it.

A refit minimises over every member's own parameters. Doing that for each parameter of each member
would take time as the square of the members. But among many members, holding one's parameter moves
the shared ones by only a small part of their errors, so the others are replaced by their parabola.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.irls import iterate
from fitd.estimation.joint.members import JointInformation, unit_ratios
from fitd.estimation.joint.reweighting import locate, weighting_for
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.formula.quantity import Quantity
from fitd.inference.joint.parabola_rows import with_parabolas
from fitd.inference.joint.section import Section
from fitd.inference.profile.surface import Holds, SerialSurface, Squares, Surface, refit_control
from fitd.objectives.noise import NoiseModel
from fitd.problem.estimate import Estimate
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.record import Record
from fitd.solvers.linalg.factors import cholesky, merge_factors
from fitd.solvers.nonlinear.arrow import WIDE_RADIUS, Arrow, eliminate, with_cost
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: Up to this many members, their own parameters are profiled on the joint objective itself.
MOST_EXACT_MEMBERS = 20
#: The members' refits inside one trial. Their cost is then right to the tolerance squared.
_ITERATIONS, _TOLERANCE = 50, 1e-7
#: The other members' parabola serves the screen if the section's √rise is within this share of its.
_REGULAR = 0.15
#: Each refit in a stack has its own copy of the rows. This many take a few MB.
_STACK_ROWS = 2**16


class _Objective(Record, frozen=True, dict=True):
    """Of some members: the loss of a noise model, or else least squares on the block."""

    problem: JointProblem
    block: Block
    noise: NoiseModel | None
    #: At the joint minimum.
    table: Floats

    @functools.cached_property
    def arrow(self) -> Arrow:
        return self.problem.arrow(self.block)

    def of_members(self, chosen: Ints) -> "_Objective":
        if len(chosen) == len(self.table):
            return self
        block = self.block.take(self.problem.rows_of(chosen))
        return _Objective(self.problem.of_members(chosen), block, self.noise, self.table[chosen])

    def measure(self, table: Floats, by_member: bool = False) -> tuple[Floats, Floats]:
        """Each member's factor, whose gradient is that of the loss; and the loss, in some parts."""
        if self.noise is None:
            factors = self.arrow.factors(table)
            return factors, (factors[:, :, -1] ** 2).sum(axis=1)
        located = locate(self.problem, self.noise, table)
        parts = [located]
        if by_member:
            parts = [self.problem.part(located, k) for k in range(len(table))]
        factors = self.problem.arrow(self.noise.working(located)).factors(table)
        return factors, np.array([self.noise.loss(part) for part in parts])

    def factor(self, section: Section, variables: Floats) -> Floats:
        """Of the section's columns, with the others minimised out and the loss as its residual."""
        table, held = section.put(self.table, variables), section.flags(self.table.shape)
        if not held.all():
            control = Control(self.problem.first.control.deadline, _ITERATIONS, _TOLERANCE)
            table = self.arrow.settle(table[:, None], control, held).table
            if self.noise is not None:
                factors = self.arrow.factors(table)
                weighting = weighting_for(self.problem, table, factors, self.noise, held)
                table = iterate(weighting, table.ravel(), {}, control)[0].params.reshape(held.shape)
        factors, losses = self.measure(table)
        if not (np.isfinite(factors).all() and np.isfinite(losses).all()):
            return np.full((len(variables) + 1, len(variables) + 1), math.inf)
        elimination = eliminate(factors, self.arrow.are_free(table) & ~held)
        return with_cost(section.factor(elimination), float(losses.sum()))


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
        self.objective = _Objective(minimum.problem, minimum.held, noise, minimum.table)
        self.information, self.section, self.ratios = information, section, unit_ratios(minimum)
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
        factors = objective.measure(objective.table)[0]
        rest = eliminate(factors, self.information.are_free & ~is_shared).rest * [*is_shared, True]
        grams = rest.mT @ rest
        return grams.sum(axis=0) - grams


def _heights(rises: Floats, gradients: Floats, along: Floats) -> Floats:
    """√rise, less what a step across would gain. The last axis of the others has the directions in
    which the fit's parabola is a unit sphere."""
    pulls = (gradients * along).sum(axis=-1) ** 2 / (along**2).sum(axis=-1)
    return np.sqrt(rises - (gradients**2).sum(axis=-1) + pulls)


class _SectionSurface(SerialSurface):
    def __init__(self, joint: JointSurfaces, estimate: Estimate) -> None:
        super().__init__(estimate.problem.control.deadline)
        self._joint, self._estimate = joint, estimate
        self._exponents = np.array(estimate.problem.model.exponents, np.int64)
        self._factor = functools.partial(joint.objective.factor, joint.section)

    @functools.cached_property
    def _minimum(self) -> float:
        objective = self._joint.objective
        return float(objective.measure(objective.table)[1].sum())

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        information, heights = self._estimate.information, np.full(lengths.shape, math.nan)
        root, basis = information.unit_root, information.design @ information.unit_root
        for k, step in enumerate(np.ldexp(steps[0], -self._exponents)):
            if step.any() and not self._deadline.expired():
                factor = self._factor(self._estimate.params + step)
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
        factors, least = objective.measure(objective.table, by_member=True)
        others, roots = joint.others[members], joint.information.roots[members]
        curvature, slope = others[:, :-1, :-1], others[:, None, -1, :-1]
        gradients = slope - steps @ curvature
        rises = -((gradients + slope) * steps).sum(axis=2)
        for k in range(steps.shape[1]):
            moved, losses = objective.measure(objective.table + steps[:, k], by_member=True)
            rises[:, k] += losses - least
            gradients[:, k] += np.einsum("mr,mrk->mk", moved[:, :, -1], moved[:, :, :-1])
        along = steps @ (curvature + factors[:, :, :-1].mT @ factors[:, :, :-1]) @ roots
        return _heights(rises, gradients @ roots, along) * joint.ratios[members, None]

    def refit(
        self, holds: Holds, derived: Sequence[Quantity], tolerance: float
    ) -> tuple[Floats, Floats]:
        if self._is_exact or self._joint.objective.noise is not None:
            return super().refit(holds, derived, tolerance)
        control, size = refit_control(self._deadline, tolerance), holds.starts.shape[2]
        most = max(1, _STACK_ROWS * len(self._members) // len(self._objective.block.y))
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
        own = self._objective.measure(self._objective.table)[1]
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

        def linearise(values: Floats) -> Floats:
            factor = objective.factor(section, values)
            if rows.any() and np.isfinite(factor).all():
                moved = rows.copy()
                moved[:, -1] -= rows[:, :-1] @ (values - origin)
                factor = merge_factors(factor, moved)
            return factor * ratio

        least = float((linearise(origin)[:, -1] ** 2).sum())
        exponents, bounds = variables.exponents[columns], variables.bounds[:, columns]
        return Squares(linearise, least, columns, np.zeros(len(columns)), exponents, bounds)
