"""Coordinates in which bounds and penalties act on one coordinate each.

A polynomial is solved in a well-conditioned basis, but constrained in the caller's coefficients.
Each constrained coefficient takes the place of one basis coordinate, and the rest are left alone.
"""

from typing import NamedTuple

import numpy as np

from fitd.fitting.task import Constraints, Model, Task
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError
from fitd.solvers.linear.reduced import LeastSquares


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
    #: How the ridge terms, ridge · scaled parameters, change with the coordinates.
    ridge: Floats
    #: How much of each coordinate's column is only the rounding of x.
    noise: Floats

    @classmethod
    def build(
        cls, model: Model, constraints: Constraints | None, pin: Flags | None = None
    ) -> "Frame":
        transform, size = model.transform, len(model.names)
        if constraints is None:
            constraints = Constraints(*np.tile([[-np.inf], [np.inf], [0.0], [0.0]], size))
            transform = transform if pin is not None else np.eye(size)
        lower, upper, ridge, lasso = constraints
        if not np.isfinite(transform).all():
            raise FitError(
                "The raw coefficients of this polynomial overflow, so they cannot be constrained "
                "or descended on. Lower the degree, or measure x from a point near the data."
            )
        # A heavy ridge row would drown the data in every coordinate that it touches.
        heavy = ridge * np.abs(transform).max(axis=1) > 1e3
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
            (ridge[:, None] * response)[ridge > 0],
            model.noise @ abs(directions),
        )

    @property
    def movable(self) -> Flags:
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
        ridge = self.constraints.ridge
        data = np.column_stack([rows[:, :-1] @ self.directions, rows[:, -1]])
        return np.vstack([data, np.column_stack([self.ridge, -(ridge * scaled)[ridge > 0]])])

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
            self.noise[movable],
        )

    def held(self, coordinates: Floats) -> dict[int, float]:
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


def frame_for(task: Task) -> Frame | None:
    return None if task.constraints is None else Frame.build(task.model, task.constraints)
