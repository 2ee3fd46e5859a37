"""Student's t, for intervals and p-values. Infinite degrees of freedom give the normal."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fitd.problem.estimate import NO_FREEDOM
from fitd.runtime.arrays import Floats


@functools.lru_cache(1024)
def critical_value(degrees_of_freedom: float, confidence: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    if not degrees_of_freedom > NO_FREEDOM:
        return math.nan
    return -float(special.stdtrit(degrees_of_freedom, (1 - confidence) / 2))


def two_sided_p_values(t: ArrayLike, degrees_of_freedom: ArrayLike) -> Floats:
    """The chance of a value further from zero than t."""
    return 2 * special.stdtr(degrees_of_freedom, -np.abs(t))
