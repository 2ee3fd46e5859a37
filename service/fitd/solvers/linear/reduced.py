"""The problem that the iterative least-squares solvers take."""

from typing import NamedTuple

import numpy as np

from fitd.runtime.arrays import Floats


class LeastSquares(NamedTuple):
    """Minimise ‖design @ params − target‖² + lasso · |params| + ridge · params² between bounds.

    The rows are a factor, so they are few. `ridge` is the elastic net's, and is zero wherever the
    lasso is. Any other ridge is rows below the factor.
    """

    design: Floats
    target: Floats
    lower: Floats
    upper: Floats
    lasso: Floats
    ridge: Floats
    #: How much of each column is only rounding.
    noise: Floats

    def objective(self, params: Floats) -> float:
        residual = self.residual(params)
        return float(residual @ residual + self.lasso @ np.abs(params) + self.ridge @ params**2)

    def residual(self, params: Floats) -> Floats:
        return self.target - self.design.dot(params)

    def linearise(self, params: Floats) -> Floats:
        """[design | residual]."""
        return np.column_stack([self.design, self.residual(params)])
