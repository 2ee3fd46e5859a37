"""Plausible values for the kinds of parameter that curves have, in the data's own units.

Each method turns draws u in [0, 1), shaped (draws), into values shaped (fits, draws). The middle
of that range gives the likeliest value.
"""

from functools import cached_property

import numpy as np

from fitd.arrays import Floats, Ints

_PEAKS = 8


class Landmarks:
    """Of one column. Shapes: x, y and weights (fits, rows)."""

    def __init__(self, x: Floats, y: Floats, weights: Floats) -> None:
        self.x, self.y, self.weights = x, y, weights
        self.ordered = np.sort(x, axis=1)
        self.low, self.high = self.ordered[:, :1], self.ordered[:, -1:]

    @cached_property
    def span(self) -> Floats:
        span = self.high - self.low
        return np.where(span > 0, span, np.abs(self.high) + (self.high == 0))

    @cached_property
    def _logs(self) -> tuple[Floats, Floats]:
        """The logarithm of the smallest x that is not zero, and the span from there up."""
        logs = np.log(np.abs(self.ordered))
        top = logs.max(axis=1, keepdims=True)
        low = np.where(logs > -np.inf, logs, top).min(axis=1, keepdims=True)
        return low, top - low + 0.1

    def at(self, values: Floats, rows: Ints) -> Floats:
        return np.take_along_axis(values, rows, axis=1)

    def position(self, u: Floats) -> Floats:
        """Somewhere in the range of x, or just outside."""
        return self.low + self.span * (1.2 * u - 0.1)

    @cached_property
    def _by_height(self) -> Ints:
        return np.argsort(self.y, axis=1)

    def extreme_rows(self, u: Floats) -> Ints:
        """Rows whose y is among the highest or the lowest, more often than the others."""
        rows = self.x.shape[1]
        ranks = (np.abs(2 * u - 1) ** 5 * (rows / 2)).astype(np.int64)
        return self._by_height[:, np.where(u < 0.5, ranks, rows - 1 - ranks)]

    def peak(self, u: Floats) -> Floats:
        return self.at(self.x, self.extreme_rows(u))

    def width(self, u: Floats) -> Floats:
        """From the span of x down to the gap between points, or below that for a sample."""
        rows = self.x.shape[1]
        return self.span * (0.25 / rows if rows < 1000 else 1e-5) ** u

    def rate(self, u: Floats) -> Floats:
        """Of either sign, from a barely bent curve to a sudden one."""
        return np.sinh(10.4 * (u - 0.49)) / self.span

    def dose(self, u: Floats) -> Floats:
        """Somewhere in the range of x, or just outside, on a log scale."""
        low, span = self._logs
        return np.exp(low + span * (1.2 * u - 0.1))

    def exponent(self, u: Floats) -> Floats:
        """A positive power of x that changes it by a factor of e to e⁵⁰ across the data."""
        return 50.0**u / self._logs[1]

    def frequency(self, u: Floats) -> Floats:
        """Angular. Mostly the strongest in the data, and otherwise any that they can show."""
        peaks, top = self._spectrum
        ranks = (np.abs(u - 0.5) * 4) ** 2 * _PEAKS
        anywhere = top * np.where(u < 0.5, 4 * u, (4 - 4 * u) ** 3)
        return np.where(
            ranks < _PEAKS, peaks[:, np.minimum(ranks, _PEAKS - 1).astype(int)], anywhere
        )

    def phase(self, frequency: Floats, decay: Floats | float = 0.0) -> Floats:
        """The phase at which a sine of each frequency best matches the data."""
        offset = (self.x - self.low)[:, None]
        wave = np.exp(offset * (1j * frequency - decay)[..., None])
        level = np.average(self.y, axis=1, weights=self.weights, keepdims=True)
        match = np.einsum("fdr,fr->fd", wave, self.weights * (self.y - level))
        return np.pi / 2 - np.angle(match) - frequency * self.low

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        found = [periodogram(*data) for data in zip(self.x, self.y, self.weights, strict=True)]
        return np.array([peaks for peaks, _ in found]), np.array([[top] for _, top in found])

    def use_spectrum_of(self, x: Floats, y: Floats, weights: Floats) -> None:
        """Take frequencies from more rows than these, which are a sample of one data set."""
        peaks, top = periodogram(x, y, weights)
        self.__dict__["_spectrum"] = peaks[None], np.array([[top]])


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
