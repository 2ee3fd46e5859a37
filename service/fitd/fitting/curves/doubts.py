"""When a curve's fit cannot be trusted, though it may look fine."""

import math

import numpy as np

from fitd.arrays import Floats
from fitd.errors import listed, quoted
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.precision import lengths
from fitd.fitting.results import Notice
from fitd.fitting.task import Outcome, Task
from fitd.solvers.solution import Stop


def doubts(task: Task, model: CurveModel, outcome: Outcome, errors: list[float]) -> list[Notice]:
    """`errors` are the parameters' standard errors by least squares."""
    notices: list[Notice] = []
    found, named, values = task.data.survey, model.named, outcome.values
    if model.formula.unused_columns:
        message = (
            f"The formula does not use {listed(model.formula.unused_columns)}. Check its "
            "spelling, or leave the column out."
        )
        notices.append({"code": "unused_column", "message": message})

    suspect = outcome.solution.stop == Stop.STALLED or outcome.precision.condition > 1e5
    for value, error in zip(values, errors, strict=True):
        suspect = suspect or error > abs(value)
    vague = _vague(task, model, outcome, np.array(errors)) if suspect else None
    if vague:
        message = (
            f"The data barely constrain {listed(vague)}. Measure over a wider range or more "
            "densely, fix a parameter whose value you know, or choose a simpler model."
        )
        notices.append({"code": "poorly_determined", "message": message})
    elif named and named.midpoint:
        index = model.names.index(named.midpoint)
        if index not in outcome.held and not found.low[0] <= values[index] <= found.high[0]:
            message = (
                f"{quoted(named.midpoint)} is {values[index]:.6g}, outside the data "
                f"({found.low[0]:.6g} to {found.high[0]:.6g}), so it rests on the curve's form "
                "alone. Measure on both sides of it, or fix a parameter whose value you know."
            )
            notices.append({"code": "poorly_determined", "message": message})
    return notices


def _vague(task: Task, model: CurveModel, outcome: Outcome, errors: Floats) -> list[str]:
    """A parameter that cannot be told from zero is not vague for that alone. It is if its
    uncertainty, by itself, would swing the curve by more than y varies, or bend it."""
    formula, params = model.formula, outcome.solution.params
    reach = lengths(outcome.precision.factor[:, :-1].T)
    variation, length = math.sqrt(outcome.sums[3]), math.sqrt(task.data.survey.weight)
    vague = np.zeros(len(params), bool)
    if not formula.linear.all():
        # Huge terms that cancel, or a parameter with no effect, show a fit running to infinity.
        vague |= formula.linear & (reach * np.abs(params) > 1e4 * length)
        vague |= ~formula.linear & (reach * np.abs(params) < 1e-8 * variation) & ~(errors < np.inf)
        unsure = errors > np.abs(params)
        vague |= unsure & (errors * reach > 4 * variation)
        sample = task.data.rows.sample(500)
        columns = model.columns(sample, params)
        for index in np.flatnonzero(unsure & ~vague & ~formula.linear):
            step = errors[index] * (np.arange(len(params)) == index)
            ahead, behind = (model.columns(sample, params + sign * step)[-1] for sign in (1, -1))
            bend = np.linalg.norm(ahead + behind - 2 * columns[-1]) / 2
            vague[index] = not bend < 0.3 * errors[index] * np.linalg.norm(columns[index])
        if model.named:
            vague[list(outcome.precision.unidentified)] = True
        if outcome.solution.stop == Stop.STALLED and task.spec.method.name != "gradient_descent":
            vague |= ~formula.linear & ~vague.any()
    vague[list(outcome.held)] = False
    return [name for name, is_vague in zip(model.names, vague, strict=True) if is_vague]
