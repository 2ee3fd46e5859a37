"""A formula as a sum of components, such as the peaks of a spectrum or the phases of a decay."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from fitd.formula.binding import Formula
from fitd.formula.graph import SUMS, Graph
from fitd.formula.program import Op
from fitd.formula.structure import structure_of


class Component(NamedTuple):
    """One or more terms of the sum, with parameters that no other term has."""

    #: Those parameters, in order of appearance.
    parameters: list[int]
    #: The linear ones among them, and the others.
    amplitudes: list[int]
    shaping: list[int]
    #: Components of one kind differ only in their parameters' names.
    kind: int


class _Term(NamedTuple):
    #: The vertex of the part that changes with x, and those of its constant factors.
    shape: int
    factors: tuple[int, ...]


@functools.lru_cache(256)
def components_of(formula: Formula) -> list[Component]:
    """The components, in order of appearance.

    Each grows from one nonlinear parameter, by preference an offset such as a peak's centre. It
    has the terms that hold that parameter, so a peak may be a sum itself. A parameter that several
    components share, such as a common width, belongs to none.
    """
    graph = formula.graph
    terms = _terms(graph, formula.result)
    terms_with: dict[int, set[int]] = {parameter: set() for parameter in formula.appearance}
    for index, term in enumerate(terms):
        for vertex in (term.shape, *term.factors):
            for parameter in graph.parameters_in(vertex):
                terms_with[parameter].add(index)

    offsets = {offset.parameter for offset in structure_of(formula).offsets}
    in_shapes = {k for term in terms for k in graph.parameters_in(term.shape)}
    seeds = [k for k in formula.nonlinear if k in in_shapes]
    seeds.sort(
        key=lambda k: (k not in offsets or len(terms_with[k]) == len(terms), len(terms_with[k]))
    )
    components: list[Component] = []
    taken: set[int] = set()
    kinds: dict[object, int] = {}
    for seed in seeds:
        if terms_with[seed] & taken:
            continue
        taken |= terms_with[seed]
        own = [k for k in formula.appearance if terms_with[k] <= terms_with[seed]]
        kind = _kind(graph, (terms[k] for k in sorted(terms_with[seed])), own, kinds)
        amplitudes = [k for k in own if formula.linear[k]]
        components.append(Component(own, amplitudes, [k for k in own if k not in amplitudes], kind))
    return sorted(components, key=lambda own: formula.appearance.index(own.parameters[0]))


def _terms(graph: Graph, result: int) -> list[_Term]:
    """The terms of the outermost sum, with constant factors multiplied out over inner sums."""
    terms, pending = [], [_Term(result, ())]
    while pending:
        shape, factors = term = pending.pop()
        op, operands, _ = graph.vertices[shape]
        varies = [graph.depends_on_x(operand) for operand in operands]
        if op in SUMS and any(varies):
            pending += [_Term(operand, factors) for operand in operands]
        elif op in (Op.MULTIPLY, Op.DIVIDE) and varies == [True, False]:
            pending.append(_Term(operands[0], (*factors, operands[1])))
        elif op is Op.MULTIPLY and varies == [False, True]:
            pending.append(_Term(operands[1], (*factors, operands[0])))
        else:
            terms.append(term)
    return terms


def _kind(graph: Graph, terms: Iterable[_Term], own: list[int], kinds: dict[object, int]) -> int:
    """A number for these terms, in which each of their `own` parameters counts only by its place
    in that list. `kinds` numbers every expression that has been seen."""
    labels: dict[int, int] = {}
    whole = []
    for shape, factors in terms:
        own_factors = [k for k in factors if set(graph.parameters_in(k)).intersection(own)]
        for top in (shape, *own_factors):
            for index in graph.parts_of(top):
                op, operands, value = graph.vertices[index]
                expression: object = (op, *(labels[k] for k in operands), value)
                if index - graph.columns in own:
                    expression = ("own", own.index(index - graph.columns))
                elif index < graph.inputs:
                    expression = ("input", index)
                labels[index] = kinds.setdefault(expression, len(kinds))
            whole.append(labels[top])
    return kinds.setdefault(("sum", *whole), len(kinds))
