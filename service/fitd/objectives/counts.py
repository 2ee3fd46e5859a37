"""Counting noise as weighted least squares: Fisher's scoring, with the mean kept in its domain.

A row's weight is w / V(μ). With no link function, nothing stops a curve from leaving the domain of
the mean. So within a margin of its edge, the deviance goes on as a parabola. The margin is wide
for a start outside the domain, and shrinks as the fit settles. At last the parabola is a steep
wall, on which a curve can rest where the counts are zero.
"""

import functools
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import types

from fitd.data.observations import Observations, row_error
from fitd.data.rows import Block, Rows
from fitd.data.weights import Weights
from fitd.objectives.likelihoods import Likelihood, deviance, variance
from fitd.objectives.noise import NoiseModel, variation_of
from fitd.runtime.arrays import EPSILON, Flags, Floats
from fitd.runtime.jit import BOOL, FLOAT, check_shapes, inner, kernel, read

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


class _Domain(NamedTuple):
    """Where the mean may lie, as the kernels take it."""

    highest: float
    #: The width of the margin, in the units of y: at an edge on which the row's y lies, and at
    #: another.
    wall_reach: float
    open_reach: float
    #: How many times steeper the parabola is beyond the margin.
    stiffness: float


_DOMAIN = types.NamedUniTuple(FLOAT, len(_Domain._fields), _Domain)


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
        return self._total(block, self._domain, True)

    def working(self, block: Block) -> Block:
        targets, weights = _working_rows(_columns(block), block.weights, self._domain)
        return Block(block.x, targets, weights, block.start)

    def held(self, block: Block) -> Block:
        columns = _columns(block)
        weights = _over_variances(columns, block.weights, self._domain)
        return Block(block.x, columns[0], weights, block.start)

    def holds_working_rows(self, block: Block) -> bool:
        return _count_stiffened(_columns(block), self._domain) == 0

    def held_weights(self, weights: Weights, held: Rows) -> Weights:
        """They are inverse variances, and leave no scale to estimate."""
        return weights._replace(kind="sigma")

    def variation(self, observed: Observations, held: Observations) -> float:
        """Pearson's χ² of the constant, under its own variance."""
        constant = variance(observed.survey.y_mean, self.likelihood.highest_mean)
        return variation_of(observed) / constant if constant > 0 else 0.0

    def objective(self, block: Block) -> float:
        """The deviance itself, with no margin."""
        whole = _Domain(self.likelihood.highest_mean, _SMALLEST_MEAN, _SMALLEST_MEAN, 1.0)
        return self._total(block, whole, False)

    @property
    def is_relaxed(self) -> bool:
        return self.margin > WALL

    def relaxed(self) -> NoiseModel:
        return replace(self, margin=_WIDEST_MARGIN / _SHRINKAGE)

    def softened(self, margin: float) -> NoiseModel:
        return replace(self, margin=margin)

    def at_edge(self, block: Block) -> Flags:
        return _at_edge(
            _columns(block), block.weights, self._domain, _NO_COUNT / self.root / self.root
        )

    def tightened(self, rows: Rows) -> NoiseModel:
        if not self.is_relaxed:
            return self
        is_outside = rows.reduce(self.is_outside, operator.or_)
        return replace(self, margin=max(self.margin * _SHRINKAGE * is_outside, WALL))

    def is_outside(self, block: Block) -> bool:
        return _count_outside(_columns(block), self.likelihood.highest_mean) > 0

    def check(self, data: Observations, rows: Rows) -> None:
        if not rows.reduce(self._any_impossible, operator.or_):
            return
        bad = None if data.whole is None else self._impossible(rows.sample(rows.count))
        mean = self.likelihood.mean_name
        fault = f"is impossible at the {mean} that the model gives there, whatever was tried"
        remedy = "Give the model a background, free a parameter, or remove the row."
        raise row_error(data, bad, fault, remedy, "y")

    def _with_start_weights(self, block: Block) -> Block:
        y, variances = self.likelihood.first_guess(block.y, block.weights * self.root * self.root)
        return block._replace(y=y, weights=block.weights / variances)

    def _total(self, block: Block, domain: _Domain, with_parabolas: bool) -> float:
        total = _total_deviance(_columns(block), block.weights, domain, with_parabolas)
        return total * self.y_scale * self.y_scale

    @functools.cached_property
    def _domain(self) -> _Domain:
        highest = self.likelihood.highest_mean
        reach = self.margin * min(1 / self.y_scale, highest)
        if self.is_relaxed:
            return _Domain(highest, reach, reach, 1.0)
        return _Domain(highest, reach, _SMALLEST_MEAN, _STIFFNESS)

    def _impossible(self, block: Block) -> Flags:
        """The rows whose count has no chance, or whose mean is beyond the wall's reach."""
        (y, mean), highest = block.y.T, self.likelihood.highest_mean
        slack = self._domain.wall_reach / np.sqrt(WALL)
        too_low = mean <= np.where(y > 0, 0.0, -slack)
        return too_low | (mean >= highest + np.where(y < highest, 0.0, slack))

    def _any_impossible(self, block: Block) -> bool:
        return self.is_outside(block) and bool(self._impossible(block).any())


