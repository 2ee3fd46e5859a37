"""From a reading back to every x that gives it, and the interval around each."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from fitd.data.dataset import Readings
from fitd.inference.notice import Notice
from fitd.inference.plateaus import Plateaus
from fitd.inference.predictor import Predictor
from fitd.inference.scatter import ReadingNoise
from fitd.inference.student import critical_value
from fitd.inference.tabulation import CurveTable, StoredCurve, tabulate
from fitd.runtime import claims
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, TooLargeError, listed
from fitd.runtime.wording import is_flag

#: With their intervals, this many make a reply of over 100 MB.
_MOST_SOLUTIONS = 2_000_000
#: A solution with its interval: as doubles while it is found, and as text twice over.
_SOLUTION_BYTES = 200.0
#: The root finder holds some 40 arrays of the solutions that it works on, so it gets few at a time.
_PIECE = 2**13
#: Twice what bisection needs for a double's digits.
_ROOT_ITERATIONS = 120
#: The step of a slope by differences, relative to x: near the square root of a double's precision.
_SLOPE_STEP = 1e-7
#: At x = 0 that step is relative to this share of the data's range.
_NEAR_ZERO = 1e-30
#: The search for an interval's end begins no further out than this share of the data's range.
_FIRST_REACH = 0.01
#: It then grows slowly, so as not to step over an end, and faster beyond the data's range.
_NEAR_GROWTH, _FAR_GROWTH = 1.7, 8.0
#: The root finder's own tolerance is four roundings of x.
_END_ROUNDINGS = 8
#: A step shows this many roundings of x to either side, which is well beyond that tolerance.
_BESIDE_ROUNDINGS = 1_000
#: It is higher than this share of the curve's size, which no rounding of a formula reaches.
_JUMP_SHARE = 1e-6

Status = Literal["inside", "below", "above", "unreachable", "missing"]


class Inversion(NamedTuple):
    """The x of some readings."""

    #: For each reading, the ascending x at which the curve gives it. A missing one has `None`.
    x: list[Floats | None]
    #: For each reading, (solutions, 2). There are none unless the readings' noise is known.
    intervals: list[Floats | None] | None
    status: list[Status]
    warnings: list[Notice]


def invert(
    predictor: Predictor, asked: Readings, confidence: float, budget: Budget, within: str = ""
) -> Inversion:
    """Read x off the curve. The readings stand under the key `within` of the request."""
    readings = asked.y
    _check(predictor, readings, within)
    noise = predictor.scatter.of_readings(asked.noise, predictor.names, len(readings), "y", within)
    curve = StoredCurve(predictor, budget)
    table = tabulate(curve)
    owners, x = _solutions(curve, table, readings)
    firsts = np.searchsorted(owners, np.arange(len(readings) + 1)).tolist()

    def by_reading(values: Floats) -> list[Floats | None]:
        spans = zip(itertools.pairwise(firsts), np.isnan(readings).tolist(), strict=True)
        return [None if is_missing else values[first:last] for (first, last), is_missing in spans]

    status = _status(predictor, readings, owners, x)
    found = Inversion(by_reading(x), None, status, predictor.extrapolation(x[:, None]))
    if predictor.root is None or predictor.scatter.noise is None:
        return found
    if noise is None:
        field = predictor.scatter.lacks(asked.noise)
        return found._replace(warnings=[*found.warnings, _noise_unknown(field, within)])
    critical = critical_value(predictor.degrees_of_freedom, confidence)
    band = _PredictionBand(curve, table, critical, noise)
    intervals = np.empty((len(x), 2))
    for piece in _pieces(len(x)):
        own = owners[piece]
        intervals[piece] = band.intervals(x[piece], readings[own], noise.sizes[own])
    return found._replace(intervals=by_reading(intervals))


def _check(predictor: Predictor, readings: Floats, within: str) -> None:
    if len(readings) > _MOST_SOLUTIONS:
        raise TooLargeError(f"y has more than {_MOST_SOLUTIONS} readings. Send fewer at a time.")
    if len(predictor.names) > 1:
        raise FitError(
            f"Only a model of one column can be inverted, and this one has "
            f"{listed(predictor.names)}. Send x instead.",
            f"/{within}/y" if within else "/y",
        )


def _noise_unknown(field: str | None, within: str) -> Notice:
    amount = "a list with one for each" if field == "weights" else "one number or a list"
    remedy = f'Send their own "{field}" beside their "y", as {amount}.'
    if within and is_flag("readings"):
        request = f'{{"predict": {{"y": [...], "{field}": [...]}}}}'
        remedy = f"Give their own, with --options '{request}' in place of --readings."
    message = (
        f"The readings have no intervals, since the fit has no one value of {field} that would "
        f"hold for them. {remedy}"
    )
    return {"code": "noise_unknown", "message": message}


def _status(predictor: Predictor, readings: Floats, owners: Ints, x: Floats) -> list[Status]:
    """Where each reading's nearest solution lies, beside the range of the data."""
    low, high = predictor.range_start[0], predictor.high[0]
    # A reading on the curve at an end of the range is solved to a few roundings either side of it.
    slack = _END_ROUNDINGS * np.spacing([abs(low), abs(high)])
    distances = np.maximum(np.maximum(low - slack[0] - x, x - high - slack[1]), 0.0)
    distances[predictor.is_blank(x)] = 0.0
    places = np.where(distances == 0, "inside", np.where(x < low, "below", "above"))
    nearest_first = np.lexsort((distances, owners))
    solved, firsts = np.unique(owners[nearest_first], return_index=True)
    status = np.where(np.isnan(readings), "missing", "unreachable")
    status[solved] = places[nearest_first[firsts]]
    return status.tolist()


