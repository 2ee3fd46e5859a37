"""Where a spectrum, or what a fit leaves of it, stands above its surroundings.

Windows of every size slide along the rows. A window's contrast is its mean less the average of the
means of the like windows on either side, so a sloping background has none.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.estimation.peaks.spectrum import Spectrum
from fitd.runtime import claims
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import INT, check_shapes, kernel, read
from fitd.runtime.memo import memoised
from fitd.solvers.linalg.bands import are_within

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


@memoised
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


@kernel(read(1), read(1), read(2, INT))
def _contrasts(values: Floats, weights: Floats, edges: Ints) -> tuple[Floats, Floats]:
    """Of each window, and its standard error where a reading of weight 1 has a deviation of 1."""
    check_shapes(len(weights) == len(values) and len(edges) == 4)
    weight_before, total_before = np.zeros(len(values) + 1), np.zeros(len(values) + 1)
    for i in range(len(values)):
        weight_before[i + 1] = weight_before[i] + weights[i]
        total_before[i + 1] = total_before[i] + weights[i] * values[i]
    contrasts, errors = np.empty(edges.shape[1]), np.empty(edges.shape[1])
    for window in range(len(contrasts)):
        contrast = variance = 0.0
        for part, share in enumerate((-0.5, 1.0, -0.5)):
            first, end = edges[part, window], edges[part + 1, window]
            check_shapes(0 <= first <= end <= len(values))
            by_weight = 1 / (weight_before[end] - weight_before[first])
            contrast += share * (total_before[end] - total_before[first]) * by_weight
            variance += share * share * by_weight
        contrasts[window] = contrast if math.isfinite(contrast) else 0.0
        errors[window] = math.sqrt(variance)
    return contrasts, errors


@kernel(read(1, INT), read(1, INT), read(1, INT), INT)
def _first_apart(order: Ints, firsts: Ints, ends: Ints, most: int) -> Ints:
    """Up to so many of the windows in this order, each clear of those that were taken before."""
    check_shapes(len(firsts) == len(ends) and are_within(order, len(ends)))
    taken, count = np.empty(most, np.int64), 0
    for window in order:
        is_clear = count < most
        for other in taken[:count]:
            is_clear &= (firsts[window] > ends[other]) | (ends[window] < firsts[other])
        if is_clear:
            taken[count] = window
            count += 1
    return taken[:count]


class Contrasts:
    """Of every window, for some values at a spectrum's rows."""

    def __init__(self, spectrum: Spectrum, values: Floats) -> None:
        self._x, self._edges = spectrum.x, _windows(len(values))
        claims.need(_WINDOW_BYTES * self._edges.shape[1], "windows")
        self._contrasts, self._unit_errors = _contrasts(values, spectrum.weights, self._edges)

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
        order = windows[np.argsort(-ranks, kind="stable")]
        chosen = _first_apart(order, self._edges[1], self._edges[2], most)
        x, (firsts, ends) = self._x, self._edges[1:3, chosen]
        lows, highs = (x[firsts - 1] + x[firsts]) / 2, (x[ends - 1] + x[ends]) / 2
        heights = self._contrasts[chosen] / _CONTRAST_IN_HEIGHTS
        return Bumps(heights, (lows + highs) / 2, (highs - lows) / _WINDOW_IN_WIDTHS)
