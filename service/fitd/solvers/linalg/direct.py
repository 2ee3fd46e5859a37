"""Least squares from a factor, without iteration."""

import math

import numpy as np

from fitd.runtime.arrays import EPSILON, Floats, finite
from fitd.runtime.jit import check_shapes, inner, kernel, read
from fitd.runtime.record import Record
from fitd.solvers.linalg.triangles import forward_substitute

#: The normal equations lose condition² · ε in the standard errors. Up to this, that is 1e-13.
SMALL_CONDITION = 30.0
#: A step of refinement this small beside the residuals leaves their sums as they are.
REFINED = 1e-12
#: The rank is in doubt once a column's rounding noise is this share of what sets it apart from
#: the other columns.
_NOISE_SHARE = 0.25
#: `condition` is only a lower bound, so it must stay within this share of 1 / rank tolerance.
_RANK_MARGIN = 0.01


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
def invert_triangle(factor: Floats, root: Floats, unit_errors: Floats) -> float:
    """Fill in R⁻¹ for the design's triangle R, and the lengths of its rows.

    Gives the square root of the largest variance inflation factor. For columns of unit length, that
    is within a factor of their number of the condition number.
    """
    size, worst = len(unit_errors), 0.0
    for k in range(size):
        row = root[k]
        for j in range(size):
            row[j] = j == k
        forward_substitute(factor, row, k)
        variance = column_square = 0.0
        for j in range(size):
            variance += row[j] ** 2
        for i in range(k + 1):
            column_square += factor[i, k] ** 2
        unit_errors[k] = math.sqrt(variance)
        inflation = variance * column_square
        worst = max(worst, inflation) if math.isfinite(inflation) else math.inf
    return math.sqrt(worst)


@kernel(read(2), read(1))
def solve_factor(factor: Floats, noise: Floats) -> tuple[Floats, Floats, float]:
    """The first three fields of `Inverse`, from a factor with a row for each parameter."""
    size = len(noise)
    check_shapes(factor.shape[0] >= size and factor.shape[1] > size)
    params, root = np.zeros(size), np.empty((size, size))
    condition = invert_triangle(factor, root, np.empty(size))
    for k in range(size):
        for j in range(k, size):
            params[k] += root[k, j] * factor[j, size]
            if not abs(root[k, j]) * noise[k] < _NOISE_SHARE:
                condition = math.inf
    return params, root, condition


def solve_triangular(factor: Floats, noise: Floats, tolerance: float, exempt: int = 0) -> Inverse:
    """Minimise ‖design @ params − target‖² by substitution. `noise` is the length of each column's
    rounding error, and `tolerance` the `rank_tolerance`."""
    params, root, condition = solve_factor(factor, noise)
    return Inverse(params, root, condition if condition * tolerance < _RANK_MARGIN else math.inf)


def rank_tolerance(rows: int, columns: int) -> float:
    """The singular value, for columns of unit length, that rounding alone can produce. Errors
    add up along a row at worst, and like a random walk down a column."""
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

    # Each direction takes with it the change in the exempt parameters that best offsets it.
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
