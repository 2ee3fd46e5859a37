"""A curve on data that are too large for one stack: passes over blocks, and a sample."""

import math

import numpy as np

from fitd.data.rows import Block, Rows, concatenate, join
from fitd.data.survey import Sums, merge_sums
from fitd.models.curves.model import CurveModel
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.direct import solve_factor
from fitd.solvers.linalg.factors import merge_factors
from fitd.solvers.nonlinear.jacobian import linearise
from fitd.solvers.nonlinear.marquardt import solve_by_passes
from fitd.solvers.solution import Control, Solution

#: How many rows beyond a sample's range of y are added to it: a quarter as many again.
_EXTREMES = 128
#: Enough to rank the minima that starts lead to.
_ROUGH_ITERATIONS, _ROUGH_TOLERANCE = 30, 1e-4
#: Beyond this condition number, a step that hardly moves the curve can move the params far.
_SOUND_CONDITION = 1e4


def measure_block(
    block: Block, model: CurveModel, params: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """The square factor of [Jacobian | residual], and the residuals' sums. `units` is
    [[y_scale, the mean of y]]."""
    x, y, weights = (
        np.ascontiguousarray(model.shifted(block.x))[None],
        block.y[None],
        block.weights[None],
    )
    factors, sums = linearise(model.formula.program, x, y, weights, units, params[None])
    return factors[0], sums[0]


def _merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return merge_factors(a[0], b[0]), merge_sums(a[1], b[1])


class Passes:
    """Linearises a problem on some rows, one pass for each trial."""

    def __init__(self, problem: Problem, rows: Rows) -> None:
        self.problem, self.rows = problem, rows
        self.units = np.array([[problem.data.y_scale, problem.data.survey.y_mean]])
        # A solver ends at one of its last two trials, which need not be measured again.
        self.recent: dict[bytes, tuple[Floats, Sums]] = {}

    def measure(self, params: Floats) -> tuple[Floats, Sums]:
        """The factor of [Jacobian | residual], and the residuals' `Sums`."""
        key = params.tobytes()
        if key not in self.recent:
            factor, sums = self.rows.reduce(
                measure_block, _merge, self.problem.model, params.copy(), self.units
            )
            self.remember(params, factor, sums)
        return self.recent[key]

    def remember(self, params: Floats, factor: Floats, sums: Floats) -> None:
        """Keep what a pass over these rows has measured."""
        found = factor, Sums(*sums.tolist())
        self.recent = dict([*self.recent.items(), (params.tobytes(), found)][-2:])

    def factor(self, params: Floats) -> Floats:
        """The factor with the ridge in it."""
        return with_ridge(self.problem, self.measure(params)[0], params)

    def cost(self, params: Floats) -> float:
        """The sum of squares with the ridge. It is infinite where the curve is not finite."""
        cost = float((self.factor(params)[:, -1] ** 2).sum())
        return cost if cost < np.inf else np.inf

    def minimise(self, start: Floats, control: Control) -> Solution:
        """Levenberg–Marquardt, within the problem's bounds."""
        lower, upper = self.problem.bounds()
        return solve_by_passes(self.factor, start, lower, upper, control)


def with_ridge(problem: Problem, factor: Floats, params: Floats) -> Floats:
    """The factor of some rows at these params, and of the problem's ridge."""
    constraints = problem.constraints
    if constraints is None or not constraints.ridge.any():
        return factor
    ridge = np.column_stack([np.diag(constraints.ridge), -constraints.ridge * params])
    return merge_factors(factor, ridge)


def gauss_newton_step(problem: Problem, factor: Floats, params: Floats) -> tuple[Floats, float]:
    """From the factor of some rows: the step, whatever the bounds, and the share of the residuals'
    length by which it moves the curve. That is infinite if the Jacobian is too near singular to be
    trusted."""
    factor = with_ridge(problem, factor, params)
    step, _, condition = solve_factor(factor, problem.model.rounding)
    *reached, left = factor[:, -1].tolist()
    length = math.hypot(*reached)
    is_sound = condition < _SOUND_CONDITION and left != 0
    return step, length / math.hypot(length, left) if is_sound else math.inf


def cost_from(problem: Problem, start: Floats) -> float:
    """About the cost of the minimum that this start leads to."""
    control = Control(problem.control.deadline, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE)
    found = Passes(problem, problem.data.rows).minimise(start, control)
    return min(found.history, default=np.inf)


def _extremes(block: Block, low: float, high: float) -> list[tuple[Block, Block]]:
    """The rows whose y lies beyond this range, and those at the ends of each column."""
    beyond = block.take(np.flatnonzero((block.y < low) | (block.y > high)))
    return [(beyond, _ends(block))]


def _ends(block: Block) -> Block:
    if not len(block.y):
        return block
    rows = {*block.x.argmin(axis=0).tolist(), *block.x.argmax(axis=0).tolist()}
    return block.take(np.array(sorted(rows)))


def representatives(rows: Rows, size: int) -> Block:
    """A sample, weighted to stand for all the rows. Rows whose y lies beyond the sample's are
    added, so that a peak too narrow for the sample is still seen. So are the ends of each column,
    which are the first rows to leave a formula's domain."""
    sample = rows.sample(size)
    if len(sample.y) == rows.count:
        return sample
    extremes = rows.reduce(_extremes, concatenate, sample.y.min(), sample.y.max())
    beyond, ends = (join(list(blocks)) for blocks in zip(*extremes, strict=True))
    stride = len(beyond.y) // _EXTREMES + 1
    chosen = beyond.take(np.argsort(beyond.y, kind="stable")[::stride])
    share = (rows.count - len(beyond.y)) / len(sample.y)
    return join(
        [
            sample._replace(weights=sample.weights * share),
            chosen._replace(weights=chosen.weights * stride),
            _ends(ends),
        ]
    )
