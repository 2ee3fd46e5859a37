"""Curve fits, from tasks to outcomes. Small data sets of one size are solved as one stack."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.observations import row_error
from fitd.data.rows import STACK_ROWS, Block, Rows
from fitd.estimation.curves.multistart import Multistart
from fitd.estimation.curves.search import solvable
from fitd.estimation.curves.symmetry import usual_form
from fitd.fitting import gradient_descent, losses
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.curves.origin import fit_with_origins
from fitd.fitting.curves.passes import Passes
from fitd.fitting.curves.stacks import bounds_of, is_stacked, multistart_for, stack_of
from fitd.fitting.curves.tasks import curve_of, with_room
from fitd.fitting.curves.trimming import capture, unbent
from fitd.fitting.frame import frame_for
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.precision import assess, invert_free, penalty_at, reported_values
from fitd.fitting.robust import CurveSteps
from fitd.fitting.task import Held, Outcome, Precision, Task
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.marquardt import solve_by_passes
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Solution, Stop

_METHOD = "levenberg_marquardt"


def fit_curves(tasks: Sequence[Task]) -> list[tuple[Task, Outcome] | FitError]:
    """Fit tasks that share a spec, columns and a number of rows. A task's model may gain an
    x origin, or other units for an amplitude."""
    named = curve_of(tasks[0]).named
    if named and named.rates:
        tasks, outcomes = fit_with_origins(tasks, named.rates, _least_squares)
    else:
        outcomes = _least_squares(tasks)
    return list(map(_finished, tasks, outcomes))


def _finished(task: Task, found: Outcome | FitError) -> tuple[Task, Outcome] | FitError:
    if isinstance(found, FitError):
        return found
    start = unbent(task, found.solution.params)
    if found.solution.stop != Stop.CONVERGED:
        # A spike through an outlier asks for units that would not suit the real curve.
        roomier = with_room(task, found.values if start is None else start.tolist())
        (again,) = _least_squares([roomier]) if roomier else (None,)
        if roomier and isinstance(again, Outcome) and again.objective < found.objective:
            task, found, start = roomier, again, unbent(roomier, again.solution.params)
    if task.spec.loss.name == "l2":
        return task, found
    if start is None:
        return task, under_loss(task, found)
    outcome = under_loss(task, outcome_at(task, Solution(start)))
    return capture(task, start, outcome.solution.params) or (task, outcome)


def fit_curve(task: Task) -> tuple[Task, Outcome]:
    (result,) = fit_curves([task])
    if isinstance(result, FitError):
        raise result
    return result


def _least_squares(tasks: Sequence[Task]) -> list[Outcome | FitError]:
    multistart, first = multistart_for(tasks), tasks[0]
    found, size = multistart.locate(), len(first.model.names)
    is_special = any(first.model.exponents) or first.spec.is_penalised
    outcomes: list[Outcome | FitError] = []
    for k, (task, solution) in enumerate(zip(tasks, found.minima.solutions(), strict=True)):
        if not found.costs[k] < math.inf:
            outcomes.append(_not_finite(task, solution.params, multistart.given is not None))
        elif first.spec.method.name == "gradient_descent":
            descend = functools.partial(_by_gradient_descent, minimum=solution)
            outcomes.append(gradient_descent.or_better_rate(descend, task))
        elif not is_stacked(first):
            outcomes.append(_by_passes(task, multistart, solution))
        elif is_special or _held(task, solution.params) or not found.conditions[k] < 1e10:
            outcomes.append(outcome_at(task, solution))
        else:  # The stack's own factors say all there is to say.
            sums, condition = found.sums[k], found.conditions[k]
            known = Precision(
                found.factors[k], found.roots[k], found.unit_errors[k], size, size, condition
            )
            outcomes.append(
                Outcome(solution, _METHOD, found.values[k], {}, sums, known, sums.weighted_squares)
            )
    return outcomes


def _by_passes(task: Task, multistart: Multistart, sampled: Solution) -> Outcome:
    control = task.control if task.spec.loss.name == "l2" else Control(task.control.deadline)
    passes, (lower, upper) = Passes(task, task.data.rows), bounds_of(task)
    solution = solve_by_passes(passes.factor, sampled.params, lower, upper, control)
    usual = multistart.canonical(solution.params[None])[0]
    if (usual != solution.params).any():
        # The other way to write the curve was found on the sample, so it needs every row again.
        solution = solution.then(
            solve_by_passes(passes.factor, usual, lower, upper, control.after(solution))
        )
    return outcome_at(task, solution._replace(params=_usual(task, solution.params)), passes)


def _usual(task: Task, params: Floats) -> Floats:
    """A named curve with its usual signs and order, where its constraints allow them."""
    named = curve_of(task).named
    constraints = None if task.constraints is None else np.array([task.constraints[:3]])
    return params if named is None else usual_form(named, params[None], constraints)[0]


def _by_gradient_descent(task: Task, minimum: Solution) -> Outcome:
    multistart, bounds, rows = multistart_for([task]), bounds_of(task), task.data.rows
    passes, start = Passes(task, rows), np.clip(gradient_descent.textbook_start(task), *bounds)
    # Most curves are flat where all their parameters are zero, so that start must be asked for.
    is_chosen = task.spec.method.learning_rate and task.spec.method.initial
    if not (is_chosen and np.isfinite(passes.factor(start)).all()):
        start = np.clip(multistart.rough_start(), *bounds)
    found = gradient_descent.descend_curve(task, passes.factor, start, bounds)
    best = outcome_at(task, descend_from(task, rows, minimum.params, multistart.control))
    outcome = outcome_at(task, found._replace(params=_usual(task, found.params)))
    outcome = outcome._replace(method="gradient_descent")
    from_guess = not is_chosen and multistart.given is None
    outcome = gradient_descent.judged(task, outcome, outcome.objective - best.objective, from_guess)
    if outcome.solution.stop != Stop.CONVERGED:
        # Too long a step need not overflow: it may circle the minimum, or leap onto a plateau.
        gradient_descent.check_rate(task, passes.factor(best.solution.params))
    if outcome.solution.stop == Stop.STALLED:
        gradient_descent.check_rate(task, passes.factor(start))
    return outcome


def under_loss(task: Task, start: Outcome) -> Outcome:
    size, steps = len(task.model.names), CurveSteps(task, functools.partial(_improve, task))
    method = methods_for(formulate(task.spec, size), task.spec.method.name, size)[0]
    return losses.refit(task, start, method, steps, functools.partial(_usual, task))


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
    solved = solvable(curve_of(task).formula, stack, False)
    return minimise(stack, start[None, None], solved, control, 100.0).solutions()[0]


def _held(task: Task, params: Floats) -> Held:
    if task.constraints is None:
        return {}
    stuck = (params <= task.constraints.lower) | (params >= task.constraints.upper)
    return {int(index): float(params[index]) for index in np.flatnonzero(stuck)}


def outcome_at(task: Task, solution: Solution, passes: Passes | None = None) -> Outcome:
    params, held = solution.params, _held(task, solution.params)
    factor, sums = (passes or Passes(task, task.data.rows)).measure(params)
    if not np.isfinite(factor).all():
        raise _not_finite(task, params, False)
    precision = assess(task, factor, invert_free(task, frame_for(task), factor, params, held), held)
    objective = sums.weighted_squares + penalty_at(task, params, held)
    return Outcome(
        solution,
        _METHOD,
        reported_values(task, params, held),
        held,
        sums,
        precision,
        objective,
    )


def _not_finite(task: Task, params: Floats, from_starts: bool) -> FitError:
    task.control.deadline.check()  # A search that was cut short proves nothing.
    whole, params = task.data.whole, np.nan_to_num(params, nan=1.0)
    bad = None if whole is None else ~np.isfinite(task.model.residuals(whole, params))
    tried = "at the start values" if from_starts else "for any parameters that were tried"
    remedy = "Check the formula's domain, remove the row, or give other starts."
    return row_error(
        task.data, bad, f"makes the curve overflow or leave its domain {tried}", remedy
    )
