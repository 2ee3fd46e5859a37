"""Parquet and Arrow files, whose columns have types."""

import struct
from collections.abc import Iterator

import pyarrow as pa

from fitd.runtime.errors import FitError, MalformedError
from fitd.tables.choice import column_names
from fitd.tables.columns import is_text, kind_of
from fitd.tables.limits import FileLimits
from fitd.tables.packed import REQUEST_KEY, PackedRequest, unpack
from fitd.tables.parquet_pages import pages
from fitd.tables.table import Table

_DAMAGE = (
    pa.ArrowException,
    OSError,
    EOFError,
    ValueError,
    struct.error,
    LookupError,
    TypeError,
    OverflowError,
    RecursionError,
)


def read_parquet(data: memoryview, limits: FileLimits) -> Table:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        about, schema = file.metadata, file.schema_arrow
        # Never call a row group's `column`: if that is damaged, pyarrow aborts the process.
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        limits.check_shape(sum(abs(group.num_rows) for group in groups), about.num_columns)
        size, longest = 0, dict[str, int]()
        for page in pages(data, limits):
            limits.check_bytes(size := size + page.unpacked_size)
            if page.is_delta_text:
                name = about.schema.column(page.column).path
                longest[name] = max(longest.get(name, 0), page.unpacked_size)
        # Repeated text stays a dictionary, and what can be no column of a fit stays unread.
        texts = [
            field.name for field in schema if is_text(field.type) and field.name not in longest
        ]
        flat = [field.name for field in schema if _is_flat(field.type)]
        file = pq.ParquetFile(pa.BufferReader(data), metadata=about, read_dictionary=texts)
        # Arrow cannot keep delta text as a dictionary, and each cell may be as long as its page.
        rows = int(min(1 << 20, 1 + limits.max_bytes / (1 + sum(longest.values()))))
        batches, size = [], 0
        for batch in file.iter_batches(rows, columns=list(dict.fromkeys(flat))):
            size += sum(batch.column(name).nbytes for name in longest if name in flat)
            limits.check_bytes(size)
            batches.append(batch)
        table = pa.Table.from_batches(batches) if batches else schema.empty_table()
        if len(table) != about.num_rows:
            raise EOFError
        return _table(table, limits)
    except _DAMAGE:
        raise MalformedError("The Parquet file is damaged or cut short. Write it again.") from None


def read_arrow(data: memoryview, limits: FileLimits) -> Table | PackedRequest:
    """Either of Arrow's formats: the file (Feather) or the stream."""
    buffer = pa.py_buffer(data)
    is_file = bytes(data[:6]) == b"ARROW1"
    try:
        messages = _file_messages(buffer) if is_file else pa.ipc.MessageReader.open_stream(buffer)
        size = 0
        for message in messages:
            size += _unpacked_size(message)
            limits.check_bytes(size)
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all()
        limits.check_shape(table.num_rows, table.num_columns)
        if REQUEST_KEY in (table.schema.metadata or {}):
            return unpack(table, limits)
        return _table(
            table.select([i for i, f in enumerate(table.schema) if _is_flat(f.type)]), limits
        )
    except _DAMAGE:
        raise MalformedError("The Arrow file is damaged or cut short. Write it again.") from None


def _is_flat(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_flat(kind.value_type)
    labels = pa.types.is_boolean(kind) or pa.types.is_time(kind) or pa.types.is_null(kind)
    # Arrow cannot print a decimal with a larger scale.
    is_sound = abs(getattr(kind, "scale", 0)) <= 38
    return is_sound and (labels or is_text(kind) or kind_of(kind) != "text")


def _table(table: pa.Table, limits: FileLimits) -> Table:
    table.validate(full=True)
    if not len(table) or not table.num_columns:
        raise FitError("The file has no rows of numbers, dates or text.")
    table = table.select(column_order(table.schema))
    names, rows = column_names(table.column_names), range(1, len(table) + 1)
    return Table(names, table.columns, rows, deadline=limits.deadline)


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
