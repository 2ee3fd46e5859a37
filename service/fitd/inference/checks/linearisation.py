"""From estimates and some of their rows to the `Residuals` that the checks look at."""

from collections.abc import Sequence

import numpy as np

from fitd.data.rows import Block
from fitd.formula.program import PROGRAM, Program, evaluate
from fitd.inference.checks.measures import Residuals
from fitd.models.curves.model import CurveModel, as_curve
from fitd.objectives.likelihoods import Likelihood
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import kernel, read

#: The checks cost rows · terms². With more than this, and more terms than this, they are first
#: made without the Jacobian, which then changes little but the leverages.
_CHEAP_WORK, _FEW_TERMS = 50_000, 8


def is_wide(estimate: Estimate, rows: int) -> bool:
    """Whether projecting the Jacobian out of this many rows would cost as much as a fit."""
    terms = len(estimate.values)
    return terms > _FEW_TERMS and rows * terms * terms > _CHEAP_WORK


def residuals_of(
    estimates: Sequence[Estimate], blocks: Sequence[Block], with_jacobian: bool
) -> Residuals:
    """For blocks of one shape. Several fits must share their formula, and have nothing fixed.

    Without the Jacobian, the terms are a constant and the fitted values. That also suits a
    penalty, whose shrinkage they take up.
    """
    first = estimates[0]
    x, weights = _stack([own.x for own in blocks]), _stack([own.weights for own in blocks])
    if isinstance(first.problem.model, CurveModel) and with_jacobian:
        models = [as_curve(estimate.problem.model) for estimate in estimates]
        y, params = _stack([own.y for own in blocks]), _stack([own.params for own in estimates])
        units = np.array([(model.x_origin, model.y_scale) for model in models])
        program = first.problem.model.formula.program
        fitted, columns = _linearise_curves(program, x, y, weights, params, units)
    else:
        parts = [_linearise(*own, with_jacobian) for own in zip(estimates, blocks, strict=True)]
        fitted, columns = _stack([own[0] for own in parts]), _stack([own[1] for own in parts])
    spent = 0.0
    if not with_jacobian:
        spent = first.information.effective_parameters * x.shape[1] / first.problem.data.rows.count
    elif first.problem.spec.fixed_count and (frame := frame_for(first.problem)):
        # One on a bound stays in: what it would mend is the matter of `at_bound`.
        free = frame.directions[:, frame.movable].T @ columns[0, :-1]
        columns = np.vstack([free, columns[0, -1]])[None]
    are_counts = isinstance(first.problem.spec.loss, Likelihood)
    return Residuals(x, fitted, weights, columns, spent, are_counts)


def _stack(arrays: list[Floats]) -> Floats:
    return np.array(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0][None])


def _linearise(estimate: Estimate, block: Block, with_jacobian: bool) -> tuple[Floats, Floats]:
    model, params = estimate.problem.model, estimate.params
    residuals = model.residuals(block, params)
    fitted = block.y * estimate.problem.data.y_scale - residuals
    if with_jacobian:
        return fitted, model.design(Block(block.x, residuals, block.weights), params)
    return fitted, np.array([np.ones(len(fitted)), fitted, residuals]) * np.sqrt(block.weights)


@kernel(PROGRAM, read(3), read(2), read(2), read(2), read(2))
def _linearise_curves(
    program: Program, x: Floats, y: Floats, weights: Floats, params: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """`_linearise` for a stack of curves. `units` are (fits, [x_origin, y_scale])."""
    (fits, rows, width), terms = x.shape, params.shape[1]
    fitted, columns = np.empty((fits, rows)), np.empty((fits, terms + 1, rows))
    shifted = np.empty((rows, width))
    for fit in range(fits):
        for i in range(rows):
            for j in range(width):
                shifted[i, j] = x[fit, i, j] - units[fit, 0]
        outputs = evaluate(program, shifted, params[fit], True)
        for i in range(rows):
            fitted[fit, i] = outputs[terms, i] * units[fit, 1]
            outputs[terms, i] = y[fit, i] - outputs[terms, i]
            scale = np.sqrt(weights[fit, i]) * units[fit, 1]
            for k in range(terms + 1):
                columns[fit, k, i] = outputs[k, i] * scale
    return fitted, columns
