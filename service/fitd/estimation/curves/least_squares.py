"""Nonlinear least squares, from problems to estimates.

Small problems of one size are solved as one stack, in compiled code. A large one is searched on a
sample, and then solved by passes over its rows.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from fitd.estimation.curves.coordinates import solve_with_origins, with_rescaled_amplitudes
from fitd.estimation.curves.domain import domain_error
from fitd.estimation.curves.kinks import may_meet_boundary, settle
from fitd.estimation.curves.local import (
    active_set,
    estimate_at,
    final_estimate,
)
from fitd.estimation.curves.multistart import Multistart, StackFit
from fitd.estimation.curves.passes import Passes
from fitd.estimation.curves.robust_start import robust_start
from fitd.estimation.curves.stacks import is_stacked, multistart_for
from fitd.estimation.curves.steps import place_steps
from fitd.models.curves.model import as_curve
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, Solver, in_view_of_deadline
from fitd.problem.information import Information
from fitd.runtime.attempts import attempt, attempt_each
from fitd.runtime.errors import FitError
from fitd.solvers.solution import Solution, Stop

#: Ends a fit by another method than Levenberg–Marquardt, given the minimum that the search found.
Finish = Callable[[Problem, Solution], Estimate]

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
    named = as_curve(problems[0].model).named
    results: dict[int, Estimate | FitError] = {}
    for indexes in _stacks(problems):
        stack = [problems[k] for k in indexes]
        found = (
            solve_with_origins(stack, named.rates, solve) if named and named.rates else solve(stack)
        )
        rescued = attempt_each(functools.partial(_rescued, solve), found)
        results.update(zip(indexes, rescued, strict=True))
    return [results[k] for k in range(len(problems))]


def _stacks(problems: Sequence[Problem]) -> list[list[int]]:
    """The indexes of the problems that can be solved together."""
    by_rows: dict[int, list[int]] = defaultdict(list)
    large = []
    for index, problem in enumerate(problems):
        if is_stacked(problem):
            by_rows[problem.data.rows.count].append(index)
        else:
            large.append([index])
    return [*by_rows.values(), *large]


def _solve_stack(problems: Sequence[Problem], finish: Finish | None) -> list[Estimate | FitError]:
    first = problems[0]
    ends_here = finish is None and is_stacked(first)
    multistart = multistart_for(problems, first.control if ends_here else None)
    found = multistart.locate()
    results: list[Estimate | FitError] = []
    for k, (problem, solution) in enumerate(zip(problems, found.minima.solutions(), strict=True)):
        if not found.costs[k] < math.inf:
            results.append(domain_error(problem, solution.params, multistart.given is not None))
        elif ends_here:
            results.append(attempt(_from_stack, problem, solution, found, k))
        elif finish:
            results.append(attempt(finish, problem, solution))
        else:
            results.append(attempt(_by_passes, problem, multistart, solution))
    return results


def _from_stack(problem: Problem, solution: Solution, found: StackFit, k: int) -> Estimate:
    """The stack has inverted each factor. That serves unless a constraint or the rank matters."""
    if may_meet_boundary(as_curve(problem.model)):
        finished = _at_boundaries(Passes(problem, problem.data.rows), solution)
        if finished is not solution:
            return estimate_at(problem, finished)
    if (
        problem.spec.is_penalised
        or any(problem.model.exponents)
        or active_set(problem, solution.params)
        or not found.conditions[k] < _FULL_RANK_CONDITION
    ):
        return estimate_at(problem, solution)
    size, sums = len(problem.model.names), found.sums[k]
    information = Information(
        found.factors[k], found.roots[k], found.unit_errors[k], size, size, found.conditions[k]
    )
    return Estimate(
        problem, solution, found.values[k], {}, sums, information, sums.weighted_squares
    )


def _by_passes(problem: Problem, multistart: Multistart, sampled: Solution) -> Estimate:
    passes, control = Passes(problem, problem.data.rows), problem.control
    solution = passes.minimise(sampled.params, control)
    usual = multistart.canonical(solution.params[None])[0]
    if (usual != solution.params).any():
        # The other way to write the curve was found on the sample, so it needs every row again.
        solution = solution.then(passes.minimise(usual, control.after(solution)))
    return final_estimate(problem, _at_boundaries(passes, solution), passes)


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
