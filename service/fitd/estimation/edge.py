"""Whether a fit is held by the edge of its noise's domain, as a bound would hold it."""

import operator

from fitd.data.rows import Block
from fitd.models.model import Model, leverages
from fitd.objectives.noise import NoiseModel
from fitd.problem.estimate import Estimate
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import Floats

#: Rows that hold the curve have a leverage of 1 among them, and those in a mere tail have none.
_HOLDING_LEVERAGE = 0.5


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
