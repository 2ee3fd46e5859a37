"""A column's cells as numbers: what is missing, what is a date, and what is stray text."""

import contextlib
from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa

from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, OutOfTimeError
from fitd.runtime.record import Record
from fitd.tables import spelling
from fitd.tables.arrow import (
    arrow_flags,
    arrow_texts,
    as_numpy,
    distinct,
    floats_of,
    is_text,
    matching,
)
from fitd.tables.codes import code_values
from fitd.tables.dates import read_dates
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import Mark

Kind = Literal["number", "date", "text"]

#: Durations and times of day are numbers of seconds.
_KINDS: list[tuple[Callable[[pa.DataType], bool], Kind]] = [
    (pa.types.is_floating, "number"),
    (pa.types.is_integer, "number"),
    (pa.types.is_decimal, "number"),
    (pa.types.is_boolean, "number"),
    (pa.types.is_duration, "number"),
    (pa.types.is_time, "number"),
    (pa.types.is_timestamp, "date"),
    (pa.types.is_date, "date"),
]
#: Some cells of every column are enough to show its decimal mark.
_VOTERS = 1000


class Column(Record, frozen=True):
    kind: Kind
    #: Numbers or Unix seconds, in pieces. NaN where a cell is missing or stray.
    pieces: list[Floats]
    #: The cells that are neither missing nor of the column's kind, if there can be any.
    stray: Flags | None = None
    #: Why none of the column can be read.
    error: FitError | None = None

    def values(self, out: Floats | None = None) -> Floats:
        return np.concatenate(self.pieces or [np.empty(0)], out=out)


def kind_of(kind: pa.DataType) -> Kind:
    """What a typed column holds. A column of strings may still turn out to be numbers or dates."""
    if pa.types.is_dictionary(kind):
        return kind_of(kind.value_type)
    for test, found in _KINDS:
        if test(kind):
            return found
    return "text"


def read_column(
    cells: pa.ChunkedArray,
    name: str,
    options: ReadOptions,
    deadline: Deadline,
    mark: Mark | None = None,
) -> Column:
    """`mark` is the file's decimal mark, for a column that does not show its own."""
    if cells.null_count == len(cells):
        return Column("text", [np.full(len(cells), np.nan)])
    mark = options.decimal or mark
    if is_text(cells.type):
        column = _read_plain(cells, mark) or _read_text(cells, name, options, deadline, mark)
    elif (kind := kind_of(cells.type)) == "text":
        column = Column(kind, [np.full(len(cells), np.nan)], as_numpy(cells.is_valid()) > 0)
    else:
        column = Column(kind, [floats_of(chunk) for chunk in cells.chunks if len(chunk)])
    if column.kind != "number" or not options.missing_values:
        return column
    if not len(codes := code_values(options.missing_values, mark)):
        return column
    pieces = [np.where(np.isin(piece, codes), np.nan, piece) for piece in column.pieces]
    return column._replace(pieces=pieces)


def _read_plain(cells: pa.ChunkedArray, mark: Mark | None) -> Column | None:
    """The short way, for text that is nothing but numbers."""
    import pyarrow.compute as pc

    if cells.type != pa.string():
        return None
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return Column("number", [as_numpy(pc.ascii_trim_whitespace(cells))])
    except pa.ArrowInvalid:
        return None


