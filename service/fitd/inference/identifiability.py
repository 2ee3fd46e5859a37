"""Whether the data determine a curve's parameters, though its fit may look fine.

A parameter that cannot be told from zero is not poorly determined for that alone. It is if its
uncertainty would swing the curve far, or if the objective is not a parabola across that.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.curves.passes import Passes
from fitd.estimation.facts import FACTS
from fitd.estimation.lot import Lot
from fitd.formula.binding import Formula
from fitd.formula.boundaries import boundary_offsets
from fitd.formula.program import evaluate
from fitd.formula.structure import structure_of
from fitd.inference.doses import lowest_dose
from fitd.inference.levels import LEVELS
from fitd.models.curves.model import CurveModel
from fitd.models.model import linearised
from fitd.objectives.least_squares import SquaredError
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import TINY, Flags, Floats, Records, lengths
from fitd.runtime.errors import listed, quoted
from fitd.runtime.jit import BOOL, INT, check_shapes, inner, kernel, read
from fitd.solvers.solution import Stop

#: Exact data do not pin down a parameter whose effect is at the level of the solver's tolerance, so
#: the noise is taken to be at least this share of the curve's size.
_NOISE_FLOOR = 1e-10
#: Beyond this condition number a fit gets the closer look, whatever its errors are.
_SUSPECT_CONDITION = 1e5
#: An error over a value's size divided by this gives an interval about as wide as the value.
_LOOSE = 4
#: Terms this many times larger than y cancel: the fit is running off to infinity.
_CANCELLING = 1e4
#: The closer look takes a sample of this many rows, none heavier than this many typical ones.
_SAMPLE_ROWS, _HEAVIEST_ROW = 2_000, 10
#: The objective is irregular if it rises this many times more or less than its parabola.
_IRREGULAR = 2
#: Data that lie this many of their own spans from zero tie amplitudes to rates.
_FAR_SPANS = 4
#: A singular value of unit columns that is this small is rounding.
_SINGULAR = 1e-13

_FIX_ONE = "fix a parameter whose value you know"


def poorly_determined(estimate: Estimate, model: CurveModel, noise: float) -> str | None:
    """The warning's message, if it is due. `noise` is that of the scaled residuals, or NaN."""
    problem, floor = estimate.problem, _NOISE_FLOOR
    if problem.spec.loss.resists_outliers:
        floor *= _curve_size(estimate, model)
    noise = noise if noise > floor else floor
    information, is_stalled = estimate.information, estimate.solution.stop == Stop.STALLED
    fit = information.condition, estimate.sums.variation, estimate.values, information.unit_errors
    is_suspect = is_stalled or _is_suspect(*fit, model.formula.linear, noise)
    if is_suspect and (names := _undetermined(estimate, model, noise)):
        message = (
            f"The data barely constrain {listed(names)}. Measure over a wider range or more "
            f"densely, {_FIX_ONE}, or choose a simpler model."
        )
        low, high = problem.data.survey.low[0], problem.data.survey.high[0]
        if model.is_typed and low > _FAR_SPANS * (high - low):
            message += f" x is far from zero, so try (x - {low:.12g}) in its place."
        return message
    midpoint = _own_midpoint(problem, model)
    return None if midpoint < 0 else _outside(estimate, midpoint, *_range_of(problem))


def may_be_poorly_determined(lot: Lot, model: CurveModel, levels: Records) -> Flags:
    """Marks the fits that `poorly_determined` must see."""
    arrays = lot.facts, levels, lot.values, lot.unit_errors, model.formula.linear
    return _screen(*arrays, _own_midpoint(lot.first, model), lot.first.spec.model.log_x)


def _own_midpoint(problem: Problem, model: CurveModel) -> int:
    """Its index, or −1. A midpoint that members share is judged once, on the range of them all."""
    name = model.named.midpoint if model.named else None
    return model.names.index(name) if name and name not in (problem.spec.shared or ()) else -1


def midpoint_outside(estimates: Sequence[Estimate], model: CurveModel) -> str | None:
    """The message, if the midpoint that these fits have in common lies outside all their data."""
    if not (model.named and model.named.midpoint):
        return None
    lows, highs = zip(*[_range_of(own.problem) for own in estimates], strict=True)
    return _outside(estimates[0], model.names.index(model.named.midpoint), min(lows), max(highs))


