"""Linear least squares without iteration: reduce the rows to a triangle, and invert that."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fitd.data.rows import Rows
from fitd.estimation.linear.refinement import FactorSolution, conclude
from fitd.models.factoring import condition_limit, is_well_conditioned
from fitd.models.linear.model import LinearModel, as_linear
from fitd.models.linear.spline import as_spline
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem, in_callers_units
from fitd.problem.estimate import Estimate
from fitd.problem.frame import Frame, frame_for
from fitd.problem.information import Information, Invert, invert_free, standard_errors
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.solvers.linalg import bands, factors
from fitd.solvers.linalg.direct import solve_svd, solve_triangular
from fitd.solvers.solution import Solution

#: Asked for by name, the normal equations may lose 1e-6 of the standard errors: condition² · ε.
_NAMED_CONDITION = 1e5
#: QR and the SVD are accurate at any condition number that is finite.
_ANY_CONDITION = 1e300


class DirectMethod(Record, frozen=True):
    """A way to reduce the rows to a triangle, and a way to solve that."""

    name: str
    #: Takes the rows, and a function that gives a block's columns or its band.
    factorise: Callable[[Rows, Any], Floats]
    invert: Invert

    @property
    def squares_condition(self) -> bool:
        return self.factorise is factors.by_normal_equations


CLOSED_FORM = DirectMethod("closed_form", factors.by_normal_equations, solve_triangular)
NORMAL_EQUATIONS = DirectMethod("normal_equations", factors.by_normal_equations, solve_triangular)
QR = DirectMethod("qr", factors.by_householder, solve_triangular)
SVD = DirectMethod("svd", factors.by_householder, solve_svd)
#: What is tried in turn, if no method was named and the fastest proves inaccurate.
FALLBACKS = (QR, SVD)
#: The same for a spline, whose rows are so short that rotating them is the fastest way as well.
BANDED = tuple(method._replace(factorise=bands.by_rotations) for method in FALLBACKS)


def fit_directly(method: DirectMethod, problem: Problem) -> Estimate:
    """By this method; or, if the caller named none, by the first from it on that is accurate."""
    return fit_by_first_of((method,) if problem.spec.method.name else (method, *FALLBACKS), problem)


def fit_by_first_of(methods: Sequence[DirectMethod], problem: Problem) -> Estimate:
    """Minimise Σ w r² + ‖ridge · b‖², with any fixed parameters in their places."""
    model, rows, frame = as_linear(problem.model), problem.data.rows, frame_for(problem)
    is_plain = frame is None and methods[0].squares_condition
    if is_plain and (estimate := _in_one_call(problem, model, methods[0])):
        return estimate
    if problem.spec.model.is_smoother and len(methods) > 1:
        found = solve(problem, frame, BANDED, rows, as_spline(model).band_at_origin, model.origin())
        return conclude(problem, found, refine=True)
    normal = model.factor_at_origin(rows) if model.is_factored else None
    if normal is not None and not is_well_conditioned(model, rows.count, normal):
        normal = None
    found = solve(problem, frame, methods, rows, model.columns_at_origin, model.origin(), normal)
    return conclude(problem, found, refine=True)


def solve(
    problem: Problem,
    frame: Frame | None,
    methods: Sequence[DirectMethod],
    rows: Rows,
    columns: factors.Columns | bands.BandOf,
    params: Floats,
    normal: Floats | None = None,
) -> FactorSolution:
    """Minimise over these rows by the first method that is accurate on them.

    `columns` linearises a block at `params`, and `normal` is the normal equations' factor there,
    if it is known.
    """
    model, is_named = problem.model, len(methods) == 1
    active: ActiveSet = {}
    shift = np.zeros(len(model.names))
    if frame is not None:  # First put the fixed parameters in their places.
        origin = frame.origin(model.scaled(params))
        coordinates = np.clip(origin, frame.lower, frame.upper)
        active, shift = frame.active_set(coordinates), frame.step(coordinates - origin)
        params = frame.move(model, params, coordinates)

    made: dict[factors.Factorise, Floats] = {}
    for method in methods:
        limit = _ANY_CONDITION
        if method.squares_condition:
            if rows.count < len(model.names) and not is_named:
                continue  # XᵀX of wide data is larger than X.
            limit = _NAMED_CONDITION if is_named else condition_limit(model, rows.count)
        if (factor := made.get(method.factorise)) is None:
            factor = normal if method.squares_condition else None
            if factor is None:
                factor = method.factorise(rows, columns)
            if frame is not None:
                factor[:, -1] -= factor[:, :-1] @ shift
            made[method.factorise] = factor
        inverse = invert_free(problem, frame, factor, params, active, method.invert)
        if inverse.condition <= limit:
            solution = Solution(model.moved(params, inverse.params))
            return FactorSolution(solution, active, factor, inverse, method.name)

    by_qr = invert_free(problem, frame, QR.factorise(rows, columns), params, active, QR.invert)
    raise _inaccurate(methods[0], is_full_rank=by_qr.condition < math.inf)


def _inaccurate(method: DirectMethod, is_full_rank: bool) -> FitError:
    how = "too nearly dependent" if is_full_rank else "dependent"
    reason = f"{method.name} cannot solve this accurately: the columns are {how}."
    able = ", ".join(each.name for each in (FALLBACKS if is_full_rank else [SVD]))
    return FitError(f"{reason} Use auto, or one of: {able}.", "/method", reason)


def _in_one_call(problem: Problem, model: LinearModel, method: DirectMethod) -> Estimate | None:
    """`solve` and `conclude` for small data, if their first steps are enough."""
    whole = problem.data.whole
    found = None if whole is None else model.solve_small(whole)
    if found is None:
        return None
    size, errors = len(model.names), standard_errors(model, found.unit_root)
    return Estimate(
        problem,
        Solution(found.params),
        in_callers_units(found.scaled.tolist(), model.exponents),
        {},
        found.sums,
        Information(found.factor, found.unit_root, errors, size, size, found.condition),
        found.sums.weighted_squares,
        method.name,
    )
