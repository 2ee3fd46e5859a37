"""Plausible values for the kinds of parameter that curves have, in the data's own units.

Each method turns draws u in [0, 1), shaped (draws), into values shaped (fits, draws). The middle
of that range gives the likeliest value.
"""

import math
from typing import Any

import numpy as np

from fitd.formula.elementary import overlaps
from fitd.runtime import claims
from fitd.runtime.arrays import TINY, Floats, Ints
from fitd.runtime.jit import inner, kernel, read

#: How many of a periodogram's strongest frequencies are candidates.
_STRONGEST = 8
#: A midpoint may lie outside the data, by this share of their span on either side.
_MARGIN = 0.1
#: Raising a draw to this power crowds it towards the extremes: over half of the draws then fall
#: among the twentieth of the rows that are highest or lowest.
_EXTREME_BIAS = 5
#: The narrowest width is this share of the mean gap between points.
_NARROWEST_IN_GAPS = 0.25
#: So many rows may be a sample of far more, whose gaps are unknown. Widths then go down to this
#: share of the span.
_SAMPLE_ROWS, _NARROWEST_IN_SAMPLE = 500, 1e-5
#: Rates reach sinh(5.2) ≈ 90 e-foldings across the data. The middle draw is off centre, since at a
#: rate of zero an exponential is one more constant.
_RATE_SPREAD, _RATE_CENTRE = 10.4, 0.49
#: The steepest power changes by e to this power across the data.
_STEEPEST = 50.0
#: Limits on the periodogram's resolution, in gaps across the span: for each distinct x, so that
#: clustered points do not ask for a huge grid, and in all.
_MOST_GAPS_PER_POINT, _MOST_GAPS = 8, 2**20
#: Below this many gaps, the grid is finer than the gaps by this factor, which keeps the error of
#: moving a point onto it to a sixteenth of a turn.
_SMALL_GRID, _OVERSAMPLING = 2**16, 4
#: For each cell of the padded grid: the FFT's input, output, table of sines and working space.
_BYTES_PER_CELL = 48
#: The columns of `_ranges`.
_LOW, _HIGH, _LOG_LOW, _LOG_SPAN = range(4)


class InitialGuess:
    """Of one column. Shapes: x, y and weights (fits, rows)."""

    def __init__(self, x: Floats, y: Floats, weights: Floats) -> None:
        self.x, self.y, self.weights = x, y, weights
        self._ranges = _ranges(x)
        self._spectrum: tuple[Floats, Floats] | None = None

    @property
    def low(self) -> Floats:
        return self._ranges[:, _LOW, None]

    @property
    def span(self) -> Floats:
        """The range of x. Where x is constant, its size or else 1 stands in."""
        high = self._ranges[:, _HIGH, None]
        span = high - self.low
        if span.all():
            return span
        return np.where(span > 0, span, np.abs(high) + (high == 0))

    def position(self, u: Floats) -> Floats:
        """Somewhere in the range of x, or just outside."""
        return self.low + self.span * _with_margins(u)

    def extreme_rows(self, u: Floats) -> Ints:
        """Rows whose y is among the highest or the lowest, more often than the others."""
        rows = self.x.shape[1]
        ranks = (np.abs(2 * u - 1) ** _EXTREME_BIAS * (rows / 2)).astype(np.int64)
        return self.y.argsort(axis=1)[:, np.where(u < 0.5, ranks, rows - 1 - ranks)]

    def peak(self, u: Floats) -> Floats:
        """The x of one of the `extreme_rows`."""
        return self.x[np.arange(len(self.x))[:, None], self.extreme_rows(u)]

    def width(self, u: Floats) -> Floats:
        """From the span of x down to the gap between points, or below that for a sample."""
        rows = self.x.shape[1]
        narrowest = _NARROWEST_IN_GAPS / rows if rows < _SAMPLE_ROWS else _NARROWEST_IN_SAMPLE
        return self.span * narrowest**u

    def rate(self, u: Floats) -> Floats:
        """Of either sign, from a barely bent curve to a sudden one."""
        return np.sinh(_RATE_SPREAD * (u - _RATE_CENTRE)) / self.span

    def dose(self, u: Floats) -> Floats:
        """Somewhere in the range of x, or just outside, on a log scale."""
        return _doses(self._ranges, u)

    def exponent(self, u: Floats) -> Floats:
        """A positive power of x that changes it by a factor of e to e⁵⁰ across the data."""
        return _exponents(self._ranges, u)

    def frequency(self, u: Floats) -> Floats:
        """Angular. Mostly the strongest in the data, and otherwise any that they can show."""
        if self._spectrum is None:
            found = [periodogram(*data) for data in zip(self.x, self.y, self.weights, strict=True)]
            self._spectrum = (
                np.array([own for own, _ in found]),
                np.array([[top] for _, top in found]),
            )
        peaks, top = self._spectrum
        # The middle half of the draws picks among the strongest. Of the rest, the low ones spread
        # evenly up to the highest frequency, and the high ones crowd towards zero.
        ranks = (np.abs(u - 0.5) * 4) ** 2 * _STRONGEST
        anywhere = top * np.where(u < 0.5, 4 * u, (4 - 4 * u) ** 3)
        return np.where(
            ranks < _STRONGEST, peaks[:, np.minimum(ranks, _STRONGEST - 1).astype(int)], anywhere
        )

    def phase(self, frequency: Floats, decay: Floats | float = 0.0) -> Floats:
        """The phase at which a sine of each frequency best matches the data."""
        level = (self.weights * self.y).sum(axis=1) / self.weights.sum(axis=1)
        waves = np.zeros((*frequency.shape, 2))
        waves[:, :, 0], waves[:, :, 1] = frequency, decay
        match = overlaps(self.x - self.low, self.weights * (self.y - level[:, None]), waves)
        return np.arctan2(match[:, :, 1], match[:, :, 0]) - frequency * self.low

    def use_spectrum_of(self, x: Floats, y: Floats, weights: Floats) -> None:
        """Take frequencies from more rows than these, which are a sample of one data set."""
        peaks, top = periodogram(x, y, weights)
        self._spectrum = peaks[None], np.array([[top]])


