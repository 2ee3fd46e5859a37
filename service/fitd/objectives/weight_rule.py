"""Weights as a formula of the columns, `y` and `fitted`.

With `fitted`, the fit is the fixed point at which Σ w(μ) r ∇μ = 0: quasi-likelihood, with the
variance 1/w. It does not minimise Σ w r², which a curve could lower by shrinking the weights.
"""

import math
import operator
from dataclasses import dataclass

import numpy as np

from fitd.data.dataset import Rule
from fitd.data.intake import weight_fault
from fitd.data.observations import Observations, row_error
from fitd.data.rows import Block, Rows
from fitd.data.weights import Weights
from fitd.formula.expression import Expression, compile_expression
from fitd.formula.program import evaluate
from fitd.objectives.noise import NoiseModel, located, weighted_squares
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record

#: Room for a few columns with the longest names. Every member of a batch may have its own rule.
MAX_RULE_LENGTH = 4_000
#: The remedy for a rule whose weights have no limit.
FLOOR = (
    "give the noise a floor, as in 1/(fitted^2 + c^2) or 1/(abs(fitted) + c), where c is about the "
    "signal below which the noise stops falling."
)
_NO_PARAMETERS = np.empty(0)
#: A row outside the rule's domain is this many times heavier than at its mirror image.
_STIFFNESS = 100.0
#: As shares of the largest y: a curve this near a reading has met it, since the iteration ends
#: well within that; and no mirror image is nearer than the second, which is far above rounding.
_MET, _NEAREST = 1e-7, 1e-12
#: A curve that is this many times nearer to a pole than to its reading has been driven there.
_DRIVEN = 1e3
#: A weight is at a pole where a tiny move either way leaves less than this share of it. And w r²
#: vanishes at a reading if half the distance leaves less than this share of it.
_STEEP = 0.9
#: Under 1/fitted², no row then starts with more than some twenty times the weight of another.
_SHRINKAGE = 0.1
#: With this, a step is refused where the next would have to take back three quarters of it.
_CAUTION = 0.25


class WeightRule(Record, frozen=True):
    """A `Rule`. A name that is a column is always that, and a single column is also `x`."""

    text: str

    def uses_fitted(self, names: tuple[str, ...]) -> bool:
        return self.uses("fitted", names)

    def uses(self, word: str, names: tuple[str, ...]) -> bool:
        """Whether it names `y` or `fitted`, other than as a column."""
        return word not in names and word in self._expression(names).names

    def at(self, names: tuple[str, ...], x: Floats, y: Floats, fitted: Floats) -> Floats:
        further = {"x": x[:, 0], "y": y, "fitted": fitted}
        inputs = np.array([*x.T, *(further[word] for word in _further_words(names))]).T
        return evaluate(self._expression(names).program, inputs, _NO_PARAMETERS, False)[0]

    def _expression(self, names: tuple[str, ...]) -> Expression:
        if len(self.text) > MAX_RULE_LENGTH:
            raise FitError(
                f"The formula for weights has {len(self.text)} characters, and the limit is "
                f"{MAX_RULE_LENGTH}. Shorten it.",
                "/weights",
            )
        try:
            return compile_expression(self.text, (*names, *_further_words(names)), (), "/weights")
        except FitError as error:
            raise FitError(f"weights: {error.detail}", error.pointer, error.message) from None


def _further_words(names: tuple[str, ...]) -> list[str]:
    words = ("x", "y", "fitted") if len(names) == 1 else ("y", "fitted")
    return [word for word in words if word not in names]


