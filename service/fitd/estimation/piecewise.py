"""Fits in the 1-norm, by quantiles and in the ∞-norm, from a least-squares start.

A linear model is one linear program. A curve is a sequence of them, in a trust region.
"""

import functools
import math
import operator

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.data.rows import Block
from fitd.estimation.curves.kinks import pivots_at
from fitd.estimation.curves.local import estimate_at
from fitd.estimation.curves.robust_start import is_robust, tame_extent, telling_rows
from fitd.estimation.families import FromLeastSquares, family_of
from fitd.estimation.subproblem import Step, Subproblem
from fitd.models.model import Model, tangent_rows, with_residuals
from fitd.problem.constraints import ActiveSet, Constraints
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, moved_estimate
from fitd.problem.frame import Frame
from fitd.runtime.arrays import EPSILON, Floats, lengths
from fitd.solvers.linalg.factors import gram
from fitd.solvers.lp.working_set import Solver
from fitd.solvers.solution import Control, Solution, Stop

#: A step this many times the residuals, and over this share of the params, has rounded away digits.
_LONG_STEP, _LARGE_SHARE = 1e3, 1e-3
#: Each solve regains some 14 digits, so this many span the whole range of a double.
_MOST_SOLVES = 20
#: Params this small beside the step that led to them are its rounding.
_ROUNDING = 1e-14
#: Enough rows to tell the residuals' order of magnitude.
_SAMPLE_ROWS = 200
#: A loss may miss its promise by this share of the objective, and by some roundings of each y.
_BROKEN_PROMISE, _Y_ROUNDING = 1e-5, 16 * EPSILON

_MAX_ITERATIONS = 1_000
#: It has converged when the tangent model promises no more than this share of the objective.
_TOLERANCE = 1e-12
#: A shorter step than this share of the largest y changes nothing.
_SHORTEST_STEP = 1e-15
#: Outliers are drawn in to this many times the range of the other rows. That leaves the curve
#: ample room, and costs the tolerance only three digits.
_FARTHEST = 1e3
#: The radius grows after a step that gave the first share of its promise, and shrinks after one
#: that gave less than the second.
_GOOD_RATIO, _POOR_RATIO = 0.6, 0.2
_GROWTH, _SHRINKAGE = 2.5, 3
#: A bound on the kinks that a fit stops at in turn. One that moves by less than this share stays.
_MOST_KINKS, _SAME_KINK = 6, 1e-9


class LinearProgramming(FromLeastSquares):
    """The solver for a piecewise-linear loss, around one for linear programs."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def refit(self, start: Estimate) -> Estimate:
        problem = start.problem
        solution, active = self.minimise(start)
        solution = solution._replace(params=family_of(problem).accept(start, solution.params))
        residuals = problem.data.rows.derive(with_residuals, problem.model, solution.params)
        loss = problem.spec.loss.yardstick.total(problem.data, residuals)
        return moved_estimate(start, solution, active, residuals, loss)

    def minimise(self, start: Estimate) -> tuple[Solution, ActiveSet]:
        """The minimum alone, without the passes that describe it."""
        problem, information = start.problem, start.information
        if problem.model.is_linear and problem.constraints is None and information.rank:
            orthonormal = information.unit_root * math.sqrt(problem.data.survey.weight)
            return _solve_linear(Subproblem(problem, orthonormal), start.params, self.solver)
        frame = Frame.build(problem.model, problem.constraints)
        if not frame.movable.any():
            return Solution(start.params, Stop.CONVERGED), start.active
        if problem.model.is_linear:
            return self.minimise_from(start.params, problem, frame, information.design)
        found = _solve_with_outliers_near(frame, start, self.solver)
        return found or _solve_past_kinks(frame, start, self.solver)

    def minimise_from(
        self, params: Floats, problem: Problem, frame: Frame, design: Floats
    ) -> tuple[Solution, ActiveSet]:
        """The same for a linear model in its frame, from any params within the bounds. `design` has
        the Gram matrix of the model's weighted columns."""
        return _solve_linear(Subproblem.in_frame(problem, frame, design), params, self.solver)


