"""A formula whose inputs are a model's parameters, such as a half-life."""

from collections.abc import Mapping, Sequence

import numpy as np

from fitd.formula.derivatives import gradient
from fitd.formula.graph import Graph
from fitd.formula.program import evaluate
from fitd.runtime.arrays import Floats


class Quantity:
    """A formula of some parameters, in the caller's units."""

    def __init__(self, name: str, used: list[int], graph: Graph, result: int) -> None:
        self.name = name
        #: The indexes of the parameters that are the graph's inputs.
        self.used = used
        self._graph, self._result = graph, result
        self._value = graph.program([result])
        self._slopes = [graph.program([slope]) for slope in gradient(graph, result)]

    def at(self, values: Floats) -> Floats:
        """For each row of parameters."""
        return evaluate(self._value, values[:, self.used], np.empty(0), False)[0]

    def gradient_at(self, values: Floats) -> Floats:
        """For each row of parameters, the derivative by each of them."""
        inputs, slopes = values[:, self.used], np.zeros(values.shape)
        for index, program in zip(self.used, self._slopes, strict=True):
            slopes[:, index] = evaluate(program, inputs, np.empty(0), False)[0]
        return slopes

    def add_to(self, graph: Graph, parameters: Mapping[int, int] | Sequence[int]) -> int:
        """Its vertex in another graph, where the parameters have these vertices."""
        return graph.include(self._graph, self._result, [parameters[k] for k in self.used])