def _columns(block: Block) -> Floats:
    """A located block's [y, mean]. They are laid out so already, unless rows were picked."""
    return np.ascontiguousarray(block.y.T)


@inner(inline=True)
def _inside(y: float, mean: float, domain: _Domain) -> float:
    """The mean, or the end of the margin where it lies beyond that. NaN stays NaN."""
    nearer_edge = 0.0 if mean < domain.highest / 2 else domain.highest
    reach = domain.wall_reach if y == nearer_edge else domain.open_reach
    top = domain.highest - max(reach, EPSILON / 2)
    return reach if mean < reach else top if mean > top else mean


@inner(inline=True)
def _stiffness(y: float, mean: float, inside: float, domain: _Domain) -> float:
    """How many times steeper than 1/V a row's parabola is. For most rows that is 1."""
    moves = abs(y - inside) / (_LONGEST_MOVE * variance(inside, domain.highest))
    return max(moves, 1.0) * (1.0 if inside == mean else domain.stiffness)


@inner(inline=True)
def _parabola(y: float, mean: float, inside: float, domain: _Domain) -> tuple[float, float]:
    """The target and the weight of weight · (target − μ)², which has the deviance's slope at
    `inside`."""
    stiffness = _stiffness(y, mean, inside, domain)
    target = y if stiffness == 1 else inside + (y - inside) / stiffness
    return target, stiffness / variance(inside, domain.highest)


@kernel(read(2), read(1), _DOMAIN, BOOL)
def _total_deviance(
    columns: Floats, weights: Floats, domain: _Domain, with_parabolas: bool
) -> float:
    """Σ w d. Beyond the margin a row's d goes on as its parabola, or else is level."""
    check_shapes(columns.shape == (2, len(weights)))
    y, mean, inside, beyond = columns[0], columns[1], np.empty(len(weights)), 0
    for i in range(len(y)):
        inside[i] = _inside(y[i], mean[i], domain)
        beyond += inside[i] != mean[i]
    total = deviance(y, inside, weights, domain.highest)
    for i in range(len(y) if with_parabolas and beyond else 0):
        target, weight = _parabola(y[i], mean[i], inside[i], domain)
        total += weights[i] * weight * (inside[i] - mean[i]) * (2 * target - inside[i] - mean[i])
    return total


@kernel(read(2), read(1), _DOMAIN)
def _working_rows(columns: Floats, weights: Floats, domain: _Domain) -> tuple[Floats, Floats]:
    """The targets and the weights of the rows' parabolas."""
    check_shapes(columns.shape == (2, len(weights)))
    y, mean = columns[0], columns[1]
    targets, working = np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        targets[i], weight = _parabola(y[i], mean[i], _inside(y[i], mean[i], domain), domain)
        working[i] = weights[i] * weight
    return targets, working


@kernel(read(2), read(1), _DOMAIN)
def _over_variances(columns: Floats, weights: Floats, domain: _Domain) -> Floats:
    """w / V(μ)."""
    check_shapes(columns.shape == (2, len(weights)))
    y, mean, held = columns[0], columns[1], np.empty(len(weights))
    for i in range(len(y)):
        held[i] = weights[i] * (1 / variance(_inside(y[i], mean[i], domain), domain.highest))
    return held


@kernel(read(2), read(1), _DOMAIN, FLOAT)
def _at_edge(columns: Floats, weights: Floats, domain: _Domain, no_count: float) -> Flags:
    """The rows whose y is on an edge, and whose mean is at the wall or expects `no_count`."""
    check_shapes(columns.shape == (2, len(weights)))
    y, mean, flags = columns[0], columns[1], np.empty(len(weights), np.bool_)
    for i in range(len(y)):
        distance = mean[i] if y[i] == 0 else domain.highest - mean[i]
        is_near = (distance * weights[i] < no_count) | (distance < 2 * domain.wall_reach)
        flags[i] = is_near & ((y[i] == 0) | (y[i] == domain.highest))
    return flags


@kernel(read(2), _DOMAIN)
def _count_stiffened(columns: Floats, domain: _Domain) -> int:
    """How many rows have a parabola other than that of y and 1/V."""
    check_shapes(len(columns) == 2)
    y, mean, count = columns[0], columns[1], 0
    for i in range(len(y)):
        count += _stiffness(y[i], mean[i], _inside(y[i], mean[i], domain), domain) != 1
    return count


@kernel(read(2), FLOAT)
def _count_outside(columns: Floats, highest: float) -> int:
    check_shapes(len(columns) == 2)
    y, mean, count = columns[0], columns[1], 0
    for i in range(len(y)):
        count += ((mean[i] <= 0) | (mean[i] >= highest)) & (mean[i] != y[i])
    return count
