"""A joint fit in the place of a `Model`, for the code that serves a single fit."""

from collections.abc import Sequence
from typing import Never

import numpy as np

from fitd.data.rows import Block
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Floats

_NO_ONE_CURVE = "A joint fit has a curve for each member, and none of its own."


class JointView:
    """Its params are variables in these columns of the table, which go by these names. Only the
    members have curves, so whatever needs one must be asked of them."""

    x_origin = 0.0

    def __init__(self, problem: JointProblem, columns: Sequence[int], names: Sequence[str]) -> None:
        model = problem.first.model
        plain = dict(zip(names, (model.names[k] for k in columns), strict=True))
        self.names = tuple(names)
        self.positive = tuple(name for name, own in plain.items() if own in model.positive)
        self.nonlinear = tuple(name for name, own in plain.items() if own in model.nonlinear)
        self.exponents = tuple(int(problem.variables.exponents[k]) for k in columns)
        self.transform, self.rounding = np.eye(len(names)), np.zeros(len(names))
        # A bound on any other parameter bends the objective too.
        self.is_linear = model.is_linear and not problem.first.spec.has_bounds
        self.has_intercept = model.has_intercept

    def scaled(self, params: Floats) -> Floats:
        return params

    def reported(self, scaled: Floats) -> Floats:
        return scaled

    def moved(self, params: Floats, step: Floats) -> Floats:
        return params + step

    def equation(self, params: Floats, values: list[float]) -> None:
        return None

    def values_lose_curve(self, values: list[float]) -> bool:
        return False

    def at(self, x: Floats, params: Floats) -> Floats:
        raise TypeError(_NO_ONE_CURVE)

    def residuals(self, block: Block, params: Floats) -> Floats:
        raise TypeError(_NO_ONE_CURVE)

    def _refuse(self, *arguments: object, **named: object) -> Never:
        raise TypeError(_NO_ONE_CURVE)

    with_slope = design = fitted_curve = curve_covariance_root = _refuse
