"""Errors in both axes: χ² = Σ ((y − f(x + δ))/σ)² + (δ/σₓ)², over the parameters and every δ.

Each δ belongs to one row, so it is found row by row, and the work grows only with the rows. At the
point x + δ that is nearest to its reading, the curve is replaced by its tangent. The row is then
one of plain least squares: at x + δ, with the reading y + f′δ and the effective variance
σ² + f′²σₓ². These rows have χ² as their Σ w r², and give ODRPACK's steps and covariance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.objectives.noise import Curve, NoiseModel, weighted_squares
from fitd.runtime.arrays import EPSILON, Flags, Floats, Ints
from fitd.runtime.jit import INT, check_shapes, inner, kernel, read, write

#: A row is done when its next step in δ is this share of σₓ. The error in χ² is its square.
_TOLERANCE = 1e-7
#: Enough for halving alone to reach that from a step of a million σₓ.
_MAX_STEPS = 50
#: The secant's curvature of a row's χ² is kept above this share of the tangent's, so that a step
#: is never more than ten times the tangent's.
_LEAST_CURVATURE = 0.1
#: A rise in a row's χ² of this many roundings of the curve is none.
_ROUNDINGS = 8
#: A slope f′σₓ/σ beyond this counts as infinite. Its square could overflow, and leave a χ² of 0.
_STEEPEST = 1e100
#: A row whose next step would still be this long has been stopped by a kink or the domain's edge.
_BLOCKED = 1e-5
#: A row may have a nearer point than its tangent leads to if f′σₓ/σ is below the first, or if its
#: χ² is above the second, which is five standard deviations.
_FLAT, _FAR = 0.1, 25.0
#: It is sought within this many σₓ, or the root of the row's χ² if that is less.
_REACH = 5.0
#: Shares of that reach: a few to tell whether the curve bends, and then many. The tiny ones are for
#: a curve that rises as a root does.
_GLANCE = np.array([-1.0, -0.4, 0.4, 1.0])
_LADDER = np.outer(
    [-1, 1], [*np.arange(1, 17) / 16, *0.5 ** np.array([5, 6, 8, 12, 16, 24, 32, 48, 64, 128])]
).ravel()
#: To hold a nearer point, a bend must win back all of a shift's cost. One that wins this share of
#: it may do so between the glances.
_PROMISING = 0.25
#: So many shifts are tried at once, which takes about a MiB.
_MOST_TRIALS = 2**14
#: The rows of the state: u = δ/σₓ; f there; the slope f′σₓ/σ; the next step in u; and 1 if a
#: step has met an end of the domain other than x = 0.
_STATE = 5
_SHIFT, _CURVE, _SLOPE, _STEP, _MET_END = range(_STATE)


class _Readings(NamedTuple):
    """A block's rows, in the caller's units."""

    x: Floats
    x_sigma: Floats
    y: Floats
    #: 1/σ.
    precision: Floats


@dataclass(frozen=True)
class ErrorsInX(NoiseModel):
    """Its located rows are the tangents at the nearest points."""

    #: 1/σ² is a block's weight times this squared.
    root: float
    y_scale: float

    def observed_rows(self, data: Observations) -> Rows:
        assert data.with_x_sigma is not None
        return data.with_x_sigma

    def locate(self, block: Block, model: Curve, params: Floats) -> Block:
        state = np.zeros((_STATE, len(block.y)))
        x, x_sigma = np.ascontiguousarray(block.x.T)
        readings = _Readings(x, x_sigma, block.y, np.sqrt(block.weights) * self.root)
        _descend(readings, model, params, state)
        out, is_doubtful = tangents(*readings, block.weights, state)
        if is_doubtful.any() and _look_further(readings, model, params, state, is_doubtful):
            out, _ = tangents(*readings, block.weights, state)
        return Block(out[0, :, None], out[1:3].T, out[3], block.start)

    def loss(self, block: Block) -> float:
        return weighted_squares(self.working(block), block.y[:, 1], self.y_scale)

    def working(self, block: Block) -> Block:
        return block._replace(y=np.ascontiguousarray(block.y[:, 0]))


def _descend(
    readings: _Readings, model: Curve, params: Floats, state: Floats, chosen: Ints | None = None
) -> None:
    """Take each row's u = δ/σₓ to a minimum of e² + u², where e = (y − f)/σ. All the rows set out
    from 0, or the `chosen` from their shifts in the state."""
    if chosen is None:
        rows, trials = np.arange(len(readings.x)), readings.x.copy()
    else:
        rows = chosen.copy()
        trials = readings.x[rows] + state[_SHIFT, rows] * readings.x_sigma[rows]
    count = len(rows)
    for _ in range(_MAX_STEPS):
        curve, slope = model.with_slope(trials[:count, None], params)
        count = newton_step(*readings, curve, slope, state, rows, trials)
        if not count:
            break


def _look_further(
    readings: _Readings, model: Curve, params: Floats, state: Floats, is_doubtful: Flags
) -> bool:
    """Newton's method cannot leave a point whose slope is zero, infinite or undefined, as at the
    vertex of a parabola or at a dose of 0, nor see a peak from its tail. So where the curve bends,
    the doubtful rows try a ladder of shifts, and descend again from any that is better. Gives
    whether some did."""

    def tried(rows: Ints, shares: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The present e, and u, e and f′ at each share."""
        x, x_sigma, y, precision = (column[rows, None] for column in readings)
        start, miss = state[_SHIFT, rows, None], (y - state[_CURVE, rows, None]) * precision
        shifts = np.minimum(np.hypot(miss, start), _REACH) * shares
        curves, slopes = model.with_slope((x + shifts * x_sigma).reshape(-1, 1), params)
        errors = (y - curves.reshape(shifts.shape)) * precision
        return miss, shifts, errors, slopes.reshape(shifts.shape)

    def hopeful_among(rows: Ints) -> Ints:
        miss, shifts, errors, _ = tried(rows, _GLANCE)
        slope, moves = state[_SLOPE, rows, None], shifts - state[_SHIFT, rows, None]
        gains = 2 * miss * (miss - slope * moves - errors)  # Beyond the tangent's, to first order.
        # With no slope at all, the curve may rise as a root does, and then any gain is a promise.
        return rows[(gains > _PROMISING * moves * moves * (slope != 0)).any(axis=1)]

    glances = _in_pieces(np.flatnonzero(is_doubtful), _GLANCE)
    hopeful, has_moved = np.concatenate([hopeful_among(rows) for rows in glances]), False
    for rows in _in_pieces(hopeful, _LADDER):
        miss, shifts, errors, slopes = tried(rows, _LADDER)
        # The far side of a step has no minimum to descend to.
        costs = np.where(np.isfinite(errors) & (slopes != 0), np.hypot(errors, shifts), math.inf)
        is_better = costs.min(axis=1) < np.hypot(miss[:, 0], state[_SHIFT, rows])
        if is_better.any():
            moved, has_moved = rows[is_better], True
            state[_SHIFT, moved] = shifts[is_better, costs[is_better].argmin(axis=1)]
            state[_STEP, moved] = 0.0
            _descend(readings, model, params, state, moved)
    return has_moved


