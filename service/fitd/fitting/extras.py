"""The parts of a reply that come only when asked for."""

import math

import numpy as np

from fitd.data.observations import spread_over_sent
from fitd.fitting.constraints import objective_root
from fitd.fitting.diagnostics import diagnose
from fitd.fitting.predictor import Predictor
from fitd.fitting.results import FitReply, FittedModel
from fitd.fitting.statistics import covariance_root, noise_of
from fitd.fitting.task import Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError

PER_ROW = frozenset({"fitted", "residuals", "diagnostics"})
_HISTORY = 1_000


def add_extras(
    reply: FitReply, task: Task, outcome: Outcome, errors: list[float], limits: Limits
) -> None:
    spec, model, root = task.spec, task.model, covariance_root(task, outcome)
    if spec.include & PER_ROW:
        _add_rows(reply, task, outcome)
    if "covariance" in spec.include:
        rows = np.full((len(errors), 1), math.nan) if root is None else model.transform @ root
        rows, known = np.ldexp(rows, np.array(model.exponents)[:, None]), np.isfinite(errors)
        reply["covariance"] = np.where(np.outer(known, known), rows @ rows.T, math.nan)
    if "history" in spec.include:
        reply["history"] = _history(task, outcome)
    if "fitted_model" in spec.include:
        reply["fitted_model"] = _stored(task, outcome, root)
    if spec.predict:
        predictor = Predictor(_stored(task, outcome, root), limits)
        reply["predictions"] = predictor.predict(
            spec.predict, spec.confidence, reply["warnings"], "predict"
        )


def _add_rows(reply: FitReply, task: Task, outcome: Outcome) -> None:
    data, include = task.data, task.spec.include
    if data.whole is None:
        raise FitError("A source gives no output for each row. Remove it from include.", "/include")
    residuals = task.model.residuals(data.whole, outcome.solution.params)
    if "fitted" in include:
        # y − residual would lose the curve in the rounding of a wild y.
        at_zero = data.whole._replace(y=np.zeros(len(residuals)))
        fitted = 0.0 - task.model.residuals(at_zero, outcome.solution.params) / data.y_scale
        reply["fitted"] = spread_over_sent(data, fitted)
    if "residuals" in include:
        reply["residuals"] = spread_over_sent(data, residuals / data.y_scale)
    if "diagnostics" in include:
        reply["diagnostics"] = diagnose(task, outcome, data.whole, residuals)


def _history(task: Task, outcome: Outcome) -> Floats:
    history, unit = np.array(outcome.solution.history, float), objective_root(task.spec, task.data)
    if task.constraints is not None and not task.spec.loss.is_robust:
        # Solvers leave out the lasso's share of fixed parameters, which never changes.
        lower, upper, _, lasso = task.constraints
        history += lasso[lower == upper] @ np.abs(lower[lower == upper])
    chosen = np.linspace(0, len(history) - 1, min(len(history), _HISTORY)).round().astype(int)
    return history[chosen] * unit * unit


def _stored(task: Task, outcome: Outcome, root: Floats | None) -> FittedModel:
    data, found, (noise, freedom) = task.data, task.data.survey, noise_of(task, outcome)
    # New readings do not centre on a quantile other than the median.
    noise *= data.unit if task.spec.loss.tau == 0.5 else math.nan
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
    if root is not None and not np.isfinite(stored["covariance_root"] or 0).all():
        stored["covariance_root"] = None
    return stored
