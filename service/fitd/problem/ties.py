"""A robust scale that ties cannot bring to zero.

A model of p parameters can pass through p rows, so the scale comes from the median of the other
residuals. Ties let it pass through more: through every copy of a repeated row, and through most of
a few rounded readings, which fall on one line by chance.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.objectives.m_estimators import NORMAL_MEDIAN, MEstimator, residual_sizes
from fitd.problem.estimate import Estimate
from fitd.problem.small_samples import corrected_median_level
from fitd.runtime.arrays import EPSILON, Floats, Ints

#: A residual of up to so many steps of the readings' grid is noise, and one from the second number
#: may be an outlier among exact rows. Its share falls evenly between, to keep the scale continuous.
_NOISE_STEPS, _GROSS_STEPS = 2.0, 3.0
#: A reading may be off its grid by this share of its size, as after a change of units.
_READING_ERROR = 4 * EPSILON
#: A step that is less sure than this share of itself is no sign of a grid.
_LOOSEST_STEP = 1e-3
#: A scale has collapsed if it is this share of the noise. It mostly ends far lower, at rounding.
_COLLAPSE = 1e-3
#: A rank this near a whole number is that number.
_RANK_ERROR = 1e-6
#: An odd multiplier that spreads bits: 2⁶⁴ over the golden ratio.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Ties(NamedTuple):
    """What the scale needs to know of a fit's rows."""

    #: The quantile of all the sizes |r| that is the median of those which the fit cannot make zero.
    level: float
    #: Of the grid that the readings lie on, in the residuals' units, or 0.
    step: float
    parameters: float

    @classmethod
    def of(
        cls, rows: Block, parameters: float, y_scale: float, curves: Ints | None = None
    ) -> "Ties":
        """`curves` numbers each row's curve, where there are several."""
        level = corrected_median_level(len(rows.y), parameters)
        values = np.unique(rows.y)
        if len(values) < len(rows.y):
            level = max(level, _level_for_repeats(rows, parameters, curves))
        return cls(level, grid_step(values * y_scale), parameters)

    def scale(self, residuals: Floats, sizes: Floats) -> float:
        """For these residuals r, whose weighted sizes are √w |r|: the median size over 0.6745.

        On a grid it is at least √(Σ w r² / (n − p)), summed over the rows within a few steps of the
        curve. Where all the others are gross outliers, exact rows thus still have a scale of zero.
        """
        rank, last = self.level * len(sizes), len(sizes) - 1
        middle = [math.ceil(rank - _RANK_ERROR) - 1, min(math.floor(rank + _RANK_ERROR), last)]
        scale = float(np.sort(sizes)[middle].sum()) / 2 / NORMAL_MEDIAN
        if not self.step:
            return scale
        shares = (_GROSS_STEPS - np.abs(residuals) / self.step) / (_GROSS_STEPS - _NOISE_STEPS)
        squares = shares.clip(0.0, 1.0) @ sizes**2
        return max(scale, math.sqrt(squares / max(len(sizes) - self.parameters, 1.0)))


def corrected_scale(estimate: Estimate, rows: Block, residuals: Floats, sizes: Floats) -> float:
    """`Ties.scale` for a finished fit, on all its rows or on a sample of them."""
    data = estimate.problem.data
    parameters = round(estimate.flexibility * len(sizes) / data.rows.count)
    return Ties.of(rows, parameters, data.y_scale).scale(residuals, sizes)


def lost_scale(estimate: Estimate) -> float | None:
    """The corrected scale in the caller's units, if ties have brought an M-estimate's own to zero.
    They can where the data are not small, since the scale there is that of R's `rlm`."""
    data, loss = estimate.problem.data, estimate.problem.spec.loss
    deviation = math.sqrt(estimate.sums.weighted_squares / data.rows.count)
    if not isinstance(loss, MEstimator) or loss.scale or estimate.scale >= _COLLAPSE * deviation:
        return None
    rows, residuals = data.rows.sample(STACK_ROWS), estimate.residual_rows().sample(STACK_ROWS)
    sizes = residual_sizes(residuals, data.weights.are_given).y
    scale = corrected_scale(estimate, rows, residuals.y, sizes)
    return scale * data.unit if estimate.scale < _COLLAPSE * scale else None


def grid_step(values: Floats) -> float:
    """The greatest common divisor of the gaps between these ascending values, or 0 if they have
    none. It is Euclid's algorithm, with a bound on each remainder's rounding error."""
    if len(values) < 3:  # Any two values lie on a grid, so zero must lie on it too.
        values = np.union1d(values, [0.0])
    if len(values) < 3:
        return 0.0
    gaps = values[1:] - values[:-1]
    errors = _READING_ERROR * (np.abs(values[1:]) + np.abs(values[:-1]))
    step, error = gaps.min(), errors[gaps.argmin()]
    while error < _LOOSEST_STEP * step:
        multiples = (gaps / step).round()
        remainders, bounds = np.abs(gaps - multiples * step), errors + multiples * error
        if not len(off := np.flatnonzero(remainders > bounds)):
            return float(step)
        surest = off[bounds[off].argmin()]
        step, error = remainders[surest], bounds[surest]
    return 0.0


def _level_for_repeats(rows: Block, parameters: float, curves: Ints | None) -> float:
    """Each parameter takes a row and its copies, which are n/d on average among d distinct rows."""
    count = len(rows.y)
    places = np.zeros(count, np.uint64) if curves is None else curves.astype(np.uint64) * _SPREAD
    for column in rows.x.T:
        places = _hashed(places, column)
    copies = np.sort(np.unique(_hashed(places, rows.y), return_counts=True)[1])[::-1]
    level = corrected_median_level(count, parameters * count / len(copies))
    if len(np.unique(places)) <= parameters:
        return level  # The curve is meant to pass through the most repeated y at every x.
    # Where the repeats are uneven, the median must also lie beyond the p most repeated rows.
    return max(level, (copies[: int(parameters)].sum() + 0.5) / count)


def _hashed(keys: np.ndarray, values: Floats) -> np.ndarray:
    """Keys that are equal where both the earlier keys and the values are."""
    mixed = (keys ^ (values + 0.0).view(np.uint64)) * _SPREAD  # Adding 0 makes −0 into 0.
    return mixed ^ (mixed >> np.uint64(32))
