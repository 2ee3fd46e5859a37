"""The value of a norm or a quantile loss, in a task's scaled units."""

from collections.abc import Callable

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.fitting.spec import Loss
from fitd.fitting.task import Task, with_residuals
from fitd.runtime.arrays import Floats


def _root_weights(block: Block) -> Block:
    return block._replace(weights=np.sqrt(block.weights))


def costed(task: Task, rows: Rows) -> Rows:
    """The rows with the weights that the loss has: where it takes |r|, 1/σ and not its square."""
    by_sigma = task.data.weights.kind == "sigma" and task.spec.loss.is_piecewise
    return rows.derive(_root_weights) if by_sigma else rows


def block_loss(residuals: Block, loss: Loss) -> Floats:
    """y may hold several sets of residuals, one a row."""
    _, r, weights, _ = residuals
    if loss.name == "l2":
        return r**2 @ weights
    if loss.name == "linf":
        return (weights * np.abs(r)).max(axis=-1, initial=0.0)
    return (np.abs(r) if loss.name == "l1" else r * (loss.tau - (r < 0))) @ weights


def merge_for(loss: Loss) -> Callable[[Floats, Floats], Floats]:
    return np.maximum if loss.name == "linf" else np.add


def loss_of(task: Task, residuals: Rows) -> float:
    loss = task.spec.loss
    return float(costed(task, residuals).reduce(block_loss, merge_for(loss), loss))


def loss_at(task: Task, params: Floats) -> float:
    return loss_of(task, task.data.rows.view(with_residuals, task.model, params))


def by_absolute_error(task: Task) -> Task:
    """The task under a loss that can compare fits. A robust loss cannot: its scale moves.

    Its weights are inverse variances, so the error is √w |r|, as that of `l1` is under `sigma`.
    """
    if not task.spec.loss.is_robust:
        return task
    data = task.data
    if data.weights.kind == "weights":
        data = data._replace(weights=data.weights._replace(kind="sigma"))
    return task._replace(spec=task.spec._replace(loss=Loss("l1")), data=data)
