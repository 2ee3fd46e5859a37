"""The pages of a Parquet file, as parquet.thrift defines them.

A footer can understate what its pages unpack to. pyarrow does not show the pages' own headers, and
it aborts the process when it is asked about a column whose metadata are damaged.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fitd.tables.limits import FileLimits

# The types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = *range(1, 10), 12
_SIZES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}
#: The encodings DELTA_LENGTH_BYTE_ARRAY and DELTA_BYTE_ARRAY.
_DELTA_TEXT = {6, 7}


class Page(NamedTuple):
    #: Its column's index among the leaves of the schema.
    column: int
    unpacked_size: int
    is_delta_text: bool


def pages(data: memoryview, limits: FileLimits) -> Iterator[Page]:
    footer = _Reader(data, len(data) - 8 - int.from_bytes(data[-8:-4], "little"), limits)
    for group in footer.value(_STRUCT)[4, _LIST]:  # FileMetaData.row_groups
        for column, chunk in enumerate(group[1, _LIST]):  # RowGroup.columns
            about = chunk[3, _STRUCT]  # ColumnChunk.meta_data
            count, size, start, dictionary = (about.get((n, _I64), 0) for n in (5, 7, 9, 11))
            at = start = dictionary if 0 < dictionary < start else start
            while count and at < start + size:
                reader = _Reader(data, at, limits)
                header = reader.value(_STRUCT)
                first, second = header.get((5, _STRUCT), {}), header.get((8, _STRUCT), {})
                encodings = {first.get((2, _I32)), second.get((4, _I32))}  # In either version.
                yield Page(column, abs(header[2, _I32]), bool(encodings & _DELTA_TEXT))
                at = reader.position + abs(header[3, _I32])


@dataclass(slots=True)
class _Reader:
    data: memoryview
    position: int
    limits: FileLimits
    #: About the bytes that the values read so far take in Python.
    held: int = 0

    def value(self, kind: int) -> Any:
        """A struct is a dictionary by field number and type. Bytes and text are passed over."""
        self.held += 100
        self.limits.check_bytes(self.held)
        if kind in (_I16, _I32, _I64):
            zigzag = self._varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if kind == _LIST:
            count, kind = divmod(self._byte(), 16)
            count = self._varint() if count == 15 else count
            # In a list, a boolean takes a byte.
            return [self.value(max(kind, _BYTE)) for _ in range(count)]
        if kind != _STRUCT:
            size = self._varint() if kind == _BINARY else _SIZES[kind]
            self.position += size
            if self.position > len(self.data):
                raise EOFError
            return None
        fields, number = {}, 0
        while tag := self._byte():
            step, kind = divmod(tag, 16)
            number = number + step if step else self.value(_I16)
            fields[number, kind] = self.value(kind)
        return fields

    def _byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self._byte()) & 127) << shift
            if byte < 128:
                return number
        raise ValueError(number)
