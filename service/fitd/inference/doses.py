"""The range of doses. A blank lies infinitely far below them on their logarithmic axis, so it says
nothing of the curve between itself and the lowest."""

import math

from fitd.data.rows import Block
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import kernel, read


def lowest_dose(problem: Problem) -> float | None:
    """The smallest x above zero, if the model is one of doses and the data have a blank."""
    survey = problem.data.survey
    if not (problem.spec.model.log_x and survey.low[0] == 0 < survey.high[0]):
        return None
    return problem.data.rows.reduce(_lowest_in, min)


def _lowest_in(block: Block) -> float:
    return _smallest_above_zero(block.x)


@kernel(read(2, layout="A"), brief=True)
def _smallest_above_zero(x: Floats) -> float:
    smallest = math.inf
    for i in range(len(x)):
        if 0 < x[i, 0] < smallest:
            smallest = x[i, 0]
    return smallest
