"""Starts for a curve that outliers have not bent.

One wild row can pull the least-squares curve into a step or a spike, which no other loss can then
find its way out of. So the curve is also fitted without the rows that look wild.
"""

import math

import numpy as np

from fitd.data.observations import row_error
from fitd.data.rows import STACK_ROWS
from fitd.data.weights import power_of_two
from fitd.estimation.curves.landscape import curves, solvable
from fitd.estimation.curves.multistart import Multistart
from fitd.estimation.curves.stacks import multistart_for
from fitd.models.curves.model import as_curve
from fitd.objectives.m_estimators import MEstimator
from fitd.problem import small_samples
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import TINY, Floats, Ints
from fitd.solvers.nonlinear.jacobian import RIDGE, Y_SCALE, Stack
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Stop

#: Enough steps to show whether a row matters. The start that wins is refined afterwards.
_DELETION_ITERATIONS = 30
#: The most rows that are left out in turn, which is all of them for any named curve's small data.
_MOST_DELETIONS = 30
#: A row this many median residuals away is missed. Under normal noise that is 5.4 deviations.
_FAR_MEDIANS = 8
#: A start with a larger error wins only if it misses at most this share as many rows.
_CLEARLY_FEWER = 0.9
#: At most one row in this many is left out as wild.
_ROWS_PER_OUTLIER = 5
#: Where one row's distance is this many times the one before, the wild rows may begin.
_WIDE_GAP = 3
#: A row is gross if a fit to the others misses it by this many times the range of their y.
_GROSS = 2.0
#: Those others are this share of the rows: the ones that lie nearest the curve.
_TAME_SHARE = 0.75
#: A running median takes so many neighbours to each side, which passes over two wild rows in a row.
#: It needs two rows more than its window, to differ from place to place.
_NEIGHBOURS, _FEWEST_FOR_MEDIANS = 2, 7


def robust_start(problem: Problem, plain: Floats) -> Floats | None:
    """A better start than the least-squares params, if a fit without the wildest rows is one."""
    multistart = multistart_for([problem])
    sets = _tame_rows(multistart, plain)
    starts = [plain, *(_fitted_to(multistart, kept) for kept in sets)]
    has_scale, parameters = isinstance(problem.spec.loss, MEstimator), problem.free_parameters
    if has_scale and small_samples.is_small(problem.data.rows.count, parameters):
        trimmed = [*zip(sets, starts[1:], strict=True), *_without_each_row(multistart, plain)]
        return _significantly_better(multistart.stack, plain, trimmed, parameters)
    losses = [problem.loss_at(start) + problem.penalty_at(start, {}) for start in starts]
    best = int(np.nan_to_num(losses, nan=np.inf).argmin())
    if has_scale:
        # A spike through an outlier has the least error, so count the rows that are missed.
        missed = _rows_missed(problem, starts, losses)
        if missed.min() < _CLEARLY_FEWER * missed[best]:
            best = int(missed.argmin())
    return starts[best] if best else None


def check_not_captured(start: Estimate, params: Floats) -> None:
    """Refuse an M-estimate that has left its robust start to follow a gross outlier.

    Huber's loss bounds a row's pull, but never ends it. Where few rows hold a peak, they cannot
    resist, and the peak becomes a spike. No minimum is left near the curve that the rest describe.
    """
    data, loss, model = start.problem.data, start.problem.spec.loss, as_curve(start.problem.model)
    left_rows_out = start.solution.stop == Stop.SOLVED  # Least squares itself ends otherwise.
    if not (left_rows_out and isinstance(loss, MEstimator)) or model.formula.linear.all():
        return
    rows = data.whole or data.rows.sample(STACK_ROWS)
    before, after = model.at(rows.x, start.params), model.at(rows.x, params)
    distances = np.abs(rows.y - before)
    tame = distances <= np.quantile(distances, _TAME_SHARE, method="higher")
    extent = np.ptp(np.append(before, rows.y[tame]))
    captured = (distances > _GROSS * extent) & (np.abs(after - before) > extent)
    if captured.any():
        fault = f"has a y so far from the rest that it draws the curve away under {loss.name}"
        remedy = 'Remove the row, or use "bisquare", which gives such a row no weight.'
        raise row_error(data, captured, fault, remedy)


