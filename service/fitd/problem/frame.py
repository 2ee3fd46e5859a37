"""Coordinates in which bounds and penalties act on one coordinate each.

A polynomial is solved in a well-conditioned basis, but constrained in the caller's coefficients.
Each constrained coefficient takes the place of one basis coordinate, and the rest are left alone.
"""

from typing import NamedTuple

import numpy as np

from fitd.models.model import Model
from fitd.problem.constraints import Constraints
from fitd.problem.definition import Problem
from fitd.runtime import claims
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError
from fitd.solvers.linear.reduced import LeastSquares

#: Copies of the rows by which an elastic net fills out wide data, until they are factored.
_RIDGE_ROW_COPIES = 4
#: The further square arrays of a frame whose coordinates mix the params.
_MIXING_COPIES = 3
#: The data's columns are near 1. A ridge row this much heavier would drown them in every coordinate
#: that it touches, so its coefficient gets a coordinate of its own.
_HEAVY_RIDGE = 1e3


class Frame(NamedTuple):
    """Params move by `directions @ change`. Coordinate j is scaled parameter `pinned[j]`, or,
    where that is −1, the change in param j."""

    #: The directions, or `None` where they are the identity, as they are for a plane's slopes.
    mixing: Floats | None
    pinned: Ints
    constraints: Constraints
    #: The coordinates' bounds and lasso weights.
    lower: Floats
    upper: Floats
    lasso: Floats
    #: Each coordinate's ridge, if it has a lasso too. As rows, those of wide data would be many.
    net_ridge: Floats
    #: The rest of the penalty's squared terms, and how they change with the coordinates.
    rest: Constraints
    rest_rows: Floats
    #: How much of each coordinate's column is only the rounding of x.
    rounding: Floats

    @classmethod
    def build(
        cls, model: Model, constraints: Constraints | None, pin: Flags | None = None
    ) -> "Frame":
        """`pin` marks further scaled parameters that are to be coordinates."""
        transform, size = model.transform, len(model.names)
        if constraints is None:
            constraints = Constraints.none(size)
            transform = transform if pin is not None else np.eye(size)
        lower, upper, ridge, lasso, _ = constraints
        largest = np.maximum(transform.max(axis=1), -transform.min(axis=1))
        if not np.isfinite(largest).all():
            raise FitError(
                "The raw coefficients of this polynomial overflow, so they cannot be constrained "
                "or descended on. Lower the degree, or measure x from a point near the data."
            )
        heavy = ridge * largest > _HEAVY_RIDGE
        chosen = np.isfinite(lower) | np.isfinite(upper) | (lasso > 0) | heavy
        rows = np.flatnonzero(chosen if pin is None else chosen | pin)
        pinned, response = np.full(size, -1), transform
        mixing: Floats | None = None
        if np.count_nonzero((transform != 0)[rows]) == len(rows):
            pinned[rows] = rows
        else:
            from scipy.linalg import lu  # Slow to import, and seldom needed.

            claims.need(_MIXING_COPIES * transform.nbytes, "mixing")
            # Each takes the place of the coordinate that it depends on most.
            places = np.argsort(lu(transform[rows].T, p_indices=True)[0])[: len(rows)]
            unmixing = np.eye(size)
            pinned[places], unmixing[places] = rows, transform[rows]
            mixing = np.asarray(np.linalg.inv(unmixing), np.float64)
            response = transform @ mixing
            response[rows] = np.eye(size)[places]

        def by_coordinate(values: Floats, otherwise: float) -> Floats:
            return np.where(pinned >= 0, values[pinned], otherwise)

        rest = constraints._replace(ridge=ridge * (lasso == 0))
        return cls(
            mixing,
            pinned,
            constraints,
            by_coordinate(lower, -np.inf),
            by_coordinate(upper, np.inf),
            by_coordinate(lasso, 0.0),
            by_coordinate(ridge - rest.ridge, 0.0),
            rest,
            rest.squared_terms(response),
            model.rounding if mixing is None else model.rounding @ abs(mixing),
        )

    @property
    def directions(self) -> Floats:
        return np.eye(len(self.pinned)) if self.mixing is None else self.mixing

    def directions_of(self, chosen: Flags) -> Floats:
        """Those of these coordinates, as columns."""
        if self.mixing is not None:
            return self.mixing[:, chosen]
        return np.equal.outer(np.arange(len(chosen)), np.flatnonzero(chosen)).astype(float)

    def unmixing(self, model: Model) -> Floats:
        """The inverse of the directions: how each coordinate (rows) changes with the params."""
        is_pinned = self.pinned[:, None] >= 0
        return np.where(is_pinned, model.transform[self.pinned], np.eye(len(self.pinned)))

    @property
    def has_ridge(self) -> bool:
        return bool(len(self.rest_rows) or self.net_ridge.any())

    def step(self, change: Floats) -> Floats:
        """The params' move for this change in the coordinates, which lie along the last axis."""
        return change if self.mixing is None else change @ self.mixing.T

    @property
    def movable(self) -> Flags:
        """The coordinates that are not fixed."""
        return self.lower < self.upper

    def origin(self, scaled: Floats) -> Floats:
        """The coordinates of the present point."""
        return np.where(self.pinned >= 0, scaled[self.pinned], 0.0)

    def expand(self, movable: Floats) -> Floats:
        """All the coordinates, from those that are not fixed."""
        coordinates = self.lower.copy()
        coordinates[self.movable] = movable
        return coordinates

    def with_ridge(self, rows: Floats, scaled: Floats, chosen: Flags) -> Floats:
        """Rows of [Jacobian | residual] at the present point, in changes of these coordinates."""
        design, residual = self._with_rest(rows, scaled)
        stacked = np.column_stack([design[:, chosen], residual])
        ridge, origin = self.net_ridge[chosen], self.origin(scaled)[chosen]
        if not ridge.any():
            return stacked
        added = max(len(ridge) - len(rows), 0) * len(ridge)
        claims.need(_RIDGE_ROW_COPIES * stacked.itemsize * added, "ridge rows")
        return np.vstack([stacked, np.column_stack([np.diag(ridge), -ridge * origin])[ridge > 0]])

    def _with_rest(self, rows: Floats, scaled: Floats) -> tuple[Floats, Floats]:
        """The Jacobian by the coordinates, and the residual, with the `rest` below them."""
        design, residual = rows[:, :-1], rows[:, -1]
        if self.mixing is not None:
            design = design @ self.mixing
        if not len(self.rest_rows):
            return design, residual
        terms = self.rest.squared_terms(scaled)
        return np.concatenate([design, self.rest_rows]), np.concatenate([residual, -terms])

    def reduce(self, rows: Floats, scaled: Floats) -> LeastSquares:
        """The least-squares problem in the coordinates that are not fixed."""
        (design, residual), movable = self._with_rest(rows, scaled), self.movable
        target = residual + design @ (self.origin(scaled) - np.where(movable, 0, self.lower))
        return LeastSquares(
            design if movable.all() else design[:, movable],
            target,
            self.lower[movable],
            self.upper[movable],
            self.lasso[movable],
            self.net_ridge[movable] ** 2,
            self.rounding[movable],
        )

    def active_set(self, coordinates: Floats) -> dict[int, float]:
        """The scaled parameters that are fixed, on a bound, or set to zero by the lasso."""
        at_zero = (coordinates == 0) & (self.lasso > 0)
        stuck = (coordinates <= self.lower) | (coordinates >= self.upper) | at_zero
        return dict(zip(self.pinned[stuck].tolist(), coordinates[stuck].tolist(), strict=True))

    def move(self, model: Model, params: Floats, coordinates: Floats) -> Floats:
        """The params at these coordinates."""
        params = model.moved(params, self.step(coordinates - self.origin(model.scaled(params))))
        # A second, tiny step removes what rounding the first left in the pinned parameters.
        missed = np.where(self.pinned >= 0, coordinates - self.origin(model.scaled(params)), 0.0)
        return model.moved(params, self.step(missed))


def frame_for(problem: Problem) -> Frame | None:
    """The problem's frame, if it has constraints."""
    return None if problem.constraints is None else Frame.build(problem.model, problem.constraints)
