"""A file, the columns wanted and the options, as a job for the service or the command line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fitd import operations
from fitd.budget import Budget, Limits
from fitd.errors import FitError
from fitd.fitting.curves.syntax import names_in
from fitd.fitting.data import Dataset
from fitd.fitting.results import FitReply, Notice
from fitd.schema.options import FormulaModel
from fitd.schema.problems import validate
from fitd.schema.requests import BatchRequest, FitOptions, FitRequest
from fitd.schema.responses import BatchReply
from fitd.tables.choice import Wanted, choose
from fitd.tables.datasets import Member, to_dataset, to_members
from fitd.tables.table import Table


@dataclass(frozen=True, slots=True)
class Job:
    options: FitOptions
    data: Dataset | list[Member]
    y_name: str = "y"
    #: A warning for every fit of a batch.
    notice: Notice | None = None

    def run(self, budget: Budget) -> FitReply | BatchReply:
        if isinstance(self.data, Dataset):
            return operations.fit(self.options, self.data, budget)
        return with_notice(operations.fit_batch(self.options, self.data, budget), self.notice)


def with_notice(reply: BatchReply, notice: Notice | None) -> BatchReply:
    for result in reply["results"]:
        if notice and "fit" in result:
            result["fit"]["warnings"] = [*result["fit"]["warnings"], notice]
    return reply


def decode_options(text: bytes, decode: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        document = decode(text)
    except FitError as error:
        raise type(error)(error.detail.replace("The body", '"options"'), "/options") from None
    if not isinstance(document, dict):
        raise FitError('"options" should be a JSON object.', "/options")
    return document


def formula_names(options: FitOptions, limits: Limits) -> tuple[str, ...]:
    model = options.model
    # A formula that is too long is refused by the fit.
    if isinstance(model, FormulaModel) and len(model.formula) <= limits.max_formula_length:
        return names_in(model.formula)
    return ()


def table_job(table: Table, wanted: Wanted, options: FitOptions, limits: Limits) -> Job:
    choice = choose(table.names, table.kind, wanted, formula_names(options, limits))
    if choice.group_by is None:
        return Job(options, to_dataset(table, choice), choice.y.name)
    members, ungrouped = to_members(table, choice.group_by, choice, limits.max_datasets)
    notice = None
    if len(ungrouped):
        place = table.place(ungrouped[0], choice.group_by.name)
        where = f"{place} is missing. Rows without a group: {len(ungrouped)}."
        notice = without_group(where, options.missing == "drop" and bool(members))
    return Job(options, members, choice.y.name, notice)


def without_group(where: str, may_drop: bool) -> Notice:
    """Rows that are in no group follow `missing`."""
    if not may_drop:
        remedy = 'Give each row its group, or set "missing": "drop" to skip such rows.'
        raise FitError(f"{where} {remedy}", "/group_by")
    return Notice(code="rows_dropped", message=f"{where} Those rows were left out.")


def request_job(document: Any, wanted: Wanted, options: dict[str, Any]) -> Job:
    """A file that holds a fit or batch request. `options` replace those in it."""
    if not isinstance(document, dict):
        raise FitError('The file is JSON, but no request. Write it as {"x": [...], "y": [...]}.')
    if wanted != Wanted():
        raise FitError("The file is a JSON request, which has its own x and y. Name no columns.")
    if "datasets" in document:
        batch = validate(BatchRequest, document | options)
        return Job(batch, [*batch.to_members()])
    request = validate(FitRequest, document | options)
    return Job(request, request.to_dataset())
