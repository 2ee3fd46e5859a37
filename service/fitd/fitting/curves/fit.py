"""Curve fits, from tasks to outcomes. Small data sets of one size are solved as one stack."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.arrays import Floats
from fitd.errors import FitError
from fitd.fitting import gradient_descent, losses
from fitd.fitting.curves.locate import Locator
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.curves.origin import fit_with_origins
from fitd.fitting.curves.passes import Passes
from fitd.fitting.curves.search import solvable
from fitd.fitting.curves.stacks import STACK_ROWS, bounds_of, is_stacked, locator_for, stack_of
from fitd.fitting.curves.tasks import model_of
from fitd.fitting.curves.trimming import trimmed_starts
from fitd.fitting.frame import frame_for
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.objective import by_absolute_error, loss_at
from fitd.fitting.observations import row_error
from fitd.fitting.precision import assess, invert_free, penalty_at
from fitd.fitting.task import Held, Outcome, Precision, Task
from fitd.solvers.marquardt import solve_by_passes
from fitd.solvers.nonlinear import minimise
from fitd.solvers.rows import Block, Rows
from fitd.solvers.solution import Control, Solution

_METHOD = "levenberg_marquardt"


def fit_curves(tasks: Sequence[Task]) -> list[tuple[Task, Outcome] | FitError]:
    """Fit tasks that share a spec, columns and a number of rows. A task may gain an x origin."""
    named, plain = model_of(tasks[0]).named, tasks[0].spec.loss.name == "l2"
    if named and named.rates:
        tasks, outcomes = fit_with_origins(tasks, named.rates, _least_squares)
    else:
        outcomes = _least_squares(tasks)
    return [
        found
        if isinstance(found, FitError)
        else (task, found if plain else under_loss(task, _unbent(task, found)))
        for task, found in zip(tasks, outcomes, strict=True)
    ]


def fit_curve(task: Task) -> tuple[Task, Outcome]:
    (result,) = fit_curves([task])
    if isinstance(result, FitError):
        raise result
    return result


def _least_squares(tasks: Sequence[Task]) -> list[Outcome | FitError]:
    locator, first = locator_for(tasks), tasks[0]
    found, size = locator.locate(), len(first.model.names)
    outcomes: list[Outcome | FitError] = []
    for k, (task, solution) in enumerate(zip(tasks, found.minima.solutions(), strict=True)):
        if not found.costs[k] < math.inf:
            outcomes.append(_not_finite(task, solution.params, locator.given is not None))
        elif first.spec.method.name == "gradient_descent":
            outcomes.append(_by_gradient_descent(task, solution))
        elif not is_stacked(first):
            outcomes.append(_by_passes(task, locator, solution))
        elif task.restraints is not None or not found.conditions[k] < 1e10:
            outcomes.append(outcome_at(task, solution))
        else:  # The stack's own factors say all there is to say.
            sums, condition = found.sums[k], found.conditions[k]
            known = Precision(
                found.factors[k], found.roots[k], found.spreads[k], size, size, condition
            )
            outcomes.append(Outcome(solution, _METHOD, found.values[k], {}, sums, known, sums[2]))
    return outcomes


def _by_passes(task: Task, locator: Locator, sampled: Solution) -> Outcome:
    control = task.control if task.spec.loss.name == "l2" else Control(task.control.deadline)
    passes, (lower, upper) = Passes(task, task.data.rows), bounds_of(task)
    solution = solve_by_passes(passes.factor, sampled.params, lower, upper, control)
    usual = solution._replace(params=locator.canonical(solution.params[None])[0])
    return outcome_at(task, usual, passes)


def _by_gradient_descent(task: Task, minimum: Solution) -> Outcome:
    """From the caller's starts, or else from a rough find of the search."""
    locator, bounds, rows = locator_for([task]), bounds_of(task), task.data.rows
    start = np.clip(locator.rough_start(), *bounds)
    found = gradient_descent.descend_curve(task, Passes(task, rows).factor, start, bounds)
    found = found._replace(params=locator.canonical(found.params[None])[0])
    lowest = outcome_at(task, descend_from(task, rows, minimum.params, locator.control)).objective
    outcome = outcome_at(task, found)._replace(method="gradient_descent")
    return gradient_descent.judged(task, outcome, outcome.objective - lowest)


