"""Coordinates in which bounds and penalties act on one coordinate each.

A polynomial is solved in a well-conditioned basis, but constrained in the caller's coefficients.
Each constrained coefficient takes the place of one basis coordinate, and the rest are left alone.
"""

from typing import NamedTuple

import numpy as np

from fitd.models.model import Model
from fitd.problem.constraints import Constraints
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError
from fitd.solvers.linear.reduced import LeastSquares

#: The data's columns are near 1. A ridge row this much heavier would drown them in every coordinate
#: that it touches, so its coefficient gets a coordinate of its own.
_HEAVY_RIDGE = 1e3


class Frame(NamedTuple):
    """Params move by `directions @ change`. Coordinate j is scaled parameter `pinned[j]`, or,
    where that is −1, the change in param j."""

    directions: Floats
    pinned: Ints
    constraints: Constraints
    #: The coordinates' bounds and lasso weights.
    lower: Floats
    upper: Floats
    lasso: Floats
    #: How the penalty's squared terms change with the coordinates.
    ridge: Floats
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
        if not np.isfinite(transform).all():
            raise FitError(
                "The raw coefficients of this polynomial overflow, so they cannot be constrained "
                "or descended on. Lower the degree, or measure x from a point near the data."
            )
        heavy = ridge * np.abs(transform).max(axis=1) > _HEAVY_RIDGE
        chosen = np.isfinite(lower) | np.isfinite(upper) | (lasso > 0) | heavy
        rows = np.flatnonzero(chosen if pin is None else chosen | pin)
        pinned, directions, response = np.full(size, -1), np.eye(size), transform
        if np.count_nonzero(transform[rows]) == len(rows):
            pinned[rows] = rows
        else:
            from scipy.linalg import lu  # Slow to import, and seldom needed.

            # Each takes the place of the coordinate that it depends on most.
            places = np.argsort(lu(transform[rows].T, p_indices=True)[0])[: len(rows)]
            pinned[places], directions[places] = rows, transform[rows]
            directions[:] = np.linalg.inv(directions)
            response = transform @ directions
            response[rows] = np.eye(size)[places]

        def by_coordinate(values: Floats, otherwise: float) -> Floats:
            return np.where(pinned >= 0, values[pinned], otherwise)

        return cls(
            directions,
            pinned,
            constraints,
            by_coordinate(lower, -np.inf),
            by_coordinate(upper, np.inf),
            by_coordinate(lasso, 0.0),
            constraints.squared_terms(response),
            model.rounding @ abs(directions),
        )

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

    def with_ridge(self, rows: Floats, scaled: Floats) -> Floats:
        """Rows of [Jacobian | residual] at the present point, in changes of the coordinates."""
        terms = self.constraints.squared_terms(scaled)
        data = np.column_stack([rows[:, :-1] @ self.directions, rows[:, -1]])
        return np.vstack([data, np.column_stack([self.ridge, -terms])])

    def reduce(self, rows: Floats, scaled: Floats) -> LeastSquares:
        """The least-squares problem in the coordinates that are not fixed."""
        stacked, movable = self.with_ridge(rows, scaled), self.movable
        design = stacked[:, :-1]
        target = stacked[:, -1] + design @ (self.origin(scaled) - np.where(movable, 0, self.lower))
        return LeastSquares(
            design[:, movable],
            target,
            self.lower[movable],
            self.upper[movable],
            self.lasso[movable],
            self.rounding[movable],
        )

    def active_set(self, coordinates: Floats) -> dict[int, float]:
        """The scaled parameters that are fixed, on a bound, or set to zero by the lasso."""
        at_zero = (coordinates == 0) & (self.lasso > 0)
        stuck = (coordinates <= self.lower) | (coordinates >= self.upper) | at_zero
        return dict(zip(self.pinned[stuck].tolist(), coordinates[stuck].tolist(), strict=True))

    def move(self, model: Model, params: Floats, coordinates: Floats) -> Floats:
        """The params at these coordinates."""
        params = model.moved(
            params, self.directions @ (coordinates - self.origin(model.scaled(params)))
        )
        # A second, tiny step removes what rounding the first left in the pinned parameters.
        missed = np.where(self.pinned >= 0, coordinates - self.origin(model.scaled(params)), 0.0)
        return model.moved(params, self.directions @ missed)


def frame_for(problem: Problem) -> Frame | None:
    """The problem's frame, if it has constraints."""
    return None if problem.constraints is None else Frame.build(problem.model, problem.constraints)
