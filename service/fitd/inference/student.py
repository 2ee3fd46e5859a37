"""Student's t, for intervals and p-values. Infinite degrees of freedom give the normal."""

import functools
import math

from scipy.special import cython_special, stdtrit

from fitd.problem.estimate import NO_FREEDOM


@functools.lru_cache(1024)
def critical_value(degrees_of_freedom: float, confidence: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    if not degrees_of_freedom > NO_FREEDOM:
        return math.nan
    return -float(stdtrit(degrees_of_freedom, (1 - confidence) / 2))


def two_sided_p_value(value: float, error: float, degrees_of_freedom: float) -> float:
    """The chance of a t further from zero than value / error."""
    t = value / error if error else value * math.inf
    # On single numbers, `cython_special` takes a fifth of the time of the NumPy functions.
    return 2 * cython_special.stdtr(float(degrees_of_freedom), -math.fabs(t))