def _range_of(problem: Problem) -> tuple[float, float]:
    survey = problem.data.survey
    return survey.low[0] or lowest_dose(problem) or 0.0, survey.high[0]


def _outside(estimate: Estimate, index: int, low: float, high: float) -> str | None:
    midpoint = estimate.values[index]
    if low <= midpoint <= high or index in estimate.active:
        return None
    return (
        f"{quoted(estimate.problem.model.names[index])} is {midpoint:.6g}, outside the data "
        f"({low:.6g} to {high:.6g}), so it rests on the curve's form alone. Measure on both sides "
        f"of it, or {_FIX_ONE}."
    )


def _curve_size(estimate: Estimate, model: CurveModel) -> float:
    """In scaled units. It is near 1, unless the largest y is an outlier that the curve ignores."""
    curve = model.at(estimate.problem.data.rows.sample(_SAMPLE_ROWS).x, estimate.params)
    return min(float(np.abs(curve).max()) * model.y_scale, 1.0) or 1.0


@inner()
def _is_suspect(
    condition: float,
    variation: float,
    values: Sequence[float] | Floats,
    unit_errors: Sequence[float] | Floats,
    is_linear: Flags,
    noise: float,
) -> bool:
    """A quick test, which most fits pass, of whether the closer look is needed."""
    # No standard error swings the curve by more than the noise times the condition number.
    can_swing = noise * condition > math.sqrt(variation)
    margin, is_loose = _LOOSE if can_swing else 1, False
    for k in range(len(values)):
        if can_swing or not is_linear[k]:
            is_loose |= unit_errors[k] * noise * margin > abs(values[k])
    return is_loose or condition > _SUSPECT_CONDITION


@kernel(FACTS, LEVELS, read(2), read(2), read(1, BOOL), INT, BOOL, brief=True)
def _screen(
    facts: Records,
    levels: Records,
    values: Floats,
    unit_errors: Floats,
    is_linear: Flags,
    midpoint: int,
    has_doses: bool,
) -> Flags:
    """It takes the highest floor of the noise that any fit can have. A blank hides the lowest dose,
    so a fit with a midpoint and a blank is always marked."""
    fits, size = values.shape
    check_shapes(len(facts) == len(levels) == fits and midpoint < size)
    check_shapes(unit_errors.shape == (fits, size) and len(is_linear) == size)
    marks = np.empty(fits, np.bool_)
    for k in range(fits):
        fit = facts[k]
        noise = levels[k].noise if levels[k].noise > _NOISE_FLOOR else _NOISE_FLOOR
        marks[k] = fit.stop == Stop.STALLED or _is_suspect(
            fit.condition, fit.variation, values[k], unit_errors[k], is_linear, noise
        )
        if midpoint >= 0:
            has_blank = has_doses and fit.low == 0
            marks[k] |= has_blank or not fit.low <= values[k, midpoint] <= fit.high
    return marks


def _undetermined(estimate: Estimate, model: CurveModel, noise: float) -> list[str]:
    """The names of the parameters that are poorly determined."""
    problem, params, information = estimate.problem, estimate.params, estimate.information
    data, formula = problem.data, model.formula
    if formula.linear.all():
        return []
    errors = np.multiply(information.unit_errors, noise)
    column_norms = lengths(information.design.T)
    term_sizes = column_norms * np.abs(params)
    poor = formula.linear & (term_sizes > _CANCELLING * math.sqrt(data.survey.weight))
    if information.unidentified and not _is_redundant(formula):
        poor[list(information.unidentified)] = True

    sample, variation = data.rows.sample(_SAMPLE_ROWS), estimate.sums.variation
    if data.weights.are_given:
        # A row that pins the curve by its weight must not stand for all the others.
        capped = data.rows.view(_with_capped_weights, _HEAVIEST_ROW * np.median(sample.weights))
        factor, sums = Passes(problem, capped).measure(params)
        column_norms, variation = lengths(factor[:, :-1].T), sums.variation
    sizes = _sizes(estimate, formula)
    may_be_zero = errors > sizes
    swings = (_LOOSE * errors > sizes) & (errors * column_norms > math.sqrt(variation))
    # An amplitude or a phase refers to x = 0 or x = 1, so it swings whenever that is far away.
    shaping = ~formula.linear
    shaping[structure_of(formula).phases] = False
    tested = shaping & (np.isfinite(errors) if swings.any() else may_be_zero)
    if tested.any():
        if not isinstance(problem.spec.loss, SquaredError):
            # Outliers would sway the least squares of the test.
            sample = sample._replace(y=model.at(sample.x, params))
        irregular, unstable = _probe(estimate, model, sample, errors, tested)
        poor |= (irregular & may_be_zero) | (swings & (shaping | unstable))
    if estimate.solution.stop == Stop.STALLED and not poor.any():
        poor |= shaping
    poor[list(estimate.active)] = False
    return [name for name, is_poor in zip(model.names, poor, strict=True) if is_poor]


