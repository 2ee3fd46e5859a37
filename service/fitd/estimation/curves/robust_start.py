"""Starts for a curve that outliers have not bent.

One wild row can pull the least-squares curve into a step or a spike, which no other loss can then
find its way out of. So the curve is also fitted without the rows that look wild.
"""

import math

import numpy as np

from fitd.data.observations import row_error
from fitd.data.rows import STACK_ROWS, Block
from fitd.data.weights import power_of_two
from fitd.estimation.curves.landscape import curves, solvable
from fitd.estimation.curves.multistart import Multistart
from fitd.estimation.curves.passes import representatives
from fitd.estimation.curves.stacks import multistart_for
from fitd.models.curves.model import as_curve
from fitd.objectives.loss import Loss
from fitd.objectives.m_estimators import Bisquare, MEstimator
from fitd.objectives.piecewise import Quantile
from fitd.problem import small_samples
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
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
#: From this many times, it is an outlier even if a spike through it fits every other row. A real
#: Gaussian stands so far above its shoulders only if its full width is under 0.85 of a row's gap.
_HUGE = 50.0
#: Those others are all but this share of the rows: the ones that lie farthest from the curve.
_WILD_SHARE = 0.25
#: It has drawn the curve away if that has come nearer by this share of the range. A row far below
#: a peak can only flatten it, so the whole range would be too much to ask.
_DRAWN_AWAY = 0.5
#: A spike fits one more row at most, and a real narrow peak at least this many.
_SEVERAL_ROWS = 2
#: A running median takes so many neighbours to each side, which passes over two wild rows in a row.
#: It needs two rows more than its window, to differ from place to place.
_NEIGHBOURS, _FEWEST_FOR_MEDIANS = 2, 7


def robust_start(problem: Problem, plain: Floats) -> Floats | None:
    """A better start than the least-squares params, if a fit without the wildest rows is one."""
    multistart = multistart_for([problem])
    sets = _tame_rows(multistart, plain)
    loss, parameters = problem.spec.loss, problem.free_parameters
    starts = [plain, *(_fitted_to(multistart, kept, loss) for kept in sets)]
    losses = [problem.loss_at(start) + problem.penalty_at(start, {}) for start in starts]
    sample = representatives(problem.data.rows, STACK_ROWS)
    fits = np.array([problem.model.at(sample.x, start) for start in starts])
    # y is scaled to below 1, so a mean error of 2 is a curve that blows up outside the sample.
    fits[~np.less(losses, 2 * problem.data.rows.count)] = np.inf
    # A spike through an outlier has the least error, so count the rows that are missed.
    missed = _misses(sample, fits).sum(axis=1)
    lowest, fewest = int(np.nan_to_num(losses, nan=np.inf).argmin()), int(missed.argmin())
    is_clear = missed[fewest] < _CLEARLY_FEWER * missed[lowest]

    if not isinstance(loss, MEstimator):
        # This loss has a fixed meaning, so only a spike overrules it.
        is_spike = is_clear and _captors(sample, fits[fewest], fits[lowest], loss, _GROSS).any()
        best = starts[fewest if is_spike else lowest]
    elif small_samples.is_small(problem.data.rows.count, parameters):
        trimmed = [*zip(sets, starts[1:], strict=True), *_without_each_row(multistart, plain)]
        best = _significantly_better(multistart.stack, plain, trimmed, parameters)
    else:
        best = starts[fewest if is_clear else lowest]

    # On few rows, a spike may miss no more of them than the real peak does.
    curve = problem.model.at(sample.x, best)
    for rival in missed.argsort():
        if _captors(sample, fits[rival], curve, loss, _HUGE).any():
            best = starts[rival]
            break
    return None if best is plain else best


def check_not_captured(start: Estimate, params: Floats) -> None:
    """Refuse a fit that has left its robust start to follow a gross outlier.

    `huber`, `l1` and `quantile` bound a row's pull, but never end it. Where few rows hold a peak,
    they cannot resist, and the peak becomes a spike. No minimum is left near the curve that the
    rest describe.
    """
    if is_robust(start):
        check_move(start.problem, start.params, params)


