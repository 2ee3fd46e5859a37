"""A primal-dual interior-point method: Frisch–Newton (Portnoy and Koenker, 1997), with
Mehrotra's predictor and corrector.

Each row's residual is split into a positive and a negative part. Its dual value lies between
−below and above, and each part has as its slack the distance to one of those.
"""

import math

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import BOOL, inner, kernel, larger, read, write
from fitd.solvers.linalg.factors import cholesky
from fitd.solvers.lp.exchange import solve_exchange
from fitd.solvers.lp.piecewise import Piecewise, reach
from fitd.solvers.solution import Control, Solution, Stop

# Rows of the state, after two of parts and two of slacks. `_ROOT` is that of a row's weight in the
# normal equations.
_ROOT, _RESIDUAL, _BELOW = range(4, 7)


def solve_interior_point(problem: Piecewise, start: Floats, control: Control) -> Solution:
    """Follow the central path. Without a ridge, a few exchanges then land on the exact vertex."""
    has_ridge = bool(len(problem.ridge))
    tolerance = control.tolerance_or(1e-14 if has_ridge else 1e-9)
    # A wild residual would set the scale of the gap. Drawn in, it pulls as it did, unless crossed.
    residual = problem.target - start @ problem.columns
    reaches = reach(problem.columns.T)
    most = 1e4 * typical_size(residual / reaches) * reaches
    wild = np.abs(residual) > most
    target = np.where(wild, start @ problem.columns + np.copysign(most, residual), problem.target)
    tame = problem._replace(target=target)
    inside = _follow_path(tame, start, control, tolerance)
    if wild.any():
        if not (np.abs((inside.params - start) @ problem.columns) < most / 2)[wild].all():
            tame, inside = problem, _follow_path(problem, start, control, tolerance)
        drawn_in = problem.objective(start) - tame.objective(start)
        inside = inside._replace(history=np.add(inside.history, drawn_in))
    if has_ridge or inside.stop != Stop.CONVERGED:
        return inside
    vertex = solve_exchange(problem, inside.params, Control(control.deadline), near=True)
    return inside._replace(params=vertex.params, stop=vertex.stop)


@inner(reorder=True)
def _solve(factor: Floats, step: Floats) -> None:
    """By Cholesky's factor, in place. A column that depends on earlier ones gets no step."""
    for k in range(len(step)):
        step[k] = step[k] / factor[k, k] if factor[k, k] else 0.0
        for j in range(k + 1, len(step)):
            step[j] -= factor[k, j] * step[k]
    for k in range(len(step) - 1, -1, -1):
        rest = step[k]
        for j in range(k + 1, len(step)):
            rest -= factor[k, j] * step[j]
        step[k] = rest / factor[k, k] if factor[k, k] else 0.0


