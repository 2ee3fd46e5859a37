"""A stored curve of one column as a table, between whose neighbours it is monotonic.

The table reaches outward from the data until the curve has a pole or leaves its domain. A periodic
curve gives a reading at no end of places, so its table stays within the data.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.inference.predictor import Predictor
from fitd.runtime import claims
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import Budget

#: Points across the data: at first, and at most. The most resolve some 30,000 cycles of a wave.
_FIRST_POINTS, _MOST_POINTS = 2**11, 2**20
#: With fewer points than this for each turn, a turn may have been missed, so the grid is refined.
_POINTS_PER_TURN = 16
_REFINEMENT = 8
#: A point of the table, with the copies that are made while it is refined.
_POINT_BYTES = 100.0
#: From 1 down, finely for 30 decades and then coarsely, to near the smallest double.
_FALLING_SHARES = np.append(np.geomspace(1, 1e-30, 3000), np.geomspace(1e-31, 1e-290, 260))
#: The first step outward from the data, as a share of their range.
_FIRST_STEP = 1e-3
#: A turn's bracket is cut into 16 parts, and the best two are kept. 16 rounds narrow it 3e14-fold.
_SECTIONS, _SECTION_ROUNDS = 16, 16
#: A turn that grows this many times as it is narrowed down is a pole.
_POLE_GROWTH = 1e8
#: Relative changes below these are rounding: they make no turn, and no new entry in the table.
_TURN_FLOOR, RIPPLE = 1e-14, 1e-15


class StoredCurve:
    """A stored model of one column, as a function of x that heeds a deadline."""

    def __init__(self, predictor: Predictor, budget: Budget) -> None:
        self.predictor, self.budget = predictor, budget
        self.low, self.high = predictor.low[0], predictor.high[0]
        #: The range of the data or, where they have none, some other length in the units of x.
        self.span = (self.high - self.low) or abs(self.high) or 1.0

    def values(self, x: Floats) -> Floats:
        """The curve at an array of any shape."""
        self.budget.deadline.check()
        return self.predictor.curve(np.reshape(x, (-1, 1)))[0].reshape(np.shape(x))

    def values_and_errors(self, x: Floats) -> tuple[Floats, Floats]:
        """The curve and its standard error, at a flat array."""
        self.budget.deadline.check()
        return self.predictor.curve(x.reshape(-1, 1), True)


class CurveTable(NamedTuple):
    """Ascending x, with the curve's values. A pole or a gap in the domain has the value NaN."""

    x: Floats
    values: Floats


def tabulate(curve: StoredCurve) -> CurveTable:
    """The branch of the curve that holds the data, with its exact turning points."""
    points = _FIRST_POINTS
    while True:
        claims.need(_POINT_BYTES * points, "table of the curve")
        x = _grid(curve, points)
        table = CurveTable(x, curve.values(x))
        turns = _turns(table.values)
        if len(turns) * _POINTS_PER_TURN < points or points >= _MOST_POINTS:
            break
        points *= _REFINEMENT
    table = _with_exact_turns(curve, table, turns)
    return _without_ripples(curve, _own_branch(curve, table))


def values_in_data(curve: StoredCurve, table: CurveTable) -> Floats:
    """The table's finite values within the range of the data."""
    x, values = table
    return values[(x >= curve.low) & (x <= curve.high) & np.isfinite(values)]


def _grid(curve: StoredCurve, points: int) -> Floats:
    """Even across the data, and geometric towards zero and outward."""
    parts = [np.linspace(curve.low, curve.high, points)]
    if curve.low >= 0 and curve.high > 0:
        parts.append(curve.high * _FALLING_SHARES)
    if not curve.predictor.fitted.is_periodic:
        outward = curve.span * _FIRST_STEP / _FALLING_SHARES
        parts += [curve.low - outward, curve.high + outward, np.zeros(1)]
    x = np.unique(np.concatenate(parts))
    if curve.predictor.fitted.has_free_power and curve.low >= 0:
        x = x[x >= 0]  # A fitted power exists below zero only if it happens to be whole.
    if curve.predictor.fitted.is_periodic:
        return x[(x >= curve.low) & (x <= curve.high)]
    return x[np.isfinite(x)]


