"""Least squares from a factor, without iteration."""

import math

import numpy as np

from fitd.runtime.arrays import EPSILON, Floats, finite
from fitd.runtime.jit import inner, kernel, read
from fitd.runtime.record import Record

#: The normal equations lose condition² · ε in the standard errors. Up to this, that is 1e-13.
SMALL_CONDITION = 30.0
#: A step of refinement this small beside the residuals leaves their sums as they are.
REFINED = 1e-12


class Inverse(Record, frozen=True):
    """The minimiser of ‖design @ params − target‖², and how well the design pins it down."""

    params: Floats
    #: (params, rank), with root @ rootᵀ = (designᵀ design)⁺.
    root: Floats
    #: An estimate, for columns of unit length. It is infinite where the rank is in doubt.
    condition: float
    #: Directions that the design cannot see, as columns.
    null: Floats | None = None


@inner(reorder=True)
def invert_triangle(factor: Floats, root: Floats, lengths: Floats) -> float:
    """Fill in the inverse of the design's triangle, and its columns' lengths. Gives `condition`."""
    size = len(lengths)
    lengths[:] = 0.0
    for k in range(size - 1, -1, -1):
        row = root[k]
        row[:] = 0.0
        row[k] = 1.0
        for i in range(k + 1, size):
            part, below, multiplier = row[i:], root[i, i:], factor[k, i]
            for j in range(size - i):
                part[j] -= multiplier * below[j]
        for j in range(k, size):
            row[j] /= factor[k, k]
            lengths[j] += factor[k, j] ** 2
    worst = 0.0
    for k in range(size):
        inflation = 0.0
        for j in range(size):
            inflation += root[k, j] ** 2
        inflation *= lengths[k]
        lengths[k] = math.sqrt(lengths[k])
        worst = max(worst, inflation) if math.isfinite(inflation) else math.inf
    return math.sqrt(worst)


@kernel(read(2), read(1))
def solve_factor(factor: Floats, noise: Floats) -> tuple[Floats, Floats, float]:
    size = len(noise)
    params, root, lengths = np.zeros(size), np.empty((size, size)), np.empty(size)
    condition = invert_triangle(factor, root, lengths)
    for k in range(size):
        for j in range(k, size):
            params[k] += root[k, j] * factor[j, size]
            if not abs(root[k, j]) * noise[k] < 0.25:
                condition = math.inf
    return params, root, condition


def solve_triangular(factor: Floats, noise: Floats, tolerance: float, exempt: int = 0) -> Inverse:
    """Solve by back-substitution. `noise` is the length of each column's rounding error."""
    params, root, condition = solve_factor(factor, noise)
    return Inverse(params, root, condition if condition * tolerance < 0.01 else math.inf)


def rank_tolerance(rows: int, columns: int) -> float:
    """The singular value, for columns of unit length, that rounding alone can produce."""
    return 4 * EPSILON * (columns + math.sqrt(rows))


def solve_svd(factor: Floats, noise: Floats, tolerance: float, exempt: int = 0) -> Inverse:
    """Take the minimiser that is shortest for columns of unit length.

    The first `exempt` columns are known to be independent, and do not count towards the length.
    With an intercept there, the other columns are in effect centred.
    """
    design, target = factor[exempt:-1, exempt:-1], factor[exempt:-1, -1]
    lengths = np.linalg.norm(design, axis=0)
    noise = np.maximum(noise, tolerance * np.linalg.norm(factor[:, :-1], axis=0))[exempt:]
    visible = lengths > noise
    lengths = np.where(visible, lengths, 1.0)
    left, singular, right = np.linalg.svd(finite(design * (visible / lengths)))
    floor = np.linalg.norm(right * (noise / lengths), axis=1)
    resolved = singular > np.maximum(floor, tolerance)

    directions = right.T / lengths[:, None]
    head = np.linalg.inv(factor[:exempt, :exempt])
    directions = np.vstack([-head @ factor[:exempt, exempt:-1] @ directions, directions])
    own = np.vstack([head, np.zeros((len(lengths), exempt))])
    root = np.hstack([own, directions[:, resolved] / singular[resolved]])
    projected = np.concatenate([factor[:exempt, -1], target @ left[:, resolved]])
    condition = 1 / singular[resolved].min(initial=1.0)
    null = None if resolved.all() else directions[:, ~resolved]
    return Inverse(root @ projected, root, condition, null)


def solve_any_rank(factor: Floats, noise: Floats, tolerance: float, exempt: int = 0) -> Inverse:
    """Back-substitute where the rank is surely full, and otherwise take the SVD."""
    inverse = solve_triangular(factor, noise, tolerance)
    if inverse.condition < math.inf:
        return inverse
    return solve_svd(factor, noise, tolerance, exempt)
