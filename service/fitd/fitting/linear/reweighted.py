"""The steps of a robust fit to a polynomial, on columns that are worked out once."""

import numpy as np

from fitd.data.rows import Rows
from fitd.fitting.frame import frame_for
from fitd.fitting.linear import least_squares
from fitd.fitting.methods import Form, methods_for
from fitd.fitting.subproblem import linear_rows
from fitd.fitting.task import Held, Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.solvers.lp.piecewise import after_step, weighted_columns
from fitd.solvers.solution import Control


class LinearSteps:
    def __init__(self, task: Task) -> None:
        self.task, self.frame = (
            task._replace(control=Control(task.control.deadline)),
            frame_for(task),
        )
        walled = task.constraints is not None and (
            task.constraints.lasso.any() or any(r.is_bounded for r in task.spec.parameters.values())
        )
        self.methods = methods_for(Form.LASSO if walled else Form.LEAST_SQUARES, "auto", 0)
        self.anchor: tuple[Floats, Rows] | None = None

    def least_squares(self) -> Outcome:
        """The start for any other loss."""
        model = least_squares.polynomial_of(self.task)
        return least_squares.fit_least_squares(self.task, model, self.frame, self.methods)

    def residuals(self, params: Floats, scale: float) -> Rows:
        """From exact ones at an earlier point, unless the way from there is long enough to round
        away digits of the scale."""
        if self.anchor is not None:
            step = (params - self.anchor[0]).sum(axis=0)
            if np.abs(step).max() < 300 * scale:
                return self.anchor[1].derive(after_step, step)
        self.anchor = params, self.task.data.rows.derive(linear_rows, self.task.model, params)
        return self.anchor[1]

    def improve(self, rows: Rows, params: Floats) -> tuple[Floats, Held]:
        found = least_squares.solve(
            self.task, self.frame, self.methods, rows, weighted_columns, params
        )
        return found.solution.params, found.held
