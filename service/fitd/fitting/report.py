"""From an outcome to the reply."""

import math
from typing import cast

from fitd.budget import Limits
from fitd.errors import FitError
from fitd.fitting.curves.doubts import doubts
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.extras import add_extras
from fitd.fitting.notices import notices_for
from fitd.fitting.precision import spreads_of
from fitd.fitting.restraints import objective_root
from fitd.fitting.results import FitReply, Parameter, Selection, StopReason
from fitd.fitting.statistics import covariance_root, critical_value, noise_of, statistics_of
from fitd.fitting.task import Outcome, Task
from fitd.solvers.solution import Stop
from fitd.solvers.student import tails

_REASONS = [cast(StopReason, stop.name.lower()) for stop in Stop]


def report(task: Task, outcome: Outcome, chosen: Selection | None, limits: Limits) -> FitReply:
    spec, model, solution, sums = task.spec, task.model, outcome.solution, outcome.sums
    if not all(map(math.isfinite, outcome.values)):
        raise FitError(
            "A coefficient overflows a double. Use other units for x or y, measure x from a point "
            "near the data, or lower the degree."
        )
    noise, freedom = noise_of(task, outcome)
    errors = [spread * noise for spread in outcome.precision.spreads]
    if spec.loss.name != "l2":
        root = covariance_root(task, outcome)
        found = [math.nan] * len(errors) if root is None else spreads_of(model, root)
        errors = [math.nan if math.isnan(e) else own for e, own in zip(errors, found, strict=True)]

    warnings = notices_for(task, outcome)
    positive: tuple[str, ...] = ()
    if isinstance(model, CurveModel):
        warnings += doubts(task, model, outcome, noise)
        positive = model.named.positive if model.named else ()

    critical = critical_value(freedom, spec.confidence)
    parameters: dict[str, Parameter] = {}
    for name, value, error in zip(model.names, outcome.values, errors, strict=True):
        interval: list[float | None] | None = None
        chance = None
        if error < math.inf:
            margin = critical * error
            interval = [value - margin, value + margin]
            if name in positive and value > 0:
                factor = math.exp(margin / value) if margin < 700 * value else math.inf
                interval = [value / factor, value * factor]
            chance = tails(value / error, freedom) if error else 0.0 if value else None
        parameters[name] = {
            "value": value,
            "standard_error": error,
            "interval": interval,
            "p_value": chance,
        }

    y_unit, root_unit = 1 / task.data.y_scale, objective_root(spec, task.data)
    reply: FitReply = {
        "coefficients": outcome.values,
        "residual_norms": {
            "l1": sums[0] * y_unit,
            "l2": math.sqrt(sums[1]) * y_unit,
            "linf": sums[4] * y_unit,
        },
        "iterations": solution.iterations,
        "converged": solution.stop <= Stop.CONVERGED,
        "stop_reason": _REASONS[solution.stop],
        "method": outcome.method,
        "objective": outcome.objective * root_unit * root_unit,
        "equation": model.equation(task, outcome, warnings),
        "parameters": parameters,
        "statistics": statistics_of(task, outcome),
        "warnings": warnings,
    }
    if isinstance(model, CurveModel) and model.x_origin:
        reply["x_origin"] = model.x_origin
    if chosen is not None:
        reply["selection"] = chosen
    if spec.include or spec.predict:
        add_extras(reply, task, outcome, errors, limits)
    return reply
