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
    #: The σ of every row, where it was given as one number. The trials, if all have the same.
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


def weigh(
    noise: Floats, kind: WeightKind, root: float | None = None
) -> tuple[Floats, list[Weights]]:
    """Weights or standard deviations (fits, rows) as scaled weights, which are at most near 1; and
    each fit's units. Its `log_sum` is finite only if all its values are positive and finite."""
    log_sums = np.log(noise).sum(axis=1).tolist()
    if kind == "sigma":
        roots = [root or power_of_two(least) for least in noise.min(axis=1).tolist()]
        scaled = (1 / (noise * np.array(roots)[:, None])) ** 2
        log_sums = [-2 * log_sum for log_sum in log_sums]
    else:
        sizes = np.sqrt(noise.max(axis=1)).tolist()
        roots = [root or 1 / power_of_two(size) for size in sizes]
        divisors = np.array(roots)[:, None]
        scaled = noise / divisors / divisors
    units = [Weights(kind, own, log_sum) for own, log_sum in zip(roots, log_sums, strict=True)]
    return np.maximum(scaled, TINY, out=scaled), units
