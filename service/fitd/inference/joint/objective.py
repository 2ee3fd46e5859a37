"""The joint objective as a function of a few of its values, with the others minimised out."""

import functools
import math

import numpy as np

from fitd.estimation.irls import iterate
from fitd.estimation.joint.reweighting import locate, noise_weighting
from fitd.inference.joint.section import Section
from fitd.inference.profile.surface import Edge, Linearise, Squares
from fitd.objectives.noise import NoiseModel
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.record import Record
from fitd.solvers.linalg.factors import merge_factors
from fitd.solvers.nonlinear.arrow import Arrow
from fitd.solvers.nonlinear.elimination import eliminate
from fitd.solvers.nonlinear.marquardt import with_cost
from fitd.solvers.nonlinear.tangent import Settled, costs_of
from fitd.solvers.solution import Control

#: The members' refits inside one trial. Their cost is then right to the tolerance squared.
_ITERATIONS, _TOLERANCE = 50, 1e-7
#: Under a noise model those refits are IRLS loops, which are slow and can stick at the edge of its
#: domain. So a table with up to this many values of the members' own is refitted as a whole.
_MOST_REFITTED_WHOLE = 100


class JointObjective(Record, frozen=True, dict=True):
    """Of some members: the loss of a noise model, or else the least squares of the arrow."""

    problem: JointProblem
    arrow: Arrow
    noise: NoiseModel | None
    #: At the joint minimum.
    settled: Settled

    @property
    def table(self) -> Floats:
        return self.settled.table

    def of_members(self, chosen: Ints) -> "JointObjective":
        if len(chosen) == len(self.table):
            return self
        problem, arrow = self.problem.of_members(chosen), self.arrow.of_members(chosen)
        return JointObjective(problem, arrow, self.noise, self.settled.take(chosen))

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

    def softened(self, margin: float) -> "JointObjective":
        """With an edge of the noise model's domain that gives way within this margin."""
        return self._replace(noise=self.noise and self.noise.softened(margin))

    def touches_edge(self, table: Floats) -> bool:
        noise = self.noise
        return noise is not None and bool(noise.at_edge(locate(self.problem, noise, table)).any())


class Profile:
    """An objective as a function of a section, with all the other values minimised out."""

    def __init__(self, objective: JointObjective, section: Section) -> None:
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


def as_squares(
    objective: JointObjective,
    shown: Section,
    parameters: Ints,
    others: Floats | None = None,
    ratio: float = 1.0,
) -> Squares:
    """In the variables of a section, which stand for these of a fit's parameters.

    `others` is the factor of any further members, in the changes of the shared variables. `ratio`
    takes a weighted residual from the joint units to the fit's.
    """
    variables, table, size = objective.problem.variables, objective.table, len(parameters)
    is_whole = (
        objective.noise is not None and table[:, ~variables.is_shared].size <= _MOST_REFITTED_WHOLE
    )
    section = shown.with_the_rest(table.shape) if is_whole else shown
    origin = table[section.members, section.columns]
    rows = np.zeros((section.is_shared.sum(), len(origin) + 1))
    if others is not None:
        rows[:, [*section.is_shared, True]] = others

    def under(loss: JointObjective) -> Linearise:
        profile = Profile(loss, section)

        def linearise(values: Floats) -> Floats:
            factor = profile.factor(values)
            if rows.any() and np.isfinite(factor).all():
                moved = rows.copy()
                moved[:, -1] -= rows[:, :-1] @ (values - origin)
                factor = merge_factors(factor, moved)
            return factor * ratio

        return linearise

    linearise = under(objective)
    edge = Edge(
        lambda values: objective.touches_edge(section.put(table, values)),
        lambda margin: under(objective.softened(margin)),
    )
    return Squares(
        linearise,
        minimum=float((linearise(origin)[:, -1] ** 2).sum()),
        parameters=parameters,
        origin=np.zeros(size),
        exponents=variables.exponents[shown.columns],
        bounds=variables.bounds[:, section.columns],
        edge=edge if is_whole else None,
        hidden=origin[size:],
    )
