"""Expressions as a graph with shared parts, and the programs that evaluate them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitd.formula.program import Needs, Op, Program, Serves, stage

SUMS = (Op.ADD, Op.SUBTRACT)
#: Instructions whose result jumps where their operand is zero.
JUMPS = (Op.SIGN, Op.IS_POSITIVE, Op.IS_NOT_NEGATIVE)
#: Powers that are quicker and more exact as products.
WHOLE_POWERS = (1, 2, 3, 4, -1, -2)


class Vertex(NamedTuple):
    """An instruction on earlier vertices; or, with no `op`, an input or a constant `value`."""

    op: Op | None
    operands: tuple[int, ...] = ()
    value: float | None = None


class Graph:
    """Vertices are numbered after their operands: first the columns, then the parameters.

    Equal parts are stored once, so a derivative reuses what the value has worked out.
    """

    def __init__(self, columns: int, parameters: int) -> None:
        self.columns = columns
        self.inputs = columns + parameters
        self.vertices = [Vertex(None)] * self.inputs
        #: The inputs on which each vertex depends.
        self.uses = [frozenset([index]) for index in range(self.inputs)]
        self._known: dict[Vertex, int] = {}

    def copy(self) -> "Graph":
        """One to add vertices to, while other threads read this one."""
        other = Graph(self.columns, self.inputs - self.columns)
        other.vertices = self.vertices.copy()
        other.uses = self.uses.copy()
        other._known = self._known.copy()
        return other

    def _add(self, vertex: Vertex) -> int:
        if vertex not in self._known:
            self._known[vertex] = len(self.vertices)
            self.vertices.append(vertex)
            parts = [self.uses[k] for k in vertex.operands]
            uses = frozenset[int]().union(*parts)
            # A set of a hundred inputs takes 4 kB or more, so an operand's is shared if it will do.
            self.uses.append(parts[parts.index(uses)] if uses in parts else uses)
        return self._known[vertex]

    def constant(self, value: float) -> int:
        return self._add(Vertex(None, value=value))

    def apply(self, op: Op, *operands: int) -> int:
        """The vertex for an instruction, with constant products and whole powers worked out."""
        if op in (Op.MULTIPLY, Op.CHAIN):
            left, right = (self.vertices[operand].value for operand in operands)
            if left is not None and right is not None and math.isfinite(left * right):
                return self.constant(left * right)
            if op is Op.MULTIPLY and 1 in (left, right):
                return operands[1] if left == 1 else operands[0]
        if op is Op.POWER:
            base, exponent = operands[0], self.vertices[operands[1]].value
            if exponent is not None and exponent in WHOLE_POWERS:
                return self._whole_power(base, int(exponent))
            operands = (*operands, self.apply(Op.LOG, base))
        return self._add(Vertex(op, operands))

    def include(self, other: "Graph", result: int, inputs: Sequence[int]) -> int:
        """Add another graph's result to this one, with these vertices for its inputs."""
        copies = dict(enumerate(inputs))
        for index in other.parts_of(result):
            op, operands, value = other.vertices[index]
            if index >= other.inputs:
                copies[index] = self._add(Vertex(op, tuple(copies[k] for k in operands), value))
        return copies[result]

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

    def minus(self, term: float, a: int) -> int:
        """term − a."""
        return self.apply(Op.SUBTRACT, self.constant(term), a)

    def square(self, a: int) -> int:
        return self.apply(Op.MULTIPLY, a, a)

    def depends_on_x(self, index: int) -> bool:
        return min(self.uses[index], default=self.columns) < self.columns

    def parameters_in(self, index: int) -> list[int]:
        return sorted(used - self.columns for used in self.uses[index] if used >= self.columns)

    def parts_of(self, result: int) -> list[int]:
        """The vertices that a result is made from, itself included, in order."""
        needed = {result}
        for index in range(result, self.inputs - 1, -1):
            if index in needed:
                needed.update(self.vertices[index].operands)
        return sorted(needed)

    def signed_terms(self, index: int) -> list[tuple[int, float]]:
        """The terms of a sum, from the last to the first, each with its sign."""
        terms, pending = [], [(index, 1.0)]
        while pending:
            index, sign = pending.pop()
            op, operands, _ = self.vertices[index]
            if op in SUMS:
                pending.append((operands[0], sign))
                pending.append((operands[1], sign if op is Op.ADD else -sign))
            else:
                terms.append((index, sign))
        return terms

    def is_affine(self, result: int, inputs: set[int]) -> bool:
        """Whether a vertex is a linear function of these inputs together, plus a constant."""
        # Each vertex's degree as a polynomial in those inputs, where 2 stands for anything else.
        degrees = [int(index in inputs) for index in range(self.inputs)]
        for op, operands, _ in self.vertices[self.inputs : result + 1]:
            own = [degrees[operand] for operand in operands]
            if op in SUMS or (op is Op.WHERE and not own[0]):
                degrees.append(max(own))
            elif op is Op.MULTIPLY or (op is Op.DIVIDE and not own[1]):
                degrees.append(min(2, sum(own)))
            else:
                degrees.append(2 if any(own) else 0)
        return degrees[result] <= 1

    def program(self, outputs: Sequence[int], linear: Sequence[int] = ()) -> Program:
        """Instructions for the derivatives and then the value, or for a value alone.

        `linear` lists the parameters that a solver may solve for. A value alone can take the
        parameters as further columns, so that each row has its own.
        """
        serves = self._purposes(outputs, linear)
        needed = sorted(index for index in serves if index >= self.inputs)
        constants = [index for index in needed if self.vertices[index].op is None]
        steps = [index for index in needed if self.vertices[index].op is not None]
        register = {v: k for k, v in enumerate([*range(self.inputs), *constants, *steps])}
        code = []
        for index in steps:
            op, operands, _ = self.vertices[index]
            # An instruction with fewer than three operands ignores the rest.
            a, b, c = (register[operand] for operand in (operands * 3)[:3])
            is_uniform = len(outputs) > 1 and not self.depends_on_x(index)
            code.append((op, a, b, c, stage(self._needs(index, linear), serves[index]), is_uniform))
        return Program(
            np.array(code, np.int64).reshape(-1, 6),
            np.array([self.vertices[index].value for index in constants], np.float64),
            np.array([register[index] for index in outputs], np.int64),
        )

    def _purposes(self, outputs: Sequence[int], linear: Sequence[int]) -> dict[int, Serves]:
        """What each vertex that the outputs need is used for."""
        serves = dict.fromkeys(outputs, Serves.NONLINEAR_DERIVATIVES)
        serves.update({outputs[k]: Serves.LINEAR_DERIVATIVES for k in linear})
        serves[outputs[-1]] = Serves.VALUE
        for index in range(max(outputs), self.inputs - 1, -1):
            if index in serves:
                for operand in self.vertices[index].operands:
                    serves[operand] = min(serves.get(operand, serves[index]), serves[index])
        return serves

    def _needs(self, index: int, linear: Sequence[int]) -> Needs:
        parameters = set(self.parameters_in(index))
        if parameters.intersection(linear):
            return Needs.LINEAR_PARAMETERS
        return Needs.NONLINEAR_PARAMETERS if parameters else Needs.X
