"""Cross-validation of ridge and the lasso from factors, with no refitting from the rows."""

import operator

import numpy as np

from fitd.arrays import Floats, finite
from fitd.fitting.frame import Frame
from fitd.fitting.linear.least_squares import condition_limit, origin_factor
from fitd.fitting.linear.model import PolynomialModel
from fitd.fitting.precision import lengths
from fitd.fitting.selection.folds import fold_of
from fitd.fitting.selection.grids import Scorer
from fitd.fitting.task import Task
from fitd.solvers import factors
from fitd.solvers.coordinate_descent import solve_coordinate_descent
from fitd.solvers.direct import solve_triangular
from fitd.solvers.reduced import LeastSquares
from fitd.solvers.rows import Block
from fitd.solvers.solution import Control
from fitd.solvers.threads import spread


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


def _fold_summaries(
    block: Block, model: PolynomialModel, folds: int, seed: int, by_gram: bool
) -> list[Floats]:
    fold = fold_of(block.start, len(block.y), folds, seed)
    summarise = factors.gram if by_gram else factors.block_factor
    return [
        summarise(block.take(np.flatnonzero(fold == k)), model.columns_at_origin)
        for k in range(folds)
    ]


def _add_each(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return list(map(operator.add, first, second))


def _merge_each(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return list(map(factors.merge_factors, first, second))


def _fold_factors(
    task: Task, model: PolynomialModel, folds: int, seed: int
) -> list[tuple[Floats, Floats]]:
    """For each fold, the factor of the other rows and that of its own."""
    rows = task.data.rows
    if rows.count > 2 * folds * len(model.names):
        grams = rows.reduce(_fold_summaries, _add_each, model, folds, seed, True)
        whole = np.sum(grams, axis=0)
        factor = factors.cholesky(whole)
        condition = solve_triangular(factor, model.noise, 0.0).condition
        # The squares of the target must keep the residuals' digits too.
        if condition <= condition_limit(task) and factor[-1, -1] ** 2 > 1e-9 * whole[-1, -1]:
            return [(factors.cholesky(whole - own), factors.cholesky(own)) for own in grams]
    own = rows.reduce(_fold_summaries, _merge_each, model, folds, seed, False)
    return [(factors.triangle(np.vstack(own[:k] + own[k + 1 :])), own[k]) for k in range(folds)]


def path_scorer(
    task: Task, model: PolynomialModel, sizes: Floats, ratio: float, folds: int, seed: int
) -> tuple[Scorer, float]:
    """K-fold errors along the lasso's path, and the λ at which every coefficient is zero."""
    directions, origin, exempt = _penalised(task, model, sizes)
    root, y_scale = task.data.weights.root, task.data.y_scale
    size, control = len(origin) - exempt, Control(task.control.deadline, 2_000)

    def in_coordinates(factor: Floats) -> tuple[Floats, Floats]:
        design = factor[:, :-1] @ directions
        return design, factor[:, -1] + design @ origin

    pairs = [tuple(map(in_coordinates, pair)) for pair in _fold_factors(task, model, folds, seed)]
    pull = sum(target[exempt:] @ design[exempt:, exempt:] for (design, target), _ in pairs) / (
        folds - 1
    )
    unbounded, noise = np.full(size, np.inf), (model.noise @ abs(directions))[exempt:]
    trails = [((-2.0, np.zeros(size)), (-1.0, np.zeros(size)))] * folds

    def errors_in_fold(k: int, strengths: Floats) -> Floats:
        (design, target), (test, wanted) = pairs[k]
        body, rest = np.asfortranarray(design[exempt:, exempt:]), target[exempt:]
        # A fold's fit has fewer rows, so the same balance needs a smaller λ.
        share = (folds - 1) / folds / root / root
        path, rough = np.empty((len(strengths), size)), 1e-7 * float(np.linalg.norm(rest))
        for step, strength in enumerate(strengths.tolist()):
            task.control.deadline.check()
            lasso, ridge = (
                np.full(size, strength * share * w) for w in (ratio * y_scale, 1 - ratio)
            )
            problem = LeastSquares(body, rest, -unbounded, unbounded, lasso, noise)
            # The path is straight in λ until a coefficient enters or leaves.
            (earlier, before), (last, params) = trails[k]
            start = params + (params - before) * ((strength - last) / (last - earlier))
            start[start * params <= 0] = 0.0
            path[step] = solve_coordinate_descent(problem, start, control, ridge, rough).params
            trails[k] = (last, params), (strength, path[step])
        head = (target[:exempt] - path @ design[:exempt, exempt:].T) / design[:exempt, 0]
        return ((np.hstack([head, path]) @ test.T - wanted) ** 2).sum(axis=1)

    def score(strengths: Floats) -> Floats:
        return np.sum(spread(lambda k: errors_in_fold(k, strengths), range(folds)), axis=0)

    largest = 2 * float(np.abs(pull).max(initial=0.0)) * root * root / y_scale / ratio
    return score, largest or 1.0
