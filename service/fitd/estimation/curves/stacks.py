"""Problems as the arrays that the compiled solver takes."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, stacked
from fitd.estimation.curves.multistart import Multistart
from fitd.estimation.curves.passes import cost_from, representatives
from fitd.formula.program import CHUNK
from fitd.formula.structure import structure_of
from fitd.models.curves.model import as_curve
from fitd.problem.constraints import rule_values
from fitd.problem.definition import Problem
from fitd.runtime import claims
from fitd.runtime.threads import most_threads
from fitd.solvers.nonlinear.jacobian import Stack, unconstrained
from fitd.solvers.solution import Control

#: The most rows from which a wave's frequencies are taken. A small sample would alias them.
_SPECTRUM_ROWS = 2**20


def is_stacked(problem: Problem) -> bool:
    """Whether its data are small enough for one compiled call to solve it whole."""
    return problem.data.whole is not None and problem.data.rows.count <= STACK_ROWS


def stack_of(problems: Sequence[Problem], blocks: Sequence[Block]) -> Stack:
    """The problems on these blocks, which have one shape."""
    first = as_curve(problems[0].model)
    given = [problem.constraints for problem in problems if problem.constraints]
    if given:
        constraints = np.array([(own.lower, own.upper, own.ridge) for own in given])
    else:
        constraints = unconstrained(len(first.names), len(problems))
    x, y, weights = stacked(blocks)
    origins = [problem.model.x_origin for problem in problems]
    if any(origins):
        x = x - np.array(origins)[:, None, None]
    units = np.array([(problem.data.y_scale, problem.data.survey.y_mean) for problem in problems])
    x, y, weights = map(np.ascontiguousarray, (x, y, weights))
    return Stack(first.formula.program, x, y, weights, units, constraints)


def multistart_for(problems: Sequence[Problem], control: Control | None = None) -> Multistart:
    """For small problems that share a spec and a shape, or for a sample of one large problem.

    Without a `control` it only finds a start, so the caller's limits do not apply to it.
    """
    first, model = problems[0], as_curve(problems[0].model)
    more_rows = judge = None
    if is_stacked(first):
        blocks = [problem.data.whole for problem in problems if problem.data.whole]
    else:
        blocks = [representatives(first.data.rows, STACK_ROWS // 2)]
        judge = functools.partial(cost_from, first)
        if structure_of(model.formula).waves:
            more_rows = first.data.rows.sample(_SPECTRUM_ROWS)
    # Each thread that runs the program holds a chunk of rows for each instruction.
    registers = len(model.formula.program.code) * min(first.data.rows.count, CHUNK)
    claims.need(8 * registers * most_threads(), "registers")
    starts = rule_values(first.spec, model, "start", math.nan) if first.spec.parameters else None
    if starts is not None and np.isnan(starts).all():
        starts = None
    return Multistart(
        model.formula,
        model.named,
        stack_of(problems, blocks),
        starts,
        first.constraints is not None,
        control or Control(first.control.deadline),
        more_rows,
        judge,
    )
