"""A joint fit as one estimate of a few of its parameters, with all the others minimised out.

They are the shared ones, and any that a derived formula names as ec50[A]. The joint statistics,
intervals and warnings then come from the code that serves a single fit.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fitd.estimation.joint.members import JointInformation, joint_sums
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.problem.constraints import Constraints
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.information import Information
from fitd.problem.joint import JointProblem, own_name
from fitd.problem.joint_view import JointView
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.record import Record
from fitd.solvers.linalg.factors import squared, triangle
from fitd.solvers.nonlinear.elimination import Elimination, eliminate


class Section(Record, frozen=True):
    """Some places in the table: the shared variables, as the first member's, and then others."""

    members: Ints
    columns: Ints
    is_shared: Flags

    @classmethod
    def of(cls, problem: JointProblem, own: Sequence[tuple[int, int]]) -> "Section":
        shared = [(0, k) for k in np.flatnonzero(problem.variables.is_shared).tolist()]
        members, columns = np.array([*shared, *own], np.int64).reshape(-1, 2).T
        return cls(members, columns, np.arange(len(members)) < len(shared))

    @property
    def named(self) -> Ints:
        """The members whose own variables it has."""
        return np.unique(self.members[~self.is_shared])

    def names(self, problem: JointProblem) -> tuple[str, ...]:
        names = problem.first.model.names
        places = zip(self.members.tolist(), self.columns.tolist(), self.is_shared, strict=True)
        return tuple(
            names[k] if is_shared else own_name(names[k], problem.ids[member])
            for member, k, is_shared in places
        )

    def flags(self, shape: tuple[int, ...]) -> Flags:
        """Its places in a table."""
        return self.put(np.zeros(shape), np.ones(len(self.columns))) > 0

    def with_the_rest(self, shape: tuple[int, ...]) -> "Section":
        """Its places, followed by all the others of a table."""
        members, columns = np.nonzero(~self.flags(shape))
        return Section(
            np.append(self.members, members),
            np.append(self.columns, columns),
            np.append(self.is_shared, np.zeros(len(members), bool)),
        )

    def put(self, table: Floats, variables: Floats) -> Floats:
        """The table with these values in its places."""
        table = table.copy()
        table[self.members, self.columns] = variables
        table[:, self.columns[self.is_shared]] = variables[self.is_shared]
        return table

    def factor(self, elimination: Elimination) -> Floats:
        """Of its columns and the residual, once the other free ones have been eliminated."""
        shared, rest, named = self.columns[self.is_shared], elimination.rest, self.named
        if not len(named):
            return elimination.merged(shared)
        owns = np.ones((len(named), 1, len(self.columns) + 1), bool)
        owns[:, 0, :-1] = (named[:, None] == self.members) | self.is_shared
        rows = list(rest[named][:, :, [*self.columns, -1]] * owns)
        if len(named) < len(rest):
            others = elimination._replace(rest=np.delete(rest, named, axis=0)).merged(shared)
            rows.append(np.zeros((len(others), len(self.columns) + 1)))
            rows[-1][:, [*self.is_shared, True]] = others
        return squared(triangle(np.vstack(rows)))

    def root(self, roots: Floats, is_shared: Flags) -> Floats:
        """Its rows of K, from each member's. The columns are the own ones of each member that it
        names, in order, and then the shared ones."""
        rows = roots[self.members, self.columns]
        own = [rows[:, ~is_shared] * (self.members == member)[:, None] for member in self.named]
        return np.hstack([*own, rows[:, is_shared]])


def section_estimate(
    minimum: JointMinimum,
    information: JointInformation,
    members: Lot,
    section: Section,
    derived: Mapping[str, str],
) -> Estimate:
    """Its rank and its sums are those of the whole joint fit."""
    problem, places = _as_problem(minimum, section, derived), (section.members, section.columns)
    variables, is_shared = minimum.table[places], minimum.problem.variables.is_shared
    exponents = np.array(problem.model.exponents, np.int64)
    others = information.are_free & ~section.flags(minimum.table.shape)
    factor = section.factor(eliminate(information.factors, others))
    root = section.root(information.roots, is_shared)

    unidentified = [
        index
        for index, (member, k) in enumerate(zip(*places, strict=True))
        if k in members.estimates[member].information.unidentified
    ]
    held = np.flatnonzero(~information.are_free[places]).tolist()
    errors = np.ldexp(np.linalg.norm(root, axis=1), exponents)
    errors[[*held, *unidentified]] = np.nan
    effective = round(members.facts["effective_parameters"].sum())
    condition = float(members.facts["condition"].max())
    residuals = minimum.held._replace(y=minimum.held_residuals * minimum.data.y_scale)
    return Estimate(
        problem,
        minimum.solution._replace(params=variables, stop=minimum.stop),
        np.ldexp(variables, exponents).tolist(),
        {k: float(variables[k]) for k in held},
        joint_sums(minimum),
        Information(
            factor, root, errors.tolist(), information.rank, effective, condition, unidentified
        ),
        minimum.objective,
        minimum.method,
        minimum.scale,
        minimum.problem.as_rows(residuals),
    )


def _as_problem(minimum: JointMinimum, section: Section, derived: Mapping[str, str]) -> Problem:
    first, variables = minimum.problem.first, minimum.problem.variables
    names, model, rules = section.names(minimum.problem), first.model, first.spec.parameters
    plain = dict(zip(names, (model.names[k] for k in section.columns), strict=True))
    spec = first.spec._replace(
        model=FitSpec().model,  # One with no derived quantities, which are each member's.
        parameters={name: rules[own] for name, own in plain.items() if own in rules},
        derived=derived,
        shared=None,
    )
    view = JointView(minimum.problem, section.columns.tolist(), names)
    lower, upper = variables.bounds[:, section.columns]
    constraints = Constraints.none(len(names))._replace(lower=lower, upper=upper)
    return Problem(spec, minimum.data, view, constraints, first.control)
