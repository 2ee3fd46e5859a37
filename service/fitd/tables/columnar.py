"""Parquet and Arrow files, whose columns have types."""

import struct
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fitd.runtime.errors import FitError, MalformedError, quoted
from fitd.runtime.wording import form_field
from fitd.tables.arrow import is_text
from fitd.tables.arrow_messages import file_messages, unpacked_size
from fitd.tables.columns import kind_of
from fitd.tables.header import Header, column_names
from fitd.tables.limits import FileLimits
from fitd.tables.options import ReadOptions
from fitd.tables.packed import REQUEST_KEY, PackedRequest, unpack
from fitd.tables.parquet_pages import pages
from fitd.tables.table import Table

#: How every Parquet file is opened. In nanoseconds, Spark's INT96 dates wrap round before 1677.
PARQUET_OPTIONS = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}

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


def read_parquet(data: memoryview, limits: FileLimits, options: ReadOptions) -> Table:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data), **PARQUET_OPTIONS)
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
        flat = [field.name for field in schema if is_flat(field.type)]
        file = pq.ParquetFile(
            pa.BufferReader(data), metadata=about, read_dictionary=texts, **PARQUET_OPTIONS
        )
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
        return _table(table, schema, limits, options)
    except _DAMAGE:
        raise MalformedError("The Parquet file is damaged or cut short. Write it again.") from None


def read_arrow(data: memoryview, limits: FileLimits, options: ReadOptions) -> Table | PackedRequest:
    """Either of Arrow's formats: the file (Feather) or the stream."""
    buffer = pa.py_buffer(data)
    is_file = bytes(data[:6]) == b"ARROW1"
    try:
        messages = file_messages(buffer) if is_file else pa.ipc.MessageReader.open_stream(buffer)
        size = 0
        for message in messages:
            size += unpacked_size(message)
            limits.check_bytes(size)
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all()
        limits.check_shape(table.num_rows, table.num_columns)
        if REQUEST_KEY in (table.schema.metadata or {}):
            options.refuse("a JSON request", *options.__struct_fields__)
            return unpack(table, limits)
        return _table(table, table.schema, limits, options)
    except _DAMAGE:
        raise MalformedError("The Arrow file is damaged or cut short. Write it again.") from None


def is_flat(kind: pa.DataType) -> bool:
    """Whether a column of this type can be numbers, dates or labels."""
    if pa.types.is_dictionary(kind):
        return is_flat(kind.value_type)
    # Arrow cannot print a decimal with a larger scale.
    is_sound = abs(getattr(kind, "scale", 0)) <= 38
    return is_sound and (pa.types.is_null(kind) or is_text(kind) or kind_of(kind) != "text")


def wrong_type(name: str, kind: pa.DataType, wanted: str = "numbers or labels") -> FitError:
    return FitError(
        f"Column {quoted(name)} holds {str(kind)[:80]} values. Choose a column of {wanted}."
    )


def _table(read: pa.Table, schema: pa.Schema, limits: FileLimits, options: ReadOptions) -> Table:
    """`read` has at least the flat columns of `schema`. The others only keep their numbers."""
    if not len(read) or not any(is_flat(field.type) for field in schema):
        raise FitError("The file has no rows of numbers, dates or text.")
    by_name = defaultdict(list)
    for name, column in zip(read.column_names, read.columns, strict=True):
        if is_flat(column.type):
            column.validate(full=True)
            by_name[name].append(column)
    if index := range_index(schema, len(read)):
        by_name[index.name].append(pa.chunked_array([index.cells(range(len(read)))]))

    rows = range(len(read))[(options.first_row or 1) - 1 : options.last_row]
    if not rows:
        raise FitError(
            f"The file has {len(read):,} rows, so {form_field('first_row')} is past its end.",
            "/first_row",
        )
    fields, unread = shown_fields(schema, index), pa.chunked_array([pa.nulls(len(read))])
    cells = [by_name[field.name].pop(0) if is_flat(field.type) else unread for field in fields]
    faults = {
        position: wrong_type(field.name, field.type)
        for position, field in enumerate(fields)
        if not is_flat(field.type)
    }
    return Table(
        Header(column_names([field.name for field in fields])),
        [column[rows.start : rows.stop] for column in cells],
        range(rows.start + 1, rows.stop + 1),
        options,
        limits.deadline,
        faults=faults,
    )


class RangeIndex(NamedTuple):
    """A frame's named index of evenly spaced integers, which pandas stores only as metadata."""

    name: str
    values: range

    def cells(self, rows: range) -> pa.Array:
        own = self.values[rows.start : rows.stop]
        numbers = own.start + own.step * np.arange(len(own), dtype=np.int64)
        return pa.Array.from_buffers(pa.int64(), len(own), [None, pa.py_buffer(numbers)])


def range_index(schema: pa.Schema, row_count: int) -> RangeIndex | None:
    for index in _pandas_indexes(schema):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            values = range(index["start"], index["stop"], index["step"])
            # The metadata outlive a filter of the rows, and are then no longer true.
            if len(values) == row_count:
                return RangeIndex(str(index["name"]), values)
    return None


def shown_fields(schema: pa.Schema, index: RangeIndex | None) -> list[pa.Field]:
    """pandas stores a frame's index last, where it would be taken for y. It belongs first."""
    stored = _pandas_indexes(schema)
    fields = sorted(schema, key=lambda field: field.name not in stored)
    return [pa.field(index.name, pa.int64()), *fields] if index else fields


def _pandas_indexes(schema: pa.Schema) -> list[Any]:
    about = schema.pandas_metadata
    return about.get("index_columns", []) if isinstance(about, dict) else []
