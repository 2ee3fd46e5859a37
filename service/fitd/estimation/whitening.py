"""Well-conditioned axes for a linear program whose columns are nearly dependent.

A frame gives each coefficient with a lasso a coordinate. But a polynomial's raw powers are nearly
dependent, and a plane's columns may be. Under a faint penalty the minimum lies far along a valley
between them, too narrow for a solver to follow. So the program is solved along combinations of the
coordinates, on which the curve and the penalty together are orthonormal. Each coefficient's kink at
zero is then a row like any other.

Directions that the data leave free get axes of their own, on which the penalty acts alone.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.estimation.linear.lost_rank import DECISIVE_PENALTY, has_lost_rank
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.runtime.arrays import TINY, Flags, Floats, lengths
from fitd.solvers.linalg.direct import rank_tolerance
from fitd.solvers.linalg.factors import cholesky

#: Coordinates are good axes while no singular value of the curve and the penalty is below this. The
#: interior point squares them, and beside exact minima it began to stop short at about 1e-4.
_GOOD_SINGULAR_VALUE = 1e-3
#: What stands for the singular value of a free direction, which sets the length of its axis. Such
#: an axis then has steps of about the size of the others'.
_FREE_SINGULAR_VALUE = 1e-2


class Axes(NamedTuple):
    """What a step along each axis (columns) adds to the params, and to the movable coordinates."""

    directions: Floats
    moves: Floats
    #: So many of the first are free: they move the curve by no more than rounding.
    free: int
    #: Whether the minimum may yet lie far along those, where doubles cannot follow the curve.
    may_hide_minimum: bool


def whitened_axes(problem: Problem, frame: Frame, design: Floats, scales: Floats) -> Axes | None:
    """For a linear model, or `None` if the frame's movable coordinates are good axes themselves.

    `design` has the Gram matrix of its weighted columns, and `scales` bring the coordinates'
    columns to a mean square of 1.
    """
    movable, root_weight = frame.movable, math.sqrt(problem.data.survey.weight)
    directions = frame.directions_of(movable) * scales
    penalty = _penalty_rows(problem, frame) * scales
    steepness = lengths(penalty.T)
    penalty /= np.maximum(steepness, 1.0)
    if _are_good_axes(design @ directions / root_weight, penalty):
        return None

    # A bound or a heavy penalty is a steep row, which would drown every axis that it touched.
    is_bounded = np.isfinite(frame.lower) | np.isfinite(frame.upper)
    alone = is_bounded[movable] | (steepness >= 1)
    unmixing = frame.unmixing(problem.model)
    spectrum = _Spectrum.of(problem, design)
    free = spectrum.free_directions(np.vstack([unmixing[~movable], unmixing[movable][alone]]))
    free_moves = unmixing[movable] @ free * (~alone / scales)[:, None]
    count, kept = free.shape[1], _not_replaced(free_moves)

    directions = np.hstack([free, directions[:, kept]])
    moves = np.hstack([free_moves, np.eye(len(scales))[:, kept]])
    penalty = penalty @ moves
    effects = np.vstack([spectrum.of_full_rank() @ directions / root_weight, penalty])
    mixes = _orthonormalising(effects, np.append(np.zeros(count, bool), alone[kept]))
    # The penalty alone acts on the free axes, so they are turned until it is orthogonal on them.
    _, slopes, turn = np.linalg.svd(penalty @ mixes[:, :count], full_matrices=False)
    mixes[:, :count] = mixes[:, :count] @ turn.T

    is_faint = (slopes * _FREE_SINGULAR_VALUE < DECISIVE_PENALTY * spectrum.tolerance).any()
    may_hide_minimum = bool(is_faint) and has_lost_rank(problem, spectrum.rank)
    return Axes(directions @ mixes, scales[:, None] * (moves @ mixes), count, may_hide_minimum)


def _penalty_rows(problem: Problem, frame: Frame) -> Floats:
    """How steeply the penalty rises with the movable coordinates, beside a loss of slope 1."""
    loss, movable = problem.spec.loss, frame.movable
    assert isinstance(loss, PiecewiseLinear)
    steepest_loss = problem.data.survey.weight if loss.is_sum else 1.0
    root = math.sqrt(steepest_loss)
    own = frame.lasso / steepest_loss + frame.net_ridge / root
    return np.vstack([np.diag(own[movable]), frame.rest_rows[:, movable] / root])


def _are_good_axes(curve: Floats, penalty: Floats) -> bool:
    """All the singular values exceed s if, and only if, MᵀM − s²I has a Cholesky factor."""
    moments = curve.T @ curve + penalty.T @ penalty
    moments[np.diag_indices_from(moments)] -= _GOOD_SINGULAR_VALUE**2
    return bool(cholesky(moments).diagonal().all())


class _Spectrum(NamedTuple):
    """The singular values and right vectors (rows) of a design, over its columns' `sizes`."""

    values: Floats
    right: Floats
    sizes: Floats
    #: How much of each column of length 1 is the rounding of x, and the `rank_tolerance`.
    noise: Floats
    tolerance: float

    @classmethod
    def of(cls, problem: Problem, design: Floats) -> "_Spectrum":
        sizes, rounding = lengths(design.T), problem.model.rounding
        is_visible = sizes > np.maximum(rounding, math.sqrt(TINY))
        sizes = np.where(is_visible, sizes, sizes.max() or 1.0)
        tolerance = rank_tolerance(problem.data.rows.count, len(sizes))
        return cls(*_full_svd(design / sizes), sizes, rounding / sizes, tolerance)

    @property
    def is_free(self) -> Flags:
        """Which values may be nothing but rounding."""
        return self.values <= np.maximum(abs(self.right) @ self.noise, self.tolerance)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(~self.is_free))

    def of_full_rank(self) -> Floats:
        """A matrix with the design's Gram matrix, except where the data leave the fit free."""
        values = np.where(self.is_free, _FREE_SINGULAR_VALUE, self.values)
        return np.asarray(values[:, None] * self.right * self.sizes)

    def free_directions(self, held: Floats) -> Floats:
        """Changes of the params (columns) that move neither the curve nor `held @ params`."""
        within = self
        if len(held) and self.is_free.any():
            allowed = np.linalg.qr((held / self.sizes).T, mode="complete").Q[:, len(held) :]
            values, right = _full_svd(self.values[:, None] * self.right @ allowed)
            within = self._replace(values=values, right=right @ allowed.T)
        return (within.right[within.is_free] / self.sizes).T


def _full_svd(matrix: Floats) -> tuple[Floats, Floats]:
    """A singular value and a right vector for each column, however few the rows."""
    _, values, right = np.linalg.svd(matrix)
    return np.pad(values, (0, len(right) - len(values))), right


def _not_replaced(free_moves: Floats) -> Flags:
    """The coordinates that are left, once each free direction has taken the place of one."""
    from scipy.linalg import qr  # Slow to import, and seldom needed.

    kept = np.ones(len(free_moves), bool)
    if count := free_moves.shape[1]:
        kept[qr(free_moves.T, mode="r", pivoting=True)[1][:count]] = False
    return kept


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
