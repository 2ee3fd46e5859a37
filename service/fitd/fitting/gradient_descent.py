"""Gradient descent on a task: its units, its start, and whether it really arrived."""

import math
from collections.abc import Callable

import numpy as np

from fitd.fitting.constraints import rule_values
from fitd.fitting.frame import Frame
from fitd.fitting.linear import least_squares
from fitd.fitting.linear.model import PolynomialModel
from fitd.fitting.methods import BY_NAME
from fitd.fitting.task import Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError
from fitd.solvers.linear import descent
from fitd.solvers.linear.descent import Batches
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

#: At the largest stable rate, the error in the stiffest direction flips sign for ever. At this
#: share of it, that error falls by 4% an update, and the softest directions lose little speed.
_STABLE_SHARE = 0.98
#: How many rates are tried for a refusal's advice. Each is at most half the one before.
_RATE_TRIALS = 12
#: A gap to the minimum of this share of y's variation is only rounding.
_EXACT_GAP = 1e-9


class _DivergenceError(Exception):
    """A descent ran away. `stable_rate` is 2 / curvature, in the caller's units."""

    def __init__(self, task: Task, scaled_stable_rate: float) -> None:
        self.stable_rate = scaled_stable_rate / task.data.unit / task.data.unit


def descend_polynomial(task: Task) -> Outcome:
    """Descend on a linear model. Call it through `or_better_rate`, which words a divergence."""
    model = least_squares.polynomial_of(task)
    choice, size = task.spec.method, len(model.names)
    factor = least_squares.origin_factor(task, model)
    own = Frame.build(model, task.constraints)
    exact_task = task._replace(control=Control(task.control.deadline))
    best = least_squares.iterate(
        exact_task, own, BY_NAME["coordinate_descent"], factor, model.origin()
    )

    # The textbook rule works on the caller's coefficients, and the other on the model's own.
    textbook = choice.learning_rate is not None
    frame = Frame.build(model, task.constraints, np.ones(size, bool)) if textbook else own
    units = np.ldexp(1.0, model.exponents)[frame.pinned] if textbook else np.ones(size)
    units, origin = units[frame.movable], model.origin()

    problem = frame.reduce(factor, model.scaled(origin))
    batches = _batches(task, model, frame, problem, units)
    bounds = np.array([problem.lower, problem.upper]) * units
    start = np.clip(_start(task, model, frame)[frame.movable] * units, *bounds)
    # A little of y's own size keeps the tolerance above rounding where y hardly varies.
    length = (
        math.hypot(*factor[int(model.has_intercept) :, -1]) + 0.1 * task.data.survey.weight**0.5
    )
    if not len(start):
        found = Solution(start, Stop.CONVERGED)
    elif choice.learning_rate is not None:
        found = _textbook(task, batches, start, bounds, choice.learning_rate)
    elif batches.size < len(batches.data):
        found = descent.descend_scaled_batches(
            batches, start, bounds, length, choice.seed, task.control
        )
    else:
        found = descent.descend_scaled(
            lambda at: (problem.design, problem.residual(at)), start, bounds, length, task.control
        )

    coordinates = frame.expand(found.params / units)
    params = frame.move(model, origin, coordinates)
    held, inverse = least_squares.pressed(task, own, factor, origin, frame.held(coordinates))
    if inverse.null is not None and not textbook:
        params = least_squares.shortened(task, factor, inverse.null, params, held)
    solved = least_squares.Solved(found._replace(params=params), choice.name, held, factor, inverse)
    outcome = least_squares.conclude(task, model, solved, refine=False)
    # The factor knows the minimum, so the gap needs no pass over the rows.
    reduced = own.reduce(factor, model.scaled(origin))
    here, there = (
        reduced.objective(_coordinates(model, own, point)[own.movable])
        for point in (params, best.solution.params)
    )
    return judged(task, outcome, here - there)


def _batches(
    task: Task, model: PolynomialModel, frame: Frame, problem: LeastSquares, units: Floats
) -> Batches:
    def rows_of(problem: LeastSquares) -> Floats:
        return np.ascontiguousarray(np.column_stack([problem.design / units, problem.target]))

    size, count, whole = task.spec.method.batch_size, task.data.rows.count, task.data.whole
    if size is None or size >= count:
        return Batches.whole(rows_of(problem))
    if whole is None:
        raise FitError(
            "Mini-batches need the rows in memory. Leave out batch_size.", "/method/batch_size"
        )
    rows = rows_of(frame.reduce(model.columns_at_origin(whole).T, model.scaled(model.origin())))
    return Batches(rows[:count], rows[count:], size, rows_of(problem))


def _coordinates(model: PolynomialModel, frame: Frame, params: Floats) -> Floats:
    change = (params - model.origin()).sum(axis=0)
    return np.where(frame.pinned >= 0, frame.origin(model.scaled(params)), change)


def _initial(task: Task) -> Floats:
    choice = task.spec.method
    drawn = np.random.default_rng(choice.seed).standard_normal(len(task.model.names))
    return drawn if choice.initial == "random" else np.zeros(len(drawn))


