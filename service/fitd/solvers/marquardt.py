"""Levenberg–Marquardt with bounds, in the trust-region form of Moré (1978).

The method is a state machine: `advance` takes the factor of [Jacobian | residual] at the trial
point, and names the next trial. So one implementation serves a compiled loop over small fits and
a Python loop over passes through large data.
"""

import math
from collections.abc import Callable

import numpy as np

from fitd.arrays import EPSILON, Flags, Floats
from fitd.solvers.compiled import BOOL, FLOAT, INT, inner, kernel, read, write
from fitd.solvers.factors import squared, triangle
from fitd.solvers.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

#: The Gauss–Newton step, as a share of the residual, below which a fit has converged.
TOLERANCE = 1e-11
MAX_ITERATIONS = 5_000

# The state: rows of `vectors`, matrices of `factors`, and entries of `numbers`.
TRIAL, BEST, LOWER, UPPER, _SCALE, _STEP, _HELD, _SCRATCH = range(8)
FACTOR, _BEST_FACTOR, _REDUCED, _DAMPED = range(4)
COST, ITERATIONS, _RADIUS, _DAMPING, _PREDICTED, _LENGTH, _GAIN, _NOISE, _DOUBTS = range(9)
_RUNNING, _CONVERGED, _LIMIT, _STALLED = (
    int(stop) for stop in (Stop.RUNNING, Stop.CONVERGED, Stop.ITERATION_LIMIT, Stop.STALLED)
)


@inner(allocates=True)
def new_state(size: int) -> tuple[Floats, Floats, Floats]:
    return np.zeros((8, size)), np.zeros((4, size + 1, size + 1)), np.zeros(9)


@inner(reorder=True)
def reduce_columns(factor: Floats, held: Floats, out: Floats, work: Floats) -> float:
    """The factor of the columns that are not held, by Gram–Schmidt. A column that depends on
    earlier ones is held too. Gives the part of the residual's square that the rest can remove."""
    size = len(held)
    for j in range(size + 1):
        for i in range(size + 1):
            work[j, i], out[j, i] = factor[i, j], 0.0
    gain = 0.0
    for k in range(size):
        whole = left = 0.0
        for i in range(k + 1):
            whole += factor[i, k] ** 2
            left += work[k, i] ** 2
        if held[k] or not left > 1e-27 * whole:
            held[k], out[k, k] = 1.0, 1.0
            for i in range(k):
                out[i, k] = 0.0
            continue
        out[k, k] = math.sqrt(left)
        for j in range(k + 1, size + 1):
            overlap = 0.0
            for i in range(k + 1):
                overlap += work[k, i] * work[j, i]
            out[k, j] = overlap / out[k, k]
            overlap /= left
            for i in range(k + 1):
                work[j, i] -= overlap * work[k, i]
        gain += out[k, size] ** 2
    return gain


@inner()
def add_diagonal_row(factor: Floats, k: int, value: float, target: float, row: Floats) -> None:
    """Rotate into the factor a row that has `value` in column k, and `target` in the last."""
    size = len(row)
    for j in range(k, size):
        row[j] = 0.0
    row[k] = value
    for i in range(k, size):
        if row[i] != 0:
            length = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
            cosine, sine = factor[i, i] / length, row[i] / length
            for j in range(i, size):
                upper = factor[i, j]
                factor[i, j], row[j] = (
                    cosine * upper + sine * row[j],
                    cosine * row[j] - sine * upper,
                )
            upper = factor[i, size]
            factor[i, size], target = cosine * upper + sine * target, cosine * target - sine * upper
    factor[size, size] = math.sqrt(factor[size, size] ** 2 + target**2)


@inner()
def back_substitute(factor: Floats, out: Floats) -> None:
    size = len(out)
    for k in range(size - 1, -1, -1):
        rest = factor[k, size]
        for j in range(k + 1, size):
            rest -= factor[k, j] * out[j]
        out[k] = rest / factor[k, k]


@inner()
def _copy(source: Floats, to: Floats) -> None:
    for i in range(len(source)):
        for j in range(len(source)):
            to[i, j] = source[i, j]


@inner()
def _gain(factor: Floats, point: Floats, vectors: Floats, factors: Floats) -> float:
    """What a Gauss–Newton step would remove, holding parameters that press on their bounds."""
    size, held = len(point), vectors[_HELD]
    for k in range(size):
        pull = 0.0
        for i in range(k + 1):
            pull += factor[i, k] * factor[i, size]
        at_lower, at_upper = point[k] <= vectors[LOWER, k], point[k] >= vectors[UPPER, k]
        held[k] = (at_lower and pull <= 0) or (at_upper and pull >= 0)
    return reduce_columns(factor, held, factors[_REDUCED], factors[_DAMPED])


