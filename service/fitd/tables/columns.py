"""A column's cells as numbers: what is missing, what is a date, and what is stray text."""

import contextlib

import numpy as np
import pyarrow as pa

from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, OutOfTimeError
from fitd.runtime.record import Record
from fitd.tables import spelling
from fitd.tables.choice import Kind
from fitd.tables.dates import read_dates
from fitd.tables.spelling import Mark

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Some cells of every column are enough to show its decimal mark.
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


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def kind_of(kind: pa.DataType) -> Kind:
    """What a typed column holds. A column of strings may still turn out to be numbers or dates."""
    types = pa.types
    if types.is_dictionary(kind):
        return kind_of(kind.value_type)
    if types.is_timestamp(kind) or types.is_date(kind):
        return "date"
    numeric = (types.is_floating, types.is_integer, types.is_decimal, types.is_duration)
    return "number" if any(test(kind) for test in numeric) else "text"


def read_column(
    cells: pa.ChunkedArray, name: str, deadline: Deadline, mark: Mark | None = None
) -> Column:
    """`mark` is the file's decimal mark, for a column that does not show its own."""
    if cells.null_count == len(cells):
        return Column("text", [np.full(len(cells), np.nan)])
    if is_text(cells.type):
        return _read_plain(cells, mark) or _read_text(cells, name, deadline, mark)
    kind = kind_of(cells.type)
    if kind == "text":
        return Column(kind, [np.full(len(cells), np.nan)], as_numpy(cells.is_valid()) > 0)
    return Column(kind, [_floats(chunk) for chunk in cells.chunks if len(chunk)])


def as_numpy(cells: pa.Array | pa.ChunkedArray) -> Floats:
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return np.concatenate([np.empty(0), *(_floats(chunk) for chunk in chunks if len(chunk))])


def _floats(cells: pa.Array) -> Floats:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    if unit := getattr(cells.type, "unit", None):
        return _floats(cells.view(pa.int64())) / _TICKS_PER_SECOND[unit]
    if pa.types.is_decimal(cells.type):
        # Arrow's direct cast is not correctly rounded.
        cells = cells.cast(pa.string())
    if cells.type != pa.float64():
        cells = cells.cast(pa.float64(), safe=False)
    # Arrow's own `to_numpy` imports pandas if it is installed, which takes longer than most fits.
    validity, data = cells.buffers()
    values = np.frombuffer(data, np.float64, len(cells), 8 * cells.offset)
    if not cells.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
    return np.where(valid[cells.offset :][: len(cells)], values, np.nan)


def distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The different cells, in order of first appearance, and each row's index among them.

    A null's index is -1.
    """
    encoded = cells.combine_chunks()
    if not pa.types.is_dictionary(cells.type):
        encoded = encoded.dictionary_encode()
    return encoded.dictionary, np.nan_to_num(as_numpy(encoded.indices), nan=-1).astype(np.intp)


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


def _read_text(cells: pa.ChunkedArray, name: str, deadline: Deadline, mark: Mark | None) -> Column:
    import pyarrow.compute as pc

    def matching(pattern: str) -> Flags:
        return as_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$")) > 0

    texts, codes = distinct(cells)
    texts = pc.utf8_trim(texts.cast(pa.large_string()), spelling.PADDING)
    uses = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    filled = ~matching("|".join(spelling.MISSING)) & (as_numpy(texts.is_valid()) > 0) & (uses > 0)
    numbers = matching(spelling.NUMBER)
    dates = ~numbers if numbers[filled].all() else matching(spelling.DATE) & ~numbers
    dates &= filled
    kind: Kind = "date" if uses[dates].sum() > uses[numbers].sum() else "number"
    meant = dates if kind == "date" else numbers
    if kind == "number" and (filled & ~numbers).any():
        meant = numbers | matching(spelling.NEARLY_NUMBER)
        if meant.any():
            meant |= matching(spelling.NO_READING)
    # Stray text repeats itself ("ND", "n.d."), and a column of notes has the odd number.
    count, words = uses[meant].sum(), filled & ~meant
    if count == 0 or count < (words.sum() if count > 1 else uses[words].sum()):
        kind = "text"

    # The last entry stands for the nulls.
    values, error = np.full(len(texts) + 1, np.nan), None
    try:
        if kind == "date":
            values[:-1][dates] = _dates(_only(texts, dates), name, deadline)
        elif numbers.any():
            values[:-1][numbers] = _numbers(_only(texts, numbers), name, mark)
    except OutOfTimeError:
        raise
    except FitError as found:
        error = found
    stray = np.append(filled & np.isnan(values[:-1]), False)
    return Column(kind, [values[codes]], stray[codes], error)


def arrow_flags(flags: Flags) -> pa.Array:
    bits = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, bits])


def _only(texts: pa.Array, flags: Flags) -> pa.Array:
    return texts if flags.all() else texts.filter(arrow_flags(flags))


def _dates(texts: pa.Array, name: str, deadline: Deadline) -> Floats:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return as_numpy(texts.cast(pa.timestamp("us", zone)))
    return read_dates(texts.to_pylist(), name, deadline)


def _numbers(texts: pa.Array, name: str, file_mark: Mark | None) -> Floats:
    """NaN for a number that is written with the other decimal mark."""
    import pyarrow.compute as pc

    def matching(pattern: str) -> Flags:
        return as_numpy(pc.match_substring_regex(texts, pattern)) > 0

    two_ways = matching(f"^{spelling.TWO_WAYS}$")
    voters = _only(texts, matching("[.,]") & ~two_ways)[:_VOTERS].to_pylist()
    own_mark = spelling.decimal_mark(voters)
    mark = own_mark or file_mark or "."
    other = "," if mark == "." else r"\."
    # 1,234 is a thousand and more only if the column or the file shows that it groups its digits.
    doubtful = two_ways & matching(other)
    grouping = matching(f"{other}[0-9]{{3}}[.,]").any() if own_mark else file_mark is not None
    if doubtful.any() and not grouping:
        raise spelling.ambiguous_number(name, texts[int(doubtful.argmax())].as_py())
    readable = matching(f"^{spelling.number_pattern(mark)}$")
    texts = _only(texts, readable)
    texts = pc.replace_substring_regex(texts, f"{other}|{spelling.SPACERS}", "")
    texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "−", "-")
    values = np.full(len(readable), np.nan)
    values[readable] = as_numpy(texts)
    return values
