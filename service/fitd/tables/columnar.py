"""Parquet and Arrow files, whose columns have types."""

import struct
from collections.abc import Iterator

import pyarrow as pa

from fitd.errors import MalformedError
from fitd.tables.choice import column_names
from fitd.tables.columns import is_text
from fitd.tables.limits import FileLimits
from fitd.tables.table import Table

_DAMAGE = (pa.ArrowException, OSError, EOFError, ValueError, struct.error, KeyError, TypeError)


def read_parquet(data: bytes | memoryview, limits: FileLimits) -> Table:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        about, schema = file.metadata, file.schema_arrow
        limits.check_shape(about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        limits.check_shape(sum(chunk.num_values for chunk in chunks), 1)
        limits.check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks))
        # Repeated text stays a dictionary, and what can be no column of a fit stays unread.
        texts = [field.name for field in schema if is_text(field.type)]
        flat = [field.name for field in schema if _is_flat(field.type)]
        file = pq.ParquetFile(pa.BufferReader(data), metadata=about, read_dictionary=texts)
        return _table(file.read(list(dict.fromkeys(flat))))
    except _DAMAGE:
        raise MalformedError("The Parquet file is damaged or cut short. Write it again.") from None


def read_arrow(data: bytes | memoryview, limits: FileLimits) -> Table:
    """Either of Arrow's formats: the file (Feather) or the stream."""
    buffer = pa.py_buffer(data)
    is_file = data[:6] == b"ARROW1"
    try:
        messages = _file_messages(buffer) if is_file else pa.ipc.MessageReader.open_stream(buffer)
        size = 0
        for message in messages:
            size += _unpacked_size(message)
            limits.check_bytes(size)
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all()
        limits.check_shape(table.num_rows, table.num_columns)
        return _table(table.select([i for i, f in enumerate(table.schema) if _is_flat(f.type)]))
    except _DAMAGE:
        raise MalformedError("The Arrow file is damaged or cut short. Write it again.") from None


def _is_flat(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and "binary" not in str(kind)


def _table(table: pa.Table) -> Table:
    table.validate(full=True)
    table = table.select(column_order(table.schema))
    return Table(column_names(table.column_names), table.columns, range(1, len(table) + 1))


def column_order(schema: pa.Schema) -> list[int]:
    """pandas stores a frame's index last, where it would be taken for y. It belongs first."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = schema.names
    return sorted(range(len(names)), key=lambda position: names[position] not in index)


# pyarrow tells a compressed batch's size only by unpacking it. So these functions look it up in
# the FlatBuffers tables that Arrow's File.fbs and Message.fbs define.


def _file_messages(file: pa.Buffer) -> Iterator[pa.Message]:
    (length,) = struct.unpack_from("<I", file, len(file) - 10)
    footer = memoryview(file)[-10 - length : -10]
    for slot in (2, 3):  # Footer.dictionaries, Footer.recordBatches
        for offset, _, _ in _structs(footer, _child(footer, _follow(footer, 0), slot), "<qqq"):
            yield pa.ipc.read_message(file[offset:])


def _unpacked_size(message: pa.Message) -> int:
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