def check_move(problem: Problem, robust: Floats, params: Floats) -> None:
    """The same, from any `robust` params: those of a fit that has left wild rows out."""
    model = as_curve(problem.model)
    if model.formula.linear.all():
        return
    rows, loss = telling_rows(problem), problem.spec.loss
    captors = _captors(rows, model.at(rows.x, robust), model.at(rows.x, params), loss, _GROSS)
    if captors.any():
        fault = f"has a y so far from the rest that it draws the curve away under {loss.name}"
        remedy = "Remove the row."
        if loss.is_central and not isinstance(loss, Bisquare):
            remedy = 'Remove the row, or try "bisquare", which gives such a row no weight.'
        raise row_error(problem.data, captors, fault, remedy)


def is_robust(start: Estimate) -> bool:
    """Whether this start has left wild rows out. Least squares itself ends with another stop."""
    return start.problem.spec.loss.resists_outliers and start.solution.stop == Stop.SOLVED


def telling_rows(problem: Problem) -> Block:
    """All the rows if they are in memory, or else a sample with the extreme ones."""
    return problem.data.whole or representatives(problem.data.rows, STACK_ROWS)


def tame_extent(rows: Block, curve: Floats, loss: Loss) -> float:
    """The range of the curve's values at these rows, and of the y that lie nearest it."""
    # The tail that an outer quantile describes is not wild.
    tau = loss.tau if isinstance(loss, Quantile) else 0.5
    wild_share = min(_WILD_SHARE, tau, 1 - tau)
    distances = np.abs(rows.y - curve)
    last = len(distances) - 1
    last_tame = last - max(int(wild_share * last), 1)
    tame = distances <= np.partition(distances, last_tame)[last_tame]
    return float(np.ptp(np.append(curve, rows.y[tame])))


def _captors(rows: Block, before: Floats, after: Floats, loss: Loss, gross: float) -> Flags:
    """The gross outliers of one curve that another has gone after, from the values of both.

    They lie `gross` times the tame extent away. There are none if the other curve fits several more
    rows, since those show a real narrow peak.
    """
    extent, residuals = tame_extent(rows, before, loss), rows.y - before
    approaches = (after - before) * np.sign(residuals)
    captors = (np.abs(residuals) > gross * extent) & (approaches > _DRAWN_AWAY * extent)
    if not captors.any():
        return captors
    missed_before, missed_after = (_misses(rows, np.array([before, after])) == 1).sum(axis=1)
    return captors & (missed_before - missed_after < _SEVERAL_ROWS)


def _misses(rows: Block, fits: Floats) -> Floats:
    """How far each curve's values miss each row, from 0 up to 1 for a row that is far from it.
    `fits` and the result have the shape (curves, rows)."""
    sizes = np.abs(rows.y - fits) * np.sqrt(rows.weights)
    far = _FAR_MEDIANS * np.median(sizes, axis=1).min() + TINY
    return np.fmin(sizes / far, 1.0) ** 2


def _significantly_better(
    stack: Stack, plain: Floats, trimmed: list[tuple[Ints, Floats]], parameters: float
) -> Floats:
    """Of fits to some of the rows, as (rows kept, params), the one whose other rows are most surely
    outliers. On small data, some such fit is nearly exact by chance, so it must pass a test.
    If none does, `plain`."""
    squares = _squares(stack, plain)
    best, lowest = plain, math.log(small_samples.FALSE_DELETION_RATE)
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


def _fitted_to(multistart: Multistart, kept: Ints, loss: Loss) -> Floats:
    """The least-squares params for these rows, with y scaled anew for them."""
    program, x, y, weights, units, constraints = multistart.stack
    x, y, weights = x.take(kept, 1), y.take(kept, 1), weights.take(kept, 1)
    constraints = constraints.copy()
    own = np.array([[power_of_two(np.abs(y).max()), np.average(y, weights=weights + TINY)]])
    # The ridge's square follows the scale of the loss, which a quantile takes to the first power.
    growth = own[0, Y_SCALE] / units[0, Y_SCALE]
    constraints[:, RIDGE] *= math.sqrt(growth) if isinstance(loss, Quantile) else growth
    stack = Stack(program, x, y, weights, own, constraints)
    return multistart._replace(stack=stack, judge=None).locate().minima.params[0, 0]
