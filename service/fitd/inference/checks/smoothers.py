"""A spline follows sparse rows more closely than dense ones, so its residuals are uneven though the
noise is not. What the checks find of their sizes must still be there once that is allowed for."""

import math

import numpy as np

from fitd.data.rows import Block
from fitd.inference.checks.findings import Finding, Outliers, Spread
from fitd.inference.checks.measures import LEVEL, Residuals
from fitd.inference.checks.verdict import Allowances, evidence_of, judge
from fitd.models.model import leverages
from fitd.objectives.least_squares import SquaredError
from fitd.problem.estimate import Estimate
from fitd.problem.small_samples import outlying_row
from fitd.runtime.arrays import EPSILON

#: A residual with less than this share of the noise's variance is mostly the curve's own error.
_LEAST_VARIANCE = 0.1
#: Fewer rows than this could show neither an outlier nor a trend in their scatter.
_FEWEST_ROWS = 5
#: A hidden outlier holds this share of the objective. And 1 − its leverage is over the second
#: figure, since a row that the curve passes through may only lie on its sharpest bend.
_NEARLY_ALL, _LEAST_REST = 0.9, 0.01


def is_artefact(
    finding: Finding | None,
    estimate: Estimate,
    block: Block,
    residuals: Residuals,
    allowed: Allowances,
) -> bool:
    """Whether the finding goes, once each residual is divided by its own standard deviation.

    For the hat matrix H, their variances are the diagonal of (I − H)², times the noise's. Rows
    that the curve all but passes through are left out.
    """
    if not (estimate.problem.spec.model.is_smoother and isinstance(finding, Outliers | Spread)):
        return False
    information = estimate.information
    projected = information.unit_root.T @ estimate.problem.model.design(block, estimate.params)[:-1]
    spread = information.design @ information.unit_root @ projected
    variances = 1 - 2 * (projected**2).sum(axis=0) + (spread**2).sum(axis=0)
    kept = np.flatnonzero(variances > _LEAST_VARIANCE)
    # The scatter is compared between thirds, and one may be missing.
    needed = 2 * len(block.y) / 3 if isinstance(finding, Spread) else 0
    if len(kept) < max(needed, _FEWEST_ROWS):
        return True
    even = residuals.of_rows(kept)
    even.columns[0, -1] /= np.sqrt(variances[kept])
    # The evened residuals still have only the fit's degrees of freedom among them.
    spare = len(block.y) - residuals.spent
    evidence = evidence_of(even._replace(spent=max(len(kept) - spare, 0.0)), None)
    again = judge(evidence, allowed, block.y[kept], estimate.problem.data.y_scale)
    return not isinstance(again, type(finding))


def hidden_outlier(estimate: Estimate) -> Outliers | None:
    """Among a few rows, a wild one drags the curve from its neighbours, whose residuals then mask
    it. Yet leaving it out would remove nearly all of Σ w r² + λ∫f″²."""
    problem, whole = estimate.problem, estimate.problem.data.whole
    if not (problem.spec.model.is_smoother and isinstance(problem.spec.loss, SquaredError)):
        return None
    if whole is None or (row := outlying_row(estimate, LEVEL)) is None:
        return None
    own, model, params = whole.take(np.array([row])), problem.model, estimate.params
    rest = 1 - float(leverages(own, model, params, estimate.information.unit_root)[0])
    fall = float(own.weights @ model.residuals(own, params) ** 2) / rest
    if rest < _LEAST_REST or fall < _NEARLY_ALL * estimate.objective:
        return None
    variance = max(estimate.objective - fall, EPSILON * fall) / (len(whole.y) - 3)
    return Outliers(np.array([row]), math.sqrt(fall / variance))
