"""Dates as people write them, read as Unix seconds. A date without an offset is in UTC."""

import re
from collections.abc import Sequence

import numpy as np

from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.wording import form_field
from fitd.tables.options import DateOrder
from fitd.tables.spelling import DATE

_DATE = re.compile(DATE)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
# Where the year, the month and the day stand.
_ORDERS = {"ymd": (0, 1, 2), "dmy": (2, 1, 0), "mdy": (2, 0, 1)}


def read_dates(
    texts: Sequence[str], column: str, given: DateOrder | None, deadline: Deadline
) -> Floats:
    """NaN for what is no date. One order of day, month and year must serve the whole column."""
    parts = np.fromiter(
        (_parts(text, given, deadline) for text in texts), np.dtype((np.float64, 7)), len(texts)
    ).T
    readings = [
        np.where(parts[4 + index], _midnights(*parts[list(order)]) + parts[3], np.nan)
        for index, order in enumerate(_ORDERS.values())
    ]
    # A cell that shows its own order, by a month's name or a leading year, may differ from others.
    plain = parts[4:].sum(axis=0) == 1
    settled = np.fmax.reduce(readings)
    readings = [np.where(plain, settled, reading) for reading in readings]
    best, rival, _ = sorted(readings, key=lambda reading: int(np.isnan(reading).sum()))
    differ = np.flatnonzero(np.abs(best - rival) > 0)
    if len(differ) and np.isnan(best).sum() == np.isnan(rival).sum():
        raise FitError(
            f"Column {quoted(column)} has ambiguous dates: nothing shows which part of "
            f"{quoted(texts[differ[0]])} is the day, the month and the year. Give "
            f"{form_field('date_order')} as dmy, mdy or ymd."
        )
    return best


def _parts(text: str, given: DateOrder | None, deadline: Deadline) -> tuple[float, ...]:
    """The date's three numbers, the seconds since midnight, and which of `_ORDERS` it allows."""
    deadline.check()
    match = _DATE.fullmatch(text)
    if match is None:
        return (0,) * 7
    first, second, third, year, month, *clock = match.groups()
    if year:
        first, second, third = year, month, "1"
    if first.isalpha():
        allowed = (False, False, second.isdigit())
    elif len(first) > 2:
        allowed = (len(first) == 4, False, False)
    elif given == "ymd" and len(third) <= 2:
        allowed = (True, False, False)
    elif given and second.isdigit():
        allowed = (False, given == "dmy", given == "mdy")
    elif len(third) not in (2, 4):
        allowed = (False, False, False)
    elif second.isalpha() or text[len(first)] == ".":
        allowed = (False, True, False)
    else:
        allowed = (len(first) == len(second) == len(third) == 2, True, True)
    numbers = (
        int(part) if part.isdigit() else _MONTH_NUMBERS.get(part.lower(), 0)
        for part in (first, second, third)
    )
    return (*numbers, _since_midnight(*clock) if clock[0] else 0, *allowed)


def _since_midnight(
    hour: str, minute: str, second: str, half: str, zone_hour: str, zone_minute: str
) -> float:
    hours, seconds = int(hour), float((second or "0").replace(",", "."))
    if hours > (12 if half else 24) or int(minute) > 59 or seconds >= 61:
        return np.nan
    if half:
        hours = hours % 12 + 12 * (half.lower() == "pm")
    offset = int(zone_hour) * 60 + int(zone_hour[0] + (zone_minute or "0")) if zone_hour else 0
    return (hours * 60 + int(minute) - offset) * 60 + seconds


def _midnights(year: Floats, month: Floats, day: Floats) -> Floats:
    # Two-digit years are 1969 to 2068, as in POSIX.
    year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype(np.int64)
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days.astype(np.int64) * 86_400.0, np.nan)
