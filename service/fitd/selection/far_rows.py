"""Solving a robust spline beside rows so far away that the rest would be lost in their rounding.

Such a row pulls by its side of the curve alone. So the minimum is found with it drawn in, and is
then described on the rows as they are.
"""

import operator

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Rows
from fitd.estimation import methods
from fitd.models.model import with_residuals
from fitd.objectives.m_estimators import MEstimator, residual_sizes
from fitd.objectives.noise import variation_of
from fitd.problem.definition import Problem, pose
from fitd.problem.estimate import Estimate, residual_sums
from fitd.problem.noise import noise_model
from fitd.runtime.budget import Budget
from fitd.selection.taming import loosely_tamed

#: A curve that spans over this share of the tamed y has gone after a row that was drawn in.
_CLEAR_SHARE = 0.1


def solve_spline(problem: Problem, budget: Budget) -> Estimate:
    """`methods.solve`, however far a wild row lies."""
    spec, data = problem.spec, problem.data
    may_tame = spec.loss.resists_outliers and not noise_model(spec.loss, data)
    if may_tame and (tamed := loosely_tamed(data)) is not data:
        near = methods.solve(pose(spec, tamed, budget))
        if np.ptp(near.values) < _CLEAR_SHARE * (tamed.survey.y_high - tamed.survey.y_low):
            return _carried_over(near, problem)
    return methods.solve(problem)


def _carried_over(near: Estimate, problem: Problem) -> Estimate:
    """The same curve in the problem's scaled units. Its objective gains what the rows lost."""
    data, tamed, loss = problem.data, near.problem.data, problem.spec.loss
    ratio = data.y_scale / tamed.y_scale
    shrinkage = (loss.root_unit(tamed) / loss.root_unit(data)) ** 2
    params, scale = near.params * ratio, near.scale * ratio
    residuals = data.rows.derive(with_residuals, problem.model, params)

    def loss_of(rows: Rows, own: Observations, scale: float) -> float:
        if not isinstance(loss, MEstimator):
            return loss.yardstick.total(own, rows)
        sizes = rows.view(residual_sizes, own.weights.are_given)
        return sizes.reduce(loss.of_sizes, operator.add, scale)

    gain = loss_of(residuals, data, scale)
    gain -= shrinkage * loss_of(near.residual_rows(), tamed, near.scale)
    history = shrinkage * np.array(near.solution.history) + gain
    return near._replace(
        problem=problem,
        solution=near.solution._replace(params=params, history=history),
        active={index: value * ratio for index, value in near.active.items()},
        sums=residual_sums(residuals)._replace(variation=variation_of(data)),
        objective=shrinkage * near.objective + gain,
        scale=scale,
        kept_residuals=residuals,
    )
