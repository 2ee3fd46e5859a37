"""A file, the columns wanted and the options, as a job for the service or the command line."""

from collections.abc import Callable
from typing import Any

from fitd import operations
from fitd.data.dataset import Dataset
from fitd.fitting.results import FitReply, Notice
from fitd.fitting.spec import Curve, FitSpec
from fitd.formula.syntax import names_in
from fitd.runtime.budget import Budget, Limits
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.schema.responses import BatchReply
from fitd.tables.choice import Wanted, choose
from fitd.tables.datasets import Member, to_dataset, to_members
from fitd.tables.table import Table


class Job(Record, frozen=True):
    spec: FitSpec
    data: Dataset | list[Member]
    y_name: str = "y"
    #: A warning for every fit of a batch.
    notice: Notice | None = None

    def run(
        self, budget: Budget, pack: Callable[[FitReply], Any] = lambda fit: fit
    ) -> FitReply | BatchReply:
        if isinstance(self.data, Dataset):
            return operations.fit(self.spec, self.data, budget)
        return operations.fit_batch(
            self.spec, self.data, budget, lambda fit: pack(with_notice(fit, self.notice))
        )


def with_notice(fit: FitReply, notice: Notice | None) -> FitReply:
    return {**fit, "warnings": [*fit["warnings"], notice]} if notice else fit


def formula_names(spec: FitSpec, limits: Limits) -> tuple[str, ...]:
    model = spec.model
    # A formula that is too long is refused by the fit.
    if (
        isinstance(model, Curve)
        and model.formula
        and len(model.formula) <= limits.max_formula_length
    ):
        return names_in(model.formula)
    return ()


def table_job(table: Table, wanted: Wanted, spec: FitSpec, limits: Limits) -> Job:
    choice = choose(table.names, table.kind, wanted, formula_names(spec, limits))
    if choice.group_by is None:
        return Job(spec, to_dataset(table, choice), choice.y.name)
    members, ungrouped = to_members(table, choice.group_by, choice, limits.max_datasets)
    notice = None
    if len(ungrouped):
        place = table.place(ungrouped[0], choice.group_by.name)
        where = f"{place} is missing. Rows without a group: {len(ungrouped)}."
        notice = without_group(where, spec.drop_missing and bool(members))
    return Job(spec, members, choice.y.name, notice)


def without_group(where: str, may_drop: bool) -> Notice:
    """Rows that are in no group follow `missing`."""
    if not may_drop:
        remedy = 'Give each row its group, or set "missing": "drop" to skip such rows.'
        raise FitError(f"{where} {remedy}", "/group_by")
    return Notice(code="rows_dropped", message=f"{where} Those rows were left out.")
