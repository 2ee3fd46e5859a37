"""A point close to a quantile fit, from Newton's method on the loss with its kink rounded off over
an ever narrower band (after Madsen and Nielsen, 1993). It only saves the exact solvers work.

Blocks hold a linear problem: x is the design, y the target, and weights multiply the residuals.
"""

import math
import operator

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.factors import cholesky, gram
from fitd.solvers.lp.interior_point import solve_interior_point
from fitd.solvers.lp.piecewise import Piecewise, reach, rows_where, weighted_columns
from fitd.solvers.solution import Control


def band_of(rows: Rows, params: Floats, share: float) -> float:
    """The residual, over its row's reach, that about this share of the rows are within."""
    if share >= 1:
        return math.inf
    sample = rows.sample(int(100 / share))
    distances = np.sort(np.abs(sample.y - sample.x @ params) / reach(sample.x))
    return float(distances[int(share * len(distances))])


def _tamed(block: Block, start: Floats, band: float) -> Block:
    """The same loss near the start, with no residual so wild that it would round away the rest."""
    fitted, most = block.x @ start, 1e4 * band * reach(block.x)
    return block._replace(y=fitted + np.clip(block.y - fitted, -most, most))


def _expansion(block: Block, tau: float, params: Floats, band: float) -> Floats:
    """The smoothed loss's Hessian, bordered by its downhill slope and the true loss."""
    x, y, weights, _ = block
    residual, widths = y - x @ params, 2 * band * reach(block.x)
    sides = np.clip(residual / widths, -0.5, 0.5)
    found = gram(rows_where(Block(x, y, weights / widths), np.abs(sides) < 0.5), weighted_columns)
    found[-1, :-1] = (weights * (sides + (tau - 0.5))) @ x
    found[-1, -1] = weights @ (residual * (tau - (residual < 0)))
    return found


def _newton(expansion: Floats, extra: Piecewise, params: Floats, control: Control) -> Floats:
    hessian, pull = expansion[:-1, :-1], expansion[-1, :-1]
    hessian = hessian + np.diag(1e-9 * hessian.diagonal() + 1e-300)
    if not len(extra.target):
        pull = pull + 2 * (extra.ridge_target - extra.ridge @ params) @ extra.ridge
        return params + np.linalg.solve(hessian + 2 * extra.ridge.T @ extra.ridge, pull)
    factor = cholesky(hessian / 2)
    model = extra._replace(
        linear=-pull,
        ridge=np.vstack([extra.ridge, factor]),
        ridge_target=np.append(extra.ridge_target, factor @ params),
    )
    return solve_interior_point(model, params, Control(control.deadline, 30, 1e-9)).params


def approach(
    rows: Rows, tau: float, extra: Piecewise, start: Floats, few: int, control: Control
) -> Floats:
    """The best point on the way down to a band of few rows."""
    best, point, lowest, share = start, start, math.inf, 0.5
    rows = rows.derive(_tamed, start, band_of(rows, start, share))
    while share * rows.count > few / 4 and not control.deadline.expired():
        if not (band := band_of(rows, point, share)):
            break
        expansion = rows.reduce(_expansion, operator.add, tau, point, band)
        value, share = expansion[-1, -1] + extra.objective(point), share / 4
        if value < lowest:
            best, lowest, point = point, value, _newton(expansion, extra, point, control)
        else:
            point, lowest = best, math.inf
    return best
