"""From an outcome to the reply."""

import math
from typing import cast

import numpy as np
from scipy.special.cython_special import stdtr

from fitd.arrays import Floats
from fitd.budget import Limits
from fitd.errors import FitError
from fitd.fitting.curves.doubts import doubts
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.diagnostics import diagnose
from fitd.fitting.notices import notices_for
from fitd.fitting.observations import spread_over_sent
from fitd.fitting.precision import spreads_of
from fitd.fitting.predictor import Predictor
from fitd.fitting.restraints import objective_root
from fitd.fitting.results import FitReply, FittedModel, Parameter, Selection, StopReason
from fitd.fitting.statistics import critical_value, statistics_of
from fitd.fitting.task import Outcome, Task
from fitd.solvers.solution import Stop

PER_ROW = frozenset({"fitted", "residuals", "diagnostics"})
_REASONS = [cast(StopReason, stop.name.lower()) for stop in Stop]
_HISTORY = 1_000


def _noise(task: Task, outcome: Outcome) -> tuple[float, float]:
    """The scaled standard deviation of a reading by least squares, and its degrees of freedom."""
    data = task.data
    if data.weights.kind == "sigma":
        return 1 / data.unit, math.inf
    freedom = data.rows.count - outcome.precision.estimated
    return math.sqrt(outcome.sums[2] / freedom) if freedom > 1e-9 else math.nan, float(freedom)


def _covariance_root(task: Task, outcome: Outcome, noise: float) -> Floats | None:
    root = (
        outcome.precision.root * noise if task.spec.loss.name == "l2" else outcome.covariance_root
    )
    if root is None or task.spec.is_penalised or math.isnan(noise) or not np.isfinite(root).all():
        return None
    return root


def report(task: Task, outcome: Outcome, chosen: Selection | None, limits: Limits) -> FitReply:
    spec, model, solution, sums = task.spec, task.model, outcome.solution, outcome.sums
    if not all(map(math.isfinite, outcome.values)):
        raise FitError(
            "A coefficient overflows a double. Use other units for x or y, measure x from a point "
            "near the data, or lower the degree."
        )
    noise, freedom = _noise(task, outcome)
    errors = [spread * noise for spread in outcome.precision.spreads]
    if spec.loss.name != "l2":
        root = _covariance_root(task, outcome, noise)
        found = [math.nan] * len(errors) if root is None else spreads_of(model, root)
        errors = [plain * 0 + error for plain, error in zip(errors, found, strict=True)]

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
            chance = 2 * stdtr(freedom, -abs(value / error)) if error else 0.0 if value else None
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
        _add_extras(reply, task, outcome, errors, limits)
    return reply


def _add_extras(
    reply: FitReply, task: Task, outcome: Outcome, errors: list[float], limits: Limits
) -> None:
    spec, data, model, include = task.spec, task.data, task.model, task.spec.include
    noise, freedom = _noise(task, outcome)
    root = _covariance_root(task, outcome, noise)
    if include & PER_ROW:
        if data.whole is None:
            raise FitError(
                "A source gives no output for each row. Remove it from include.", "/include"
            )
        residuals = model.residuals(data.whole, outcome.solution.params)
        if "fitted" in include:
            reply["fitted"] = spread_over_sent(data, data.whole.y - residuals / data.y_scale)
        if "residuals" in include:
            reply["residuals"] = spread_over_sent(data, residuals / data.y_scale)
        if "diagnostics" in include:
            reply["diagnostics"] = diagnose(task, outcome, data.whole, residuals)
    if "covariance" in include:
        rows = np.full((len(errors), 1), math.nan) if root is None else model.transform @ root
        rows = np.ldexp(rows, np.array(model.exponents)[:, None])
        known = np.isfinite(errors)
        reply["covariance"] = np.where(np.outer(known, known), rows @ rows.T, math.nan)
    if "history" in include:
        unit, history = objective_root(spec, data), np.asarray(outcome.solution.history, np.float64)
        chosen = np.linspace(0, len(history) - 1, min(len(history), _HISTORY)).round().astype(int)
        reply["history"] = history[chosen] * unit * unit
    if "fitted_model" in include or spec.predict:
        stored = _stored(task, outcome, root, noise, freedom)
        if "fitted_model" in include:
            reply["fitted_model"] = stored
        if spec.predict:
            predictor = Predictor(stored, limits)
            reply["predictions"] = predictor.predict(
                spec.predict, spec.confidence, reply["warnings"], "predict"
            )


def _stored(
    task: Task, outcome: Outcome, root: Floats | None, noise: float, freedom: float
) -> FittedModel:
    data, loss, found = task.data, task.spec.loss, task.data.survey
    if loss.name != "l2" and data.weights.kind != "sigma":
        # The robust scale stands for the noise, which a curve off the median does not centre.
        typical = math.sqrt(found.weight / data.rows.count) ** (-1 if loss.is_piecewise else 1)
        noise = outcome.scale * typical
    noise *= data.unit if loss.tau == 0.5 else math.nan
    stored: FittedModel = {
        "format_version": 1,
        "columns": [
            {"name": name, "min": low, "max": high}
            for name, low, high in zip(data.names, found.low, found.high, strict=True)
        ],
        "values": [],
        "covariance_root": None,
        "noise": noise if math.isfinite(noise) else None,
        "degrees_of_freedom": freedom if 1e-9 < freedom < math.inf else None,
        "weighting": data.weights.kind,
        "confidence": task.spec.confidence,
    }
    task.model.store(outcome.solution.params, root, stored)
    return stored
