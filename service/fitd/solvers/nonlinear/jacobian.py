"""The factor of a formula's Jacobian, for stacks of data sets."""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.survey import SUMS_LENGTH, add_sums
from fitd.formula.program import (
    CHUNK,
    EVERYTHING,
    PROGRAM,
    Program,
    load,
    new_chunks,
    new_registers,
    padded,
    run,
)
from fitd.runtime.arrays import TINY, Floats, Ints
from fitd.runtime.jit import check_shapes, inner, kernel, read
from fitd.solvers.linalg.direct import invert_triangle

#: The columns of a stack's `units`.
Y_SCALE, Y_MEAN = range(2)
#: The rows of each fit's `constraints`.
LOWER, UPPER, RIDGE = range(3)


class Stack(NamedTuple):
    """Fits of one program to data sets of one size.

    Each minimises Σ w (y_scale · (y − model))² + Σ (ridge · params)² between its bounds.
    """

    program: Program
    #: (fits, rows, columns).
    x: Floats
    #: Both (fits, rows).
    y: Floats
    weights: Floats
    #: (fits, [Y_SCALE, Y_MEAN]).
    units: Floats
    #: (fits, [LOWER, UPPER, RIDGE], params).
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


@inner()
def check_stack(
    program: Program, x: Floats, y: Floats, weights: Floats, units: Floats, fits: int, size: int
) -> None:
    """That a stack has this many fits, of a program with this many parameters."""
    check_shapes(y.shape == weights.shape == (len(x), x.shape[1]))
    check_shapes(min(len(y), len(units)) >= fits and len(program.outputs) == size + 1)


@inner(reorder=True)
def absorb(factor: Floats, columns: Floats, rows: int, order: Ints) -> None:
    """Update the factor of the columns listed in `order` with more rows, by Householder's QR."""
    for place in range(len(order)):
        k = order[place]
        pivot, square = columns[k], 0.0
        for i in range(rows):
            square += pivot[i] ** 2
        if square < TINY:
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


@inner()
def absorb_chunk(
    outputs: Ints,
    registers: Floats,
    y: Floats,
    row_scales: Floats,
    order: Ints,
    columns: Floats,
    factor: Floats,
) -> None:
    """Update the factor with the rows, row_scales · [derivatives | residual], of a chunk on which
    the program has just run. `order` lists the parameters wanted, and ends with the residual's
    column. `columns` is working space, best made by `new_chunks`."""
    rows, last = len(y), len(outputs) - 1
    width = min(padded(rows), columns.shape[1])
    # The residual's column first holds the scales, whose zeros then clear the padding of all.
    scales, value = columns[last], registers[outputs[last]]
    for i in range(width):
        scales[i] = row_scales[i] if i < rows else 0.0
    for k in order[:-1]:
        derivative, column = registers[outputs[k]], columns[k]
        for i in range(width):
            column[i] = scales[i] * derivative[i]
    for i in range(rows):
        scales[i] *= y[i] - value[i]
    absorb(factor, columns, width, order)


@inner()
def measure_chunk(
    outputs: Ints,
    registers: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    y_mean: float,
    order: Ints,
    columns: Floats,
    work: Floats,
    factor: Floats,
    sums: Floats,
) -> None:
    """The same for rows with these weights, whose residuals are also added to the `sums`. `work`
    is two further chunks of working space."""
    value, residual, row_scales = registers[outputs[-1]], work[0], work[1]
    for i in range(len(y)):
        row_scales[i] = math.sqrt(weights[i]) * y_scale
        residual[i] = (y[i] - value[i]) * y_scale
    add_sums(sums, residual, y, weights, y_scale, y_mean)
    absorb_chunk(outputs, registers, y, row_scales, order, columns, factor)


@inner(allocates=True)
def every_column(size: int) -> Ints:
    """The `order` of all the parameters. `np.arange` would take longer to compile."""
    order = np.empty(size + 1, np.int64)
    for k in range(size + 1):
        order[k] = k
    return order


@kernel(*STACK, read(2))
def linearise(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    units: Floats,
    params: Floats,
) -> tuple[Floats, Floats]:
    """For each fit, the factor of √w · y_scale · [Jacobian | residual], and the residuals' `Sums`.

    Shapes: params (fits, size); factors (fits, size + 1, size + 1); sums (fits, SUMS_LENGTH).
    """
    (fits, size), rows = params.shape, y.shape[1]
    check_stack(program, x, y, weights, units, fits, size)
    factors, sums = np.zeros((fits, size + 1, size + 1)), np.zeros((fits, SUMS_LENGTH))
    registers, order = new_registers(program, x.shape[2], rows), every_column(size)
    columns, work = new_chunks(size + 1, rows), new_chunks(2, rows)
    for fit in range(fits):
        y_scale, y_mean, found = units[fit, Y_SCALE], units[fit, Y_MEAN], (factors[fit], sums[fit])
        for first in range(0, rows, CHUNK):
            part = slice(first, min(first + CHUNK, rows))
            load(registers, x[fit, part], params[fit])
            run(program.code, registers, part.stop - first, EVERYTHING)
            chunk = y[fit, part], weights[fit, part], y_scale, y_mean
            measure_chunk(program.outputs, registers, *chunk, order, columns, work, *found)
    return factors, sums


@kernel(read(3))
def invert_factors(factors: Floats) -> tuple[Floats, Floats, Floats]:
    """For each square factor: R⁻¹, which is a root of the covariance; the lengths of its rows,
    which are the standard errors for residuals of unit variance; and the condition number."""
    fits, size = len(factors), factors.shape[1] - 1
    check_shapes(factors.shape[2] == size + 1)
    roots, conditions = np.empty((fits, size, size)), np.empty(fits)
    unit_errors = np.empty((fits, size))
    for fit in range(fits):
        conditions[fit] = invert_triangle(factors[fit], roots[fit], unit_errors[fit])
    return roots, unit_errors, conditions
