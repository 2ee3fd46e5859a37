"""From an outcome to the reply."""

import math
from typing import cast

from fitd.fitting.constraints import objective_root
from fitd.fitting.curves.doubts import doubts
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.extras import add_extras
from fitd.fitting.notices import notices_for
from fitd.fitting.precision import unit_errors_of
from fitd.fitting.results import FitReply, Selection, StopReason
from fitd.fitting.statistics import (
    covariance_root,
    noise_of,
    norms_of,
    parameters_of,
    statistics_of,
)
from fitd.fitting.task import Outcome, Task
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError
from fitd.solvers.solution import Stop

STOP_REASONS = [cast(StopReason, stop.name.lower()) for stop in Stop]


def _cut_short(task: Task, outcome: Outcome) -> Outcome:
    """An iterative fit that ends after its deadline has not converged, whatever its last solver
    says: the search for its start, or a solve inside its loop, may have been stopped early."""
    if outcome.solution.stop in (Stop.CONVERGED, Stop.STALLED) and task.control.deadline.expired():
        return outcome._replace(solution=outcome.solution._replace(stop=Stop.TIME_LIMIT))
    return outcome


def report(task: Task, outcome: Outcome, chosen: Selection | None, limits: Limits) -> FitReply:
    outcome = _cut_short(task, outcome)
    spec, model, solution = task.spec, task.model, outcome.solution
    if not all(map(math.isfinite, outcome.values)):
        raise FitError(
            "A coefficient overflows a double. Use other units for x or y, measure x from a point "
            "near the data, or lower the degree."
        )
    noise, freedom = noise_of(task, outcome)
    errors = [spread * noise for spread in outcome.precision.unit_errors]
    if spec.loss.name != "l2":
        root = covariance_root(task, outcome)
        found = (
            [math.nan] * len(errors)
            if root is None
            else unit_errors_of(model.transform, root, model.exponents)
        )
        errors = [math.nan if math.isnan(e) else own for e, own in zip(errors, found, strict=True)]

    warnings = notices_for(task, outcome)
    positive: tuple[str, ...] = ()
    if isinstance(model, CurveModel):
        warnings += doubts(task, model, outcome, noise)
        positive = model.named.positive if model.named else ()

    root_unit = objective_root(spec, task.data)
    reply: FitReply = {
        "coefficients": outcome.values,
        "residual_norms": norms_of(outcome.sums, task.data.y_scale),
        "iterations": solution.iterations,
        "converged": solution.stop <= Stop.CONVERGED,
        "stop_reason": STOP_REASONS[solution.stop],
        "method": outcome.method,
        "objective": outcome.objective * root_unit * root_unit,
        "equation": model.equation(task, outcome, warnings),
        "parameters": parameters_of(
            model.names, outcome.values, errors, positive, freedom, spec.confidence
        ),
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
