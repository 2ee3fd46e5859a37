"""Huber's and Tukey's M-estimates, by iteratively reweighted least squares, as R's `MASS::rlm`."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fitd.data.quantiles import weighted_quantile
from fitd.data.rows import Block, Rows
from fitd.fitting import small_samples
from fitd.fitting.precision import penalty_at
from fitd.fitting.psi import PSI
from fitd.fitting.task import Held, Model, Outcome, Task, with_residuals
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.anderson import Anderson
from fitd.solvers.solution import Solution, Stop

#: The median of |z| for a standard normal z, rounded as in `rlm`.
NORMAL_MEDIAN = 0.6745

#: Weighted least squares from some params, on rows whose y are the residuals there.
Improve = Callable[[Rows, Floats], tuple[Floats, Held]]


class Steps(Protocol):
    def residuals(self, params: Floats, scale: float) -> Rows:
        """Rows whose y are the residuals, which need to be exact only beside this scale."""

    def improve(self, rows: Rows, params: Floats) -> tuple[Floats, Held]:
        """Weighted least squares on those rows."""


class CurveSteps(NamedTuple):
    task: Task
    descend: Improve

    def residuals(self, params: Floats, scale: float) -> Rows:
        return self.task.data.rows.derive(with_residuals, self.task.model, params)

    def improve(self, rows: Rows, params: Floats) -> tuple[Floats, Held]:
        return self.descend(rows, params)


def sizes_of(residuals: Block, is_weighted: bool) -> Block:
    """y becomes √w |r|. Weights are inverse variances, so the rows then count equally."""
    x, sizes, weights, start = residuals
    if is_weighted:
        sizes, weights = sizes * np.sqrt(weights), (weights > 0).astype(float)
    return Block(x[:, :0], np.abs(sizes), weights, start)


def _reweighted(residuals: Block, is_weighted: bool, loss: str, cut: float) -> Block:
    kept = PSI[loss].weight(sizes_of(residuals, is_weighted).y / cut)
    return Block(residuals.x, residuals.y, residuals.weights * kept, residuals.start)


def _with_weights(block: Block, model: Model, params: Floats, *rule: Any) -> Block:
    return _reweighted(with_residuals(block, model, params), *rule)._replace(y=block.y)


def weighted_rows(task: Task, outcome: Outcome) -> Rows:
    """The task's rows, with their weights in this robust fit."""
    rule = task.data.weights.kind != "none", task.spec.loss.name
    cut, params = task.spec.loss.tuning * outcome.scale, outcome.solution.params
    return task.data.rows.derive(_with_weights, task.model, params, *rule, cut)


def outlier_scale(task: Task, outcome: Outcome, sizes: Floats) -> float:
    """The scale by which rows are marked, from their sizes √w |r|. It allows for the parameters at
    every size of data, where the fit's own does so only on small data."""
    if task.spec.loss.scale:
        return outcome.scale
    parameters = small_samples.free_parameters(task, outcome)
    largest = np.sort(sizes)[min(round(parameters), len(sizes) - 1) :]
    return max(float(np.median(largest)) / NORMAL_MEDIAN, outcome.scale)


def _total_weight(block: Block) -> float:
    return float(block.weights.sum())


def _total_residual(block: Block, model: Model, params: Floats) -> float:
    return float(model.residuals(block, params).sum())


def _totals(sizes: Block, loss: str, cut: float) -> Floats:
    """Σ w times each of: 1, the loss, (s ψ)², ψ′ and ψ′²."""
    psi, u = PSI[loss], sizes.y / cut
    slope, squares = psi.slope(u), sizes.y**2
    parts = (np.ones(len(u)), squares * psi.loss(u), squares * psi.weight(u) ** 2, slope, slope**2)
    return np.array([part @ sizes.weights for part in parts])


def _length(values: Floats) -> float:
    return math.sqrt(np.vdot(values, values))


class Robust(NamedTuple):
    solution: Solution
    held: Held
    residuals: Rows
    scale: float
    loss: float
    #: What multiplies √diag((XᵀWX)⁻¹) to give the standard errors.
    noise: float


