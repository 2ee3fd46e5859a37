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
from fitd.solvers.lp.piecewise import Piecewise, reach, rows_where
from fitd.solvers.lp.smoothing import approach, band_of
from fitd.solvers.solution import Control, Solution, Stop

Solver = Callable[[Piecewise, Floats, Control], Solution]
#: The rows kept, and weighted sums of [design, target] over those above and below.
_Sorted = tuple[list[Block], Floats]
#: Beside the parameters, a residual this small is a tie, as it is to the exchange method.
_BLUR = 1e-11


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
    few = 600 + 15 * size
    wanted = few + int((size * count) ** (2 / 3) / 2)

    def exactly(block: Block, start: Floats, control: Control) -> Solution:
        return solver(_quantile_problem(block, tau, extra), start, control)

    def closer(rows: Rows, found: Solution) -> Solution:
        return found._replace(params=approach(rows, tau, extra, found.params, few, control))

    def narrowed(block: Block, start: Floats, control: Control) -> Solution:
        held = HeldRows.split(block, size, control.deadline)
        found = closer(held, Solution(start, Stop.CONVERGED))
        return _in_band(held, held, found, few, exactly, control)

    if count < 4 * few:
        return exactly(rows.sample(count), np.zeros(size), control)
    sample, kept, solve = rows, few, exactly
    if count > 10 * wanted:
        sample = HeldRows.split(_standing_for(rows, 2 * wanted), size, control.deadline)
        kept, solve = 3 * wanted, narrowed
    found = exactly(_standing_for(sample, few), np.zeros(size), control)
    if found.stop != Stop.CONVERGED:
        return found
    return _in_band(rows, sample, closer(sample, found), kept, solve, control)


def _standing_for(rows: Rows, size: int) -> Block:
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
        band, blur = band_of(sample, points[0], share), _BLUR * np.abs(points[0]).max()
        # If rows that lie on the fit fill the band, some of them may be enough to hold it there.
        stride = math.ceil(1 / share) if band <= blur else 1
        band = max(band, blur)
        blocks, sums = rows.reduce(_sort_rows, _merge_sorted, points, band, stride)
        kept = join([*blocks, Block(sums[:, :-1], sums[:, -1], np.ones(2))])
        found = found.then(solve(kept, points[-1], control.after(found)))
        if stride > 1:
            if np.abs(found.params - points[0]).max() <= blur:
                break
            share *= 4
            continue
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
    residual, widths = block.y - block.x @ points[0], band * reach(block.x)
    above, below = residual > widths, residual < -widths
    for point in points[1:]:
        residual = block.y - block.x @ point
        above, below = above & (residual >= 0), below & (residual <= 0)
    return above, below


def _sort_rows(block: Block, points: Floats, band: float, stride: int) -> _Sorted:
    above, below = _sides(block, points, band)
    groups = (side * block.weights for side in (above, below))
    sums = np.array([np.append(weights @ block.x, weights @ block.y) for weights in groups])
    x, y, weights, _ = rows_where(block, above == below)
    return [_without_repeats(Block(x[::stride], y[::stride], weights[::stride]))], sums


def _misplaced(block: Block, points: Floats, band: float) -> int:
    """How many rows the last point has on another side than the earlier ones had."""
    first, last = (block.y - block.x @ point for point in points[[0, -1]])
    crossed = rows_where(block, (first > 0) != (last > 0))
    above, below = _sides(crossed, points[:-1], band)
    # Where most rows fit exactly, their sides are only rounding.
    residual = crossed.y - crossed.x @ points[-1]
    blur = _BLUR * np.abs(points[-1]).max() * reach(crossed.x)
    return int((above & (residual < -blur) | below & (residual > blur)).sum())


def _without_repeats(block: Block) -> Block:
    """Equal rows become one. With counts or ratings, a large share lies exactly on the answer."""
    if len(block.y) < 64 or len(set(block.y[:64].tolist())) > 48:
        return block
    x, y, weights, _ = block.take(np.lexsort([block.y, *block.x.T]))
    firsts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]).any(axis=1) | (y[1:] != y[:-1])))
    return Block(x[firsts], y[firsts], np.add.reduceat(weights, firsts))


def _merge_sorted(first: _Sorted, second: _Sorted) -> _Sorted:
    return first[0] + second[0], first[1] + second[1]


def solve_minimax(rows: Rows, extra: Piecewise, solver: Solver, control: Control) -> Solution:
    """Minimise max w |r|: solve on the worst rows, add those that are worse still, and repeat.

    The level t is one more parameter. Rows cost 2 for each unit by which they exceed it, which
    is enough to keep them within it, since their multipliers sum to 1.
    """
    size = len(extra.linear)
    problem = extra._replace(
        columns=np.vstack([extra.columns, np.zeros(len(extra.target))]),
        linear=np.append(extra.linear, 1.0),
        ridge=np.column_stack([extra.ridge, np.zeros(len(extra.ridge))]),
    )
    # The level cannot be negative.
    problem = problem.with_rows(np.eye(size + 1)[:, -1:], np.zeros(1), np.full(1, 2.0), np.zeros(1))
    found, level, most = Solution(np.zeros(size + 1), Stop.CONVERGED), -1.0, 100 + 10 * size
    while found.stop == Stop.CONVERGED:
        select = functools.partial(_worst, params=found.params[:-1], level=level, most=most)
        (worst,) = select(join(rows.reduce(select, concatenate)))
        if not len(worst.y):
            break
        design, target = worst.x.T * worst.weights, worst.y * worst.weights
        ones = np.ones(2 * len(target))
        columns = np.vstack([np.hstack([design, -design]), ones])
        problem = problem.with_rows(columns, np.append(target, -target), 2 * ones, 0 * ones)
        start = np.append(found.params[:-1], np.abs(target - found.params[:-1] @ design).max())
        found = found.then(solver(problem, start, control.after(found)))
        if len(worst.y) == rows.count:
            break
        used = problem.columns[-1] == 1
        excess = problem.target[used] - found.params[:-1] @ problem.columns[:-1, used]
        level = excess.max() * (1 + 1e-12) + 1e-14 * np.abs(problem.target[used]).max()
    return found._replace(params=found.params[:-1])


def _worst(block: Block, params: Floats, level: float, most: int) -> list[Block]:
    sizes = block.weights * np.abs(block.y - block.x @ params)
    chosen = np.flatnonzero(sizes > level)
    if len(chosen) > most:
        chosen = chosen[np.argpartition(sizes[chosen], -most)[-most:]]
    return [block.take(chosen)]