def _pieces(count: int) -> Iterator[slice]:
    return (slice(first, first + _PIECE) for first in range(0, count, _PIECE))


def _roots(function: Callable[..., Floats], low: Floats, high: Floats, *others: Floats) -> Floats:
    """In each bracket, where `function(x, *others)` is zero, or NaN if it does not change sign."""
    from scipy.optimize.elementwise import find_root  # Slow to import, and seldom needed.

    roots: Floats = find_root(function, (low, high), args=others, maxiter=_ROOT_ITERATIONS).x
    return roots


def _crossings(table: CurveTable, readings: Floats) -> tuple[Ints, Ints]:
    """Each pair of a reading and a cell of the table that passes through it, as their indexes.
    Cell k lies between entries k and k + 1."""
    cells = np.flatnonzero(np.abs(np.diff(table.values)) > 0)
    lowest, highest = np.sort([table.values[cells], table.values[cells + 1]], axis=0)
    # In order of size, the readings that a cell passes through are one run. NaN comes last.
    order = np.argsort(readings)
    firsts = np.searchsorted(readings[order], lowest, "left")
    counts = np.searchsorted(readings[order], highest, "right") - firsts
    if counts.sum() > _MOST_SOLUTIONS:
        raise TooLargeError(
            f"These readings have more than {_MOST_SOLUTIONS} solutions. Send fewer."
        )
    claims.keep(_SOLUTION_BYTES * counts.sum())
    pairs_before = np.cumsum(counts) - counts
    ranks = np.repeat(firsts - pairs_before, counts) + np.arange(counts.sum())
    return order[ranks], np.repeat(cells, counts)


def _solutions(curve: StoredCurve, table: CurveTable, readings: Floats) -> tuple[Ints, Floats]:
    """The index of each solution's reading, and its x, in order of reading and then of x."""
    plateaus = Plateaus(curve, table)
    readings = plateaus.snapped(readings)
    owners, cells = _crossings(table, readings)
    x = np.empty(len(cells))
    for piece in _pieces(len(cells)):
        own = readings[owners[piece]]
        roots = _solve_in_cells(curve, table, cells[piece], own)
        x[piece] = plateaus.true_roots(own, roots, cells[piece])
    order = np.lexsort((x, owners))
    owners, x = owners[order], x[order]
    # A solution at an entry of the table is found in the cells on both sides of it.
    kept = np.isfinite(x)
    kept[1:] &= (owners[1:] != owners[:-1]) | (x[1:] != x[:-1])
    return owners[kept], x[kept]


def _solve_in_cells(curve: StoredCurve, table: CurveTable, cells: Ints, readings: Floats) -> Floats:
    low, high = table.x[cells], table.x[cells + 1]
    x = _roots(lambda x, reading: curve.values(x) - reading, low, high, readings)
    x[_is_jump(curve, x, readings)] = math.nan
    x = np.where(table.values[cells + 1] == readings, high, x)
    return np.where(table.values[cells] == readings, low, x)


