"""Plausible values for the kinds of parameter that curves have, in the data's own units.

Each method turns draws u in [0, 1), shaped (draws), into values shaped (fits, draws). The middle
of that range gives the likeliest value.
"""

import numpy as np

from fitd.formula.elementary import overlaps
from fitd.runtime.arrays import Floats, Ints

_PEAKS = 8


class InitialGuess:
    """Of one column. Shapes: x, y and weights (fits, rows)."""

    def __init__(self, x: Floats, y: Floats, weights: Floats) -> None:
        self.x, self.y, self.weights = x, y, weights
        ordered = np.sort(x, axis=1)
        self.low, self.high = ordered[:, :1], ordered[:, -1:]
        self._logs: tuple[Floats, Floats] | None = None
        self._spectrum: tuple[Floats, Floats] | None = None

    @property
    def span(self) -> Floats:
        span = self.high - self.low
        return (
            span if span.all() else np.where(span > 0, span, np.abs(self.high) + (self.high == 0))
        )

    def _log_range(self) -> tuple[Floats, Floats]:
        """The logarithm of the smallest x that is not zero, and the span from there up."""
        if self._logs is None:
            low, high = self.low, self.high
            if min(low.ravel().tolist()) <= 0:
                sizes = np.abs(self.x)
                high = sizes.max(axis=1, keepdims=True) + 1e-300
                low = np.where(sizes > 0, sizes, high).min(axis=1, keepdims=True)
            self._logs = np.log(low), np.log(1.1 * high / low)
        return self._logs

    def position(self, u: Floats) -> Floats:
        """Somewhere in the range of x, or just outside."""
        return self.low + self.span * (1.2 * u - 0.1)

    def extreme_rows(self, u: Floats) -> Ints:
        """Rows whose y is among the highest or the lowest, more often than the others."""
        rows = self.x.shape[1]
        ranks = (np.abs(2 * u - 1) ** 5 * (rows / 2)).astype(np.int64)
        return self.y.argsort(axis=1)[:, np.where(u < 0.5, ranks, rows - 1 - ranks)]

    def peak(self, u: Floats) -> Floats:
        return self.x[np.arange(len(self.x))[:, None], self.extreme_rows(u)]

    def width(self, u: Floats) -> Floats:
        """From the span of x down to the gap between points, or below that for a sample."""
        rows = self.x.shape[1]
        return self.span * (0.25 / rows if rows < 500 else 1e-5) ** u

    def rate(self, u: Floats) -> Floats:
        """Of either sign, from a barely bent curve to a sudden one."""
        return np.sinh(10.4 * (u - 0.49)) / self.span

    def dose(self, u: Floats) -> Floats:
        """Somewhere in the range of x, or just outside, on a log scale."""
        low, span = self._log_range()
        return np.exp(low + span * (1.2 * u - 0.1))

    def exponent(self, u: Floats) -> Floats:
        """A positive power of x that changes it by a factor of e to e⁵⁰ across the data."""
        return 50.0**u / self._log_range()[1]

    def frequency(self, u: Floats) -> Floats:
        """Angular. Mostly the strongest in the data, and otherwise any that they can show."""
        if self._spectrum is None:
            found = [periodogram(*data) for data in zip(self.x, self.y, self.weights, strict=True)]
            self._spectrum = (
                np.array([own for own, _ in found]),
                np.array([[top] for _, top in found]),
            )
        peaks, top = self._spectrum
        ranks = (np.abs(u - 0.5) * 4) ** 2 * _PEAKS
        anywhere = top * np.where(u < 0.5, 4 * u, (4 - 4 * u) ** 3)
        return np.where(
            ranks < _PEAKS, peaks[:, np.minimum(ranks, _PEAKS - 1).astype(int)], anywhere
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


def periodogram(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, float]:
    """The strongest angular frequencies, strongest first, and the highest that the spacing shows.

    Uneven points are put on a fine grid, so that one FFT serves.
    """
    ordered = np.unique(x)
    span = ordered[-1] - ordered[0]
    if not 0 < span < np.inf:
        return np.ones(_PEAKS), 1.0
    gaps = int(min(span / np.median(np.diff(ordered)) + 0.5, 8 * len(ordered), 2**20))
    place = (x - ordered[0]) / span
    # Take away a straight line, whose own spectrum would hide weak waves.
    place_left, y_left = (v - np.average(v, weights=weights) for v in (place, y))
    y_left = y_left / (np.abs(y_left).max() or 1.0)
    y_left -= place_left * ((weights * place_left) @ y_left / (weights @ place_left**2))
    fineness = 4 if gaps < 2**16 else 1
    cells = fineness * gaps
    size = 1 << int(np.log2(cells) + (3 if fineness > 1 else 2))
    grid = np.bincount((place * cells + 0.5).astype(np.int64), weights * y_left)
    power = np.abs(np.fft.rfft(grid, size)[: size // (2 * fineness) + 1])
    power[0] = 0.0
    beside = np.maximum(np.append(0.0, power[:-1]), np.append(power[1:], 0.0))
    summits = np.flatnonzero(power >= beside)
    strongest = summits[np.argsort(-power[summits])[:_PEAKS]]
    # Exactly at the limit, a sine's phase and amplitude cannot be told apart.
    strongest = np.clip(strongest, 0.5, len(power) - 1.5)
    return np.resize(strongest, _PEAKS) * (2 * np.pi * cells / size / span), np.pi * gaps / span
