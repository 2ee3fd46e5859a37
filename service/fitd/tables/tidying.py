"""The table in the cells of a text file or a worksheet, which are laid out for people."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fitd.runtime.arrays import Flags, Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.wording import form_field
from fitd.tables.arrow import arrow_flags, arrow_text, as_numpy, is_text
from fitd.tables.header import Header, column_names
from fitd.tables.layout import no_rows
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import DATE, PADDING, Mark
from fitd.tables.table import Table

_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|合计|合計):?")
#: Such a label counts among this many last rows, if no other of the last `_TAIL_ROWS` has it too.
_SUMMARY_ROWS, _TAIL_ROWS = 4, 20


def tidy_table(
    names: Sequence[str] | None,
    cells: list[pa.ChunkedArray],
    first_row: int,
    options: ReadOptions,
    deadline: Deadline,
    mark: Mark | None,
    hidden: frozenset[int] = frozenset(),
) -> Table:
    """Empty rows are left out. Empty columns keep their numbers, as they do in a spreadsheet."""
    cells, rows = _without_empty_rows(cells, first_row)
    if not len(rows):
        raise no_rows()
    if options.last_row is None:
        _refuse_summary(cells, rows)
    for day, time in enumerate(range(1, len(cells))):
        if (moments := _with_time_of_day(cells[day], cells[time])) is not None:
            cells[day], hidden = moments, hidden | {time}

    headings = [*(names or ()), *[""] * len(cells)]
    filled = [i for i, column in enumerate(cells) if headings[i] or column.null_count < len(column)]
    width = filled[-1] + 1
    header = Header(column_names(headings[:width]), hidden, frozenset(range(width)) - {*filled})
    table = Table(header, cells[:width], rows, options, deadline, mark)
    if names is not None:
        return table
    numbered = [f"column{index + 1}" for index in range(width)]
    table = table._replace(header=header._replace(names=numbered))
    own = {position: name for name, position in default_names(table).items()}
    named = [own.get(position, name) for position, name in enumerate(numbered)]
    return table._replace(header=header._replace(names=named))


def default_names(table: Table) -> dict[str, int]:
    """Names as in a JSON request, with their positions: `x` and `y`, or `x1`, `x2`, … and `y`."""
    shown = (i for i in range(len(table.cells)) if i not in table.header.hidden)
    used = [index for index in shown if table.kind(index) != "text"]
    names = ["x"] if len(used) == 2 else [f"x{number}" for number in range(1, len(used))]
    return dict(zip([*names, "y"], used, strict=False))


def _without_empty_rows(
    cells: list[pa.ChunkedArray], first_row: int
) -> tuple[list[pa.ChunkedArray], range | Ints]:
    rows = range(first_row, first_row + len(cells[0]))
    if not all(column.null_count or is_text(column.type) for column in cells):
        return [*cells], rows
    filled = np.zeros(len(rows), bool)
    for column in cells:
        filled |= _filled(column)
        if filled.all():
            return [*cells], rows
    flags = arrow_flags(filled)
    return [column.filter(flags) for column in cells], first_row + np.flatnonzero(filled)


def _filled(column: pa.ChunkedArray) -> Flags:
    import pyarrow.compute as pc

    if is_text(column.type):
        return as_numpy(pc.match_substring_regex(column, f"[^{PADDING}]")) > 0
    return as_numpy(column.is_valid()) > 0


def _with_time_of_day(days: pa.ChunkedArray, times: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Loggers write the date and the time in two columns, and the date alone would mislead."""
    if not (is_text(days.type) and is_text(times.type)):
        return None
    day, time = (next(filter(None, part[:50].to_pylist()), "").strip() for part in (days, times))
    if ":" not in time or not re.fullmatch(DATE, f"{day} {time}"):
        return None
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(days, times, arrow_text(" "))


def _refuse_summary(cells: list[pa.ChunkedArray], rows: range | Ints) -> None:
    """A row of totals would pass for a reading, since its label is in a column that is not used."""
    for column in filter(lambda column: is_text(column.type), cells):
        last = column[max(len(rows) - _TAIL_ROWS, 0) :]
        tail = [(cell or "").strip() for cell in last.to_pylist()]
        for back, cell in reversed([*enumerate(reversed(tail[-_SUMMARY_ROWS:]), 1)]):
            if _SUMMARY.fullmatch(cell) and tail.count(cell) == 1:
                raise FitError(
                    f"Row {rows[-back]} is labelled {quoted(cell)}, so it seems to sum up the "
                    f"others. Give {form_field('last_row', rows[-back] - 1)} to leave it out, or "
                    f"{form_field('last_row', rows[-1])} if it is a reading."
                )