@inner()
def _with_margins(u: Any) -> Any:
    """Of one draw, or an array of them."""
    return (1 + 2 * _MARGIN) * u - _MARGIN


@kernel(read(2, layout="A"), brief=True)
def _ranges(x: Floats) -> Floats:
    """For each fit, the lowest and the highest x; the logarithm of the smallest size that is not
    zero; and the span of the logarithms from there up."""
    ranges = np.empty((len(x), 4))
    for fit in range(len(x)):
        low, high, smallest = math.inf, -math.inf, math.inf
        for value in x[fit]:
            low, high = min(low, value), max(high, value)
            if value != 0:
                smallest = min(smallest, abs(value))
        largest = max(high, -low) + TINY
        smallest = min(smallest, largest)
        ranges[fit, _LOW], ranges[fit, _HIGH] = low, high
        ranges[fit, _LOG_LOW] = math.log(smallest)
        ranges[fit, _LOG_SPAN] = math.log((1 + _MARGIN) * largest / smallest)
    return ranges


@kernel(read(2), read(1), brief=True)
def _doses(ranges: Floats, u: Floats) -> Floats:
    doses = np.empty((len(ranges), len(u)))
    for fit in range(len(ranges)):
        low, span = ranges[fit, _LOG_LOW], ranges[fit, _LOG_SPAN]
        for k in range(len(u)):
            doses[fit, k] = math.exp(low + span * _with_margins(u[k]))
    return doses


@kernel(read(2), read(1), brief=True)
def _exponents(ranges: Floats, u: Floats) -> Floats:
    exponents = np.empty((len(ranges), len(u)))
    for k in range(len(u)):
        change = _STEEPEST ** u[k]
        for fit in range(len(ranges)):
            exponents[fit, k] = change / ranges[fit, _LOG_SPAN]
    return exponents


def periodogram(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, float]:
    """The strongest angular frequencies, strongest first, and the highest that the spacing shows.

    Uneven points are put on a fine grid, so that one FFT serves.
    """
    ordered = np.unique(x)
    span = ordered[-1] - ordered[0]
    if not 0 < span < np.inf:
        return np.ones(_STRONGEST), 1.0
    typical_gap = np.median(np.diff(ordered))
    gaps = int(min(span / typical_gap + 0.5, _MOST_GAPS_PER_POINT * len(ordered), _MOST_GAPS))
    place = (x - ordered[0]) / span
    oversampling = _OVERSAMPLING if gaps < _SMALL_GRID else 1
    cells = oversampling * gaps
    grid = np.bincount(
        (place * cells + 0.5).astype(np.int64), weights * _detrended(place, y, weights)
    )
    # Padding with zeros gives several frequencies within the width of each spectral peak.
    padded = 1 << int(np.log2(cells) + (3 if oversampling > 1 else 2))
    with claims.holding(_BYTES_PER_CELL * padded):
        power = np.abs(np.fft.rfft(grid, padded)[: padded // (2 * oversampling) + 1])
        power[0] = 0.0
        beside = np.maximum(np.append(0.0, power[:-1]), np.append(power[1:], 0.0))
        summits = np.flatnonzero(power >= beside)
        strongest = summits[np.argsort(-power[summits])[:_STRONGEST]]
    # Exactly at Nyquist's limit, a sine's phase and amplitude cannot be told apart.
    strongest = np.clip(strongest, 0.5, len(power) - 1.5)
    step = 2 * np.pi * cells / padded / span
    return np.resize(strongest, _STRONGEST) * step, np.pi * gaps / span


def _detrended(x: Floats, y: Floats, weights: Floats) -> Floats:
    """y, scaled to about 1, less its straight line, whose own spectrum would hide weak waves."""
    x = x - np.average(x, weights=weights)
    y = y - np.average(y, weights=weights)
    y = y / (np.abs(y).max() or 1.0)
    return y - x * ((weights * x) @ y / (weights @ x**2))
