"""Nonlinear least squares, from problems to estimates.

Small problems of one size are solved as one stack, in compiled code. A large one is searched on a
sample, and then solved by passes over its rows; and again if that leaves a bump.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fitd.estimation.curves.coordinates import solve_with_origins, with_rescaled_amplitudes
from fitd.estimation.curves.domain import domain_error
from fitd.estimation.curves.focus import second_start
from fitd.estimation.curves.kinks import may_meet_boundary, settle
from fitd.estimation.curves.local import active_set, estimate_at, final_estimate
from fitd.estimation.curves.multistart import Multistart, StackFit
from fitd.estimation.curves.passes import Passes
from fitd.estimation.curves.robust_start import robust_start
from fitd.estimation.curves.stacks import is_stacked, multistart_for
from fitd.estimation.curves.steps import place_steps
from fitd.formula.structure import structure_of
from fitd.models.curves.model import as_curve
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, Solver, in_view_of_deadline
from fitd.problem.information import Information
from fitd.runtime.arrays import Floats
from fitd.runtime.attempts import attempt, in_groups
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.jacobian import invert_factors
from fitd.solvers.solution import Solution, Stop

#: Ends a fit by another method than Levenberg–Marquardt, given the minimum that the search found.
Finish = Callable[[Problem, Solution], Estimate]
#: The `unit_root`, the `unit_errors` and the `condition` of one fit's `Information`.
_Inverse = tuple[Floats, list[float], float]

#: Below this condition number the rank is surely full, and no SVD need say so.
_FULL_RANK_CONDITION = 1e10


def fit_formulas(
    problems: Sequence[Problem], finish: Finish | None = None
) -> list[Estimate | FitError]:
    """Minimise Σ w r² + ‖ridge · params‖² within the bounds, with no need of a start.

    Under a loss that resists outliers, the answer is that loss's start, and may leave them out. An
    estimate's model may have gained an x origin, or other units for an amplitude.
    """
    solve = functools.partial(_solve_stack, finish=finish)
    # Small problems are solved with the others of their size, and a large one alone.
    stacks = [
        problem.data.rows.count if is_stacked(problem) else -index
        for index, problem in enumerate(problems)
    ]
    return in_groups(functools.partial(_fit_stack, solve), problems, stacks)


def _fit_stack(solve: Solver, problems: Sequence[Problem]) -> list[Estimate | FitError]:
    first, named = problems[0], as_curve(problems[0].model).named
    if named and named.rates:
        results = solve_with_origins(problems, named.rates, solve)
    else:
        results = solve(problems)
    all_in_doubt = first.spec.loss.resists_outliers or first.control.deadline.expired()
    converged = Stop.CONVERGED
    return [
        attempt(_rescued, solve, found)
        if isinstance(found, Estimate) and (all_in_doubt or found.solution.stop != converged)
        else found
        for found in results
    ]


def _solve_stack(problems: Sequence[Problem], finish: Finish | None) -> list[Estimate | FitError]:
    first = problems[0]
    ends_here = finish is None and is_stacked(first)
    multistart = multistart_for(problems, first.control if ends_here else None)
    found = multistart.locate()
    solutions = found.minima.solutions()

    def conclude(problem: Problem, solution: Solution, cost: float) -> Estimate:
        if not cost < math.inf:
            raise domain_error(problem, solution.params, multistart.given is not None)
        if finish:
            return finish(problem, solution)
        if ends_here:
            return _with_care(problem, solution)
        return _with_missed_features(_by_passes(problem, multistart, solution), multistart)

    ready = _from_stack(problems, solutions, found) if ends_here else [None] * len(problems)
    return [
        estimate or attempt(conclude, problem, solution, cost)
        for estimate, problem, solution, cost in zip(
            ready, problems, solutions, found.costs, strict=True
        )
    ]


def _from_stack(
    problems: Sequence[Problem], solutions: list[Solution], found: StackFit
) -> Sequence[Estimate | None]:
    """From the stack's own factors. They do not serve where a penalty, a boundary or the rank
    matters, and then the estimate is `None`."""
    first, model = problems[0], as_curve(problems[0].model)
    if first.spec.is_penalised or any(model.exponents) or may_meet_boundary(model):
        return [None] * len(problems)
    actives: list[ActiveSet] = [{}] * len(problems)
    inverses: Iterable[_Inverse] = zip(
        found.roots, found.unit_errors, found.conditions, strict=True
    )
    if first.constraints:
        actives = list(map(active_set, problems, found.minima.params[:, 0]))
    if any(actives):
        held = list(map(tuple, actives))
        inverses = in_groups(
            lambda fits: _free_inverses(found.factors[fits], held[fits[0]]), range(len(held)), held
        )
    estimates: list[Estimate | None] = []
    for k, (root, errors, condition) in enumerate(inverses):
        if not (found.costs[k] < math.inf and condition < _FULL_RANK_CONDITION):
            estimates.append(None)
            continue
        active, sums = actives[k], found.sums[k]
        rank, squares = len(errors) - len(active), sums.weighted_squares
        information = Information(found.factors[k], root, errors, rank, rank, condition)
        estimates.append(
            Estimate(problems[k], solutions[k], found.values[k], active, sums, information, squares)
        )
    return estimates


def _free_inverses(factors: Floats, active: tuple[int, ...]) -> list[_Inverse]:
    """Of a stack of factors, with the `active` parameters left where they are."""
    fits, size = len(factors), factors.shape[1] - 1
    free = [k for k in range(size) if k not in active]
    reduced = np.linalg.qr(factors[:, :, [*free, size]], "r") if active else factors
    free_roots, free_errors, conditions = invert_factors(np.ascontiguousarray(reduced))
    # A derivative that is not finite is refused, though its parameter be held.
    conditions[~np.isfinite(factors.sum(axis=(1, 2)))] = math.inf
    roots, errors = np.zeros((fits, size, len(free))), np.full((fits, size), math.nan)
    roots[:, free], errors[:, free] = free_roots, free_errors
    return list(zip(roots, errors.tolist(), conditions.tolist(), strict=True))


def _with_care(problem: Problem, solution: Solution) -> Estimate:
    """For a small fit that the stack could not conclude."""
    passes = Passes(problem, problem.data.rows)
    if may_meet_boundary(as_curve(problem.model)):
        solution = _at_boundaries(passes, solution)
    return estimate_at(problem, solution, passes)


def _by_passes(problem: Problem, multistart: Multistart, sampled: Solution) -> Estimate:
    passes, control = Passes(problem, problem.data.rows), problem.control
    solution = passes.minimise(sampled.params, control)
    usual = multistart.canonical(solution.params[None])[0]
    if (usual != solution.params).any():
        # The other way to write the curve was found on the sample, so it needs every row again.
        solution = solution.then(passes.minimise(usual, control.after(solution)))
    return final_estimate(problem, _at_boundaries(passes, solution), passes)


def _with_missed_features(found: Estimate, multistart: Multistart) -> Estimate:
    """Search again around each bump that the fit leaves, for as long as that finds a better one."""
    problem = found.problem
    features = max(len(structure_of(multistart.formula).offsets), 1)
    for _ in range(0 if multistart.has_start() else features):
        if problem.control.deadline.expired() or not (start := second_start(multistart, found)):
            break
        rival = attempt(_by_passes, problem, multistart, start)
        if not (isinstance(rival, Estimate) and _is_clearly_better(rival, found)):
            break
        found = rival
    return found


def _is_clearly_better(rival: Estimate, found: Estimate) -> bool:
    """By more than one row's share of the objective, so that it is not the same minimum again."""
    return rival.objective < found.objective * (1 - 1 / found.problem.data.rows.count)


def _at_boundaries(passes: Passes, solution: Solution) -> Solution:
    """What the solver leaves undone where the formula is not smooth."""
    control = passes.problem.control
    return settle(passes, place_steps(passes, solution, control), control)


def _rescued(solve: Solver, found: Estimate) -> Estimate:
    """A fit that an overflow has stopped is solved again, and one that outliers have bent is
    replaced by a start without them."""
    resists_outliers = found.problem.spec.loss.resists_outliers
    start = robust_start(found.problem, found.params) if resists_outliers else None
    if found.solution.stop != Stop.CONVERGED:
        # A spike through an outlier asks for units that would not suit the real curve.
        values = found.values if start is None else start.tolist()
        rescaled = with_rescaled_amplitudes(found.problem, values)
        again = solve([rescaled])[0] if rescaled else None
        if isinstance(again, Estimate) and again.objective < found.objective:
            found = again
            start = robust_start(found.problem, found.params) if resists_outliers else None
    if start is not None:
        return estimate_at(found.problem, Solution(start))
    return in_view_of_deadline(found)
