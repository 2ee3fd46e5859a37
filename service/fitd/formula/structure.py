"""What a formula's shape says of its parameters, before any data are seen."""

import functools
from typing import NamedTuple

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.dimensions import dimensions
from fitd.formula.graph import JUMPS, SUMS, Graph, Vertex
from fitd.formula.program import Op, Program, evaluate
from fitd.runtime.arrays import Floats

_WAVES = (Op.SIN, Op.COS, Op.TAN)
#: These swing like waves, so they too take their frequencies from the data. They have no phase.
_BESSEL = (Op.J0, Op.J1)


class Subformula(NamedTuple):
    """A part of the formula that depends on a column, and a parameter that acts on it."""

    program: Program
    column: int
    parameter: int
    #: For an offset: the sign with which the parameter is added.
    sign: float = 1.0

    def value(self, x: Floats, params: Floats) -> Floats:
        return value_at_each(self.program, x, params)


def value_at_each(program: Program, x: Floats, params: Floats) -> Floats:
    """A program of a value alone, where each candidate has its own row of x, or all share one.

    Shapes: x (fits, candidates or 1, columns), params (fits, candidates, params).
    """
    columns = x.shape[2]
    inputs = np.empty((*params.shape[:2], columns + params.shape[2]))
    inputs[:, :, :columns] = x
    inputs[:, :, columns:] = params
    flat = evaluate(program, inputs.reshape(-1, inputs.shape[2]), np.empty(0), False)
    return flat.reshape(params.shape[:2])


class Structure(NamedTuple):
    #: log |parameter| is about `dimensions @ [log |each column|, log |y|, 1]`.
    dimensions: Floats
    #: Sums such as x − mu, which the parameter can bring to zero at a chosen x.
    offsets: list[Subformula]
    #: The offsets at whose zero the curve has a kink or a step, as in max(x − k, 0).
    breaks: list[Subformula]
    #: Those at which it may jump, as in where(x < k, a, b).
    steps: list[Subformula]
    #: The arguments of waves, with a parameter that sets the frequency.
    waves: list[Subformula]
    #: Parameters that are added to a wave's argument.
    phases: list[int]
    #: The exponents that hold parameters and no column: each one's vertex and its program.
    exponents: dict[int, Program]


@functools.lru_cache(256)
def structure_of(formula: Formula) -> Structure:
    graph = formula.graph.copy()
    body = _body(formula)
    switches = switches_in(graph, formula.result)
    inner_sums = {operand for v in body if v.op in SUMS for operand in v.operands}
    whole_sums = [k for k in graph.parts_of(formula.result) if k not in inner_sums]
    offsets = _offsets(formula, graph, [*whole_sums, *switches])
    breaks = _offsets(formula, graph, switches)
    steps = _offsets(formula, graph, [v.operands[0] for v in body if v.op in JUMPS])

    waves: dict[int, Subformula] = {}
    phases: list[int] = []
    for op, operands, _ in body:
        if op in (*_WAVES, *_BESSEL) and graph.depends_on_x(argument := operands[0]):
            if op in _WAVES:
                phases += [
                    parameter for parameter, _ in _added_parameters(formula, graph, argument)
                ]
            for parameter in [k for k in graph.parameters_in(argument) if k not in offsets][:1]:
                waves.setdefault(parameter, _subformula(graph, argument, parameter))

    exponents = {
        index: graph.program([index])
        for index in (v.operands[1] for v in body if v.op is Op.POWER)
        if graph.parameters_in(index) and not graph.depends_on_x(index)
    }
    return Structure(
        dimensions(formula),
        list(offsets.values()),
        list(breaks.values()),
        list(steps.values()),
        list(waves.values()),
        phases,
        exponents,
    )


def switches_in(graph: Graph, result: int) -> list[int]:
    """The vertices at whose zero the result changes from one branch to another. Some, such as the
    x − k of min(x, k), are added to the graph."""
    switches = []
    for index in graph.parts_of(result):
        op, operands, _ = graph.vertices[index]
        if op in (Op.MIN, Op.MAX):
            switches.append(graph.apply(Op.SUBTRACT, *operands))
        elif op in (Op.ABS, *JUMPS):
            switches.append(operands[0])
    return list(dict.fromkeys(switches))


def _offsets(formula: Formula, graph: Graph, vertices: list[int]) -> dict[int, Subformula]:
    """By parameter: the first of these vertices that is a sum of it and something in x."""
    offsets: dict[int, Subformula] = {}
    for index in vertices:
        if graph.vertices[index].op in SUMS and graph.depends_on_x(index):
            for parameter, sign in _added_parameters(formula, graph, index)[:1]:
                offsets.setdefault(parameter, _subformula(graph, index, parameter, sign))
    return offsets


def _subformula(graph: Graph, index: int, parameter: int, sign: float = 1.0) -> Subformula:
    return Subformula(graph.program([index]), min(graph.uses[index]), parameter, sign)


def _body(formula: Formula) -> list[Vertex]:
    return [formula.graph.vertices[index] for index in formula.graph.parts_of(formula.result)]


def _added_parameters(formula: Formula, graph: Graph, index: int) -> list[tuple[int, float]]:
    """The nonlinear parameters that are whole terms of a sum, with their signs."""
    terms = [(vertex - graph.columns, sign) for vertex, sign in graph.signed_terms(index)]
    return [(parameter, sign) for parameter, sign in terms if parameter in formula.nonlinear]


def is_periodic(formula: Formula) -> bool:
    """Whether the curve may swing up and down without end."""
    waves = [v for v in _body(formula) if v.op in (*_WAVES, *_BESSEL)]
    return any(formula.graph.depends_on_x(v.operands[0]) for v in waves)


def has_free_power(formula: Formula) -> bool:
    """Whether x is raised to a fitted power. A negative x is then allowed only by chance."""
    graph = formula.graph
    powers = [v.operands for v in _body(formula) if v.op is Op.POWER]
    return any(graph.depends_on_x(base) and graph.parameters_in(power) for base, power, _ in powers)
