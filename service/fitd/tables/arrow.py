"""Arrow's arrays as NumPy's, and back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fitd.runtime.arrays import Flags, Floats, Ints

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DOUBLE = pa.float64()
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in _TEXTS


def as_numpy(cells: pa.Array | pa.ChunkedArray) -> Floats:
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return np.concatenate([np.empty(0), *(floats_of(chunk) for chunk in chunks if len(chunk))])


def floats_of(cells: pa.Array) -> Floats:
    """Numbers, or times as seconds, with NaN for null. Plain doubles are not copied."""
    return _doubles(cells) if cells.type == _DOUBLE else _converted(cells)


def _converted(cells: pa.Array) -> Floats:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    if unit := getattr(cells.type, "unit", None):
        return (
            floats_of(cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()))
            / _TICKS_PER_SECOND[unit]
        )
    if pa.types.is_decimal(cells.type):
        # Arrow's direct cast is not correctly rounded.
        cells = cells.cast(pa.string())
    return _doubles(cells.cast(_DOUBLE, safe=False))


def _doubles(cells: pa.Array) -> Floats:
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


def matching(texts: pa.Array | pa.ChunkedArray, pattern: str) -> Flags:
    """The texts that the pattern matches in full."""
    import pyarrow.compute as pc

    return as_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$")) > 0


# `pa.array` and `pa.scalar` import pandas if it is installed, so these build from buffers.


def arrow_texts(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode(errors="replace") for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    valid = _bits(np.array([text is not None for text in texts], bool))
    buffers = [valid, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def arrow_text(text: str | None) -> pa.Scalar:
    return arrow_texts([text]).cast(pa.string())[0]


def arrow_floats(numbers: Sequence[float | None]) -> pa.Array:
    values = np.array(numbers, np.float64)
    buffers = [_bits(~np.isnan(values)), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.float64(), len(values), buffers)


def arrow_indexes(indexes: Ints) -> pa.Array:
    """Null where an index is −1."""
    buffers = [_bits(indexes >= 0), pa.py_buffer(indexes.astype(np.int64))]
    return pa.Array.from_buffers(pa.int64(), len(indexes), buffers)


def arrow_flags(flags: Flags) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, _bits(flags)])


def _bits(flags: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
