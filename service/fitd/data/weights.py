"""The rows' weights in a fit's scaled units, and what they stood for in the caller's."""

import functools
import math
from typing import Literal

import numpy as np

from fitd.data.dataset import Rule
from fitd.data.rows import STACK_ROWS
from fitd.runtime.arrays import TINY, Floats
from fitd.runtime.record import Record

WeightKind = Literal["none", "weights", "sigma"]

#: A scale stays within this power of two, so that it and its inverse are normal doubles.
_LARGEST_EXPONENT = 1000


class Weights(Record, frozen=True):
    """The caller's weights, or 1/σ², are the blocks' weights times root²."""

    kind: WeightKind = "none"
    root: float = 1.0
    #: Σ log of the caller's.
    log_sum: float = 0.0
    #: The formula that gave them, if one did.
    rule: Rule | None = None
    #: Whether they are only a start, since that formula depends on the fit.
    follow_fit: bool = False
    #: The σ of every row, where it was given as one number. Likewise the trials.
    sigma: float | None = None
    trials: float | None = None
    #: For counts: −2 log L of a curve through every row, from which the deviance is measured.
    saturated: float = 0.0

    @property
    def are_given(self) -> bool:
        return self.kind != "none"

    @property
    def are_absolute(self) -> bool:
        """Whether they are 1/σ², so that the noise is known and need not be estimated."""
        return self.kind == "sigma"


UNWEIGHTED = Weights()


def unit_weights(rows: int) -> Floats:
    """For rows that have no weights. Small data sets share theirs, so these cannot be changed."""
    return _shared_ones(rows) if rows <= STACK_ROWS else np.ones(rows)


@functools.lru_cache(64)
def _shared_ones(rows: int) -> Floats:
    ones = np.ones(rows)
    ones.flags.writeable = False
    return ones


def power_of_two(size: float) -> float:
    """The power of two that brings a size into [½, 1)."""
    exponent = math.frexp(size)[1]
    if abs(exponent) > _LARGEST_EXPONENT:
        exponent = _LARGEST_EXPONENT if exponent > 0 else -_LARGEST_EXPONENT
    return math.ldexp(1.0, -exponent)


def weigh(noise: Floats, is_sigma: bool, root: float | None = None) -> tuple[Floats, Weights]:
    """Weights or standard deviations as scaled weights, which are at most near 1."""
    log_sum = float(np.log(noise).sum())
    if is_sigma:
        root = root or power_of_two(noise.min())
        scaled, units = (1 / (noise * root)) ** 2, Weights("sigma", root, -2 * log_sum)
    else:
        root = root or 1 / power_of_two(math.sqrt(noise.max()))
        scaled, units = noise / root / root, Weights("weights", root, log_sum)
    return np.maximum(scaled, TINY), units
