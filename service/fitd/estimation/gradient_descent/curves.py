"""Gradient descent on a curve. Each step is a pass over the rows."""

import functools
import math

import numpy as np

from fitd.estimation.curves.local import descend_from, estimate_at, final_estimate, rough_start
from fitd.estimation.curves.passes import Passes
from fitd.estimation.gradient_descent.checks import (
    DivergenceError,
    judged,
    or_better_rate,
    scaled_rate,
)
from fitd.estimation.gradient_descent.starts import textbook_start
from fitd.problem.constraints import rule_values
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats
from fitd.solvers.linear import descent, momentum
from fitd.solvers.solution import Solution, Stop

#: A rise in the sum of squares is rounding up to the first share of it, plus the second number,
#: which is the square of some hundreds of roundings of a y near 1.
_RISE_SHARE, _RISE_FLOOR = 1e-9, 1e-26


class _Path:
    """Linearises the curve at each point of a descent, and notes whether any step led uphill."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.cost, self.has_risen = passes, math.inf, False

    def __call__(self, params: Floats) -> tuple[Floats, Floats]:
        factor = self.passes.factor(params)
        design, residual = factor[:, :-1], factor[:, -1]
        before, self.cost = self.cost, float(residual.dot(residual))
        self.has_risen |= not self.cost <= before * (1 + _RISE_SHARE) + _RISE_FLOOR
        return design, residual


def finish(problem: Problem, minimum: Solution) -> Estimate:
    """Descend from a rough start. The search's `minimum` only shows whether that arrived."""
    return or_better_rate(functools.partial(_descend, minimum), problem)


def _descend(minimum: Solution, problem: Problem) -> Estimate:
    choice, rows = problem.spec.method, problem.data.rows
    passes, start = Passes(problem, rows), np.clip(textbook_start(problem), *problem.bounds())
    # Most curves are flat where all their parameters are zero, so that start must be asked for.
    is_chosen = bool(choice.learning_rate and choice.initial)
    if not (is_chosen and np.isfinite(passes.factor(start)).all()):
        start = rough_start(problem)
    path = _Path(passes)
    estimate = final_estimate(problem, _run(problem, path, start))

    unlimited = problem.without_limits().control
    best = estimate_at(problem, descend_from(problem, rows, minimum.params, unlimited))
    has_starts = not np.isnan(rule_values(problem.spec, problem.model, "start", math.nan)).all()
    estimate = judged(estimate, estimate.objective - best.objective, not (is_chosen or has_starts))
    # Too long a step need not overflow: it may circle the minimum, or leap onto a plateau. But a
    # descent that only ever fell has not met the minimum's curvature, which may lie at infinity.
    if estimate.solution.stop != Stop.CONVERGED and path.has_risen:
        _check_rate(problem, passes.factor(best.params))
    if estimate.solution.stop == Stop.STALLED:
        _check_rate(problem, passes.factor(start))
    return estimate


def _run(problem: Problem, path: _Path, start: Floats) -> Solution:
    passes, rate, bounds = path.passes, scaled_rate(problem), problem.bounds()
    if rate is None:
        y_length = math.sqrt(problem.data.survey.weight)
        return momentum.descend_by_passes(path, start, bounds, y_length, problem.control)
    stable, first_cost = _stable_rate(passes.factor(start)), passes.cost(start)
    found = descent.descend_textbook_by_passes(path, start, bounds, rate, problem.control)
    last_cost = passes.cost(found.params)
    if last_cost == math.inf or (rate > stable and last_cost > first_cost):
        raise DivergenceError(problem, stable)
    return found


def _stable_rate(factor: Floats) -> float:
    return descent.largest_stable_rate(descent.Batches.whole(factor))


def _check_rate(problem: Problem, factor: Floats) -> None:
    """Refuse a learning rate that is unstable at the point where the curve has this factor."""
    rate = scaled_rate(problem)
    if rate is not None and rate > (stable := _stable_rate(factor)):
        raise DivergenceError(problem, stable)
