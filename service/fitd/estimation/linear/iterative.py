"""Linear least squares by an iterative solver, which works on the rows' small factor."""

import math
from collections.abc import Callable

import numpy as np

from fitd.estimation.linear.lost_rank import in_view_of_lost_rank
from fitd.estimation.linear.refinement import FactorSolution, conclude
from fitd.models.linear.model import as_linear
from fitd.problem.constraints import ActiveSet, rule_values
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.frame import Frame, frame_for
from fitd.problem.information import release_idle_bounds
from fitd.runtime.arrays import TINY, Floats, lengths
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

#: Minimises a reduced problem from a start.
Iterate = Callable[[LeastSquares, Floats, Control], Solution]


def fit_iteratively(iterate: Iterate, problem: Problem) -> Estimate:
    """Minimise Σ w r² + penalty within the bounds, from the caller's starts if there are any."""
    model = as_linear(problem.model)
    factor, start = model.factor_at_origin(problem.data.rows), model.origin()
    if any(rule.start is not None for rule in problem.spec.parameters.values()):
        origin, start = start, starting_params(problem, model.scaled(start))
        factor[:, -1] -= factor[:, :-1] @ (start - origin).sum(axis=0)
    found = solve(problem, frame_for(problem), iterate, factor, start)
    refine = found.solution.stop <= Stop.CONVERGED
    return in_view_of_lost_rank(conclude(problem, found, refine))


def solve(
    problem: Problem, frame: Frame | None, iterate: Iterate, factor: Floats, params: Floats
) -> FactorSolution:
    """Run the solver from `params`, on the factor there."""
    model, scaled = problem.model, problem.model.scaled(params)
    frame = frame or Frame.build(model, None)
    reduced = frame.reduce(factor, scaled)
    start = np.clip(frame.origin(scaled)[frame.movable], reduced.lower, reduced.upper)
    found = iterate(reduced, start, problem.control)
    coordinates = frame.expand(found.params)
    moved = frame.move(model, params, coordinates)
    at_bounds = frame.active_set(coordinates)
    active, inverse = release_idle_bounds(problem, frame, factor, params, at_bounds)
    if inverse.null is not None and not frame.lasso.any():
        moved = minimum_norm(problem, factor, inverse.null, moved, active)
    return FactorSolution(found._replace(params=moved), active, factor, inverse)


def minimum_norm(
    problem: Problem, factor: Floats, null: Floats, params: Floats, active: ActiveSet
) -> Floats:
    """The shortest of the equally good params, as `svd` gives it, if that is within the bounds.

    Length is measured in centred columns of unit length, and `null` are the free directions.
    """
    model, first = problem.model, int(problem.model.has_intercept)
    norms = lengths(factor[first:, :-1].T)
    norms = np.where(norms > np.maximum(model.rounding, math.sqrt(TINY)), norms, 1.0)
    along_null = np.linalg.lstsq(
        (null * norms[:, None])[first:], (params[0] * norms)[first:], rcond=None
    )[0]
    shortest = model.moved(params, -null @ along_null)
    scaled, (lower, upper) = model.scaled(shortest), problem.bounds()
    scaled[list(active)] = list(active.values())
    return shortest if ((scaled >= lower) & (scaled <= upper)).all() else params


def starting_params(problem: Problem, otherwise: Floats) -> Floats:
    """The params at the caller's starts, with `otherwise` for scaled parameters that have none."""
    given = rule_values(problem.spec, problem.model, "start", math.nan)
    scaled = np.clip(np.where(np.isnan(given), otherwise, given), *problem.bounds())
    return as_linear(problem.model).params_for(scaled)
