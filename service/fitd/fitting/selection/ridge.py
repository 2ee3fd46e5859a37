"""Cross-validation of ridge under least squares, with no refitting."""

import operator

import numpy as np

from fitd.data.rows import Block
from fitd.fitting.frame import Frame
from fitd.fitting.linear.least_squares import origin_factor
from fitd.fitting.linear.model import PolynomialModel
from fitd.fitting.precision import lengths
from fitd.fitting.selection.grids import Scorer
from fitd.fitting.task import Task
from fitd.runtime.arrays import Floats, finite


def _penalised(task: Task, model: PolynomialModel, sizes: Floats) -> tuple[Floats, Floats, int]:
    """Coordinates that are the penalised coefficients times y_scale: their directions, their
    values at the model's origin, and how many come first without a penalty."""
    frame = Frame.build(model, None, sizes > 0)
    units = np.where(frame.pinned >= 0, sizes[frame.pinned] * task.data.y_scale, 1.0)
    origin = frame.origin(model.scaled(model.origin())) * units
    return frame.directions / units, origin, int(sizes[0] == 0)


def _projected(
    block: Block, model: PolynomialModel, directions: Floats, shift: Floats, targets: Floats
) -> Block:
    """x becomes the rows' coordinates on orthonormal columns, and y the least-squares residual."""
    columns = model.columns_at_origin(block)
    scores = columns[:-1].T @ directions
    return Block(
        scores, columns[-1] + shift @ columns[:-1] - scores @ targets, block.weights, block.start
    )


def _ridge_errors(block: Block, targets: Floats, shrunk: Floats) -> Floats:
    squares = block.x * block.x
    rest = 1 - squares.sum(axis=1)
    # Where least squares passes through a row, both are zero but for rounding.
    free = rest > 1e-9
    errors = block.x @ (targets[:, None] * shrunk) + (block.y * free)[:, None]
    errors /= squares @ shrunk + (rest * free)[:, None]
    return np.einsum("rg,rg->g", errors, errors)


def ridge_scorer(task: Task, model: PolynomialModel, sizes: Floats) -> tuple[Scorer, float, float]:
    """Exact leave-one-out errors from one SVD, and the range of λ over which the fit changes."""
    directions, origin, exempt = _penalised(task, model, sizes)
    factor = origin_factor(task, model)
    shift = directions @ origin
    design, target = factor[:, :-1] @ directions, factor[:, -1] + factor[:, :-1] @ shift
    body, norms = design[exempt:, exempt:], lengths(design[exempt:, exempt:].T)
    # With the longest columns first, short ones keep their relative accuracy.
    order = np.argsort(-norms)
    left, singular, right = np.linalg.svd(finite(body[:, order]), full_matrices=False)
    right = right[:, np.argsort(order)]
    blur = np.maximum(1e-13 * lengths(design.T), model.noise @ abs(directions))[exempt:]
    seen = singular > lengths(right * blur)
    left, singular, right = left[:, seen], singular[seen], right[seen].T / singular[seen]

    head = np.linalg.inv(design[:exempt, :exempt])
    above = np.hstack([head, -head @ design[:exempt, exempt:] @ right])
    orthonormal = directions @ np.vstack(
        [above, np.hstack([np.zeros((len(right), exempt)), right])]
    )
    targets = np.append(target[:exempt], target[exempt:] @ left)
    rows = task.data.rows.derive(_projected, model, orthonormal, shift, targets)
    squares = (singular * task.data.weights.root) ** 2

    def score(strengths: Floats) -> Floats:
        shrunk = np.vstack(
            [np.zeros((exempt, len(strengths))), 1 / (1 + squares[:, None] / strengths)]
        )
        return rows.reduce(_ridge_errors, operator.add, targets, shrunk)

    return (score, squares.min(), squares.max()) if len(squares) else (score, 1.0, 1.0)
