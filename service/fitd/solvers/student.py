"""Student's t distribution. SciPy has it, but importing that takes longer than most fits."""

import math

from fitd.runtime.jit import FLOAT, inner, kernel


@inner()
def _log_peak(freedom: float) -> float:
    """The logarithm of the density at zero."""
    if freedom < 20:
        ratio = math.lgamma(freedom / 2 + 0.5) - math.lgamma(freedom / 2)
        return ratio - math.log(freedom * math.pi) / 2
    # The two gammas would cancel, so this is Stirling's series of their ratio.
    series = 0.0
    for coefficient in (691 / 88, -31 / 36, 17 / 112, -1 / 20, 1 / 24, -1 / 4):
        series = series * (1 / (freedom * freedom)) + coefficient
    return series / freedom - math.log(2 * math.pi) / 2


@inner()
def tails(t: float, freedom: float) -> float:
    """The chance of a value further from zero than t. Infinite freedom gives the normal's.

    Near zero it sums a hypergeometric series, and further out Gauss's continued fraction. All
    their terms are positive, so nothing cancels however large the freedom is.
    """
    t = min(abs(t), 1e150)
    if freedom == math.inf:
        return math.erfc(t / math.sqrt(2))
    spread, half = t * t / freedom, freedom / 2
    height = 2 * math.exp(_log_peak(freedom) - (half - 0.5) * math.log1p(spread))
    if t < 2 and spread < 1:
        total = term = k = 1.0
        while term > 1e-17:
            term *= (half + k - 0.5) / (k + 0.5) * spread / (1 + spread)
            total, k = total + term, k + 1
        return 1 - height * t * total / (1 + spread)
    # The fraction is summed as the differences of its convergents (Steed's method).
    total = term = ratio = 1.0
    k = 1
    while abs(term) > 1e-17:
        part = k / 2 * (half + (k - 1) / 2) / (half + k - 1) / ((half + k) * spread)
        ratio, k = 1 / (1 + part * ratio), k + 1
        term *= ratio - 1
        total += term
    return height * total / t


@kernel(FLOAT, FLOAT, brief=True)
def half_width(freedom: float, confidence: float) -> float:
    """The half-width of an interval in standard errors, by bisection on a log scale."""
    low, high = 1e-150, 1e150
    for _ in range(64):
        middle = math.sqrt(low * high)
        if tails(middle, freedom) > 1 - confidence:
            low = middle
        else:
            high = middle
    return high
