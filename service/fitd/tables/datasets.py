"""A table's chosen columns as one data set, or as one for each y and each group."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitd.data.dataset import Columns, Dataset
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, OutOfTimeError, TooLargeError, quoted
from fitd.runtime.record import Record
from fitd.runtime.threads import parallel_map
from fitd.runtime.wording import form_field
from fitd.tables.choice import Choice
from fitd.tables.codes import suspect_codes
from fitd.tables.header import Pick
from fitd.tables.labels import JOINER, Label, combined, group_codes, label
from fitd.tables.spelling import UNCALCULATED, uncalculated
from fitd.tables.table import RowNames, Table, place_of

Member = tuple[Label | None, Dataset | FitError]


class Places(Record, frozen=True):
    """Where a data set's readings stand in their table.

    It keeps only the rows' numbers, so that the table's cells can be freed before the fit.
    """

    names: RowNames
    choice: Choice
    readings: range | Ints

    def cell(self, reading: int) -> tuple[int, int]:
        """The index of a reading's row in the table, and of its column in `choice.y`."""
        return divmod(int(self.readings[reading]), len(self.choice.y))

    def __call__(self, field: str, reading: int, column: int) -> str:
        (row, replicate), choice = self.cell(reading), self.choice
        if field == "x":
            return place_of(self.names, row, choice.x[column].name)
        return place_of(self.names, row, choice.roles.get(field, choice.y)[replicate].name)


class _Numbers(NamedTuple):
    """A column that is in use."""

    pick: Pick
    values: Floats
    #: The cells that cannot be fitted, if there are any.
    bad: Flags | None


class _Groups(NamedTuple):
    labels: list[Label]
    #: Each row's index among the labels, or −1.
    codes: Ints


def to_dataset(table: Table, choice: Choice) -> Dataset:
    """Several y are stacked: each row of the table gives a row for each of them, in turn."""
    return _whole(table, choice, *_read_x(table, choice))


def to_members(table: Table, choice: Choice, limits: Limits) -> tuple[list[Member], Ints]:
    """A data set for each y of a wide table and for each group, and the rows that are in none.

    Groups come in order of first appearance. A bad cell fails only the data sets that hold it.
    """
    groups = _groups(table, choice, limits.max_datasets) if choice.group_by else None
    series = list(choice.series())
    check_member_count(len(series) * (len(groups.labels) if groups else 1), limits)
    x, read_x = _read_x(table, choice)
    if groups is None:
        for numbers in read_x:
            _refuse_bad(table, numbers)
        members: list[Member] = [(own.y_name, _attempt(table, own, x)) for own in series]
        return members, np.empty(0, np.intp)
    members = []
    for own in series:
        for name, data in _split(table, own, x, read_x, groups):
            members.append((member_id(own, name) if choice.is_wide else name, data))
    return members, np.flatnonzero(groups.codes < 0)


def member_id(series: Choice, group: Label | None) -> str:
    """The id of one group of one y."""
    return f"{series.y_name}{JOINER}{group}"


def check_member_count(count: int, limits: Limits) -> None:
    if count > limits.max_datasets:
        raise TooLargeError(
            f"The columns and groups make {count:,} data sets, and the limit is "
            f"{limits.max_datasets:,}. Split the file, or raise FITD_MAX_DATASETS."
        )


def column_error(table: Table, pick: Pick) -> FitError | None:
    """The first reason why a column cannot be used as x."""
    try:
        _refuse_bad(table, _read(table, pick, may_be_dates=True))
    except OutOfTimeError:
        raise
    except FitError as error:
        return error
    return None


def _attempt(table: Table, choice: Choice, x: Columns) -> Dataset | FitError:
    try:
        return _whole(table, choice, x, [])
    except OutOfTimeError:
        raise
    except FitError as error:
        return error.with_traceback(None)


def _whole(table: Table, choice: Choice, x: Columns, read_x: list[_Numbers]) -> Dataset:
    x, fields, read = _read_fields(table, choice, x)
    for numbers in (*read_x, *read):
        _refuse_bad(table, numbers)
    data = Dataset(x, **fields, place=Places(table.rows, choice, range(len(x.values))))
    return data._replace(**choice.for_all_rows)


def _split(
    table: Table, choice: Choice, x: Columns, read_x: list[_Numbers], groups: _Groups
) -> list[Member]:
    x, fields, read = _read_fields(table, choice, x)
    faults: dict[int, FitError] = {}
    for numbers in reversed([*read_x, *read]):
        if numbers.bad is not None:
            rows = np.flatnonzero(numbers.bad)
            for code, first in zip(*np.unique(groups.codes[rows], return_index=True), strict=True):
                faults[int(code)] = _bad_cell(table, numbers, int(rows[first]))

    codes = np.repeat(groups.codes, len(choice.y))
    order = np.argsort(codes, kind="stable")
    bounds = np.searchsorted(codes[order], np.arange(len(groups.labels) + 1)).tolist()
    sorted_x = x.values.T[:, order].T
    sorted_fields = {field: values[order] for field, values in fields.items()}

    def member(code: int) -> Dataset:
        rows = slice(bounds[code], bounds[code + 1])
        return Dataset(
            x._replace(values=sorted_x[rows]),
            **{field: values[rows] for field, values in sorted_fields.items()},
            place=Places(table.rows, choice, order[rows]),
        )._replace(**choice.for_all_rows)

    by_first_row = sorted(range(len(groups.labels)), key=lambda code: order[bounds[code]])
    return [(groups.labels[code], faults.get(code) or member(code)) for code in by_first_row]


