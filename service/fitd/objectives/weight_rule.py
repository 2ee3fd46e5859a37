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
from fitd.objectives.noise import NoiseModel, weighted_squares
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record

#: Room for a few columns with the longest names. Every member of a batch may have its own rule.
MAX_RULE_LENGTH = 4_000
_NO_PARAMETERS = np.empty(0)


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
    """A row that the rule gives no usable weight keeps the one that it started with."""

    is_minimised = False

    rule: Rule
    names: tuple[str, ...]
    #: The caller's weights are the blocks' times this squared.
    root: float
    y_scale: float

    def loss(self, block: Block) -> float:
        """Nothing falls at every step, but none may leave more rows without a weight."""
        if not np.isfinite(block.y[:, 1]).all():
            return math.inf
        return float(np.count_nonzero(_is_unusable(self._weights(block))))

    def working(self, block: Block) -> Block:
        weights = self._weights(block)
        weights = np.where(_is_unusable(weights), block.weights, weights)
        return block._replace(y=np.ascontiguousarray(block.y[:, 0]), weights=weights)

    def held_weights(self, weights: Weights, held: Rows) -> Weights:
        log_sum = held.reduce(_log_sum, operator.add) + 2 * held.count * math.log(self.root)
        return weights._replace(log_sum=log_sum, follow_fit=False)

    def objective(self, block: Block) -> float:
        return weighted_squares(self.working(block), block.y[:, 1], self.y_scale)

    def check(self, data: Observations, rows: Rows) -> None:
        weights = rows.reduce(self._unusable_weight, operator.add)
        if not weights:
            return
        bad = None if data.whole is None else _is_unusable(self._weights(rows.sample(rows.count)))
        remedy = (
            "Remove the row, or change the formula so that it is positive at the fitted curve, as "
            "1/(fitted^2 + c) is for a small c."
        )
        raise row_error(data, bad, weight_fault(self.rule, weights[0]), remedy)

    def _weights(self, block: Block) -> Floats:
        return self.rule.at(self.names, block.x, *block.y.T) / self.root / self.root

    def _unusable_weight(self, block: Block) -> list[float]:
        weights = self._weights(block)
        return [float(weight) for weight in weights[_is_unusable(weights)][:1]]


def _is_unusable(weights: Floats) -> Flags:
    return ~((weights > 0) & (weights < math.inf))


def _log_sum(block: Block) -> float:
    return float(np.log(block.weights).sum())
