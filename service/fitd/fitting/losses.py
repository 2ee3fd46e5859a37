"""From a least-squares fit to the fit under another loss."""

import functools
from collections.abc import Callable

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.data.survey import Sums, merge_sums, sums_of
from fitd.fitting import norms, robust
from fitd.fitting.frame import frame_for
from fitd.fitting.linear.least_squares import best_factor, pressed
from fitd.fitting.methods import Method
from fitd.fitting.objective import costed, loss_of
from fitd.fitting.precision import assess, penalty_at, reported_values
from fitd.fitting.sandwich import quantile_covariance
from fitd.fitting.task import Held, Outcome, Task, with_residuals
from fitd.runtime.arrays import Floats
from fitd.solvers.solution import Solution


def refit(
    task: Task,
    start: Outcome,
    method: Method,
    steps: robust.Steps,
    rewrite: Callable[[Floats], Floats] = lambda params: params,
) -> Outcome:
    """`rewrite` gives the params in which to report the same curve."""
    if method.solver is None:
        found = robust.reweight(task, start, steps)
        solution = found.solution._replace(params=rewrite(found.solution.params))
        outcome = _outcome(task, start, solution, found.held, found.residuals, found.loss)
        root = outcome.precision.root * found.noise
        return outcome._replace(method=method.name, covariance_root=root, scale=found.scale)

    solution, held = norms.minimise_norm(task, start, method.solver)
    solution = solution._replace(params=rewrite(solution.params))
    residuals = task.data.rows.derive(with_residuals, task.model, solution.params)
    outcome = _outcome(task, start, solution, held, residuals, loss_of(task, residuals))
    if task.spec.loss.name == "linf" or task.spec.is_penalised:
        return outcome._replace(method=method.name)
    sandwich, spread = quantile_covariance(task, outcome, costed(task, residuals))
    return outcome._replace(method=method.name, covariance_root=sandwich, scale=spread)


def _outcome(
    task: Task, start: Outcome, solution: Solution, held: Held, residuals: Rows, loss: float
) -> Outcome:
    model, params, precision = task.model, solution.params, start.precision
    if not model.is_linear or held.keys() != start.held.keys():
        factor = precision.factor
        if not model.is_linear:
            factor = best_factor(task, residuals, functools.partial(model.design, params=params))
        factor = np.nan_to_num(factor, posinf=0.0, neginf=0.0)
        held, inverse = pressed(task, frame_for(task), factor, params, held)
        precision = assess(task, factor, inverse, held)
    sums = Sums(*residuals.reduce(_sums, merge_sums).tolist())
    sums = sums._replace(variation=start.sums.variation)
    values, objective = reported_values(task, params, held), loss + penalty_at(task, params, held)
    return Outcome(solution, start.method, values, held, sums, precision, objective)


def _sums(residuals: Block) -> Floats:
    return sums_of(residuals.y, residuals.weights)
