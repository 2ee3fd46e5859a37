"""Whether a curve does better than it would on noise alone, allowing for its search."""

import math
import operator
from typing import TypeGuard

import numpy as np
from scipy import special

from fitd.data.rows import Block
from fitd.data.survey import survey
from fitd.formula.structure import is_periodic
from fitd.inference.checks.constants import can_be_constant
from fitd.inference.checks.hypotheses import f_ratio
from fitd.inference.checks.measures import Residuals
from fitd.models.curves.model import CurveModel
from fitd.models.model import Model
from fitd.models.peaks.model import PeakModel
from fitd.models.peaks.shapes import HEIGHT
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.noise import located
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.noise import minimised_noise

#: A curve must beat noise at this level.
_LEVEL = 0.01
#: A curve that explains this share has an effect, though a handful of rows cannot prove it.
_EVIDENT = 0.9
#: A curve that only rises or falls does about as well on noise as the best of this many trials. A
#: peak or a wave can be tried at each row.
_MONOTONE_TRIALS = 2
#: A χ² of this much for each degree of freedom has a chance below 1e-22, whatever their number.
_DECISIVE = 100.0
#: A curve turns if it comes back by this share of its range.
_TURN = 1e-3


def evident_share(problem: Problem) -> float:
    """A fit that leaves less than this share of y's variation has no `chance_on_noise`."""
    model = problem.model
    if not _is_nonlinear(model):
        return math.inf
    is_against_mean = not (isinstance(problem.spec.loss, Likelihood) or _has_background(model))
    return 1 - _EVIDENT if is_against_mean else 0.0


def _is_nonlinear(model: Model) -> TypeGuard[CurveModel]:
    return isinstance(model, CurveModel) and bool(model.formula.nonlinear)


def _has_background(model: Model) -> TypeGuard[PeakModel]:
    """Whether it has peaks on a sloping background, which is no effect of theirs."""
    return isinstance(model, PeakModel) and model.background_terms > 1


def chance_on_noise(
    estimate: Estimate, residuals: Residuals, index: int, kept: Block | None = None
) -> float | None:
    """Bonferroni's bound on the chance that noise gives as good a curve, if that is not small.
    The fit is the one at `index` of the residuals, and counts only the `kept` rows, if given."""
    problem, squares, before = (
        estimate.problem,
        estimate.sums.weighted_squares,
        estimate.sums.variation,
    )
    model, data, seen = problem.model, problem.data, problem.data.survey
    if not _is_nonlinear(model):
        return None
    if kept is not None:
        seen, weighted = survey(kept), residuals.columns[index, -1]
        squares = float(weighted @ weighted)
        before = float(((kept.y - seen.y_mean) * data.y_scale) ** 2 @ kept.weights)
    if isinstance(problem.spec.loss, Likelihood):
        # Pearson's χ² of 0s and 1s is about their number under any curve, so it shows no effect.
        before = squares + _fall_in_deviance(estimate)
    terms = 1
    if kept is None and _has_background(model):
        before, terms = _squares_without_peaks(estimate, model), model.background_terms
    if squares < (1 - _EVIDENT) * before:
        return None
    rows, added = seen.size, estimate.flexibility - terms
    if terms == 1 and not can_be_constant(problem):  # Then it has no effect where it is zero.
        added += 1
        before += seen.weight * (seen.y_mean * data.y_scale) ** 2
    spare = rows - estimate.flexibility
    if added < 1 or spare < 1 or squares < (1 - _EVIDENT) * before:
        return None
    if data.weights.are_absolute:
        variance = max(squares / spare, 1 / data.unit / data.unit)
        p_value = special.chdtrc(added, max(before - squares, 0.0) / variance)
    else:
        p_value = special.fdtrc(added, spare, f_ratio(before, squares, added, spare))
    if p_value * rows <= _LEVEL:
        return None
    is_searched = (
        isinstance(model, PeakModel)
        or is_periodic(model.formula)
        or _turns(residuals.of_fit(index))
    )
    chance = float(p_value) * (rows if is_searched else _MONOTONE_TRIALS)
    return min(chance, 1.0) if chance > _LEVEL else None


def _fall_in_deviance(estimate: Estimate) -> float:
    """From the best constant to the curve: the likelihood ratio's statistic, in scaled units; or a
    lower bound on it that is already decisive, which spares a pass."""
    problem, loss = estimate.problem, estimate.problem.spec.loss
    noise, observed = minimised_noise(problem), problem.data.original
    assert noise is not None and observed is not None and isinstance(loss, Likelihood)
    deviance = estimate.objective - problem.penalty_at(estimate.params, estimate.active)
    # A row's deviance is at least (y − μ)² / max(y, μ).
    seen, unit = observed.survey, observed.unit
    squares = estimate.sums.variation * float(loss.variance(np.array(seen.y_mean)))
    least = squares / seen.y_high - deviance if squares else 0.0
    spare = max(estimate.degrees_of_freedom, 1.0)
    variance = max(estimate.sums.weighted_squares / spare, 1 / unit / unit)
    if least > _DECISIVE * (estimate.flexibility + 1) * variance:
        return least
    return observed.rows.view(located, seen.y_mean).reduce(noise.objective, operator.add) - deviance


def _turns(residuals: Residuals) -> bool:
    """Whether a curve of one column both rises and falls."""
    if residuals.x.shape[2] > 1:
        return False
    curve = residuals.fitted[0, residuals.x[0, :, 0].argsort()]
    return bool(np.abs(np.diff(curve)).sum() > (1 + _TURN) * abs(curve[-1] - curve[0]))


def _squares_without_peaks(estimate: Estimate, model: PeakModel) -> float:
    """Σ w r² of the best background alone, from the factor of [Jacobian | residuals]."""
    factor, size = estimate.information.factor, len(model.names) - model.background_terms
    heights = slice(HEIGHT, size, len(model.shape.parameters))
    target = factor[:, heights] @ estimate.params[heights] + factor[:, -1]
    basis = np.linalg.qr(factor[:, size:-1]).Q
    rest = target - basis @ (basis.T @ target)
    return float(rest @ rest)
