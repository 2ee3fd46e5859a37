"""A table's own columns, with what its fits say of each row beside them."""

import math
from typing import Any

from fitd.data.dataset import Dataset
from fitd.jobs.tables import Job, refuse_extras
from fitd.runtime.budget import Budget
from fitd.tables.choice import Choice
from fitd.tables.datasets import Places
from fitd.tables.listing import whole_columns
from fitd.tables.table import Table

_ADDED = ("fitted", "residual", "outlier")


def fitted_rows(
    table: Table, choice: Choice, job: Job, budget: Budget
) -> list[tuple[str, list[Any]]]:
    """Each column's heading and cells. A row that no fit counted has `None` in those added."""
    refuse_extras(job.spec)
    per_row = frozenset({"fitted", "residuals", "diagnostics"})
    reply = job._replace(spec=job.spec._replace(include=per_row)).run(budget)
    if isinstance(job.data, Dataset):
        fits = [(job.data, reply)]
    else:
        members = zip(job.data, reply["results"], strict=True)
        fits = [
            (data, own["fit"])
            for (_, data), own in members
            if isinstance(data, Dataset) and "fit" in own
        ]

    added = {y: {name: [None] * len(table.rows) for name in _ADDED} for y in choice.y}
    for data, fit in fits:
        assert isinstance(data.place, Places)
        found = (fit["fitted"].tolist(), fit["residuals"].tolist(), fit["diagnostics"]["outlier"])
        for reading, cells in enumerate(zip(*found, strict=True)):
            row, replicate = data.place.cell(reading)
            for name, cell in zip(_ADDED, cells, strict=True):
                added[data.place.choice.y[replicate]][name][row] = cell

    columns = whole_columns(table)
    for y, own in added.items():
        ending = f" {y.name}" if len(added) > 1 else ""
        columns += [(name + ending, cells) for name, cells in own.items()]
    return [(heading, [*map(_or_none, cells)]) for heading, cells in columns]


def _or_none(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
