"""Least squares for a sum of peaks, from a problem to an estimate."""

from collections.abc import Callable

import numpy as np

from fitd.estimation.curves.landscape import holding, screen
from fitd.estimation.curves.local import descend_from, final_estimate
from fitd.estimation.curves.stacks import stack_of
from fitd.estimation.peaks.start import started
from fitd.models.peaks.model import as_peaks
from fitd.models.peaks.spec import MOST_ROWS
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.spec import ParameterRule
from fitd.runtime.arrays import Floats
from fitd.solvers.solution import Solution


def fit_peaks(finish: Callable[[Problem, Solution], Estimate] | None, problem: Problem) -> Estimate:
    """As `fit_formulas`. Under a loss that resists outliers, the answer is the search's, which has
    left them out."""
    if as_peaks(problem.model).start is None:
        problem = started(problem)
    start = _completed(problem)
    if finish:
        return finish(_starting_at(problem, start), Solution(start))
    if problem.spec.loss.resists_outliers:
        return final_estimate(problem, Solution(start))
    return final_estimate(problem, descend_from(problem, problem.data.rows, start, problem.control))


def _completed(problem: Problem) -> Floats:
    """The model's start, with their best values for the heights and terms that are NaN in it."""
    model = as_peaks(problem.model)
    start = model.start
    assert start is not None
    known = np.flatnonzero(~np.isnan(start))
    if len(known) == len(start):
        return start
    stack = holding(stack_of([problem], [problem.data.rows.sample(MOST_ROWS)]), known, start[known])
    params, _ = screen(
        model.formula, stack, np.nan_to_num(start)[None, None], problem.control.deadline
    )
    return params[0, 0]


def _starting_at(problem: Problem, start: Floats) -> Problem:
    """For a method that takes its starts from the spec."""
    rules = {
        name: problem.spec.parameters.get(name, ParameterRule())._replace(start=value)
        for name, value in zip(problem.model.names, start.tolist(), strict=True)
    }
    return problem._replace(spec=problem.spec._replace(parameters=rules))
