"""A table's chosen columns as one data set, or as one for each group."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fitd.data.dataset import Columns, Dataset
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.errors import FitError, TooLargeError, quoted
from fitd.runtime.threads import parallel_map
from fitd.tables.choice import Choice, Pick
from fitd.tables.columns import distinct
from fitd.tables.spelling import MISSING, PADDING
from fitd.tables.table import Table

Member = tuple[str | int | None, Dataset | FitError]


def to_dataset(table: Table, choice: Choice) -> Dataset:
    data = _gather(table, choice)
    for pick in _picks(choice):
        if error := stray_error(table, pick):
            raise error
    return data


def to_members(table: Table, by: Pick, choice: Choice, most: int) -> tuple[list[Member], Ints]:
    """The groups in order of first appearance, and the rows that are in none."""
    labels, codes = group_codes(table.cells[by.position], by.name, most)
    whole = _gather(table, choice)
    order = np.argsort(codes, kind="stable")
    bounds = np.searchsorted(codes[order], np.arange(len(labels) + 1)).tolist()
    x = whole.x.values.T[:, order].T
    y = whole.y[order]
    weights, sigma = (None if v is None else v[order] for v in (whole.weights, whole.sigma))

    faults: dict[int, FitError] = {}
    for pick in reversed(_picks(choice)):
        if (stray := table.column(pick.position).stray) is not None:
            rows = np.flatnonzero(stray)
            for code, first in zip(*np.unique(codes[rows], return_index=True), strict=True):
                faults[int(code)] = _stray_cell(table, pick, int(rows[first]))

    def member(rows: slice) -> Dataset:
        return Dataset(
            Columns(whole.x.names, x[rows], "named", whole.x.dates),
            y[rows],
            None if weights is None else weights[rows],
            None if sigma is None else sigma[rows],
            _place(table, choice, order[rows]),
        )

    members: list[Member] = [
        (labels[code], faults.get(code) or member(slice(bounds[code], bounds[code + 1])))
        for code in sorted(range(len(labels)), key=lambda code: order[bounds[code]])
    ]
    return members, order[: bounds[0]]


def stray_error(table: Table, pick: Pick) -> FitError | None:
    """The first reason why a column is not all numbers or all dates."""
    column = table.column(pick.position)
    if column.error or column.stray is None or not column.stray.any():
        return column.error
    return _stray_cell(table, pick, int(column.stray.argmax()))


def _stray_cell(table: Table, pick: Pick, row: int) -> FitError:
    cell = quoted(label(table.cells[pick.position][row]))
    remedy = {
        "date": "not a date like the others. Write it as YYYY-MM-DD",
        "number": "not a number like the others. Correct it, or write NA for a missing value",
        "text": "not a number. Choose a column of numbers",
    }[table.column(pick.position).kind]
    return FitError(f"{table.place(row, pick.name)} holds {cell}, which is {remedy}.")


def _picks(choice: Choice) -> list[Pick]:
    return [pick for pick in (*choice.x, choice.y, choice.weights, choice.sigma) if pick]


def _gather(table: Table, choice: Choice) -> Dataset:
    for pick in _picks(choice):
        column = table.column(pick.position)
        if column.error or column.kind == "text":
            raise stray_error(table, pick) or FitError(f"Column {quoted(pick.name)} is empty.")
        if column.kind == "date" and pick not in choice.x:
            raise FitError(f"Column {quoted(pick.name)} holds dates, which can only be x.")

    def values(pick: Pick | None) -> Floats | None:
        return pick and table.column(pick.position).values()

    # Arrow's pool has pages in use already, and fresh ones would cost more than the copy.
    room = pa.allocate_buffer(8 * len(choice.x) * len(table.rows))
    x = np.frombuffer(room, np.float64).reshape(len(choice.x), -1)
    parallel_map(lambda k: table.column(choice.x[k].position).values(x[k]), range(len(x)))
    dates = frozenset(pick.name for pick in choice.x if table.column(pick.position).kind == "date")
    return Dataset(
        Columns(tuple(pick.name for pick in choice.x), x.T, "named", dates),
        table.column(choice.y.position).values(),
        values(choice.weights),
        values(choice.sigma),
        _place(table, choice, range(len(table.rows))),
    )


def _place(table: Table, choice: Choice, rows: range | Ints) -> Callable[[str, int, int], str]:
    # It keeps only the rows' numbers, so that the table's cells can be freed before the fit.
    bare = Table((), (), table.rows)

    def place(field: str, row: int, column: int) -> str:
        pick = choice.x[column] if field == "x" else getattr(choice, field)
        return bare.place(rows[row], pick.name)

    return place


def group_codes(column: pa.ChunkedArray, name: str, most: int) -> tuple[list[str | int], Ints]:
    """Each group's label, and each row's group, which is -1 where the cell is empty."""
    try:
        cells, codes = distinct(column)
    except pa.ArrowException:
        raise FitError(f"Column {quoted(name)} cannot name groups.", "/group_by") from None
    used = np.flatnonzero(np.bincount(codes + 1, minlength=1)[1:])
    if len(used) > most + len(MISSING):
        raise TooLargeError(
            f"Column {quoted(name)} has more than {most:,} groups. Split the file, or raise "
            "FITD_MAX_DATASETS."
        )
    found: dict[str, int] = {}
    merged = np.full(len(cells) + 1, -1)
    for code in used.tolist():
        if (text := label(cells[code])) not in ("", "nan", "NA", "#N/A"):
            merged[code] = found.setdefault(text, len(found))
    whole = all(re.fullmatch("0|-?[1-9][0-9]{0,14}", text) for text in found)
    return [int(text) if whole else text for text in found], merged[codes]


def label(cell: pa.Scalar) -> str:
    """A cell as text, the same for all spellings that look alike."""
    try:
        value = cell.as_py()
    except (ValueError, OverflowError, pa.ArrowException):  # A time that Python cannot hold.
        value = cell.value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip(PADDING))
