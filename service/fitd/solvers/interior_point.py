"""A primal-dual interior-point method: Frisch–Newton (Portnoy and Koenker, 1997), with
Mehrotra's predictor and corrector.

Each row has a dual value between −below and above, and its residual is split into two parts.
"""

import numpy as np

from fitd.arrays import Floats
from fitd.solvers.exchange import solve_exchange
from fitd.solvers.piecewise import Piecewise
from fitd.solvers.solution import Control, Solution, Stop


def solve_interior_point(problem: Piecewise, start: Floats, control: Control) -> Solution:
    """Follow the central path. Without a ridge, a few exchanges then land on the exact vertex."""
    has_ridge = bool(len(problem.ridge))
    inside = _follow_path(
        problem, start, control, control.tolerance_or(1e-14 if has_ridge else 1e-9)
    )
    if has_ridge or inside.stop != Stop.CONVERGED:
        return inside
    vertex = solve_exchange(problem, inside.params, Control(control.deadline))
    return inside._replace(params=vertex.params, stop=vertex.stop)


def _reach(values: Floats, steps: Floats) -> float:
    """The longest step, up to 1, that keeps the values positive."""
    return 1 / max(1.0, -float((steps / values).min()) / 0.9995)


def _follow_path(problem: Piecewise, start: Floats, control: Control, tolerance: float) -> Solution:
    counted = problem.above + problem.below > 0
    columns = problem.columns[:, counted]
    target, above, below = (vector[counted] for vector in problem[1:4])
    curvature = 2 * problem.ridge.T @ problem.ridge
    linear = problem.linear - 2 * problem.ridge_target @ problem.ridge

    params = start.copy()
    residual = target - params @ columns
    typical = (
        np.abs(residual) @ np.minimum(above, below) / (np.minimum(above, below).sum() + 1e-300)
    )
    margin = typical or np.median(np.abs(residual)) or 1.0
    # Row 0 belongs to positive residuals, and row 1 to negative ones.
    signs = np.array([[1.0], [-1.0]])
    parts = np.maximum(signs * residual, 0) + margin
    inset = np.minimum(0.01 * (above + below), np.median(above + below))
    dual = np.clip(0.0, inset - below, above - inset)
    slack = np.array([above - dual, below + dual])

    first_gap, history = float(np.vdot(parts, slack)), list[float]()
    infeasible = 1.0
    while not (stop := control.interruption(len(history), 200)):
        gap = float(np.vdot(parts, slack))
        scale = abs(history[-1]) if history else first_gap
        if gap <= tolerance * scale + 1e-18 * first_gap and infeasible < 1e-6:
            stop = Stop.CONVERGED
            break
        weights = 1 / (parts / slack).sum(axis=0)
        weighted = columns * weights
        normal = weighted @ columns.T + curvature
        normal[np.diag_indices_from(normal)] *= 1 + 1e-14
        normal[np.diag_indices_from(normal)] += 1e-300
        imbalance = columns @ (slack[1] - below) - linear - curvature @ params
        residual = target - params @ columns

        wanted = np.zeros_like(parts)
        for correcting in (False, True):
            aim = wanted / slack
            right = residual - aim[0] + aim[1]
            step = np.linalg.solve(normal, weighted @ right + imbalance)
            slack_step = -signs * (weights * (right - step @ columns))
            parts_step = aim - parts - parts * slack_step / slack
            primal, dual_reach = _reach(parts, parts_step), _reach(slack, slack_step)
            if len(problem.ridge):
                primal = dual_reach = min(primal, dual_reach)
            if not correcting:
                left = np.vdot(parts + primal * parts_step, slack + dual_reach * slack_step)
                wanted = (left / gap) ** 3 * gap / parts.size - parts_step * slack_step
                if len(history) > 40:  # Mehrotra's guess can go round in circles; this cannot.
                    wanted = np.full_like(parts, max(0.2, (left / gap) ** 3) * gap / parts.size)
        if not np.isfinite(step).all():
            stop = Stop.CONVERGED if gap <= 1e-8 * scale else Stop.STALLED
            break
        params += primal * step
        parts += primal * parts_step
        slack += dual_reach * slack_step
        infeasible *= 1 - dual_reach
        history.append(problem.objective(params))
    return Solution(params, stop, len(history), history)
