"""Cells as the labels of groups."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fitd.data.dataset import MAX_NAME_LENGTH
from fitd.runtime.arrays import Ints
from fitd.runtime.errors import FitError, TooLargeError, quoted
from fitd.tables.arrow import arrow_indexes, arrow_texts, distinct
from fitd.tables.codes import code_values
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import PADDING, UNCALCULATED, uncalculated

Label = str | int

#: What joins the parts of an id.
JOINER = " / "
#: Joins them until then, so that "a / b" with "c" is another group than "a" with "b / c".
_UNIT_SEPARATOR = "\x1f"


def label(cell: pa.Scalar) -> str:
    """A cell as text, the same for all spellings that look alike."""
    try:
        value = cell.as_py()
    except (ValueError, OverflowError, pa.ArrowException):  # A time that Python cannot hold.
        value = cell.value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip(PADDING))


def group_codes(
    column: pa.ChunkedArray, name: str, options: ReadOptions, most: int
) -> tuple[list[Label], Ints]:
    """Each group's label, and each row's group, which is −1 where its label is missing."""
    texts, codes = _labels(column, name, options, most)
    if all(re.fullmatch("0|-?[1-9][0-9]{0,14}", text) for text in texts):
        return [*map(int, texts)], codes
    return [text.replace(_UNIT_SEPARATOR, JOINER) for text in texts], codes


def combined(
    columns: Sequence[pa.ChunkedArray], names: Sequence[str], options: ReadOptions, most: int
) -> pa.ChunkedArray:
    """One column that tells the groups of several apart. It is null where any label is missing."""
    if len(columns) == 1:
        return columns[0]
    joined, groups = _labels(columns[0], names[0], options, most)
    for column, name in zip(columns[1:], names[1:], strict=True):
        texts, codes = _labels(column, name, options, most)
        known = (groups >= 0) & (codes >= 0)
        pairs, inverse = np.unique(groups[known] * len(texts) + codes[known], return_inverse=True)
        if len(pairs) > most:
            raise _too_many(JOINER.join(names), most)
        parts = (divmod(pair, len(texts)) for pair in pairs.tolist())
        joined = [joined[group] + _UNIT_SEPARATOR + texts[code] for group, code in parts]
        _check_length(joined, JOINER.join(names))
        groups = np.full(len(codes), -1)
        groups[known] = inverse
    keys = pa.DictionaryArray.from_arrays(arrow_indexes(groups), arrow_texts(joined))
    return pa.chunked_array([keys])


def _labels(
    column: pa.ChunkedArray, name: str, options: ReadOptions, most: int
) -> tuple[list[str], Ints]:
    try:
        cells, codes = distinct(column)
    except pa.ArrowException:
        raise FitError(f"Column {quoted(name)} cannot name groups.", "/group_by") from None
    missing = {*options.missing_texts}
    numbers = code_values(options.missing_values, options.decimal).tolist()
    missing.update(repr(number).removesuffix(".0") for number in numbers)
    used = np.flatnonzero(np.bincount(codes + 1, minlength=1)[1:])
    if len(used) > most + len(missing):
        raise _too_many(name, most)
    found: dict[str, int] = {}
    merged = np.full(len(cells) + 1, -1)
    for code in used.tolist():
        if (text := label(cells[code])) not in missing:
            merged[code] = found.setdefault(text, len(found))
    if UNCALCULATED in found:
        raise uncalculated(f"Column {quoted(name)}")
    _check_length([*found], name)
    return [*found], merged[codes]


def _check_length(labels: list[str], name: str) -> None:
    if max(map(len, labels), default=0) > MAX_NAME_LENGTH:
        raise FitError(
            f"Column {quoted(name)} has a label of over {MAX_NAME_LENGTH:,} characters. "
            "Shorten it.",
            "/group_by",
        )


def _too_many(name: str, most: int) -> TooLargeError:
    return TooLargeError(
        f"Column {quoted(name)} has more than {most:,} groups. Split the file, or raise "
        "FITD_MAX_DATASETS."
    )
