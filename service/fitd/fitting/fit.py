"""Fitting: one data set or many, by the same path."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fitd.budget import Budget
from fitd.errors import FitError, NumericalError
from fitd.fitting.curves import fit as curves
from fitd.fitting.curves import tasks as curve_tasks
from fitd.fitting.curves.stacks import STACK_ROWS
from fitd.fitting.data import Dataset
from fitd.fitting.linear import fit as linear
from fitd.fitting.linear.terms import check_degree, count_terms
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.observations import Observations, observe
from fitd.fitting.report import report
from fitd.fitting.results import FitReply, Selection
from fitd.fitting.selection import choose
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.statistics import corrected_aic
from fitd.fitting.task import Outcome, Task
from fitd.solvers.solution import Control
from fitd.solvers.threads import spread

Result = tuple[Task, Outcome, Selection | None]
Answer = TypeVar("Answer")

_BREAKDOWNS = (ArithmeticError, np.linalg.LinAlgError)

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
    model = spec.model
    if isinstance(model, Curve):
        curve_tasks.check_options(spec, model, budget.limits)
    else:
        check_degree(model.degree, "degree", budget.limits)
        check_degree(model.max_degree, "max_degree", budget.limits)
    if spec.penalty or spec.method.name != "auto":
        may_be_line = not isinstance(model, Curve) and model.degree == 1
        methods_for(formulate(spec, 1 if may_be_line else 2), spec.method.name, 0)


def observed(spec: FitSpec, data: Dataset, budget: Budget) -> Observations:
    return observe(data, spec.drop_missing, width_of(spec, len(data.x.names)), budget.deadline)


@np.errstate(all="ignore")
def fit_one(spec: FitSpec, data: Dataset | Observations, budget: Budget) -> FitReply:
    check(spec, budget)
    seen = observed(spec, data, budget) if isinstance(data, Dataset) else data
    try:
        return reply_for(_solve(spec, seen, budget), budget)
    except _BREAKDOWNS as error:
        raise NumericalError from error


@np.errstate(all="ignore")
def rank_one(
    spec: FitSpec, data: Observations, budget: Budget
) -> tuple[float, FitReply] | FitError:
    """A candidate's AICc and fit, or why it has none."""

    def rank() -> tuple[float, FitReply]:
        budget.deadline.check()
        check(spec, budget)
        result = _solve(spec, data, budget)
        return corrected_aic(*result[:2]), reply_for(result, budget)

    return _attempt(rank)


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
            seen = _attempt(_observe_member, spec, datasets[index], budget)
            if isinstance(seen, FitError):
                replies[index] = seen
            else:
                stacks = isinstance(spec.model, Curve) and seen.rows.count <= STACK_ROWS
                alike.setdefault((seen.names, seen.rows.count) if stacks else index, {})[index] = (
                    seen
                )
        for group in alike.values():
            replies.update(zip(group, _fit_alike(spec, list(group.values()), budget), strict=True))

    spread(fit_part, parts)
    return [replies[index] for index in range(len(datasets))]


def _observe_member(
    spec: FitSpec, data: Dataset | FitError, budget: Budget
) -> Observations | FitError:
    budget.deadline.check()
    return data if isinstance(data, FitError) else observed(spec, data, budget)


def _attempt(function: Callable[..., Answer], *arguments: Any) -> Answer | FitError:
    try:
        return function(*arguments)
    except FitError as error:
        return error.with_traceback(None)
    except _BREAKDOWNS:
        return NumericalError()


def _fit_alike(
    spec: FitSpec, group: list[Observations], budget: Budget
) -> list[FitReply | FitError]:
    """Curves on data sets of one shape are solved together. If one of those raises, each is
    solved alone, so that only that one fails."""
    if len(group) > 1 and isinstance(spec.model, Curve) and not spec.chooses:
        together = _attempt(_solve_curves, spec, spec.model, group, budget)
        if not isinstance(together, FitError):
            return [
                found
                if isinstance(found, FitError)
                else _attempt(reply_for, (*found, None), budget)
                for found in together
            ]
    return [_attempt(_fit_in_time, spec, data, budget) for data in group]


def _fit_in_time(spec: FitSpec, data: Observations, budget: Budget) -> FitReply:
    budget.deadline.check()
    return reply_for(_solve(spec, data, budget), budget)


def _control(spec: FitSpec, budget: Budget) -> Control:
    method = spec.method
    return Control(
        budget.deadline, method.max_iterations, method.tolerance, "history" in spec.include
    )


def _solve_curves(
    spec: FitSpec, curve: Curve, group: list[Observations], budget: Budget
) -> list[tuple[Task, Outcome] | FitError]:
    control = _control(spec, budget)
    tasks = [_attempt(curve_tasks.curve_task, spec, curve, data, budget, control) for data in group]
    usable = [task for task in tasks if isinstance(task, Task)]
    found = iter(curves.fit_curves(usable) if usable else ())
    return [next(found) if isinstance(task, Task) else task for task in tasks]


def _solve(spec: FitSpec, data: Observations, budget: Budget) -> Result:
    model, control = spec.model, _control(spec, budget)
    if isinstance(model, Curve):
        task = curve_tasks.curve_task(spec, model, data, budget, control)
        return choose.for_curve(task) if spec.chooses else (*curves.fit_curve(task), None)
    if spec.chooses or model.degree is None:
        return choose.for_polynomial(spec, model, data, budget.limits, control)
    task = linear.polynomial_task(spec, model.degree, model.intercept, data, budget.limits, control)
    task = linear.restrained(task)
    return task, linear.fit_polynomial(task), None


def reply_for(result: Result, budget: Budget) -> FitReply:
    task, outcome, chosen = result
    reply = report(task, outcome, budget.limits)
    if chosen is not None:
        reply["selection"] = chosen
    return reply
