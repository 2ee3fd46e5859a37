"""Where a descent begins, by the caller's `initial` and starts."""

import math

import numpy as np

from fitd.problem.constraints import rule_values
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats


def initial_values(problem: Problem) -> Floats:
    """Zeros, or standard normal draws."""
    choice, size = problem.spec.method, len(problem.model.names)
    if choice.initial == "random":
        return np.random.default_rng(choice.seed).standard_normal(size)
    return np.zeros(size)


def textbook_start(problem: Problem) -> Floats:
    """The scaled parameters at the caller's starts, and otherwise at `initial` in their units."""
    given = rule_values(problem.spec, problem.model, "start", math.nan)
    initial = np.ldexp(initial_values(problem), np.negative(problem.model.exponents))
    return np.where(np.isnan(given), initial, given)
