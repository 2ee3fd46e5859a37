"""The few rows of large data that the checks of a fit look at. They need no fit, so a source
gathers them during a pass that it makes anyway."""

from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block, Rows, join, sampled_rows
from fitd.data.survey import Survey
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import FLOAT, inner, kernel, read

#: A correlation is known to ±0.05 from this many rows, and a ratio of scatters to ±8%. Data of
#: fewer than twice as many are looked at whole.
EXCERPT_ROWS = 512
#: The window's rows are sought in runs of this many, of which few hold any.
_RUN = 64


class Plan(NamedTuple):
    """Which rows an excerpt takes."""

    #: The sample takes one row in this many.
    stride: int
    #: The ends of the window, if there is one column.
    window: tuple[float, float] | None


class Excerpt(NamedTuple):
    """The rows that stand for large data."""

    #: Rows from all over the data, and their indexes.
    sample: Block
    indexes: Ints
    #: The rows in a narrow range of x, which are true neighbours in whatever order they came.
    window: Block


#: The parts of the sample and of the window.
Parts = tuple[list[Block], list[Block]]


def is_large(rows: int) -> bool:
    """Whether so many rows are checked on an excerpt."""
    return rows >= 2 * EXCERPT_ROWS


def plan_for(survey: Survey) -> Plan:
    """The window lies around the mean, and would hold `EXCERPT_ROWS` of evenly spread x."""
    stride = max(1, survey.size // EXCERPT_ROWS)
    if len(survey.mean) > 1:
        return Plan(stride, None)
    reach = (survey.high[0] / 2 - survey.low[0] / 2) / stride
    return Plan(stride, (survey.mean[0] - reach, survey.mean[0] + reach))


def gather(block: Block, plan: Plan) -> Parts:
    """One block's parts of the excerpt."""
    sample = block.take(sampled_rows(block.start, len(block.y), plan.stride))
    if plan.window is None:
        return [sample], []
    inside = _first_within(np.ascontiguousarray(block.x[:, 0]), *plan.window)
    return [sample], [block.take(inside)] if len(inside) else []


@inner()
def _list_within(x: Floats, low: float, high: float, found: Ints) -> int:
    """Fill `found` with the indexes of the first values in [low, high]. Gives how many."""
    count = 0
    for first in range(0, len(x), _RUN):
        run, hits = x[first : first + _RUN], 0
        for i in range(len(run)):  # With no branch, this loop is vectorised.
            hits += (low <= run[i]) & (run[i] <= high)
        for i in range(len(run) if hits else 0):
            if count < len(found):
                found[count] = first + i
                count += (low <= run[i]) & (run[i] <= high)
    return count


@kernel(read(1), FLOAT, FLOAT)
def _first_within(x: Floats, low: float, high: float) -> Ints:
    found = np.empty(EXCERPT_ROWS, np.int64)
    return found[: _list_within(x, low, high, found)]


def merge_parts(a: Parts, b: Parts) -> Parts:
    """Those of two blocks in order. The window takes no more once it is full."""
    is_full = sum(len(part.y) for part in a[1]) >= EXCERPT_ROWS
    return a[0] + b[0], a[1] if is_full else a[1] + b[1]


def excerpt_of(rows: Rows, survey: Survey) -> Excerpt:
    """The same rows, however the data are split into blocks."""
    plan = plan_for(survey)
    samples, windows = rows.recall(gather, merge_parts, plan)
    sample = join(samples)
    window = join(windows or [sample.take(np.empty(0, np.int64))])
    window = window.take(np.arange(min(len(window.y), EXCERPT_ROWS)))
    return Excerpt(sample, sampled_rows(0, rows.count, plan.stride), window)
