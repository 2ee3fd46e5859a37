"""Fits in the 1-norm, by quantiles and in the ∞-norm, from a least-squares start."""

import functools
import math
import operator

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.data.rows import Block
from fitd.fitting.frame import Frame
from fitd.fitting.objective import loss_at, loss_of
from fitd.fitting.precision import lengths, penalty_at
from fitd.fitting.subproblem import Subproblem, linear_rows
from fitd.fitting.task import Held, Model, Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.factors import gram
from fitd.solvers.lp.working_set import Solver
from fitd.solvers.solution import Control, Solution, Stop


def minimise_norm(task: Task, start: Outcome, solver: Solver) -> tuple[Solution, Held]:
    precision = start.precision
    if task.model.is_linear and task.constraints is None and precision.rank:
        orthonormal = precision.root * math.sqrt(task.data.survey.weight)
        return _recentring(Subproblem(task, orthonormal), start, solver)
    frame = Frame.build(task.model, task.constraints)
    if not frame.movable.any():
        return Solution(start.solution.params, Stop.CONVERGED), start.held
    if task.model.is_linear:
        return _recentring(
            Subproblem.in_frame(task, frame, precision.factor[:, :-1]), start, solver
        )
    return _trust_region(task, frame, start, solver)


def _recentring(problem: Subproblem, start: Outcome, solver: Solver) -> tuple[Solution, Held]:
    """One solve is exact, unless a wild outlier has dragged the start so far off that the step
    back rounds away digits. Then it is repeated from where it ended."""
    task, so_far = problem.task, Solution(start.solution.params)
    frame = problem.frame
    may_be_zero = frame is None or ((frame.lower <= 0) & (frame.upper >= 0)).all()
    for _ in range(20):
        found, held, length = problem.solve(
            so_far.params, math.inf, solver, task.control.after(so_far)
        )
        so_far = so_far.then(found)
        typical = typical_size(task.model.residuals(task.data.rows.sample(200), found.params))
        if (
            found.stop == Stop.TIME_LIMIT
            or length <= 1e3 * typical + 1e-3 * abs(found.params).max()
        ):
            break
        if may_be_zero and abs(found.params).max() < 1e-14 * length:  # Only rounding is left.
            so_far = so_far._replace(params=0 * found.params)
    return so_far, held


def _tangent_residuals(block: Block, model: Model, params: Floats, step: Floats) -> Block:
    tangent = linear_rows(block, model, params, step[:, None])
    return tangent._replace(y=tangent.y - tangent.x[:, 0])


def _trust_region(
    task: Task, frame: Frame, start: Outcome, solver: Solver
) -> tuple[Solution, Held]:
    """Sequential linear programming (Madsen, 1975), which ends quadratically at a vertex."""
    model, rows, control = task.model, task.data.rows, task.control
    params, held, history = start.solution.params, start.held, list[float]()
    value = loss_at(task, params) + penalty_at(task, params, held)
    radius = 2 * math.sqrt(start.sums.weighted_squares / task.data.survey.weight) + 1e-15
    sizes = lengths(start.precision.factor[:, :-1].T)
    while not (stop := control.interruption(len(history), 1_000)):
        problem = Subproblem.in_frame(task, frame, np.diag(sizes))
        found, trial_held, length = problem.solve(params, radius, solver, Control(control.deadline))
        left = value - penalty_at(task, found.params, trial_held)
        predicted = left - loss_of(
            task, rows.view(_tangent_residuals, model, params, found.params - params)
        )
        fall = left - loss_at(task, found.params)
        if fall > 0:
            params, held, value = found.params, trial_held, value - fall
            moments = rows.reduce(
                gram, operator.add, functools.partial(model.design, params=params)
            )
            sizes = np.maximum(sizes, np.sqrt(moments.diagonal()[:-1]))
        history.append(value)
        if found.stop == Stop.TIME_LIMIT:
            continue
        if predicted <= control.tolerance_or(1e-12) * value or length <= 1e-15:
            stop = Stop.CONVERGED
            break
        ratio = fall / predicted
        radius = max(radius, 2.5 * length) if ratio > 0.6 else radius if ratio > 0.2 else length / 3
    return Solution(params, stop, len(history), history), held
