"""Any formula of given names, as a program. `binding` adds the rules for a model's formula."""

import functools
import math
from collections.abc import Collection, Mapping

from fitd.formula.derivatives import gradient
from fitd.formula.functions import BUILDERS
from fitd.formula.graph import Graph
from fitd.formula.program import Program
from fitd.formula.syntax import Tree, formula_error, parse
from fitd.runtime.errors import FitError, listed, quoted
from fitd.runtime.record import Record

#: Names for the constant, unless a column or a parameter has them.
PI_NAMES = ("pi", "π")


class Expression(Record, frozen=True):
    """`evaluate(program, x, params, with_derivatives)` gives the derivatives by each parameter and
    then the value, at each row of x. With no columns, x is `np.empty((1, 0))`."""

    program: Program
    #: The columns and parameters that it uses, in order of appearance.
    names: tuple[str, ...]


@functools.lru_cache(256)
def compile_expression(
    text: str, columns: tuple[str, ...], parameters: tuple[str, ...], pointer: str
) -> Expression:
    """A formula of these names alone, such as a derived quantity or a rule for weights.

    A name may have a subscript, as in ec50[A]. A refusal points at `pointer` in the request.
    """
    inputs = {name: index for index, name in enumerate((*columns, *parameters))}
    try:
        tree = parse_expression(text, inputs)
    except FitError as error:
        raise FitError(error.detail, pointer, error.message) from None
    graph = Graph(len(columns), len(parameters))
    result = build(graph, tree, inputs)[-1]
    program = graph.program([*gradient(graph, result), result])
    return Expression(program, tuple(name for name in tree.names if name in inputs))


def parse_expression(text: str, known: Collection[str]) -> Tree:
    """A formula that may name only these."""
    tree = parse(text, known)
    for node in tree.nodes:
        if node.is_name and node.token.text not in known and node.token.text not in PI_NAMES:
            raise formula_error(
                f"The formula names {quoted(node.token.text)} at position {node.token.start + 1}, "
                f"but can use only {listed(known)}."
            )
    return tree


def build(graph: Graph, tree: Tree, leaves: Mapping[str, int]) -> list[int]:
    """Add a formula to a graph, and give each node's vertex. `leaves` has the vertex of every name
    but those of π."""
    vertices: list[int] = []
    for node in tree.nodes:
        text = node.token.text
        if node.is_name:
            vertex = leaves[text] if text in leaves else graph.constant(math.pi)
        elif node.operation == "number":
            vertex = graph.constant(float(text))
        else:
            vertex = BUILDERS[node.operation](graph, *(vertices[k] for k in node.operands))
        vertices.append(vertex)
    return vertices