def _read_text(
    cells: pa.ChunkedArray, name: str, options: ReadOptions, deadline: Deadline, mark: Mark | None
) -> Column:
    import pyarrow.compute as pc

    texts, codes = distinct(cells)
    texts = pc.utf8_trim(texts.cast(pa.large_string()), spelling.PADDING)
    if matching(texts, f".*[{''.join(spelling.FULL_WIDTH)}].*").any():
        for wide, narrow in spelling.FULL_WIDTH.items():
            texts = pc.replace_substring(texts, wide, narrow)
    uses = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    missing = as_numpy(pc.is_in(texts, arrow_texts(options.missing_texts))) > 0
    filled = ~missing & (as_numpy(texts.is_valid()) > 0) & (uses > 0)

    readers: dict[str, Callable[[pa.Array], Floats]] = {
        spelling.NUMBER: lambda own: _numbers(own, name, mark, options.decimal is not None),
        spelling.DATE: lambda own: _dates(own, name, options, deadline),
        spelling.TIME: _seconds,
        spelling.BOOLEAN: lambda own: matching(own, "(?i)true").astype(np.float64),
    }
    pattern, readable = _commonest_spelling(texts, uses, filled, [*readers])
    kind: Kind = "date" if pattern == spelling.DATE else "number"
    meant = readable
    if pattern == spelling.NUMBER and (filled & ~readable).any():
        meant = readable | filled & matching(texts, spelling.NEARLY_NUMBER)
        meant |= filled & matching(texts, spelling.UNCALCULATED)
        if meant.any():
            meant |= filled & matching(texts, spelling.NO_READING)
    # Stray text repeats itself ("ND", "n.d."), and a column of notes has the odd number.
    count, words = uses[meant].sum(), filled & ~meant
    if count == 0 or count < (words.sum() if count > 1 else uses[words].sum()):
        kind = "text"

    # The last entry stands for the nulls.
    values, error = np.full(len(texts) + 1, np.nan), None
    try:
        if readable.any():
            values[:-1][readable] = readers[pattern](_only(texts, readable))
    except OutOfTimeError:
        raise
    except FitError as found:
        error = found
    stray = np.append(filled & np.isnan(values[:-1]), False)
    return Column(kind, [values[codes]], stray[codes], error)


def _commonest_spelling(
    texts: pa.Array, uses: np.ndarray, filled: Flags, patterns: list[str]
) -> tuple[str, Flags]:
    """The pattern that most cells match, or the first of equals, and the texts that match it."""
    found, rest = {}, filled
    for pattern in patterns:
        found[pattern] = rest & matching(texts, pattern)
        rest = rest & ~found[pattern]
        if not rest.any():
            break
    return max(found.items(), key=lambda item: uses[item[1]].sum())


def _only(texts: pa.Array, flags: Flags) -> pa.Array:
    return texts if flags.all() else texts.filter(arrow_flags(flags))


def _dates(texts: pa.Array, name: str, options: ReadOptions, deadline: Deadline) -> Floats:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return as_numpy(texts.cast(pa.timestamp("us", zone)))
    return read_dates(texts.to_pylist(), name, options.date_order, deadline)


def _seconds(texts: pa.Array) -> Floats:
    """Times with no date, as seconds since 0:00."""
    import pyarrow.compute as pc

    parts = pc.extract_regex(texts, f"^(?:{spelling.TIME})$")

    def number(name: str) -> Floats:
        digits = pc.replace_substring(parts.field(name), ",", ".")
        return as_numpy(pc.replace_substring_regex(digits, "^$", "0"))

    first, second, third, fraction = map(number, ("first", "second", "third", "fraction"))
    is_clock, is_afternoon = (matching(parts.field("half"), half) for half in (".+", "(?i)pm"))
    hours = np.where(is_clock, first % 12 + 12 * is_afternoon, first)
    is_minutes = matching(parts.field("third"), "") & matching(parts.field("fraction"), ".+")
    whole = np.where(is_minutes, 60 * first + second, 3600 * hours + 60 * second + third)
    return np.where(matching(parts.field("sign"), "-"), -1, 1) * (whole + fraction)


def _numbers(texts: pa.Array, name: str, file_mark: Mark | None, is_given: bool) -> Floats:
    """NaN for a number that is written with the other decimal mark."""
    import pyarrow.compute as pc

    two_ways = matching(texts, spelling.TWO_WAYS)
    voters = _only(texts, matching(texts, ".*[.,].*") & ~two_ways)[:_VOTERS].to_pylist()
    own_mark = None if is_given else spelling.decimal_mark(voters)
    mark = own_mark or file_mark or "."
    other = "," if mark == "." else r"\."
    # 1,234 is a thousand and more only if the column or the file shows that it groups its digits.
    doubtful = two_ways & matching(texts, f".*{other}.*")
    if own_mark:
        is_grouped = matching(texts, f".*{other}[0-9]{{3}}[.,].*").any()
    else:
        is_grouped = np.bool_(file_mark is not None)
    if doubtful.any() and not is_grouped:
        raise spelling.ambiguous_number(name, texts[int(doubtful.argmax())].as_py())
    readable = matching(texts, spelling.number_pattern(mark))
    texts = _only(texts, readable)
    texts = pc.replace_substring_regex(texts, f"{other}|{spelling.SPACERS}", "")
    texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "−", "-")
    values = np.full(len(readable), np.nan)
    values[readable] = as_numpy(texts)
    return values
