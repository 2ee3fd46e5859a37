"""Least squares."""

from dataclasses import dataclass

from fitd.data.rows import Block
from fitd.objectives.loss import Norm
from fitd.runtime.arrays import Floats


@dataclass(frozen=True)
class SquaredError(Norm):
    """Σ w r², which under `sigma` is χ²."""

    name = "l2"
    title = "Least squares (l2)"
    power = 2

    def of_block(self, residuals: Block) -> Floats:
        return residuals.y**2 @ residuals.weights
