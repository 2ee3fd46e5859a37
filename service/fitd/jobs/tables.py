"""The fit or the batch that a table's columns ask for."""

from collections.abc import Callable
from typing import Any

from fitd import driver, operations
from fitd.data.dataset import Dataset
from fitd.inference.fit import Fit
from fitd.inference.notice import Notice
from fitd.problem.spec import FitSpec
from fitd.runtime.budget import Budget, Limits
from fitd.runtime.errors import FitError, TooLargeError
from fitd.runtime.record import Record
from fitd.runtime.wording import option
from fitd.schema.replies import FitReply, fit_reply
from fitd.tables.choice import Choice, Wanted, choose
from fitd.tables.datasets import Member, to_dataset, to_members
from fitd.tables.labels import JOINER, Label
from fitd.tables.table import Table


class Job(Record, frozen=True):
    """One fit or a batch, with its data in memory."""

    spec: FitSpec
    data: Dataset | list[Member]
    y_name: str = "y"
    #: A warning for every fit of a batch.
    notice: Notice | None = None
    #: The reply's `columns`, if the data came from a table.
    columns: dict[str, Any] | None = None

    def run(self, budget: Budget, pack: Callable[[FitReply], Any] = lambda fit: fit) -> Any:
        """A fit's reply, or a batch's. `pack` is given each fit of a batch, and may encode it."""
        if isinstance(self.data, Dataset):
            return self._with_columns(operations.fit(self.spec, self.data, budget))
        reply = operations.fit_batch(
            self.spec, self.data, budget, lambda fit: pack(with_notice(fit, self.notice))
        )
        return self._with_columns(reply)

    def run_keeping_fits(
        self, budget: Budget
    ) -> tuple[Any, Fit | list[tuple[Label | None, Fit | FitError]]]:
        """The reply, and the fit or each id's fit, which take far more memory."""
        if isinstance(self.data, Dataset):
            fit = driver.fit_one(self.spec, self.data, budget)
            return self._with_columns(fit_reply(fit)), fit
        fits, joint = operations.fit_members(self.spec, self.data, budget, lambda fit: fit)
        replies = [
            (name, with_notice(fit_reply(found), self.notice) if isinstance(found, Fit) else found)
            for name, found in fits
        ]
        return self._with_columns(operations.batch_reply(replies, joint)), fits

    def datasets(self) -> list[Dataset | FitError]:
        """The one data set, or a batch's without their ids."""
        return [self.data] if isinstance(self.data, Dataset) else [data for _, data in self.data]

    def dataset(self, member: int | None) -> Dataset:
        """The one data set, or a batch's by its index."""
        sets = self.datasets()
        if (member is None and len(sets) > 1) or (member or 0) >= len(sets):
            raise FitError(
                f'Choose one data set with "member" in the query, from 0 to {len(sets) - 1}.',
                "/member",
            )
        data = sets[member or 0]
        if isinstance(data, FitError):
            raise data
        return data

    def parameter_names(self, budget: Budget) -> list[str] | None:
        """`None` if the fit chooses how many there are. A batch's data sets have the same."""
        if not self.spec.model.is_settled:
            return None
        usable = (k for k, data in enumerate(self.datasets()) if isinstance(data, Dataset))
        first = next(usable, 0)
        return driver.parameter_names(self.spec, self.dataset(first), budget)

    def _with_columns(self, reply: Any) -> Any:
        return reply if self.columns is None else {"columns": self.columns, **reply}


def with_notice(fit: FitReply, notice: Notice | None) -> FitReply:
    return {**fit, "warnings": [*fit["warnings"], notice]} if notice else fit


def refuse_extras(spec: FitSpec, otherwise: str = "") -> None:
    """For a reply that is a table. `otherwise` is how the caller can have them after all."""
    if spec.include or spec.predict:
        remedy = f"Leave them out, or {otherwise}." if otherwise else "Leave them out."
        raise FitError(f'A table has no place for "include" or "predict". {remedy}')


def default_options(wanted: Wanted) -> dict[str, Any]:
    """Columns of replicates have gaps wherever a reading was lost, or fewer were taken."""
    return {"missing": "drop"} if wanted.stack else {}


def choose_columns(table: Table, wanted: Wanted, spec: FitSpec, limits: Limits) -> Choice:
    wanted = wanted._replace(for_all_rows=spec.for_all_rows)
    choice = choose(table.header, table.kind, wanted, spec.model.typed_formula(limits))
    if len(choice.y) > 1 and value_count(table, choice) > limits.max_cells:
        raise TooLargeError(
            f"With x repeated for each y, the data have over {limits.max_cells:,.0f} values. Fit "
            "fewer columns at a time, or ask the operator to raise FITD_MAX_CELLS."
        )
    return choice


def value_count(table: Table, choice: Choice) -> int:
    """The most numbers that the data sets hold, since each y may need its own copy of x."""
    return len(table.rows) * len(choice.y) * (len(choice.x) + 1 + len(choice.roles))


def table_job(table: Table, choice: Choice, spec: FitSpec, limits: Limits) -> Job:
    columns = choice.describe(table.header)
    if not choice.is_wide and not choice.group_by:
        return Job(spec, to_dataset(table, choice), choice.y_name, columns=columns)
    members, ungrouped = to_members(table, choice, limits)
    notice = None
    if len(ungrouped):
        place = table.place(ungrouped[0], JOINER.join(pick.name for pick in choice.group_by))
        where = f"{place} is missing. Rows without a group: {len(ungrouped)}."
        notice = without_group(where, spec.drop_missing and bool(members))
    return Job(spec, members, choice.y_name, notice, columns)


def without_group(where: str, may_drop: bool) -> Notice:
    """Rows that are in no group follow `missing`."""
    if not may_drop:
        remedy = f"Give each row its group, or set {option('missing', 'drop')} to skip such rows."
        raise FitError(f"{where} {remedy}", "/group_by").with_remedy({"missing": "drop"})
    return Notice(code="rows_dropped", message=f"{where} Those rows were left out.")
