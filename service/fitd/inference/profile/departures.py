"""How far a curve's objective departs from its parabola, at the cost of a value for each step.

After a step δ from the minimum, the weighted curve has moved by Jδ + e, where e is its departure
from the tangent. Let c be e's coordinates in an orthonormal basis of J, and ĉ the one along Jδ. A
refit across the step takes up the rest of c, to first order, and leaves the rise

    (|Jδ| + ĉ)² + |e|² − |c|² − 2 r·e.
"""

import math

import numpy as np

from fitd.formula.program import (
    CHUNK,
    EVERYTHING,
    ON_X_ALONE,
    VALUE,
    Program,
    load,
    load_params,
    new_registers,
    run,
)
from fitd.inference.profile.screen import FAIR_SAMPLE
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import check_shapes, kernel, read
from fitd.solvers.nonlinear.jacobian import STACK, Y_SCALE, check_stack

#: A step's sums over the rows are Jᵀe, and then these, counted from the end.
_TANGENT_SQUARES, _ALONG_TANGENT, _SQUARES, _ALONG_RESIDUALS = -4, -3, -2, -1
_FURTHER_SUMS = 4
#: Where the refit moves the curve further than the step did, first order can show that the rise is
#: near the parabola's, but cannot measure a departure larger than this.
_UNSURE_BEYOND = 0.13


@kernel(*STACK, read(2), read(3), reorder=True)
def departure_sums(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    units: Floats,
    params: Floats,
    steps: Floats,
) -> Floats:
    """For a stack of fits and their steps (fits, steps, params). Blocks of rows add up."""
    fits, count, size = steps.shape
    rows = y.shape[1]
    check_stack(program, x, y, weights, units, fits, size)
    check_shapes(params.shape == (fits, size))
    sums = np.zeros((fits, count, size + _FURTHER_SUMS))
    registers, width = new_registers(program, x.shape[2], rows), min(rows, CHUNK)
    jacobian, moved = np.empty((size, width)), np.empty(size)
    scales, fitted, residuals = np.empty(width), np.empty(width), np.empty(width)
    departures, value = np.empty(width), registers[program.outputs[size]]
    for fit in range(fits):
        for first in range(0, rows, CHUNK):
            length = min(CHUNK, rows - first)
            load(registers, x[fit, first : first + length], params[fit])
            run(program.code, registers, length, EVERYTHING)
            for i in range(length):
                scales[i] = math.sqrt(weights[fit, first + i]) * units[fit, Y_SCALE]
                fitted[i], residuals[i] = value[i], (y[fit, first + i] - value[i]) * scales[i]
            for k in range(size):
                derivative = registers[program.outputs[k]]
                for i in range(length):
                    jacobian[k, i] = scales[i] * derivative[i]
            for step in range(count):
                for k in range(size):
                    moved[k] = params[fit, k] + steps[fit, step, k]
                load_params(registers, x.shape[2], length, moved)
                run(program.code, registers, length, VALUE & ~ON_X_ALONE)
                for i in range(length):
                    departures[i] = (value[i] - fitted[i]) * scales[i]
                for k in range(size):
                    change = moved[k] - params[fit, k]
                    for i in range(length):
                        departures[i] -= change * jacobian[k, i]
                for k in range(size):
                    overlap = 0.0
                    for i in range(length):
                        overlap += jacobian[k, i] * departures[i]
                    sums[fit, step, k] += overlap
                tangent_squares = along_tangent = squares = along_residuals = 0.0
                for i in range(length):
                    tangent = (value[i] - fitted[i]) * scales[i] - departures[i]
                    tangent_squares += tangent * tangent
                    along_tangent += tangent * departures[i]
                    squares += departures[i] * departures[i]
                    along_residuals += residuals[i] * departures[i]
                sums[fit, step, _TANGENT_SQUARES] += tangent_squares
                sums[fit, step, _ALONG_TANGENT] += along_tangent
                sums[fit, step, _SQUARES] += squares
                sums[fit, step, _ALONG_RESIDUALS] += along_residuals
    return sums


@kernel(read(3), read(3), read(2), brief=True)
def heights_from(sums: Floats, unit_roots: Floats, lengths: Floats) -> Floats:
    """√rise for each step, whose |Jδ| on all the rows is in `lengths`. It is NaN where the sums are
    of a sample that does not stand for them, or where first order is not enough."""
    fits, count = lengths.shape
    _, size, rank = unit_roots.shape
    heights = np.zeros((fits, count))
    for fit in range(fits):
        for step in range(count):
            own, length = sums[fit, step], lengths[fit, step]
            if length == 0:
                continue
            taken_up = 0.0
            for j in range(rank):
                coordinate = 0.0
                for k in range(size):
                    coordinate += unit_roots[fit, k, j] * own[k]
                taken_up += coordinate * coordinate
            shift = own[_ALONG_TANGENT] / length
            along = length + shift
            height = math.sqrt(along**2 + own[_SQUARES] - taken_up - 2 * own[_ALONG_RESIDUALS])
            is_fair = 1 / FAIR_SAMPLE < own[_TANGENT_SQUARES] / length**2 < FAIR_SAMPLE
            is_short_refit = taken_up - shift**2 <= length**2
            is_sure = is_short_refit or abs(height / length - 1) <= _UNSURE_BEYOND
            heights[fit, step] = height if is_fair and is_sure and along > 0 else math.nan
    return heights
