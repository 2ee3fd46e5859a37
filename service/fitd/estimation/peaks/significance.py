"""How much a peak must lower Σ w r² to be more than noise, anywhere in a spectrum of its length."""

import math

import numpy as np

from fitd.estimation.peaks.spectrum import Spectrum
from fitd.estimation.peaks.trials import PeakFit
from fitd.runtime.arrays import TINY, Floats

#: A significant peak gains 2 log(rows) variances, which is about what the best of so many places
#: gains from noise, and this many more.
_MARGIN = 12.0
#: The noise near a peak is measured on at least so many rows to either side, and counts if its
#: variance is this many times the whole spectrum's, as on so few rows it seldom is by chance.
_NEARBY_ROWS, _LOUDER = 15, 1.5
#: Neighbouring residuals count as correlated beyond this many standard errors, and as no more than
#: this: with more, a broad peak that is left out would pass for noise.
_CORRELATION_ERRORS, _MOST_CORRELATION = 3.0, 0.9
#: The variance of a second difference, in those of a reading.
_SECOND_DIFFERENCE = 6


def threshold(rows: int) -> float:
    """The gain of a peak that is just significant, in variances of the noise."""
    return 2 * math.log(rows) + _MARGIN


class Noise:
    """As a trial's weighted residuals show it. They may still hold other peaks, so it is judged by
    their differences, until the trial `is_complete`."""

    def __init__(
        self, spectrum: Spectrum, trial: PeakFit, residuals: Floats, is_complete: bool
    ) -> None:
        self._x, variance = spectrum.x, trial.variance(spectrum)
        if is_complete:
            squares = residuals**2
        else:
            squares = np.zeros(len(residuals))
            differences = residuals[2:] - 2 * residuals[1:-1] + residuals[:-2]
            squares[1:-1] = differences**2 / _SECOND_DIFFERENCE
        self._totals = np.concatenate([[0.0], squares.cumsum()])
        variance = min(variance, _LOUDER * self._totals[-1] / len(squares))
        self._variance = max(variance, spectrum.least_variance)

    def least_gains(self, centres: Floats, widths: Floats) -> Floats:
        """For peaks in these places. The noise may be louder under a peak, as that of counts is."""
        lows, middles, highs = self._x.searchsorted([centres - widths, centres, centres + widths])
        firsts = np.maximum(np.minimum(lows, middles - _NEARBY_ROWS), 0)
        ends = np.minimum(np.maximum(highs, middles + _NEARBY_ROWS), len(self._x))
        nearby = (self._totals[ends] - self._totals[firsts]) / (ends - firsts)
        variances = np.where(nearby > _LOUDER * self._variance, nearby, self._variance)
        return threshold(len(self._x)) * variances


def _correlation(residuals: Floats) -> float:
    return float(residuals[1:] @ residuals[:-1] / (residuals @ residuals + TINY))


def are_correlated(residuals: Floats) -> bool:
    """Whether neighbouring residuals are more alike than independent noise would be."""
    return _correlation(residuals) > _CORRELATION_ERRORS / math.sqrt(len(residuals))


def score_if_correlated(spectrum: Spectrum, trial: PeakFit, residuals: Floats) -> float:
    """−2 log likelihood, with the threshold for each peak, for noise in which each row's is a share
    of the last one's and something new (AR(1)). Smoothed noise has bumps that are no peaks."""
    rows, share = len(residuals), min(max(_correlation(residuals), 0.0), _MOST_CORRELATION)
    new = residuals[1:] - share * residuals[:-1]
    variance = max(float(new @ new) / rows, (1 - share**2) * spectrum.least_variance)
    return rows * math.log(variance) + trial.count * threshold(rows)
