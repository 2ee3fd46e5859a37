"""JSON arrays as NumPy arrays, with errors that point at the first offending element.

Each validator takes Python lists, the decoder's `Cells`, or NumPy arrays. NaN is a null.
"""

import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator

from fitd.data.dataset import MAX_NAME_LENGTH, Columns
from fitd.objectives.weight_rule import WeightRule
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import quoted
from fitd.schema.json.cells import Cells

_NUMBER_TYPES = {float, int, type(None)}
_KINDS = {bool: "a boolean", str: "text", list: "a list", Cells: "a list", dict: "an object"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([Tt ]\d\d.*)?", re.ASCII)
#: Cells that are handled as Python objects at one time, which bounds memory and holds of the GIL.
_PIECE = 16_384
#: Up to this many dates are not worth loading Arrow for.
_FEW_DATES = 500
#: Far more columns than can be fitted. Naming millions of them would itself take gigabytes.
_WIDEST = 100_000


class ElementError(ValueError):
    """Something is wrong at `path`, below the field that is being validated."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.message = message
        self.path = path


def _kind(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")


def _listed(cells: list[Any] | Cells) -> list[Any]:
    return cells.to_list() if isinstance(cells, Cells) else cells


def _in_pieces(read: Callable[[Any], Floats], cells: list[Any] | Cells) -> Floats:
    values = np.empty(len(cells))
    for start in range(0, len(cells), _PIECE):
        try:
            values[start : start + _PIECE] = read(cells[start : start + _PIECE])
        except ElementError as error:
            raise ElementError(error.message, start + int(error.path[0])) from None
    return values


def _read_numbers(piece: list[Any] | Cells) -> Floats:
    cells = _listed(piece)
    for index, cell in enumerate(cells):
        if type(cell) not in _NUMBER_TYPES:
            advice = "Send a number, without quotes, or null for a missing value"
            raise ElementError(f"is {_kind(cell)}. {advice}", index)
        if cell is not None and abs(cell) > sys.float_info.max:
            raise ElementError("is too large for a double. Use other units", index)
    return np.array(cells, np.float64)


def _read_dates(piece: list[Any] | Cells) -> Floats:
    if isinstance(piece, Cells) and len(piece) > _FEW_DATES:
        seconds = piece.to_unix_seconds()
        if seconds is not None:
            return seconds
    return np.array([_unix_seconds(cell, index) for index, cell in enumerate(_listed(piece))])


def _unix_seconds(text: object, index: int) -> float:
    if text is None:
        return np.nan
    try:
        if not isinstance(text, str) or not _ISO_DATE.fullmatch(text):
            raise ValueError
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ElementError(
            "is not an ISO 8601 date, such as 2026-03-01 or 2026-03-01T12:00:00Z. A column holds "
            "either dates or numbers, the numbers without quotes",
            index,
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _holds_dates(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "M"


def _numbers(value: Any) -> Floats:
    if isinstance(value, np.ndarray):
        if _holds_dates(value):
            raise ElementError("holds dates, which can only be x")
        if value.ndim == 1:
            return np.ascontiguousarray(value, np.float64)
        value = [[]]
    if isinstance(value, Cells):
        if value.values.ndim > 1:
            value = [[]]
        elif value.text is None:
            return value.values
    elif not isinstance(value, list):
        raise ElementError(f"is {_kind(value)}. Send a list of numbers")
    return _in_pieces(_read_numbers, value)


def _numbers_or_one(value: Any) -> Floats | float:
    if type(value) in (float, int):
        if abs(value) > sys.float_info.max:
            raise ElementError("is too large for a double. Use other units")
        return float(value)
    if isinstance(value, str | bool | dict):
        raise ElementError(f"is {_kind(value)}. Send one number, or a list with one for each row")
    return _numbers(value)


def _numbers_or_rule(value: Any) -> Floats | WeightRule:
    if isinstance(value, str):
        return WeightRule(value)
    if type(value) in (float, int, bool, dict):
        raise ElementError(f'is {_kind(value)}. Send a list of numbers, or a formula such as "1/y"')
    return _numbers(value)


def _first_present(cells: list[Any] | Cells) -> object:
    if isinstance(cells, Cells):
        return cells.first_present()
    return next((cell for cell in cells if cell is not None), None)


def _column(value: Any) -> tuple[Floats, bool]:
    """The column's values, and whether they were dates."""
    if _holds_dates(value) and value.ndim == 1:
        return (value - np.datetime64(0, "s")) / np.timedelta64(1, "s"), True
    if isinstance(value, list | Cells) and isinstance(_first_present(value), str):
        return _in_pieces(_read_dates, value), True
    return _numbers(value), False


def _named_columns(value: dict[str, Any]) -> Columns:
    if not value:
        raise ElementError("has no columns. Send at least one")
    columns: list[Floats] = []
    dates = set()
    for name, cells in value.items():
        try:
            values, is_date = _column(cells)
        except ElementError as error:
            raise ElementError(error.message, name, *error.path) from None
        if columns and len(values) != len(columns[0]):
            raise ElementError(
                f"has {len(values)} values, but {quoted(next(iter(value)))} has {len(columns[0])}. "
                "Send columns of one length",
                name,
            )
        columns.append(values)
        if is_date:
            dates.add(name)
    return Columns(tuple(value), np.array(columns).T, "named", frozenset(dates))


def _ragged(row: int, length: int, width: int) -> ElementError:
    return ElementError(f"has {length} values, but row 0 has {width}. Send rows of one length", row)


def _width(rows: list[Any] | Cells) -> int:
    if isinstance(rows, Cells):
        if rows.ragged:
            raise _ragged(*rows.ragged)
        return rows.values.shape[1]
    for index, row in enumerate(rows):
        if not isinstance(row, list):
            raise ElementError(
                f"is {_kind(row)}, but other rows are lists. Send each row as a list, with null "
                "for each missing value",
                index,
            )
        if len(row) != len(rows[0]):
            raise _ragged(index, len(row), len(rows[0]))
    return len(rows[0])


def _rows(rows: list[Any] | Cells) -> Columns:
    width = _width(rows)
    if width == 0:
        raise ElementError("is empty. A row needs at least one number", 0)
    if width > _WIDEST:
        raise ElementError(f"has {width} values. Send a row for each point, not for each column", 0)
    names = tuple(f"x{index + 1}" for index in range(width))
    if isinstance(rows, Cells) and rows.text is None:
        return Columns(names, rows.values, "rows")
    values, dates, faults = np.empty((width, len(rows))), set(), []
    for position, name in enumerate(names):
        cells = rows.column(position) if isinstance(rows, Cells) else [r[position] for r in rows]
        try:
            values[position], is_date = _column(cells)
        except ElementError as error:
            faults.append((error.path[0], position, error.message))
        else:
            dates |= {name} if is_date else set()
    if faults:
        row, position, message = min(faults)
        raise ElementError(message, row, position)
    return Columns(names, values.T, "rows", frozenset(dates))


def _columns(value: Any) -> Columns:
    if isinstance(value, np.ndarray) and not _holds_dates(value):
        value = Cells(np.asarray(value, np.float64), None)
    if isinstance(value, Cells):
        if value.values.ndim == 2:
            return _rows(value)
        if value.text is None:
            return Columns(("x",), value.values[:, None], "numbers")
    elif isinstance(value, dict):
        return _named_columns(value)
    elif not isinstance(value, list | np.ndarray):
        raise ElementError(
            f"is {_kind(value)}. Send a list of numbers, a list of rows, or an object of columns"
        )
    elif isinstance(value, list) and isinstance(_first_present(value), list):
        return _rows(value)
    values, is_date = _column(value)
    return Columns(("x",), values[:, None], "numbers", frozenset({"x"} if is_date else ()))


def _columns_to_fit(value: Any) -> Columns:
    for name in value if isinstance(value, dict) else ():
        if len(name) > MAX_NAME_LENGTH:
            raise ElementError(
                f"has a name of {len(name)} characters, and the limit is {MAX_NAME_LENGTH}. "
                "Shorten it",
                name,
            )
    return _columns(value)


def _range(value: Any) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise ElementError("should be [low, high], with null for an open end")
    low, high = _column(value)[0].tolist()
    if low > high:
        raise ElementError("has its low end above its high end. Swap them")
    return -np.inf if np.isnan(low) else low, np.inf if np.isnan(high) else high


_Column = list[float | str | None]
_Table = _Column | list[_Column] | dict[str, _Column]

_Ends = Annotated[_Column, Field(min_length=2, max_length=2)]

Range = Annotated[tuple[float, float], PlainValidator(_range, json_schema_input_type=_Ends)]
Numbers = Annotated[
    np.ndarray[Any, Any],
    PlainValidator(_numbers, json_schema_input_type=list[float | None]),
]
NumbersOrOne = Annotated[
    Any,
    PlainValidator(_numbers_or_one, json_schema_input_type=list[float | None] | float),
]
NumbersOrRule = Annotated[
    Any, PlainValidator(_numbers_or_rule, json_schema_input_type=list[float | None] | str)
]
Explanatory = Annotated[Columns, PlainValidator(_columns_to_fit, json_schema_input_type=_Table)]
#: Points for a stored model, whose names are the model's and so may be of any length.
StoredExplanatory = Annotated[Columns, PlainValidator(_columns, json_schema_input_type=_Table)]
