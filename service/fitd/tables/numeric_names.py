"""Tells a header that has numbers for names, such as `time,450,500`, from a reading."""

import re
from typing import Literal

from fitd.tables.spelling import MISSING, NO_READING, is_value

Role = Literal["header", "reading", "either"]

#: What stands above a column of labels, and not in it.
_HEADING = re.compile(
    r"(?i)|(sample|name|label|id|group|well|subject|compound|treatment|condition|site|country)s?"
    r"([ _]?(id|name))?"
)


def role_of_top_row(rows: list[list[str]], numeric: list[int], width: int) -> Role:
    """`numeric` has the columns of numbers. Names are in order, and are written unlike readings."""
    top, *below = rows
    below = [row for row in below if any(map(is_value, row))]
    filled = [column for column in numeric if column < len(top)]
    #: Each number of the top row, with those below it.
    columns = [
        (top[c], [row[c] for row in below if c < len(row) and is_value(row[c])])
        for c in filled
        if is_value(top[c])
    ]
    names = [name for name, _ in columns]
    in_order, unlike = _are_in_order(names), any(_is_unlike(*column) for column in columns)

    lead = top[filled[0]] if filled else ""
    is_word = lead[:1].isalpha() and lead not in MISSING
    if is_word and not (is_value(lead) or re.fullmatch(NO_READING, lead)):
        if len(top) > width or not names or (in_order and unlike):
            return "header"
        return "either" if in_order else "reading"

    counts = {start for start in (0, 1) if names == [str(start + n) for n in range(len(names))]}
    if 0 not in numeric and _is_odd_label(top[0], [row[0] for row in below]):
        if _HEADING.fullmatch(top[0]):
            return "header" if in_order and (unlike or counts) else "either"
        is_as_long = all(len(row[0]) == len(top[0]) for row in below)
        if in_order and (unlike or all(map(str.isdigit, names))) and not is_as_long:
            return "either"
    elif counts and len(top) > 2:
        # pandas' default is `0,1,2`, or `,0,1` with its index.
        has_whole = any(cell.isdigit() for _, cells in columns for cell in cells)
        if top == ["", *names] or (top == names and not has_whole):
            return "header" if 0 in counts else "either"
    are_years = len(names) > 1 and all(_may_be_year(*column) for column in columns)
    return "either" if are_years and len(below) > 2 and names == sorted(set(names)) else "reading"


def _are_in_order(names: list[str]) -> bool:
    try:
        numbers = [float(name.replace(",", ".")) for name in names]
    except ValueError:  # Dates, say.
        return len(names) > 1
    is_series = len(numbers) > 1 or all(number >= 100 for number in numbers)
    return is_series and sorted(set(numbers)) in (numbers, numbers[::-1])


def _is_odd_label(label: str, below: list[str]) -> bool:
    """`Sample` is, above `A` and `B` or `S1` and `S2`."""
    own, *others = (re.sub(r"[0-9]+|\b[A-Za-z](?![A-Za-z])", "?", cell) for cell in (label, *below))
    return bool(others) and own not in others


def _is_unlike(name: str, below: list[str]) -> bool:
    digits, has_fraction = _shape(name)
    return all(abs(digits - own) > 1 or has_fraction != part for own, part in map(_shape, below))


def _may_be_year(name: str, below: list[str]) -> bool:
    """Or a wavelength: a whole number, far above all that stand below it."""
    is_whole = re.fullmatch("[1-9][0-9]{2,3}", name) is not None
    return is_whole and all(_shape(cell)[0] < len(name) - 1 for cell in below)


def _shape(number: str) -> tuple[int, bool]:
    """How many digits it has before its decimal mark, and whether it has one."""
    whole, *fraction = re.split("[.,]", number.lstrip("-+"))
    return len(whole), bool(fraction)
