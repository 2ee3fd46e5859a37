"""The joint objective, as profile intervals need it.

A refit minimises over every member's own parameters. Doing that for each parameter of each member
would take time as the square of the members. But among many members, holding one's parameter moves
the shared ones by only a small part of their errors, so the others are replaced by their parabola.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.estimation.edge import is_held_by_edge
from fitd.estimation.joint.members import JointInformation
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.formula.quantity import Quantity
from fitd.inference.joint.objective import JointObjective, Profile, as_squares
from fitd.inference.joint.parabola_rows import with_parabolas
from fitd.inference.joint.section import Section
from fitd.inference.profile.surface import Holds, SerialSurface, Squares, Surface, refit_control
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.solvers.linalg.factors import cholesky
from fitd.solvers.nonlinear.elimination import eliminate
from fitd.solvers.nonlinear.marquardt import WIDE_RADIUS
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: Up to this many members, their own parameters are profiled on the joint objective itself.
MOST_EXACT_MEMBERS = 20
#: For the screen, they may leave this share of √rise. That is 0.1% of the height at the most.
_SCREEN_SHARE = 0.05
#: A step has no part along a member's own directions if that is below this share of its length.
_ROUNDING_SHARE = 1e-6
#: The other members' parabola serves the screen if the section's √rise is within this share of its.
_REGULAR = 0.15
#: Each refit in a stack has its own copy of the rows. This many take a few MB.
_STACK_ROWS = 2**16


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
        self.objective = JointObjective(minimum.problem, minimum.arrow, noise, minimum.settled)
        self.information, self.section, self.ratios = information, section, minimum.problem.ratios
        self._indexes = {id(estimate): k for k, estimate in enumerate(members)}
        #: The members that the edge of the noise's domain holds, whose parabolas cannot leave it.
        self.are_at_edge = np.zeros(len(members), bool)
        if noise is not None:
            self.are_at_edge[:] = list(map(is_held_by_edge, members))
        #: Whether the section is known not to follow its parabola.
        self.is_irregular = bool(self.are_at_edge.any())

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
        self._factor = Profile(joint.objective, joint.section).factor
        self._minimum = float(joint.objective.at_minimum[1].sum())

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        information, heights = self._estimate.information, np.full(lengths.shape, math.nan)
        if self._joint.is_irregular:
            return heights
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
        joint = self._joint
        return as_squares(joint.objective, joint.section, np.arange(len(self._exponents)))


class _MemberSurface(SerialSurface):
    """Of some members, each in its own units."""

    def __init__(self, joint: JointSurfaces, members: Ints) -> None:
        problem = joint.objective.problem
        super().__init__(problem.first.control.deadline)
        self._joint, self._members, self._variables = joint, members, problem.variables
        is_coupled = problem.variables.is_shared.any()
        self._is_exact = is_coupled and len(problem.members) <= MOST_EXACT_MEMBERS

    @functools.cached_property
    def _objective(self) -> JointObjective:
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
        heights = np.where(is_measured, heights, lengths)
        return np.where(joint.are_at_edge[members, None], math.nan, heights)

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
        others = None if self._is_exact else self._parabolas[fit]
        return as_squares(objective, section, section.columns, others, joint.ratios[member])