def _solve_linear(
    subproblem: Subproblem, start: Floats, solver: Solver
) -> tuple[Solution, ActiveSet]:
    """One solve is exact, unless its step is so long that it rounds away digits: back from where a
    wild outlier has dragged the start, or far along a narrow valley. Then it is repeated from where
    it ended. If none will do, the lowest point is given as stalled."""
    problem, frame = subproblem.problem, subproblem.frame
    may_be_zero = frame is None or ((frame.lower <= 0) & (frame.upper >= 0)).all()
    so_far, audit = Solution(start), _Audit(subproblem, start)
    for _ in range(_MOST_SOLVES):
        step = subproblem.solve(so_far.params, math.inf, solver, problem.control.after(so_far))
        so_far, active = so_far.then(step.solution), step.active
        is_sound = audit.passes(step)
        largest = abs(so_far.params).max()
        residuals = problem.model.residuals(problem.data.rows.sample(_SAMPLE_ROWS), so_far.params)
        longest = _LONG_STEP * typical_size(residuals) + _LARGE_SHARE * largest
        if so_far.stop == Stop.TIME_LIMIT or (is_sound and step.length <= longest):
            break
        if may_be_zero and largest < _ROUNDING * step.length:
            so_far = so_far._replace(params=0 * so_far.params)
    if not is_sound:
        so_far, active = so_far._replace(params=audit.params), audit.active
    if so_far.stop == Stop.CONVERGED and (subproblem.may_hide_minimum or not is_sound):
        so_far = so_far._replace(stop=Stop.STALLED)
    return so_far, active


class _Audit:
    """Holds the steps along whitened axes to the true objective, and keeps its lowest point.

    The program's columns are rounded, and the model's residuals are exact. A minimum of the one is
    the other's only if the loss there is as promised, and no earlier point was lower.
    """

    def __init__(self, subproblem: Subproblem, start: Floats) -> None:
        self.problem, frame = subproblem.problem, subproblem.frame
        self.params, self.objective = start, math.inf
        self.active: ActiveSet = {}
        if frame is not None and subproblem.normals is not None:
            origin = frame.origin(self.problem.model.scaled(start))
            self.active = frame.active_set(np.clip(origin, frame.lower, frame.upper))
            self.objective = self.problem.loss_at(start) + self.problem.penalty_at(start, {})
        total_weight = self.problem.data.survey.weight if subproblem.loss.is_sum else 1.0
        self.rounding = _Y_ROUNDING * total_weight

    def passes(self, step: Step) -> bool:
        if step.promised_loss is None:
            return True
        params = step.solution.params
        loss = self.problem.loss_at(params)
        objective = loss + self.problem.penalty_at(params, step.active)
        allowed = _BROKEN_PROMISE * objective + self.rounding
        rise = objective - self.objective
        if rise < 0:
            self.params, self.active, self.objective = params, step.active, objective
        return abs(loss - step.promised_loss) <= allowed and rise <= allowed


def _solve_with_outliers_near(
    frame: Frame, start: Estimate, solver: Solver
) -> tuple[Solution, ActiveSet] | None:
    """Beside a huge outlier, the loss of the other rows is lost in rounding. But a row pulls on a
    quantile by its side of the curve alone, so it is drawn in, which moves no minimum that stays
    clear of it. `None` if there is no such row, or the curve goes after one."""
    if not is_robust(start):
        return None
    problem = start.problem
    data, model, sample = problem.data, problem.model, telling_rows(problem)
    curve = model.at(sample.x, start.params)
    farthest = _FARTHEST * tame_extent(sample, curve, problem.spec.loss)
    if not 0 < farthest < data.survey.y_high - data.survey.y_low:
        return None
    rows = data.rows.derive(_drawn_in, model, start.params, farthest)
    near = problem._replace(data=data.with_rows(rows))
    y_size = (float(np.abs(curve).max()) + farthest) * data.y_scale
    solution, active = _solve_past_kinks(frame, estimate_at(near, start.solution), solver, y_size)
    if np.abs(model.at(sample.x, solution.params) - curve).max() > farthest / 2:
        return None
    loss_left_out = problem.loss_at(solution.params) - near.loss_at(solution.params)
    return solution._replace(history=np.add(solution.history, loss_left_out)), active