def _in_pieces(rows: Ints, shares: Floats) -> list[Ints]:
    size = _MOST_TRIALS // len(shares)
    return [rows[first : first + size] for first in range(0, len(rows), size)]


@inner(inline=True)
def _place(x: float, shift: float, x_sigma: float) -> float:
    """x + δ, which is exactly 0 where it is that but for rounding."""
    place = x + shift * x_sigma
    return 0.0 if abs(place) <= _ROUNDINGS * EPSILON * abs(x) else place


@kernel(read(1), read(1), read(1), read(1), read(1), read(2))
def tangents(
    x: Floats, x_sigmas: Floats, y: Floats, precisions: Floats, weights: Floats, state: Floats
) -> tuple[Floats, Flags]:
    """[x + δ, y + f′δ, f, the effective weight] for the rows, and which of them are in doubt.

    At a minimum u = f′e, in the state's units. A row that is blocked takes the slope u/e, at right
    angles to its miss, so that its w r² is still e² + u². But an end of the domain other than 0 may
    move with the parameters, as that of √(x − c) does, and only the steep tangent follows it.
    """
    size = len(y)
    check_shapes(len(x) == len(x_sigmas) == len(precisions) == len(weights) == size)
    check_shapes(state.shape == (_STATE, size))
    out, is_doubtful = np.empty((4, size)), np.empty(size, np.bool_)
    shifts, curves, slopes, met_end = state[_SHIFT], state[_CURVE], state[_SLOPE], state[_MET_END]
    places, targets, values, effective = out[0], out[1], out[2], out[3]
    # Each loop writes few arrays and takes no branch, so that it is vectorised.
    for row in range(size):
        shift, slope, error = shifts[row], slopes[row], (y[row] - curves[row]) * precisions[row]
        is_flat = (abs(slope) < _FLAT) & (abs(error) > _TOLERANCE)
        is_doubtful[row] = (is_flat | (error * error + shift * shift > _FAR)) & (x_sigmas[row] > 0)
    for row in range(size):
        shift, slope, error = shifts[row], slopes[row], (y[row] - curves[row]) * precisions[row]
        across = shift / math.copysign(max(abs(error), _TOLERANCE * abs(shift)), error)
        is_blocked = abs(slope * error - shift) > _BLOCKED * (1 + slope * slope)
        slope = across if is_blocked & (met_end[row] == 0) else slope
        targets[row] = y[row] + slope * shift / precisions[row]
        effective[row] = weights[row] / (1 + slope * slope)
    for row in range(size):
        places[row], values[row] = _place(x[row], shifts[row], x_sigmas[row]), curves[row]
    return out, is_doubtful


