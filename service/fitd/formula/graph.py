"""Expressions as a graph with shared parts: exact derivatives, and programs that evaluate them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fitd.formula.program import Op, Program, stage


class Vertex(NamedTuple):
    """An instruction on vertices `a` and `b`; or, with no `op`, an input or a constant."""

    op: Op | None
    a: int = -1
    b: int = -1
    value: float | None = None


class Graph:
    """Vertices are numbered after their operands: first the columns, then the parameters."""

    def __init__(self, columns: int, parameters: int) -> None:
        self.columns, self.inputs = columns, columns + parameters
        self.vertices = [Vertex(None)] * self.inputs
        #: The inputs on which each vertex depends.
        self.uses = [frozenset([index]) for index in range(self.inputs)]
        self._known: dict[Vertex, int] = {}

    def _add(self, vertex: Vertex, uses: frozenset[int]) -> int:
        if vertex not in self._known:
            self._known[vertex] = len(self.vertices)
            self.vertices.append(vertex)
            self.uses.append(uses)
        return self._known[vertex]

    def constant(self, value: float) -> int:
        return self._add(Vertex(None, value=value), frozenset())

    def apply(self, op: Op, a: int, b: int | None = None) -> int:
        b = a if b is None else b
        left, right = self.vertices[a].value, self.vertices[b].value
        if op in (Op.MULTIPLY, Op.CHAIN):
            if left is not None and right is not None and math.isfinite(left * right):
                return self.constant(left * right)
            if op is Op.MULTIPLY and 1 in (left, right):
                return b if left == 1 else a
        if op is Op.POWER and right in (1, 2, 3, 4, -1, -2):
            return self._whole_power(a, int(right or 0))
        if op is Op.POWER:
            self.apply(Op.LOG, a)
        return self._add(Vertex(op, a, b), self.uses[a] | self.uses[b])

    def _whole_power(self, base: int, exponent: int) -> int:
        if exponent < 0:
            return self.over(1.0, self._whole_power(base, -exponent))
        if exponent == 1:
            return base
        half = exponent // 2
        return self.apply(
            Op.MULTIPLY, self._whole_power(base, half), self._whole_power(base, exponent - half)
        )

    def times(self, factor: float, a: int) -> int:
        return self.apply(Op.MULTIPLY, self.constant(factor), a)

    def over(self, numerator: float, a: int) -> int:
        return self.apply(Op.DIVIDE, self.constant(numerator), a)

    def plus(self, term: float, a: int) -> int:
        return self.apply(Op.ADD, self.constant(term), a)

    def _logarithm_for(self, index: int) -> int:
        """A power is worked out from the logarithm of its base."""
        op, a, _, _ = self.vertices[index]
        return self.apply(Op.LOG, a) if op is Op.POWER else a

    def depends_on_x(self, index: int) -> bool:
        return min(self.uses[index], default=self.columns) < self.columns

    def parameters_in(self, index: int) -> list[int]:
        return sorted(used - self.columns for used in self.uses[index] if used >= self.columns)

    def gradient(self, result: int) -> list[int]:
        """The derivative of a vertex by each parameter, by reverse accumulation."""
        adjoints = {result: self.constant(1.0)}
        for index in range(result, self.inputs - 1, -1):
            op, a, b, _ = self.vertices[index]
            if op is None or index not in adjoints:
                continue
            for operand, partial in zip((a, b), _PARTIALS[op], strict=False):
                if not self.parameters_in(operand):
                    continue
                part, slope = adjoints[index], partial(self, a, b, index)
                if self.vertices[slope].value != 1:
                    part = self.apply(Op.CHAIN, part, slope)
                if operand in adjoints:
                    part = self.apply(Op.ADD, adjoints[operand], part)
                adjoints[operand] = part
        return [adjoints.get(k, self.constant(0.0)) for k in range(self.columns, self.inputs)]

    def is_affine(self, result: int, inputs: set[int]) -> bool:
        """Whether a vertex is a linear function of these inputs together, plus a constant."""
        degrees = [int(index in inputs) for index in range(self.inputs)]
        for op, a, b, _ in self.vertices[self.inputs : result + 1]:
            if op is None:
                degrees.append(0)
            elif op in (Op.ADD, Op.SUBTRACT):
                degrees.append(max(degrees[a], degrees[b]))
            elif op is Op.MULTIPLY or (op is Op.DIVIDE and not degrees[b]):
                degrees.append(min(2, degrees[a] + degrees[b]))
            else:
                degrees.append(2 if degrees[a] or degrees[b] else 0)
        return degrees[result] <= 1

    def program(self, outputs: Sequence[int], linear: Sequence[int] = ()) -> Program:
        """Instructions for the derivatives and then the value, or for a value alone.

        A value alone takes the parameters as further columns, so each row can have its own.
        """
        serves = dict.fromkeys(outputs, 2) | {outputs[k]: 1 for k in linear} | {outputs[-1]: 0}
        for index in range(max(outputs), self.inputs - 1, -1):
            op, a, b, _ = self.vertices[index]
            if op is not None and index in serves:
                for operand in (a, b, self._logarithm_for(index)):
                    serves[operand] = min(serves.get(operand, 2), serves[index])
        needed = sorted(index for index in serves if index >= self.inputs)
        constants = [index for index in needed if self.vertices[index].op is None]
        steps = [index for index in needed if self.vertices[index].op is not None]
        register = {v: k for k, v in enumerate([*range(self.inputs), *constants, *steps])}
        code = []
        for index in steps:
            op, a, b, _ = self.vertices[index]
            parameters = self.parameters_in(index)
            depends = 2 if set(parameters) & set(linear) else int(bool(parameters))
            uniform = len(outputs) > 1 and not self.depends_on_x(index)
            when, logarithm = stage(depends, serves[index]), register[self._logarithm_for(index)]
            code.append((op, register[a], register[b], when, uniform, logarithm))
        return Program(
            np.array(code, np.int64).reshape(-1, 6),
            np.array([self.vertices[index].value for index in constants], np.float64),
            np.array([register[index] for index in outputs], np.int64),
        )


def _square(g: Graph, a: int) -> int:
    return g.apply(Op.MULTIPLY, a, a)


def _arcsine_slope(g: Graph, a: int, sign: float) -> int:
    return g.over(sign, g.apply(Op.SQRT, g.plus(1.0, g.times(-1.0, _square(g, a)))))


def _power_slope(g: Graph, a: int, b: int, value: int) -> int:
    exponent = g.vertices[b].value
    if exponent is not None and exponent - 1 in (1, 2, 3, 4, -1, -2):
        return g.times(exponent, g.apply(Op.POWER, a, g.constant(exponent - 1)))
    return g.apply(Op.MULTIPLY, b, g.apply(Op.DIVIDE, value, a))


#: The partial derivatives of each instruction, from its operands a and b and its value v.
_PARTIALS: dict[Op, tuple[Callable[[Graph, int, int, int], int], ...]] = {
    Op.ADD: (lambda g, a, b, v: g.constant(1.0), lambda g, a, b, v: g.constant(1.0)),
    Op.SUBTRACT: (lambda g, a, b, v: g.constant(1.0), lambda g, a, b, v: g.constant(-1.0)),
    Op.MULTIPLY: (lambda g, a, b, v: b, lambda g, a, b, v: a),
    Op.DIVIDE: (
        lambda g, a, b, v: g.over(1.0, b),
        lambda g, a, b, v: g.times(-1.0, g.apply(Op.MULTIPLY, v, g.over(1.0, b))),
    ),
    Op.POWER: (_power_slope, lambda g, a, b, v: g.apply(Op.MULTIPLY, v, g.apply(Op.LOG, a))),
    Op.EXP: (lambda g, a, b, v: v,),
    Op.LOG: (lambda g, a, b, v: g.over(1.0, a),),
    Op.SQRT: (lambda g, a, b, v: g.over(0.5, v),),
    Op.ABS: (lambda g, a, b, v: g.apply(Op.DIVIDE, a, v),),
    Op.SIN: (lambda g, a, b, v: g.apply(Op.COS, a),),
    Op.COS: (lambda g, a, b, v: g.times(-1.0, g.apply(Op.SIN, a)),),
    Op.TAN: (lambda g, a, b, v: g.plus(1.0, _square(g, v)),),
    Op.ARCSIN: (lambda g, a, b, v: _arcsine_slope(g, a, 1.0),),
    Op.ARCCOS: (lambda g, a, b, v: _arcsine_slope(g, a, -1.0),),
    Op.ARCTAN: (lambda g, a, b, v: g.over(1.0, g.plus(1.0, _square(g, a))),),
    Op.SINH: (lambda g, a, b, v: g.apply(Op.COSH, a),),
    Op.COSH: (lambda g, a, b, v: g.apply(Op.SINH, a),),
    Op.TANH: (lambda g, a, b, v: g.over(1.0, _square(g, g.apply(Op.COSH, a))),),
    Op.ERF: (
        lambda g, a, b, v: g.times(
            2 / math.sqrt(math.pi), g.apply(Op.EXP, g.times(-1.0, _square(g, a)))
        ),
    ),
    Op.MIN: (
        lambda g, a, b, v: g.apply(Op.ABOVE, b, a),
        lambda g, a, b, v: g.apply(Op.ABOVE, a, b),
    ),
    Op.MAX: (
        lambda g, a, b, v: g.apply(Op.ABOVE, a, b),
        lambda g, a, b, v: g.apply(Op.ABOVE, b, a),
    ),
}
