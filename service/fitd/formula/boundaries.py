"""Where a formula stops being smooth: its kinks, its steps and the edges of its domain."""

import functools
import math

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.derivatives import gradient
from fitd.formula.graph import Graph
from fitd.formula.program import Op, Program, evaluate
from fitd.formula.structure import structure_of, switches_in
from fitd.runtime.arrays import Floats


@functools.lru_cache(256)
def boundaries_of(formula: Formula) -> list[Program]:
    """Functions of a row and the parameters, with their derivatives, at whose zero the curve is not
    smooth. At an edge, the domain is the side on which the function is positive."""
    graph = formula.graph.copy()
    movable = _vertices(graph, formula.result)
    return [graph.program([*gradient(graph, vertex), vertex]) for vertex in movable]


@functools.lru_cache(256)
def boundary_offsets(formula: Formula) -> list[int]:
    """The parameters that say where a boundary lies, as c does in sqrt(x − c). They may well be
    zero, unlike a scale such as the k of kⁿ, whose logarithm is taken."""
    graph = formula.graph.copy()
    parts = [graph.vertices[index] for index in graph.parts_of(formula.result)]
    scales = {vertex.operands[0] for vertex in parts if vertex.op is Op.LOG}
    terms = {
        term
        for vertex in _vertices(graph, formula.result)
        for term, _ in graph.signed_terms(vertex)
    }
    return [k for k in formula.nonlinear if graph.columns + k in terms - scales]


def placed_by_boundaries(formula: Formula, params: Floats, ends: Floats) -> list[int]:
    """The parameters that data can pin down with no slope: the place of a step among the rows, and
    one on an edge in every row, as b = 0 is in sqrt(b). `ends` are the lowest and highest x."""
    placed = []
    for step in structure_of(formula).steps:
        low, high = step.value(ends[None], np.tile(params, (1, 2, 1)))[0]
        if np.sign(low) != np.sign(high):
            placed.append(step.parameter)
    for boundary in boundaries_of(formula):
        *slopes, values = evaluate(boundary, ends, params, True)
        if not values.any():
            placed += [k for k in boundary_offsets(formula) if slopes[k].any()]
    return placed


def _vertices(graph: Graph, result: int) -> list[int]:
    vertices = dict.fromkeys([*switches_in(graph, result), *_edges(graph, result)])
    return [vertex for vertex in vertices if graph.parameters_in(vertex)]


def _edges(graph: Graph, result: int) -> list[int]:
    edges: list[int] = []
    for index in graph.parts_of(result):
        op, operands, _ = graph.vertices[index]
        if op in (Op.SQRT, Op.LOG):  # A power takes the logarithm of its base.
            edges.append(operands[0])
        elif op in (Op.ARCSIN, Op.ARCCOS):
            edges.append(graph.minus(1.0, graph.square(operands[0])))
        elif op is Op.LAMBERTW:
            edges.append(graph.plus(1 / math.e, operands[0]))
    return edges
