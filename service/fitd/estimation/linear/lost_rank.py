"""Minima that rounding hides, because doubles cannot tell a polynomial's terms apart.

Several columns count as dependent if they are so to within their rounding. But the powers of one
have a rank for each distinct x, even where x is so bunched that doubles cannot show it. A solver is
blind along such a lost direction, and the minimum may lie far along it unless the penalty is steep.
"""

import math

import numpy as np

from fitd.data.rows import Block
from fitd.models.linear.polynomial import Polynomial
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.runtime.arrays import TINY, Floats, lengths
from fitd.solvers.linalg.direct import rank_tolerance
from fitd.solvers.solution import Stop

#: A penalty this many times steeper than the loss can be along a direction decides it to 0.1%.
DECISIVE_PENALTY = 1e3


def has_lost_rank(problem: Problem, rank: int) -> bool:
    """Whether a penalised polynomial of one column has more independent terms than this."""
    if not _has_penalised_powers(problem):
        return False
    distinct = problem.data.rows.reduce(_distinct_x, np.union1d, rank + 2)
    # Without an intercept, every term is zero at x = 0.
    counted = distinct if problem.model.has_intercept else distinct[distinct != 0]
    return rank < len(counted)


def in_view_of_lost_rank(estimate: Estimate) -> Estimate:
    """A lasso on squared residuals is solved on the raw powers, so it has stalled if those and the
    penalty together have lost rank."""
    problem, solution = estimate.problem, estimate.solution
    if not (solution.stop == Stop.CONVERGED and problem.spec.l1_ratio):
        return estimate
    if not _has_penalised_powers(problem) or (frame := frame_for(problem)) is None:
        return estimate
    columns = estimate.information.design @ frame.directions_of(frame.movable)
    # The loss's slope is at most twice the residuals' length, for each unit that the curve moves.
    steepest_loss = 2 * math.sqrt(estimate.objective) + TINY
    slopes = (frame.lasso / steepest_loss + frame.net_ridge)[frame.movable]
    stack = np.vstack([columns, np.diag(np.minimum(slopes / DECISIVE_PENALTY, lengths(columns.T)))])
    values = np.linalg.svd(stack / (lengths(stack.T) + TINY), compute_uv=False)
    rank = np.count_nonzero(values > rank_tolerance(problem.data.rows.count, len(values)))
    if rank < len(values) and has_lost_rank(problem, int(rank)):
        return estimate._replace(solution=solution._replace(stop=Stop.STALLED))
    return estimate


def stall_remedy(problem: Problem) -> str:
    """For methods that stall only where the columns are so nearly dependent that rounding hides the
    minimum."""
    model = problem.model
    if problem.spec.model.is_smoother:
        return 'Rounding hides it, so raise "smoothing"'
    is_curved = isinstance(model, Polynomial) and model.degree > 1
    fewer = "lower the degree" if is_curved else "leave out columns that nearly repeat others"
    if not problem.spec.is_penalised:
        return f"Rounding hides it, so {fewer}"
    return f'Rounding hides it, so {fewer}, or raise "lambda" with "standardize": true'


def _has_penalised_powers(problem: Problem) -> bool:
    model = problem.model
    is_curved = isinstance(model, Polynomial) and model.degree > 1
    return is_curved and problem.spec.is_penalised and len(problem.data.names) == 1


def _distinct_x(block: Block, most: int) -> Floats:
    return np.unique(block.x[block.weights > 0, 0])[:most]
