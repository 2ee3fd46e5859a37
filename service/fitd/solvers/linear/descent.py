"""Gradient descent on a sum of squares: the textbook rule, and mini-batches.

The gradient over all the rows comes from their factor, so a step costs params², not rows · params.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitd.runtime.arrays import Floats, Ints, finite
from fitd.runtime.jit import FLOAT, INT, inner, kernel, read, write
from fitd.solvers.history import History
from fitd.solvers.solution import Control, Solution, Stop

#: A factor's Jacobian and residual at some parameters.
Linearise = Callable[[Floats], tuple[Floats, Floats]]

TEXTBOOK_ITERATIONS = 100_000
TEXTBOOK_TOLERANCE = 1e-9
#: Without a learning rate, steps end at this share of the target's length: some tens of ε.
SCALED_TOLERANCE = 1e-14
#: Mini-batch steps end at this many times that, since each sums many roundings.
_BATCH_ROUNDING = 100
#: They take this share of the largest stable rate, since their correction adds variance, and
#: renew that correction after about so many updates.
_SAFE_SHARE, _UPDATES_A_CORRECTION = 0.25, 500
#: They may make this many updates, or this many passes over the rows if that is more.
_MAX_UPDATES, _MAX_PASSES = 1_000_000, 200
#: The compiled loop comes back to look at the deadline after reading about this many values.
_BOUT_VALUES = 200_000
#: The rows of `_update`'s vectors.
_LOWER, _UPPER, _GRADIENT_OFFSET = range(3)


class Batches(NamedTuple):
    """Rows of [design | target]. Each update takes `size` of `data`, and its share of `rest`."""

    data: Floats
    rest: Floats
    size: int
    #: A factor of all the rows together.
    factor: Floats

    @classmethod
    def whole(cls, factor: Floats) -> "Batches":
        return cls(factor, factor[:0], len(factor), factor)

    def order(self, updates: int, random: np.random.Generator) -> Ints:
        """Row numbers for whole passes, each in a new order, that give about so many updates."""
        rows = len(self.data)
        passes = np.tile(np.arange(rows), (-(-updates * self.size // rows), 1))
        return passes if self.size >= rows else random.permuted(passes, axis=1)


@inner(reorder=True)
def _add_gradient(row: Floats, params: Floats, weight: float, gradient: Floats) -> float:
    """Add this multiple of one row's gradient. Gives the row's squared residual."""
    error = -row[len(params)]
    for k in range(len(params)):
        error += row[k] * params[k]
    for k in range(len(params)):
        gradient[k] += weight * error * row[k]
    return error * error


@kernel(
    read(2), read(2), INT, read(2), read(2, INT), read(2), FLOAT, FLOAT, INT, write(1), write(1)
)
def _update(
    data: Floats,
    rest: Floats,
    size: int,
    factor: Floats,
    order: Ints,
    vectors: Floats,
    rate: float,
    tolerance: float,
    most: int,
    params: Floats,
    history: Floats,
) -> tuple[int, bool]:
    """Make up to `most` updates. `vectors` are the bounds, and a constant part of the gradient.

    Gives their number, and whether the last was shorter than the tolerance.
    """
    gradient, done = np.empty(len(params)), 0
    for rows in order:
        for first in range(0, len(rows), size):
            batch = rows[first : first + size]
            share, length = len(batch) / len(rows), 0.0
            for k in range(len(params)):
                gradient[k] = share * vectors[_GRADIENT_OFFSET, k]
            for row in batch:
                _add_gradient(data[row], params, 1.0, gradient)
            for row in range(len(rest)):
                _add_gradient(rest[row], params, share, gradient)
            for k in range(len(params)):
                moved = params[k] - rate * gradient[k]
                moved = min(max(moved, vectors[_LOWER, k]), vectors[_UPPER, k])
                length += (moved - params[k]) ** 2
                params[k] = moved
            if done < len(history):
                history[done] = 0.0
                for row in range(len(factor)):
                    history[done] += _add_gradient(factor[row], params, 0.0, gradient)
            done += 1
            if done == most or not tolerance <= math.sqrt(length) < math.inf:
                return done, math.sqrt(length) < tolerance
    return done, False


def largest_stable_rate(batches: Batches) -> float:
    """2 / curvature. For mini-batches it is a bound, from the rows that curve most."""
    curvature = float(np.linalg.norm(finite(batches.factor[:, :-1]), 2)) ** 2
    if batches.size < len(batches.data):
        squares = np.sort((batches.data[:, :-1] ** 2).sum(axis=1))[-batches.size :].sum()
        share = batches.size / len(batches.data)
        curvature = min(curvature, squares + share * (batches.rest[:, :-1] ** 2).sum())
    return 2 / curvature if curvature else math.inf


def descend_textbook(
    batches: Batches, start: Floats, bounds: Floats, rate: float, seed: int, control: Control
) -> Solution:
    """θ ← θ − rate · designᵀ(design θ − target), until an update is shorter than the tolerance."""
    params, vectors = start.copy(), np.vstack([bounds, np.zeros(len(start))])
    random, history = np.random.default_rng(seed), History(control.keep_history)
    tolerance, iterations = control.tolerance_or(TEXTBOOK_TOLERANCE), 0
    while not (stop := control.interruption(iterations, TEXTBOOK_ITERATIONS)):
        most = control.iterations_or(TEXTBOOK_ITERATIONS) - iterations
        order = batches.order(min(most, 1 + _BOUT_VALUES // (batches.size * len(start))), random)
        values = history.room(min(most, order.size))
        done, short = _update(*batches, order, vectors, rate, tolerance, most, params, values)
        iterations += done
        history.extend(values[:done])
        if short or not np.isfinite(params @ params):
            stop = Stop.CONVERGED if short else Stop.STALLED
            break
    return Solution(params, stop, iterations, history.values)


def descend_textbook_by_passes(
    linearise: Linearise, start: Floats, bounds: Floats, rate: float, control: Control
) -> Solution:
    """The textbook rule where the Jacobian changes. A start or a step may be non-finite."""
    params, (design, residual) = start, linearise(start)
    iterations, history = 0, History(control.keep_history)
    while not (stop := control.interruption(iterations, TEXTBOOK_ITERATIONS)):
        before, params = params, (params + rate * residual.dot(design)).clip(*bounds)
        design, residual = linearise(params)
        iterations, cost = iterations + 1, float(residual.dot(residual))
        history.extend([cost])
        short = math.hypot(*(params - before)) < control.tolerance_or(TEXTBOOK_TOLERANCE)
        if short or not math.isfinite(cost):
            stop = Stop.CONVERGED if short else Stop.STALLED
            break
    return Solution(params, stop, iterations, history.values)


def column_lengths(design: Floats) -> Floats:
    lengths = np.linalg.norm(design, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def descend_scaled_batches(
    batches: Batches, start: Floats, bounds: Floats, size: float, seed: int, control: Control
) -> Solution:
    """Mini-batch steps in columns of unit length. Each batch's gradient is corrected by what it
    was at a recent point (SVRG: Johnson and Zhang, 2013), so the noise dies away."""
    lengths = column_lengths(batches.factor[:, :-1])
    design, target = batches.factor[:, :-1] / lengths, batches.factor[:, -1]
    # With no targets, rows give the change in their gradient since the recent point.
    scale = np.append(1 / lengths, 0.0)
    changes = Batches(batches.data * scale, batches.rest * scale, batches.size, batches.factor)
    rate = _SAFE_SHARE * largest_stable_rate(changes._replace(factor=batches.factor * scale))
    params, bounds = start * lengths, bounds * lengths
    random, history = np.random.default_rng(seed), History(control.keep_history)
    tolerance = _BATCH_ROUNDING * control.tolerance_or(SCALED_TOLERANCE) * size
    iterations, limit = 0, max(_MAX_UPDATES, _MAX_PASSES * len(batches.data) // batches.size)
    while not (stop := control.interruption(iterations, limit)):
        residual = target - design @ params
        gradient = -residual @ design
        steepest = np.abs(np.clip(params - gradient, *bounds) - params).max()
        if iterations and steepest <= tolerance:
            stop = Stop.CONVERGED
            break
        most = control.iterations_or(limit) - iterations
        order = batches.order(_UPDATES_A_CORRECTION, random)
        step, values = np.zeros(len(start)), history.room(min(most, order.size))
        rows = changes._replace(factor=np.column_stack([design, residual]))
        vectors = np.vstack([bounds - params, gradient])
        done, _ = _update(*rows, order, vectors, rate, 0.0, most, step, values)
        params, iterations = params + step, iterations + done
        history.extend(values[:done])
    return Solution(params / lengths, stop, iterations, history.values)
