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
    count_unusual,
    fill_held_weights,
    fill_working_rows,
    relaxed_deviance,
)
from fitd.objectives.likelihoods import deviance
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import FLOAT, check_shapes, kernel, read
from fitd.solvers.linalg.factors import merge_factors
from fitd.solvers.nonlinear.jacobian import every_column, measure_chunk

#: The columns of `Scores.counts`: the rows whose mean is outside its domain, those whose parabola
#: is steeper than 1/V, and those at the domain's edge.
OUTSIDE, STIFFENED, AT_EDGE = range(3)
_COUNTS = 3


class Scores(NamedTuple):
    """Of some rows, in scaled units. The first axis of each array is the trial."""

    #: The factor of the working rows' [Jacobian | residual], and those residuals' sums.
    factors: Floats
    sums: Floats
    losses: Floats
    counts: Ints
    #: If they are kept: the blocks with their working weights at the last trial. Unless a row is
    #: stiffened, these are the working rows, and the held ones too.
    weighted: list[Block]


def score(
    block: Block, noise: CountingNoise, model: CurveModel, trials: Floats, keeps_rows: bool = False
) -> Scores:
    """At each row of params in `trials`."""
    x, y, program = np.ascontiguousarray(model.shifted(block.x)), block.y, model.formula.program
    found = _score(program, x, y, block.weights, noise.y_scale, trials, noise.domain)
    factors, sums, losses, counts, working = found
    weighted = [Block(block.x, y, working, block.start)] if keeps_rows else []
    return Scores(factors, sums, losses, counts, weighted)


def merge_scores(a: Scores, b: Scores) -> Scores:
    factors, sums = merge_factors(a.factors, b.factors), merge_sums(a.sums, b.sums)
    return Scores(factors, sums, a.losses + b.losses, a.counts + b.counts, a.weighted + b.weighted)


@kernel(PROGRAM, read(2), read(1), read(1), FLOAT, read(2), DOMAIN)
def _score(
    program: Program,
    x: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    trials: Floats,
    domain: Domain,
) -> tuple[Floats, Floats, Floats, Ints, Floats]:
    (tried, size), rows = trials.shape, len(y)
    check_shapes(len(x) == len(weights) == rows and len(program.outputs) == size + 1)
    factors, sums = np.zeros((tried, size + 1, size + 1)), np.zeros((tried, SUMS_LENGTH))
    losses, counts = np.zeros(tried), np.zeros((tried, _COUNTS), np.int64)
    registers, columns = new_registers(program, x.shape[1], rows), new_chunks(size + 1, rows)
    moved, work, all_working = new_chunks(1, rows)[0], new_chunks(2, rows), np.empty(rows)
    mean, order = registers[program.outputs[size]], every_column(size)
    for trial in range(tried):
        params, found, loss = trials[trial], (factors[trial], sums[trial]), 0.0
        for first in range(0, rows, CHUNK):
            count, part = min(CHUNK, rows - first), slice(first, first + CHUNK)
            targets, given, working = y[part], weights[part], all_working[part]
            load(registers, x[part], params)
            run(program.code, registers, count, EVERYTHING)
            stiffened, at_edge = count_unusual(targets, mean, given, domain)
            counts[trial, AT_EDGE] += at_edge
            if stiffened:
                counts[trial, STIFFENED] += stiffened
                counts[trial, OUTSIDE] += count_outside(targets, mean, domain.highest)
                loss += relaxed_deviance(targets, mean, given, domain, True, work[0])
                fill_working_rows(targets, mean, given, domain, moved, working)
                targets = moved[:count]
            else:
                loss += deviance(targets, mean, given, domain.highest)
                fill_held_weights(targets, mean, given, domain, working)
            chunk = targets, working, y_scale, 0.0
            measure_chunk(program.outputs, registers, *chunk, order, columns, work, *found)
        losses[trial] = loss * y_scale * y_scale
    return factors, sums, losses, counts, all_working
