"""All that a step of Fisher's scoring needs of a curve through counts, from one pass.

The curve is worked out once for its deviance, its working rows and their factor, and a chunk of
rows stays in the processor's cache throughout.
"""

from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block
from fitd.data.survey import SUMS_LENGTH, merge_sums
from fitd.formula.program import (
    CHUNK,
    EVERYTHING,
    PROGRAM,
    Program,
    load,
    new_chunks,
    new_registers,
    run,
)
from fitd.models.curves.model import CurveModel
from fitd.objectives.counts import (
    DOMAIN,
    CountingNoise,
    Domain,
    count_outside,
    count_stiffened,
    fill_held_weights,
    fill_working_rows,
    relaxed_deviance,
)
from fitd.objectives.likelihoods import deviance
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import FLOAT, check_shapes, kernel, read
from fitd.solvers.linalg.factors import merge_factors
from fitd.solvers.nonlinear.jacobian import every_column, measure_chunk


class Score(NamedTuple):
    """Of some rows at some params, in scaled units."""

    #: The factor of the working rows' [Jacobian | residual], and those residuals' sums.
    factor: Floats
    sums: Floats
    loss: float
    #: How many rows have their mean outside its domain, and how many a parabola steeper than 1/V.
    outside: int
    stiffened: int


def score(block: Block, noise: CountingNoise, model: CurveModel, params: Floats) -> Score:
    x, program = np.ascontiguousarray(model.shifted(block.x)), model.formula.program
    return Score(*_score(program, x, block.y, block.weights, noise.y_scale, params, noise.domain))


def merge_scores(a: Score, b: Score) -> Score:
    totals = a.loss + b.loss, a.outside + b.outside, a.stiffened + b.stiffened
    return Score(merge_factors(a.factor, b.factor), merge_sums(a.sums, b.sums), *totals)


@kernel(PROGRAM, read(2), read(1), read(1), FLOAT, read(1), DOMAIN)
def _score(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    params: Floats,
    domain: Domain,
) -> tuple[Floats, Floats, float, int, int]:
    rows, size = len(y), len(params)
    check_shapes(len(x) == len(weights) == rows and len(program.outputs) == size + 1)
    factor, sums, order = np.zeros((size + 1, size + 1)), np.zeros(SUMS_LENGTH), every_column(size)
    registers, columns = new_registers(program, x.shape[1], rows), new_chunks(size + 1, rows)
    own, work = new_chunks(2, rows), new_chunks(2, rows)
    mean, moved, working = registers[program.outputs[size]], own[0], own[1]
    loss, outside, stiffened = 0.0, 0, 0
    for first in range(0, rows, CHUNK):
        count = min(CHUNK, rows - first)
        targets, given = y[first : first + count], weights[first : first + count]
        load(registers, x[first : first + count], params)
        run(program.code, registers, count, EVERYTHING)
        found = count_stiffened(targets, mean, domain)
        if found:
            stiffened += found
            outside += count_outside(targets, mean, domain.highest)
            loss += relaxed_deviance(targets, mean, given, domain, True, work[0])
            fill_working_rows(targets, mean, given, domain, moved, working)
            targets = moved[:count]
        else:
            loss += deviance(targets, mean, given, domain.highest)
            fill_held_weights(targets, mean, given, domain, working)
        chunk = targets, working, y_scale, 0.0
        measure_chunk(program.outputs, registers, *chunk, order, columns, work, factor, sums)
    return factor, sums, loss * y_scale * y_scale, outside, stiffened
