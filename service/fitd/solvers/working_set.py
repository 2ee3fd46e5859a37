"""Quantile and minimax fits to tall data, by solving on the few rows that decide them.

Blocks hold a linear problem: x is the design, y the target, and weights multiply the residuals.
`extra` holds whatever else is minimised, such as bounds and penalties. Both answers are exact.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from fitd.arrays import Floats
from fitd.solvers.piecewise import Piecewise
from fitd.solvers.rows import Block, Rows, concatenate, join
from fitd.solvers.solution import Control, Solution, Stop

Solver = Callable[[Piecewise, Floats, Control], Solution]
#: The rows kept, their count, and weighted sums of [design, target] over those above and below.
_Sorted = tuple[list[Block], int, Floats]


def _quantile_problem(block: Block, tau: float, extra: Piecewise) -> Piecewise:
    return extra.with_rows(block.x.T, block.y, tau * block.weights, (1 - tau) * block.weights)


def solve_quantile(
    rows: Rows, tau: float, extra: Piecewise, solver: Solver, control: Control
) -> Solution:
    """Minimise Σ w r (tau − [r < 0]), with the preprocessing of Portnoy and Koenker (1997).

    A fit to a sample shows which rows lie well above or below the answer. Each of those two groups
    acts as one row, its sum. Any row that turns out to be on the wrong side is put back.
    """
    size = len(extra.linear)
    wanted = int((size * rows.count) ** (2 / 3) / 2) + 200
    if 4 * wanted > rows.count:
        whole = rows.sample(rows.count)
        return solver(_quantile_problem(whole, tau, extra), np.zeros(size), control)

    sample = rows.sample(wanted)
    sample = sample._replace(weights=sample.weights * (rows.count / len(sample.y)))
    found = solver(_quantile_problem(sample, tau, extra), np.zeros(size), control)
    distances = np.sort(np.abs(_distance(sample, found.params)))
    share, points, kept = 2.5 * wanted / rows.count, [found.params], -1
    while found.stop == Stop.CONVERGED:
        band = distances[int(share * len(distances))] if share < 1 else math.inf
        blocks, count, sums = rows.reduce(_sort_rows, _merge_sorted, np.array(points), band)
        if count == kept:
            break
        if kept >= 0 and count > 2 * kept + wanted:
            # The band was too narrow to hold the answer, so the last point is far off.
            share, points, kept = 2 * share, points[:1], -1
            continue
        groups = Block(sums[:, :-1], sums[:, -1], np.ones(2))
        problem = _quantile_problem(join([*blocks, groups]), tau, extra)
        found = found.then(solver(problem, points[-1], control.after(found)))
        points, kept = [*points, found.params], count
    return found


def _distance(block: Block, params: Floats) -> Floats:
    """Residuals, relative to how far a change in the parameters can move them."""
    reach = np.sqrt(np.einsum("rk,rk->r", block.x, block.x))
    return (block.y - block.x @ params) / (reach + 1e-300)


def _sort_rows(block: Block, points: Floats, band: float) -> _Sorted:
    distance = _distance(block, points[0])
    sides = np.array([distance > band, distance < -band])
    for point in points[1:]:
        residual = block.y - block.x @ point
        sides[0] &= residual >= 0
        sides[1] &= residual <= 0
    weights = sides * block.weights
    sums = np.column_stack([weights @ block.x, weights @ block.y])
    kept = block.take(np.flatnonzero(sides[0] == sides[1]))
    return [_without_repeats(kept)], len(kept.y), sums


def _without_repeats(block: Block) -> Block:
    """Equal rows become one. With counts or ratings, a large share lies exactly on the answer."""
    if len(block.y) < 64 or len(set(block.y[:64].tolist())) > 48:
        return block
    x, y, weights, _ = block.take(np.lexsort([block.y, *block.x.T]))
    firsts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]).any(axis=1) | (y[1:] != y[:-1])))
    return Block(x[firsts], y[firsts], np.add.reduceat(weights, firsts))


def _merge_sorted(first: _Sorted, second: _Sorted) -> _Sorted:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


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
