"""Counting noise as weighted least squares: Fisher's scoring, with the mean kept in its domain.

A row's weight is w / V(μ). With no link function, nothing stops a curve from leaving the domain of
the mean. So within a margin of its edge, the deviance goes on as a parabola. The margin is wide
for a start outside the domain, and shrinks as the fit settles. At last the parabola is a steep
wall, on which a curve can rest where the counts are zero.
"""

import operator
from dataclasses import dataclass, replace

import numpy as np

from fitd.data.observations import Observations, row_error
from fitd.data.rows import Block, Rows
from fitd.data.weights import Weights
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.noise import NoiseModel, variation_of
from fitd.runtime.arrays import EPSILON, Flags, Floats

#: The first margin, as a share of the largest y, and what each tightening leaves of it.
_WIDEST_MARGIN, _SHRINKAGE = 0.1, 0.1
#: The last margin: far above the curve's rounding, and far below what counts could show.
WALL = 1e-12
#: A row that expects fewer counts than this is at the edge.
_NO_COUNT = 1e-4
#: The wall is this many times steeper than the deviance before it, so that a curve which is
#: pressed against it stays inside the domain.
_STIFFNESS = 100.0
#: A row with a count needs no wall, since its deviance rises without end. Its mean is only kept
#: above this, so that its weight cannot overflow.
_SMALLEST_MEAN = 1e-100
#: Scoring takes the expected curvature, which is far too low for a count far above its mean. So no
#: row asks the curve to move by more than this many times its variance.
_LONGEST_MOVE = 10.0


@dataclass(frozen=True)
class CountingNoise(NoiseModel):
    """The noise of a `Likelihood`, whose loss is the deviance."""

    likelihood: Likelihood
    #: The caller's weights are the blocks' times this squared.
    root: float
    y_scale: float
    margin: float = WALL

    def for_start(self, data: Observations) -> Observations:
        return data.with_rows(data.rows.derive(self._with_start_weights))

    def loss(self, block: Block) -> float:
        y, mean = block.y.T
        if self._is_clear(mean):
            return self._total(block, self.likelihood.deviance(y, mean))
        inside, target, weights = self._parabolas(y, mean)
        beyond = weights * (inside - mean) * (2 * target - inside - mean)
        return self._total(block, self.likelihood.deviance(y, inside) + beyond)

    def working(self, block: Block) -> Block:
        _, target, weights = self._parabolas(*block.y.T)
        return block._replace(y=target, weights=block.weights * weights)

    def held(self, block: Block) -> Block:
        y, mean = block.y.T
        variance = self.likelihood.variance(self._inside(y, mean))
        return block._replace(y=np.ascontiguousarray(y), weights=block.weights / variance)

    def held_weights(self, weights: Weights, held: Rows) -> Weights:
        """They are inverse variances, and leave no scale to estimate."""
        return weights._replace(kind="sigma")

    def variation(self, observed: Observations, held: Observations) -> float:
        """Pearson's χ² of the constant, under its own variance."""
        variance = float(self.likelihood.variance(np.array(observed.survey.y_mean)))
        return variation_of(observed) / variance if variance > 0 else 0.0

    def objective(self, block: Block) -> float:
        y, mean = block.y.T
        return self._total(block, self.likelihood.deviance(y, self._clipped(mean, _SMALLEST_MEAN)))

    @property
    def is_relaxed(self) -> bool:
        return self.margin > WALL

    def relaxed(self) -> NoiseModel:
        return replace(self, margin=_WIDEST_MARGIN / _SHRINKAGE)

    def softened(self, margin: float) -> NoiseModel:
        return replace(self, margin=margin)

    def at_edge(self, block: Block) -> Flags:
        (y, mean), highest = block.y.T, self.likelihood.highest_mean
        reach = np.maximum(_NO_COUNT / (block.weights * self.root * self.root), 2 * self._reach)
        return ((y == 0) & (mean < reach)) | ((y == highest) & (mean > highest - reach))

    def tightened(self, rows: Rows) -> NoiseModel:
        if not self.is_relaxed:
            return self
        is_outside = rows.reduce(self.is_outside, operator.or_)
        return replace(self, margin=max(self.margin * _SHRINKAGE * is_outside, WALL))

    def is_outside(self, block: Block) -> bool:
        (y, mean), highest = block.y.T, self.likelihood.highest_mean
        return bool((((mean <= 0) | (mean >= highest)) & (mean != y)).any())

    def check(self, data: Observations, rows: Rows) -> None:
        if not rows.reduce(self._any_impossible, operator.or_):
            return
        bad = None if data.whole is None else self._impossible(rows.sample(rows.count))
        mean = self.likelihood.mean_name
        fault = f"is impossible at the {mean} that the model gives there, whatever was tried"
        remedy = "Give the model a background, free a parameter, or remove the row."
        raise row_error(data, bad, fault, remedy, "y")

    def _with_start_weights(self, block: Block) -> Block:
        y, variance = self.likelihood.first_guess(block.y, block.weights * self.root * self.root)
        return block._replace(y=y, weights=block.weights / variance)

    def _total(self, block: Block, deviances: Floats) -> float:
        return float(deviances @ block.weights) * self.y_scale * self.y_scale

    @property
    def _reach(self) -> float:
        """The margin in the units of y."""
        return self.margin * min(1 / self.y_scale, self.likelihood.highest_mean)

    def _is_clear(self, mean: Floats) -> bool:
        """Whether no row is within the margin, as in most fits."""
        reach = self._reach
        return bool(reach <= mean.min() and mean.max() <= self.likelihood.highest_mean - reach)

    def _clipped(self, mean: Floats, reach: Floats | float) -> Floats:
        highest = self.likelihood.highest_mean - np.maximum(reach, EPSILON / 2)
        return np.minimum(np.maximum(mean, reach), highest)

    def _inside(self, y: Floats, mean: Floats) -> Floats:
        """The mean, or the end of the margin where it lies beyond that."""
        if self._is_clear(mean):
            return mean
        if self.is_relaxed:
            return self._clipped(mean, self._reach)
        highest = self.likelihood.highest_mean
        has_wall = np.where(mean < highest / 2, y == 0, y == highest)
        return self._clipped(mean, np.where(has_wall, self._reach, _SMALLEST_MEAN))

    def _parabolas(self, y: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
        """For each row: a mean inside the domain, and the target and the weight of the parabola
        weight · (target − μ)² that has the deviance's slope there."""
        inside = self._inside(y, mean)
        variance, residuals = self.likelihood.variance(inside), y - inside
        stiffness = np.maximum(np.abs(residuals) / (_LONGEST_MOVE * variance), 1.0)
        if inside is not mean and not self.is_relaxed:
            stiffness[inside != mean] *= _STIFFNESS
        return inside, inside + residuals / stiffness, stiffness / variance

    def _impossible(self, block: Block) -> Flags:
        """The rows whose count has no chance, or whose mean is beyond the wall's reach."""
        (y, mean), highest = block.y.T, self.likelihood.highest_mean
        slack = self._reach / np.sqrt(WALL)
        too_low = mean <= np.where(y > 0, 0.0, -slack)
        return too_low | (mean >= highest + np.where(y < highest, 0.0, slack))

    def _any_impossible(self, block: Block) -> bool:
        return bool(self._impossible(block).any())
