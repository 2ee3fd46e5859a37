"""Well-conditioned axes for a linear program whose lasso acts on a polynomial's raw coefficients.

A frame gives each such coefficient a coordinate, but the raw powers are nearly dependent. Under a
faint lasso the minimum lies far along a valley between them, too narrow for a solver to follow. So
the program is solved along combinations of the coordinates, on which the curve and the penalty
together are orthonormal. Each coefficient's kink at zero is then a row like any other.
"""

import math

import numpy as np

from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.runtime.arrays import TINY, Flags, Floats, lengths

#: Beside columns of length 1, a singular value below this may be nothing but their rounding.
_LEAST_SINGULAR_VALUE = 1e-13
#: What such a value is raised to. With less, its axis would be so long that a solver could fit the
#: rounding; with more, so short that the interior point would not feel the penalty along it.
_FREE_SINGULAR_VALUE = 1e-2


def whitened_moves(problem: Problem, frame: Frame, design: Floats, scales: Floats) -> Floats | None:
    """How the movable coordinates (rows) change along each axis (columns), or `None` if they are
    good axes themselves. `scales` bring their columns to a mean square of 1."""
    if frame.mixing is None or not frame.lasso.any():
        return None
    loss, movable, total_weight = problem.spec.loss, frame.movable, problem.data.survey.weight
    assert isinstance(loss, PiecewiseLinear)
    steepest_loss = total_weight if loss.is_sum else 1.0
    penalties = frame.lasso / steepest_loss + frame.net_ridge / math.sqrt(steepest_loss)
    penalties = np.minimum(penalties[movable] * scales, 1.0)
    # A bound or a heavy penalty is a steep row, which would drown every axis that it touched.
    is_bounded = np.isfinite(frame.lower) | np.isfinite(frame.upper)
    alone = is_bounded[movable] | (penalties == 1)
    if not penalties[~alone].any():
        return None

    effects = _of_full_rank(design, problem.model.rounding) / math.sqrt(total_weight)
    curve = effects @ frame.directions_of(movable) * scales
    return scales[:, None] * _orthonormalising(np.vstack([curve, np.diag(penalties)]), alone)


def _of_full_rank(design: Floats, rounding: Floats) -> Floats:
    """A square matrix with the design's Gram matrix, except where the data leave the fit free."""
    sizes = lengths(design.T)
    is_visible = sizes > np.maximum(rounding, math.sqrt(TINY))
    sizes = np.where(is_visible, sizes, sizes.max() or 1.0)
    _, values, right = np.linalg.svd(design / sizes)
    values = np.pad(values, (0, len(sizes) - len(values)))
    is_free = values <= np.maximum(abs(right) @ (rounding / sizes), _LEAST_SINGULAR_VALUE)
    return np.asarray(np.where(is_free, _FREE_SINGULAR_VALUE, values)[:, None] * right * sizes)


def _orthonormalising(matrix: Floats, alone: Flags) -> Floats:
    """Combinations of the columns that have length 1, and are orthogonal to all that are not
    `alone`. A column that is `alone` enters no combination but its own."""
    order, mixed = np.argsort(alone, kind="stable"), np.count_nonzero(~alone)
    triangle = np.asarray(np.linalg.qr(matrix[:, order], mode="r"))
    triangle[mixed:, mixed:] = np.diag(lengths(triangle[mixed:, mixed:].T))
    combinations = np.empty_like(triangle)
    combinations[np.ix_(order, order)] = np.linalg.inv(triangle)
    return combinations


def within_reach(normals: Floats, distances: Floats, reaches: Floats) -> Flags:
    """Which of the planes `normals @ step = distances` one short step can meet together.

    The normals have length 1. Nearly parallel planes can each be near and yet meet far away, so
    they are taken from the nearest on, and each is measured along those that were taken before.
    """
    normals, distances = normals.copy(), distances.copy()
    met = np.zeros(len(distances), bool)
    near = np.flatnonzero(np.abs(distances) <= reaches)
    for k in near[np.argsort(np.abs(distances[near]))]:
        length = np.linalg.norm(normals[k])
        met[k] = abs(distances[k]) <= reaches[k] * length
        if met[k] and length:
            overlaps = normals @ normals[k] / length**2
            distances -= overlaps * distances[k]
            normals -= np.outer(overlaps, normals[k])
    return met
