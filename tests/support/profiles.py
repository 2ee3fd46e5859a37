"""Profile intervals by SciPy alone, in many short steps, to check fitd's against."""

import numpy as np
from scipy import optimize, stats

#: Each step is this much longer than the last.
_GROWTH = 1.25
#: An end further away than this many first steps is open.
_FAR = 3e4


def threshold(residuals, values, absolute=False, confidence=0.95):
    """The rise in the sum of squares that ends an interval."""
    if absolute:
        return stats.chi2.ppf(confidence, 1)
    at_fit = residuals(np.asarray(values))
    degrees = len(at_fit) - len(values)
    return at_fit @ at_fit / degrees * stats.f.ppf(confidence, 1, degrees)


def profile_interval(residuals, values, index, error, rise, bounds=(-np.inf, np.inf)):
    """Of `values[index]`, where `residuals(values)` are weighted, and `error` sets the steps."""
    values = np.asarray(values, float)
    lower, upper = (np.broadcast_to(bound, values.shape) for bound in bounds)
    level, others = (residuals(values) ** 2).sum() + rise, np.arange(len(values)) != index

    def refit(held, start):
        def free(rest):
            return np.nan_to_num(residuals(np.insert(rest, index, held)), False, 1e9, 1e9, -1e9)

        if not len(start):
            return (free(start) ** 2).sum() - level, start
        own = lower[others], upper[others]
        method = "lm" if np.isinf(own).all() else "trf"
        tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-13)
        found = optimize.least_squares(
            free, start, bounds=own, method=method, x_scale="jac", max_nfev=300, **tight
        )
        return 2 * found.cost - level, found.x

    def end(sign, bound):
        inner, start, step = values[index], values[others], error / 4
        while inner != bound and step < _FAR * error:
            outer = sign * min(sign * inner + step, sign * bound)
            excess, moved = refit(outer, start)
            if excess > 0:
                return optimize.brentq(
                    lambda held, start=start: refit(held, start)[0], inner, outer, xtol=1e-9 * step
                )
            inner, start, step = outer, moved, step * _GROWTH
        return bound

    with np.errstate(all="ignore"):
        return [end(-1, lower[index]), end(1, upper[index])]
