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
        # One program gives all the slopes. The parameters are its columns, so that each row has its
        # own, and a program has as many derivatives as further inputs, which here go unused.
        inputs = range(len(used))
        wide = Graph(len(used), len(used))
        value = wide.include(graph, result, inputs)
        self._slopes = wide.program([*gradient(wide, value, inputs), value])

    @property
    def steps(self) -> int:
        """How many vertices its value has, with those of the quantities that it names."""
        return len(self._graph.vertices)

    def at(self, values: Floats) -> Floats:
        """For each row of parameters."""
        return evaluate(self._value, values[:, self.used], np.empty(0), False)[0]

    def gradient_at(self, values: Floats) -> Floats:
        """For each row of parameters, the derivative by each of them."""
        slopes, unused = np.zeros(values.shape), np.zeros(len(self.used))
        slopes[:, self.used] = evaluate(self._slopes, values[:, self.used], unused, True)[:-1].T
        return slopes

    def add_to(self, graph: Graph, parameters: Mapping[int, int] | Sequence[int]) -> int:
        """Its vertex in another graph, where the parameters have these vertices."""
        return graph.include(self._graph, self._result, [parameters[k] for k in self.used])
