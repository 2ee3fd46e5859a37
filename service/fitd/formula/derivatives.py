"""Exact derivatives of a graph, as further vertices of it."""

import math
from collections.abc import Callable

from fitd.formula.graph import WHOLE_POWERS, Graph
from fitd.formula.program import Op

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


def gradient(graph: Graph, result: int, inputs: range | None = None) -> list[int]:
    """The derivative of a vertex by each parameter, or by these `inputs`, by reverse accumulation.

    A vertex's adjoint is the derivative of the result by that vertex. Each passes its own on to its
    operands, by the chain rule.
    """
    inputs = range(graph.columns, graph.inputs) if inputs is None else inputs
    adjoints = {result: graph.constant(1.0)}
    for index in range(result, graph.inputs - 1, -1):
        op, operands, _ = graph.vertices[index]
        if op is None or index not in adjoints:
            continue
        for operand, partial in zip(operands, _PARTIALS[op], strict=False):
            if partial is None or graph.uses[operand].isdisjoint(inputs):
                continue
            share = adjoints[index]
            slope = partial(graph, index, *operands)
            if graph.vertices[slope].value != 1:
                share = graph.apply(Op.CHAIN, share, slope)
            if operand in adjoints:
                share = graph.apply(Op.ADD, adjoints[operand], share)
            adjoints[operand] = share
    return [adjoints.get(k, graph.constant(0.0)) for k in inputs]


def _arcsine_slope(g: Graph, a: int, sign: float) -> int:
    return g.over(sign, g.apply(Op.SQRT, g.minus(1.0, g.square(a))))


def _power_slope(g: Graph, value: int, base: int, exponent: int, _: int) -> int:
    constant = g.vertices[exponent].value
    if constant is not None and constant - 1 in WHOLE_POWERS:
        return g.times(constant, g.apply(Op.POWER, base, g.constant(constant - 1)))
    return g.apply(Op.MULTIPLY, exponent, g.apply(Op.DIVIDE, value, base))


def _bell(g: Graph, a: int) -> int:
    """exp(−a²)."""
    return g.apply(Op.EXP, g.times(-1.0, g.square(a)))


def _exp_erfc_slope(g: Graph, _: int, a: int, b: int) -> int:
    return g.times(-_TWO_OVER_ROOT_PI, g.apply(Op.EXP, g.apply(Op.SUBTRACT, a, g.square(b))))


def _lambertw_slope(g: Graph, value: int, _: int) -> int:
    return g.apply(Op.DIVIDE, g.apply(Op.EXP, g.times(-1.0, value)), g.plus(1.0, value))


def _instruction(op: Op) -> Callable[..., int]:
    """A derivative that is itself one instruction on the same operands."""
    return lambda g, v, *operands: g.apply(op, *operands)


def _constant(slope: float) -> Callable[..., int]:
    return lambda g, *_: g.constant(slope)


#: Each instruction's derivative by each of its operands, from the graph g, the instruction's value
#: v and its operands. `None` is a derivative of zero, as on either side of a step.
_PARTIALS: dict[Op, tuple[Callable[..., int] | None, ...]] = {
    Op.ADD: (_constant(1.0), _constant(1.0)),
    Op.SUBTRACT: (_constant(1.0), _constant(-1.0)),
    Op.MULTIPLY: (lambda g, v, a, b: b, lambda g, v, a, b: a),
    Op.DIVIDE: (
        lambda g, v, a, b: g.over(1.0, b),
        lambda g, v, a, b: g.times(-1.0, g.apply(Op.MULTIPLY, v, g.over(1.0, b))),
    ),
    Op.POWER: (_power_slope, lambda g, v, a, b, log_a: g.apply(Op.MULTIPLY, v, log_a)),
    Op.EXP: (lambda g, v, a: v,),
    Op.LOG: (lambda g, v, a: g.over(1.0, a),),
    Op.SQRT: (lambda g, v, a: g.over(0.5, v),),
    Op.ABS: (_instruction(Op.SIGN),),
    Op.SIN: (_instruction(Op.COS),),
    Op.COS: (lambda g, v, a: g.times(-1.0, g.apply(Op.SIN, a)),),
    Op.TAN: (lambda g, v, a: g.plus(1.0, g.square(v)),),
    Op.ARCSIN: (lambda g, v, a: _arcsine_slope(g, a, 1.0),),
    Op.ARCCOS: (lambda g, v, a: _arcsine_slope(g, a, -1.0),),
    Op.ARCTAN: (lambda g, v, a: g.over(1.0, g.plus(1.0, g.square(a))),),
    Op.SINH: (_instruction(Op.COSH),),
    Op.COSH: (_instruction(Op.SINH),),
    Op.TANH: (lambda g, v, a: g.over(1.0, g.square(g.apply(Op.COSH, a))),),
    Op.ERF: (lambda g, v, a: g.times(_TWO_OVER_ROOT_PI, _bell(g, a)),),
    Op.MIN: (lambda g, v, a, b: g.apply(Op.ABOVE, b, a), _instruction(Op.ABOVE)),
    Op.MAX: (_instruction(Op.ABOVE), lambda g, v, a, b: g.apply(Op.ABOVE, b, a)),
    Op.SIGN: (None,),
    Op.WHERE: (None, lambda g, v, a, b, c: a, lambda g, v, a, b, c: g.minus(1.0, a)),
    Op.ERFC: (lambda g, v, a: g.times(-_TWO_OVER_ROOT_PI, _bell(g, a)),),
    Op.ERFCX: (_instruction(Op.ERFCX_SLOPE),),
    Op.EXP_ERFC: (lambda g, v, a, b: v, _exp_erfc_slope),
    Op.GAMMA: (lambda g, v, a: g.apply(Op.MULTIPLY, v, g.apply(Op.DIGAMMA, a)),),
    Op.J0: (lambda g, v, a: g.times(-1.0, g.apply(Op.J1, a)),),
    Op.J1: (_instruction(Op.J1_SLOPE),),
    Op.LAMBERTW: (_lambertw_slope,),
    Op.VOIGT: tuple(map(_instruction, (Op.VOIGT_BY_X, Op.VOIGT_BY_SIGMA, Op.VOIGT_BY_GAMMA))),
}