def _turns(values: Floats) -> Ints:
    """The indexes at which the values change direction."""
    changes = np.diff(values)
    moving = np.flatnonzero(np.abs(changes) > _TURN_FLOOR * np.abs(values[1:]))
    rising = changes[moving] > 0
    return moving[1:][rising[1:] != rising[:-1]]


def _with_exact_turns(curve: StoredCurve, table: CurveTable, turns: Ints) -> CurveTable:
    """Narrow each turn down between its neighbours, and add it. One that is a pole gets NaN."""
    x, values = table
    low, high = x[turns - 1], x[turns + 1]
    rises = values[turns] - values[turns - 1]
    every = np.arange(len(turns))
    for _ in range(_SECTION_ROUNDS if len(turns) else 0):
        tried = np.linspace(low, high, _SECTIONS + 1, axis=1)
        heights = np.sign(rises)[:, None] * curve.values(tried)
        best = np.nan_to_num(heights, nan=np.inf).argmax(axis=1).clip(1, _SECTIONS - 1)
        low, high = tried[every, best - 1], tried[every, best + 1]
    places = low / 2 + high / 2
    extremes = curve.values(places)
    nearby = np.minimum(np.abs(values[turns - 1]), np.abs(values[turns + 1]))
    extremes[np.abs(extremes) > _POLE_GROWTH * (nearby + np.abs(rises))] = math.nan
    x, order = np.unique(np.append(places, x), return_index=True)
    return CurveTable(x, np.append(extremes, values)[order])


def _own_branch(curve: StoredCurve, table: CurveTable) -> CurveTable:
    """The table between the nearest breaks below and above the data."""
    x, values = table
    broken = ~np.isfinite(values)
    below = x[broken & (x < curve.low)].max(initial=-np.inf)
    above = x[broken & (x > curve.high)].min(initial=np.inf)
    kept = (x > below) & (x < above)
    return CurveTable(x[kept], np.where(broken, math.nan, values)[kept])


def _without_ripples(curve: StoredCurve, table: CurveTable) -> CurveTable:
    """Rounding makes a level stretch ripple, which would give a reading there many solutions."""
    x, values = table
    size = np.abs(values_in_data(curve, table)).max(initial=0.0)
    ripple = RIPPLE * np.fmax(np.abs(values), size)
    is_level = np.abs(np.diff(values, prepend=math.nan)) <= ripple
    ends_a_run = np.isnan(np.append(values[1:], math.nan))
    # Where the curve leaves a flat stretch, as at a kink, the next cell has to start from there.
    first_of_stretch = np.maximum.accumulate(np.where(is_level, 0, np.arange(len(x))))
    leaves_a_flat = ~np.append(is_level[1:], True) & (values == values[first_of_stretch])
    kept = ~is_level | ends_a_run | leaves_a_flat
    # Where the table starts at dose 0, that entry alone stands for its value.
    kept |= _steady_tail(values, is_level[1:]) & ((values != values[:1]) | (x[:1] != 0))
    kept |= _steady_tail(values[::-1], is_level[:0:-1])[::-1]
    return CurveTable(x[kept], values[kept])


def _steady_tail(values: Floats, is_level: Flags) -> Flags:
    """Marks the entries after which the values move, in the level stretch with which they start,
    if that has no ripple. As one cell, a tail such as that of exp(x) would be 1e290 wide, which is
    too much for the root finder. `is_level` is of the steps between the values."""
    steps = np.diff(values)[np.logical_and.accumulate(is_level)]
    moves = np.zeros(len(values), bool)
    if (steps >= 0).all() or (steps <= 0).all():
        moves[: len(steps)] = steps != 0
    return moves
