"""The tests of sharing: whether members with values of their own fit better than by chance."""

import dataclasses
import math

import numpy as np
from scipy import special

from fitd.estimation.joint.members import JointInformation
from fitd.estimation.joint.solving import JointMinimum, least_squares_minimum, reweighted_minimum
from fitd.inference.checks.hypotheses import HypothesisTest, f_ratio
from fitd.inference.covariance import Asymptotic
from fitd.inference.statistics import ROUNDING_RESIDUAL
from fitd.objectives.m_estimators import MEstimator
from fitd.objectives.noise import weighted_squares
from fitd.problem.estimate import Estimate
from fitd.problem.joint import JointProblem
from fitd.runtime.errors import FitError
from fitd.solvers.solution import Control, Stop

#: The fall in the objective is then right to this squared, as a share of what chance would make it.
_TOLERANCE = 3e-4
#: A fit that needs more steps is running off to infinity, and gains little more.
_ITERATIONS = 100


def sharing_tests(minimum: JointMinimum, whole: Estimate) -> dict[str, HypothesisTest]:
    """For each shared parameter that is not fixed. `whole` is the estimate of a section."""
    problem, (lower, upper) = minimum.problem, minimum.problem.variables.bounds
    if len(problem.members) == 1:
        return {}
    tested = np.flatnonzero(problem.variables.is_shared & (lower < upper)).tolist()
    return {problem.first.model.names[k]: _test(minimum, whole, k) for k in tested}


def _test(minimum: JointMinimum, whole: Estimate, parameter: int) -> HypothesisTest:
    """χ² is the fall in the objective. F sets that against the variance of the freed fit, or under
    a robust loss against the dispersion of the joint one."""
    data, freed = minimum.data, _freed(minimum, parameter)
    added, after = len(minimum.table) - 1, math.nan
    if freed is not None:
        after = min(freed.objective, minimum.objective)
        if whole.problem.model.is_linear:  # A member whose rows cannot tell its value adds none.
            added = JointInformation(freed).rank - whole.information.rank
    fall, spare = minimum.objective - after, whole.degrees_of_freedom - added
    is_robust = isinstance(whole.problem.spec.loss, MEstimator)
    if data.weights.are_absolute and not is_robust:
        statistic = fall * data.unit * data.unit if added else math.nan
        return _result(statistic, [added], special.chdtrc(added, statistic))
    if not (added and spare > 0 and math.isfinite(fall)):
        statistic = math.nan
    elif fall <= ROUNDING_RESIDUAL**2 * weighted_squares(minimum.held, 0.0, data.y_scale):
        statistic = 0.0  # The rounding of exact data says nothing against sharing.
    elif is_robust:
        statistic = fall / added / Asymptotic().factors(whole)[1]
    else:
        statistic = f_ratio(minimum.objective, after, added, spare)
    return _result(statistic, [added, max(spare, 0)], special.fdtrc(added, spare, statistic))


def _result(statistic: float, degrees: list[float], p_value: float) -> HypothesisTest:
    return {"statistic": statistic, "degrees_of_freedom": degrees, "p_value": float(p_value)}


def _freed(minimum: JointMinimum, parameter: int) -> JointMinimum | None:
    """The fit in which each member has its own value, unless either fit was cut short."""
    if minimum.solution.stop in (Stop.ITERATION_LIMIT, Stop.TIME_LIMIT):
        return None
    is_shared = minimum.problem.variables.is_shared.copy()
    is_shared[parameter] = False
    try:
        freed = _refit(minimum, minimum.problem.sharing(is_shared))
    except FitError:
        return None
    return None if minimum.problem.first.control.deadline.expired() else freed


def _refit(minimum: JointMinimum, problem: JointProblem) -> JointMinimum:
    """Weights that follow the fit, and a robust scale, are held."""
    tolerance = _TOLERANCE * math.sqrt((len(minimum.table) - 1) / minimum.data.rows.count)
    control = Control(problem.first.control.deadline, _ITERATIONS, tolerance)
    loss, start = problem.first.spec.loss, minimum.settled
    if isinstance(loss, MEstimator):
        held = dataclasses.replace(loss, scale=minimum.scale * minimum.data.unit)
        first = problem.first._replace(spec=problem.first.spec._replace(loss=held))
        problem = problem._replace(members=[first, *problem.members[1:]])
        return reweighted_minimum(problem, start, None, control)
    if minimum.noise is not None and minimum.noise.is_minimised:
        return reweighted_minimum(problem, start, minimum.noise, control)
    arrow = minimum.arrow._replace(is_shared=problem.variables.is_shared)
    if minimum.rivals is not None:
        chosen = np.flatnonzero(np.isfinite(minimum.rivals.sum(axis=1)))
        for table in (minimum.table, minimum.rivals):
            start = arrow.revisit(start, chosen, table[chosen, None], control)
    return least_squares_minimum(problem, minimum.data, arrow, start, control)
