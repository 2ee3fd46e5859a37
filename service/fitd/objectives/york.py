"""Every minimum of a straight line's χ² under errors in both axes.

With the shifts and the intercept solved for, χ²(b) = Σ (y − a − b x)² / (σ² + b²σₓ²) is a function
of the slope alone (York, 1966). Where σ/σₓ differs between the rows it has several minima, and no
descent in b can pass through the vertical from one to another. But it is a quadratic in b, or in
1/b, whose weights change only slowly with log |b|. So a scan of that brackets them all.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import BOOL, check_shapes, inner, kernel, read

#: Between the slopes of the scan. No weight changes by more than half from one to the next.
_LOG_STEP = 0.2
#: This factor beyond every σ/σₓ, the weights have all but ceased to change. Nor does the scan go
#: further than the second factor from the data's own slope.
_MARGIN, _WIDEST = 8.0, 1e8
#: Golden sections that narrow a bracket to 1e-8 of its width, which is all that χ² can tell.
_SECTIONS = 38
_GOLDEN = (3 - math.sqrt(5)) / 2


class Line(NamedTuple):
    """A `Curve` with no params, in the caller's units."""

    #: A point on it.
    x: float
    y: float
    slope: float

    def at(self, x: Floats, params: Floats) -> Floats:
        return self.y + self.slope * (x[:, 0] - self.x)

    def with_slope(self, x: Floats, params: Floats) -> tuple[Floats, Floats]:
        return self.at(x, params), np.full(len(x), self.slope)


def best_lines(block: Block, root: float, has_intercept: bool) -> list[tuple[float, Line]]:
    """Each local minimum's χ² and line, from the lowest up. The block's x is [x, σₓ], and 1/σ² is
    its weight times root²."""
    (x, x_sigma), y = block.x.T, block.y
    x_centre, y_centre = (float(x.mean()), float(y.mean())) if has_intercept else (0.0, 0.0)
    x, y = x - x_centre, y - y_centre
    width, height = float(np.abs(x).max()), float(np.abs(y).max())
    if not (width > 0 and height > 0):
        return []
    sigma = 1 / (np.sqrt(block.weights) * root)
    rows = np.array([x / width, y / height, (x_sigma / width) ** 2, (sigma / height) ** 2])
    return [
        (cost, Line(x_centre + at_x * width, y_centre + at_y * height, slope * height / width))
        for cost, at_x, at_y, slope in sorted(minima(rows, has_intercept).tolist())
    ]


@inner()
def _line_at(rows: Floats, slope: float, has_intercept: bool) -> tuple[float, float, float]:
    """χ², and the weighted means of x and y, through which the best line of this slope passes."""
    total = x_mean = y_mean = cost = 0.0
    if has_intercept:
        for i in range(rows.shape[1]):
            weight = 1 / (rows[3, i] + slope * slope * rows[2, i])
            total += weight
            x_mean += weight * rows[0, i]
            y_mean += weight * rows[1, i]
        x_mean, y_mean = x_mean / total, y_mean / total
    for i in range(rows.shape[1]):
        miss = rows[1, i] - y_mean - slope * (rows[0, i] - x_mean)
        cost += miss * miss / (rows[3, i] + slope * slope * rows[2, i])
    return cost, x_mean, y_mean


@kernel(read(2), BOOL)
def minima(rows: Floats, has_intercept: bool) -> Floats:
    """[χ², x̄, ȳ, b] at each minimum, for rows [x, y, σₓ², σ²] whose x and y are of size 1."""
    check_shapes(len(rows) == 4)
    low = high = 1.0
    for i in range(rows.shape[1]):
        if rows[2, i] > 0:
            ratio = math.sqrt(rows[3, i] / rows[2, i])
            low, high = min(low, ratio), max(high, ratio)
    low, high = max(low / _MARGIN, 1 / _WIDEST), min(high * _MARGIN, _WIDEST)
    half = int(math.log(high / low) / _LOG_STEP) + 2
    # The slopes form a ring, whose ends meet at the vertical.
    count = 2 * half
    slopes, costs, found, size = np.empty(count), np.empty(count), np.empty((half, 4)), 0
    for k in range(half):
        slopes[half + k] = low * math.exp(k * _LOG_STEP)
        slopes[half - 1 - k] = -slopes[half + k]
    for k in range(count):
        costs[k] = _line_at(rows, slopes[k], has_intercept)[0]
    for k in range(count):
        before, after = (k - 1) % count, (k + 1) % count
        if not costs[before] > costs[k] <= costs[after]:
            continue
        # In the angle whose tangent is b over this slope's size, which goes on past the vertical.
        unit, cost = abs(slopes[k]), costs[k]
        angle = math.atan(slopes[k] / unit)
        near = math.atan(slopes[before] / unit) - (math.pi if k == 0 else 0.0)
        far = math.atan(slopes[after] / unit) + (math.pi if after == 0 else 0.0)
        for _ in range(_SECTIONS):
            if abs(near - angle) > abs(far - angle):
                near, far = far, near
            trial = angle + _GOLDEN * (far - angle)
            its_cost = _line_at(rows, unit * math.tan(trial), has_intercept)[0]
            if its_cost < cost:
                near, angle, cost = angle, trial, its_cost
            else:
                far = trial
        found[size, 3] = slope = unit * math.tan(angle)
        found[size, 0], found[size, 1], found[size, 2] = _line_at(rows, slope, has_intercept)
        size += 1
    return found[:size]
