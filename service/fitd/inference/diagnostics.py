"""Each row's influence on a fit, by the formulas of least squares on the Jacobian there."""

import math
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from fitd.data.observations import for_each_sent_row
from fitd.data.rows import Block, concatenate
from fitd.inference.covariance import EXACT_ROW
from fitd.inference.sandwich import even_powers
from fitd.inference.statistics import ROUNDING_RESIDUAL
from fitd.inference.student import critical_value
from fitd.models.model import Model, leverages
from fitd.objectives.m_estimators import MEstimator, residual_sizes
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.estimate import Estimate
from fitd.problem.ties import corrected_scale
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.shapes import Values, described

#: The chance that any row of data with normal noise is marked as an outlier.
_FALSE_ALARM = 0.05
#: A robust scale is uncertain itself, so an outlier must also lie this many scales away.
_LEAST_SCALES = 3.0
#: A y near zero is still rounded like one of this share of the largest, since the curve is.
_SMALLEST_Y = 1e-3


@described
class Diagnostics(TypedDict):
    """One value for each row sent; null for a row that was dropped."""

    leverage: Values
    """The diagonal of the hat matrix."""
    cooks_distance: Values
    """How far the fit moves without this row."""
    studentized_residuals: Values
    """External, as R's `rstudent`."""
    robust_weights: NotRequired[Values]
    """Under `huber` and `bisquare`, the weight that the row kept."""
    outlier: list[bool | None]
    """Whether the row lies further from the curve than the noise explains."""


def diagnose(estimate: Estimate, whole: Block) -> Diagnostics:
    """`whole` holds all the rows that count."""
    problem, information = estimate.problem, estimate.information
    data, model, loss = problem.data, problem.model, problem.spec.loss
    residuals = whole._replace(y=model.residuals(whole, estimate.params))
    parts = data.rows.reduce(_leverages, concatenate, model, estimate.params, information.unit_root)
    leverage = np.minimum(np.concatenate(parts), 1.0)
    rest = np.where(leverage < 1 - EXACT_ROW, 1 - leverage, math.nan)

    degrees, squares = estimate.degrees_of_freedom, estimate.sums.weighted_squares
    weighted = residuals.y * np.sqrt(whole.weights)
    variance_without = np.maximum(squares - weighted**2 / rest, 0.0)
    variance_without /= degrees - 1 if degrees > 1 else math.nan
    if problem.spec.model.is_smoother and not loss.resists_outliers:
        # A row's deletion lowers a smoother's roughness too, and only the sum by this much.
        whole_without = (estimate.objective - weighted**2 / rest) / (data.rows.count - 3)
        variance_without = np.maximum(variance_without, whole_without)
    studentized = weighted / np.sqrt(variance_without * rest)
    cooks = (
        weighted**2 * leverage / (rest**2 * information.effective_parameters * squares) * degrees
    )

    y_sizes = np.maximum(np.abs(whole.y) * data.y_scale, _SMALLEST_Y)
    is_visible = np.abs(residuals.y) > ROUNDING_RESIDUAL * y_sizes
    is_far = _are_far(estimate, whole, residuals, studentized)
    marks = for_each_sent_row(data, is_far & is_visible)
    diagnostics: Diagnostics = {
        "leverage": for_each_sent_row(data, leverage),
        "cooks_distance": for_each_sent_row(data, cooks),
        "studentized_residuals": for_each_sent_row(data, studentized),
        "outlier": [None if math.isnan(mark) else bool(mark) for mark in marks.tolist()],
    }
    if isinstance(loss, MEstimator):
        kept = loss.weight(loss.relative(np.abs(weighted), estimate.scale))
        diagnostics["robust_weights"] = for_each_sent_row(data, kept)
    return diagnostics


def _are_far(estimate: Estimate, whole: Block, residuals: Block, studentized: Floats) -> Flags:
    """Which rows lie beyond Bonferroni's point of Student's t: by their studentized residuals
    under least squares, and otherwise by a robust scale. That allows for the parameters at every
    size of data, where the fit's own scale does so only on small data."""
    data, loss = estimate.problem.data, estimate.problem.spec.loss
    degrees, level = float(estimate.degrees_of_freedom), 1 - _FALSE_ALARM / data.rows.count
    scales = max(_LEAST_SCALES, critical_value(degrees, level))
    if isinstance(loss, MEstimator):
        sizes, scale = residual_sizes(residuals, data.weights.are_given).y, estimate.scale
        if not loss.scale:
            scale = max(scale, corrected_scale(estimate, whole, residuals.y, sizes))
        return sizes > scales * scale
    if not isinstance(loss, PiecewiseLinear):
        return np.abs(studentized) > critical_value(degrees - 1, level)
    # Here weights need not be inverse variances, so a row must be far by each likely power.
    is_far, powers = np.ones(len(whole.y), bool), np.array([0.5])
    if data.weights.kind == "weights":
        powers = even_powers(residuals, round(estimate.flexibility))
    for power in powers:
        signed = residuals.weights**power * residuals.y
        sizes = np.abs(signed - np.median(signed))  # A quantile's are not centred on zero.
        is_far &= sizes > scales * corrected_scale(estimate, whole, residuals.y, sizes)
    return is_far


def _leverages(block: Block, model: Model, params: Floats, unit_root: Floats) -> list[Floats]:
    return [leverages(block, model, params, unit_root)]
