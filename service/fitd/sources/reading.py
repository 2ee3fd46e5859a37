"""The columns that a fit uses, read from a source by the rules for an uploaded file."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitd.formula.syntax import TypedFormula
from fitd.runtime.arrays import Ints
from fitd.runtime.budget import Budget
from fitd.sources.parquet import Contents, File, RowsOfFiles, Span, batches, plain, repeated_name
from fitd.tables.arrow import arrow_flags, as_numpy, is_text
from fitd.tables.choice import Choice, Wanted, choose
from fitd.tables.columnar import is_flat, wrong_type
from fitd.tables.columns import Column, Kind, kind_of, read_column
from fitd.tables.header import Header, Pick, column_names
from fitd.tables.labels import JOINER, combined
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

#: A column of text that is empty at the start of so many spans is taken to hold no numbers.
_SPANS_FOR_KIND = 8


class FileRows(NamedTuple):
    """Some rows of one file."""

    file: File
    rows: range | Ints
    cells: list[pa.ChunkedArray]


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
    """The columns to read for one y, and how they become a table."""

    #: The columns of numbers and dates, as the files spell them.
    names: list[str]
    kinds: list[Kind]
    #: The columns that name groups. They are read as one, which stands after the others.
    labels: list[str]
    #: Its positions are among the columns that are read. It is for one fit to each group.
    choice: Choice
    options: ReadOptions
    most_groups: int
    #: If given, only the rows whose `group_by` cell is one of these are read.
    groups: pa.Array | None = None
    #: If given, it has those rows ready, and the files are not read.
    spilled: Callable[[Span], Iterator[FileRows]] | None = None
    #: False once a pass has found no code such as −9999.
    may_hold_codes: bool = True

    @property
    def width(self) -> int:
        """How many cells a row of the files becomes."""
        replicates = len(self.choice.y) - 1
        return len(self.names) + len(self.labels) + replicates * len(self.choice.x)

    def group_cells(self, labels: list[pa.ChunkedArray]) -> pa.ChunkedArray:
        return plain(combined(labels, self.labels, self.options, self.most_groups))

    def parts(self, span: Span) -> Iterator[FileRows]:
        if self.spilled:
            yield from self.spilled(span)
            return
        for rows, cells in batches(span, [*self.names, *self.labels]):
            if self.labels:
                cells[len(self.names) :] = [self.group_cells(cells[len(self.names) :])]
            if self.groups is None:
                yield FileRows(span.file, rows, cells)
                continue
            import pyarrow.compute as pc

            chosen = as_numpy(pc.is_in(cells[-1], self.groups)) > 0
            flags = arrow_flags(chosen)
            kept = [plain(column).filter(flags) for column in cells]
            yield FileRows(span.file, rows.start + np.flatnonzero(chosen), kept)

    def table(self, parts: list[FileRows]) -> Table:
        cells = [
            pa.chunked_array([chunk for own in pieces for chunk in own.chunks], pieces[0].type)
            for pieces in zip(*(part.cells for part in parts), strict=True)
        ]
        rows = RowsOfFiles([(part.file, part.rows) for part in parts])
        header = Header(column_names([*self.names, *(pick.name for pick in self.choice.group_by)]))
        return _Batch(
            header, cells, rows, self.options, may_hold_codes=self.may_hold_codes, kinds=self.kinds
        )


class ReadingPlan(NamedTuple):
    choice: Choice
    #: The reply's `columns`.
    columns: dict[str, object]
    #: One for each of `choice.series()`.
    readings: list[Reading]


def plan_readings(
    contents: Contents,
    wanted: Wanted,
    options: ReadOptions,
    formula: TypedFormula | None,
    budget: Budget,
) -> ReadingPlan:
    schema, repeats = contents.schema, Counter(contents.schema.names)
    header = contents.header()

    @functools.cache
    def kind(position: int) -> Kind:
        field = schema.field(position)
        if repeats[field.name] > 1:
            raise repeated_name(field.name)
        if not is_text(field.type):
            return kind_of(field.type)
        # Text may hold numbers or dates. Its first cells that are not empty show which.
        for span in contents.spans[:_SPANS_FOR_KIND]:
            _, (cells,) = next(batches(span, [field.name]))
            column = read_column(cells, header.names[position], options, budget.deadline)
            if column.kind != "text" or (column.stray is not None and column.stray.any()):
                return column.kind
        return "text"

    def reading(choice: Choice) -> Reading:
        numbers = list(dict.fromkeys([*choice.x, *choice.readings()]))
        moved = {pick: Pick(index, pick.name) for index, pick in enumerate(numbers)}
        for pick in (*numbers, *choice.group_by):
            own, is_label = schema.field(pick.position).type, pick not in moved
            if (kind(pick.position) == "text" and not is_label) or not is_flat(own):
                raise wrong_type(pick.name, own, "labels" if is_label else "numbers")
        key = Pick(len(numbers), JOINER.join(pick.name for pick in choice.group_by))
        among_read = Choice(
            [moved[pick] for pick in choice.x],
            [moved[pick] for pick in choice.y],
            {role: [moved[pick] for pick in picks] for role, picks in choice.roles.items()},
            [key] if choice.group_by else [],
            for_all_rows=choice.for_all_rows,
        )
        return Reading(
            [schema.field(pick.position).name for pick in numbers],
            [kind(pick.position) for pick in numbers],
            [schema.field(pick.position).name for pick in choice.group_by],
            among_read,
            options,
            budget.limits.max_datasets,
        )

    choice = choose(header, kind, wanted, formula)
    return ReadingPlan(choice, choice.describe(header), [*map(reading, choice.series())])
