"""A primal-dual interior-point method: Frisch–Newton (Portnoy and Koenker, 1997), with
Mehrotra's predictor and corrector.

It minimises a `Piecewise` problem. Each row's residual is split into a positive and a negative
part. Its dual value lies between −below and above, and each part has as its slack the distance to
one of those. At the minimum every part or its slack is zero, so the sum of their products is the
duality gap. Newton's method drives the products to zero together, keeping all of them positive.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from fitd.data.quantiles import typical_size
from fitd.runtime.arrays import TINY, Floats
from fitd.runtime.jit import BOOL, check_shapes, inner, kernel, larger, read, write
from fitd.solvers.linalg.factors import cholesky
from fitd.solvers.linalg.triangles import back_substitute, forward_substitute
from fitd.solvers.lp.exchange import solve_exchange
from fitd.solvers.lp.piecewise import WILD, Piecewise, residuals_and_reaches
from fitd.solvers.solution import Control, Solution, Stop

#: The gap, over the objective, at which to stop: where exchanges will finish the work, and where a
#: ridge rules them out.
_TOLERANCE, _RIDGE_TOLERANCE = 1e-9, 1e-14
#: An objective of zero gives no yardstick, so a gap is small enough too at this share of the first
#: gap and of the first objective.
_VANISHED_GAP = 1e-18
#: If the normal equations break down at a relative gap below this, which is about √ε, the minimum
#: has been reached as nearly as they can reach it.
_BREAKDOWN_GAP = 1e-8
#: The objective costs a pass, so it is renewed as the gap's yardstick only below this relative gap.
_NEAR_END = 1e-4
#: The share of the first dual infeasibility that may be left at the end.
_FEASIBLE = 1e-6
#: Ten to thirty iterations are usual. Mehrotra's corrector can go round in circles, so after the
#: second number it is dropped for a step that aims at no less than this share of the gap.
_MAX_ITERATIONS, _CAUTIOUS_AFTER, _CAUTIOUS_CENTRING = 200, 40, 0.2
#: The share of the way to the nearest zero that a step may go, and of that, the share that a
#: cautious one goes. From so near a zero, the next step can widen the gap as much again.
_TO_BOUNDARY, _CAUTIOUS_SHARE = 0.9995, 0.7
#: The first dual values are at least this share of their range from its ends.
_FIRST_INSET = 0.01
#: A row's first product is at least this share of the mean. From further off the central path, as a
#: faint penalty's rows would be, the first steps throw the params far along any free direction.
_LEAST_FIRST_PRODUCT = 0.01
#: The normal matrix's diagonal is raised by this share, so that rounding leaves it definite.
_REGULARISATION = 1e-14


class _Iterate(NamedTuple):
    """Each field has an entry for each row."""

    #: The residual's two parts, and their slacks.
    plus: Floats
    minus: Floats
    plus_slack: Floats
    minus_slack: Floats
    #: The root of the row's weight in the normal equations.
    root_weights: Floats
    residual: Floats
    below: Floats
    #: Newton's step for each part, and for the dual value.
    plus_step: Floats
    minus_step: Floats
    dual_step: Floats
    work: Floats

    def gap(self) -> float:
        return float(self.plus.dot(self.plus_slack) + self.minus.dot(self.minus_slack))


_ITERATE = types.NamedUniTuple(write(1), len(_Iterate._fields), _Iterate)


def solve_interior_point(problem: Piecewise, start: Floats, control: Control) -> Solution:
    """Follow the central path. Without a ridge, a few exchanges then land on the exact vertex."""
    has_ridge = bool(len(problem.ridge))
    tolerance = control.tolerance_or(_RIDGE_TOLERANCE if has_ridge else _TOLERANCE)
    inside = _follow_tamed_path(problem, start, control, tolerance)
    if has_ridge or inside.stop != Stop.CONVERGED:
        return inside
    vertex = solve_exchange(problem, inside.params, Control(control.deadline), near=True)
    return inside._replace(params=vertex.params, stop=vertex.stop)


def _follow_tamed_path(
    problem: Piecewise, start: Floats, control: Control, tolerance: float
) -> Solution:
    """A wild residual would set the scale of the gap. Drawn in, it pulls on the fit just as it did,
    unless the fit comes near it."""
    columns = np.ascontiguousarray(problem.columns)
    residual, reaches = residuals_and_reaches(columns, problem.target, start)
    most = WILD * typical_size(residual / reaches) * reaches
    wild = np.abs(residual) > most
    if not wild.any():
        return _follow_path(problem, start, control, tolerance)
    target = np.where(wild, start @ columns + np.copysign(most, residual), problem.target)
    tame = problem._replace(target=target)
    found = _follow_path(tame, start, control, tolerance)
    moved = np.abs((found.params - start) @ columns)
    if not (moved < most / 2)[wild].all():
        return _follow_path(problem, start, control, tolerance)
    drawn_in = problem.objective(start) - tame.objective(start)
    return found._replace(history=np.add(found.history, drawn_in))


@inner(reorder=True, inline=True)
def _set_newton_steps(
    columns: Floats, factor: Floats, slope: Floats, at: _Iterate, step: Floats
) -> tuple[float, float]:
    """On entry, each part's step holds the product with its slack that it aims at. Gives the shares
    of the primal and of the dual step that keep everything positive."""
    plus, minus, plus_slack, minus_slack = at.plus, at.minus, at.plus_slack, at.minus_slack
    plus_step, minus_step, dual_step, aimed_dual = (
        at.plus_step,
        at.minus_step,
        at.dual_step,
        at.work,
    )
    size, count = columns.shape
    for i in range(count):
        plus_step[i] /= plus_slack[i]
        minus_step[i] /= minus_slack[i]
        dual_step[i] = at.residual[i] - plus_step[i] + minus_step[i]
        aimed_dual[i] = at.root_weights[i] ** 2 * dual_step[i] + (minus_slack[i] - at.below[i])
    for k in range(size):
        total = -slope[k]
        for i in range(count):
            total += columns[k, i] * aimed_dual[i]
        step[k] = total
    forward_substitute(factor, step, 0)
    back_substitute(factor, step)
    for k in range(size):
        for i in range(count):
            dual_step[i] -= step[k] * columns[k, i]
    # The largest share of itself that any part, and any slack, would lose.
    part_loss = slack_loss = _TO_BOUNDARY
    for i in range(count):
        moved = dual_step[i] = dual_step[i] * at.root_weights[i] ** 2
        plus_step[i] -= plus[i] * (1 - moved / plus_slack[i])
        minus_step[i] -= minus[i] * (1 + moved / minus_slack[i])
        part_loss = larger(part_loss, larger(-plus_step[i] / plus[i], -minus_step[i] / minus[i]))
        slack_loss = larger(slack_loss, larger(moved / plus_slack[i], -moved / minus_slack[i]))
    return _TO_BOUNDARY / part_loss, _TO_BOUNDARY / slack_loss


@inner(reorder=True, inline=True)
def _aim_corrector(at: _Iterate, primal: float, dual: float, cautious: bool) -> None:
    """Mehrotra's rule: aim at the mean product, times the cube of the share of the gap that the
    predictor would leave. Unless `cautious`, allow for the predictor's second-order term too."""
    count, gap, left = len(at.plus), 0.0, 0.0
    for i in range(count):
        moved = dual * at.dual_step[i]
        gap += at.plus[i] * at.plus_slack[i] + at.minus[i] * at.minus_slack[i]
        left += (at.plus[i] + primal * at.plus_step[i]) * (at.plus_slack[i] - moved)
        left += (at.minus[i] + primal * at.minus_step[i]) * (at.minus_slack[i] + moved)
    aim = max(_CAUTIOUS_CENTRING * cautious, (left / gap) ** 3) * gap / (2 * count)
    for i in range(count):
        at.plus_step[i] = aim + at.plus_step[i] * at.dual_step[i] * (not cautious)
        at.minus_step[i] = aim - at.minus_step[i] * at.dual_step[i] * (not cautious)


