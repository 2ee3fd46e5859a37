"""Linear least squares: reduce the rows to a factor, solve, and refine in double-double."""

import math

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, Rows
from fitd.data.survey import Sums, merge_sums
from fitd.fitting.constraints import rule_values
from fitd.fitting.frame import Frame
from fitd.fitting.linear.model import PolynomialModel
from fitd.fitting.methods import Method, refusal
from fitd.fitting.precision import (
    assess,
    in_callers_units,
    invert_free,
    lengths,
    penalty_at,
    reported_values,
    unit_errors_of,
)
from fitd.fitting.task import Held, Outcome, Precision, Task
from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record
from fitd.solvers.linalg import exact, factors
from fitd.solvers.linalg.direct import REFINED, SMALL_CONDITION, Inverse, solve_triangular
from fitd.solvers.solution import Solution, Stop

#: Where QR would be costly, "auto" lets the normal equations lose 1e-10 in the standard errors.
#: Named, they may lose 1e-6. Refinement mends the rest.
_LARGE_CONDITION, _NAMED_CONDITION = 1e3, 1e5


class Solved(Record, frozen=True):
    """The minimum of a factor's problem."""

    solution: Solution
    method: str
    held: Held
    factor: Floats
    inverse: Inverse


def polynomial_of(task: Task) -> PolynomialModel:
    assert isinstance(task.model, PolynomialModel)
    return task.model


def condition_limit(task: Task) -> float:
    small = task.data.rows.count * len(task.model.names) ** 2 < 1e6
    return SMALL_CONDITION if small else _LARGE_CONDITION


def is_well_conditioned(task: Task, factor: Floats) -> bool:
    """Whether the normal equations are accurate enough to have given this factor."""
    # The factor of wide data has too few rows for the kernel, which checks no bounds.
    inverse = solve_triangular(factors.squared(factor), task.model.noise, 0.0)
    return inverse.condition <= condition_limit(task)


def best_factor(task: Task, rows: Rows, columns: factors.Columns) -> Floats:
    """By the normal equations where they are accurate, and otherwise by QR."""
    if rows.count > len(task.model.names):
        factor = factors.by_normal_equations(rows, columns)
        if is_well_conditioned(task, factor):
            return factor
    return factors.by_householder(rows, columns)


def origin_factor(task: Task, model: PolynomialModel) -> Floats:
    """The best factor at the model's origin. Standardising, choosing λ and fitting all need it."""
    rows = task.data.rows
    if model.factored is None or model.factored[0] is not rows:
        model.factored = (
            rows,
            best_factor(task._replace(model=model), rows, model.columns_at_origin),
        )
    return model.factored[1].copy()


def solve(
    task: Task,
    frame: Frame | None,
    methods: list[Method],
    rows: Rows,
    columns: factors.Columns,
    params: Floats,
    normal: Floats | None = None,
) -> Solved:
    """Minimise by the first method that is accurate. `columns` linearises at `params`, and `normal`
    is the normal equations' factor there, if it is known."""
    if methods[0].iterative:
        return iterate(task, frame, methods[0], best_factor(task, rows, columns), params)
    model, named, shift = task.model, len(methods) == 1, None
    held: Held = {}
    if frame is not None:  # First put the fixed parameters in their places.
        origin = frame.origin(model.scaled(params))
        coordinates = np.clip(origin, frame.lower, frame.upper)
        held, shift = frame.held(coordinates), frame.directions @ (coordinates - origin)
        params = frame.move(model, params, coordinates)
    factor, made_by = params, None
    for method in methods:
        if method.factorise is None or method.solver is None:
            break
        # "auto" tries one method that squares the condition number, and none on wide data.
        squares = method.factorise is not factors.by_householder
        if squares and not named and (made_by or rows.count < len(model.names)):
            continue
        if method.factorise is not made_by:
            made_by = method.factorise
            factor = normal if squares and normal is not None else made_by(rows, columns)
            if shift is not None:
                factor[:, -1] -= factor[:, :-1] @ shift
        inverse = invert_free(task, frame, factor, params, held, method.solver)
        limit = (_NAMED_CONDITION if named else condition_limit(task)) if squares else 1e300
        if inverse.condition <= limit:
            solution = Solution(model.moved(params, inverse.params))
            return Solved(solution, method.name, held, factor, inverse)
    factor = factors.by_householder(rows, columns)
    independent = invert_free(task, frame, factor, params, held, solve_triangular).condition < 1e300
    raise refusal(
        f"{methods[0].name} cannot solve this accurately: the columns are "
        f"{'too nearly ' * independent}dependent.",
        ["qr", "svd"] if independent else ["svd"],
    )


