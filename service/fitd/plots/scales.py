"""Where values go on an axis, so that Matplotlib only ever sees tame numbers on a linear one."""

import math
import sys
from collections.abc import Callable

import numpy as np
from msgspec import field

from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record

_DAY = 86_400.0
# The years 1000 and 9000: with its margins, an axis must stay within the years 1 to 9999.
_DRAWABLE_DATES = (-3.06e10, 2.21e11)
_MOST_TICKS = 8


class Scale(Record, frozen=True):
    label: str
    position: Callable[[Floats], Floats]
    #: The inverse of `position`; NaN where the axis is broken.
    value: Callable[[Floats], Floats]
    #: Labels by position. Without them Matplotlib chooses.
    ticks: dict[float, str] = field(default_factory=dict)
    #: Whether positions are days since 1970.
    dates: bool = False


def linear_scale(name: str, values: Floats) -> Scale:
    """Values as they are, unless so large or small that Matplotlib's arithmetic would fail."""
    largest = np.abs(values).max()
    if largest == 0 or 1e-100 < largest < 1e100:
        return _in_units(name, 1.0)
    exponent = max(math.floor(math.log10(largest)), -307)
    return _in_units(f"{name} / 1e{exponent}", 10.0**exponent)


def date_scale(name: str, seconds: Floats) -> Scale:
    if seconds.min() < _DRAWABLE_DATES[0] or seconds.max() > _DRAWABLE_DATES[1]:
        return linear_scale(f"{name} (Unix seconds)", seconds)
    return _in_units(f"{name} (UTC)", _DAY, dates=True)


def _in_units(label: str, unit: float, dates: bool = False) -> Scale:
    return Scale(label, lambda values: values / unit, lambda at: at * unit, dates=dates)


def dose_scale(name: str, values: Floats) -> Scale:
    """Logarithmic, if the doses span enough for that to help."""
    positive = values[values > 0]
    if values.min() < 0 or len(positive) == 0 or positive.max() / 5 < positive.min():
        return linear_scale(name, values)
    return log_scale(name, values)


def log_scale(name: str, values: Floats) -> Scale:
    """Decades of `values`, none of them negative and some positive.

    If one is zero (an untreated control), it stands before the others, beyond a break in the curve.
    """
    positive, has_zero = values[values > 0], values.min() == 0
    low, high = math.log10(positive.min()), math.log10(positive.max())
    gap = (high - low) / 7 or 0.1
    zero = low - gap if has_zero else -math.inf

    def position(values: Floats) -> Floats:
        return np.log10(values, out=np.full(len(values), zero), where=~(values <= 0))

    def value(at: Floats) -> Floats:
        return np.select([at < zero + gap / 4, at < low - gap / 4], [0, np.nan], 10.0**at)

    ticks = _log_ticks(low - gap / 4, high + gap / 4)
    return Scale(name, position, value, ({zero: "0"} if has_zero else {}) | ticks)


def _log_ticks(low: float, high: float) -> dict[float, str]:
    """Labels by position: decades, or 1, 2 and 5 in each, or evenly spaced numbers."""
    marks = [
        (decade + math.log10(digit), f"{float(f'{digit}e{decade}'):g}")
        for decade in range(math.floor(low), math.ceil(high) + 1)
        for digit in ((1, 2, 5) if high - low < 2.7 else (1,))
    ]
    marks = [mark for mark in marks if low <= mark[0] <= high]
    if len(marks) < 3 and high - low < 2:
        # The steps are 1, 2 or 5 times a power of ten.
        first, last = (10 ** min(end, sys.float_info.max_10_exp) for end in (low, high))
        unit = 10.0 ** math.floor(
            math.log10(max((last - first) / _MOST_TICKS, 1e-12 * last, 1e-307))
        )
        step = unit * next((k for k in (1, 2, 5) if last - first <= k * unit * _MOST_TICKS), 10)
        values = (step * k for k in range(math.ceil(first / step), math.floor(last / step) + 1))
        marks = [(math.log10(value), f"{value:.12g}") for value in values if value > 0]
    return dict(marks[:: math.ceil(len(marks) / _MOST_TICKS) or 1])
