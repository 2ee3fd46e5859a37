"""The messages of an Arrow file, and their sizes.

pyarrow tells a compressed batch's size only by unpacking it. So it is looked up here, in the
FlatBuffers tables that Arrow's File.fbs and Message.fbs define.
"""

import struct
from collections.abc import Iterator

import pyarrow as pa


def file_messages(file: pa.Buffer) -> Iterator[pa.Message]:
    """The dictionaries and batches that a file's footer lists."""
    (length,) = struct.unpack_from("<I", file, len(file) - 10)
    footer = memoryview(file)[-10 - length : -10]
    for slot in (2, 3):  # Footer.dictionaries, Footer.recordBatches
        for offset, _, _ in _structs(footer, _child(footer, _follow(footer, 0), slot), "<qqq"):
            yield pa.ipc.read_message(file[offset:])


def unpacked_size(message: pa.Message) -> int:
    """The bytes of its buffers, once they are decompressed."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    about, body = memoryview(message.metadata), message.body or b""
    batch = _child(about, _follow(about, 0), 2)  # Message.header
    if message.type == "dictionary":
        batch = _child(about, batch, 1)  # DictionaryBatch.data
    buffers = _structs(about, _child(about, batch, 2), "<qq")  # RecordBatch.buffers
    if not _child(about, batch, 3):  # RecordBatch.compression
        return sum(max(length, 0) for _, length in buffers)
    # A compressed buffer begins with its full length.
    return sum(max(*struct.unpack_from("<q", body, at), length) for at, length in buffers if length)


def _follow(data: memoryview, position: int) -> int:
    return position + struct.unpack_from("<I", data, position)[0]


def _child(data: memoryview, table: int, slot: int) -> int:
    """Where a table's field points to, or 0 if it is absent."""
    slots = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * slot >= struct.unpack_from("<H", data, slots)[0]:
        return 0
    (offset,) = struct.unpack_from("<H", data, slots + 4 + 2 * slot)
    return _follow(data, table + offset) if offset else 0


def _structs(data: memoryview, vector: int, layout: str) -> Iterator[tuple[int, ...]]:
    count = struct.unpack_from("<I", data, vector)[0] if vector else 0
    return struct.iter_unpack(layout, data[vector + 4 :][: count * struct.calcsize(layout)])