def _is_jump(curve: StoredCurve, x: Floats, readings: Floats) -> Flags:
    """Whether each root is a step, at which the curve passes over its reading. The curve then
    misses the reading by more than it changes on either side."""
    offsets = np.array([[-2.0], [-1.0], [0.0], [1.0], [2.0]]) * _BESIDE_ROUNDINGS
    far_left, left, at, right, far_right = curve.values(x + offsets * np.spacing(np.abs(x)))
    change = np.abs(left - far_left) + np.abs(far_right - right)
    rounding = _JUMP_SHARE * np.abs(curve.values(np.array([curve.low, curve.high]))).max()
    return np.abs(at - readings) > change + np.fmax(rounding, _JUMP_SHARE * np.abs(readings))


class _PredictionBand:
    """The band f(x) ± critical · √(error(x)² + noise²), in which a new reading at x would lie."""

    def __init__(
        self, curve: StoredCurve, table: CurveTable, critical: float, noise: ReadingNoise
    ) -> None:
        self.curve, self.table, self.critical = curve, table, critical
        #: Its factor follows the curve, and multiplies the sizes that the methods take as `noise`.
        self.reading_noise = noise

    def excess(self, x: Floats, readings: Floats, noise: Floats) -> Floats:
        """How far each reading lies outside the band at its x. It is negative inside."""
        values, errors = self.curve.values_and_errors(x)
        deviations = noise * self.reading_noise.factor(x[:, None], values)
        return np.abs(values - readings) - self.critical * np.hypot(errors, deviations)

    def intervals(self, x: Floats, readings: Floats, noise: Floats) -> Floats:
        """The stretch around each solution in which its reading stays inside the band, shaped
        (solutions, 2). For a line this is Fieller's interval. An end that never comes is NaN."""
        reach = self._first_reach(x, readings, noise)
        # From here on, each solution is there twice: once going down, and once going up.
        signs = np.tile([-1.0, 1.0], len(x))
        x, readings, noise, reach = (each.repeat(2) for each in (x, readings, noise, reach))
        brackets, closed = self._bracket_ends(x, signs, reach, readings, noise)
        ends = np.full(len(x), math.nan)
        if closed.any():
            low, high = brackets[:, closed]
            found = _roots(self.excess, low, high, readings[closed], noise[closed])
            # A band narrower than rounding has no change of sign, and ends at the solution.
            ends[closed] = np.where(np.isnan(found), x[closed], found)
        return ends.reshape(-1, 2)

    def _first_reach(self, x: Floats, readings: Floats, noise: Floats) -> Floats:
        """Half the distance at which the curve's tangent would leave the band."""
        span = self.curve.span
        step = _SLOPE_STEP * np.minimum(np.abs(x) + _NEAR_ZERO * span, span)
        step += 4 * np.spacing(np.abs(x))
        slope = np.abs(self.curve.values(x + step) - self.curve.values(x)) / step
        half_way = -self.excess(x, readings, noise) / slope / 2
        return np.fmin(half_way, _FIRST_REACH * span).clip(step)

    def _bracket_ends(
        self, x: Floats, signs: Floats, reach: Floats, readings: Floats, noise: Floats
    ) -> tuple[Floats, Flags]:
        """Walk from each x in the direction of its sign, until its reading is outside the band or
        the table ends. Gives the last two places, as [low, high], and which walks left the band."""
        span, reach = self.curve.span, reach.copy()
        # Places are multiplied by the sign, so that every walk is upward.
        furthest = np.where(signs < 0, -self.table.x[0], self.table.x[-1])
        if self.curve.predictor.fitted.is_periodic:  # The curve goes on beyond its table.
            furthest += span
        inner, outer = x.copy(), x.copy()
        walking, closed = np.arange(len(x)), np.zeros(len(x), bool)
        while len(walking):
            reached = signs[walking] * x[walking] + reach[walking]
            inner[walking] = outer[walking]
            outer[walking] = signs[walking] * np.minimum(reached, furthest[walking])
            closed[walking] = self.excess(outer[walking], readings[walking], noise[walking]) > 0
            reach[walking] *= np.where(reach[walking] < span, _NEAR_GROWTH, _FAR_GROWTH)
            walking = walking[~closed[walking] & (reached < furthest[walking])]
        return np.sort([inner, outer], axis=0), closed
