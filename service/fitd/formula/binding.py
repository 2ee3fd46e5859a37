"""A formula bound to a data set's columns, ready to evaluate."""

import functools
import math
import re
from collections.abc import Sequence

import numpy as np

from fitd.formula.graph import Graph
from fitd.formula.program import Op
from fitd.formula.syntax import FUNCTIONS, Node, formula_error, parse, spell_numbers
from fitd.runtime.errors import listed, quoted

MAX_PARAMETERS = 100

_OPERATORS = {"+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "**": Op.POWER}
_LOG_BASES = {"log10": 10, "log2": 2}


def _natural(name: str) -> tuple[list[tuple[int, str]], str]:
    """Sorts names ignoring case, with digits compared as numbers."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [
        (len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(parts)
    ], name


class Formula:
    def __init__(
        self,
        text: str,
        columns: tuple[str, ...],
        order: tuple[str, ...] | None,
        exponents: tuple[int, ...],
    ) -> None:
        nodes = parse(text)
        self.text, self.columns = text, columns
        found = _parameters(nodes, columns)
        if order is not None and sorted(order) != sorted(found):
            raise formula_error(
                f"The formula's parameters are {listed(found)}, not {listed(order)}."
            )
        self.names = order or found
        inputs = {name: index for index, name in enumerate((*columns, *self.names))}

        self.graph = graph = Graph(len(columns), len(self.names))
        self.exponents = exponents or (0,) * len(self.names)
        leaves = inputs | {
            name: graph.times(2.0**power, inputs[name])
            for name, power in zip(self.names, self.exponents, strict=True)
            if power
        }
        vertices: list[int] = []
        for node in nodes:
            vertices.append(_vertex(graph, node, [vertices[k] for k in node.operands], leaves))
        self.result = vertices[-1]
        self.unused_columns = [c for k, c in enumerate(columns) if k not in graph.uses[self.result]]

        #: Which parameters enter linearly, all together. The outermost are tried first.
        self.linear = np.zeros(len(self.names), bool)
        chosen: set[int] = set()
        for index in _outermost_first(nodes, vertices, range(len(columns), graph.inputs)):
            if graph.is_affine(self.result, chosen | {index}):
                chosen.add(index)
                self.linear[index - len(columns)] = True
        self.nonlinear: list[int] = np.flatnonzero(~self.linear).tolist()
        outputs = [*graph.gradient(self.result), self.result]
        self.program = graph.program(outputs, np.flatnonzero(self.linear).tolist())

        # The text, with a numbered field for each column and parameter.
        self._template, position = "", 0
        for _, _, token in (node for node in nodes if node.operation in ("name", "column")):
            if token.text in inputs:
                self._template += f"{text[position : token.start]}{{{inputs[token.text]}}}"
                position = token.end
        self._template = " ".join((self._template + text[position:]).split()).replace("^", "**")

    def written(self, columns: Sequence[str], parameters: Sequence[str]) -> str:
        """The formula with these in place of its columns and parameters."""
        return self._template.format(*columns, *parameters)

    def spell(self, columns: Sequence[str], values: list[float]) -> str:
        numbers = spell_numbers(values)
        for k, value in enumerate(values):
            if not value > 0:
                numbers[k] = f"({numbers[k]})" if value else "0.0"
        return self.written(columns, numbers)


@functools.lru_cache(256)
def bind(
    text: str,
    columns: tuple[str, ...],
    order: tuple[str, ...] | None = None,
    exponents: tuple[int, ...] = (),
) -> Formula:
    """`order` is that of the parameters. By default they are sorted by name. With `exponents`,
    the program takes each parameter in units of that power of two."""
    return Formula(text, columns, order, exponents)


def _parameters(nodes: list[Node], columns: tuple[str, ...]) -> tuple[str, ...]:
    names, known = set[str](), set(columns)
    for operation, operands, (_, name, start, _) in nodes:
        if operation == "column" and name not in known:
            raise formula_error(
                f"The formula names the column {quoted(name)} at position {start + 1}, but the "
                f"columns are {listed(columns)}."
            )
        if operation == "name" and name in FUNCTIONS and name not in known:
            raise formula_error(f"The function {name} at position {start + 1} needs brackets.")
        if operation == "**" and nodes[operands[0]].token.text == "e" and "e" not in known:
            raise formula_error(
                f"The formula has e as the base of a power, at position {start}. Write exp(...), "
                "or give a parameter another name."
            )
        if operation in ("name", "column"):
            names.add(name)
    parameters = names - known - {"pi"}
    if not names & known:
        raise formula_error(
            f"The formula uses no column, so each of its names would be a parameter. The columns "
            f"are {listed(columns)}; put backticks around any that is not a plain word."
        )
    if not parameters:
        raise formula_error("The formula has no parameter to fit. Name one, such as a in a*x.")
    if len(parameters) > MAX_PARAMETERS:
        raise formula_error(
            f"The formula has {len(parameters)} parameters, and the limit is {MAX_PARAMETERS}."
        )
    return tuple(sorted(parameters, key=_natural))


def _vertex(graph: Graph, node: Node, operands: list[int], inputs: dict[str, int]) -> int:
    operation, text = node.operation, node.token.text
    if operation == "number":
        return graph.constant(float(text))
    if operation in ("name", "column"):
        return inputs[text] if text in inputs else graph.constant(math.pi)
    if operation == "negate":
        return graph.times(-1.0, *operands)
    if operation in _LOG_BASES:
        base = graph.constant(math.log(_LOG_BASES[operation]))
        return graph.apply(Op.DIVIDE, graph.apply(Op.LOG, *operands), base)
    return graph.apply(
        _OPERATORS[operation] if operation in _OPERATORS else Op[operation.upper()], *operands
    )


def _outermost_first(nodes: list[Node], vertices: list[int], inputs: range) -> list[int]:
    """A factor of a whole term makes a better linear parameter than one inside a sum."""
    depths, deepest = [0] * len(nodes), dict.fromkeys(inputs, 0)
    for index in reversed(range(len(nodes))):
        for operand in nodes[index].operands:
            depths[operand] = depths[index] + (
                nodes[index].operation in "+-" and nodes[operand].operation not in "+-"
            )
        if vertices[index] in deepest:
            deepest[vertices[index]] = max(deepest[vertices[index]], depths[index])
    return sorted(inputs, key=deepest.__getitem__)
