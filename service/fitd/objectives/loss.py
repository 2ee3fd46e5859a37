"""The interface of every loss. Residuals r and weights w are in a fit's scaled units."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.runtime.arrays import Floats


class Loss:
    """A measure of the residuals, which a fit makes as small as it can.

    Only mypy checks its abstract methods: each fit asks a dozen times what kind its loss is, and
    `ABC` would make that ten times as slow.
    """

    #: What a request calls it.
    name: ClassVar[str]
    #: What a menu calls it, with any hint after a colon.
    title: ClassVar[str]
    #: Whether a wild row has a bounded effect, so that least squares may be a poor start.
    resists_outliers: ClassVar[bool] = False

    @property
    def is_central(self) -> bool:
        """Whether new readings scatter evenly around the fitted curve."""
        return True

    @property
    @abstractmethod
    def yardstick(self) -> "Norm":
        """The loss by which two fits are compared: this one, if its value has a fixed meaning."""

    def root_unit(self, data: Observations) -> float:
        """The square root of what a scaled loss of 1 is in the caller's units.

        The unit itself could overflow, where a loss times the unit does not.
        """
        return data.unit


class Norm(Loss):
    """A loss whose value depends on the residuals and their weights alone."""

    #: Multiplying the residuals by c multiplies the loss by c to this power.
    power: ClassVar[int]
    #: Whether it is a sum over the rows, so that a share of them has that share of the loss.
    is_sum: ClassVar[bool] = True

    @property
    def yardstick(self) -> "Norm":
        return self

    @abstractmethod
    def of_block(self, residuals: Block) -> Floats:
        """The loss of one block, whose y may hold several sets of residuals: (sets, rows)."""

    def merge(self, first: Floats, second: Floats) -> Floats:
        """The loss of two blocks together."""
        return np.add(first, second)

    def weigh(self, data: Observations, rows: Rows) -> Rows:
        """The rows with the weights that `of_block` takes."""
        return rows

    def total(self, data: Observations, residuals: Rows) -> float:
        """The loss of rows whose y are residuals."""
        return float(self.weigh(data, residuals).reduce(self.of_block, self.merge))