@inner(reorder=True, inline=True)
def _move(at: _Iterate, primal: float, dual: float) -> None:
    for i in range(len(at.plus)):
        at.plus[i] += primal * at.plus_step[i]
        at.minus[i] += primal * at.minus_step[i]
        at.plus_slack[i] -= dual * at.dual_step[i]
        at.minus_slack[i] += dual * at.dual_step[i]
        variance = at.plus[i] / at.plus_slack[i] + at.minus[i] / at.minus_slack[i]
        at.root_weights[i] = 1 / math.sqrt(variance)


@kernel(read(2), write(2), read(1), _ITERATE, write(1), BOOL, BOOL, reorder=True)
def _advance(
    columns: Floats,
    factor: Floats,
    slope: Floats,
    at: _Iterate,
    step: Floats,
    together: bool,
    cautious: bool,
) -> float:
    """Move the parts and slacks, and set the params' step. Gives the share of the dual step taken.

    `factor` is that of the normal equations, and `slope` the gradient of all but the rows. A ridge
    ties the primal and dual steps `together`, so that both are cut to one length.
    """
    size, count = columns.shape
    check_shapes(len(factor) == len(slope) == len(step) == size and len(at.plus) == count)
    for k in range(size):
        if not factor[k, k]:
            factor[k, k] = math.inf  # A column that depends on earlier ones then gets no step.
    for i in range(count):  # The predictor aims at products of zero.
        at.plus_step[i] = at.minus_step[i] = 0.0
    primal = dual = 1.0
    for is_predictor in (True, False):
        primal, dual = _set_newton_steps(columns, factor, slope, at, step)
        if together:
            primal = dual = min(primal, dual)
        if is_predictor:
            _aim_corrector(at, primal, dual, cautious)
    if cautious:
        primal, dual = _CAUTIOUS_SHARE * primal, _CAUTIOUS_SHARE * dual
    _move(at, primal, dual)
    for k in range(size):
        step[k] *= primal
    return dual