def reweight(task: Task, start: Outcome, steps: Steps) -> Robust:
    model, rows, loss, control = task.model, task.data.rows, task.spec.loss, task.control
    is_weighted, weight = task.data.weights.kind != "none", task.data.survey.weight
    unit = task.data.unit
    params, held, design = start.solution.params, start.held, start.precision.factor[:, :-1]
    stop, iterations, history, mixer = Stop.RUNNING, 0, list[float](), Anderson()
    root = math.sqrt(rows.count)
    scale, length = 0.0, math.inf
    level, parameters = 0.5, small_samples.free_parameters(task, start)
    if small_samples.is_small(rows.count, parameters):
        level = small_samples.corrected_median_level(rows.count, parameters)
    if model.is_linear and (wild := small_samples.outlying_row(task, start)) is not None:
        others = steps.residuals(params, scale).view(small_samples.without_row, wild)
        params, held = steps.improve(others, params)
    while True:
        residuals = steps.residuals(params, scale * root / math.sqrt(weight))
        sizes = residuals.view(sizes_of, is_weighted)
        # Where most rows fit exactly, the scale is that of rounding, and not zero.
        rounding = EPSILON * _length(design * np.atleast_2d(params)[0]) + 1e-150
        shift = length / root / 2 + 1e-3 * scale  # The median moves by less than the fit did.
        median = NORMAL_MEDIAN * scale
        guess = (median - shift, median + shift) if shift < 0.04 * scale else None
        if loss.scale:
            found = loss.scale / unit
        else:
            found = weighted_quantile(sizes, level, guess) / NORMAL_MEDIAN
        earlier, scale = scale, min(max(found, rounding / root), 1e150)
        if scale < earlier / 100:  # These residuals may be too rough for so fine a scale.
            continue
        cut = max(loss.tuning * scale, 1e-300)
        if stop or control.keep_history:
            totals = sizes.reduce(_totals, operator.add, loss.name, cut)
            history.append(totals[1] + penalty_at(task, params, held))
        if stop:
            break
        before, iterations = params, iterations + 1
        reweighted = residuals.view(_reweighted, is_weighted, loss.name, cut)
        if loss.scale and not reweighted.reduce(_total_weight, operator.add) > 1e-200:
            raise FitError(
                "loss.scale is so small that no row keeps any weight. Raise it, or leave it out.",
                "/loss/scale",
            )
        params, held = steps.improve(reweighted, params)
        step = np.atleast_2d(params - before).sum(axis=0)
        change = design @ step
        # One wild row would make the residuals' length a poor yardstick, so use their scale.
        size = min(scale * root, math.sqrt(start.sums.weighted_squares))
        length = _length(change)
        settled = length <= control.tolerance_or(1e-9) * size + 16 * rounding
        stop = Stop.CONVERGED if settled else control.interruption(iterations, 1_000)
        # Speed up only the approach to a solution, so that it is the one `rlm` reaches.
        if not stop and not held:
            leap = mixer.leap(step, change, length < 0.02 * size)
            # A leap to behind the last step is towards a solution that the steps are leaving.
            if (design @ leap) @ change < -length * length:
                mixer = Anderson()
                continue
            ahead = model.moved(params, leap)
            if model.is_linear or math.isfinite(
                rows.reduce(_total_residual, operator.add, model, ahead)
            ):
                params = ahead

    noise = _noise(totals, rows.count, start.precision.rank + len(start.held) - len(held))
    solution = Solution(params, stop, iterations, history[1:])
    return Robust(solution, held, residuals, scale, float(totals[1]), noise)


def _noise(totals: Floats, count: int, free: int) -> float:
    """As R's `summary.rlm`."""
    _, _, squares, mean, mean_square = totals / totals[0]
    kappa = 1 + free * (mean_square - mean**2) / ((count - 1) * mean**2)
    noise = np.sqrt(squares * totals[0] / (count - free)) * kappa / mean
    return float(noise) if mean > 0 else math.nan
