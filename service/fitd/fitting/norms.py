"""Fits in the 1-norm, by quantiles and in the ∞-norm, as piecewise-linear problems."""

import functools
import math
import operator

import numpy as np

from fitd.arrays import Floats
from fitd.fitting.frame import Frame
from fitd.fitting.precision import lengths, penalty_at
from fitd.fitting.spec import Loss
from fitd.fitting.task import Held, Model, Outcome, Task, linearised, with_residuals
from fitd.solvers import factors
from fitd.solvers.piecewise import Piecewise
from fitd.solvers.rows import Block, Rows
from fitd.solvers.solution import Control, Solution, Stop
from fitd.solvers.working_set import Solver, solve_minimax, solve_quantile


def _root_weights(block: Block) -> Block:
    return block._replace(weights=np.sqrt(block.weights))


def costed(task: Task, rows: Rows) -> Rows:
    """The rows with the weights that the loss has: for these norms, 1/σ and not its square."""
    by_sigma = task.data.weights.kind == "sigma" and task.spec.loss.is_piecewise
    return rows.derive(_root_weights) if by_sigma else rows


def _linear_rows(block: Block, model: Model, params: Floats, directions: Floats) -> Block:
    columns = linearised(block._replace(weights=np.ones(len(block.y))), model, params)
    return Block((directions.T @ columns[:-1]).T, columns[-1].copy(), block.weights, block.start)


def _tangent_residuals(block: Block, model: Model, params: Floats, step: Floats) -> Block:
    tangent = _linear_rows(block, model, params, step[:, None])
    return tangent._replace(y=tangent.y - tangent.x[:, 0])


def _block_loss(residuals: Block, loss: Loss) -> float:
    _, r, weights, _ = residuals
    if loss.name == "l2":
        return float(weights @ r**2)
    if loss.name == "linf":
        return float((weights * np.abs(r)).max())
    return float(weights @ (np.abs(r) if loss.name == "l1" else r * (loss.tau - (r < 0))))


def loss_of(task: Task, residuals: Rows) -> float:
    merge = np.maximum if task.spec.loss.name == "linf" else operator.add
    return costed(task, residuals).reduce(_block_loss, merge, task.spec.loss)


def loss_at(task: Task, params: Floats) -> float:
    return loss_of(task, task.data.rows.derive(with_residuals, task.model, params))


class _Subproblem:
    """The problem linearised at a point, in coordinates of unit scale."""

    def __init__(self, task: Task, frame: Frame, directions: Floats, scales: Floats | None) -> None:
        self.task, self.frame, self.directions, self.scales = task, frame, directions, scales
        self.rows = costed(task, task.data.rows)

    def solve(
        self, params: Floats, radius: float, solver: Solver, control: Control
    ) -> tuple[Solution, Held, Floats]:
        """The best params within the radius, those held there, and the step to them."""
        task, frame, loss = self.task, self.frame, self.task.spec.loss
        rows = self.rows.derive(_linear_rows, task.model, params, self.directions)
        # The 1-norm is twice the loss at the median.
        worth = 2.0 if loss.name == "l1" else 1.0
        extra = self._restraints(params, radius, worth)
        if loss.name == "linf":
            found = solve_minimax(rows, extra, solver, control)
        else:
            found = solve_quantile(rows, loss.tau, extra, solver, control)
        step, history = found.params, np.multiply(found.history, worth)
        if self.scales is None:
            moved = task.model.moved(params, self.directions @ step)
            return found._replace(params=moved, history=history), {}, step
        origin = frame.origin(task.model.scaled(params))[frame.movable]
        point = origin + step * self.scales
        blur = (1e-9 if len(frame.ridge) else 1e-12) * np.abs(step).max(initial=0.0) * self.scales
        zeros = np.where(frame.lasso > 0, 0.0, np.nan)
        for wall in (zeros[frame.movable], frame.lower[frame.movable], frame.upper[frame.movable]):
            point = np.where(np.abs(point - wall) <= blur + 1e-14 * np.abs(origin), wall, point)
        coordinates = np.clip(frame.expand(point), frame.lower, frame.upper)
        moved = frame.move(task.model, params, coordinates)
        return found._replace(params=moved, history=history), frame.held(coordinates), step

    def _restraints(self, params: Floats, radius: float, worth: float) -> Piecewise:
        frame, size = self.frame, self.directions.shape[1]
        nothing = np.zeros(0)
        extra = Piecewise(
            np.zeros((size, 0)),
            nothing,
            nothing,
            nothing,
            np.zeros(size),
            np.zeros((0, size)),
            nothing,
        )
        if self.scales is None:
            return extra
        movable, scaled = frame.movable, self.task.model.scaled(params)
        origin, lasso = frame.origin(scaled)[movable], frame.lasso[movable] * self.scales / worth
        stacked = frame.with_ridge(np.zeros((0, len(scaled) + 1)), scaled) / math.sqrt(worth)
        ridge, ridge_target = stacked[:, :-1][:, movable] * self.scales, stacked[:, -1]
        lower = np.maximum((frame.lower[movable] - origin) / self.scales, -radius)
        upper = np.minimum((frame.upper[movable] - origin) / self.scales, radius)
        # No pull on a coordinate can exceed this, so a row of this cost is a hard bound.
        shrinking = (
            4 * lengths(ridge.T) * (np.linalg.norm(ridge_target) + self.task.data.rows.count)
        )
        wall = 4 * self.task.data.rows.count + 2 * lasso + shrinking
        zero = np.zeros(size)
        for target, above, below in (
            (lower, wall, zero),
            (upper, zero, wall),
            (-origin / self.scales, lasso, lasso),
        ):
            used = np.isfinite(target) & (above + below > 0)
            extra = extra.with_rows(np.eye(size)[:, used], target[used], above[used], below[used])
        return extra._replace(ridge=ridge, ridge_target=ridge_target)