def iterate(
    task: Task, frame: Frame | None, method: Method, factor: Floats, params: Floats
) -> Solved:
    """Run an iterative solver on the factor at `params`."""
    model, scaled = task.model, task.model.scaled(params)
    frame = frame or Frame.build(model, None)
    problem = frame.reduce(factor, scaled)
    start = np.clip(frame.origin(scaled)[frame.movable], problem.lower, problem.upper)
    assert method.solver is not None
    found = method.solver(problem, start, task.control)
    coordinates = frame.expand(found.params)
    moved = frame.move(model, params, coordinates)
    held, inverse = pressed(task, frame, factor, params, frame.held(coordinates))
    if inverse.null is not None and not frame.lasso.any():
        moved = shortened(task, factor, inverse.null, moved, held)
    return Solved(found._replace(params=moved), method.name, held, factor, inverse)


def pressed(
    task: Task, frame: Frame | None, factor: Floats, params: Floats, held: Held
) -> tuple[Held, Inverse]:
    """The held parameters, and the inverse for the rest. A bound holds nothing if free columns can
    stand in for its own: that parameter is not pressed against it, but unidentified."""
    inverse = invert_free(task, frame, factor, params, held)
    if frame is None or not held or task.spec.is_penalised:
        return held, inverse
    columns, basis = factor[:, :-1] @ frame.directions, factor[:, :-1] @ inverse.root
    left = lengths((columns - basis @ (basis.T @ columns)).T)
    idle = frame.pinned[frame.movable & (left <= 1e-7 * lengths(columns.T) + frame.noise)].tolist()
    fewer = {index: value for index, value in held.items() if index not in idle}
    wider = invert_free(task, frame, factor, params, fewer) if len(fewer) < len(held) else inverse
    return (fewer, wider) if wider.root.shape == inverse.root.shape else (held, inverse)


def shortened(task: Task, factor: Floats, null: Floats, params: Floats, held: Held) -> Floats:
    """The shortest of the equally good params, as `svd` gives it, if that is within the bounds."""
    first = int(task.model.has_intercept)
    sizes = lengths(factor[first:, :-1].T)
    sizes = np.where(sizes > np.maximum(task.model.noise, 1e-150), sizes, 1.0)
    shares = np.linalg.lstsq(
        (null * sizes[:, None])[first:], (params[0] * sizes)[first:], rcond=None
    )[0]
    shortest = task.model.moved(params, -null @ shares)
    if task.constraints is None:
        return shortest
    scaled, (lower, upper, _, _) = task.model.scaled(shortest), task.constraints
    scaled[list(held)] = list(held.values())
    return shortest if ((scaled >= lower) & (scaled <= upper)).all() else params


def started(task: Task, model: PolynomialModel, unnamed: Floats) -> Floats:
    """The params at the caller's starts, with `unnamed` for scaled parameters that have none."""
    given = rule_values(task.spec, model, "start", math.nan)
    scaled = np.where(np.isnan(given), unnamed, given)
    if task.constraints is not None:
        scaled = np.clip(scaled, task.constraints.lower, task.constraints.upper)
    return model.moved(np.zeros((2, len(scaled))), np.linalg.solve(model.transform, scaled))