def _unbent(task: Task, plain: Outcome) -> Outcome:
    """The least-squares fit, unless one without the wildest rows is a better start."""
    if task.spec.loss.name == "linf":
        return plain
    starts = [plain.solution.params, *trimmed_starts(locator_for([task]), plain.solution.params)]
    judge = by_absolute_error(task)
    values = np.nan_to_num(
        [loss_at(judge, start) + penalty_at(task, start, {}) for start in starts], nan=np.inf
    )
    return outcome_at(task, Solution(starts[values.argmin()])) if values.argmin() else plain


def under_loss(task: Task, start: Outcome) -> Outcome:
    size, improve = len(task.model.names), functools.partial(_improve, task)
    method = methods_for(formulate(task.spec, size), task.spec.method.name, size)[0]
    outcome = losses.refit(task, start, method, improve)
    # Another loss can carry the parameters out of their usual signs or order.
    params = outcome.solution.params
    usual = locator_for([task]).canonical(params[None])[0] if model_of(task).named else params
    if (usual == params).all():
        return outcome
    return losses.refit(task, outcome_at(task, Solution(usual)), method, improve)


def _with_y_again(residuals: Block, model: CurveModel, params: Floats) -> Block:
    return residuals._replace(y=model.values(residuals.x, params) + residuals.y / model.y_scale)


def _improve(task: Task, residuals: Rows, params: Floats) -> tuple[Floats, Held]:
    rows, control = (
        residuals.view(_with_y_again, task.model, params),
        Control(task.control.deadline, 3, 1e-12),
    )
    solution = descend_from(task, rows, np.clip(params, *bounds_of(task)), control)
    return solution.params, _held(task, solution.params)


def descend_from(task: Task, rows: Rows, start: Floats, control: Control) -> Solution:
    """Levenberg–Marquardt on these rows, which may be weighted otherwise than the task's."""
    if rows.count > STACK_ROWS:
        lower, upper = bounds_of(task)
        return solve_by_passes(Passes(task, rows).factor, start, lower, upper, control)
    stack = stack_of([task], [rows.sample(rows.count)])
    solved = solvable(model_of(task).formula, stack, False)
    return minimise(stack, start[None, None], solved, control).solutions()[0]


def _held(task: Task, params: Floats) -> Held:
    if task.restraints is None:
        return {}
    stuck = (params <= task.restraints.lower) | (params >= task.restraints.upper)
    return {int(index): float(params[index]) for index in np.flatnonzero(stuck)}


def outcome_at(task: Task, solution: Solution, passes: Passes | None = None) -> Outcome:
    params, held = solution.params, _held(task, solution.params)
    factor, sums = (passes or Passes(task, task.data.rows)).measure(params)
    if not np.isfinite(factor).all():
        raise _not_finite(task, params, False)
    precision = assess(task, factor, invert_free(task, frame_for(task), factor, params, held), held)
    objective = sums[2] + penalty_at(task, params, held)
    return Outcome(solution, _METHOD, params.tolist(), held, sums.tolist(), precision, objective)


def _not_finite(task: Task, params: Floats, from_starts: bool) -> FitError:
    task.control.deadline.check()  # A search that was cut short proves nothing.
    whole, params = task.data.whole, np.nan_to_num(params, nan=1.0)
    bad = None if whole is None else ~np.isfinite(task.model.residuals(whole, params))
    tried = "at the start values" if from_starts else "for any parameters that were tried"
    remedy = "Check the formula's domain, remove the row, or give other starts."
    return row_error(
        task.data, bad, f"makes the curve overflow or leave its domain {tried}", remedy
    )
