"""Refits of many members in one stack, each with the other members as a few rows of their parabola.

A further column marks those rows, and others hold their coefficients. A last row draws a derived
quantity to its target.
"""

import functools

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.derivatives import gradient
from fitd.formula.graph import Graph
from fitd.formula.program import Op, Program
from fitd.formula.quantity import Quantity
from fitd.problem.joint import Variables
from fitd.runtime.arrays import Floats
from fitd.solvers.nonlinear.jacobian import Stack


def with_parabolas(
    stack: Stack,
    variables: Variables,
    parabolas: Floats,
    quantity: Quantity | None,
    stiffness: Floats,
    targets: Floats,
) -> Stack:
    """The stack with each fit's further residuals: b − R · (its shared variables), for `parabolas`
    [R | b] (fits, shared, shared + 1); and stiffness · (target − quantity)."""
    (fits, rows, columns), count = stack.x.shape, parabolas.shape[1]
    shared = tuple(np.flatnonzero(variables.is_shared).tolist())
    program = _program(variables.formula, shared, tuple(variables.exponents.tolist()), quantity)
    y_scales = stack.units[:, :1]
    x = np.zeros((fits, rows + count + 1, columns + count + 2))
    x[:, :rows, :columns], x[:, rows:, :columns] = stack.x, stack.x[:, :1]
    x[:, rows:, columns] = 1.0
    x[:, rows:-1, columns + 1 : -1] = parabolas[:, :, :-1] / y_scales[:, None]
    x[:, -1, -1] = stiffness / y_scales[:, 0]
    y = np.hstack([stack.y, np.column_stack([parabolas[:, :, -1], stiffness * targets]) / y_scales])
    weights = np.hstack([stack.weights, np.ones((fits, count + 1))])
    return stack._replace(program=program, x=x, y=y, weights=weights)


@functools.lru_cache(256)
def _program(
    formula: Formula, shared: tuple[int, ...], exponents: tuple[int, ...], quantity: Quantity | None
) -> Program:
    """Of where(marked, Σ coefficient · shared variable + stiffness · quantity, curve)."""
    columns = len(formula.columns)
    graph, marked = Graph(columns + len(shared) + 2, len(formula.names)), columns
    params = range(graph.columns, graph.inputs)
    curve = graph.include(formula.graph, formula.result, [*range(columns), *params])
    further = graph.constant(0.0)
    if quantity is not None:
        values = [graph.times(2.0**e, own) for e, own in zip(exponents, params, strict=True)]
        further = graph.apply(Op.MULTIPLY, graph.columns - 1, quantity.add_to(graph, values))
    for coefficient, k in enumerate(shared, marked + 1):
        further = graph.apply(Op.ADD, further, graph.apply(Op.MULTIPLY, coefficient, params[k]))
    result = graph.apply(Op.WHERE, graph.apply(Op.IS_POSITIVE, marked), further, curve)
    return graph.program([*gradient(graph, result), result])