@dataclass(frozen=True)
class WeightsFromFit(NoiseModel):
    """Where the rule gives no usable weight, the curve is outside its domain. Such a row gets a
    heavy one, which draws the curve back to its reading."""

    is_minimised = False

    rule: Rule
    names: tuple[str, ...]
    #: The caller's weights are the blocks' times this squared.
    root: float
    y_scale: float

    def for_second_start(self, data: Observations) -> Observations:
        middle = data.survey.y_low / 2 + data.survey.y_high / 2
        return data.with_rows(data.rows.derive(self._with_start_weights, middle))

    def loss(self, block: Block) -> float:
        """Nothing falls at every step, but none may leave more rows without a weight."""
        if not np.isfinite(block.y[:, 1]).all():
            return math.inf
        return float(np.count_nonzero(_is_unusable(self._weights(block))))

    def working(self, block: Block) -> Block:
        weights = self._weights(block)
        if _is_unusable(weights).any():
            y, curve = block.y.T
            distance = np.maximum(np.abs(y - curve), _NEAREST / self.y_scale)
            # The curve's mirror image in the reading is on the side where the rule may hold.
            mirrored = _STIFFNESS * self._weights(block, y + np.copysign(distance, y - curve))
            mirrored = np.where(_is_unusable(mirrored), block.weights, mirrored)
            weights = np.where(_is_unusable(weights), mirrored, weights)
        return block._replace(y=np.ascontiguousarray(block.y[:, 0]), weights=weights)

    def rise(self, before: Block, after: Block) -> float:
        """Of the quasi-deviance −2 ∫ w (y − μ) dμ, by the trapezoid rule. A share of the step's
        square is added, so that a step which overshoots by nearly its own length is refused."""
        (y, start), end = before.y.T * self.y_scale, after.y[:, 1] * self.y_scale
        first, last, move = self.working(before).weights, self.working(after).weights, end - start
        pulls = first * (y - start - _CAUTION * move) + last * (y - end)
        return -float(pulls @ move)

    def at_edge(self, block: Block) -> Flags:
        """Rows whose reading has no weight of its own, such as 0, and which the curve has met."""
        y, curve = block.y.T
        return _is_unusable(self._weights(block, y)) & (np.abs(y - curve) * self.y_scale < _MET)

    def held_weights(self, weights: Weights, held: Rows) -> Weights:
        log_sum = held.reduce(_log_sum, operator.add) + 2 * held.count * math.log(self.root)
        return weights._replace(log_sum=log_sum, follow_fit=False)

    def objective(self, block: Block) -> float:
        return weighted_squares(self.working(block), block.y[:, 1], self.y_scale)

    def check(self, data: Observations, rows: Rows) -> None:
        height = rows.reduce(_height, max)
        if not rows.reduce(self._any_refused, operator.or_, height):
            return
        bad, fault = None, f"gets no usable weight from weights = {quoted(self.rule.text)}"
        if data.whole is not None:
            whole = rows.sample(rows.count)
            bad = self._refused(whole, height)
            weight = self._weights(whole)[bad.argmax()]
            fault = weight_fault(self.rule, math.inf if weight > 0 else weight)
        raise row_error(data, bad, f"{fault} at the fitted curve", f"Remove the row, or {FLOOR}")

    def is_across_pole(self, block: Block) -> Flags:
        """Rows whose curve and reading lie on either side of a 0 that has no weight."""
        y, curve = block.y.T
        is_across = np.sign(y) * np.sign(curve) < 0
        return is_across & _is_unusable(self._weights(block, np.zeros(len(y))))

    def _with_start_weights(self, block: Block, middle: float) -> Block:
        """Weights from y favour the readings that fell low, which on very noisy data misleads.
        So y is drawn a little to its middle, and the weights' square roots are taken."""
        weights = self._weights(located(block, block.y + _SHRINKAGE * (middle - block.y)))
        return block._replace(
            weights=np.sqrt(np.where(_is_unusable(weights), block.weights, weights))
        )

    def _weights(self, block: Block, fitted: Floats | None = None) -> Floats:
        y, curve = block.y.T
        weights = self.rule.at(self.names, block.x, y, curve if fitted is None else fitted)
        return weights / self.root / self.root

    def _refused(self, block: Block, height: float) -> Flags:
        """A curve may rest on a reading at the edge, from either side, if the row's w r² vanishes
        there: a 0 under 1/fitted, as for counts. Under 1/fitted² it stays 1 however near the curve
        comes, and at any other pole it grows without limit. Such a row would decide every error."""
        (y, curve), weights = block.y.T, self._weights(block)
        at_edge = self.at_edge(block)
        refused = _is_unusable(weights) & ~(at_edge & np.isfinite(weights))
        if at_edge.any():
            twice_as_far = self._weights(block, 2 * curve - y)
            refused |= at_edge & (twice_as_far > 0) & (weights / 4 > _STEEP * twice_as_far)
        reach = np.minimum(_MET * height, np.abs(y - curve) / _DRIVEN)
        below, above = (np.abs(self._weights(block, curve + move)) for move in (-reach, reach))
        return refused | ~at_edge & (np.fmax(below, above) < _STEEP * weights)

    def _any_refused(self, block: Block, height: float) -> bool:
        return bool(self._refused(block, height).any())


def _height(block: Block) -> float:
    """Of the curve, which a wild reading cannot change as it does y's."""
    return float(np.abs(block.y[:, 1]).max(initial=0.0))


def _is_unusable(weights: Floats) -> Flags:
    return ~((weights > 0) & (weights < math.inf))


def _log_sum(block: Block) -> float:
    return float(np.log(block.weights).sum())