def _rows_missed(problem: Problem, starts: list[Floats], losses: list[float]) -> Floats:
    """For each start, a smooth count of a sample's rows that lie far from its curve."""
    sample = problem.data.rows.sample(STACK_ROWS)
    sizes = np.abs([problem.model.residuals(sample, start) for start in starts])
    sizes *= np.sqrt(sample.weights)
    # y is scaled to below 1, so a mean error of 2 is a curve that blows up outside the sample.
    sizes[~np.less(losses, 2 * problem.data.rows.count)] = np.inf
    far = _FAR_MEDIANS * np.median(sizes, axis=1).min() + TINY
    return (np.minimum(sizes / far, 1.0) ** 2).sum(axis=1)


def _significantly_better(
    stack: Stack, plain: Floats, trimmed: list[tuple[Ints, Floats]], parameters: float
) -> Floats | None:
    """Of fits to some of the rows, as (rows kept, params), the one whose other rows are most surely
    outliers. On small data, some such fit is nearly exact by chance, so it must pass a test."""
    squares = _squares(stack, plain)
    best, lowest = None, math.log(small_samples.FALSE_DELETION_RATE)
    for kept, params in trimmed:
        share_left = _squares(stack, params)[kept].sum() / squares.sum()
        log_p_value = small_samples.log_deletion_p_value(
            len(squares), len(squares) - len(kept), parameters, share_left
        )
        if log_p_value < lowest:
            best, lowest = params, log_p_value
    return best


def _squares(stack: Stack, params: Floats) -> Floats:
    """w r² for each row of a stack of one."""
    residuals = stack.y[0] - curves(stack, params[None])[0]
    return stack.weights[0] * residuals**2


def _without_each_row(multistart: Multistart, plain: Floats) -> list[tuple[Ints, Floats]]:
    """The leave-one-out fits from the least-squares params, as (rows kept, params)."""
    stack = multistart.stack
    rows = np.arange(stack.y.shape[1])
    if len(rows) < len(plain) + 2:
        return []
    deleted = np.argsort(-_squares(stack, plain))[:_MOST_DELETIONS]
    kept = np.array([np.delete(rows, row) for row in deleted])
    copies = stack.take(np.zeros(len(kept), int))._replace(
        x=stack.x[0][kept], y=stack.y[0][kept], weights=stack.weights[0][kept]
    )
    found = minimise(
        copies,
        np.tile(plain, (len(kept), 1, 1)),
        solvable(multistart.formula, stack, False),
        Control(multistart.control.deadline, _DELETION_ITERATIONS),
    )
    return list(zip(kept, found.params[:, 0], strict=True))


def _tame_rows(multistart: Multistart, params: Floats) -> list[Ints]:
    """Sets of rows that may hold no outlier. `params` are those of least squares."""
    _, (x,), (y,), *_ = multistart.stack
    rows = len(y)
    spare = min(rows // _ROWS_PER_OUTLIER + 1, rows - len(params) - 1)
    if spare < 1:
        return []
    # Rows may be wild by their distance from that curve, or from their neighbours' median.
    expected = [curves(multistart.stack, params[None])[0], np.full(rows, np.median(y))]
    if x.shape[1] == 1 and rows >= _FEWEST_FOR_MEDIANS:
        order = x[:, 0].argsort(kind="stable")
        middles = np.arange(rows).clip(_NEIGHBOURS, rows - 1 - _NEIGHBOURS)
        windows = middles[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
        expected[1][order] = np.median(y[order][windows], axis=1)
    sets = []
    for distances in np.abs(y - expected):
        widest = np.sort(distances)[-spare - 1 :]
        # A narrow peak looks wild too, so also leave out only what lies beyond a wide gap.
        gaps = np.flatnonzero(widest[1:] > _WIDE_GAP * widest[:-1])
        sets += [np.flatnonzero(distances <= widest[cut]) for cut in sorted({0, *gaps[-2:]})]
    return sets


def _fitted_to(multistart: Multistart, kept: Ints) -> Floats:
    """The least-squares params for these rows, with y scaled anew for them."""
    program, x, y, weights, units, constraints = multistart.stack
    x, y, weights = x.take(kept, 1), y.take(kept, 1), weights.take(kept, 1)
    constraints = constraints.copy()
    own = np.array([[power_of_two(np.abs(y).max()), np.average(y, weights=weights + TINY)]])
    constraints[:, RIDGE] *= own[0, Y_SCALE] / units[0, Y_SCALE]  # The ridge follows y's scale.
    stack = Stack(program, x, y, weights, own, constraints)
    return multistart._replace(stack=stack, judge=None).locate().minima.params[0, 0]
