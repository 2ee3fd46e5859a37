"""Numbers that stand for a missing value, such as −9999."""

import re

import numpy as np

from fitd.runtime.arrays import Flags, Floats
from fitd.tables.spelling import NUMBER, Mark, number_pattern

#: Runs of nines; the null of well logs; the least 16-bit integer; and SCPI's overflow and NaN.
_CODE = re.compile(
    r"-(99+(\.9+)?|9\.99+)|999+(\.9+)?|99\.99+|-999\.25|-32768|-?9\.91?e\+37|-?9\.9+e\+\d+"
)
#: How many times the range of the other values a code lies from them. A positive one must lie
#: further, since a series of doses may well triple from 333 to 999.
_RANGES_BELOW, _RANGES_ABOVE = 1, 3


def suspect_codes(values: Floats) -> Flags | None:
    """The cells with a code that lies far from all the other values, if there are any."""
    if not len(values):
        return None
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        # Seven digits are what a 32-bit float keeps of -99.99.
        if _CODE.fullmatch(f"{extreme:.7g}") and _is_far(float(extreme), values):
            return values == extreme
    return None


def _is_far(code: float, values: Floats) -> bool:
    others = values[np.isfinite(values) & (values != code)]
    if not len(others):
        return False
    low, high = float(others.min()), float(others.max())
    gap = max(low - code, code - high)
    ranges = _RANGES_BELOW if code < 0 else _RANGES_ABOVE
    return gap > max(abs(code) / 2, ranges * (high - low))


def code_values(texts: tuple[str, ...], mark: Mark | None) -> Floats:
    """The numbers among a caller's `missing_values`, also as 32-bit floats would store them."""
    numbers = []
    for text in (text.strip() for text in texts):
        if re.fullmatch(NUMBER, text):
            marks = (mark or ".", ".", ",")
            own = next(m for m in marks if re.fullmatch(number_pattern(m), text))  # type: ignore[arg-type]
            digits = re.sub(f"[^-+0-9eE{own}]", "", text.replace("−", "-"))
            numbers.append(float(digits.replace(",", ".")))
        elif re.fullmatch("(?i)[-+]?inf(inity)?", text):
            numbers.append(float(text))
    with np.errstate(over="ignore"):
        return np.append(numbers, np.array(numbers, np.float32))
