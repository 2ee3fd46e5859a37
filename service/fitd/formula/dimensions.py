"""Dimensional analysis: each parameter's likely size, from the sizes of the columns and of y."""

import math

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.graph import JUMPS, SUMS
from fitd.formula.program import Op
from fitd.runtime.arrays import Floats

#: A logarithm's argument is often far from 1, so that it should be near counts for little.
_LOGARITHM_WEIGHT = 0.01
#: Limits on one exponent and on their products, which keep nested powers from overflowing.
_LARGEST_EXPONENT, _LARGEST_POWER = 20.0, 1e3


def dimensions(formula: Formula, exponents: dict[int, float] | None = None) -> Floats:
    """A matrix such that log |parameters| is about `matrix @ [log |each column|, log |y|, 1]`.

    The terms of a sum should be alike in size, the arguments of functions near 1, and the whole
    like y. In logarithms these are linear equations, which are solved by least squares. A fitted
    exponent counts as 1, unless `exponents` has a value for its vertex.
    """
    graph = formula.graph
    parameters = slice(graph.columns, graph.inputs)
    # A size is a combination of the logarithms of [columns, parameters, y, e].
    basis = np.eye(graph.inputs + 2)
    size_of_y, size_of_e, size_of_one = basis[-2], basis[-1], np.zeros(len(basis))
    sizes = dict(enumerate(basis[: graph.inputs]))
    equations = []

    def alike(a: Floats, b: Floats) -> Floats:
        """Ask that two sizes be equal, and give the one that rests less on the parameters."""
        equations.append(a - b)
        return min(a, b, key=lambda size: np.abs(size[parameters]).sum())

    for index in graph.parts_of(formula.result):
        op, operands, value = graph.vertices[index]
        if index < graph.inputs:
            continue
        own = [sizes[operand] for operand in operands]
        size = size_of_one
        if op is None:
            size = size_of_e * math.log(abs(value or 1.0))
        elif op in (*SUMS, Op.MIN, Op.MAX, Op.WHERE):
            # Zero, as in max(0, x − k), is like anything.
            sized = [sizes[k] for k in operands[-2:] if graph.vertices[k].value != 0]
            size = alike(*sized) if len(sized) == 2 else sum(sized, size_of_one)
        elif op is Op.MULTIPLY:
            size = own[0] + own[1]
        elif op is Op.DIVIDE:
            size = own[0] - own[1]
        elif op is Op.SQRT:
            size = own[0] / 2
        elif op is Op.ABS:
            size = own[0]
        elif op is Op.POWER:
            exponent = graph.vertices[operands[1]].value
            if exponent is None:
                equations.append(own[1])
                exponent = (exponents or {}).get(operands[1], 1.0)
            size = own[0] * np.clip(exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        elif op is Op.VOIGT:
            size = -alike(alike(own[0], own[1]), own[2])
        elif op is Op.LOG:
            equations.append(_LOGARITHM_WEIGHT * own[0])
        elif op not in JUMPS:
            equations.extend(own)
        sizes[index] = np.clip(size, -_LARGEST_POWER, _LARGEST_POWER)
    system = np.array([*equations, sizes[formula.result] - size_of_y])
    known = np.delete(system, parameters, axis=1)
    return np.linalg.lstsq(system[:, parameters], -known, rcond=None)[0]
