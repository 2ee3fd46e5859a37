"""Where a method ended, and what is known there without another pass over the rows."""

import functools
import math
from collections.abc import Callable, Sequence

from fitd.data.rows import Block, Rows
from fitd.data.survey import Sums, merge_sums, sums_of
from fitd.models.factoring import best_factor
from fitd.problem.choice import Selection
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.information import (
    Information,
    information_at,
)
from fitd.runtime.arrays import Floats
from fitd.runtime.attempts import attempt_each
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.solvers.solution import Solution, Stop

#: Under a penalty, degrees of freedom are a sum of many terms. Up to this, they are rounded zero.
NO_FREEDOM = 1e-9


class Estimate(Record, frozen=True):
    """A problem's solution, with its sums and its information."""

    #: The problem as it was solved: with what was chosen automatically, and in the coordinates that
    #: the solver settled on.
    problem: Problem
    solution: Solution
    #: The caller's parameters.
    values: list[float]
    active: ActiveSet
    sums: Sums
    information: Information
    #: The loss and the penalty, in scaled units.
    objective: float
    #: The name of the method that ran.
    method: str = ""
    #: An M-estimator's scale of the residuals.
    scale: float = math.nan
    #: Rows whose y are the residuals, if the method had them at hand.
    kept_residuals: Rows | None = None
    selection: Selection | None = None
    #: The observed rows as the noise model locates them, if it has one and they were at hand.
    located: Rows | None = None
    #: False where the method has seen that no row is at the edge of that model's domain.
    may_touch_edge: bool = True

    @property
    def params(self) -> Floats:
        return self.solution.params

    @property
    def degrees_of_freedom(self) -> float:
        return self.problem.data.rows.count - self.information.effective_parameters

    @property
    def flexibility(self) -> float:
        """How many rows the model could pass through. A curve that has degenerated to a lower rank
        still had all its parameters to choose."""
        if self.problem.model.is_linear:
            return self.information.effective_parameters
        return self.problem.free_parameters

    def residual_rows(self) -> Rows:
        """Rows whose y are the residuals."""
        return self.kept_residuals or self.problem.residual_rows(self.params)


#: Solves problems that share a spec and columns. Each gets its estimate, or its own error.
Solver = Callable[[Sequence[Problem]], list[Estimate | FitError]]


def in_view_of_deadline(estimate: Estimate) -> Estimate:
    """An iterative fit that ends after its deadline has not converged, whatever its last solver
    says: the search for its start, or a solve inside its loop, may have been stopped early."""
    solution = estimate.solution
    if (
        solution.stop in (Stop.CONVERGED, Stop.STALLED)
        and estimate.problem.control.deadline.expired()
    ):
        return estimate._replace(solution=solution._replace(stop=Stop.TIME_LIMIT))
    return estimate


def one_by_one(solve: Callable[[Problem], Estimate]) -> Solver:
    """The solver that takes its problems in turn."""

    def solve_one(problem: Problem) -> Estimate:
        return in_view_of_deadline(solve(problem))

    return lambda problems: attempt_each(solve_one, problems, problems[0].control.deadline)


def least_squares_estimate(
    problem: Problem, solution: Solution, active: ActiveSet, sums: Sums, information: Information
) -> Estimate:
    """The estimate at a solution, whose loss is Σ w r²."""
    values = problem.values_at(solution.params, active)
    objective = sums.weighted_squares + problem.penalty_at(solution.params, active)
    return Estimate(problem, solution, values, active, sums, information, objective)


def moved_estimate(
    start: Estimate, solution: Solution, active: ActiveSet, residuals: Rows, loss: float
) -> Estimate:
    """The estimate under another loss, which was reached from a least-squares `start`."""
    problem, params, information = start.problem, solution.params, start.information
    model = problem.model
    if not model.is_linear or active.keys() != start.active.keys():
        factor = information.factor
        if not model.is_linear:
            factor = best_factor(model, residuals, functools.partial(model.design, params=params))
        active, information = information_at(problem, factor, params, active)
    return Estimate(
        problem,
        solution,
        problem.values_at(params, active),
        active,
        residual_sums(residuals)._replace(variation=start.sums.variation),
        information,
        loss + problem.penalty_at(params, active),
        kept_residuals=residuals,
    )


def residual_sums(residuals: Rows) -> Sums:
    """Of rows whose y are residuals. They cannot show y's variation, which is left at zero."""
    return Sums(*residuals.reduce(_sums, merge_sums).tolist())


def _sums(residuals: Block) -> Floats:
    return sums_of(residuals.y, residuals.weights)
