"""Fitting: one data set or many, by the same path."""

from collections.abc import Sequence

import numpy as np

from fitd.budget import Budget
from fitd.errors import FitError
from fitd.fitting import selection
from fitd.fitting.curves import fit as curves
from fitd.fitting.data import Dataset
from fitd.fitting.linear import fit as linear
from fitd.fitting.linear.terms import check_degree, count_terms
from fitd.fitting.observations import Observations, observe
from fitd.fitting.report import report
from fitd.fitting.results import FitReply, Selection
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.task import Outcome, Task
from fitd.solvers.solution import Control
from fitd.solvers.threads import spread

Result = tuple[Task, Outcome, Selection | None]

#: The rows in one stack of curves. Stacks run side by side, and each must be worth its set-up.
_STACK_CELLS = 8_192


def width_of(spec: FitSpec, columns: int) -> int:
    """About how many values a row becomes in the fit."""
    if isinstance(spec.model, Curve):
        return columns + 1
    degree = min(
        spec.model.max_degree or 10 if spec.model.degree is None else spec.model.degree, 60
    )
    return min(count_terms(columns, degree, True), 2_000) + 1


def check(spec: FitSpec, budget: Budget) -> None:
    """Refuse what no data could make solvable."""
    if isinstance(spec.model, Curve):
        curves.check_options(spec)
    else:
        check_degree(spec.model.degree, "degree", budget.limits)
        check_degree(spec.model.max_degree, "max_degree", budget.limits)


def observed(spec: FitSpec, data: Dataset, budget: Budget) -> Observations:
    return observe(data, spec.drop_missing, width_of(spec, len(data.x.names)), budget.deadline)


@np.errstate(all="ignore")
def fit_one(spec: FitSpec, data: Dataset | Observations, budget: Budget) -> FitReply:
    seen = observed(spec, data, budget) if isinstance(data, Dataset) else data
    return reply_for(solve_one(spec, seen, budget), budget)


def solve_one(spec: FitSpec, data: Observations, budget: Budget) -> Result:
    check(spec, budget)
    (result,) = solve(spec, [data], budget)
    if isinstance(result, FitError):
        raise result
    return result


@np.errstate(all="ignore")
def fit_many(
    spec: FitSpec, datasets: Sequence[Dataset | FitError], budget: Budget
) -> list[FitReply | FitError]:
    """In the order given. An error among the data sets is passed through as its result."""
    check(spec, budget)
    size = max(
        1,
        _STACK_CELLS
        * len(datasets)
        // (1 + sum(len(d.y) for d in datasets if isinstance(d, Dataset))),
    )
    order = sorted(range(len(datasets)), key=lambda k: len(getattr(datasets[k], "y", ())))
    parts = [order[first : first + size] for first in range(0, len(order), size)]
    replies: dict[int, FitReply | FitError] = {}

    def fit_part(part: list[int]) -> None:
        alike: dict[object, dict[int, Observations]] = {}
        for index in part:
            try:
                budget.deadline.check()
                data = datasets[index]
                if isinstance(data, FitError):
                    raise data
                seen = observed(spec, data, budget)
                key = (
                    (seen.names, seen.rows.count) if seen.rows.count <= curves.STACK_ROWS else index
                )
                alike.setdefault(key, {})[index] = seen
            except FitError as error:
                replies[index] = error.with_traceback(None)
        for group in alike.values():
            for index, result in zip(group, solve(spec, list(group.values()), budget), strict=True):
                try:
                    replies[index] = (
                        result if isinstance(result, FitError) else reply_for(result, budget)
                    )
                except FitError as error:
                    replies[index] = error.with_traceback(None)

    spread(fit_part, parts)
    return [replies[index] for index in range(len(datasets))]


def solve(spec: FitSpec, group: list[Observations], budget: Budget) -> list[Result | FitError]:
    """Fit data sets that have the same columns and number of rows."""
    choice, model = spec.method, spec.model
    control = Control(
        budget.deadline, choice.max_iterations, choice.tolerance, "history" in spec.include
    )
    results: dict[int, Result | FitError] = {}
    stack: dict[int, Task] = {}
    for index, data in enumerate(group):
        try:
            if index:
                budget.deadline.check()
            if isinstance(model, Curve):
                task = curves.curve_task(spec, model, data, budget, control)
                if spec.chooses:
                    results[index] = selection.choose_for_curve(task)
                else:
                    stack[index] = task
            elif spec.chooses or model.degree is None:
                results[index] = selection.choose_for_polynomial(
                    spec, model, data, budget.limits, control
                )
            else:
                task = linear.polynomial_task(
                    spec, model.degree, model.intercept, data, budget.limits, control
                )
                task = linear.restrained(task)
                results[index] = task, linear.fit_polynomial(task), None
        except FitError as error:
            results[index] = error
    if stack:
        for index, found in zip(stack, curves.fit_curves(list(stack.values())), strict=True):
            results[index] = found if isinstance(found, FitError) else (*found, None)
    return [results[index] for index in range(len(group))]


def reply_for(result: Result, budget: Budget) -> FitReply:
    task, outcome, chosen = result
    reply = report(task, outcome, budget.limits)
    if chosen is not None:
        reply["selection"] = chosen
    return reply
