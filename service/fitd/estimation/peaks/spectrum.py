"""The rows as the search for peaks sees them: in order of x, in plain units, with the peaks up."""

import operator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.models.peaks.spec import MOST_ROWS
from fitd.objectives.m_estimators import NORMAL_MEDIAN
from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record

#: With y scaled to about 1, the search takes smaller residuals than this for rounding.
_ROUNDING = 1e-9
#: A row is wild if it lies this many deviations from where it is expected, as 1 in 1.7 million do.
_WILD = 5.0
#: A running median of so many rows passes over two wild ones in a row.
_MEDIAN_ROWS = 5
#: A y this many times the largest running median is as wild as any, and hides no digit of a peak.
_FARTHEST = 1e4
#: What is left of a wild row's weight. It is not zero, so that every window of rows has a mean.
_WILD_SHARE = 1e-30


class Spectrum(Record, frozen=True):
    """The caller's x is middle + half_span · x, so x goes from −1 to 1, and the caller's y is
    y_unit · y."""

    x: Floats
    y: Floats
    weights: Floats
    middle: float
    half_span: float
    y_unit: float
    #: The variance of a reading of weight 1 is at least this: 1/σ² weights state it.
    least_variance: float

    def noise_variance(self) -> float:
        """Of a reading of weight 1, from the median size of y's second differences."""
        if len(self.y) < 3:
            return self.least_variance
        variances = 1 / self.weights
        differences = self.y[2:] - 2 * self.y[1:-1] + self.y[:-2]
        differences /= np.sqrt(variances[2:] + 4 * variances[1:-1] + variances[:-2])
        return max(robust_variance(differences), self.least_variance)

    def averaged(self, run: int) -> "Spectrum":
        """With each run of so many rows made one."""
        terms = self.weights, self.weights * self.x, self.weights * self.y
        weights, x, y = np.add.reduceat(terms, np.arange(0, len(self.x), run), axis=1)
        return self._replace(x=x / weights, y=y / weights, weights=weights)

    def running_median(self) -> Floats:
        return _running_median(self.y)

    def without_outliers(self, expected: Floats) -> "Spectrum":
        """With next to no weight for the rows that lie far from these values."""
        sizes = np.abs(self.y - expected) * np.sqrt(self.weights)
        deviation = max(robust_variance(sizes), self.noise_variance()) ** 0.5
        shares = np.where(sizes > _WILD * deviation, _WILD_SHARE, 1.0)
        return self._replace(weights=self.weights * shares)


def robust_variance(values: Floats) -> float:
    """Of normal values around zero, from their median size."""
    middle = len(values) // 2
    return float(np.partition(np.abs(values), middle)[middle] / NORMAL_MEDIAN) ** 2


def _running_median(y: Floats) -> Floats:
    padded = np.pad(y, _MEDIAN_ROWS // 2, "reflect")
    return np.median(sliding_window_view(padded, _MEDIAN_ROWS), axis=1)


def spectrum_of(data: Observations, sign: float, resists_outliers: bool = False) -> Spectrum:
    """`sign` is that of the peaks' heights. For a search that `resists_outliers`, huge ones are
    drawn in, since the peaks would be mere rounding beside them."""
    low, high = data.survey.low[0], data.survey.high[0]
    middle, half_span, y_unit = low / 2 + high / 2, high / 2 - low / 2, sign / data.y_scale
    if data.rows.count > MOST_ROWS:
        sums: Floats = data.rows.reduce(_binned, operator.add, middle, half_span, y_unit)
        weights, x, y = sums.compress(sums[0] > 0, axis=1)
        x, y = x / weights, y / weights
    else:
        rows = data.rows.sample(data.rows.count)
        order = rows.x[:, 0].argsort(kind="stable")
        x, y = (rows.x[order, 0] - middle) / half_span, rows.y[order] / y_unit
        weights = rows.weights[order]
    largest = 1.0
    if resists_outliers and (tame := float(np.abs(_running_median(y)).max())):
        largest = min(_FARTHEST * tame, largest)
        y = y.clip(-largest, largest)
    variance = (_ROUNDING * largest) ** 2 * float(weights.mean())
    if data.weights.are_absolute:
        variance = max(variance, (1 / data.unit) * (1 / data.unit))
    return Spectrum(x, y, weights, middle, half_span, y_unit, variance)


def _binned(block: Block, middle: float, half_span: float, y_unit: float) -> Floats:
    """The sums of w, w x and w y in each bin."""
    x, weights = (block.x[:, 0] - middle) / half_span, block.weights
    bins = ((x + 1) * (MOST_ROWS / 2)).astype(np.int64).clip(0, MOST_ROWS - 1)
    terms = weights, weights * x, weights * (block.y / y_unit)
    return np.array([np.bincount(bins, own, MOST_ROWS) for own in terms])
