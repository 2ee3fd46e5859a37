"""The losses that are piecewise linear in the residuals, and so are linear programs."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.objectives.loss import Norm
from fitd.runtime.arrays import Floats
from fitd.solvers.lp.piecewise import Piecewise
from fitd.solvers.lp.working_set import Solver, solve_minimax, solve_quantile
from fitd.solvers.solution import Control, Solution


def _with_root_weights(block: Block) -> Block:
    return block._replace(weights=np.sqrt(block.weights))


class PiecewiseLinear(Norm):
    """A loss that takes |r| where least squares takes r². So under `sigma`, w is 1/σ."""

    power = 1
    #: The loss over the objective of the linear program that `minimise` solves.
    multiple: ClassVar[float] = 1.0

    def takes_root_weights(self, data: Observations) -> bool:
        """Whether the data's weights are inverse variances, whose square roots multiply |r|."""
        return data.weights.are_absolute

    def weigh(self, data: Observations, rows: Rows) -> Rows:
        return rows.derive(_with_root_weights) if self.takes_root_weights(data) else rows

    def root_unit(self, data: Observations) -> float:
        weight_root = 1.0 if self.takes_root_weights(data) else data.weights.root
        return math.sqrt(data.unit) * math.sqrt(weight_root)

    @abstractmethod
    def minimise(self, rows: Rows, extra: Piecewise, solver: Solver, control: Control) -> Solution:
        """Minimise the loss of y − x @ params, plus the `extra` terms."""


@dataclass(frozen=True)
class Quantile(PiecewiseLinear):
    """Σ w r (τ − [r < 0]), which leaves a share τ of the weight below the curve."""

    name = "quantile"
    title = "Quantile"
    resists_outliers = True

    tau: float = 0.5

    @property
    def is_central(self) -> bool:
        return self.tau == 0.5

    def of_block(self, residuals: Block) -> Floats:
        r = residuals.y
        return (r * (self.tau - (r < 0))) @ residuals.weights

    def minimise(self, rows: Rows, extra: Piecewise, solver: Solver, control: Control) -> Solution:
        return solve_quantile(rows, self.tau, extra, solver, control)


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    """Σ w |r|, which is twice the loss of the median."""

    name = "l1"
    title = "Least absolute (l1)"
    multiple = 2.0

    def of_block(self, residuals: Block) -> Floats:
        return np.abs(residuals.y) @ residuals.weights


@dataclass(frozen=True)
class MaximumError(PiecewiseLinear):
    """max w |r|: the minimax, or Chebyshev, fit."""

    name = "linf"
    title = "Minimax (linf)"
    is_sum = False

    def of_block(self, residuals: Block) -> Floats:
        return (residuals.weights * np.abs(residuals.y)).max(axis=-1, initial=0.0)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return np.maximum(first, second)

    def minimise(self, rows: Rows, extra: Piecewise, solver: Solver, control: Control) -> Solution:
        return solve_minimax(rows, extra, solver, control)
