"""From a curve's spec and data to its task, with the refusals on the way."""

import math

from fitd.data.observations import Observations, row_error
from fitd.fitting.constraints import check_enough_rows, check_names, constrain
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.linear.terms import check_size
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.task import Task
from fitd.formula.binding import bind
from fitd.formula.syntax import formula_error, names_in
from fitd.models.curves.named import NAMED_CURVES
from fitd.runtime.budget import Budget, Limits
from fitd.runtime.errors import FitError, listed
from fitd.solvers.solution import Control


def curve_task(
    spec: FitSpec, curve: Curve, data: Observations, budget: Budget, control: Control
) -> Task:
    named = NAMED_CURVES.get(curve.name)
    if named is None:
        check_size(len(data.names), 0, budget.limits)
        formula = bind(curve.formula or "", data.names)
    else:
        if len(data.names) > 1:
            raise FitError(
                f"{curve.name} takes one column, but x has {listed(data.names)}. Send one, or "
                "write a formula.",
                "/x",
                "more than one column",
            )
        formula = bind(named.formula, ("x",), named.names)
        low = data.survey.low[0]
        if named.domain != "any" and (low < 0 or (low == 0 and named.domain == "positive")):
            bad = None if data.whole is None else data.whole.x[:, 0] <= (0 if low == 0 else -5e-324)
            remedy = (
                f"{curve.name} needs {named.domain} x: remove the row, or choose another model."
            )
            raise row_error(data, bad, "is negative" if low < 0 else "is 0", remedy)
    found = data.survey
    x_size = max(max(found.high), -min(found.low)) or 1.0
    if not (1e-100 < x_size < 1e100 and 1e-100 < data.y_scale < 1e100):
        raise FitError(
            "A curve needs the largest x and y between 1e-100 and 1e100 in size, or its "
            "derivatives overflow. Use other units."
        )
    if spec.parameters:
        check_names(spec.parameters, formula.names)
    check_size(len(formula.names), data.rows.count, budget.limits)
    check_enough_rows(spec, data.rows.count, len(formula.names))
    model = CurveModel(formula.names, formula, named, data.y_scale)
    constrained = (spec.penalty or spec.parameters) and not spec.chooses
    return Task(spec, data, model, constrain(spec, data, model) if constrained else None, control)


def check_options(spec: FitSpec, curve: Curve, limits: Limits) -> None:
    if curve.formula is not None:
        if len(curve.formula) > limits.max_formula_length:
            raise formula_error(
                f"The formula has {len(curve.formula)} characters, and the limit is "
                f"{limits.max_formula_length} (FITD_MAX_FORMULA_LENGTH). Shorten it."
            )
        names_in(curve.formula)
    if not spec.penalty and spec.method.name != "gradient_descent":
        return
    for pointer, unfit, remedy in (
        ("/penalty/standardize", spec.penalty and spec.penalty.standardize, "Leave it out."),
        ("/method/batch_size", spec.method.batch_size, "Leave it out."),
        (
            "/method/initial",
            spec.method.initial == "random" and not spec.method.learning_rate,
            "Give a learning_rate, or starts.",
        ),
    ):
        if unfit:
            key = pointer[1:].replace("/", ".")
            raise FitError(f"{key} is for linear and polynomial models only. {remedy}", pointer)


def curve_of(task: Task) -> CurveModel:
    assert isinstance(task.model, CurveModel)
    return task.model


def with_room(task: Task, values: list[float]) -> Task | None:
    """The task with other units for amplitudes so large or small that their squares overflow, as
    in a power of the calendar year. `None` if there are none."""
    model = curve_of(task)
    exponents = tuple(
        int(math.copysign(512, abs(value) - 1))
        if linear and value and not 1e-140 < abs(value) < 1e140
        else 0
        for value, linear in zip(values, model.formula.linear.tolist(), strict=True)
    )
    if not any(exponents) or task.spec.method.learning_rate:
        return None
    formula = bind(model.formula.text, model.formula.columns, model.names, exponents)
    model = model._replace(formula=formula)
    return task._replace(model=model, constraints=constrain(task.spec, task.data, model))
