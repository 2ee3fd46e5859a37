"""A request as the body that is sent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from fitd.python.arrays import as_list
from fitd.python.engine import Request
from fitd.schema.json.encode import dumps

#: With fewer values, an array takes less time as text than as a column of its own in Arrow.
_LARGE = 2_000
#: JSON has no word for infinity, and orjson would write null, which means a missing value.
_INFINITY = orjson.Fragment(b"1e999")

Path = tuple[str | int, ...]


def to_json(request: Request) -> bytes:
    return orjson.dumps(request, _array_as_json)


def _array_as_json(array: Any) -> Any:
    if array.dtype.kind == "M":
        return as_list(array)
    if _has_infinity(array):
        return np.where(np.isinf(array), np.array(_INFINITY), array).tolist()
    return orjson.Fragment(dumps(array))


def _has_infinity(array: NDArray[Any]) -> bool:
    return bool(np.isinf(array).any())


def to_packed(request: Request) -> bytes | None:
    """The request as an Arrow file, or None if JSON can hold all its arrays well."""
    large: dict[Path, NDArray[Any]] = {}

    def without_large(fields: Mapping[str, Any], path: Path) -> dict[str, Any]:
        rest = dict(fields)
        for key, value in fields.items():
            if isinstance(value, np.ndarray):
                if value.size >= _LARGE or _has_infinity(value):
                    large[*path, key], rest[key] = value, None
            elif isinstance(value, dict):
                rest[key] = without_large(value, (*path, key))
            elif key == "datasets" and not path:
                rest[key] = [without_large(own, (key, k)) for k, own in enumerate(value)]
        return rest

    rest = without_large(request, ())
    if not large:
        return None
    from fitd.tables.packed import pack  # Small requests need not wait for Arrow to load.

    return pack(to_json(rest), large)
