"""Huber's and Tukey's M-estimates, by iteratively reweighted least squares, as R's `MASS::rlm`."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fitd.arrays import EPSILON, Floats
from fitd.fitting.task import Model, Task
from fitd.solvers.order_statistics import weighted_quantile
from fitd.solvers.rows import Block, Rows
from fitd.solvers.solution import Solution, Stop

#: Solves weighted least squares on some rows from some params; gives params and those held.
Improve = Callable[[Rows, Floats], tuple[Floats, Mapping[int, float]]]


class Psi(NamedTuple):
    """An M-estimator, as functions of u = |residual| / (tuning · scale)."""

    #: ψ(u) / u.
    weight: Callable[[Floats], Floats]
    #: ψ′(u).
    slope: Callable[[Floats], Floats]
    #: ρ(u) / u², which is 1 near zero.
    loss: Callable[[Floats], Floats]


def _within(u: Floats) -> Floats:
    return np.minimum(u, 1.0) ** 2


PSI = {
    "huber": Psi(
        lambda u: 1 / np.maximum(u, 1.0),
        lambda u: np.where(u <= 1, 1.0, 0.0),
        lambda u: (2 - 1 / np.maximum(u, 1.0)) / np.maximum(u, 1.0),
    ),
    "bisquare": Psi(
        lambda u: (1 - _within(u)) ** 2,
        lambda u: (1 - _within(u)) * (1 - 5 * _within(u)),
        lambda u: (1 - _within(u) + _within(u) ** 2 / 3) / np.maximum(u, 1.0) ** 2,
    ),
}


def residual_sizes(block: Block, model: Model, params: Floats, by_sigma: bool) -> Block:
    """y becomes |r|, or |r|/σ. Under `sigma` the rows then count equally."""
    sizes = np.abs(model.residuals(block, params))
    if by_sigma:
        return Block(block.x, sizes * np.sqrt(block.weights), np.sign(block.weights), block.start)
    return Block(block.x, sizes, block.weights, block.start)


def median_scale(sizes: Rows) -> float:
    return weighted_quantile(sizes, 0.5) / 0.6745


def _reweighted(
    block: Block, model: Model, params: Floats, by_sigma: bool, loss: str, cut: float
) -> Block:
    sizes = residual_sizes(block, model, params, by_sigma).y
    return Block(block.x, block.y, block.weights * PSI[loss].weight(sizes / cut), block.start)


def _totals(sizes: Block, loss: str, cut: float) -> Floats:
    """Σ w times each of: 1, the loss, (s ψ)², ψ′ and ψ′²."""
    psi, u = PSI[loss], sizes.y / cut
    slope, squares = psi.slope(u), sizes.y**2
    parts = (np.ones(len(u)), squares * psi.loss(u), squares * psi.weight(u) ** 2, slope, slope**2)
    return np.array([part @ sizes.weights for part in parts])


class Robust(NamedTuple):
    solution: Solution
    held: Mapping[int, float]
    scale: float
    loss: float
    #: What multiplies √diag((XᵀWX)⁻¹) to give the standard errors.
    noise: float


def reweight(task: Task, start: Floats, factor: Floats, free: float, improve: Improve) -> Robust:
    """`factor` is that of the least-squares fit `start`, which has `free` parameters."""
    model, rows, loss, control = task.model, task.data.rows, task.spec.loss, task.control
    by_sigma, weight = task.data.weights.kind == "sigma", task.data.survey.weight
    unit = task.data.unit if by_sigma else 1 / task.data.y_scale
    params, design, history, iterations = start, factor[:, :-1], list[float](), 0
    held: Mapping[int, float] = {}
    stop = Stop.RUNNING
    while True:
        sizes = rows.derive(residual_sizes, model, params, by_sigma)
        # Where most rows fit exactly, the scale is that of rounding, and not zero.
        rounding = EPSILON * float(np.linalg.norm(design * np.atleast_2d(params)[0])) + 1e-150
        scale = loss.scale / unit if loss.scale else median_scale(sizes)
        scale = min(max(scale, rounding / math.sqrt(weight)), 1e150)
        cut = max(loss.tuning * scale, 1e-300)
        if stop or control.keep_history:
            totals = sizes.reduce(_totals, operator.add, loss.name, cut)
            history.append(
                totals[1]
                + (task.restraints.penalty(model.scaled(params)) if task.restraints else 0)
            )
        if stop:
            break
        before = params
        params, held = improve(
            rows.derive(_reweighted, model, params, by_sigma, loss.name, cut), params
        )
        iterations += 1
        change = np.linalg.norm(design @ np.atleast_2d(params - before).sum(axis=0))
        # One wild row would make the residuals' length a poor yardstick, so use their scale.
        size = min(
            scale * math.sqrt(rows.count if by_sigma else weight),
            float(np.linalg.norm(factor[:, -1])),
        )
        settled = change <= control.tolerance_or(1e-9) * size + rounding
        stop = Stop.CONVERGED if settled else control.interruption(iterations, 1_000)

    count, (_, _, squares, mean, mean_square) = rows.count, totals / totals[0]
    kappa = 1 + free * (mean_square - mean**2) / ((count - 1) * mean**2)
    noise = np.sqrt(squares * totals[0] / (count - free)) * kappa / mean if mean > 0 else math.nan
    solution = Solution(params, stop, iterations, history[1:])
    return Robust(solution, held, scale, float(totals[1]), float(noise))
