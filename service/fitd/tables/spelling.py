"""How people write a number, a date and a missing value, and which decimal mark they mean.

The patterns mean the same to Python's `re` and to Arrow's RE2.
"""

import re
from collections.abc import Iterable
from typing import Literal

from fitd.runtime.errors import FitError, quoted
from fitd.runtime.wording import form_field

Mark = Literal[".", ","]

MISSING = ("", "NA", "na", "N/A", "n/a", "#N/A", "#NV", "NaN", "nan", "NAN", "NULL", "null", "None")
PADDING = " \t\r\n\0\u00a0\u202f\u3000"
#: Characters between thousands that can mean nothing else.
SPACERS = "[ \u00a0\u2009\u202f'’]"
#: What a Chinese or Japanese keyboard types, and the characters that it stands for.
FULL_WIDTH = dict(zip("０１２３４５６７８９．－＋", "0123456789.-+", strict=True))
#: Either a fraction or a count of thousands: 1.234 and 1,234.
TWO_WAYS = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"
DATE = (
    r"(?i)(?:([0-9]{1,4}|[a-z]{3,9})[-/. ] ?([0-9]{1,2}|[a-z]{3,9})[-/., ] ?([0-9]{2,4}|[0-9])"
    r"|([12][0-9]{3})-([01][0-9]))"
    r"(?:(?:T|,? +)([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))? ?([ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:([-+][0-9]{2}):?([0-9]{2})?)?)?"
)
#: A time with no date: a clock's, or one that has elapsed. As in a spreadsheet, 12:30 is h:mm, and
#: 12:30.5 is m:ss.
TIME = (
    r"(?i)(?P<sign>-?)(?P<first>[0-9]{1,6}):(?P<second>[0-5][0-9])(?::(?P<third>[0-5][0-9]))?"
    r"(?P<fraction>[.,][0-9]+)? ?(?P<half>[ap]m)?"
)
BOOLEAN = "(?i)true|false"
#: Stands in a workbook's cell whose formula was saved without its result.
UNCALCULATED = "#UNCALCULATED!"
#: Not read as a number, but a sign that its column is meant to hold numbers.
NEARLY_NUMBER = r"(?i)[-+−(<>≤≥~$€£¥ ]*(?:[0-9][0-9.,]*|inf|infinity) ?[-)%$€£]?"
#: What instruments and spreadsheets write in place of a number. Beside one, it is the same sign.
NO_READING = r"(?i)n\.?d\.?|[<>] ?[a-z]{2,4}|[lu]?lo[dq]|b[dlq]{2}|over|err(?:or)?|#[a-z/0]+[!?]|-+"


def number_pattern(mark: Mark) -> str:
    point, other = (r"\.", ",") if mark == "." else (",", r"\.")
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{other}|{SPACERS})[0-9]{{3}})+"
    fraction = r"\.[0-9]*" if mark == "." else ",[0-9]+"
    return rf"[-+−]?(?:(?:[0-9]+|{grouped})(?:{fraction})?|{point}[0-9]+)(?:[eE][-+−]?[0-9]+)?"


NUMBER = f"{number_pattern('.')}|{number_pattern(',')}"
_POINT = re.compile(number_pattern("."))
_COMMA = re.compile(number_pattern(","))
# Among commas, 13:30:00,5 is two cells.
_CLOCK = r"[0-9]{1,6}:[0-5][0-9](?::[0-5][0-9])?(?:\.[0-9]+)?"
_VALUE = re.compile(f"(?i){NUMBER}|[-+]?inf|{DATE.removeprefix('(?i)')}|{_CLOCK}|{UNCALCULATED}")


def ambiguous_number(column: str, cell: str) -> FitError:
    return FitError(
        f"Column {quoted(column)} is ambiguous: {quoted(cell)} may have a decimal mark or a "
        f"thousands separator. Give the decimal mark as {form_field('decimal', '.')} or "
        f"{form_field('decimal', ',')}"
    )


def uncalculated(place: str) -> FitError:
    return FitError(
        f"{place} holds a formula that was never calculated. Open the workbook in a spreadsheet "
        "program, recalculate it, and save it."
    )


def is_value(cell: str) -> bool:
    """Whether a trimmed cell is a number, with either decimal mark, a date or a time."""
    return len(cell) < 400 and _VALUE.fullmatch(_narrowed(cell)) is not None


def _narrowed(cell: str) -> str:
    return cell if cell.isascii() else "".join(FULL_WIDTH.get(sign, sign) for sign in cell)


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The mark of most of the cells that can be read in only one way, if there are any."""
    lead = sum(bool(_POINT.fullmatch(cell)) - bool(_COMMA.fullmatch(cell)) for cell in cells)
    return "." if lead > 0 else "," if lead < 0 else None
