"""When a curve's fit cannot be trusted, though it may look fine."""

import functools
import math

import numpy as np

from fitd.data.rows import Block
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.curves.passes import Passes
from fitd.fitting.notices import is_stranded
from fitd.fitting.precision import lengths
from fitd.fitting.results import Notice
from fitd.fitting.task import Outcome, Task, linearised
from fitd.formula.binding import Formula
from fitd.formula.program import evaluate
from fitd.formula.structure import structure_of
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.errors import listed, quoted
from fitd.solvers.solution import Stop

_REMEDY = "fix a parameter whose value you know"


def doubts(task: Task, model: CurveModel, outcome: Outcome, noise: float) -> list[Notice]:
    """`noise` is the scaled residuals' standard deviation, or NaN."""
    notices: list[Notice] = []
    found, named, values = task.data.survey, model.named, outcome.values
    if model.formula.unused_columns:
        message = (
            f"The formula does not use {listed(model.formula.unused_columns)}. Check its "
            "spelling, or leave the column out."
        )
        notices.append({"code": "unused_column", "message": message})

    if is_stranded(task, outcome):
        return notices
    precision, size = outcome.precision, 1.0
    if task.spec.loss.name != "l2":  # The largest y may be an outlier, which the curve ignores.
        curve = model.values(task.data.rows.sample(2_000).x, outcome.solution.params)
        size = min(float(np.abs(curve).max()) * model.y_scale, 1.0) or 1.0
    noise = audible(noise, size)
    suspect = outcome.solution.stop == Stop.STALLED or is_suspect(
        model.formula,
        values,
        precision.unit_errors,
        noise,
        precision.condition,
        outcome.sums.variation,
    )
    if suspect and (
        vague := _vague(task, model, outcome, np.multiply(precision.unit_errors, noise))
    ):
        message = (
            f"The data barely constrain {listed(vague)}. Measure over a wider range or more "
            f"densely, {_REMEDY}, or choose a simpler model."
        )
        if not named and found.low[0] > 4 * (found.high[0] - found.low[0]):
            message += f" x is far from zero, so try (x - {found.low[0]:.12g}) in its place."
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


def is_suspect(
    formula: Formula,
    values: list[float],
    unit_errors: list[float],
    noise: float,
    condition: float,
    variation: float,
) -> bool:
    """Whether a fit deserves the closer look that may find it poorly determined.
    `noise` is as `audible` gives it."""
    # No standard error swings the curve by more than the noise times the condition number.
    can_swing = noise * condition > math.sqrt(variation)
    for k in range(len(values)) if can_swing else formula.nonlinear:
        if unit_errors[k] * noise * (1 + 3 * can_swing) > abs(values[k]):
            return True
    return condition > 1e5


def audible(noise: float, size: float = 1.0) -> float:
    """Exact data do not pin down a parameter whose effect is at the level of rounding. `size` is
    the curve's, in scaled units."""
    return noise if noise > 1e-10 * size else 1e-10 * size


def _vague(task: Task, model: CurveModel, outcome: Outcome, errors: Floats) -> list[str]:
    """A parameter that cannot be told from zero is not vague for that alone. It is if its
    uncertainty would swing the curve far, or if the cost is not a parabola across it."""
    formula, params, precision = model.formula, outcome.solution.params, outcome.precision
    if formula.linear.all():
        return []
    reach = lengths(precision.factor[:, :-1].T)
    # Huge terms that cancel show a fit that is running off to infinity.
    vague = formula.linear & (reach * np.abs(params) > 1e4 * math.sqrt(task.data.survey.weight))
    if precision.unidentified and not _is_redundant(formula):
        vague[list(precision.unidentified)] = True

    sample, variation = task.data.rows.sample(2_000), outcome.sums.variation
    if task.data.weights.kind != "none":
        # A row that pins the curve by its weight must not stand for all the others.
        capped = task.data.rows.view(_capped, 10 * np.median(sample.weights))
        factor, sums = Passes(task, capped).measure(params)
        reach, variation = lengths(factor[:, :-1].T), sums.variation
    unsure = errors > np.abs(params)
    swings = (4 * errors > np.abs(params)) & (errors * reach > math.sqrt(variation))
    # An amplitude or a phase refers to x = 0 or x = 1, so it swings whenever that is far away.
    shaping = ~formula.linear
    shaping[structure_of(formula).phases] = False
    tested = shaping & np.isfinite(errors) if swings.any() else shaping & unsure
    if tested.any():
        if task.spec.loss.name != "l2":  # Outliers would sway the least squares of the test.
            sample = sample._replace(y=model.values(sample.x, params))
        irregular, unstable = _profile(model, outcome, sample, errors, tested)
        vague |= (irregular & unsure) | (swings & (shaping | unstable))
    if outcome.solution.stop == Stop.STALLED:
        vague |= shaping & ~vague.any()
    vague[list(outcome.held)] = False
    return [name for name, is_vague in zip(model.names, vague, strict=True) if is_vague]


def _capped(block: Block, most: float) -> Block:
    return block._replace(weights=np.minimum(block.weights, most))


def _profile(
    model: CurveModel, outcome: Outcome, sample: Block, errors: Floats, tested: Flags
) -> tuple[Flags, Flags]:
    """Move each tested parameter by two standard errors, with the others following. Gives those
    for which the cost does not rise as a parabola would, and the linear ones that are then
    carried along, or that pass through infinity."""
    params, root = outcome.solution.params, outcome.precision.root
    solved = model.formula.linear & np.isfinite(errors)

    def lowest_at(point: Floats) -> tuple[Floats, float]:
        columns = linearised(sample, model, np.where(solved, 0.0, point))
        if not np.isfinite(columns).all():
            return params[solved] * math.nan, math.inf
        design = columns[:-1][solved]
        sizes = lengths(design).clip(1e-300)
        best = np.linalg.lstsq(design.T / sizes, columns[-1], rcond=None)[0] / sizes
        return best, float(((columns[-1] - best @ design) ** 2).sum())

    jacobian, (centre, lowest) = model.design(sample, params)[:-1], lowest_at(params)
    irregular, unstable = np.zeros((2, len(params)), bool)
    for index in np.flatnonzero(tested):
        step = 2 * errors[index] * (root @ root[index]) / (root[index] @ root[index])
        (ahead, high), (behind, low) = lowest_at(params + step), lowest_at(params - step)
        rise = ((high + low) / 2 - lowest) / ((step @ jacobian) ** 2).sum()
        irregular[index] = not 0.5 < rise < 2
        carried = ~(np.abs(ahead - behind) < 2 * errors[solved])
        turns_back = (ahead - centre) * (centre - behind) < 0
        unstable[solved] |= (carried & irregular[index]) | (turns_back & (ahead * behind <= 0))
    return irregular, unstable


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
