"""The columns that a fit uses, read from a source by the rules for an uploaded file."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fitd.runtime.arrays import Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.sources.parquet import Contents, File, Span, batches
from fitd.tables.choice import Choice, Kind, Pick, Wanted, choose, column_names
from fitd.tables.columns import Column, arrow_flags, as_numpy, is_text, kind_of, read_column
from fitd.tables.table import Table


class Part(NamedTuple):
    """Some rows of one file."""

    file: File
    rows: range | Ints
    cells: list[pa.ChunkedArray]


class _RowNames(Record, frozen=True):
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


class _Batch(Table, frozen=True):
    """Rows whose columns are of the whole source's kinds, even where these few cells are empty."""

    kinds: Sequence[Kind] = ()

    def column(self, index: int) -> Column:
        column, kind = super().column(index), self.kinds[index]
        if column.kind == kind:
            return column
        stray = np.zeros(len(self.rows), bool) if column.stray is None else column.stray
        if column.kind != "text":
            stray = stray | ~np.isnan(column.values())
        return column._replace(kind=kind, stray=stray)


class Reading(NamedTuple):
    #: The columns to read, as the files spell them. The choice's positions are among these.
    names: list[str]
    kinds: list[Kind]
    choice: Choice
    #: If given, only the rows whose `group_by` cell is one of these are read.
    groups: pa.Array | None = None
    #: If given, it has those rows ready, and the files are not read.
    spilled: Callable[[Span], Iterator[Part]] | None = None

    def parts(self, span: Span) -> Iterator[Part]:
        if self.spilled:
            yield from self.spilled(span)
            return
        for rows, cells in batches(span, self.names):
            if self.groups is None:
                yield Part(span.file, rows, cells)
                continue
            import pyarrow.compute as pc

            cells[-1] = plain(cells[-1])
            chosen = as_numpy(pc.is_in(cells[-1], self.groups)) > 0
            flags = arrow_flags(chosen)
            kept = [plain(column).filter(flags) for column in cells]
            yield Part(span.file, rows.start + np.flatnonzero(chosen), kept)

    def table(self, parts: list[Part]) -> Table:
        cells = [
            pa.chunked_array([chunk for own in pieces for chunk in own.chunks], pieces[0].type)
            for pieces in zip(*(part.cells for part in parts), strict=True)
        ]
        rows = _RowNames([(part.file, part.rows) for part in parts])
        return _Batch(column_names(self.names), cells, rows, kinds=self.kinds)


def plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one type for all files, and without the dictionary that each has of its own."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type == pa.float16():  # Arrow cannot look these up.
        return cells.cast(pa.float32())
    return cells.cast(pa.string()) if is_text(cells.type) else cells


def plan_reading(
    contents: Contents, wanted: Wanted, formula_names: Sequence[str], deadline: Deadline
) -> Reading:
    schema, repeats = contents.schema, Counter(contents.schema.names)
    header = column_names(schema.names)

    def kind(position: int) -> Kind:
        field = schema.field(position)
        if repeats[field.name] > 1:
            raise FitError(f"Two columns are named {quoted(field.name)}. Rename one of them.")
        if not is_text(field.type):
            return kind_of(field.type)
        # Text may hold numbers or dates. Its first cells that are not empty show which.
        for span in contents.spans[:8]:
            _, (cells,) = next(batches(span, [field.name]))
            column = read_column(cells, header[position], deadline)
            if column.kind != "text" or (column.stray is not None and column.stray.any()):
                return column.kind
        return "text"

    def default_kind(position: int) -> Kind:
        return "text" if schema.names[position] in contents.partition else kind(position)

    choice = choose(header, default_kind, wanted, formula_names)
    names, kinds = list[str](), list[Kind]()

    def use(pick: Pick | None, as_label: bool = False) -> Any:
        if pick is None:
            return None
        field, own = schema.field(pick.position), kind(pick.position)
        if pa.types.is_nested(field.type) or (own == "text" and not as_label):
            raise FitError(
                f"Column {quoted(pick.name)} holds {str(field.type)[:80]} values. Choose a column "
                f"of {'labels' if as_label else 'numbers'}."
            )
        names.append(field.name)
        kinds.append(own)
        return Pick(len(names) - 1, pick.name)

    x = [use(pick) for pick in choice.x]
    others = use(choice.y), use(choice.weights), use(choice.sigma), use(choice.group_by, True)
    return Reading(names, kinds, Choice(x, *others))