@inner()
def _damped_step(vectors: Floats, factors: Floats, numbers: Floats) -> None:
    """The best step within the radius, by Newton's method on the damping."""
    scale, step, scratch, damped = vectors[_SCALE], vectors[_STEP], vectors[_SCRATCH], factors[3]
    size, radius, damping = len(step), numbers[_RADIUS], 0.0
    for _ in range(30):
        _copy(factors[_REDUCED], damped)
        for k in range(size if damping else 0):
            add_diagonal_row(damped, k, math.sqrt(damping) * scale[k], 0.0, scratch)
        back_substitute(damped, step)
        length = 0.0
        for k in range(size):
            length += (scale[k] * step[k]) ** 2
        length = math.sqrt(length)
        if not length > 1.1 * radius:
            break
        slope = 0.0
        for k in range(size):
            rest = scale[k] * (scale[k] * step[k] / length)
            for i in range(k):
                rest -= damped[i, k] * scratch[i]
            scratch[k] = rest / damped[k, k]
            slope += scratch[k] ** 2
        damping += (length - radius) / radius / slope
    numbers[_DAMPING] = damping


@inner()
def _propose(vectors: Floats, factors: Floats, numbers: Floats) -> None:
    """Set the trial point, and the fall in cost that the linear model predicts there."""
    best, step, held = vectors[BEST], vectors[_STEP], vectors[_HELD]
    factor, size, blocked = factors[_BEST_FACTOR], len(best), True
    while blocked:
        _damped_step(vectors, factors, numbers)
        blocked = False
        for k in range(size):
            wall = vectors[UPPER, k] if step[k] > 0 else vectors[LOWER, k]
            if best[k] == wall and not held[k]:
                held[k], blocked = 1.0, True
        if blocked:
            reduce_columns(factor, held, factors[_REDUCED], factors[_DAMPED])
    length = predicted = 0.0
    for k in range(size):
        length += (vectors[_SCALE, k] * step[k]) ** 2
        wanted = best[k] + step[k]
        vectors[TRIAL, k] = min(max(wanted, vectors[LOWER, k]), vectors[UPPER, k])
        if vectors[TRIAL, k] != wanted:
            step[k] = vectors[TRIAL, k] - best[k]
    for i in range(size):
        moved = 0.0
        for k in range(i, size):
            moved += factor[i, k] * step[k]
        predicted += moved * (2 * factor[i, size] - moved)
    numbers[_LENGTH], numbers[_PREDICTED] = math.sqrt(length), predicted


@inner()
def _accept(
    vectors: Floats, factors: Floats, numbers: Floats, cost: float, undamped: Flags
) -> None:
    factor, magnitude = factors[FACTOR], math.sqrt(cost)
    _copy(factor, factors[_BEST_FACTOR])
    for k in range(len(undamped)):
        length = 0.0
        for i in range(k + 1):
            length += factor[i, k] ** 2
        length = math.sqrt(length)
        vectors[BEST, k] = vectors[TRIAL, k]
        vectors[_SCALE, k] = 0.0 if undamped[k] else max(vectors[_SCALE, k], length)
        magnitude += length * abs(vectors[BEST, k])
    # How far rounding the parameters alone would move the residual.
    numbers[COST], numbers[_NOISE] = cost, EPSILON * magnitude


@inner()
def _blur(numbers: Floats) -> float:
    """How much of the cost is rounding."""
    return 4 * numbers[_NOISE] * math.sqrt(numbers[COST]) + 1e-14 * numbers[COST]


@inner()
def _cost(factor: Floats, point: Floats) -> float:
    """The sum of squares, or infinity if anything at this point is not finite."""
    size, cost, everything = len(point), 0.0, 0.0
    for k in range(size):
        everything += 0 * point[k]
    for i in range(size + 1):
        cost += factor[i, size] ** 2
        for j in range(i, size):
            everything += factor[i, j] ** 2
    return cost if math.isfinite(cost + everything) else math.inf


