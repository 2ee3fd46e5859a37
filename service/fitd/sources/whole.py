"""All of a source as one table in memory, for work that needs every row at once."""

from collections import Counter

import pyarrow as pa

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError
from fitd.sources.parquet import (
    RowsOfFiles,
    batches,
    check_options,
    contents_of,
    plain,
    repeated_name,
)
from fitd.sources.paths import find_files, source_error
from fitd.tables.columnar import is_flat, wrong_type
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

#: A source may be of any size. This many values take about 2 GiB to fit and to draw.
MOST_VALUES = 50_000_000


def read_source(source: str, options: ReadOptions) -> Table:
    """A column that can be no part of a fit stays unread, and only keeps its number."""
    check_options(options)
    contents = contents_of(find_files(source, None, Deadline()), Deadline())
    schema, repeats = contents.schema, Counter(contents.schema.names)
    rows = RowsOfFiles([(span.file, span.rows) for span in contents.spans])
    if len(rows) * len(schema) > MOST_VALUES:
        raise source_error(
            f"A picture needs the rows in memory, and {len(rows):,} rows of {len(schema):,} "
            f"columns are over {MOST_VALUES:,} values. Draw fewer files, or leave out the picture."
        )
    faults: dict[int, FitError] = {}
    for position, field in enumerate(schema):
        if repeats[field.name] > 1:
            faults[position] = repeated_name(field.name)
        elif not is_flat(field.type):
            faults[position] = wrong_type(field.name, field.type)
    chunks: dict[str, list[pa.Array]] = {
        name: [] for position, name in enumerate(schema.names) if position not in faults
    }
    for span in contents.spans:
        for _, columns in batches(span, [*chunks]):
            for own, column in zip(chunks.values(), columns, strict=True):
                own += plain(column).chunks
    unread = [pa.nulls(len(rows))]
    cells = [pa.chunked_array(chunks.get(name, unread)) for name in schema.names]
    return Table(contents.header(), cells, rows, options, faults=faults)
