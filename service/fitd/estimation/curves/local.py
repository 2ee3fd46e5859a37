"""A curve near one point: descending from a start, and the estimate where that ends."""

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, Rows
from fitd.estimation.curves.domain import domain_error
from fitd.estimation.curves.kinks import settle
from fitd.estimation.curves.landscape import solvable
from fitd.estimation.curves.passes import Passes
from fitd.estimation.curves.stacks import multistart_for, stack_of
from fitd.estimation.curves.symmetry import usual_form
from fitd.models.curves.model import CurveModel, as_curve
from fitd.models.model import with_residuals
from fitd.models.peaks.model import PeakModel
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, least_squares_estimate
from fitd.problem.frame import frame_for
from fitd.problem.information import allow_for_boundaries, assess, invert_free
from fitd.runtime.arrays import Floats
from fitd.solvers.nonlinear.marquardt import WIDE_RADIUS
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Solution, Stop

#: The weights of IRLS change at its next step, so each needs only a few steps towards its minimum.
_STEP_ITERATIONS, _STEP_TOLERANCE = 3, 1e-12
#: Enough to shrink the trust region until some step is taken.
_PATIENT_ITERATIONS = 30


def descend_from(problem: Problem, rows: Rows, start: Floats, control: Control) -> Solution:
    """Levenberg–Marquardt on these rows, which may be weighted otherwise than the problem's."""
    return _descend(Passes(problem, rows), start, control)


def _descend(passes: Passes, start: Floats, control: Control) -> Solution:
    problem, rows = passes.problem, passes.rows
    if rows.count > STACK_ROWS:
        found = passes.minimise(start, control)
    else:
        stack = stack_of([problem], [rows.sample(rows.count)])
        solved = solvable(as_curve(problem.model).formula, stack, False)
        found = minimise(stack, start[None, None], solved, control, WIDE_RADIUS).solutions()[0]
    return settle(passes, found, control)


def active_set(problem: Problem, params: Floats) -> ActiveSet:
    """The params that are fixed or on a bound."""
    if problem.constraints is None:
        return {}
    lower, upper = problem.constraints.lower.tolist(), problem.constraints.upper.tolist()
    return {k: own for k, own in enumerate(params.tolist()) if own <= lower[k] or own >= upper[k]}


def estimate_at(problem: Problem, solution: Solution, passes: Passes | None = None) -> Estimate:
    """The least-squares estimate at a solution, which `passes` may have measured already."""
    params, active = solution.params, active_set(problem, solution.params)
    factor, sums = (passes or Passes(problem, problem.data.rows)).measure(params)
    if not np.isfinite(factor).all():
        raise domain_error(problem, params, from_starts=False)
    inverse = invert_free(problem, frame_for(problem), factor, params, active)
    information = allow_for_boundaries(problem, assess(problem, factor, inverse, active), params)
    return least_squares_estimate(problem, solution, active, sums, information)


def final_estimate(problem: Problem, solution: Solution, passes: Passes | None = None) -> Estimate:
    """The same, with the curve in its canonical form."""
    usual = canonical(problem, solution.params)
    return estimate_at(problem, solution._replace(params=usual), passes)


def rough_start(problem: Problem) -> Floats:
    """For a method that has no search: the caller's start, or else a point near the minimum."""
    return np.clip(multistart_for([problem]).rough_start(), *problem.bounds())


def canonical(problem: Problem, params: Floats) -> Floats:
    """A named curve with its usual signs and order, where its constraints allow them."""
    if isinstance(problem.model, PeakModel):
        return problem.model.in_order(params, problem.bounds())
    named, own = as_curve(problem.model).named, problem.constraints
    if named is None:
        return params
    constraints = None if own is None else np.array([(own.lower, own.upper, own.ridge)])
    return usual_form(named, params[None], constraints)[0]


def _with_y_again(residuals: Block, model: CurveModel, params: Floats) -> Block:
    return residuals._replace(y=model.at(residuals.x, params) + residuals.y / model.y_scale)


class CurveSteps:
    """The steps of IRLS: a few of Levenberg–Marquardt for each set of weights."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        # On many rows a trial costs a pass, as new weights do, and those gain more.
        iterations = 1 if problem.data.rows.count > STACK_ROWS else _STEP_ITERATIONS
        self._control = Control(problem.control.deadline, iterations, _STEP_TOLERANCE)

    def residuals(self, params: Floats, scale: float) -> Rows:
        return self._problem.data.rows.derive(with_residuals, self._problem.model, params)

    def improve(self, residuals: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        return self.towards(residuals.view(_with_y_again, self._problem.model, params), params)

    def towards(self, rows: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        return self.descend(Passes(self._problem, rows), params)

    def descend(self, passes: Passes, params: Floats) -> tuple[Floats, ActiveSet]:
        """The same on rows that may have been measured at these params already."""
        problem, start = self._problem, np.clip(params, *self._problem.bounds())
        found = _descend(passes, start, self._control)
        if found.stop == Stop.ITERATION_LIMIT and (found.params == start).all():
            # Every trial was too long, which must not pass for having arrived.
            patient = self._control._replace(max_iterations=_PATIENT_ITERATIONS)
            found = _descend(passes, start, patient)
        # At a kink even short steps fail, so the fit has to follow it.
        found = settle(passes, found, self._control._replace(max_iterations=None))
        return found.params, active_set(problem, found.params)
