"""Quantile and minimax fits to tall data, by solving on the few rows that decide them.

Blocks hold a linear problem: x is the design, y the target, and weights multiply the residuals.
`extra` holds whatever else is minimised, such as bounds and penalties. Both answers are exact.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from fitd.data.rows import Block, HeldRows, Rows, concatenate, join
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import BOOL, check_shapes, kernel, read
from fitd.solvers.lp.piecewise import TIE, Piecewise, by_column, distances, rows_where
from fitd.solvers.lp.smoothing import approach, band_of
from fitd.solvers.solution import Control, Solution, Stop

Solver = Callable[[Piecewise, Floats, Control], Solution]
#: The rows kept, and weighted sums of [design, target] over those above and below.
_Sorted = tuple[list[Block], Floats]

#: An exact solver is given about the first number of rows, plus the second for each parameter.
#: That is enough for a band to hold the answer, and few enough to cost less than a pass.
_FEW_ROWS, _FEW_A_PARAMETER = 600, 15
#: Narrowing saves time only with this many times as many rows as that.
_WORTH_NARROWING = 4
#: With this many times as many rows as Portnoy and Koenker's sample, the smoothing is done on a
#: sample too. It has the second number of times as many, and the band that is kept the third.
_WORTH_SAMPLING, _SAMPLED, _KEPT = 10, 2, 3
#: Rows are searched for repeats if the first so many have no more than so many distinct targets.
_PROBED_ROWS, _MAX_DISTINCT = 64, 48
#: A round of minimax adds at most the first number of rows, plus the second for each parameter.
_WORST_ROWS, _WORST_A_PARAMETER = 100, 10
#: What a row costs for each unit by which it exceeds the minimax level. Anything over 1 keeps the
#: rows within the level, since their multipliers sum to 1.
_EXCESS_COST = 2.0
#: A row exceeds the level only by more than rounding: these shares of the level and of the targets.
_LEVEL_ROUNDING, _TARGET_ROUNDING = 1e-12, 1e-14


def _quantile_problem(block: Block, tau: float, extra: Piecewise) -> Piecewise:
    return extra.with_rows(block.x.T, block.y, tau * block.weights, (1 - tau) * block.weights)


def solve_quantile(
    rows: Rows, tau: float, extra: Piecewise, solver: Solver, control: Control
) -> Solution:
    """Minimise Σ w r (tau − [r < 0]), with the preprocessing of Portnoy and Koenker (1997).

    A fit to a sample shows which rows lie near the answer. Among those, smoothing finds the few
    that lie very near, and only they go to the solver.
    """
    size, count = len(extra.linear), rows.count
    few = _FEW_ROWS + _FEW_A_PARAMETER * size
    # Portnoy and Koenker's sample grows as this power of the problem's size.
    wanted = few + int((size * count) ** (2 / 3) / 2)

    def exactly(block: Block, start: Floats, control: Control) -> Solution:
        return solver(_quantile_problem(block, tau, extra), start, control)

    def closer(rows: Rows, found: Solution) -> Solution:
        return found._replace(params=approach(rows, tau, extra, found.params, few, control))

    def narrowed(block: Block, start: Floats, control: Control) -> Solution:
        held = _held(block, size, control)
        found = closer(held, Solution(start, Stop.CONVERGED))
        return _in_band(held, held, found, few, exactly, control)

    if count < _WORTH_NARROWING * few:
        return exactly(rows.sample(count), np.zeros(size), control)
    sample, kept, solve = rows, few, exactly
    if count > _WORTH_SAMPLING * wanted:
        sample = _held(_standing_for(rows, _SAMPLED * wanted), size, control)
        kept, solve = _KEPT * wanted, narrowed
    found = exactly(_standing_for(sample, few), np.zeros(size), control)
    if found.stop != Stop.CONVERGED:
        return found
    return _in_band(rows, sample, closer(sample, found), kept, solve, control)


def _held(block: Block, size: int, control: Control) -> Rows:
    return HeldRows.split(block, size, control.deadline).derive(by_column)


def _standing_for(rows: Rows, size: int) -> Block:
    """A sample, weighted to stand for all the rows."""
    x, y, weights, _ = rows.sample(size)
    return Block(x, y, weights * (rows.count / len(y)))


def _in_band(
    rows: Rows,
    sample: Rows,
    found: Solution,
    wanted: float,
    solve: Callable[[Block, Floats, Control], Solution],
    control: Control,
) -> Solution:
    """Solve on about so many rows near what was found. Those above act as one row, their sum, and
    so do those below. Any row that turns out to be on the wrong side is put back."""
    share, points = wanted / rows.count, found.params[None]
    while found.stop == Stop.CONVERGED:
        band, tie = band_of(sample, points[0], share), TIE * np.abs(points[0]).max()
        # If rows that lie on the fit fill the band, some of them may be enough to hold it there.
        stride = math.ceil(1 / share) if band <= tie else 1
        band = max(band, tie)
        blocks, sums = rows.reduce(_sort_rows, _merge_sorted, points, band, stride)
        kept = join([*blocks, by_column(Block(sums[:, :-1], sums[:, -1], np.ones(2)))])
        found = found.then(solve(kept, points[-1], control.after(found)))
        if stride > 1:
            if np.abs(found.params - points[0]).max() <= tie:
                break
            share *= 4
            continue
        if np.linalg.norm(found.params - points[0]) <= band:
            break  # So short a step cannot take a row outside the band across the fit.
        points = np.vstack([points, found.params])
        misplaced = rows.reduce(_misplaced, operator.add, points, band)
        if not misplaced:
            break
        if misplaced > share * rows.count and share < 1:
            # The band was too narrow to hold the answer, so the last point is far off.
            share, points = 2 * share, points[:1]
    return found


def _sides(block: Block, points: Floats, band: float) -> tuple[Flags, Flags]:
    """The rows that are above, or below, the band at the first point and the fit at the others."""
    first = distances(block, points[0])
    above, below = first > band, first < -band
    for point in points[1:]:
        later = distances(block, point)
        above, below = above & (later >= 0), below & (later <= 0)
    return above, below


def _sort_rows(block: Block, points: Floats, band: float, stride: int) -> _Sorted:
    """Keep every `stride`th row that is on neither side, and sum those on each."""
    above, below = _sides(block, points, band)
    x, y, weights, _ = rows_where(block, above == below)
    kept = _without_repeats(Block(x[::stride], y[::stride], weights[::stride]))
    return [kept], _sums_by_side(by_column(block).x.T, block.y, block.weights, above, below)


@kernel(read(2), read(1), read(1), read(1, BOOL), read(1, BOOL), reorder=True)
def _sums_by_side(
    columns: Floats, target: Floats, weights: Floats, above: Flags, below: Flags
) -> Floats:
    """Σ w [design, target] over the rows above, and over those below."""
    size, count = columns.shape
    check_shapes(len(target) == len(weights) == len(above) == len(below) == count)
    sums = np.empty((2, size + 1))
    for k in range(size + 1):
        values, over, under = columns[k] if k < size else target, 0.0, 0.0
        for i in range(count):
            over += weights[i] * values[i] * above[i]
            under += weights[i] * values[i] * below[i]
        sums[0, k], sums[1, k] = over, under
    return sums


def _misplaced(block: Block, points: Floats, band: float) -> int:
    """How many rows the last point has on another side than the earlier ones had."""
    (above, below), last = _sides(block, points[:-1], band), distances(block, points[-1])
    # Where most rows fit exactly, their sides are only rounding.
    tie = TIE * np.abs(points[-1]).max()
    return int(np.count_nonzero(above & (last < -tie) | below & (last > tie)))


def _without_repeats(block: Block) -> Block:
    """Equal rows become one. With counts or ratings, a large share lies exactly on the answer."""
    if len(block.y) < _PROBED_ROWS or len(set(block.y[:_PROBED_ROWS].tolist())) > _MAX_DISTINCT:
        return block
    x, y, weights, _ = block.take(np.lexsort([block.y, *block.x.T]))
    firsts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]).any(axis=1) | (y[1:] != y[:-1])))
    return Block(x[firsts], y[firsts], np.add.reduceat(weights, firsts))


def _merge_sorted(first: _Sorted, second: _Sorted) -> _Sorted:
    return first[0] + second[0], first[1] + second[1]


def solve_minimax(rows: Rows, extra: Piecewise, solver: Solver, control: Control) -> Solution:
    """Minimise max w |r|: solve on the worst rows, add those that are worse still, and repeat.

    The level that the rows stay within is one more parameter, and is what is minimised.
    """
    size = len(extra.linear)
    problem, most = _with_level(extra), _WORST_ROWS + _WORST_A_PARAMETER * size
    found, level = Solution(np.zeros(size + 1), Stop.CONVERGED), -1.0
    while found.stop == Stop.CONVERGED:
        params = found.params[:-1]
        select = functools.partial(_worst, params=params, level=level, most=most)
        (worst,) = select(join(rows.reduce(select, concatenate)))
        if not len(worst.y):
            break
        design, target = worst.x.T * worst.weights, worst.y * worst.weights
        problem = _with_rows_within_level(problem, design, target)
        start = np.append(params, np.abs(target - params @ design).max())
        if not problem.objective(start):
            break  # No term is negative, so nothing is lower.
        found = found.then(solver(problem, start, control.after(found)))
        if len(worst.y) == rows.count:
            break
        level = _level_reached(problem, found.params[:-1])
    return found._replace(params=found.params[:-1])


def _with_level(extra: Piecewise) -> Piecewise:
    """The problem with a last parameter that costs 1 a unit, and cannot be negative."""
    problem = extra._replace(
        columns=np.vstack([extra.columns, np.zeros(len(extra.target))]),
        linear=np.append(extra.linear, 1.0),
        ridge=np.column_stack([extra.ridge, np.zeros(len(extra.ridge))]),
    )
    level_alone = np.eye(len(problem.linear))[:, -1:]
    return problem.with_rows(level_alone, np.zeros(1), np.full(1, _EXCESS_COST), np.zeros(1))


def _with_rows_within_level(problem: Piecewise, design: Floats, target: Floats) -> Piecewise:
    """Each row comes twice: r ≤ level, and −r ≤ level."""
    ones = np.ones(2 * len(target))
    columns = np.vstack([np.hstack([design, -design]), ones])
    return problem.with_rows(columns, np.append(target, -target), _EXCESS_COST * ones, 0 * ones)


def _level_reached(problem: Piecewise, params: Floats) -> float:
    """The largest residual among the rows taken so far, rounded up."""
    taken = problem.columns[-1] == 1
    target = problem.target[taken]
    largest = (target - params @ problem.columns[:-1, taken]).max()
    return largest * (1 + _LEVEL_ROUNDING) + _TARGET_ROUNDING * np.abs(target).max()


def _worst(block: Block, params: Floats, level: float, most: int) -> list[Block]:
    """Up to `most` of the rows that exceed the level by most."""
    sizes = block.weights * np.abs(block.y - block.x @ params)
    if np.count_nonzero(sizes > level) > most:
        least = np.partition(sizes, -most)[-most]
        chosen = np.append(np.flatnonzero(sizes > least), np.flatnonzero(sizes == least))
        return [block.take(chosen[:most])]
    return [block.take(np.flatnonzero(sizes > level))]