def _groups(table: Table, choice: Choice, most: int) -> _Groups:
    for pick in choice.group_by:
        if fault := table.faults.get(pick.position):
            raise fault
    names = [pick.name for pick in choice.group_by]
    columns = [table.cells[pick.position] for pick in choice.group_by]
    keys = combined(columns, names, table.options, most)
    return _Groups(*group_codes(keys, JOINER.join(names), table.options, most))


def _read_x(table: Table, choice: Choice) -> tuple[Columns, list[_Numbers]]:
    kinds = {pick.name: table.kind(pick.position) for pick in choice.x}
    # Arrow's pool has pages in use already, and fresh ones would cost more than the copy.
    room = pa.allocate_buffer(8 * len(choice.x) * len(table.rows))
    x = np.frombuffer(room, np.float64).reshape(len(choice.x), -1)
    for pick in choice.x:
        _check_kind(table, pick, may_be_dates=True)
    read = parallel_map(lambda k: _read(table, choice.x[k], True, x[k]), range(len(x)))
    dates = frozenset(name for name, kind in kinds.items() if kind == "date")
    return Columns(tuple(kinds), x.T, "named", dates), read


def _read_fields(
    table: Table, choice: Choice, x: Columns
) -> tuple[Columns, dict[str, Floats], list[_Numbers]]:
    """x with a row for each reading; y and each role's values, by field; and their columns."""
    read = {pick: _read(table, pick) for pick in dict.fromkeys(choice.readings())}
    columns = {
        field: [read[pick].values for pick in picks]
        for field, picks in {"y": choice.y, **choice.roles}.items()
    }
    if len(choice.y) == 1:
        return x, {field: values for field, (values,) in columns.items()}, [*read.values()]
    stacked = {field: np.column_stack(values).ravel() for field, values in columns.items()}
    repeated = np.repeat(x.values.T, len(choice.y), axis=1).T
    return x._replace(values=repeated), stacked, [*read.values()]


def _read(
    table: Table, pick: Pick, may_be_dates: bool = False, out: Floats | None = None
) -> _Numbers:
    _check_kind(table, pick, may_be_dates)
    column = table.column(pick.position)
    values = column.values(out)
    bad = column.stray if column.stray is not None and column.stray.any() else None
    # A caller who lists any missing value has thought about them.
    may_hold_codes = table.may_hold_codes and not table.options.missing_values
    if may_hold_codes and column.kind == "number" and (codes := suspect_codes(values)) is not None:
        bad = codes if bad is None else bad | codes
    return _Numbers(pick, values, bad)


def _check_kind(table: Table, pick: Pick, may_be_dates: bool) -> None:
    column = table.column(pick.position)
    if column.error:
        raise column.error
    if column.kind == "text":
        if column.stray is None or not column.stray.any():
            raise FitError(f"Column {quoted(pick.name)} is empty.")
        _refuse_bad(table, _Numbers(pick, column.values(), column.stray))
    if column.kind == "date" and not may_be_dates:
        raise FitError(f"Column {quoted(pick.name)} holds dates, which can only be x.")


def _refuse_bad(table: Table, numbers: _Numbers) -> None:
    if numbers.bad is not None:
        raise _bad_cell(table, numbers, int(numbers.bad.argmax()))


def _bad_cell(table: Table, numbers: _Numbers, row: int) -> FitError:
    position, name = numbers.pick
    place, text = table.place(row, name), label(table.cells[position][row])
    if text == UNCALCULATED:
        return uncalculated(place)
    if not np.isnan(value := numbers.values[row]):
        code = f"{value:.7g}"
        return FitError(
            f"{place} holds {code}, far from the column's other values, which is ambiguous. If it "
            f"stands for a missing value, give {form_field('missing_values', code)}. If it is a "
            f"reading, give {form_field('missing_values', 'NA')}."
        )
    or_missing = f"or list it in {form_field('missing_values')}"
    remedy = {
        "date": f"not a date like the others. Write it as YYYY-MM-DD, {or_missing}",
        "number": f"not a number like the others. Correct it, {or_missing}",
        "text": "not a number. Choose a column of numbers",
    }[table.kind(position)]
    bounds = f"{form_field('first_row')} or {form_field('last_row')}"
    return FitError(
        f"{place} holds {quoted(text)}, which is {remedy}."
        + (f" If the row is no reading, give {bounds}." if table.origin else "")
    )
