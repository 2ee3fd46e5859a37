"""Where a spectrum, or what a fit leaves of it, stands above its surroundings.

Windows of every size slide along the rows. A window's contrast is its mean less the average of the
means of the like windows on either side, so a sloping background has none.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fitd.estimation.peaks.spectrum import Spectrum
from fitd.runtime import claims
from fitd.runtime.arrays import Floats, Ints

#: Each size of window is this many times the last, and moves by this share of itself. A peak
#: between two windows then keeps about nine tenths of its contrast.
_GROWTH, _STRIDE = 1.5, 0.25
#: The window with the most contrast is about this many times as wide as its peak at half height,
#: and has this share of its height: between the figures for a Gaussian and a Lorentzian.
_WINDOW_IN_WIDTHS, _CONTRAST_IN_HEIGHTS = 1.2, 0.6
#: Contrasts are ranked less this many standard errors, so that noise in a narrow window does not
#: beat a wider one.
_CAUTION = 3.0
#: A contrast of this many standard errors is surely more than noise.
_CLEAR_ERRORS = 6.0
#: A window is short if it holds at most this share of the rows.
_SHORT = 0.05
#: Fewer rows than this in a window are more likely a spike than a peak.
_FEWEST_ROWS = 2
#: For each window: its edges, and the sums between them, with their copies.
_WINDOW_BYTES = 24 * 8


class Bumps(NamedTuple):
    """Rough peaks, the likeliest first."""

    heights: Floats
    centres: Floats
    widths: Floats


@functools.lru_cache(8)
def _windows(rows: int) -> Ints:
    """For each window, the rows at which its left neighbour, itself, its right neighbour and what
    follows begin. Shape: (4, windows). At an end of the data, a neighbour may be a single row."""
    steps = int(math.log(max(rows / 2 / _FEWEST_ROWS, 1), _GROWTH))
    sizes = {min(round(_FEWEST_ROWS * _GROWTH**step), rows - 2) for step in range(steps + 1)}
    edges = [
        np.arange(1, rows - size, max(1, int(_STRIDE * size))) + size * np.arange(-1, 3)[:, None]
        for size in sorted(sizes)
        if size > 0
    ]
    return np.hstack([np.empty((4, 0), np.int64), *edges]).clip(0, rows)


class Contrasts:
    """Of every window, for some values at a spectrum's rows."""

    def __init__(self, spectrum: Spectrum, values: Floats) -> None:
        self._x, self._edges = spectrum.x, _windows(len(values))
        claims.need(_WINDOW_BYTES * self._edges.shape[1], "windows")
        weights = self._sums(spectrum.weights)
        left, own, right = self._sums(spectrum.weights * values) / weights
        self._contrasts = np.nan_to_num(own - (left + right) / 2, posinf=0.0, neginf=0.0)
        self._unit_errors = np.sqrt(1 / weights[1] + (1 / weights[0] + 1 / weights[2]) / 4)

    def _sums(self, values: Floats) -> Floats:
        totals = np.concatenate([[0.0], values.cumsum()])[self._edges]
        return totals[1:] - totals[:-1]

    def clear(self, deviation: float, most: int) -> Bumps:
        """Those that noise cannot explain, where a reading of weight 1 has this deviation.

        The highest contrast comes first. That tells two neighbours apart, where one wide window
        over both would be the more significant.
        """
        windows = np.flatnonzero(self._contrasts > _CLEAR_ERRORS * deviation * self._unit_errors)
        ranks = self._contrasts[windows] - _CAUTION * deviation * self._unit_errors[windows]
        return self._apart(windows, ranks, most)

    def likeliest(self, most: int) -> Bumps:
        """The most significant, however faint they are."""
        ranks = self._contrasts / self._unit_errors
        windows = np.flatnonzero(ranks > ranks.max(initial=0.0) / 2)
        return self._apart(windows, ranks[windows], most)

    def greatest(self, deviation: float) -> float:
        """The highest significance of a window that is too short for the background to bend in. It
        is never below that of a clear bump."""
        is_short = self._edges[2] - self._edges[1] <= _SHORT * len(self._x)
        errors = self._contrasts[is_short] / (deviation * self._unit_errors[is_short])
        return float(errors.max(initial=_CLEAR_ERRORS))

    def _apart(self, windows: Ints, ranks: Floats, most: int) -> Bumps:
        """The best of these windows that do not overlap."""
        (firsts, ends), ranks = self._edges[1:3, windows], ranks.copy()
        chosen: list[int] = []
        while len(windows) and len(chosen) < most and ranks[best := ranks.argmax()] > -math.inf:
            chosen.append(int(best))
            ranks[(firsts <= ends[best]) & (ends >= firsts[best])] = -math.inf
        x, firsts, ends = self._x, firsts[chosen], ends[chosen]
        lows, highs = (x[firsts - 1] + x[firsts]) / 2, (x[ends - 1] + x[ends]) / 2
        heights = self._contrasts[windows[chosen]] / _CONTRAST_IN_HEIGHTS
        return Bumps(heights, (lows + highs) / 2, (highs - lows) / _WINDOW_IN_WIDTHS)
