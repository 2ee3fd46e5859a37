"""The steps of a robust fit to a polynomial, on columns that are worked out once."""

import operator

import numpy as np

from fitd.arrays import Floats
from fitd.fitting.frame import frame_for
from fitd.fitting.linear import least_squares
from fitd.fitting.methods import Form, methods_for
from fitd.fitting.subproblem import linear_rows
from fitd.fitting.task import Held, Task
from fitd.solvers import exact
from fitd.solvers.piecewise import after_step, weighted_columns
from fitd.solvers.rows import Block, Rows
from fitd.solvers.solution import Control


def _pull(block: Block) -> Floats:
    return (block.weights * block.y) @ block.x


class LinearSteps:
    def __init__(self, task: Task) -> None:
        self.task, self.frame = (
            task._replace(control=Control(task.control.deadline)),
            frame_for(task),
        )
        walled = task.restraints is not None and (
            task.restraints.lasso.any() or any(r.is_bounded for r in task.spec.parameters.values())
        )
        self.methods = methods_for(Form.LASSO if walled else Form.LEAST_SQUARES, "auto", 0)
        self.anchor: tuple[Floats, Rows] | None = None
        self.last: least_squares.Solved | None = None

    def residuals(self, params: Floats, scale: float) -> Rows:
        """From exact ones at an earlier point, unless the way from there is long enough to round
        away digits of the scale."""
        if self.anchor is not None:
            step = (params - self.anchor[0]).sum(axis=0)
            if np.abs(step).max() < 300 * scale:
                return self.anchor[1].derive(after_step, step)
        self.anchor = params, self.task.data.rows.derive(linear_rows, self.task.model, params)
        return self.anchor[1]

    def improve(self, rows: Rows, params: Floats, near: bool) -> tuple[Floats, Held]:
        last = self.last
        if near and last and not self.methods[0].iterative and last.inverse.condition < 1e6:
            # The weights hardly change now, so the last factor leads to the same fixed point.
            pull = least_squares.less_penalty(self.task, params, rows.reduce(_pull, operator.add))
            return exact.refine(params, last.inverse.root, pull)[0], last.held
        last = least_squares.solve(
            self.task, self.frame, self.methods, rows, weighted_columns, params
        )
        self.last = last
        return last.solution.params, last.held
