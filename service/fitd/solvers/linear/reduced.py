"""The problem that the iterative least-squares solvers take."""

from typing import NamedTuple

import numpy as np

from fitd.runtime.arrays import Floats


class LeastSquares(NamedTuple):
    """Minimise ‖design @ params − target‖² + lasso · |params| between two bounds.

    The rows are a factor, with any ridge rows below it, so they are few.
    """

    design: Floats
    target: Floats
    lower: Floats
    upper: Floats
    lasso: Floats
    #: How much of each column is only rounding.
    noise: Floats

    def objective(self, params: Floats) -> float:
        residual = self.residual(params)
        return float(residual @ residual + self.lasso @ np.abs(params))

    def residual(self, params: Floats) -> Floats:
        return self.target - self.design.dot(params)

    def linearise(self, params: Floats) -> Floats:
        """[design | residual]."""
        return np.column_stack([self.design, self.residual(params)])
