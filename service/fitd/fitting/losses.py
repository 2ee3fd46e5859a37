"""From a least-squares fit to the fit under another loss."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from fitd.arrays import Floats
from fitd.fitting import norms, robust
from fitd.fitting.frame import Frame
from fitd.fitting.linear.least_squares import best_factor
from fitd.fitting.methods import Method
from fitd.fitting.precision import assess, invert_free, penalty_at, reported_values
from fitd.fitting.task import Model, Outcome, Task
from fitd.solvers.rows import Block
from fitd.solvers.solution import Solution
from fitd.solvers.survey import merge_sums, sums_of


def refit(task: Task, start: Outcome, method: Method, improve: robust.Improve) -> Outcome:
    spec, params = task.spec, start.solution.params
    if method.solver is None:
        found = robust.reweight(
            task, params, start.precision.factor, start.precision.estimated, improve
        )
        outcome = _outcome(task, start, method, found.solution, found.held, found.loss)
        root = outcome.precision.root * found.noise
        return outcome._replace(covariance_root=root, scale=found.scale)

    solution, held = norms.minimise_norm(task, start, method.solver)
    outcome = _outcome(task, start, method, solution, held, norms.loss_at(task, solution.params))
    if spec.loss.name == "linf" or spec.is_penalised:
        return outcome
    sandwich, spread = norms.quantile_covariance(task, solution.params, held)
    return outcome._replace(covariance_root=sandwich, scale=spread)


def _outcome(
    task: Task,
    start: Outcome,
    method: Method,
    solution: Solution,
    held: Mapping[int, float],
    loss: float,
) -> Outcome:
    model, params, data, precision = task.model, solution.params, task.data, start.precision
    if not model.is_linear or held.keys() != start.held.keys():
        factor = precision.factor
        if not model.is_linear:
            factor = best_factor(task, data.rows, functools.partial(model.columns, params=params))
        frame = None if task.restraints is None else Frame.build(model, task.restraints)
        factor = np.nan_to_num(factor, posinf=0.0, neginf=0.0)
        precision = assess(task, factor, invert_free(task, frame, factor, params, held), held)
    sums = data.rows.reduce(_sums, merge_sums, model, params, data.y_scale, data.survey.y_mean)
    values, objective = reported_values(task, params, held), loss + penalty_at(task, params, held)
    return Outcome(
        solution, method.name, values, held, sums.tolist(), precision, objective, None, math.nan
    )


def _sums(block: Block, model: Model, params: Floats, y_scale: float, y_mean: float) -> Floats:
    return sums_of(model.residuals(block, params), block.y, block.weights, y_scale, y_mean)