def _subproblem(
    task: Task, frame: Frame, factor: Floats, root: Floats | None = None
) -> _Subproblem:
    size = math.sqrt(task.data.survey.weight)
    if root is not None:  # Nothing is restrained, so the columns can be made orthonormal.
        return _Subproblem(task, frame, root * size, None)
    directions = frame.directions[:, frame.movable]
    norms = lengths((factor[:, :-1] @ directions).T)
    visible = norms > np.maximum(task.model.noise @ abs(directions), 1e-150)
    scales = np.where(visible, size / norms, 1.0)
    return _Subproblem(task, frame, directions * scales, scales)


def minimise_norm(task: Task, start: Outcome, solver: Solver) -> tuple[Solution, Held]:
    """From the least-squares fit to the exact minimum."""
    frame = Frame.build(task.model, task.restraints)
    if not frame.movable.any() or not start.precision.root.shape[1] + bool(task.restraints):
        return start.solution._replace(stop=Stop.CONVERGED, iterations=0, history=()), start.held
    if not task.model.is_linear:
        return _trust_region(task, frame, start, solver)
    root = start.precision.root if task.restraints is None else None
    problem, control = _subproblem(task, frame, start.precision.factor, root), task.control
    params, iterations, history = start.solution.params, 0, list[float]()
    for _ in range(20):
        found, held, step = problem.solve(params, math.inf, solver, control)
        params, iterations = found.params, iterations + found.iterations
        history += list(found.history)
        if control.max_iterations is not None:
            control = control._replace(
                max_iterations=max(1, control.max_iterations - found.iterations)
            )
        # A wild outlier drags the start so far off that the step back rounds away digits.
        typical = np.median(np.abs(task.model.residuals(task.data.rows.sample(200), params)))
        if (
            found.stop != Stop.CONVERGED
            or np.abs(step).max() <= 1e3 * typical + 1e-3 * np.abs(params).max()
        ):
            break
    return Solution(params, found.stop, iterations, history), held


def _trust_region(
    task: Task, frame: Frame, start: Outcome, solver: Solver
) -> tuple[Solution, Held]:
    """Sequential linear programming (Madsen, 1975), which ends quadratically at a vertex."""
    model, control = task.model, task.control
    params, held, factor = start.solution.params, start.held, start.precision.factor
    value = loss_at(task, params) + penalty_at(task, params, held)
    radius = 2 * math.sqrt(start.sums[2] / task.data.survey.weight) + 1e-15
    history, sizes = list[float](), np.abs(factor[:, :-1]).max(axis=0)
    while not (stop := control.interruption(len(history), 1_000)):
        problem = _subproblem(task, frame, np.append(sizes, 0.0)[None])
        found, trial_held, step = problem.solve(params, radius, solver, Control(control.deadline))
        penalty = penalty_at(task, found.params, trial_held)
        tangent = task.data.rows.derive(_tangent_residuals, model, params, found.params - params)
        predicted = value - penalty - loss_of(task, tangent)
        fall = value - penalty - loss_at(task, found.params)
        if fall > 0:
            params, held, value = found.params, trial_held, value - fall
            columns = functools.partial(model.design, params=params)
            sizes = np.maximum(
                sizes,
                np.sqrt(task.data.rows.reduce(factors.gram, operator.add, columns).diagonal()[:-1]),
            )
        history.append(value)
        length = float(np.abs(step).max())
        if found.stop != Stop.CONVERGED and control.deadline.expired():
            continue
        if predicted <= control.tolerance_or(1e-12) * value or length <= 1e-15:
            stop = Stop.CONVERGED
            break
        ratio = fall / predicted
        radius = max(radius, 2.5 * length) if ratio > 0.6 else radius if ratio > 0.2 else length / 3
    return Solution(params, stop, len(history), history), held