def textbook_start(task: Task) -> Floats:
    """The scaled parameters at the caller's starts, and otherwise at `initial` in their units."""
    given = rule_values(task.spec, task.model, "start", math.nan)
    return np.where(
        np.isnan(given), np.ldexp(_initial(task), np.negative(task.model.exponents)), given
    )


def _start(task: Task, model: PolynomialModel, frame: Frame) -> Floats:
    if task.spec.method.learning_rate is not None:
        return frame.origin(textbook_start(task))
    params = np.array([_initial(task), np.zeros(len(model.names))])
    if task.spec.parameters:
        params = least_squares.started(task, model, model.scaled(params))
    return _coordinates(model, frame, params)


def _textbook(task: Task, batches: Batches, start: Floats, bounds: Floats, rate: float) -> Solution:
    if not np.isfinite(batches.factor**2).all():
        raise _DivergenceError(task, 0.0)
    scaled_rate = rate * task.data.unit * task.data.unit
    stable = descent.largest_stable_rate(batches)
    if scaled_rate > stable and batches.size >= len(batches.data):
        raise _DivergenceError(task, stable)
    found = descent.descend_textbook(
        batches, start, bounds, scaled_rate, task.spec.method.seed, task.control
    )
    first, last = (np.linalg.norm(batches.factor @ np.append(p, -1)) for p in (start, found.params))
    if not math.isfinite(last) or (scaled_rate > stable and last > 10 * first):
        raise _DivergenceError(task, stable)
    return found


def descend_curve(
    task: Task, factor_at: Callable[[Floats], Floats], start: Floats, bounds: Floats
) -> Solution:
    def linearise(params: Floats) -> tuple[Floats, Floats]:
        factor = factor_at(params)
        return factor[:, :-1], factor[:, -1]

    rate, length = task.spec.method.learning_rate, math.sqrt(task.data.survey.weight)
    if rate is None:
        return descent.descend_scaled(linearise, start, bounds, length, task.control)
    scaled_rate, factor = rate * task.data.unit * task.data.unit, factor_at(start)
    found = descent.descend_textbook_by_passes(linearise, start, bounds, scaled_rate, task.control)
    stable, first = (
        descent.largest_stable_rate(Batches.whole(factor)),
        factor[:, -1] @ factor[:, -1],
    )
    worst = np.max(found.history, initial=0.0)
    if not math.isfinite(worst) or (scaled_rate > stable and found.history[-1] > first):
        raise _DivergenceError(task, stable)
    return found


def judged(task: Task, outcome: Outcome, gap: float, from_guess: bool = False) -> Outcome:
    """Short steps do not prove a minimum. `gap` is the objective's excess over the real one.

    A guess from the data is close before any step, so from there the gap must also be under the
    residuals' variance, which puts each parameter within a standard error of its best value.
    """
    choice, variation = task.spec.method, outcome.sums.variation
    allowed = _EXACT_GAP if choice.learning_rate is None and choice.tolerance is None else 0.01
    floor = (1e-22 if variation else allowed**2) * task.data.survey.weight
    most = allowed * variation
    if from_guess:
        most = min(most, outcome.objective / task.data.rows.count + _EXACT_GAP * variation)
    if outcome.solution.stop == Stop.CONVERGED and gap > most + floor:
        return outcome._replace(solution=outcome.solution._replace(stop=Stop.STALLED))
    return outcome


def check_rate(task: Task, factor: Floats) -> None:
    """Refuse a learning rate that is unstable at the point where a curve has this factor."""
    rate = task.spec.method.learning_rate
    if rate is not None:
        stable = descent.largest_stable_rate(Batches.whole(factor))
        if rate * task.data.unit * task.data.unit > stable:
            raise _DivergenceError(task, stable)


def or_better_rate(descend: Callable[[Task], Outcome], task: Task) -> Outcome:
    """The outcome of the descent or, where it diverges, a refusal that names a rate which does not.

    That rate has been tried, with the caller's own start, tolerance and limit of iterations.
    """
    try:
        return descend(task)
    except _DivergenceError as error:
        limit = error.stable_rate
    rate = _STABLE_SHARE * min(limit, task.spec.method.learning_rate or limit)
    advice = "No smaller rate was found that is stable. Leave it out"
    for _ in range(_RATE_TRIALS):
        rate = float(f"{rate:.3g}")  # What is tried is what the message shows.
        if not rate > 0 or task.control.deadline.expired():
            break
        method = task.spec.method._replace(learning_rate=rate)
        try:
            found = descend(task._replace(spec=task.spec._replace(method=method))).solution
        except _DivergenceError as error:
            rate = min(_STABLE_SHARE * error.stable_rate, rate / 2)
            continue
        advice = f"It converges at {rate}. Use that, or leave it out"
        if found.stop != Stop.CONVERGED:
            advice = (
                "Even the largest stable rate does not converge here, with this start and these "
                "limits. Leave it out"
            )
        break
    advice += ", and the method finds its own."
    if task.model.is_linear:  # A curve's limit moves with its parameters.
        advice += f" Rates are stable below {limit:.6g}."
    raise FitError(
        f"Gradient descent diverges at this learning_rate. {advice}",
        "/method/learning_rate",
        "diverges",
    )
