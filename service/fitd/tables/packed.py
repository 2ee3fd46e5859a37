"""A JSON request whose large arrays travel in binary, as `fitd.Client` sends it.

It is an Arrow table of one row. The schema's metadata `fitd.request` holds the request, with null
in place of each such array, and a column named by that place's JSON pointer holds the array: a
list of doubles, of timestamps, or of rows of doubles. The arrays are put back before the request
is validated, so its reply and its errors are those of plain JSON.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fitd.runtime.errors import MalformedError, quoted
from fitd.tables.limits import FileLimits

REQUEST_KEY = b"fitd.request"
#: NumPy's NaT is an ordinary integer to Arrow, so neither type needs nulls.
_TYPES = {np.dtype(np.float64): pa.float64(), np.dtype("datetime64[us]"): pa.timestamp("us")}
_DTYPES = {arrow_type: dtype for dtype, arrow_type in _TYPES.items()}

Path = tuple[str | int, ...]


def pack(text: bytes, arrays: Mapping[Path, NDArray[Any]]) -> bytes:
    """`text` is the request's JSON, with null at each of these paths."""
    columns = {_pointer(path): _as_cell(array) for path, array in arrays.items()}
    table = pa.table(columns, metadata={REQUEST_KEY: text})
    file = io.BytesIO()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def _pointer(path: Path) -> str:
    """Whole, where `pointer_to` cuts long names for a message."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _as_cell(array: NDArray[Any]) -> pa.Array:
    """By buffers, since `pyarrow.array` would import pandas."""
    content = pa.py_buffer(np.ascontiguousarray(array).view(np.int64))
    values = pa.Array.from_buffers(_TYPES[array.dtype], array.size, [None, content])
    if array.ndim == 2:
        values = pa.FixedSizeListArray.from_arrays(values, array.shape[1])
    return pa.FixedSizeListArray.from_arrays(values, len(array))


class PackedRequest(bytes):
    """The request's JSON, which keeps its arrays until it has been decoded."""

    arrays: dict[str, NDArray[Any]]

    def fill(self, document: dict[str, Any]) -> None:
        """Put each array in its place in the decoded request."""
        for pointer, array in self.arrays.items():
            steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
            holder: Any = document
            try:
                for step in steps[:-1]:
                    holder = holder[int(step) if isinstance(holder, list) else step]
                is_vacant = isinstance(holder, dict) and holder[steps[-1]] is None
            except (LookupError, TypeError, ValueError):
                is_vacant = False
            if not is_vacant:
                raise _damaged(pointer, "points to no null in the request")
            holder[steps[-1]] = array


def unpack(table: pa.Table, limits: FileLimits) -> PackedRequest:
    table.validate(full=True)
    request = PackedRequest(table.schema.metadata[REQUEST_KEY])
    request.arrays = {}
    count = 0
    for pointer, column in zip(table.column_names, table.columns, strict=True):
        if len(column) != 1 or pointer in request.arrays:
            raise _damaged(pointer, "should be there once, with one row")
        shape, values = [], next(chunk for chunk in column.chunks if len(chunk))
        while pa.types.is_fixed_size_list(values.type) and not values.null_count:
            shape.append(values.type.list_size)
            values = values.flatten()
        is_matrix = len(shape) == 2 and values.type == pa.float64()
        is_list = len(shape) == 1 and values.type in _DTYPES
        if not (is_list or is_matrix) or values.null_count or not len(values):
            raise _damaged(pointer, "should be a fixed-size list of doubles, dates or rows")
        count += len(values)
        limits.check_shape(count, 1)
        array = np.frombuffer(values.buffers()[1], np.int64, len(values), 8 * values.offset)
        # The copy is aligned, as kernels need, and lets the body be freed.
        request.arrays[pointer] = array.copy().view(_DTYPES[values.type]).reshape(shape)
    return request


def _damaged(pointer: str, fault: str) -> MalformedError:
    return MalformedError(f"The packed request's column {quoted(pointer)} {fault}. Pack it again.")
