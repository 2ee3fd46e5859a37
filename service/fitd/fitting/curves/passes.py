"""Passes of a curve over rows in blocks."""

from collections.abc import Callable

import numpy as np

from fitd.arrays import Floats
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.observations import Observations
from fitd.fitting.task import Task
from fitd.solvers.factors import merge_factors
from fitd.solvers.nonlinear import linearise
from fitd.solvers.rows import Block, Rows, concatenate, join
from fitd.solvers.survey import merge_sums

_EXTREMES = 128


def _measure(
    block: Block, model: CurveModel, params: Floats, y_mean: float
) -> tuple[Floats, Floats]:
    x = np.ascontiguousarray(model.shifted(block.x))
    scale, mean = np.array([[model.y_scale], [y_mean]])
    factors, sums = linearise(
        model.formula.program,
        x[None],
        block.y[None],
        block.weights[None],
        scale,
        mean,
        params[None],
    )
    return factors[0], sums[0]


def _merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return merge_factors(a[0], b[0]), merge_sums(a[1], b[1])


def measure(
    data: Observations, model: CurveModel, rows: Rows, params: Floats
) -> tuple[Floats, Floats]:
    """The factor of [Jacobian | residual], and the residuals' `Sums`."""
    return rows.reduce(_measure, _merge, model, np.ascontiguousarray(params), data.survey.y_mean)


def factor_by_passes(task: Task, rows: Rows) -> Callable[[Floats], Floats]:
    """The function that gives the factor, with the ridge, at any params."""
    model, restraints = task.model, task.restraints
    assert isinstance(model, CurveModel)

    def factor_at(params: Floats) -> Floats:
        factor = measure(task.data, model, rows, params)[0]
        if restraints is None or not restraints.ridge.any():
            return factor
        ridge = np.column_stack([np.diag(restraints.ridge), -restraints.ridge * params])
        return merge_factors(factor, ridge)

    return factor_at


def _beyond(block: Block, low: float, high: float) -> list[Block]:
    return [block.take(np.flatnonzero((block.y < low) | (block.y > high)))]


def representatives(rows: Rows, size: int) -> Block:
    """A sample, weighted to stand for all the rows. Rows whose y lies beyond the sample's are
    added, so that a peak too narrow for the sample is still seen."""
    sample = rows.sample(size)
    if len(sample.y) == rows.count:
        return sample
    beyond = join(rows.reduce(_beyond, concatenate, sample.y.min(), sample.y.max()))
    stride = len(beyond.y) // _EXTREMES + 1
    chosen = beyond.take(np.argsort(beyond.y, kind="stable")[::stride])
    share = (rows.count - len(beyond.y)) / len(sample.y)
    return join(
        [
            sample._replace(weights=sample.weights * share),
            chosen._replace(weights=chosen.weights * stride),
        ]
    )
