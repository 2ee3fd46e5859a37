"""The factor of a formula's Jacobian, for stacks of data sets."""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.survey import add_sums
from fitd.formula.program import (
    CHUNK,
    EVERYTHING,
    PROGRAM,
    Program,
    load,
    new_registers,
    run,
)
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import inner, kernel, read
from fitd.solvers.linalg.direct import invert_triangle


class Stack(NamedTuple):
    """Fits of one program to data sets of one size.

    Each minimises Σ w (y_scale · (y − model))² + Σ (ridge · params)² between its bounds.
    Shapes: x (fits, rows, columns); y, weights (fits, rows); units (fits, [y_scale, mean of y]);
    and
    constraints (fits, [lower, upper, ridge], params).
    """

    program: Program
    x: Floats
    y: Floats
    weights: Floats
    units: Floats
    constraints: Floats

    def take(self, chosen: Ints | slice) -> "Stack":
        return Stack(self.program, *(array[chosen] for array in self[1:]))


STACK = (PROGRAM, read(3), read(2), read(2), read(2))
_NO_CONSTRAINTS = np.array([[-np.inf], [np.inf], [0.0]])


def unconstrained(params: int, fits: int) -> Floats:
    """A stack's `constraints` where there are none."""
    constraints = np.empty((fits, 3, params))
    constraints[:] = _NO_CONSTRAINTS
    return constraints


@inner(reorder=True)
def absorb(factor: Floats, columns: Floats, rows: int, order: Ints) -> None:
    """Update the factor of the columns listed in `order` with more rows, by Householder's QR."""
    for place in range(len(order)):
        k = order[place]
        pivot, square = columns[k], 0.0
        for i in range(rows):
            square += pivot[i] ** 2
        if square < 1e-300:
            continue
        length = math.sqrt(factor[k, k] ** 2 + square)
        head = factor[k, k] + length
        factor[k, k], by_head, by_length = length, 1 / head, 1 / length
        for j in order[place + 1 :]:
            other, overlap = columns[j], 0.0
            for i in range(rows):
                overlap += pivot[i] * other[i]
            # The reflection gives a negative diagonal, so the row is negated as well.
            overlap = (overlap * by_head + factor[k, j]) * by_length
            factor[k, j] = overlap * head - factor[k, j]
            for i in range(rows):
                other[i] -= overlap * pivot[i]


@kernel(*STACK, read(2))
def linearise(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    units: Floats,
    params: Floats,
) -> tuple[Floats, Floats]:
    """For each fit, the factor of [Jacobian | residual] and the residuals' `Sums`."""
    (fits, size), rows = params.shape, y.shape[1]
    factors, sums = np.zeros((fits, size + 1, size + 1)), np.zeros((fits, 5))
    registers, every = new_registers(program, x.shape[2], rows), np.empty(size + 1, np.int64)
    width = min(rows, CHUNK)
    columns, residual, root = np.empty((size + 1, width)), np.empty(width), np.empty(width)
    for k in range(size + 1):
        every[k] = k
    for fit in range(fits):
        scale = units[fit, 0]
        for first in range(0, rows, CHUNK):
            count = min(CHUNK, rows - first)
            target, weight = y[fit, first : first + count], weights[fit, first : first + count]
            load(registers, x[fit, first : first + count], params[fit])
            run(program.code, registers, count, EVERYTHING)
            value = registers[program.outputs[size]]
            for i in range(count):
                root[i], residual[i] = math.sqrt(weight[i]), (target[i] - value[i]) * scale
                columns[size, i] = root[i] * residual[i]
            for k in range(size):
                source, column = registers[program.outputs[k]], columns[k]
                for i in range(count):
                    column[i] = root[i] * scale * source[i]
            add_sums(sums[fit], residual, target, weight, scale, units[fit, 1])
            absorb(factors[fit], columns, count, every)
    return factors, sums


@kernel(read(3))
def invert_factors(factors: Floats) -> tuple[Floats, Floats, Floats]:
    """For each factor: the inverse of its design, the lengths of that inverse's rows, and the
    condition number."""
    fits, size = len(factors), factors.shape[1] - 1
    roots, conditions = np.empty((fits, size, size)), np.empty(fits)
    unit_errors, lengths = np.zeros((fits, size)), np.empty(size)
    for fit in range(fits):
        conditions[fit] = invert_triangle(factors[fit], roots[fit], lengths)
        for k in range(size):
            for j in range(size):
                unit_errors[fit, k] += roots[fit, k, j] ** 2
            unit_errors[fit, k] = math.sqrt(unit_errors[fit, k])
    return roots, unit_errors, conditions