def _drawn_in(block: Block, model: Model, params: Floats, farthest: float) -> Block:
    """With no y farther than this from the curve."""
    curve = model.at(block.x, params)
    return block._replace(y=block.y.clip(curve - farthest, curve + farthest))


def _solve_past_kinks(
    frame: Frame, start: Estimate, solver: Solver, y_size: float = 1.0
) -> tuple[Solution, ActiveSet]:
    """At a kink of the formula or the edge of its domain, the box shrinks to nothing before the
    other parameters have arrived. So they go on with that boundary held, and then all do again."""
    problem = start.problem
    solution, active = _solve_curve(frame, start, solver, y_size)
    for _ in range(_MOST_KINKS):
        pivots = pivots_at(problem, solution.params) if solution.stop == Stop.CONVERGED else []
        if not pivots:
            break
        held = (problem.constraints or Constraints.none(len(solution.params))).holding(
            pivots, solution.params[pivots]
        )
        held_frame = Frame.build(problem.model, held)
        if not held_frame.movable.any():
            break
        before = solution.params
        for own_frame in (held_frame, frame):
            so_far = problem._replace(control=problem.control.after(solution))
            active = {k: value for k, value in active.items() if k not in pivots}
            restart = start._replace(problem=so_far, solution=solution, active=active)
            found, active = _solve_curve(own_frame, restart, solver, y_size)
            solution = solution.then(found)
        if np.allclose(solution.params[pivots], before[pivots], _SAME_KINK, 0):
            break
    return solution, active


def _solve_curve(
    frame: Frame, start: Estimate, solver: Solver, y_size: float
) -> tuple[Solution, ActiveSet]:
    """Sequential linear programming (Madsen, 1975), which ends quadratically at a vertex.

    Each step minimises the loss of the tangent model within a box. The box follows the ratio of
    the objective's real fall to the one that the tangent predicted. `y_size` is about the largest
    scaled |y|.
    """
    problem = start.problem
    model, data, control = problem.model, problem.data, problem.control
    params, active, history = start.params, start.active, list[float]()
    objective = problem.loss_at(params) + problem.penalty_at(params, active)
    shortest = _SHORTEST_STEP * y_size
    radius = 2 * math.sqrt(start.sums.weighted_squares / data.survey.weight) + shortest
    column_norms = lengths(start.information.design.T)
    while not (stop := control.interruption(len(history), _MAX_ITERATIONS)):
        subproblem = Subproblem.in_frame(problem, frame, np.diag(column_norms))
        trial, trial_active, length, _ = subproblem.solve(
            params, radius, solver, Control(control.deadline)
        )
        loss_to_beat = objective - problem.penalty_at(trial.params, trial_active)
        tangent = data.rows.view(_tangent_residuals, model, params, trial.params - params)
        predicted_fall = loss_to_beat - subproblem.loss.total(data, tangent)
        fall = loss_to_beat - problem.loss_at(trial.params)
        if fall > 0:
            params, active, objective = trial.params, trial_active, objective - fall
            design = functools.partial(model.design, params=params)
            moments = data.rows.reduce(gram, operator.add, design)
            column_norms = np.maximum(column_norms, np.sqrt(moments.diagonal()[:-1]))
        history.append(objective)
        if trial.stop == Stop.TIME_LIMIT:
            continue
        negligible = control.tolerance_or(_TOLERANCE) * objective
        if predicted_fall <= negligible or length <= shortest:
            stop = Stop.CONVERGED
            break
        ratio = fall / predicted_fall
        if ratio > _GOOD_RATIO:
            radius = max(radius, _GROWTH * length)
        elif not ratio > _POOR_RATIO:
            radius = length / _SHRINKAGE
    return Solution(params, stop, len(history), history), active


def _tangent_residuals(block: Block, model: Model, params: Floats, step: Floats) -> Block:
    """The residuals that the tangent at `params` predicts after a step."""
    tangent = tangent_rows(block, model, params, step[:, None])
    return tangent._replace(y=tangent.y - tangent.x[:, 0])