@kernel(read(2), read(2), read(1), write(2), write(2), write(1), BOOL, BOOL, reorder=True)
def _advance(
    columns: Floats,
    factor: Floats,
    slope: Floats,
    state: Floats,
    work: Floats,
    step: Floats,
    together: bool,
    cautious: bool,
) -> float:
    """Move the parts and slacks, and set the params' step. Gives the share of the dual step taken.

    `slope` is that of all but the rows. With `together`, both steps are cut to one length.
    """
    size, count = columns.shape
    plus, minus, plus_slack, minus_slack = state[0], state[1], state[2], state[3]
    # Each side's step, which at first holds the product of part and slack that it aims at.
    plus_step, minus_step, dual_step, pull = work[0], work[1], work[2], work[3]
    primal = dual = 1.0
    for i in range(count):
        plus_step[i] = minus_step[i] = 0.0
    for correcting in range(2):
        for i in range(count):
            plus_step[i] /= plus_slack[i]
            minus_step[i] /= minus_slack[i]
            dual_step[i] = state[_RESIDUAL, i] - plus_step[i] + minus_step[i]
            pull[i] = state[_ROOT, i] ** 2 * dual_step[i] + (minus_slack[i] - state[_BELOW, i])
        for k in range(size):
            total = -slope[k]
            for i in range(count):
                total += columns[k, i] * pull[i]
            step[k] = total
        _solve(factor, step)
        for k in range(size):
            for i in range(count):
                dual_step[i] -= step[k] * columns[k, i]
        primal = dual = 0.9995
        for i in range(count):
            moved = dual_step[i] = dual_step[i] * state[_ROOT, i] ** 2
            plus_step[i] -= plus[i] * (1 - moved / plus_slack[i])
            minus_step[i] -= minus[i] * (1 + moved / minus_slack[i])
            primal = larger(primal, larger(-plus_step[i] / plus[i], -minus_step[i] / minus[i]))
            dual = larger(dual, larger(moved / plus_slack[i], -moved / minus_slack[i]))
        primal, dual = 0.9995 / primal, 0.9995 / dual
        if together:
            primal = dual = min(primal, dual)
        if correcting:
            break
        gap = left = 0.0
        for i in range(count):
            gap += plus[i] * plus_slack[i] + minus[i] * minus_slack[i]
            left += (plus[i] + primal * plus_step[i]) * (plus_slack[i] - dual * dual_step[i])
            left += (minus[i] + primal * minus_step[i]) * (minus_slack[i] + dual * dual_step[i])
        # Mehrotra's guess can go round in circles, which a cautious step cannot.
        aim = max(0.2 * cautious, (left / gap) ** 3) * gap / (2 * count)
        for i in range(count):
            plus_step[i] = aim + plus_step[i] * dual_step[i] * (not cautious)
            minus_step[i] = aim - minus_step[i] * dual_step[i] * (not cautious)
    for i in range(count):
        plus[i] += primal * plus_step[i]
        minus[i] += primal * minus_step[i]
        plus_slack[i] -= dual * dual_step[i]
        minus_slack[i] += dual * dual_step[i]
        state[_ROOT, i] = 1 / math.sqrt(plus[i] / plus_slack[i] + minus[i] / minus_slack[i])
    for k in range(size):
        step[k] *= primal
    return dual


def _follow_path(problem: Piecewise, start: Floats, control: Control, tolerance: float) -> Solution:
    counted = problem.above + problem.below > 0
    columns = problem.columns.compress(counted, axis=1)
    target, above, below = (vector[counted] for vector in problem[1:4])
    curvature = 2 * problem.ridge.T @ problem.ridge
    linear = problem.linear - 2 * problem.ridge_target @ problem.ridge

    params, residual, shared = start, target - start @ columns, np.minimum(above, below)
    margin = np.abs(residual) @ shared / (shared.sum() + 1e-300) or typical_size(residual) or 1.0
    inset = np.minimum(0.01 * (above + below), typical_size(above + below))
    dual = np.minimum(np.maximum(inset - below, 0.0), above - inset)
    state = np.array([residual, -residual, above - dual, below + dual, dual, residual, below])
    parts, slack = state[:2], state[2:4]
    parts[:] = np.maximum(parts, 0) + margin
    state[_ROOT] = (parts / slack).sum(axis=0) ** -0.5

    first_gap, history, infeasible, iterations = float(np.vdot(parts, slack)), list[float](), 1.0, 0
    scale, step, work = first_gap, np.empty(len(start)), np.empty((4, len(target)))
    firmer = 1 + 1e-14 * np.eye(len(start))
    while not (stop := control.interruption(iterations, 200)):
        gap = float(np.vdot(parts, slack))
        if gap <= tolerance * scale + 1e-18 * first_gap and infeasible < 1e-6:
            stop = Stop.CONVERGED
            break
        weighted = columns * state[_ROOT]
        normal = np.dot(weighted, weighted.T) + curvature
        factor, slope = cholesky(normal * firmer), curvature.dot(params)
        manner = bool(len(problem.ridge)), iterations > 40
        infeasible *= 1 - _advance(columns, factor, linear + slope, state, work, step, *manner)
        if not math.isfinite(step.dot(step)):
            stop = Stop.CONVERGED if gap <= 1e-8 * scale else Stop.STALLED
            break
        params, iterations = params + step, iterations + 1
        state[_RESIDUAL] = target - params.dot(columns)
        # The objective matters only as the gap's yardstick, so it is needed only near the end.
        if control.keep_history or gap < 1e-4 * scale:
            history.append(problem.objective(params))
            scale = abs(history[-1]) if gap < 1e-4 * scale else scale
    return Solution(params, stop, iterations, history)
