"""Finds the header and the data among the first rows of a text file or a worksheet."""

import re
from collections import Counter
from dataclasses import dataclass

from fitd.errors import FitError, quoted
from fitd.tables.spelling import MISSING, NO_READING, Mark, decimal_mark, is_value

#: How many rows are looked at.
SAMPLE_ROWS = 500

# "#N/A" and "#12" are cells, and three backticks are what a chat puts around a table.
COMMENT = re.compile(r"#(?![0-9]|N/A|NV|[A-Z/0]+[!?])|```")
_UNIT = r"[GMkcdmµμunpf]?(?:[smgLlAVWJNKMFΩh]|Hz|Pa|mol|eV|bar)[²³23]?|°[CF]?|%|ppm"
_UNIT += "|min|deg|(?:sec|second|minute|hour|hr|day|year|unit|volt|meter|metre|gram|count)s?"
_UNITS = re.compile(rf"|[-:=]+|[(\[].*[)\]]|(?:1|{_UNIT})(?:[/·*](?:{_UNIT}))+|{_UNIT}|a\.u\.")

Rows = list[list[str]]


class NoTableError(FitError):
    """There is nothing here that looks like data."""


@dataclass(frozen=True, slots=True)
class Layout:
    #: The index of the header's row, if there is one.
    header: int | None
    #: The index of the first row of data.
    start: int
    #: How many cells a row of data has.
    width: int
    #: The decimal mark, if any number shows it.
    mark: Mark | None


def find_layout(rows: Rows) -> Layout:
    """Rows are lists of trimmed cells. Titles, comments and units are passed over."""
    values = [[] if is_comment(row) else [is_value(cell) for cell in row] for row in rows]
    widths = Counter((min(sum(row), 2), len(row)) for row in values if any(row))
    if not widths:
        raise NoTableError(
            "The file has no rows of numbers. It should hold a table, with a column for each "
            "quantity and a row for each reading."
        )
    _, width = max(widths, key=lambda key: (key[0], widths[key], key[1]))
    numeric = _numeric_columns(rows, values, width)

    def count(index: int) -> tuple[int, int]:
        """How many values and how many words a row has where numbers belong."""
        filled = [c for c in numeric if c < len(values[index]) and rows[index][c] not in MISSING]
        found = sum(values[index][column] for column in filled)
        return found, len(filled) - found

    def is_clean(index: int) -> tuple[int, bool, bool]:
        found, words = count(index)
        return min(found, 2), not words, len(rows[index]) >= width

    first = max(range(len(rows)), key=is_clean)
    header, start = None, first
    # Rows with gaps or typing errors may stand between the header and the first clean row.
    # They are data, so that they are reported and not lost.
    above = [index for index in reversed(range(first)) if any(rows[index])]
    filled = [index for index in above if not is_comment(rows[index])]
    for index in filled:
        is_series = index == filled[-1] and width == 2 and not rows[index][0]
        cells = [rows[index][column] for column in numeric if column < len(rows[index])]
        if (
            not _is_units(rows[index])
            and cells
            and all(re.fullmatch(NO_READING, cell) for cell in cells)
        ):
            continue
        if count(index)[0] == 0 and (_names(rows[index]) or is_series):
            header = index
            if not (_is_units(rows[index]) and index - 1 in filled and _names(rows[index - 1])):
                break
    if header is not None:
        start = header + 1 + (header + 1 < first and _is_units(rows[header + 1]))
    else:
        start = min((i for i in filled if count(i)[0] or not _is_title(rows[i])), default=first)
        if _has_numbers_for_names(rows[start:], numeric, width):
            header, start = start, start + 1
        elif above and above[0] < start and len(uncommented(rows[above[0]])) == width:
            header = above[0] if is_comment(rows[above[0]]) else None
    return Layout(header, start, width, decimal_mark(c for row in rows[start:] for c in row))


def is_comment(row: list[str]) -> bool:
    return bool(row) and COMMENT.match(row[0]) is not None and (row[0] != "#" or len(row) < 2)


