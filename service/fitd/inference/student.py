"""Student's t, for intervals and p-values. Infinite degrees of freedom give the normal."""

import functools
import math

from scipy.special import stdtrit

from fitd.formula import special
from fitd.problem.estimate import NO_FREEDOM
from fitd.runtime.jit import inner


@functools.lru_cache(1024)
def critical_value(degrees_of_freedom: float, confidence: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    if not degrees_of_freedom > NO_FREEDOM:
        return math.nan
    return -float(stdtrit(degrees_of_freedom, (1 - confidence) / 2))


@inner()
def two_sided_p_value(t: float, degrees_of_freedom: float) -> float:
    """The chance of a t further from zero than this one. Only kernels can call it."""
    return 2 * special.stdtr(degrees_of_freedom, -abs(t))
