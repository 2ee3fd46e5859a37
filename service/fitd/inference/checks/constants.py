"""Whether a model has every constant as a special case, so that it can be tested against one."""

import functools

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.program import evaluate
from fitd.models.curves.model import CurveModel
from fitd.problem.definition import Problem

#: Values that differ by less than this share are the same but for rounding.
_SAME = 1e-12


def can_be_constant(problem: Problem) -> bool:
    """Bounds are not considered: they only make the test cautious."""
    model, fixed = problem.model, []
    for name, rule in problem.spec.parameters.items():
        if rule.is_fixed:
            fixed.append((model.names.index(name), rule.min if rule.fixed is None else rule.fixed))
    if isinstance(model, CurveModel):
        return _formula_can_be_constant(model.formula, tuple(fixed))
    return model.has_intercept and all(index > 0 and value == 0 for index, value in fixed)


@functools.lru_cache(256)
def _formula_can_be_constant(formula: Formula, fixed: tuple[tuple[int, float], ...]) -> bool:
    """Tries zero for one parameter, for all but one, and for all that enter nonlinearly. The curve
    must then be level, at a height that the other parameters change."""
    random, size = np.random.default_rng(0), len(formula.names)
    x = random.uniform(0.2, 3, (4, len(formula.columns)))
    draws, one = random.uniform(0.2, 2, (2, size)), np.eye(size, dtype=bool)
    for zeros in (*one, *~one, ~formula.linear):
        trials = np.where(zeros, 0.0, draws)
        for index, value in fixed:
            trials[:, index] = np.ldexp(value, -formula.exponents[index])
        curves = np.array([evaluate(formula.program, x, own, False)[0] for own in trials])
        rounding = _SAME * np.abs(curves).max()
        if np.ptp(curves, axis=1).max() <= rounding < np.ptp(curves[:, 0]):
            return True
    return False
