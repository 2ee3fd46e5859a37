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
#: The first margin after a stall, when the curve is near the domain already.
_PATIENT_MARGIN = 1e-2
#: A margin shrinks once a step gains less than this share of the loss; or for a patient fit, less
#: than the second share times the margin.
_SETTLED, _PATIENCE = 1e-3, 1e-3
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


class Domain(NamedTuple):
    """Where the mean may lie, as the kernels take it."""

    highest: float
    #: The width of the margin, in the units of y: at an edge on which the row's y lies, and at
    #: another.
    wall_reach: float
    open_reach: float
    #: How many times steeper the parabola is beyond the margin.
    stiffness: float
    #: A row whose weight times its mean's distance from an edge is below this expects no count.
    no_count: float


DOMAIN = types.NamedUniTuple(FLOAT, len(Domain._fields), Domain)


@dataclass(frozen=True)
class CountingNoise(NoiseModel):
    """The noise of a `Likelihood`, whose loss is the deviance."""

    likelihood: Likelihood
    #: The caller's weights are the blocks' times this squared.
    root: float
    y_scale: float
    margin: float = WALL
    #: Whether it goes through every margin, and finds the minimum under each.
    is_patient: bool = False

    def for_start(self, data: Observations) -> Observations:
        return data.with_rows(data.rows.derive(self._with_start_weights))

    def loss(self, block: Block) -> float:
        return self._total(block, self.domain, True)

    def working(self, block: Block) -> Block:
        targets, weights = _working_rows(_columns(block), block.weights, self.domain)
        return Block(block.x, targets, weights, block.start)

    def held(self, block: Block) -> Block:
        columns = _columns(block)
        weights = _held_weights(columns, block.weights, self.domain)
        return Block(block.x, columns[0], weights, block.start)

    def held_weights(self, weights: Weights, held: Rows) -> Weights:
        """They are inverse variances, and leave no scale to estimate."""
        return weights._replace(kind="sigma")

    def variation(self, observed: Observations, held: Observations) -> float:
        """Pearson's χ² of the constant, under its own variance."""
        constant = variance(observed.survey.y_mean, self.likelihood.highest_mean)
        return variation_of(observed) / constant if constant > 0 else 0.0

    def objective(self, block: Block) -> float:
        """The deviance itself, with no margin."""
        whole = Domain(self.likelihood.highest_mean, _SMALLEST_MEAN, _SMALLEST_MEAN, 1.0, 0.0)
        return self._total(block, whole, False)

    @property
    def is_relaxed(self) -> bool:
        return self.margin > WALL

    def relaxed(self) -> NoiseModel:
        return replace(self, margin=_WIDEST_MARGIN / _SHRINKAGE)

    def patient(self) -> NoiseModel:
        return replace(self, margin=_PATIENT_MARGIN / _SHRINKAGE, is_patient=True)

    def is_settled(self, gain: float) -> bool:
        """Along a bent edge, a step can only gain about the margin's share of the loss. So a
        patient fit must be that near its minimum before the margin shrinks."""
        return not gain > (min(self.margin * _PATIENCE, _SETTLED) if self.is_patient else _SETTLED)

    def softened(self, margin: float) -> NoiseModel:
        return replace(self, margin=margin)

    def at_edge(self, block: Block) -> Flags:
        return _at_edge(_columns(block), block.weights, self.domain)

    def tightened(self, is_outside: bool) -> NoiseModel:
        next_margin = self.margin * _SHRINKAGE if is_outside or self.is_patient else WALL
        return replace(self, margin=max(next_margin, WALL))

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

    def _total(self, block: Block, domain: Domain, with_parabolas: bool) -> float:
        total = _total_deviance(_columns(block), block.weights, domain, with_parabolas)
        return total * self.y_scale * self.y_scale

    @functools.cached_property
    def domain(self) -> Domain:
        highest, no_count = self.likelihood.highest_mean, _NO_COUNT / self.root / self.root
        reach = self.margin * min(1 / self.y_scale, highest)
        if self.is_relaxed:
            return Domain(highest, reach, reach, 1.0, no_count)
        return Domain(highest, reach, _SMALLEST_MEAN, _STIFFNESS, no_count)

    def _impossible(self, block: Block) -> Flags:
        """The rows whose count has no chance, or whose mean is beyond the wall's reach."""
        (y, mean), highest = block.y.T, self.likelihood.highest_mean
        slack = self.domain.wall_reach / np.sqrt(WALL)
        too_low = mean <= np.where(y > 0, 0.0, -slack)
        return too_low | (mean >= highest + np.where(y < highest, 0.0, slack))

    def _any_impossible(self, block: Block) -> bool:
        return self.is_outside(block) and bool(self._impossible(block).any())


def _columns(block: Block) -> Floats:
    """A located block's [y, mean]. They are laid out so already, unless rows were picked."""
    return np.ascontiguousarray(block.y.T)


@inner(inline=True)
def _inside(y: float, mean: float, domain: Domain) -> float:
    """The mean, or the end of the margin where it lies beyond that. NaN stays NaN."""
    nearer_edge = 0.0 if mean < domain.highest / 2 else domain.highest
    reach = domain.wall_reach if y == nearer_edge else domain.open_reach
    top = domain.highest - max(reach, EPSILON / 2)
    return reach if mean < reach else top if mean > top else mean


