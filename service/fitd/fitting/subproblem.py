"""A norm or quantile fit, linearised at a point: the piecewise-linear problem and its answer."""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.data.rows import Block, Rows
from fitd.fitting.frame import Frame
from fitd.fitting.objective import costed
from fitd.fitting.precision import lengths
from fitd.fitting.task import Held, Model, Task
from fitd.runtime.arrays import Floats
from fitd.solvers.lp.piecewise import Piecewise
from fitd.solvers.lp.working_set import Solver, solve_minimax, solve_quantile
from fitd.solvers.solution import Control, Solution


def linear_rows(block: Block, model: Model, params: Floats, along: Floats | None = None) -> Block:
    """x becomes the model's slopes, along these directions if given, and y its residuals."""
    residuals = model.residuals(block, params)
    slopes = model.design(Block(block.x, residuals, np.ones(len(residuals))), params)[:-1]
    slopes = slopes if along is None else along.T @ slopes
    return Block(slopes.T, residuals, block.weights, block.start)


class Step(NamedTuple):
    solution: Solution
    held: Held
    #: The longest move of a coordinate, which is about how far it moves the fit.
    length: float


class Subproblem(NamedTuple):
    """In coordinates whose columns have a mean square of 1."""

    task: Task
    directions: Floats
    #: If the coordinates are a frame's movable ones, scaled: that frame, and the scales.
    frame: Frame | None = None
    scales: Floats = np.empty(0)

    @classmethod
    def in_frame(cls, task: Task, frame: Frame, design: Floats) -> "Subproblem":
        """`design` is any matrix whose columns are as long as the Jacobian's."""
        directions = frame.directions[:, frame.movable]
        norms = lengths((design @ directions).T)
        visible = norms > np.maximum(frame.noise[frame.movable], 1e-150)
        scales = np.where(visible, math.sqrt(task.data.survey.weight) / norms, 1.0)
        return cls(task, directions * scales, frame, scales)

    @property
    def _worth(self) -> float:
        """The 1-norm is twice the loss at the median."""
        return 2.0 if self.task.spec.loss.name == "l1" else 1.0

    def linearised(self, params: Floats, radius: float) -> tuple[Rows, Piecewise]:
        """The data's rows, and whatever else is minimised."""
        task, extra = self.task, Piecewise.empty(self.directions.shape[1])
        rows = costed(task, task.data.rows).derive(linear_rows, task.model, params, self.directions)
        if self.frame is not None:
            extra = self._constrained(extra, self.frame, task.model.scaled(params), radius)
        return rows, extra

    def minimise(self, rows: Rows, extra: Piecewise, solver: Solver, control: Control) -> Solution:
        if self.task.spec.loss.name == "linf":
            return solve_minimax(rows, extra, solver, control)
        return solve_quantile(rows, self.task.spec.loss.tau, extra, solver, control)

    def solve(self, params: Floats, radius: float, solver: Solver, control: Control) -> Step:
        """The best params within the radius."""
        model, frame, (rows, extra) = self.task.model, self.frame, self.linearised(params, radius)
        found = self.minimise(rows, extra, solver, control)
        step, length = found.params, float(np.abs(found.params).max())
        found = found._replace(history=np.multiply(found.history, self._worth))
        if frame is None:
            return Step(
                found._replace(params=model.moved(params, self.directions @ step)), {}, length
            )

        # What has come within rounding of zero or of a bound is put exactly there.
        movable = frame.movable
        origin = frame.origin(model.scaled(params))[movable]
        typical = length + min(radius, typical_size(rows.sample(50).y))
        blur = (1e-9 if len(frame.ridge) else 1e-12) * typical * self.scales + 1e-14 * abs(origin)
        point = origin + step * self.scales
        for wall in (np.where(frame.lasso > 0, 0.0, np.nan), frame.lower, frame.upper):
            point = np.where(np.abs(point - wall[movable]) <= blur, wall[movable], point)
        coordinates = np.clip(frame.expand(point), frame.lower, frame.upper)
        moved = frame.move(model, params, coordinates)
        return Step(found._replace(params=moved), frame.held(coordinates), length)

    def _constrained(
        self, extra: Piecewise, frame: Frame, scaled: Floats, radius: float
    ) -> Piecewise:
        """With the ridge, and with rows for the bounds, the radius and the lasso."""
        movable, scales, count = frame.movable, self.scales, self.task.data.rows.count
        worth = self._worth
        origin, lasso = frame.origin(scaled)[movable], frame.lasso[movable] * scales / worth
        stacked = frame.with_ridge(np.zeros((0, len(scaled) + 1)), scaled) / math.sqrt(worth)
        ridge, ridge_target = stacked[:, :-1][:, movable] * scales, stacked[:, -1]
        lower = np.maximum((frame.lower[movable] - origin) / scales, -radius)
        upper = np.minimum((frame.upper[movable] - origin) / scales, radius)
        # No pull on a coordinate can exceed this, so a row of this cost is a hard bound.
        wall = 4 * count + 2 * lasso + 4 * lengths(ridge.T) * (np.linalg.norm(ridge_target) + count)
        zero, unit = np.zeros(len(scales)), np.eye(len(scales))
        for target, above, below in (
            (lower, wall, zero),
            (upper, zero, wall),
            (-origin / scales, lasso, lasso),
        ):
            used = np.isfinite(target) & (above + below > 0)
            extra = extra.with_rows(unit[:, used], target[used], above[used], below[used])
        return extra._replace(ridge=ridge, ridge_target=ridge_target)