@kernel(read(1), read(1), read(1), read(1), read(1), read(1), write(2), write(1, INT), write(1))
def newton_step(
    x: Floats,
    x_sigmas: Floats,
    y: Floats,
    precisions: Floats,
    curves: Floats,
    slopes: Floats,
    state: Floats,
    rows: Ints,
    trials: Floats,
) -> int:
    """Take f and f′ at the trials of the first `rows`, and name the next. Gives how many rows are
    not yet done, which are moved to the front.

    f″ comes from the last two slopes, and a step that raises χ² is halved. A slope that is not
    finite counts as none. Most domains end at x = 0, so a step that leaves one across 0 ends there.
    """
    going = 0
    for k in range(len(curves)):
        row = rows[k]
        x_sigma, precision = x_sigmas[row], precisions[row]
        before, step = state[_SHIFT, row], state[_STEP, row]
        shift, error = before + step, (y[row] - curves[k]) * precision
        last_error = (y[row] - state[_CURVE, row]) * precision
        rise = (error - last_error) * (error + last_error) + step * (shift + before)
        rounding = _ROUNDINGS * EPSILON * abs(last_error * state[_CURVE, row] * precision)
        if step == 0 or rise <= rounding:
            slope = slopes[k] * x_sigma * precision
            slope = slope if abs(slope) < _STEEPEST else 0.0
            curvature = 1 + slope * slope
            if step != 0:
                bend = error * (slope - state[_SLOPE, row]) / step
                curvature = max(curvature - bend, _LEAST_CURVATURE * curvature)
            step = (slope * error - shift) / curvature
            state[_SHIFT, row], state[_CURVE, row], state[_SLOPE, row] = shift, curves[k], slope
        else:
            to_zero = -x[row] / x_sigma - before
            ends_at_zero = math.isnan(error) and 0 < to_zero / step < 1
            shift, step = before, to_zero if ends_at_zero else step / 2
            if math.isnan(error) and not ends_at_zero and _place(x[row], shift, x_sigma) != 0:
                state[_MET_END, row] = 1.0
        state[_STEP, row] = step
        if abs(step) > _TOLERANCE:
            rows[going], trials[going] = row, _place(x[row], shift + step, x_sigma)
            going += 1
    return going
