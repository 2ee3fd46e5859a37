"""Cross-validation of ridge under least squares, with no refitting.

With the penalised columns as U S Vᵀ, ridge shrinks the fit along each column of U by λ/(s² + λ). A
left-out row's error is r/(1 − leverage), and both follow from those shares for any λ.
"""

import operator

import numpy as np

from fitd.data.rows import Block
from fitd.models.linear.model import LinearModel, as_linear
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.runtime import claims
from fitd.runtime.arrays import Floats, finite, lengths
from fitd.selection.grids import Scorer

#: A row whose leverage is this close to 1 is one that least squares passes through.
_EXACT_ROW = 1e-9
#: A singular value under this share of its columns' lengths is their rounding: some hundred ε.
_ROUNDING = 1e-13
#: For each row of a block and each λ: its error, its leverage, and their temporary copies.
_ERROR_BYTES = 4 * 8


def _penalised(problem: Problem, model: LinearModel, sizes: Floats) -> tuple[Floats, Floats, int]:
    """Coordinates that are the penalised coefficients times y_scale: their directions, their
    values at the model's origin, and how many come first without a penalty."""
    frame = Frame.build(model, None, sizes > 0)
    units = np.where(frame.pinned >= 0, sizes[frame.pinned] * problem.data.y_scale, 1.0)
    origin = frame.origin(model.scaled(model.origin())) * units
    return frame.directions / units, origin, int(sizes[0] == 0)


def _projected(
    block: Block, model: LinearModel, directions: Floats, shift: Floats, targets: Floats
) -> Block:
    """x becomes the rows' coordinates on orthonormal columns, and y the least-squares residual."""
    columns = model.columns_at_origin(block)
    scores = columns[:-1].T @ directions
    return Block(
        scores, columns[-1] + shift @ columns[:-1] - scores @ targets, block.weights, block.start
    )


def _ridge_errors(block: Block, targets: Floats, shrunk: Floats) -> Floats:
    """Σ (r / (1 − leverage))² for each λ. `shrunk` is λ/(s² + λ), shaped (columns, λ)."""
    claims.need(_ERROR_BYTES * len(block.y) * shrunk.shape[1], "errors of each λ")
    squares = block.x * block.x
    rest = 1 - squares.sum(axis=1)
    # Where least squares passes through a row, both are zero but for rounding.
    free = rest > _EXACT_ROW
    errors = block.x @ (targets[:, None] * shrunk) + (block.y * free)[:, None]
    errors /= squares @ shrunk + (rest * free)[:, None]
    return np.einsum("rg,rg->g", errors, errors)


def ridge_scorer(problem: Problem, sizes: Floats) -> tuple[Scorer, float, float]:
    """Exact leave-one-out errors from one SVD, and the range of λ over which the fit changes."""
    model = as_linear(problem.model)
    directions, origin, exempt = _penalised(problem, model, sizes)
    factor = model.factor_at_origin(problem.data.rows)
    shift = directions @ origin
    design, target = factor[:, :-1] @ directions, factor[:, -1] + factor[:, :-1] @ shift
    body, norms = design[exempt:, exempt:], lengths(design[exempt:, exempt:].T)
    # With the longest columns first, short ones keep their relative accuracy.
    order = np.argsort(-norms)
    left, singular, right = np.linalg.svd(finite(body[:, order]), full_matrices=False)
    right = right[:, np.argsort(order)]
    rounding = np.maximum(_ROUNDING * lengths(design.T), model.rounding @ abs(directions))[exempt:]
    seen = singular > lengths(right * rounding)
    left, singular, right = left[:, seen], singular[seen], right[seen].T / singular[seen]

    head = np.linalg.inv(design[:exempt, :exempt])
    above = np.hstack([head, -head @ design[:exempt, exempt:] @ right])
    orthonormal = directions @ np.vstack(
        [above, np.hstack([np.zeros((len(right), exempt)), right])]
    )
    targets = np.append(target[:exempt], target[exempt:] @ left)
    rows = problem.data.rows.derive(_projected, model, orthonormal, shift, targets)
    squares = (singular * problem.data.weights.root) ** 2

    def score(strengths: Floats) -> Floats:
        shrunk = np.vstack(
            [np.zeros((exempt, len(strengths))), 1 / (1 + squares[:, None] / strengths)]
        )
        return rows.reduce(_ridge_errors, operator.add, targets, shrunk)

    return (score, squares.min(), squares.max()) if len(squares) else (score, 1.0, 1.0)
