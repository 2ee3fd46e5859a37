"""A caller's lists, arrays, series and frames as the arrays of a request.

Series and frames are known by what they can do, so no library of them is imported. What cannot be
read here is passed on as a list, for the schema to name the cell that is wrong.
"""

import contextlib
import math
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.runtime.errors import FitError, pointer_to, quoted

#: Dates are kept to the microsecond, as ISO 8601 text is, and as a double of Unix seconds allows.
_DATES = np.dtype("datetime64[us]")
_PLAIN_NUMBERS = {float, int, type(None), np.float64}
#: The types of `pandas.NA` and `pandas.NaT`, and of a masked cell.
_MISSING_TYPES = {"NAType", "NaTType", "MaskedConstant"}


def is_single(value: Any) -> bool:
    """Whether this is one number, date or text, and no collection of them."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    return isinstance(value, str) or not isinstance(value, Iterable)


def columns_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The labels and columns of a dictionary, a frame or a structured array; else None."""
    if isinstance(value, np.ndarray):
        return [(name, value[name]) for name in value.dtype.names] if value.dtype.names else None
    if isinstance(value, Mapping):
        return list(value.items())
    if not hasattr(type(value), "columns"):
        return None
    if hasattr(type(value), "items"):  # pandas, in which labels may repeat.
        return list(value.items())
    return [(name, value[name]) for name in getattr(value, "column_names", None) or value.columns]


def name_of(column: Any) -> str | None:
    """The name of a series, or of a frame's only column."""
    if isinstance(column, np.ndarray | list):
        return None
    columns = columns_of(column)
    name = columns[0][0] if columns else getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def read_x(value: Any) -> Any:
    """Numbers, dates, rows, or a dictionary of named columns."""
    columns = columns_of(value)
    if columns is None:
        return read_array([value] if is_single(value) else value, "x")
    labels = [label for label, _ in columns]
    # A frame that was made from a matrix has only numbers for labels, which no formula could name.
    if labels and labels == list(range(len(labels))):
        labels = [f"x{index + 1}" for index in range(len(labels))]
    named: dict[str, Any] = {}
    for label, (_, column) in zip(labels, columns, strict=True):
        if str(label) in named:
            raise FitError(f"Two columns of x are named {quoted(str(label))}. Rename one.", "/x")
        named[str(label)] = read_array([column] if is_single(column) else column, "x")
    return named


def read_numbers(value: Any, field: str) -> Any:
    """One number for each row. They may stand in a frame or a matrix of one column."""
    columns = columns_of(value)
    if columns is not None and len(columns) == 1:
        value = columns[0][1]
    found = read_array(value, field)
    if not isinstance(found, np.ndarray):
        return found
    if found.ndim == 2 and found.shape[1] != 1:
        raise FitError(
            f"{field} has {found.shape[1]} columns. Give one, or use fit_batch to fit each.",
            pointer_to(field),
        )
    return found if found.ndim == 1 else found[:, 0]


def read_array(value: Any, field: str) -> Any:
    """An array of doubles or of dates if it can be one, without a copy if it is one; else a list.

    What is missing becomes NaN, booleans become 0 and 1, and durations become seconds.
    """
    if not hasattr(value, "__array__"):
        if isinstance(value, Mapping | set | frozenset):
            raise FitError(f"{field} should be a list, an array or a series.", pointer_to(field))
        return _read_cells(list(value), field)
    array = _as_ndarray(value)
    if array.ndim > 2:
        raise FitError(
            f"{field} has {array.ndim} dimensions. Give it a row for each point.", pointer_to(field)
        )
    kind = array.dtype.kind
    if kind in "fiub":
        return array.astype(np.float64, copy=False)
    if kind == "M":
        dates = array.astype(_DATES, copy=False)
        return dates if dates.ndim == 1 else as_list(dates)
    if kind == "m":
        return array / np.timedelta64(1, "s")
    if kind == "c":
        raise FitError(
            f"{field} is complex. Fit its real part, imaginary part or size.", pointer_to(field)
        )
    return _read_cells(array.tolist(), field)


def read_time(value: Any) -> Any:
    """One duration as seconds, or one date as text, as in a column. Anything else is unchanged."""
    if not isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
        return value
    cell = _read_cell(value, "")
    return math.nan if cell is None else cell


def _as_ndarray(value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        if value.dtype.kind in "fiub":
            return np.ma.filled(value.astype(np.float64), math.nan)
        return np.array(list(value), object)  # Cell by cell, which keeps the masked ones.
    if getattr(getattr(value, "dtype", None), "kind", "") == "M" and hasattr(value, "isna"):
        # pandas would give dates that have a time zone as objects. This way they come in UTC.
        return value.to_numpy(_DATES, na_value=np.datetime64("NaT"))
    return np.asarray(value)


def _read_cells(cells: list[Any], field: str) -> Any:
    if not set(map(type, cells)) <= _PLAIN_NUMBERS:
        cells = [_read_cell(cell, field) for cell in cells]
        if not set(map(type, cells)) <= _PLAIN_NUMBERS:
            return _stacked(cells)
    with contextlib.suppress(OverflowError):  # An integer that no double can hold.
        return np.array(cells, np.float64)
    return cells


def _read_cell(cell: Any, field: str) -> Any:
    """A number, None, text or a row. A date becomes text, since it may have a time zone."""
    if type(cell).__name__ in _MISSING_TYPES:
        return None
    if not is_single(cell):
        return read_array(cell, field)
    if isinstance(cell, np.datetime64):
        cell = cell.astype(_DATES)
    if isinstance(cell, np.timedelta64):
        return cell / np.timedelta64(1, "s")
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.item()
    if isinstance(cell, date):
        return cell.isoformat()
    if hasattr(cell, "total_seconds"):
        return cell.total_seconds()
    if cell is None or type(cell) is int:
        return cell
    if isinstance(cell, Real | Decimal):
        return None if math.isnan(cell) else float(cell)
    return str(cell)


def _stacked(cells: list[Any]) -> Any:
    """Rows of numbers as one matrix, and anything else as lists."""
    are_rows = all(isinstance(row, np.ndarray) and row.dtype != _DATES for row in cells)
    if are_rows and {row.shape for row in cells} == {(len(cells[0]),)}:
        return np.array(cells)
    return [as_list(cell) if isinstance(cell, np.ndarray) else cell for cell in cells]


def as_list(array: NDArray[Any]) -> list[Any]:
    """As JSON holds it, with dates as text."""
    if array.dtype != _DATES:
        return array.tolist()
    return np.where(np.isnat(array), np.array(None), np.datetime_as_string(array)).tolist()


def check_indexes(fields: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas objects must agree on what each row is."""
    first_name, first_index = "", None
    for field, value in fields.items():
        for column in value.values() if isinstance(value, dict) else (value,):
            index: Any = getattr(column, "index", None)
            if not hasattr(index, "equals"):
                continue
            if first_index is None:
                first_name, first_index = field, index
            elif not index.equals(first_index):
                pair = (
                    f"The columns of {field}"
                    if field == first_name
                    else f"{first_name} and {field}"
                )
                raise FitError(
                    f"{pair} have different indexes, so their rows may not belong together. Take "
                    "them from one DataFrame, or use .to_numpy() to pair them by position.",
                    pointer_to(field),
                    "index differs",
                )
