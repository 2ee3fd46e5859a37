"""Whether a fit is held by the edge of its noise's domain, or lies too near to it."""

import operator

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.models.model import Model, leverages
from fitd.objectives.noise import NoiseModel
from fitd.objectives.weight_rule import WeightsFromFit
from fitd.problem.estimate import Estimate
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import Floats

#: Rows that hold the curve have a leverage of 1 among them, and those in a mere tail have none.
_HOLDING_LEVERAGE = 0.5
#: A w r² of this many medians is 6.7 standard deviations, which normal noise does not reach.
_SWAMPING = 100.0


def is_held_by_edge(estimate: Estimate) -> bool:
    """Its covariance then treats the curve as pinned there, and knows nothing of leaving."""
    problem, loss = estimate.problem, estimate.problem.spec.loss
    observed = problem.data.original
    if observed is None or observed.with_x_sigma is not None or not estimate.may_touch_edge:
        return False
    noise = noise_model(loss, observed)
    assert noise is not None
    located = estimate.located or observed.rows.view(noise.locate, problem.model, estimate.params)
    arguments = noise, problem.model, estimate.params, estimate.information.unit_root
    return located.reduce(_leverage_at_edge, operator.add, *arguments) > _HOLDING_LEVERAGE


def _leverage_at_edge(
    located: Block, noise: NoiseModel, model: Model, params: Floats, unit_root: Floats
) -> float:
    at_edge = noise.at_edge(located)
    if not at_edge.any():
        return 0.0
    return float(leverages(noise.held(located.take(at_edge)), model, params, unit_root).sum())


def is_swamped_by_pole(estimate: Estimate) -> bool:
    """Whether weights from the fit have settled so near to a pole at 0 that a reading beyond it
    swamps Σ w r², as a blank that fell below zero does. A robust loss discounts such a row."""
    problem, loss = estimate.problem, estimate.problem.spec.loss
    observed = problem.data.original
    if observed is None or not observed.weights.follow_fit or loss.resists_outliers:
        return False
    noise = noise_model(loss, observed)
    assert isinstance(noise, WeightsFromFit)
    located = estimate.located or observed.rows.view(noise.locate, problem.model, estimate.params)
    largest = located.reduce(_largest_across_pole, max, noise)
    if not largest:
        return False
    return largest > _SWAMPING * float(np.median(_squares(located.sample(STACK_ROWS), noise)))


def _largest_across_pole(located: Block, noise: WeightsFromFit) -> float:
    is_across = noise.is_across_pole(located)
    return float(_squares(located.take(is_across), noise).max()) if is_across.any() else 0.0


def _squares(located: Block, noise: NoiseModel) -> Floats:
    """Each row's w r², in scaled units."""
    y, curve = located.y.T
    return noise.working(located).weights * ((y - curve) * noise.y_scale) ** 2
