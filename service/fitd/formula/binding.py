"""A model's formula, bound to a data set's columns and ready to evaluate."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from fitd.formula.derivatives import gradient
from fitd.formula.expression import build
from fitd.formula.graph import Graph
from fitd.formula.names import natural_order, resolve
from fitd.formula.syntax import Node, Tree, formula_error, parse, spell_numbers
from fitd.runtime import claims
from fitd.runtime.arrays import Flags
from fitd.runtime.errors import listed

#: What a formula holds for each vertex of its graph, with its tree and its program. A search for
#: peaks builds dozens of large ones.
_VERTEX_BYTES = 1000
_MOST_KEPT = 256


class Formula:
    """Made by `bind`, which explains the arguments."""

    def __init__(
        self,
        text: str,
        columns: tuple[str, ...],
        order: tuple[str, ...] | None,
        exponents: tuple[int, ...],
        declared: tuple[str, ...],
    ) -> None:
        declared = order or declared
        tree = parse(text, {*columns, *declared})
        used_columns, parameters = resolve(tree, columns, declared)
        if order is not None and sorted(order) != sorted(parameters):
            raise formula_error(
                f"The formula's parameters are {listed(parameters)}, not {listed(order)}."
            )
        self.text = text
        self.columns = columns
        self.unused_columns = [c for k, c in enumerate(columns) if k not in used_columns.values()]
        #: The parameters, in the order of the coefficients.
        self.names = order or tuple(sorted(parameters, key=natural_order))
        #: The parameters' indexes, in the order in which the text first names them.
        self.appearance = [self.names.index(name) for name in parameters]
        self.exponents = exponents or (0,) * len(self.names)

        graph = Graph(len(columns), len(self.names))
        inputs = used_columns | {name: len(columns) + k for k, name in enumerate(self.names)}
        leaves = dict(inputs)
        for name, exponent in zip(self.names, self.exponents, strict=True):
            if exponent:
                leaves[name] = graph.times(2.0**exponent, inputs[name])
        vertices = build(graph, tree, leaves)
        self.graph = graph
        self.result = vertices[-1]

        #: Which parameters enter linearly, all together.
        self.linear = _linear_parameters(graph, tree.nodes, vertices)
        self.nonlinear: list[int] = np.flatnonzero(~self.linear).tolist()
        outputs = [*gradient(graph, self.result), self.result]
        self.program = graph.program(outputs, np.flatnonzero(self.linear).tolist())
        self._template = _template(tree, inputs)

    def written(self, columns: Sequence[str], parameters: Sequence[str]) -> str:
        """The right-hand side, spelt as in Python, with these for its columns and parameters."""
        return self._template.format(*columns, *parameters)

    def spell(self, columns: Sequence[str], values: list[float]) -> str:
        """The right-hand side with numbers for its parameters."""
        numbers = spell_numbers(values)
        for k, value in enumerate(values):
            if not value > 0:
                numbers[k] = f"({numbers[k]})" if value else "0.0"
        return self.written(columns, numbers)


@functools.lru_cache(_MOST_KEPT)
def bind(
    text: str,
    columns: tuple[str, ...],
    order: tuple[str, ...] | None = None,
    exponents: tuple[int, ...] = (),
    declared: tuple[str, ...] = (),
) -> Formula:
    """A model's formula, in which every name that is no column or constant is a parameter.

    `order` lists all the parameters, which are otherwise sorted by name. Names in it, or among
    those that the caller has `declared`, are parameters whatever they look like. With `exponents`,
    the program takes each parameter in units of that power of two.
    """
    formula = Formula(text, columns, order, exponents, declared)
    claims.cached(_VERTEX_BYTES * len(formula.graph.vertices), "formula", _MOST_KEPT)
    return formula


def _template(tree: Tree, inputs: Mapping[str, int]) -> str:
    """The right-hand side, with a numbered field for each column and parameter."""
    pieces, position = [], tree.tokens[0].start
    for kind, text, start, end in tree.tokens:
        if kind in ("name", "quoted") and text in inputs:
            text = f"{{{inputs[text]}}}"
        elif kind == "name":
            text = repr(math.pi) if "pi" in inputs else "pi"
        pieces.append(f" {text}" if start > position else text)
        position = end
    return "".join(pieces)


def _linear_parameters(graph: Graph, nodes: list[Node], vertices: list[int]) -> Flags:
    """A set of parameters in which the formula is linear, to which no other can be added.

    A factor of a whole term makes a better linear parameter than one inside a sum, so those within
    the fewest sums are tried first.
    """
    is_sum = [node.operation in ("+", "-") for node in nodes]
    sums_around = [0] * len(nodes)
    deepest = dict.fromkeys(range(graph.columns, graph.inputs), 0)
    for index in reversed(range(len(nodes))):
        for operand in nodes[index].operands:
            sums_around[operand] = sums_around[index] + (is_sum[index] and not is_sum[operand])
        if vertices[index] in deepest:
            deepest[vertices[index]] = max(deepest[vertices[index]], sums_around[index])
    chosen: set[int] = set()
    for vertex in sorted(deepest, key=deepest.__getitem__):
        if graph.is_affine(vertices[-1], chosen | {vertex}):
            chosen.add(vertex)
    return np.array([vertex in chosen for vertex in deepest])
