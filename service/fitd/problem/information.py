"""What the Jacobian at a fit says of its parameters: the rank, and which are identified."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fitd.formula.boundaries import placed_by_boundaries
from fitd.models.curves.model import CurveModel
from fitd.models.model import Model
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem, in_callers_units
from fitd.problem.frame import Frame, frame_for
from fitd.runtime.arrays import TINY, Floats, lengths
from fitd.runtime.record import Record
from fitd.solvers.linalg.direct import Inverse, rank_tolerance, solve_any_rank
from fitd.solvers.linalg.factors import squared, triangle

#: Solves a square factor, given its columns' rounding, a tolerance on the rank, and how many
#: leading columns are known to be independent.
Invert = Callable[[Floats, Floats, float, int], Inverse]

#: A derivative gathers the rounding of a whole formula, so its rank needs this much more room.
FORMULA_ROUNDING = 10
#: A share of a unit vector that is surely more than the rounding of an SVD: a few times √ε.
_VISIBLE_SHARE = 1e-7


class Information(Record, frozen=True):
    """JᵀWJ at the fit, by way of its factor and its inverse."""

    #: The factor of √w · [Jacobian | residuals].
    factor: Floats
    #: K with K Kᵀ = (JᵀWJ)⁺, over the params that are not active: their covariance for unit noise.
    unit_root: Floats
    #: The standard errors of the caller's parameters for unit noise, or NaN where there is none.
    unit_errors: list[float]
    rank: int
    #: The rank, or under a penalty the trace of the hat matrix.
    effective_parameters: float
    #: For columns of unit length. It is infinite if the rank is not full.
    condition: float
    #: The parameters that some change could move without moving the curve.
    unidentified: Sequence[int] = ()

    @property
    def design(self) -> Floats:
        """A small matrix that stands for √w · Jacobian: the two have the same Gram matrix."""
        return self.factor[:, :-1]


def invert_free(
    problem: Problem,
    frame: Frame | None,
    factor: Floats,
    params: Floats,
    active: ActiveSet,
    invert: Invert = solve_any_rank,
) -> Inverse:
    """Solve the linearised problem, with its ridge, leaving the `active` parameters where they are.

    The answer is a step from `params`, and all of it is in the model's coordinates.
    """
    model = problem.model
    tolerance = rank_tolerance(problem.data.rows.count, len(model.names))
    if not model.is_linear:
        tolerance *= FORMULA_ROUNDING
    if frame is None:
        return invert(squared(factor), model.rounding, tolerance, int(model.has_intercept))
    free = np.array([index not in active for index in frame.pinned.tolist()])
    stacked = frame.with_ridge(factor, model.scaled(params), free)
    has_plain_intercept = model.has_intercept and free[0] and frame.pinned[0] < 0
    found = invert(
        squared(triangle(stacked)), frame.rounding[free], tolerance, int(has_plain_intercept)
    )
    directions = frame.directions_of(free)
    null = None if found.null is None else directions @ found.null
    return Inverse(directions @ found.params, directions @ found.root, found.condition, null)


def release_idle_bounds(
    problem: Problem, frame: Frame | None, factor: Floats, params: Floats, active: ActiveSet
) -> tuple[ActiveSet, Inverse]:
    """The bounds that really hold, and the inverse for the other parameters.

    A bound holds nothing if free columns can stand in for its own. That parameter is not pressed
    against it, but unidentified.
    """
    inverse = invert_free(problem, frame, factor, params, active)
    if frame is None or not active or problem.spec.is_penalised:
        return active, inverse
    columns = factor[:, :-1] @ frame.directions
    free_basis = factor[:, :-1] @ inverse.root
    own_part = lengths((columns - free_basis @ (free_basis.T @ columns)).T)
    replaceable = own_part <= _VISIBLE_SHARE * lengths(columns.T) + frame.rounding
    idle = frame.pinned[frame.movable & replaceable].tolist()
    fewer = {index: value for index, value in active.items() if index not in idle}
    if len(fewer) == len(active):
        return active, inverse
    wider = invert_free(problem, frame, factor, params, fewer)
    has_same_rank = wider.root.shape == inverse.root.shape
    return (fewer, wider) if has_same_rank else (active, inverse)


def standard_errors(model: Model, root: Floats) -> list[float]:
    """Of the caller's parameters, from a root of the params' covariance."""
    rows = np.dot(model.transform, root).tolist()
    return in_callers_units(list(itertools.starmap(math.hypot, rows)), model.exponents)


def assess(problem: Problem, factor: Floats, inverse: Inverse, active: ActiveSet) -> Information:
    """The information in a factor, whose `inverse` leaves out the `active` parameters."""
    model, root, rank = problem.model, inverse.root, inverse.root.shape[1]
    if problem.spec.is_penalised:
        # Rounded, so that a whole number of parameters comes out whole.
        hat_trace = round(float(((factor[:, :-1] @ root) ** 2).sum()), 12)
        effective = min(hat_trace, float(rank), problem.data.rows.count)
        no_errors = [math.nan] * len(model.names)
        return Information(factor, root, no_errors, rank, effective, inverse.condition)
    errors, condition, unidentified = standard_errors(model, root), inverse.condition, list[int]()
    if inverse.null is not None:
        condition = math.inf
        unidentified = [k for k in _moved_by(model, factor, inverse.null) if k not in active]
    for index in (*active, *unidentified):
        errors[index] = math.nan
    return Information(factor, root, errors, rank, rank, condition, unidentified)


def information_at(
    problem: Problem, factor: Floats, params: Floats, active: ActiveSet
) -> tuple[ActiveSet, Information]:
    """Where a loss other than least squares has ended: the bounds that really hold, and the
    information in the factor there."""
    factor = np.where(np.isfinite(factor), factor, 0.0)
    active, inverse = release_idle_bounds(problem, frame_for(problem), factor, params, active)
    return active, allow_for_boundaries(problem, assess(problem, factor, inverse, active), params)


def allow_for_boundaries(problem: Problem, information: Information, params: Floats) -> Information:
    """A parameter with no slope, such as the place of a step, has no standard error. Yet the data
    may have chosen it, and then it is identified and takes a degree of freedom."""
    model, survey, unidentified = problem.model, problem.data.survey, information.unidentified
    if not (unidentified and isinstance(model, CurveModel)):
        return information
    ends = model.shifted(np.array([survey.low, survey.high]))
    flat = {k for k in unidentified if not information.design[:, k].any()}
    placed = flat.intersection(placed_by_boundaries(model.formula, params, ends))
    return information._replace(
        effective_parameters=information.effective_parameters + len(placed),
        unidentified=[k for k in unidentified if k not in placed],
    )


def _moved_by(model: Model, factor: Floats, null: Floats) -> list[int]:
    """The caller's parameters that change along the directions which the data cannot see."""
    norms = lengths(factor[:, :-1].T)
    norms = np.where(norms > np.maximum(model.rounding, TINY), norms, 1.0)
    unit_null = null / lengths((null * norms[:, None]).T)
    change = lengths(model.transform @ unit_null)
    return np.flatnonzero(change > _VISIBLE_SHARE * lengths(model.transform / norms)).tolist()