def uncommented(row: list[str]) -> list[str]:
    """A header as `numpy.savetxt` writes it, without its sign."""
    return [row[0].lstrip("# "), *row[1:]] if is_comment(row) else row


def _numeric_columns(rows: Rows, values: list[list[bool]], width: int) -> list[int]:
    body = [(row, flags) for row, flags in zip(rows, values, strict=True) if any(flags)]
    lead = [0] * width
    for row, flags in body:
        for column, (cell, flag) in enumerate(zip(row[:width], flags, strict=False)):
            lead[column] += 2 if flag else -(cell not in MISSING)
    return [column for column in range(width) if lead[column] > 0]


def _is_title(row: list[str]) -> bool:
    return sum(map(bool, row)) == 1 and row[0] not in MISSING[1:]


def _names(row: list[str]) -> bool:
    """Whether a row without numbers could name the columns."""
    return sum(cell not in MISSING for cell in row) >= 2


def _is_units(row: list[str]) -> bool:
    return all(_UNITS.fullmatch(cell) for cell in row)


def _has_numbers_for_names(rows: Rows, numeric: list[int], width: int) -> bool:
    """Whether the top row is a header such as `time,450,500`, or pandas' default `,0,1`."""
    top = rows[0]
    lead = top[numeric[0]] if numeric and numeric[0] < len(top) else ""
    is_word = lead[:1].isalpha() and not (is_value(lead) or re.fullmatch(NO_READING, lead))
    if is_word and lead not in MISSING:
        numbers = [column for column in numeric if column < len(top) and is_value(top[column])]
        return len(top) > width or _are_unlike_readings(rows, numbers)
    if len(rows) > 3 and _may_be_years(rows, numeric):
        raise FitError(
            f"The first row, with {quoted(top[numeric[0]])}, may be a header or a reading. Begin "
            "the columns' names with a letter, or put such names above it."
        )
    names = top[1:] if top[:1] == [""] else top
    counts_up = len(top) > 2 and names == [str(number) for number in range(len(names))]
    below = (cell for row in rows[1:] for cell in row[-len(names) :])
    return counts_up and (not top[0] or not any(cell.isdigit() for cell in below))


def _may_be_years(rows: Rows, numeric: list[int]) -> bool:
    """Or wavelengths: the top row has rising whole numbers, far above all that stand below."""
    columns = [[row[column] if column < len(row) else "" for row in rows] for column in numeric]
    names = [int(top) for top, *_ in columns if re.fullmatch("[1-9][0-9]{2,3}", top)]
    is_series = len(names) == len(columns) > 1 and names == sorted(set(names))
    return is_series and all(
        _shape(cell)[0] < len(top) - 1
        for top, *below in columns
        for cell in below
        if is_value(cell)
    )


def _shape(number: str) -> tuple[int, bool]:
    """How many digits it has before its decimal mark, and whether it has one."""
    whole, *fraction = re.split("[.,]", number.lstrip("-+"))
    return len(whole), bool(fraction)


def _are_unlike_readings(rows: Rows, columns: list[int]) -> bool:
    """Whether the top row's numbers are in order, and written unlike those below, as names are.

    In doubt the row is data, so that its word is reported and no reading is lost.
    """

    def is_unlike(column: int) -> bool:
        digits, has_fraction = _shape(rows[0][column])
        below = (_shape(row[column]) for row in rows[1:] if column < len(row) and row[column])
        return all(abs(digits - own) > 1 or has_fraction != fraction for own, fraction in below)

    try:
        names = [float(rows[0][column].replace(",", ".")) for column in columns]
    except ValueError:  # Dates, say.
        names = list(range(len(columns)))
    in_order = sorted(set(names)) in (names, names[::-1])
    is_series = len(names) > 1 or all(name >= 100 for name in names)
    return not columns or (in_order and is_series and any(map(is_unlike, columns)))