def _first_iterate(
    residual: Floats, above: Floats, below: Floats, linear: Floats, start: Floats
) -> _Iterate:
    """Parts that clear zero by a mean residual, and dual values as near zero as is safe."""
    # A row of data costs about 1, so a bound's multiplier may need that much, however faint the
    # typical row is.
    inset = np.minimum(_FIRST_INSET * (above + below), max(typical_size(above + below), 1.0))
    dual = np.minimum(np.maximum(inset - below, 0.0), above - inset)
    plus_slack, minus_slack = above - dual, below + dual

    # The linear term counts as rows too: under minimax, only its level shows the residuals' size.
    costs = np.append(np.minimum(above, below), np.abs(linear))
    margin = np.abs(np.append(residual, start)) @ costs / (costs.sum() + TINY)
    margin = margin or typical_size(residual) or 1.0
    slacks = np.minimum(plus_slack, minus_slack)
    margins = margin * np.maximum(_LEAST_FIRST_PRODUCT * slacks.mean() / slacks, 1.0)
    plus, minus = np.maximum(residual, 0) + margins, np.maximum(-residual, 0) + margins
    root_weights = (plus / plus_slack + minus / minus_slack) ** -0.5
    steps = np.empty((4, len(residual)))
    return _Iterate(plus, minus, plus_slack, minus_slack, root_weights, residual, below, *steps)


def _follow_path(problem: Piecewise, start: Floats, control: Control, tolerance: float) -> Solution:
    counted = problem.above + problem.below > 0
    columns, target = problem.columns.compress(counted, axis=1), problem.target[counted]
    curvature = 2 * problem.ridge.T @ problem.ridge
    linear = problem.linear - 2 * problem.ridge_target @ problem.ridge
    has_ridge, raised = bool(len(problem.ridge)), 1 + _REGULARISATION * np.eye(len(start))

    above, below = problem.above[counted], problem.below[counted]
    at = _first_iterate(target - start @ columns, above, below, problem.linear, start)
    params, step = start, np.empty(len(start))
    yardstick = at.gap()
    vanished = _VANISHED_GAP * min(yardstick, abs(problem.objective(start)) or yardstick)
    iterations, infeasible, history = 0, 1.0, list[float]()
    while not (stop := control.interruption(iterations, _MAX_ITERATIONS)):
        gap = at.gap()
        if gap <= tolerance * yardstick + vanished and infeasible < _FEASIBLE:
            stop = Stop.CONVERGED
            break
        weighted = columns * at.root_weights
        factor = cholesky((np.dot(weighted, weighted.T) + curvature) * raised)
        slope, cautious = linear + curvature.dot(params), iterations > _CAUTIOUS_AFTER
        infeasible *= 1 - _advance(columns, factor, slope, at, step, has_ridge, cautious)
        if not math.isfinite(step.dot(step)):
            stop = Stop.CONVERGED if gap <= _BREAKDOWN_GAP * yardstick else Stop.STALLED
            break
        params = params + step
        iterations += 1
        np.subtract(target, params.dot(columns), at.residual)
        is_near_end = gap < _NEAR_END * yardstick
        if control.keep_history or is_near_end:
            history.append(problem.objective(params))
        if is_near_end:
            yardstick = abs(history[-1])
    return Solution(params, stop, iterations, history)