@inner(inline=True)
def _is_stiffened(y: float, mean: float, inside: float, domain: Domain) -> bool:
    """Whether a row's parabola is steeper than 1/V, as few are."""
    is_far = abs(y - inside) > _LONGEST_MOVE * variance(inside, domain.highest)
    return is_far | (inside != mean)


@inner(inline=True)
def _is_at_edge(y: float, mean: float, weight: float, domain: Domain) -> bool:
    """Whether y is on an edge, and the mean is at that wall or expects no count."""
    distance = mean if y == 0 else domain.highest - mean
    is_near = (distance * weight < domain.no_count) | (distance < 2 * domain.wall_reach)
    return is_near & ((y == 0) | (y == domain.highest))


@inner(inline=True)
def _parabola(y: float, mean: float, inside: float, domain: Domain) -> tuple[float, float]:
    """The target and the weight of weight · (target − μ)², which has the deviance's slope at
    `inside`."""
    own_variance, residual = variance(inside, domain.highest), y - inside
    if not _is_stiffened(y, mean, inside, domain):
        return y, 1 / own_variance
    stiffness = max(abs(residual) / (_LONGEST_MOVE * own_variance), 1.0)
    stiffness *= 1.0 if inside == mean else domain.stiffness
    return inside + residual / stiffness, stiffness / own_variance


@inner()
def relaxed_deviance(
    y: Floats, mean: Floats, weights: Floats, domain: Domain, with_parabolas: bool, inside: Floats
) -> float:
    """Σ w d. Beyond the margin a row's d goes on as its parabola, or else is level. `inside` is
    working space."""
    beyond = 0
    for i in range(len(y)):
        inside[i] = _inside(y[i], mean[i], domain)
        beyond += inside[i] != mean[i]
    total = deviance(y, inside, weights, domain.highest)
    for i in range(len(y) if with_parabolas and beyond else 0):
        target, weight = _parabola(y[i], mean[i], inside[i], domain)
        total += weights[i] * weight * (inside[i] - mean[i]) * (2 * target - inside[i] - mean[i])
    return total


@inner()
def fill_working_rows(
    y: Floats, mean: Floats, weights: Floats, domain: Domain, targets: Floats, working: Floats
) -> None:
    """The targets and the weights of the rows' parabolas."""
    for i in range(len(y)):
        targets[i], weight = _parabola(y[i], mean[i], _inside(y[i], mean[i], domain), domain)
        working[i] = weights[i] * weight


@inner()
def fill_held_weights(
    y: Floats, mean: Floats, weights: Floats, domain: Domain, held: Floats
) -> None:
    """w / V(μ)."""
    for i in range(len(y)):
        held[i] = weights[i] / variance(_inside(y[i], mean[i], domain), domain.highest)


@inner()
def count_unusual(y: Floats, mean: Floats, weights: Floats, domain: Domain) -> tuple[int, int]:
    """The rows that are stiffened, and those at the edge. Where none is stiffened, every mean is
    inside, and the working rows are the held ones."""
    stiffened = at_edge = 0
    for i in range(len(y)):
        stiffened += _is_stiffened(y[i], mean[i], _inside(y[i], mean[i], domain), domain)
        at_edge += _is_at_edge(y[i], mean[i], weights[i], domain)
    return stiffened, at_edge


@inner()
def count_outside(y: Floats, mean: Floats, highest: float) -> int:
    """The rows whose mean is on or beyond an edge, other than at their y."""
    count = 0
    for i in range(len(y)):
        count += ((mean[i] <= 0) | (mean[i] >= highest)) & (mean[i] != y[i])
    return count


@kernel(read(2), read(1), DOMAIN, BOOL)
def _total_deviance(
    columns: Floats, weights: Floats, domain: Domain, with_parabolas: bool
) -> float:
    check_shapes(columns.shape == (2, len(weights)))
    inside = np.empty(len(weights))
    return relaxed_deviance(columns[0], columns[1], weights, domain, with_parabolas, inside)


@kernel(read(2), read(1), DOMAIN)
def _working_rows(columns: Floats, weights: Floats, domain: Domain) -> tuple[Floats, Floats]:
    check_shapes(columns.shape == (2, len(weights)))
    targets, working = np.empty(len(weights)), np.empty(len(weights))
    fill_working_rows(columns[0], columns[1], weights, domain, targets, working)
    return targets, working


@kernel(read(2), read(1), DOMAIN)
def _held_weights(columns: Floats, weights: Floats, domain: Domain) -> Floats:
    check_shapes(columns.shape == (2, len(weights)))
    held = np.empty(len(weights))
    fill_held_weights(columns[0], columns[1], weights, domain, held)
    return held


@kernel(read(2), read(1), DOMAIN)
def _at_edge(columns: Floats, weights: Floats, domain: Domain) -> Flags:
    check_shapes(columns.shape == (2, len(weights)))
    y, mean, flags = columns[0], columns[1], np.empty(len(weights), np.bool_)
    for i in range(len(y)):
        flags[i] = _is_at_edge(y[i], mean[i], weights[i], domain)
    return flags


@kernel(read(2), FLOAT)
def _count_outside(columns: Floats, highest: float) -> int:
    check_shapes(len(columns) == 2)
    return count_outside(columns[0], columns[1], highest)
