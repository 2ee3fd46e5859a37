"""From a reading back to every x that gives it."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fitd.inference.notice import Notice
from fitd.inference.predictor import Predictor
from fitd.inference.student import critical_value
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, TooLargeError, listed

_MOST_ROOTS = 2_000_000
#: From 1 down, finely for 30 decades and then coarsely.
_SHARES = np.append(np.geomspace(1, 1e-30, 3000), np.geomspace(1e-31, 1e-290, 260))


def invert(
    predictor: Predictor,
    readings: Floats,
    noise: Floats | None,
    confidence: float,
    warnings: list[Notice],
    deadline: Deadline,
) -> tuple[list[list[float]], list[list[list[float | None]]] | None]:
    """For each reading, its solutions and their intervals."""
    if np.isnan(readings).any():
        row, remedy = int(np.isnan(readings).argmax()), "Send a number, or leave the reading out."
        raise FitError(f"y[{row}] is missing (null). {remedy}", f"/y/{row}", "missing value")
    if len(readings) > _MOST_ROOTS:
        raise TooLargeError(f"y has more than {_MOST_ROOTS} readings. Send fewer at a time.")
    inverter = _Inverter(predictor, deadline)
    which, x = inverter.roots(readings)
    warnings += predictor.extrapolation(x[:, None])
    ends = np.searchsorted(which, np.arange(len(readings) + 1)).tolist()

    def by_reading(values: list[Any]) -> list[list[Any]]:
        return [values[first:last] for first, last in itertools.pairwise(ends)]

    if noise is None or predictor.root is None:
        return by_reading(x.tolist()), None
    critical = critical_value(predictor.degrees_of_freedom, confidence)
    intervals = inverter.intervals(x, readings[which], noise[which], critical)
    return by_reading(x.tolist()), by_reading(intervals.tolist())


def _solve(function: Callable[..., Floats], low: Floats, high: Floats, *arguments: Floats) -> Any:
    from scipy.optimize.elementwise import find_root  # Slow to import, and seldom needed.

    return find_root(function, (low, high), args=arguments, maxiter=120)


class _Inverter:
    """The curve on a grid that includes its turning points, so each run is monotonic.

    The grid reaches outward from the data until the curve has a pole or leaves its domain. A
    periodic curve has no end of solutions, so its grid stays within the data.
    """

    def __init__(self, predictor: Predictor, deadline: Deadline) -> None:
        if len(predictor.names) > 1:
            raise FitError(
                f"Only a model of one column can be inverted, and this one has "
                f"{listed(predictor.names)}. Send x instead.",
                "/y",
            )
        self.predictor, self.deadline = predictor, deadline
        self.low, self.high = predictor.low[0], predictor.high[0]
        self.span = (self.high - self.low) or abs(self.high) or 1.0
        points = 2048
        while True:
            grid = self._grid(points)
            values = self.at(grid)
            turns = _turning_points(values)
            if len(turns) < points / 16 or points >= 2**20:
                break
            points *= 8
        self.grid, self.values = self._refined(grid, values, turns)

    def at(self, x: Floats) -> Floats:
        self.deadline.check()
        return self.predictor.curve(np.reshape(x, (-1, 1)))[0].reshape(np.shape(x))

    def _grid(self, points: int) -> Floats:
        parts = [np.linspace(self.low, self.high, points)]
        if self.low >= 0 and self.high > 0:
            parts.append(self.high * _SHARES)
        if not self.predictor.fitted.is_periodic:
            outward = self.span * 1e-3 / _SHARES
            parts += [self.low - outward, self.high + outward, np.zeros(1)]
        grid = np.unique(np.concatenate(parts))
        if self.predictor.fitted.has_free_power and self.low >= 0:
            grid = grid[grid >= 0]
        inside = (grid >= self.low) & (grid <= self.high)
        return grid[inside if self.predictor.fitted.is_periodic else np.isfinite(grid)]

    def _refined(self, grid: Floats, values: Floats, turns: Ints) -> tuple[Floats, Floats]:
        """Add the exact turning points, mark poles with NaN, and keep the data's own branch."""
        low, high = grid[turns - 1], grid[turns + 1]
        sign = np.sign(values[turns] - values[turns - 1])[:, None]
        every = np.arange(len(turns))
        for _ in range(16 if len(turns) else 0):
            tried = np.linspace(low, high, 17, axis=1)
            best = np.nan_to_num(sign * self.at(tried), nan=np.inf).argmax(axis=1).clip(1, 15)
            low, high = tried[every, best - 1], tried[every, best + 1]
        found = low / 2 + high / 2
        heights = self.at(found)
        nearby = np.minimum(np.abs(values[turns - 1]), np.abs(values[turns + 1]))
        heights[
            np.abs(heights) > 1e8 * nearby + 1e8 * np.abs(values[turns - 1] - values[turns])
        ] = math.nan
        grid, order = np.unique(np.append(found, grid), return_index=True)
        values = np.append(heights, values)[order]
        broken = ~np.isfinite(values)
        first = grid[broken & (grid < self.low)].max(initial=-np.inf)
        last = grid[broken & (grid > self.high)].min(initial=np.inf)
        kept = (grid > first) & (grid < last)
        grid, values = grid[kept], np.where(broken, math.nan, values)[kept]
        # Rounding makes a level stretch ripple, which would give a reading there many solutions.
        within = np.abs(values[(grid >= self.low) & (grid <= self.high)])
        ripple = 1e-15 * np.fmax(np.abs(values), np.fmax.reduce(within, initial=0.0))
        kept = ~(np.abs(np.diff(values, prepend=math.nan)) <= ripple)
        kept |= np.isnan(np.append(values[1:], math.nan))
        return grid[kept], values[kept]

    def roots(self, readings: Floats) -> tuple[Ints, Floats]:
        """Each solution with the index of its reading, in order of reading and then of x."""
        order = np.argsort(readings)
        ordered = readings[order]
        before, after = self.values[:-1], self.values[1:]
        moving = np.flatnonzero(np.abs(after - before) > 0)
        before, after = before[moving], after[moving]
        first = np.searchsorted(ordered, np.minimum(before, after), "left")
        counts = np.searchsorted(ordered, np.maximum(before, after), "right") - first
        if counts.sum() > _MOST_ROOTS:
            raise TooLargeError(
                f"These readings have more than {_MOST_ROOTS} solutions. Send fewer."
            )
        cells = np.repeat(moving, counts)
        which = order[np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(len(cells))]
        if not len(cells):
            return which, np.empty(0)
        target, low, high = readings[which], self.grid[cells], self.grid[cells + 1]
        x = _solve(lambda x, y: self.at(x) - y, low, high, target).x
        x = np.where(
            self.values[cells] == target, low, np.where(self.values[cells + 1] == target, high, x)
        )
        order = np.lexsort((x, which))
        which, x = which[order], x[order]
        fresh = np.isfinite(x) & np.append(True, (np.diff(which) != 0) | (np.diff(x) != 0))
        return which[fresh], x[fresh]

    def intervals(self, x: Floats, readings: Floats, noise: Floats, critical: float) -> Floats:
        """The stretch around each x in which its reading stays inside the prediction band. For a
        line this is Fieller's interval. An end that never comes is NaN."""

        def excess(x: Floats, reading: Floats, noise: Floats) -> Floats:
            self.deadline.check()
            values, errors = self.predictor.curve(x.reshape(-1, 1), True)
            return np.abs(values - reading) - critical * np.hypot(errors, noise)

        step = 1e-7 * np.minimum(np.abs(x) + 1e-30 * self.span, self.span)
        step += 4 * np.spacing(np.abs(x))
        slope = np.abs(self.at(x + step) - self.at(x)) / step
        length = np.fmin(-excess(x, readings, noise) / slope / 2, 0.01 * self.span).clip(step)
        # From here on, each solution is there twice: once going down, and once going up.
        sign = np.tile([-1.0, 1.0], len(x))
        x, readings, noise, length = (each.repeat(2) for each in (x, readings, noise, length))
        room = np.where(sign < 0, -self.grid[0], self.grid[-1])
        room += self.span * self.predictor.fitted.is_periodic
        inner, outer, going, closed = x.copy(), x.copy(), np.arange(len(x)), np.zeros(len(x), bool)
        while len(going):
            reached = sign[going] * x[going] + length[going]
            inner[going], outer[going] = (
                outer[going],
                sign[going] * np.minimum(reached, room[going]),
            )
            closed[going] = excess(outer[going], readings[going], noise[going]) > 0
            length[going] *= np.where(length[going] < self.span, 1.7, 8.0)
            going = going[~closed[going] & (reached < room[going])]
        ends = np.full(len(x), math.nan)
        if closed.any():
            bracket = np.sort([inner[closed], outer[closed]], axis=0)
            found = _solve(excess, *bracket, readings[closed], noise[closed]).x
            ends[closed] = np.where(np.isnan(found), x[closed], found)
        return ends.reshape(-1, 2)


def _turning_points(values: Floats) -> Ints:
    change = np.diff(values)
    moving = np.flatnonzero(np.abs(change) > 1e-14 * np.abs(values[1:]))
    return moving[1:][(change[moving[1:]] > 0) != (change[moving[:-1]] > 0)]
