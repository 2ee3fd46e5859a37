"""Gradient descent on a linear model. Whole-batch steps work on the rows' small factor."""

import math

import numpy as np

from fitd.estimation.gradient_descent.checks import DivergenceError, judged, scaled_rate
from fitd.estimation.gradient_descent.starts import initial_values, textbook_start
from fitd.estimation.linear import iterative
from fitd.estimation.linear.refinement import FactorSolution, conclude
from fitd.models.linear.model import LinearModel, as_linear
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.frame import Frame
from fitd.problem.information import release_idle_bounds
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError
from fitd.solvers.linear import descent, momentum
from fitd.solvers.linear.coordinate_descent import solve_coordinate_descent
from fitd.solvers.linear.descent import Batches
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Solution, Stop

#: This share of y's own size keeps the tolerance above rounding where y hardly varies.
_SIZE_SHARE = 0.1
#: Mini-batches may wander at a rate that is not stable. Residuals this many times longer than at
#: the start have diverged.
_RUNAWAY = 10


def descend(problem: Problem) -> Estimate:
    """Minimise Σ w r² + ‖ridge · b‖² within the bounds. It may raise a `DivergenceError`."""
    model = as_linear(problem.model)
    size, origin = len(model.names), model.origin()
    factor = model.factor_at_origin(problem.data.rows)
    own_frame = Frame.build(model, problem.constraints)

    # The textbook rule works on the caller's coefficients, and the other on the model's own.
    is_textbook = problem.spec.method.learning_rate is not None
    frame, units = own_frame, np.ones(size)
    if is_textbook:
        frame = Frame.build(model, problem.constraints, np.ones(size, bool))
        units = np.ldexp(1.0, model.exponents)[frame.pinned]
    found = _run(problem, model, frame, factor, units[frame.movable])

    coordinates = frame.expand(found.params / units[frame.movable])
    params = frame.move(model, origin, coordinates)
    at_bounds = frame.active_set(coordinates)
    active, inverse = release_idle_bounds(problem, own_frame, factor, origin, at_bounds)
    if inverse.null is not None and not is_textbook:
        params = iterative.minimum_norm(problem, factor, inverse.null, params, active)
    solved = FactorSolution(found._replace(params=params), active, factor, inverse)
    return judged(conclude(problem, solved, refine=False), _gap(problem, own_frame, factor, params))


def _run(
    problem: Problem, model: LinearModel, frame: Frame, factor: Floats, units: Floats
) -> Solution:
    """The descent itself, in the frame's movable coordinates times `units`."""
    reduced = frame.reduce(factor, model.scaled(model.origin()))
    batches = _batches(problem, model, frame, reduced, units)
    bounds = np.array([reduced.lower, reduced.upper]) * units
    start = np.clip(_start(problem, model, frame)[frame.movable] * units, *bounds)
    if not len(start):
        return Solution(start, Stop.CONVERGED)
    if (rate := scaled_rate(problem)) is not None:
        return _by_textbook_rule(problem, batches, start, bounds, rate)
    y_length = math.hypot(*factor[int(model.has_intercept) :, -1])
    y_length += _SIZE_SHARE * problem.data.survey.weight**0.5
    if batches.size < len(batches.data):
        seed = problem.spec.method.seed
        return descent.descend_scaled_batches(
            batches, start, bounds, y_length, seed, problem.control
        )
    return momentum.descend_linear(
        reduced.design, reduced.target, start, bounds, y_length, problem.control
    )


def _by_textbook_rule(
    problem: Problem, batches: Batches, start: Floats, bounds: Floats, rate: float
) -> Solution:
    if not np.isfinite(batches.factor**2).all():
        raise DivergenceError(problem, 0.0)
    stable = descent.largest_stable_rate(batches)
    if rate > stable and batches.size >= len(batches.data):
        raise DivergenceError(problem, stable)
    seed = problem.spec.method.seed
    found = descent.descend_textbook(batches, start, bounds, rate, seed, problem.control)
    first, last = (np.linalg.norm(batches.factor @ np.append(p, -1)) for p in (start, found.params))
    if not math.isfinite(last) or (rate > stable and last > _RUNAWAY * first):
        raise DivergenceError(problem, stable)
    return found


def _batches(
    problem: Problem, model: LinearModel, frame: Frame, reduced: LeastSquares, units: Floats
) -> Batches:
    def rows_of(system: LeastSquares) -> Floats:
        return np.ascontiguousarray(np.column_stack([system.design / units, system.target]))

    size, count, whole = problem.spec.method.batch_size, problem.data.rows.count, problem.data.whole
    if size is None or size >= count:
        return Batches.whole(rows_of(reduced))
    if whole is None:
        raise FitError(
            "Mini-batches need the rows in memory. Leave out batch_size.", "/method/batch_size"
        )
    rows = rows_of(frame.reduce(model.columns_at_origin(whole).T, model.scaled(model.origin())))
    return Batches(rows[:count], rows[count:], size, rows_of(reduced))


def _start(problem: Problem, model: LinearModel, frame: Frame) -> Floats:
    """In the frame's coordinates."""
    if problem.spec.method.learning_rate is not None:
        return frame.origin(textbook_start(problem))
    params = np.array([initial_values(problem), np.zeros(len(model.names))])
    if problem.spec.parameters:
        params = iterative.starting_params(problem, model.scaled(params))
    return _coordinates(model, frame, params)


def _coordinates(model: LinearModel, frame: Frame, params: Floats) -> Floats:
    change = (params - model.origin()).sum(axis=0)
    return np.where(frame.pinned >= 0, frame.origin(model.scaled(params)), change)


def _gap(problem: Problem, frame: Frame, factor: Floats, params: Floats) -> float:
    """How far the objective is above its minimum. The factor knows that without a pass."""
    model = as_linear(problem.model)
    reduced = frame.reduce(factor, model.scaled(model.origin()))
    here = _coordinates(model, frame, params)[frame.movable]
    start = np.clip(0.0, reduced.lower, reduced.upper)
    best = solve_coordinate_descent(reduced, start, problem.without_limits().control)
    return reduced.objective(here) - reduced.objective(best.params)
