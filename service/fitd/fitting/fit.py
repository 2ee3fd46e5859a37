"""One fit, from a spec and data to the reply."""

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.observations import Observations, observe
from fitd.fitting.curves import fit as curves
from fitd.fitting.curves.tasks import check_options, curve_task
from fitd.fitting.linear import fit as linear
from fitd.fitting.linear.terms import check_degree, count_terms
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.report import report
from fitd.fitting.results import FitReply, Selection
from fitd.fitting.selection import choose
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.statistics import corrected_aic
from fitd.fitting.task import Outcome, Task
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, attempt
from fitd.solvers.solution import Control


def width_of(spec: FitSpec, columns: int) -> int:
    """About how many values a row becomes in the fit."""
    model = spec.model
    if isinstance(model, Curve):
        return columns + 1
    degree = (model.max_degree or 10) if model.degree is None else model.degree
    return min(count_terms(columns, min(degree, 60), True), 2_000) + 1


def check(spec: FitSpec, budget: Budget) -> None:
    """Refuse what no data could make solvable."""
    model = spec.model
    if isinstance(model, Curve):
        check_options(spec, model, budget.limits)
    elif model.degree != 1:
        check_degree(model.degree, "degree", budget.limits)
        check_degree(model.max_degree, "max_degree", budget.limits)
    if spec.penalty or spec.method.name != "auto":
        may_be_line = not isinstance(model, Curve) and model.degree == 1
        methods_for(formulate(spec, 1 if may_be_line else 2), spec.method.name, 0)


def observed(spec: FitSpec, data: Dataset, budget: Budget) -> Observations:
    return observe(data, spec.drop_missing, width_of(spec, len(data.x.names)), budget.deadline)


def control_for(spec: FitSpec, budget: Budget) -> Control:
    method, history = spec.method, "history" in spec.include
    return Control(budget.deadline, method.max_iterations, method.tolerance, history)


@np.errstate(all="ignore")
def fit_one(spec: FitSpec, data: Dataset | Observations, budget: Budget) -> FitReply:
    check(spec, budget)
    seen = observed(spec, data, budget) if isinstance(data, Dataset) else data
    reply = attempt(fit_observed, spec, seen, budget)
    if isinstance(reply, FitError):
        raise reply
    return reply


def fit_observed(spec: FitSpec, data: Observations, budget: Budget) -> FitReply:
    return report(*_solve(spec, data, budget), budget.limits)


@np.errstate(all="ignore")
def rank(spec: FitSpec, data: Observations, budget: Budget) -> tuple[float, FitReply]:
    """A candidate's AICc, and its fit."""
    budget.deadline.check()
    check(spec, budget)
    task, outcome, chosen = _solve(spec, data, budget)
    return corrected_aic(task, outcome), report(task, outcome, chosen, budget.limits)


def task_for(spec: FitSpec, data: Observations, budget: Budget) -> Task:
    """For a model with no degree left to choose."""
    model, control = spec.model, control_for(spec, budget)
    if isinstance(model, Curve):
        return curve_task(spec, model, data, budget, control)
    assert model.degree is not None
    task = linear.polynomial_task(spec, model.degree, model.intercept, data, budget.limits, control)
    return linear.constrained(task) if spec.penalty or spec.parameters else task


def _solve(
    spec: FitSpec, data: Observations, budget: Budget
) -> tuple[Task, Outcome, Selection | None]:
    model = spec.model
    if isinstance(model, Curve):
        task = task_for(spec, data, budget)
        return choose.for_curve(task) if spec.chooses else (*curves.fit_curve(task), None)
    if model.degree is None or spec.chooses:
        return choose.for_polynomial(spec, model, data, budget.limits, control_for(spec, budget))
    task = task_for(spec, data, budget)
    return task, linear.fit_polynomial(task), None