def fit_least_squares(
    task: Task, model: PolynomialModel, frame: Frame | None, methods: list[Method]
) -> Outcome:
    if frame is None and (outcome := _in_one_call(task, model, methods[0])):
        return outcome
    params, columns = model.origin(), model.columns_at_origin
    if methods[0].iterative:
        factor, start = origin_factor(task, model), params
        if any(rule.start is not None for rule in task.spec.parameters.values()):
            start = started(task, model, model.scaled(params))
            factor[:, -1] -= factor[:, :-1] @ (start - params).sum(axis=0)
        solved = iterate(task, frame, methods[0], factor, start)
    else:
        known = origin_factor(task, model) if model.factored else None
        normal = known if known is not None and is_well_conditioned(task, known) else None
        solved = solve(task, frame, methods, task.data.rows, columns, params, normal)
    return conclude(task, model, solved, solved.solution.stop <= Stop.CONVERGED)


def _in_one_call(task: Task, model: PolynomialModel, method: Method) -> Outcome | None:
    """`solve` and `conclude` for small data, if their first steps are enough."""
    whole, size = task.data.whole, len(model.names)
    if whole is None or not size < min(len(whole.y), factors.NARROW) or len(whole.y) > STACK_ROWS:
        return None
    if method.factorise is not factors.by_normal_equations or not model.has_intercept:
        return None
    params, scaled, factor, root, totals, condition = model.solve(whole)
    if condition == math.inf:
        return None
    values, sums = in_callers_units(scaled.tolist(), model.exponents), Sums(*totals.tolist())
    unit_errors = unit_errors_of(model.transform, root, model.exponents)
    known = Precision(factor, root, unit_errors, size, size, condition)
    return Outcome(Solution(params), method.name, values, {}, sums, known, sums.weighted_squares)


def conclude(task: Task, model: PolynomialModel, solved: Solved, refine: bool) -> Outcome:
    """Measure the residuals, after as many steps of refinement as gain anything.

    A step solves RᵀR δ = Xᵀr, with r and Xᵀr in double-double (Björck, 1967). Residuals that the
    last step cannot have changed in their twelfth digit are not measured again.
    """
    params, root, before = solved.solution.params, solved.inverse.root, math.inf
    while True:
        totals, gradient = task.data.rows.reduce(_measure, _merge, model, params, refine)
        sums = Sums(*totals.tolist())
        if not refine:
            break
        refined, change = exact.refine(params, root, _less_penalty(task, params, gradient[0]))
        if not change < before / 2:
            break
        params, before = refined, change
        if change <= REFINED * math.sqrt(sums.weighted_squares) and solved.inverse.condition < 1e6:
            break
        if change <= 1e-30 * math.sqrt(task.data.survey.weight):
            break
    if sums.largest < 1e-28:  # The fit is exact, to double-double precision.
        sums = Sums(0.0, 0.0, 0.0, sums.variation, 0.0)
    solution = solved.solution
    return Outcome(
        Solution(params, solution.stop, solution.iterations, solution.history),
        solved.method,
        reported_values(task, params, solved.held),
        solved.held,
        sums,
        assess(task, solved.factor, solved.inverse, solved.held),
        sums.weighted_squares + penalty_at(task, params, solved.held),
    )


def _less_penalty(task: Task, params: Floats, pull: Floats) -> Floats:
    """The residuals' pull on the params, less the penalty's."""
    if task.constraints is None:
        return pull
    scaled, (_, _, ridge, lasso) = task.model.scaled(params), task.constraints
    return pull - (ridge * (ridge * scaled) + lasso * np.sign(scaled) / 2) @ task.model.transform


def _measure(
    block: Block, model: PolynomialModel, params: Floats, with_gradient: bool
) -> tuple[Floats, Floats]:
    return model.exact_pass(block, params, with_gradient)[1:]


def _merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return merge_sums(a[0], b[0]), exact.add(exact.add(a[1], b[1][0]), b[1][1])
