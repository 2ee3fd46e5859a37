"""What a formula's shape says of its parameters, before any data are seen."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.graph import Graph
from fitd.formula.program import Op, Program, evaluate
from fitd.runtime.arrays import Floats

_SUMS = (Op.ADD, Op.SUBTRACT)
_WAVES = (Op.SIN, Op.COS, Op.TAN)


class Part(NamedTuple):
    """A part of the formula that depends on x, and a parameter that acts on it."""

    program: Program
    column: int
    parameter: int
    #: For an offset: the sign with which the parameter is added.
    sign: float = 1.0

    def value(self, x: Floats, params: Floats) -> Floats:
        """At x (fits, draws or 1, columns), for params (fits, draws, params)."""
        inputs = np.empty((*params.shape[:2], x.shape[2] + params.shape[2]))
        inputs[:, :, : x.shape[2]], inputs[:, :, x.shape[2] :] = x, params
        flat = evaluate(self.program, inputs.reshape(-1, inputs.shape[2]), np.empty(0), False)
        return flat.reshape(params.shape[:2])


class Structure(NamedTuple):
    #: log |parameter| is about `dimensions @ [log |each column|, log |y|, 1]`.
    dimensions: Floats
    #: Sums such as x − mu, which the parameter can bring to zero at a chosen x.
    offsets: list[Part]
    #: The arguments of waves, with a parameter that sets the frequency.
    waves: list[Part]
    phases: list[int]


def _signed_terms(graph: Graph, index: int) -> list[tuple[int, float]]:
    terms, pending = [], [(index, 1.0)]
    while pending:
        index, sign = pending.pop()
        op, a, b, _ = graph.vertices[index]
        if op in _SUMS:
            pending += [(a, sign), (b, sign if op is Op.ADD else -sign)]
        else:
            terms.append((index, sign))
    return terms


@functools.lru_cache(256)
def structure_of(formula: Formula) -> Structure:
    graph, first = formula.graph, formula.graph.columns
    body = list(enumerate(graph.vertices[: formula.result + 1]))
    inner_sums = {operand for _, v in body if v.op in _SUMS for operand in (v.a, v.b)}

    def offsets_in(index: int) -> list[tuple[int, float]]:
        terms = _signed_terms(graph, index)
        return [
            (t - first, s)
            for t, s in terms
            if first <= t < graph.inputs and not formula.linear[t - first]
        ]

    def part(index: int, parameter: int, sign: float = 1.0) -> Part:
        return Part(graph.program([index]), min(graph.uses[index]), parameter, sign)

    offsets: dict[int, Part] = {}
    for index, vertex in body:
        if vertex.op in _SUMS and index not in inner_sums and graph.depends_on_x(index):
            for parameter, sign in offsets_in(index)[:1]:
                offsets.setdefault(parameter, part(index, parameter, sign))
    waves: dict[int, Part] = {}
    phases: list[int] = []
    for _, vertex in body:
        if vertex.op in _WAVES and graph.depends_on_x(vertex.a):
            phases += [parameter for parameter, _ in offsets_in(vertex.a)]
            for parameter in [k for k in graph.parameters_in(vertex.a) if k not in offsets][:1]:
                waves.setdefault(parameter, part(vertex.a, parameter))
    return Structure(_dimensions(formula), list(offsets.values()), list(waves.values()), phases)


def is_periodic(formula: Formula) -> bool:
    graph = formula.graph
    return any(
        v.op in _WAVES and graph.depends_on_x(v.a) for v in graph.vertices[: formula.result + 1]
    )


def has_free_power(formula: Formula) -> bool:
    """Whether x is raised to a fitted power. A negative x is then allowed only by chance."""
    graph = formula.graph
    powers = [v for v in graph.vertices[: formula.result + 1] if v.op is Op.POWER]
    return any(graph.depends_on_x(v.a) and graph.parameters_in(v.b) for v in powers)


def _dimensions(formula: Formula) -> Floats:
    """Dimensional analysis, by least squares on logarithms: the terms of a sum are alike, the
    arguments of functions are near 1, and the whole is like y."""
    graph, columns = formula.graph, formula.graph.columns
    # A size is a combination of the logarithms of [columns, parameters, y, e].
    unit = np.eye(graph.inputs + 2)
    sizes, one = list(unit[: graph.inputs]), np.zeros(graph.inputs + 2)
    equations = []
    for op, a, b, value in graph.vertices[graph.inputs : formula.result + 1]:
        size = one
        if op is None:
            size = unit[-1] * math.log(abs(value or 1.0))
        elif op in (*_SUMS, Op.MIN, Op.MAX):
            equations.append(sizes[a] - sizes[b])
            size = min(sizes[a], sizes[b], key=lambda s: np.abs(s[columns:-2]).sum())
        elif op in (Op.MULTIPLY, Op.DIVIDE):
            size = sizes[a] + (sizes[b] if op is Op.MULTIPLY else -sizes[b])
        elif op in (Op.SQRT, Op.ABS):
            size = sizes[a] / (2 if op is Op.SQRT else 1)
        elif op is Op.POWER:
            exponent = graph.vertices[b].value
            size = sizes[a] * (1.0 if exponent is None else max(-20.0, min(20.0, exponent)))
            if exponent is None:
                equations.append(sizes[b])
        else:
            equations.append(sizes[a] * (0.01 if op is Op.LOG else 1.0))
        sizes.append(np.clip(size, -1e3, 1e3))
    system = np.array([*equations, sizes[formula.result] - unit[-2]])
    known = np.delete(system, np.s_[columns:-2], axis=1)
    return np.linalg.lstsq(system[:, columns:-2], -known, rcond=None)[0]
