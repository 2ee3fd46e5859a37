"""A source's Parquet files: their common columns, and their rows a batch at a time."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fitd.runtime.arrays import Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.sources.paths import Located, source_error
from fitd.tables.arrow import arrow_text, is_text
from fitd.tables.columnar import PARQUET_OPTIONS, RangeIndex, range_index, shown_fields
from fitd.tables.header import Header, column_names
from fitd.tables.options import ReadOptions

#: Enough to hide the cost of Python's calls, and little enough to stay in the cache.
_BATCH_CELLS = 2**19
#: The most cells that one task reads, unless a single row group has more.
_TASK_CELLS = 2**24
#: Smaller sources are cut this many ways too, so that several workers can share them.
_FEWEST_TASKS = 16
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    place: Located
    #: Size and time of change. A file must stay the same from one pass to the next.
    stamp: tuple[int, int]
    #: The columns that its folders' names give, as in `site=north/part-0.parquet`.
    partition: dict[str, str]
    index_column: RangeIndex | None


class Span(NamedTuple):
    """Consecutive row groups of one file."""

    file: File
    groups: range
    rows: range


class Contents(NamedTuple):
    schema: pa.Schema
    #: The names of the columns that come from folders. They stand last in the schema.
    partition: tuple[str, ...]
    spans: list[Span]

    def header(self) -> Header:
        """A column that comes from folders is used only on request."""
        names = column_names(self.schema.names)
        return Header(names, hidden=frozenset(range(len(names) - len(self.partition), len(names))))


class RowsOfFiles(Record, frozen=True):
    """Row numbers with their files."""

    parts: list[tuple[File, range | Ints]]

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.parts)

    def __getitem__(self, row: int) -> str:
        for file, rows in self.parts:
            if row < len(rows):
                return f"{rows[row] + 1} of {file.place}"
            row -= len(rows)
        raise IndexError(row)


@contextlib.contextmanager
def _opened(place: Located) -> Iterator[tuple[pq.ParquetFile, tuple[int, int]]]:
    try:
        status = os.stat(place.path)
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise source_error(f"{place} is not an ordinary file. Leave it out of the source.")
        # Without `buffer_size`, a whole row group would be read at once.
        with pa.OSFile(os.fsencode(place.path)) as stream:
            file = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False, **PARQUET_OPTIONS)
            yield file, (status.st_size, status.st_mtime_ns)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, EOFError, ValueError, KeyError, TypeError) as error:
        # Arrow's own words may hold the full path, or the data.
        if number := getattr(error, "errno", None):
            raise source_error(f"{place} cannot be read: {os.strerror(number)}.") from None
        raise source_error(
            f"{place} is damaged, cut short or not Parquet. Write it again, or use a glob that "
            "does not match it."
        ) from None


def check_options(options: ReadOptions) -> None:
    options.check()
    options.refuse("a source", "sheet", "header_row", "first_row", "last_row", "encoding")


def contents_of(places: list[Located], deadline: Deadline) -> Contents:
    """Reads each file's footer, and checks that all have the columns of the first."""
    first: tuple[Located, pa.Schema, tuple[str, ...]] | None = None
    sizes: list[tuple[File, list[int]]] = []
    for place in places:
        deadline.check()
        with _opened(place) as (file, stamp):
            about, schema = file.metadata, file.schema_arrow
            rows = [about.row_group(index).num_rows for index in range(about.num_row_groups)]
            if sum(rows) != about.num_rows or min(rows, default=0) < 0:
                raise EOFError
            index = range_index(schema, about.num_rows)
            schema = pa.schema(shown_fields(schema, index))
        folders = (folder.partition("=") for folder in Path(place.name).parts[:-1])
        pairs = ((unquote(key), unquote(value)) for key, sign, value in folders if sign)
        partition = {key: value for key, value in pairs if key not in schema.names}
        schema = pa.schema([*schema, *(pa.field(key, pa.string()) for key in partition)])
        first = first or (place, schema, tuple(partition))
        _check_alike(place, schema, *first[:2])
        sizes.append((File(place, stamp, partition, index), rows))
    assert first is not None
    most = _task_rows(sum(sum(rows) for _, rows in sizes), len(first[1]))
    spans = []
    for own, rows in sizes:
        start = 0
        for groups in runs(rows, most):
            count = sum(rows[groups.start : groups.stop])
            if count:
                spans.append(Span(own, groups, range(start, start + count)))
            start += count
    if not spans:
        raise source_error("The source's files have no rows.")
    return Contents(*first[1:], spans)


def _check_alike(place: Located, schema: pa.Schema, first: Located, wanted: pa.Schema) -> None:
    own, other = (
        {field.name: "text" if is_text(field.type) else str(field.type)[:80] for field in fields}
        for fields in (schema, wanted)
    )
    for name in other | own:
        if own.get(name) != other.get(name):
            raise source_error(
                f"The files have different schemas: column {quoted(name)} is "
                f"{other.get(name, 'absent')} in {first}, but {own.get(name, 'absent')} in "
                f"{place}. Write them alike, or fit them apart."
            )


def repeated_name(name: str) -> FitError:
    """Files are read by their columns' names."""
    return FitError(f"Two columns are named {quoted(name)}. Rename one of them.")


def _task_rows(rows: int, columns: int) -> int:
    return min(rows // _FEWEST_TASKS, _TASK_CELLS // min(max(columns, 8), 64))


def runs(sizes: Sequence[int], most: float) -> Iterator[range]:
    """Consecutive indexes whose sizes add up to no more than `most`, or else stand alone."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total + size > most and index > start:
            yield range(start, index)
            start, total = index, 0
        total += size
    if sizes:
        yield range(start, len(sizes))


def as_tasks(spans: list[Span], columns: int) -> list[list[Span]]:
    """The cut depends on the files alone, so the answer does not depend on the workers."""
    sizes = [len(span.rows) for span in spans]
    return [spans[run.start : run.stop] for run in runs(sizes, _task_rows(sum(sizes), columns))]


def batches(span: Span, names: Sequence[str]) -> Iterator[tuple[range, list[pa.ChunkedArray]]]:
    """The rows' indexes in the file, and these columns' cells."""
    place, stamp, partition, index = span.file
    unstored = {*partition, *([index.name] if index else [])}
    stored, start = [name for name in dict.fromkeys(names) if name not in unstored], span.rows[0]
    with _opened(place) as (file, stamp_now):
        if stamp_now != stamp:
            raise source_error(f"{place} changed during the fit. Fit again when it is complete.")
        size = max(_BATCH_CELLS // max(len(stored), 4), 4 * len(stored))
        for batch in file.iter_batches(size, span.groups, stored, use_threads=False):
            batch.validate(full=True)
            cells = {name: batch.column(name) for name in stored}
            for key in partition.keys() & names:
                value = None if partition[key] == _NULL_PARTITION else partition[key]
                cells[key] = pa.repeat(arrow_text(value), len(batch))
            rows = range(start, start + len(batch))
            if index and index.name in names:
                cells[index.name] = index.cells(rows)
            yield rows, [pa.chunked_array([cells[n]]) for n in names]
            start += len(batch)
        if start != span.rows.stop:
            raise EOFError


def plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one type for all files, and without the dictionary that each has of its own."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type == pa.float16():  # Arrow cannot look these up.
        return cells.cast(pa.float32())
    return cells.cast(pa.string()) if is_text(cells.type) else cells
