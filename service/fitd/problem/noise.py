"""The table of noise models, by what a spec and its data ask for."""

from fitd.data.observations import Observations
from fitd.objectives.counts import CountingNoise
from fitd.objectives.errors_in_x import ErrorsInX
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.loss import Loss
from fitd.objectives.m_estimators import MEstimator
from fitd.objectives.noise import NoiseModel
from fitd.objectives.weight_rule import WeightsFromFit
from fitd.problem.definition import Problem
from fitd.runtime.errors import FitError


def noise_model(loss: Loss, data: Observations) -> NoiseModel | None:
    """How the noise of rows as they were observed depends on the curve, if it does."""
    weights = data.weights
    if data.with_x_sigma is not None:
        if not isinstance(loss, SquaredError):
            raise FitError(
                f"x_sigma is for the l2 loss, not {loss.name}. Leave out one of them.",
                "/x_sigma",
                f"not under {loss.name}",
            )
        return ErrorsInX(weights.root, data.y_scale)
    if weights.follow_fit and weights.rule:
        if not isinstance(loss, SquaredError | MEstimator):
            raise FitError(
                f"weights that name fitted are for l2, huber and bisquare, not {loss.name}. Write "
                "them with y or the columns, or change the loss.",
                "/weights",
                f"not under {loss.name}",
            )
        return WeightsFromFit(weights.rule, data.names, weights.root, data.y_scale)
    return CountingNoise(loss, weights.root, data.y_scale) if isinstance(loss, Likelihood) else None


def minimised_noise(problem: Problem) -> NoiseModel | None:
    """For an estimate's problem: the noise model whose loss it is the minimum of, if any."""
    if problem.data.original is None:
        return None
    noise = noise_model(problem.spec.loss, problem.data.original)
    return noise if noise and noise.is_minimised else None
