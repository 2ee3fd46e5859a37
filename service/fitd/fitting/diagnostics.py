"""Each row's influence on a fit."""

import math

import numpy as np

from fitd.data.observations import spread_over_sent
from fitd.data.rows import Block, concatenate
from fitd.fitting import robust
from fitd.fitting.psi import PSI
from fitd.fitting.results import Diagnostics
from fitd.fitting.statistics import critical_value
from fitd.fitting.task import Model, Outcome, Task
from fitd.runtime.arrays import EPSILON, Floats

#: The chance that least squares marks any row of data with normal noise as an outlier.
_FALSE_ALARM = 0.05


def leverages(block: Block, model: Model, params: Floats, root: Floats) -> Floats:
    projected = root.T @ model.design(block, params)[:-1]
    return np.einsum("kr,kr->r", projected, projected)


def _listed_leverages(block: Block, model: Model, params: Floats, root: Floats) -> list[Floats]:
    return [leverages(block, model, params, root)]


def diagnose(task: Task, outcome: Outcome, whole: Block, residuals: Floats) -> Diagnostics:
    """By the formulas of least squares, on the Jacobian at the fit."""
    data, loss, params = task.data, task.spec.loss, outcome.solution.params
    parts = data.rows.reduce(
        _listed_leverages, concatenate, task.model, params, outcome.precision.root
    )
    leverage = np.minimum(np.concatenate(parts), 1.0)
    count, size, squares = (
        data.rows.count,
        outcome.precision.estimated,
        outcome.sums.weighted_squares,
    )
    freedom = count - size
    rest = np.where(leverage < 1 - 1e-10, 1 - leverage, math.nan)
    weighted = residuals * np.sqrt(whole.weights)
    without = np.maximum(squares - weighted**2 / rest, 0.0) / (
        freedom - 1 if freedom > 1 else math.nan
    )
    studentized = weighted / np.sqrt(without * rest)
    cooks = weighted**2 * leverage / (rest**2 * size * squares) * freedom

    level = 1 - _FALSE_ALARM / count
    visible = np.abs(residuals) > 8 * EPSILON * np.maximum(np.abs(whole.y) * data.y_scale, 1e-3)
    diagnostics: Diagnostics = {
        "leverage": spread_over_sent(data, leverage),
        "cooks_distance": spread_over_sent(data, cooks),
        "studentized_residuals": spread_over_sent(data, studentized),
        "outlier": [],
    }
    if loss.name == "l2":
        outlier = np.abs(studentized) > critical_value(freedom - 1.0, level)
    else:
        by_variance = loss.is_robust or data.weights.kind == "sigma"
        sizes = robust.sizes_of(whole._replace(y=residuals), by_variance).y
        scale = outcome.scale
        if loss.is_piecewise:
            signed = np.copysign(sizes, residuals)
            sizes = np.abs(signed - np.median(signed))
            scale = float(np.median(sizes)) / robust.NORMAL_MEDIAN
        else:
            weights = PSI[loss.name].weight(sizes / (loss.tuning * scale))
            diagnostics["robust_weights"] = spread_over_sent(data, weights)
            scale = robust.outlier_scale(task, outcome, sizes)
        outlier = sizes > scale * max(3.0, critical_value(float(freedom), level))
    marks = (outlier & visible).tolist()
    if data.kept is not None:
        marks = [
            None if math.isnan(m) else bool(m)
            for m in spread_over_sent(data, outlier & visible).tolist()
        ]
    diagnostics["outlier"] = marks
    return diagnostics
