"""Tells a header that has numbers for names, such as `time,450,500`, from a reading."""

import re
from typing import Literal, NamedTuple

from fitd.tables.spelling import MISSING, NO_READING, is_value

Role = Literal["header", "reading", "either"]

#: What stands above a column of labels, and not in it.
_HEADING = re.compile(
    r"(?i)|(sample|name|label|id|group|well|subject|compound|treatment|condition|site|country)s?"
    r"([ _]?(id|name))?"
)


class _Candidate(NamedTuple):
    """A number in the top row, with those below it."""

    name: str
    below: list[str]


def role_of_top_row(rows: list[list[str]], numeric: list[int], width: int) -> Role:
    """`numeric` has the columns of numbers.

    Numbers are names only after a word, if they are in order and are written unlike the readings.
    Whatever else could be names is "either", which the caller settles.
    """
    top, *rest = rows
    below = [row for row in rest if any(map(is_value, row))]
    filled = [column for column in numeric if column < len(top)]
    candidates = [
        _Candidate(top[c], [row[c] for row in below if c < len(row) and is_value(row[c])])
        for c in filled
        if is_value(top[c])
    ]
    if filled and _is_word(top[filled[0]]):
        return "header" if len(top) > width else _role_after_word(candidates)
    labels = [row[0] for row in below]
    if 0 not in numeric and _is_odd_label(top[0], labels):
        role = _role_after_label(top[0], labels, candidates)
    else:
        role = _role_of_numbers(top, candidates)
    return "either" if role == "reading" and _may_be_years(candidates) else role


def _role_after_word(candidates: list[_Candidate]) -> Role:
    """As in `time,450,500`, where the word stands above numbers."""
    if not candidates:
        return "header"
    if not _are_in_order(candidates):
        return "reading"
    return "header" if any(map(_is_unlike, candidates)) else "either"


def _role_after_label(label: str, labels: list[str], candidates: list[_Candidate]) -> Role:
    """As in `Sample,1,2`, where the word stands above labels of another form."""
    in_order, unlike = _are_in_order(candidates), any(map(_is_unlike, candidates))
    if _HEADING.fullmatch(label):
        return "header" if in_order and (unlike or _are_counted(candidates)) else "either"
    are_whole = all(name.isdigit() for name, _ in candidates)
    stands_out = any(len(other) != len(label) for other in labels)
    return "either" if in_order and (unlike or are_whole) and stands_out else "reading"


def _role_of_numbers(top: list[str], candidates: list[_Candidate]) -> Role:
    """pandas names its columns `0,1,2` by default, or `,0,1` with its index."""
    names = [name for name, _ in candidates]
    if len(top) < 3 or not _are_counted(candidates):
        return "reading"
    has_whole = any(cell.isdigit() for _, below in candidates for cell in below)
    if top == ["", *names] or (top == names and not has_whole):
        return "header" if names[0] == "0" else "either"
    return "reading"


def _is_word(cell: str) -> bool:
    is_reading = cell in MISSING or is_value(cell) or re.fullmatch(NO_READING, cell)
    return cell[:1].isalpha() and not is_reading


def _are_counted(candidates: list[_Candidate]) -> bool:
    """0, 1, 2, … or 1, 2, 3, …"""
    names = [name for name, _ in candidates]
    return any(names == [str(start + n) for n in range(len(names))] for start in (0, 1))


def _are_in_order(candidates: list[_Candidate]) -> bool:
    names = [name for name, _ in candidates]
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


def _is_unlike(candidate: _Candidate) -> bool:
    name, below = candidate
    digits, has_fraction = _shape(name)
    return all(abs(digits - own) > 1 or has_fraction != part for own, part in map(_shape, below))


def _may_be_years(candidates: list[_Candidate]) -> bool:
    """Or wavelengths: rising whole numbers, each far above all that stand below it."""
    names = [name for name, _ in candidates]
    if len(names) < 2 or names != sorted(set(names)):
        return False
    return all(
        re.fullmatch("[1-9][0-9]{2,3}", name)
        and len(below) > 2
        and all(_shape(cell)[0] < len(name) - 1 for cell in below)
        for name, below in candidates
    )


def _shape(number: str) -> tuple[int, bool]:
    """How many digits it has before its decimal mark, and whether it has one."""
    whole, *fraction = re.split("[.,]", number.lstrip("-+"))
    return len(whole), bool(fraction)
