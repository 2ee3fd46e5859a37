"""When a curve's fit cannot be trusted, though it may look fine."""

import functools
import math

import numpy as np

from fitd.arrays import Flags, Floats
from fitd.errors import listed, quoted
from fitd.fitting.curves.formula import Formula
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.curves.structure import structure_of
from fitd.fitting.precision import lengths
from fitd.fitting.results import Notice
from fitd.fitting.task import Outcome, Task
from fitd.solvers.program import evaluate
from fitd.solvers.rows import Block
from fitd.solvers.solution import Stop

_REMEDY = "fix a parameter whose value you know"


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
    if suspect and (vague := _vague(task, model, outcome, np.array(errors))):
        message = (
            f"The data barely constrain {listed(vague)}. Measure over a wider range or more "
            f"densely, {_REMEDY}, or choose a simpler model."
        )
        notices.append({"code": "poorly_determined", "message": message})
    elif named and named.midpoint:
        index = model.names.index(named.midpoint)
        if index not in outcome.held and not found.low[0] <= values[index] <= found.high[0]:
            message = (
                f"{quoted(named.midpoint)} is {values[index]:.6g}, outside the data "
                f"({found.low[0]:.6g} to {found.high[0]:.6g}), so it rests on the curve's form "
                f"alone. Measure on both sides of it, or {_REMEDY}."
            )
            notices.append({"code": "poorly_determined", "message": message})
    return notices


def _vague(task: Task, model: CurveModel, outcome: Outcome, errors: Floats) -> list[str]:
    """A parameter that cannot be told from zero is not vague for that alone. It is if its
    uncertainty, by itself, would swing the curve by more than y varies, or would bend it."""
    formula, params, precision = model.formula, outcome.solution.params, outcome.precision
    if formula.linear.all():
        return []
    reach, sample = lengths(precision.factor[:, :-1].T), task.data.rows.sample(2_000)
    # Huge terms that cancel show a fit that is running off to infinity.
    vague = formula.linear & (reach * np.abs(params) > 1e4 * math.sqrt(task.data.survey.weight))
    if precision.unidentified and not _is_redundant(formula):
        vague[list(precision.unidentified)] = True

    unsure = errors > np.abs(params)
    swings = unsure & (errors * reach > 4 * math.sqrt(outcome.sums[3]))
    columns = model.columns(sample, params)
    for index in np.flatnonzero(unsure & ~swings & ~formula.linear):
        step = errors[index] * (np.arange(len(params)) == index)
        ahead, behind = (model.columns(sample, params + sign * step)[-1] for sign in (1, -1))
        bend = np.linalg.norm(ahead + behind - 2 * columns[-1]) / 2
        swings[index] = not bend < 0.3 * errors[index] * np.linalg.norm(columns[index])
    # An amplitude or a phase refers to x = 0 or x = 1, and is uncertain if that is far away.
    relative = formula.linear.copy()
    relative[structure_of(formula).phases] = True
    free = np.isfinite(errors)
    if (swings & ~relative).any() or (
        swings.any() and not _is_regular(model, outcome, sample, errors, swings)
    ):
        vague |= swings
    if outcome.solution.stop == Stop.STALLED and outcome.method != "gradient_descent":
        vague |= ~formula.linear & ~(vague & free).any()
    vague[list(outcome.held)] = False
    return [name for name, is_vague in zip(model.names, vague, strict=True) if is_vague]


def _is_regular(
    model: CurveModel, outcome: Outcome, sample: Block, errors: Floats, watched: Flags
) -> bool:
    """Move each nonlinear parameter by two standard errors, with the others following. In a
    regular fit the cost rises about as a parabola says, and no watched amplitude changes sign."""
    params, root, free = outcome.solution.params, outcome.precision.root, np.isfinite(errors)
    solved = model.formula.linear & free

    def profile(point: Floats) -> tuple[Floats, float]:
        columns = model.columns(sample, np.where(solved, 0.0, point))
        if not np.isfinite(columns).all():
            return -params[solved], math.inf
        design = columns[:-1][solved]
        sizes = lengths(design)
        best = np.linalg.lstsq(design.T / sizes, columns[-1], rcond=None)[0] / sizes
        return best, float(((columns[-1] - best @ design) ** 2).sum())

    jacobian = model.columns(sample, params)[:-1]
    for index in np.flatnonzero(free & ~model.formula.linear):
        step = 2 * errors[index] * (root @ root[index]) / (root[index] @ root[index])
        (ahead, high), (behind, low) = profile(params + step), profile(params - step)
        rise = ((high + low) / 2 - profile(params)[1]) / ((step @ jacobian) ** 2).sum()
        if not 0.5 < rise < 2 or (watched[solved] & (ahead * behind <= 0)).any():
            return False
    return True


@functools.lru_cache(256)
def _is_redundant(formula: Formula) -> bool:
    """Whether some parameters could not be told apart on any data, as in a*exp(b*(x-c))."""
    random, size = np.random.default_rng(0), len(formula.names)
    x = random.uniform(0.2, 3, (10 * size, len(formula.columns)))
    for _ in range(5):
        slopes = evaluate(formula.program, x, random.uniform(0.2, 2, size), True)[:-1]
        if np.isfinite(slopes).all():
            singular = np.linalg.svd(
                slopes / lengths(slopes)[:, None].clip(1e-300), compute_uv=False
            )
            if singular[-1] > 1e-13:
                return False
    return True