@inner()
def _judge(vectors: Floats, factors: Floats, numbers: Floats, cost: float) -> bool:
    """Whether to accept a trial of this cost. Adjusts the radius, and counts reasons to give up."""
    fall, gain, blur = numbers[COST] - cost, numbers[_GAIN], _blur(numbers)
    if gain <= blur:
        # Costs can no longer be told apart, but steps that keep shrinking still gain digits.
        nearer = fall >= -blur and _gain(factors[FACTOR], vectors[TRIAL], vectors, factors) < gain
        ratio = 0.5 if nearer else 0.0
        numbers[_DOUBTS] += 0 if nearer else 4
    else:
        ratio = fall / numbers[_PREDICTED] if numbers[_PREDICTED] > 0 else 0.0
        # A fit that is running off to infinity promises much and gains next to nothing.
        creeping = abs(fall) < 1e-9 * gain + blur or 0 < fall < 1e-9 * cost < 1e-4 * gain
        numbers[_DOUBTS] = numbers[_DOUBTS] + 1 if creeping else 0
    if not ratio > 0.25:
        shrink = 0.5 if cost < 2 * numbers[COST] else 0.2
        numbers[_RADIUS] = shrink * min(numbers[_RADIUS], numbers[_LENGTH]) + 1e-300
    elif ratio > 0.75:
        numbers[_RADIUS] = max(numbers[_RADIUS], 2.5 * numbers[_LENGTH])
    return ratio > 1e-4


@kernel(write(2), write(3), write(1), read(1, BOOL), FLOAT, FLOAT, INT)
def advance(
    vectors: Floats,
    factors: Floats,
    numbers: Floats,
    undamped: Flags,
    boldness: float,
    tolerance: float,
    max_iterations: int,
) -> int:
    """Judge the trial whose factor is `factors[FACTOR]`, and name the next. Gives a `Stop`.

    Before the first call, `numbers` is all zeros. The first step may move the fit by `boldness`
    times the residual. `undamped` marks parameters that the caller solves for at every trial.
    """
    cost = _cost(factors[FACTOR], vectors[TRIAL])
    accepted = first = numbers[_RADIUS] == 0
    if first:
        for k in range(len(undamped)):
            vectors[_SCALE, k], vectors[BEST, k] = 0.0, vectors[TRIAL, k]
        numbers[COST], numbers[_RADIUS] = cost, boldness * math.sqrt(cost) + 1e-300
        if cost == math.inf:
            return _STALLED
    else:
        numbers[ITERATIONS] += 1
        accepted = _judge(vectors, factors, numbers, cost)
    if accepted:
        _accept(vectors, factors, numbers, cost, undamped)

    cost, blur = numbers[COST], _blur(numbers)
    gain = numbers[_GAIN] = _gain(factors[_BEST_FACTOR], vectors[BEST], vectors, factors)
    if gain <= tolerance**2 * cost + (0.25 * numbers[_NOISE]) ** 2 and not first:
        return _CONVERGED
    if numbers[_DOUBTS] >= 8:
        return _CONVERGED if gain <= 1e-8 * cost + 4 * blur else _STALLED
    if numbers[ITERATIONS] >= max_iterations:
        return _LIMIT
    _propose(vectors, factors, numbers)
    for _ in range(20 if accepted else 0):
        # Along a narrow valley, a short step would gain less than can be measured.
        if numbers[_DAMPING] == 0 or numbers[_PREDICTED] > min(gain / 2, 100 * blur):
            break
        numbers[_RADIUS] *= 10
        _propose(vectors, factors, numbers)
    return _RUNNING


def solve_by_passes(
    linearise: Callable[[Floats], Floats],
    start: Floats,
    lower: Floats,
    upper: Floats,
    control: Control,
    boldness: float = 100.0,
) -> Solution:
    """Minimise a sum of squares, where `linearise(params)` gives the factor there."""
    size = len(start)
    vectors, factors, numbers = new_state.py_func(size)  # type: ignore[attr-defined]
    vectors[TRIAL], vectors[LOWER], vectors[UPPER] = start, lower, upper
    settings = control.tolerance_or(TOLERANCE), control.iterations_or(MAX_ITERATIONS)
    stop, history = Stop.RUNNING, list[float]()
    while not stop:
        factors[FACTOR] = linearise(vectors[TRIAL].copy())
        stop = Stop(advance(vectors, factors, numbers, np.zeros(size, bool), boldness, *settings))
        history.append(numbers[COST])
        if not stop and control.deadline.expired():
            stop = Stop.TIME_LIMIT
    return Solution(vectors[BEST], stop, int(numbers[ITERATIONS]), history[1:])


def solve_marquardt(problem: LeastSquares, start: Floats, control: Control) -> Solution:
    """The method on a linear problem, whose Jacobian never changes."""
    factor = squared(triangle(problem.linearise(np.zeros(len(start)))))
    linearise = problem._replace(design=factor[:, :-1], target=factor[:, -1]).linearise
    return solve_by_passes(linearise, start, problem.lower, problem.upper, control, 1.0)