def _sizes(estimate: Estimate, formula: Formula) -> Floats:
    """What each parameter's error is measured against: as a rule, its value.

    The objective is never a parabola at a kink or the domain's edge. So that one near zero is not
    doubted for this, its place is measured against the size that the data's spans give it.
    """
    data, sizes = estimate.problem.data, np.abs(estimate.params)
    if offsets := boundary_offsets(formula):
        spans = np.subtract(data.survey.high, data.survey.low) + TINY
        logs = np.log([*spans, 1 / data.y_scale, math.e])
        natural = np.exp(structure_of(formula).dimensions[offsets] @ logs)
        sizes[offsets] = np.maximum(sizes[offsets], natural / _LOOSE)
    return sizes


def _with_capped_weights(block: Block, most: float) -> Block:
    return block._replace(weights=np.minimum(block.weights, most))


def _probe(
    estimate: Estimate, model: CurveModel, sample: Block, errors: Floats, tested: Flags
) -> tuple[Flags, Flags]:
    """Move each tested parameter by two standard errors each way, with the others following.

    Gives those for which the objective does not rise as a parabola would; and the linear ones that
    are then carried along, or that pass through infinity.
    """
    params, root = estimate.params, estimate.information.unit_root
    solved = model.formula.linear & np.isfinite(errors)

    def lowest_at(point: Floats) -> tuple[Floats, float]:
        """The best linear parameters there, and Σ w r²."""
        columns = linearised(sample, model, np.where(solved, 0.0, point))
        if not np.isfinite(columns).all():
            return params[solved] * math.nan, math.inf
        design = columns[:-1][solved]
        norms = lengths(design).clip(TINY)
        best = np.linalg.lstsq(design.T / norms, columns[-1], rcond=None)[0] / norms
        return best, float(((columns[-1] - best @ design) ** 2).sum())

    jacobian, (centre, lowest) = model.design(sample, params)[:-1], lowest_at(params)
    irregular, unstable = np.zeros((2, len(params)), bool)
    for index in np.flatnonzero(tested):
        step = 2 * errors[index] * (root @ root[index]) / (root[index] @ root[index])
        (ahead, cost_ahead), (behind, cost_behind) = (
            lowest_at(params + step),
            lowest_at(params - step),
        )
        rise = ((cost_ahead + cost_behind) / 2 - lowest) / ((step @ jacobian) ** 2).sum()
        irregular[index] = not 1 / _IRREGULAR < rise < _IRREGULAR
        carried = ~(np.abs(ahead - behind) < 2 * errors[solved])
        turns_back = (ahead - centre) * (centre - behind) < 0
        unstable[solved] |= (carried & irregular[index]) | (turns_back & (ahead * behind <= 0))
    return irregular, unstable


@functools.lru_cache(256)
def _is_redundant(formula: Formula) -> bool:
    """Whether some parameters could not be told apart on any data, as in a*exp(b*(x-c)).

    The Jacobian is then singular wherever it is taken, so a few random points near 1 show it.
    """
    random, size = np.random.default_rng(0), len(formula.names)
    x = random.uniform(0.2, 3, (10 * size, len(formula.columns)))
    for _ in range(5):
        jacobian = evaluate(formula.program, x, random.uniform(0.2, 2, size), True)[:-1]
        if np.isfinite(jacobian).all():
            unit_columns = jacobian / lengths(jacobian)[:, None].clip(TINY)
            if np.linalg.svd(unit_columns, compute_uv=False)[-1] > _SINGULAR:
                return False
    return True
