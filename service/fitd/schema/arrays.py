"""JSON arrays as NumPy arrays, with errors that point at the first offending element.

Each validator takes Python lists, or arrays that the decoder has already read. NaN is a null.
"""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from fitd.arrays import Floats
from fitd.errors import quoted
from fitd.fitting.data import Columns

_NUMBER_TYPES = {float, int, type(None)}
_KINDS = {bool: "a boolean", str: "text", list: "a list", np.ndarray: "a list", dict: "an object"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([Tt ]\d\d.*)?", re.ASCII)


class ElementError(ValueError):
    """Something is wrong at `path`, below the field that is being validated."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.message = message
        self.path = path


def _kind(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")


def _numbers(value: Any, *path: str | int) -> Floats:
    if isinstance(value, np.ndarray):
        if value.ndim > 1:
            raise ElementError("is a list, where a number is needed", *path, 0)
        return np.ascontiguousarray(value, np.float64)
    if not isinstance(value, list):
        raise ElementError(f"is {_kind(value)}. Send a list of numbers", *path)
    if not _NUMBER_TYPES.issuperset(map(type, value)):
        index = next(i for i, item in enumerate(value) if type(item) not in _NUMBER_TYPES)
        raise ElementError(
            f"is {_kind(value[index])}. Send a number, without quotes, or null for a missing value",
            *path,
            index,
        )
    try:
        return np.array(value, np.float64)
    except OverflowError:
        index = max(range(len(value)), key=lambda i: abs(value[i] or 0))
        raise ElementError("is too large for a double. Use other units", *path, index) from None


def _unix_seconds(text: object, *path: str | int) -> float:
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
            *path,
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _first_present(values: Any) -> object:
    return next((item for item in values if item is not None), None)


def _column(value: Any, *path: str | int) -> tuple[Floats, bool]:
    """The column's values, and whether they were dates."""
    if isinstance(value, list) and isinstance(_first_present(value), str):
        return np.array([_unix_seconds(item, *path, i) for i, item in enumerate(value)]), True
    return _numbers(value, *path), False


def _named_columns(value: dict[str, Any]) -> Columns:
    if not value:
        raise ElementError("has no columns. Send at least one")
    read = {name: _column(column, name) for name, column in value.items()}
    first, (first_values, _) = next(iter(read.items()))
    for name, (values, _) in read.items():
        if len(values) != len(first_values):
            raise ElementError(
                f"has {len(values)} values, but {quoted(first)} has {len(first_values)}. "
                "Send columns of one length",
                name,
            )
    stacked = np.array([values for values, _ in read.values()]).T
    dates = frozenset(name for name, (_, is_date) in read.items() if is_date)
    return Columns(tuple(read), stacked, "named", dates)


def _rows(value: list[Any] | Floats) -> Columns:
    if isinstance(value, np.ndarray):
        values, dates = np.asarray(value, np.float64), []
    else:
        values, dates = _listed_rows(value)
    if values.shape[1] == 0:
        raise ElementError("is empty. A row needs at least one number", 0)
    names = tuple(f"x{index + 1}" for index in range(values.shape[1]))
    return Columns(names, values, "rows", frozenset(names[index] for index in dates))


def _listed_rows(rows: list[Any]) -> tuple[Floats, list[int]]:
    for index, row in enumerate(rows):
        if not isinstance(row, list | np.ndarray):
            raise ElementError(
                f"is {_kind(row)}, but other rows are lists. Send each row as a list, with null "
                "for each missing value",
                index,
            )
        if len(row) != len(rows[0]):
            raise ElementError(
                f"has {len(row)} values, but row 0 has {len(rows[0])}. Send rows of one length",
                index,
            )
    columns, errors = [], []
    for position, cells in enumerate(zip(*rows, strict=True)):
        try:
            columns.append(_column([c.item() if isinstance(c, np.floating) else c for c in cells]))
        except ElementError as error:
            errors.append(ElementError(error.message, *error.path, position))
    if errors:
        raise min(errors, key=lambda error: error.path)
    values = np.array([values for values, _ in columns]).reshape(len(columns), len(rows)).T
    return values, [index for index, (_, is_date) in enumerate(columns) if is_date]


def _columns(value: Any) -> Columns:
    if isinstance(value, dict):
        return _named_columns(value)
    if isinstance(value, list):
        if isinstance(_first_present(value), list | np.ndarray):
            return _rows(value)
    elif not isinstance(value, np.ndarray):
        raise ElementError(
            f"is {_kind(value)}. Send a list of numbers, a list of rows, or an object of columns"
        )
    elif value.ndim == 2:
        return _rows(value)
    values, is_date = _column(value)
    return Columns(("x",), values[:, None], "numbers", frozenset("x" if is_date else ""))


_Cells = list[float | str | None]

Numbers = Annotated[
    np.ndarray[Any, Any],
    PlainValidator(lambda value: _numbers(value), json_schema_input_type=list[float | None]),
]
Explanatory = Annotated[
    Columns,
    PlainValidator(_columns, json_schema_input_type=_Cells | list[_Cells] | dict[str, _Cells]),
]
