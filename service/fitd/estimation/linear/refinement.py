"""From the solution of a factor's problem to an estimate that is exact for the rows themselves."""

import math

from fitd.data.rows import Block
from fitd.data.survey import Sums, merge_sums
from fitd.models.linear.model import LinearModel
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, least_squares_estimate
from fitd.problem.information import assess
from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record
from fitd.solvers.linalg import exact
from fitd.solvers.linalg.direct import REFINED, Inverse
from fitd.solvers.solution import Solution

#: Above this condition number, a step that barely moves the curve may still move the coefficients.
_ILL_CONDITIONED = 1e6
#: Double-double numbers have 32 digits. Beside a y near 1, a step this short is their rounding, and
#: so are residuals that have gathered a hundred such errors.
_ROUNDING_STEP, _ROUNDING_RESIDUAL = 1e-30, 1e-28


class FactorSolution(Record, frozen=True):
    """The minimum of the small problem that a factor stands for."""

    solution: Solution
    active: ActiveSet
    factor: Floats
    inverse: Inverse
    #: The direct method that proved accurate, if it was one.
    method: str = ""


def conclude(problem: Problem, found: FactorSolution, refine: bool) -> Estimate:
    """Measure the residuals, after as many steps of iterative refinement as gain anything.

    A step solves RᵀR δ = Xᵀr, with r and Xᵀr in double-double (Björck, 1967). Residuals that the
    last step cannot have changed in their twelfth digit are not measured again.
    """
    rows, inverse = problem.data.rows, found.inverse
    params, last_change = found.solution.params, math.inf
    while True:
        totals, gradient = rows.reduce(_measure, _merge, problem.model, params, refine)
        sums = Sums(*totals.tolist())
        if not refine:
            break
        downhill = gradient[0] - _penalty_gradient(problem, params)
        refined, change = exact.refine(params, inverse.root, downhill)
        if not change < last_change / 2:
            break
        params, last_change = refined, change
        is_negligible = change <= REFINED * math.sqrt(sums.weighted_squares)
        if is_negligible and inverse.condition < _ILL_CONDITIONED:
            break
        if change <= _ROUNDING_STEP * math.sqrt(problem.data.survey.weight):
            break
    if sums.largest < _ROUNDING_RESIDUAL:
        sums = Sums(0.0, 0.0, 0.0, sums.variation, 0.0)
    solution = found.solution._replace(params=params)
    information = assess(problem, found.factor, inverse, found.active)
    estimate = least_squares_estimate(problem, solution, found.active, sums, information)
    return estimate._replace(method=found.method)


def refined_on_factor(problem: Problem, found: FactorSolution, origin: Floats) -> Floats:
    """The params after refinement against the factor, which was made at `origin`.

    A solver that works on raw coefficients errs by the rounding of their terms, which may be far
    larger than the curve. These steps are in the model's own basis, and take no pass. One is kept
    only if the next is much shorter, since across a kink of the lasso they would lead astray.
    """
    design, target = found.factor[:, :-1], found.factor[:, -1]

    def stepped(params: Floats) -> tuple[Floats, float]:
        residual = target - design @ (params - origin).sum(axis=0)
        downhill = residual @ design - _penalty_gradient(problem, params)
        return exact.refine(params, found.inverse.root, downhill)

    params = found.solution.params
    trial, change = stepped(params)
    while change > REFINED * math.sqrt(target @ target):
        further, next_change = stepped(trial)
        if not next_change < change / 2:
            break
        params, trial, change = trial, further, next_change
    return params


def _penalty_gradient(problem: Problem, params: Floats) -> Floats | float:
    """Half the gradient of the penalty, as XᵀWr is half of the loss's."""
    if problem.constraints is None:
        return 0.0
    scaled = problem.model.scaled(params)
    return problem.constraints.half_gradient(scaled) @ problem.model.transform


def _measure(
    block: Block, model: LinearModel, params: Floats, with_gradient: bool
) -> tuple[Floats, Floats]:
    return model.exact_pass(block, params, with_gradient)[1:]


def _merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    (sums, gradient), (more_sums, (high, low)) = a, b
    return merge_sums(sums, more_sums), exact.add(exact.add(gradient, high), low)
