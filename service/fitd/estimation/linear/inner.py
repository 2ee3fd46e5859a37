"""Linear least squares as a step of another method: for its start, and under new weights."""

import operator

import numpy as np

from fitd.data.rows import Rows
from fitd.estimation.linear import direct, iterative
from fitd.estimation.linear.refinement import refined_on_factor
from fitd.models.factoring import best_factor
from fitd.models.linear.spline import as_spline
from fitd.models.model import tangent_rows, with_residuals
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.bands import by_rotations
from fitd.solvers.linalg.factors import NARROW, cholesky
from fitd.solvers.linalg.weighted import weighted_gram
from fitd.solvers.linear.coordinate_descent import solve_coordinate_descent
from fitd.solvers.lp.piecewise import after_step, weighted_columns

_DIRECT_METHODS = (direct.NORMAL_EQUATIONS, *direct.FALLBACKS)
#: Residuals are updated in plain doubles over a step of up to this many scales, which costs them
#: under three of their sixteen digits.
_LONGEST_UPDATE = 300


def _needs_iteration(problem: Problem) -> bool:
    """Only iteration finds which coefficients lie on a bound, or at the lasso's zero."""
    constraints = problem.constraints
    return constraints is not None and (problem.spec.has_bounds or bool(constraints.lasso.any()))


def least_squares_start(problem: Problem) -> Estimate:
    """The least-squares fit, by the fastest method that is accurate."""
    if _needs_iteration(problem):
        return iterative.fit_iteratively(solve_coordinate_descent, problem)
    return direct.fit_by_first_of(_DIRECT_METHODS, problem)


class LinearSteps:
    """The steps of IRLS, on columns that are worked out once."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._frame = problem.without_limits(), frame_for(problem)
        #: Some params, and the rows of the design and the exact residuals there.
        self._anchor: tuple[Floats, Rows] | None = None

    def residuals(self, params: Floats, scale: float) -> Rows:
        if self._anchor is not None:
            anchor, rows = self._anchor
            step = (params - anchor).sum(axis=0)
            if np.abs(step).max() < _LONGEST_UPDATE * scale:
                return rows.derive(after_step, step)
        rows = self._problem.data.rows.derive(tangent_rows, self._problem.model, params)
        self._anchor = params, rows
        return rows

    def towards(self, rows: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        return self.improve(rows.derive(tangent_rows, self._problem.model, params), params)

    def improve(self, residuals: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        problem, frame = self._problem, self._frame
        if _needs_iteration(problem):
            factor = best_factor(problem.model, residuals, weighted_columns)
            found = iterative.solve(problem, frame, solve_coordinate_descent, factor, params)
            return refined_on_factor(problem, found, params), found.active
        normal = None
        if len(problem.model.names) < NARROW:
            normal = cholesky(residuals.reduce(weighted_gram, operator.add))
        found = direct.solve(
            problem, frame, _DIRECT_METHODS, residuals, weighted_columns, params, normal
        )
        return found.solution.params, found.active


class SplineSteps:
    """The same for a spline. Its columns are nearly all zeros, so they are never laid out."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._frame = problem.without_limits(), frame_for(problem)
        self._spline = as_spline(problem.model)

    def residuals(self, params: Floats, scale: float) -> Rows:
        return self._problem.data.rows.derive(with_residuals, self._spline, params)

    def towards(self, rows: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        return self.improve(rows.view(with_residuals, self._spline, params), params)

    def improve(self, residuals: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        problem, frame, band = self._problem, self._frame, self._spline.band
        if _needs_iteration(problem):
            factor = by_rotations(residuals, band)
            found = iterative.solve(problem, frame, solve_coordinate_descent, factor, params)
        else:
            found = direct.solve(problem, frame, direct.BANDED, residuals, band, params)
        return found.solution.params, found.active
