"""The functions and operators of the formula language, and the vertices that each becomes."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fitd.formula.graph import Graph
from fitd.formula.program import Op

#: Takes the graph and the operands' vertices, and gives the result's.
Builder = Callable[..., int]


class Function(NamedTuple):
    build: Builder
    description: str
    #: As the docs show them. A last "…" allows any number more.
    arguments: tuple[str, ...] = ("x",)
    aliases: tuple[str, ...] = ()


def _instruction(op: Op) -> Builder:
    return lambda graph, *operands: graph.apply(op, *operands)


def _logarithm(base: float) -> Builder:
    def build(graph: Graph, a: int) -> int:
        natural_of_base = graph.constant(math.log(base))
        return graph.apply(Op.DIVIDE, graph.apply(Op.LOG, a), natural_of_base)

    return build


def _comparison(test: Op, is_less: bool) -> Builder:
    """A comparison tests the sign of a difference, whose zero is where the branches meet."""

    def build(graph: Graph, a: int, b: int) -> int:
        larger, smaller = (b, a) if is_less else (a, b)
        return graph.apply(test, graph.apply(Op.SUBTRACT, larger, smaller))

    return build


def _voigt(graph: Graph, x: int, sigma: int, gamma: int) -> int:
    """The widths count by their sizes, so that a search does not keep running into an edge."""

    def size(width: int) -> int:
        # Unlike abs, this has a slope at zero, by which a width can leave a bound there.
        is_positive = graph.apply(Op.IS_NOT_NEGATIVE, width)
        return graph.apply(Op.WHERE, is_positive, width, graph.times(-1.0, width))

    return graph.apply(Op.VOIGT, x, size(sigma), size(gamma))


def _add(graph: Graph, a: int, b: int) -> int:
    """1 + erf(u) becomes erfc(−u), for the reason that `_subtract` gives."""
    for one, other in ((a, b), (b, a)):
        if graph.vertices[one].value == 1 and graph.vertices[other].op is Op.ERF:
            return graph.apply(Op.ERFC, graph.times(-1.0, *graph.vertices[other].operands))
    return graph.apply(Op.ADD, a, b)


def _subtract(graph: Graph, a: int, b: int) -> int:
    """1 − erf(u) becomes erfc(u). As written its tail is all rounding, which a search would fit."""
    if graph.vertices[a].value == 1 and graph.vertices[b].op is Op.ERF:
        return graph.apply(Op.ERFC, *graph.vertices[b].operands)
    return graph.apply(Op.SUBTRACT, a, b)


def _multiply(graph: Graph, a: int, b: int) -> int:
    """exp(u) · erfc(v) becomes one instruction, since far from a peak it would be ∞ · 0."""
    op, operands, _ = graph.vertices[a]
    outer, last = operands if op is Op.MULTIPLY else (graph.constant(1.0), a)
    factors = {graph.vertices[k].op: graph.vertices[k].operands for k in (last, b)}
    if factors.keys() != {Op.EXP, Op.ERFC}:
        return graph.apply(Op.MULTIPLY, a, b)
    product = graph.apply(Op.EXP_ERFC, *factors[Op.EXP], *factors[Op.ERFC])
    return graph.apply(Op.MULTIPLY, outer, product)


FUNCTIONS = {
    "exp": Function(_instruction(Op.EXP), "e to the power x"),
    "log": Function(_instruction(Op.LOG), "The natural logarithm", aliases=("ln",)),
    "log10": Function(_logarithm(10), "The logarithm to base 10"),
    "log2": Function(_logarithm(2), "The logarithm to base 2"),
    "sqrt": Function(_instruction(Op.SQRT), "The square root"),
    "pow": Function(_instruction(Op.POWER), "a to the power b", ("a", "b"), ("power",)),
    "abs": Function(_instruction(Op.ABS), "The size of x", aliases=("fabs", "absolute")),
    "sign": Function(_instruction(Op.SIGN), "−1, 0 or 1"),
    "min": Function(_instruction(Op.MIN), "The smallest", ("a", "b", "…"), ("minimum",)),
    "max": Function(_instruction(Op.MAX), "The largest", ("a", "b", "…"), ("maximum",)),
    "where": Function(
        _instruction(Op.WHERE),
        "One of two branches, by `<`, `<=`, `>` or `>=`. The other may be undefined there.",
        ("a < b", "then", "else"),
    ),
    "sin": Function(_instruction(Op.SIN), "The sine, of radians"),
    "cos": Function(_instruction(Op.COS), "The cosine"),
    "tan": Function(_instruction(Op.TAN), "The tangent"),
    "arcsin": Function(_instruction(Op.ARCSIN), "The inverse sine", aliases=("asin",)),
    "arccos": Function(_instruction(Op.ARCCOS), "The inverse cosine", aliases=("acos",)),
    "arctan": Function(_instruction(Op.ARCTAN), "The inverse tangent", aliases=("atan",)),
    "sinh": Function(_instruction(Op.SINH), "The hyperbolic sine"),
    "cosh": Function(_instruction(Op.COSH), "The hyperbolic cosine"),
    "tanh": Function(_instruction(Op.TANH), "The hyperbolic tangent"),
    "erf": Function(_instruction(Op.ERF), "The error function"),
    "erfc": Function(_instruction(Op.ERFC), "1 − erf(x)"),
    "erfcx": Function(_instruction(Op.ERFCX), "exp(x²) · erfc(x)"),
    "gamma": Function(_instruction(Op.GAMMA), "The gamma function"),
    "j0": Function(_instruction(Op.J0), "Bessel's function of the first kind, of order 0"),
    "j1": Function(_instruction(Op.J1), "Bessel's function of the first kind, of order 1"),
    "lambertw": Function(_instruction(Op.LAMBERTW), "The w ≥ −1 for which w · exp(w) = x"),
    "voigt": Function(
        _voigt,
        "A peak of area 1 at x = 0, as SciPy's `voigt_profile`. The widths' signs are ignored.",
        ("x", "sigma", "gamma"),
    ),
}

#: The function that each name, in lower case, stands for.
FUNCTION_NAMES = {
    spelling: name for name, function in FUNCTIONS.items() for spelling in (name, *function.aliases)
}

COMPARISONS = {
    "<": _comparison(Op.IS_POSITIVE, is_less=True),
    "<=": _comparison(Op.IS_NOT_NEGATIVE, is_less=True),
    ">": _comparison(Op.IS_POSITIVE, is_less=False),
    ">=": _comparison(Op.IS_NOT_NEGATIVE, is_less=False),
}

#: By a parsed node's operation.
BUILDERS: dict[str, Builder] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _instruction(Op.DIVIDE),
    "**": _instruction(Op.POWER),
    "negate": lambda graph, a: graph.times(-1.0, a),
    **COMPARISONS,
    **{name: function.build for name, function in FUNCTIONS.items()},
}
