"""A table's columns as JSON, for callers who want to see or choose among them."""

import contextlib
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from fitd.fitting.results import described
from fitd.runtime.errors import FitError
from fitd.tables.choice import Kind, Pick, Wanted, choose
from fitd.tables.columns import distinct
from fitd.tables.datasets import label, stray_error
from fitd.tables.table import Table

# A file may hold a long text once and use it in every row.
_LONGEST_TEXT = 100


@described
class TableColumn(TypedDict):
    """One column of a table."""

    name: str
    """Its heading."""
    kind: Kind
    """What most of its cells hold."""
    values: NotRequired[list[float | str | None]]
    """Its cells: dates in ISO 8601, text cut at 100 characters, and null where one is missing."""
    error: NotRequired[str]
    """In place of `values`: why a column of numbers or dates cannot be read."""


@described
class TableReply(TypedDict):
    """A table."""

    rows: int
    """How many rows of data it has."""
    columns: list[TableColumn]
    """In the file's order."""
    x: list[str]
    """The columns that a fit takes as x by default."""
    y: str | None
    """The column that a fit takes as y by default."""


def list_table(table: Table) -> TableReply:
    columns = [_column(table, Pick(*item)) for item in enumerate(table.names)]
    reply = TableReply(rows=len(table.rows), columns=columns, x=[], y=None)
    with contextlib.suppress(FitError):
        choice = choose(table.names, table.kind, Wanted())
        reply["x"], reply["y"] = [pick.name for pick in choice.x], choice.y.name
    return reply


def _column(table: Table, pick: Pick) -> TableColumn:
    column = table.column(pick.position)
    listed = TableColumn(name=pick.name, kind=column.kind)
    values: Any = column.values()
    if column.kind == "text":
        cells, codes = distinct(table.cells[pick.position])
        texts = [label(cell)[:_LONGEST_TEXT] or None for cell in cells]
        values = np.array([*texts, None], object)[codes].tolist()
    elif error := stray_error(table, pick):
        return listed | {"error": error.detail}
    elif np.isinf(values).any():
        place = table.place(int(np.isinf(values).argmax()), pick.name)
        return listed | {"error": f"{place} is infinite. Correct it, or write NA."}
    elif column.kind == "date":
        unit = "us" if np.nansum(values % 1) else "s" if np.nansum(values % 86_400) else "D"
        moments = np.round(values * 1e6).astype("datetime64[us]").astype(f"datetime64[{unit}]")
        values = [None if text == "NaT" else text for text in moments.astype(str).tolist()]
    return listed | {"values": values}
