"""A point close to a quantile fit, from Newton's method on the loss with its kink rounded off over
an ever narrower band (after Madsen and Nielsen, 1993). It only saves the exact solvers work.

Blocks hold a linear problem: x is the design, y the target, and weights multiply the residuals.
"""

import math
import operator

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.runtime.arrays import TINY, Floats
from fitd.runtime.jit import FLOAT, check_shapes, kernel, read
from fitd.solvers.linalg.factors import cholesky, gram_of
from fitd.solvers.lp.interior_point import solve_interior_point
from fitd.solvers.lp.piecewise import WILD, Piecewise, by_column, distances, residuals_and_reaches
from fitd.solvers.solution import Control

#: A band is estimated from a sample with about this many rows inside it, so to about a tenth.
_SAMPLED_IN_BAND = 100
#: Each band holds this many times fewer rows than the last. One Newton step can keep up with that.
_NARROWING = 4
#: A narrow band may hold too few rows to fix every parameter, so the Hessian's diagonal is raised
#: by this share.
_REGULARISATION = 1e-9
#: A step under constraints need only be rough, since an exact solver follows.
_STEP_ITERATIONS, _STEP_TOLERANCE = 30, 1e-9


def band_of(rows: Rows, params: Floats, share: float) -> float:
    """The residual, over its row's reach, that about this share of the rows are within."""
    if share >= 1:
        return math.inf
    sizes = np.sort(np.abs(distances(rows.sample(int(_SAMPLED_IN_BAND / share)), params)))
    return float(sizes[int(share * len(sizes))])


def _tamed(block: Block, start: Floats, band: float) -> Block:
    """The same loss near the start, with no residual so wild that it would round away the rest."""
    block = by_column(block)
    residuals, reaches = residuals_and_reaches(block.x.T, block.y, start)
    most = WILD * band * reaches
    if (np.abs(residuals) <= most).all():
        return block
    return block._replace(y=block.x @ start + np.clip(residuals, -most, most))


@kernel(read(2), read(1), read(1), FLOAT, read(1), FLOAT, reorder=True)
def _smoothed(
    columns: Floats, target: Floats, weights: Floats, tau: float, params: Floats, band: float
) -> tuple[Floats, Floats, float]:
    """The columns of the rows inside the band, times the roots of the smoothed loss's curvature;
    each row's pull on the fit; and the true loss."""
    check_shapes(len(weights) == len(target))
    residuals, reaches = residuals_and_reaches(columns, target, params)
    pulls, roots, loss = np.empty(len(target)), np.empty(len(target)), 0.0
    for i in range(len(target)):
        by_width = 0.5 / (band * reaches[i])
        side = residuals[i] * by_width
        pulls[i] = weights[i] * (min(max(side, -0.5), 0.5) + (tau - 0.5))
        roots[i] = math.sqrt(weights[i] * by_width) if abs(side) < 0.5 else 0.0
        loss += weights[i] * residuals[i] * (tau - (residuals[i] < 0))
    inside, count = np.empty(len(target), np.uint64), 0
    for i in range(len(target)):
        inside[count] = i
        count += roots[i] > 0
    curved = np.empty((len(columns), count))
    for k in range(len(columns)):
        for j in range(count):
            curved[k, j] = columns[k, inside[j]] * roots[inside[j]]
    return curved, pulls, loss


def _expansion(block: Block, tau: float, params: Floats, band: float) -> Floats:
    """The smoothed loss's Hessian, bordered by its downhill slope and the true loss."""
    curved, pulls, loss = _smoothed(block.x.T, block.y, block.weights, tau, params, band)
    found = np.zeros((len(params) + 1, len(params) + 1))
    found[:-1, :-1], found[-1, :-1], found[-1, -1] = gram_of(curved), pulls @ block.x, loss
    return found


def _newton(expansion: Floats, extra: Piecewise, params: Floats, control: Control) -> Floats:
    """The minimum of that quadratic expansion about the params, plus `extra`."""
    hessian, downhill = expansion[:-1, :-1], expansion[-1, :-1]
    hessian = hessian + np.diag(_REGULARISATION * hessian.diagonal() + TINY)
    if not len(extra.target):
        downhill = downhill + 2 * (extra.ridge_target - extra.ridge @ params) @ extra.ridge
        return params + np.linalg.solve(hessian + 2 * extra.ridge.T @ extra.ridge, downhill)
    factor = cholesky(hessian / 2)
    model = extra._replace(
        linear=-downhill,
        ridge=np.vstack([extra.ridge, factor]),
        ridge_target=np.append(extra.ridge_target, factor @ params),
    )
    rough = Control(control.deadline, _STEP_ITERATIONS, _STEP_TOLERANCE)
    return solve_interior_point(model, params, rough).params


def approach(
    rows: Rows, tau: float, extra: Piecewise, start: Floats, few: int, control: Control
) -> Floats:
    """The best point on the way down to a band of `few` rows."""
    best, point, lowest, share = start, start, math.inf, 0.5
    rows = rows.derive(_tamed, start, band_of(rows, start, share))
    while share * rows.count > few / _NARROWING and not control.deadline.expired():
        if not (band := band_of(rows, point, share)):
            break
        expansion = rows.reduce(_expansion, operator.add, tau, point, band)
        value = expansion[-1, -1] + extra.objective(point)
        share /= _NARROWING
        if value < lowest:
            best, lowest = point, value
            point = _newton(expansion, extra, point, control)
        else:  # The step overshot, so the next band starts from the best point.
            point, lowest = best, math.inf
    return best
