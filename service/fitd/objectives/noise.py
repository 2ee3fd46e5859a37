"""Noise that depends on the curve, and so is fitted by least squares again and again.

A noise model says what it does to one block of rows, and keeps no state. So the same object serves
rows in memory, a source's, and the members of a joint fit.
"""

import operator
from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.data.weights import Weights
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import FLOAT, check_shapes, inner, kernel, read


class Curve(Protocol):
    """What a noise model needs of a `Model`."""

    def at(self, x: Floats, params: Floats) -> Floats: ...

    def with_slope(self, x: Floats, params: Floats) -> tuple[Floats, Floats]: ...


class NoiseModel(ABC):
    """`locate` works out the curve once. The other methods take its answer, a located block, whose
    y is (rows, [reading, curve]) in the caller's units."""

    #: Whether the fit is the minimum of `loss`. If not, it is only a fixed point of the weights.
    is_minimised: ClassVar[bool] = True

    #: The fit multiplies y by this.
    y_scale: float

    def observed_rows(self, data: Observations) -> Rows:
        """The rows that `locate` takes."""
        return data.rows

    def for_start(self, data: Observations) -> Observations:
        """The data, weighted for the least-squares fit from which the iteration starts."""
        return data

    def for_second_start(self, data: Observations) -> Observations | None:
        """The same under other weights, if there are any to try where the first start fails."""
        return None

    def locate(self, block: Block, model: Curve, params: Floats) -> Block:
        return located(block, model.at(block.x, params))

    @abstractmethod
    def loss(self, block: Block) -> float:
        """In scaled units. No step may raise it, and it is infinite or NaN where none may go."""

    def rise(self, before: Block, after: Block) -> float:
        """Where no loss is minimised: a stand-in for its rise from one curve to another."""
        return 0.0

    @abstractmethod
    def working(self, block: Block) -> Block:
        """Rows whose Σ w r² has the gradient of the loss here, and about its curvature."""

    def held(self, block: Block) -> Block:
        """The rows on which least squares gives this fit's errors and checks."""
        return self.working(block)

    def held_weights(self, weights: Weights, held: Rows) -> Weights:
        """What the weights of those rows stand for."""
        return weights

    def variation(self, observed: Observations, held: Observations) -> float:
        """What Σ w r² would be for the best constant, in scaled units."""
        return variation_of(held)

    def objective(self, block: Block) -> float:
        """The loss as a reply gives it, in scaled units."""
        return self.loss(block)

    @property
    def is_relaxed(self) -> bool:
        """Whether its loss is a gentler one than the true loss, for a start outside the domain."""
        return False

    def relaxed(self) -> "NoiseModel":
        """The noise model for a first step."""
        return self

    def patient(self) -> "NoiseModel | None":
        """One to go on with after a stall, which approaches the domain's edge more slowly."""
        return None

    def is_settled(self, gain: float) -> bool:
        """Whether a relaxed loss may be tightened, after a step that gained this share of it."""
        return True

    def softened(self, margin: float) -> "NoiseModel":
        """One whose minimum lies near this one's, but whose domain has an edge that gives way
        within this share of y."""
        return self

    def at_edge(self, block: Block) -> Flags:
        """The rows at which the curve touches the edge of its domain."""
        return np.zeros(len(block.y), bool)

    def tightened(self, is_outside: bool) -> "NoiseModel":
        """A relaxed one's successor, by whether the curve is outside the domain."""
        return self

    def is_outside(self, block: Block) -> bool:
        """Whether the curve is outside the domain at some row."""
        return False

    def check(self, data: Observations, rows: Rows) -> None:  # noqa: B027
        """Refuse a fit that has ended outside the domain, from its located rows."""


def located(block: Block, curve: Floats | float) -> Block:
    """The block with the curve beside its y."""
    columns = np.empty((2, len(block.y)))
    columns[0], columns[1] = block.y, curve
    return Block(block.x, columns.T, block.weights, block.start)


def variation_of(data: Observations) -> float:
    """Σ w (y − ȳ)², in scaled units."""
    return data.rows.reduce(weighted_squares, operator.add, data.survey.y_mean, data.y_scale)


def weighted_squares(block: Block, centre: Floats | float, scale: float) -> float:
    """Σ w ((y − centre) · scale)²."""
    if isinstance(centre, float):
        return _squares_about(block.y, block.weights, centre, scale)
    return _squares_about(block.y - centre, block.weights, 0.0, scale)


@kernel(read(1), read(1), FLOAT, FLOAT, reorder=True)
def _squares_about(y: Floats, weights: Floats, centre: float, scale: float) -> float:
    check_shapes(len(weights) == len(y))
    total = 0.0
    for i in range(len(y)):
        total += weights[i] * _scaled_gap(y[i], centre, scale) ** 2
    return total


@inner(inline=True)
def _scaled_gap(y: float, centre: float, scale: float) -> float:
    """Kept from reordering, which could square the gap before it is scaled."""
    return (y - centre) * scale
