"""Where a spline's knots go.

The minimum of Σ w r² + λ∫f″² has a knot at every x. Yet it averages the rows over a bandwidth
h = (λ / weight per unit of x)^¼ (Silverman, 1984), so knots about h apart give nearly the same
curve. λ is therefore chosen on many knots, and the fit keeps those that this λ needs.
"""

import math

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, listed, quoted
from fitd.runtime.jit import FLOAT, check_shapes, inner, kernel, read

#: Two distinct x give a line, whatever λ is.
_FEWEST_BREAKS = 3
#: Quantiles are those of a sample of this many rows, which is ample for some hundred of them.
_SAMPLE_ROWS = 8_192
#: One knot in this many is placed evenly, so that sparse stretches of x get some too.
_EVEN_ONE_IN = 5
#: Knots closer than this share of the range count as one. The rounding of ∫f″² between them would
#: rival the roughness of the whole curve.
_CLOSEST = 1e-8
#: λ goes as the cube of x's range, and its square root's inverse is squared again in a solve.
_WIDEST_RANGE = 1e70
#: However large λ is, the range is cut into about this many cells, if the data allow.
_FEWEST_CELLS = 32
#: A cell is at most this many bandwidths wide. The curve is then within a few hundredths of a
#: standard error of the one with a knot at every x.
_BANDWIDTHS = 1.6
#: A cell is dropped if it would be this small a share of the width that λ calls for.
_SLIVER = 0.02


def fine_breaks(data: Observations, most: int) -> Floats:
    """Ascending values of x, from its least to its greatest: all that there are, or else at most
    so many, spread by both their ranks and their distances."""
    low, high = _checked_range(data)
    gap = _CLOSEST * (high - low)
    sample = _distinct(data.rows.sample(_SAMPLE_ROWS).x[:, 0], low, gap)
    even = most // _EVEN_ONE_IN
    if len(sample) > most or data.rows.count >= 2 * _SAMPLE_ROWS:
        count = min(len(sample), most - even - 2)
        ranked = sample[np.arange(count) * len(sample) // count]
        spaced: Floats = data.rows.reduce(_last_in_each_bin, np.maximum, low, high, even)
        sample = _distinct(np.concatenate([ranked, spaced]), low, gap)
    inside = sample[(sample > low + gap) & (sample < high - gap)]
    breaks = np.concatenate([[low], inside, [high]])
    if len(breaks) < _FEWEST_BREAKS:
        raise _too_few(data)
    return breaks


def _distinct(x: Floats, low: float, gap: float) -> Floats:
    """In order, the first of the values that round to each multiple of the gap."""
    x = np.sort(x)
    steps = np.rint((x - low) / gap)
    return x[np.append(True, steps[1:] > steps[:-1])]


def _checked_range(data: Observations) -> tuple[float, float]:
    if len(data.names) > 1:
        raise FitError(
            f"A spline is a curve of one column, and x has {listed(data.names)}. Send one of them, "
            "or choose a polynomial.",
            "/x",
            "a spline takes one column",
        )
    low, high = data.survey.low[0], data.survey.high[0]
    if low == high:
        raise _too_few(data)
    if not 1 / _WIDEST_RANGE < high - low < _WIDEST_RANGE:
        raise overflow()
    return low, high


def _too_few(data: Observations) -> FitError:
    return FitError(
        f"A spline needs at least {_FEWEST_BREAKS} distinct values of {quoted(data.names[0])}, "
        f"which differ by over {_CLOSEST:g} of its range. Send more, or fit a line.",
        "/x",
        "too few distinct values",
    )


def overflow() -> FitError:
    """The refusal of units in which λ is beyond a double."""
    return FitError(
        "A spline's smoothing would overflow a double in these units. Rescale x, or the weights.",
        "/model/smoothing",
    )


def _last_in_each_bin(block: Block, low: float, high: float, bins: int) -> Floats:
    x, last = block.x[:, 0], np.full(bins + 1, low)
    np.maximum.at(last, ((x - low) * (bins / (high - low))).astype(np.int64), x)
    return last


@inner()
def _size(breaks: Floats, weight_before: Floats, strength: float, first: int, last: int) -> float:
    """The width of a cell from one break to another, over the most that it should have."""
    width, weight = breaks[last] - breaks[first], weight_before[last] - weight_before[first]
    bandwidths = math.sqrt(math.sqrt(weight * width**3 / strength)) if strength else math.inf
    return max(bandwidths / _BANDWIDTHS, _FEWEST_CELLS * width / (breaks[-1] - breaks[0]))


@kernel(read(1), read(1), FLOAT)
def thinned(breaks: Floats, weights: Floats, strength: float) -> Floats:
    """Those of the breaks that this λ needs. `weights` are those of the rows around each."""
    check_shapes(len(weights) == len(breaks) >= 2)
    end, weight_before = len(breaks) - 1, np.zeros(len(breaks))
    for k in range(end):
        weight_before[k + 1] = weight_before[k] + (weights[k] + weights[k + 1]) / 2
    kept, count, last = np.empty(len(breaks)), 1, 0
    for k in range(1, end):
        is_needed = _size(breaks, weight_before, strength, last, k + 1) > 1
        before = _size(breaks, weight_before, strength, last, k)
        if is_needed and min(before, _size(breaks, weight_before, strength, k, end)) > _SLIVER:
            kept[count], count, last = breaks[k], count + 1, k
    kept[0], kept[count] = breaks[0], breaks[end]
    return kept[: count + 1]
