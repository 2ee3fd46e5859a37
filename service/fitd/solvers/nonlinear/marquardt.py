"""Levenberg–Marquardt with bounds, in the trust-region form of Moré (1978).

The method is a state machine: `advance` takes the factor of [Jacobian | residual] at the trial
point, and names the next trial. So one implementation serves a compiled loop over small fits and
a Python loop over passes through large data.
"""

import math
from collections.abc import Callable

import numpy as np

from fitd.runtime.arrays import EPSILON, Flags, Floats
from fitd.runtime.jit import BOOL, FLOAT, INT, inner, kernel, read, write
from fitd.solvers.linalg.factors import squared, triangle
from fitd.solvers.linalg.triangles import add_diagonal_row, back_substitute, reduce_columns
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

#: The Gauss–Newton step, as a share of the residual, below which a fit has converged.
TOLERANCE = 1e-11
MAX_ITERATIONS = 5_000

# The state: rows of `vectors`, matrices of `factors`, and entries of `numbers`.
TRIAL, BEST, LOWER, UPPER, _SCALE, _STEP, _HELD, _SCRATCH, _PULL, _LAST_PULL, _LAST_AIM = range(11)
FACTOR, _BEST_FACTOR, _REDUCED, _DAMPED, _CURVATURE = range(5)
COST, ITERATIONS, _RADIUS, _DAMPING, _PREDICTED, _LENGTH, _GAIN, _NOISE, _DOUBTS, _CLOSE = range(10)
_RUNNING, _CONVERGED, _LIMIT, _STALLED = (
    int(stop) for stop in (Stop.RUNNING, Stop.CONVERGED, Stop.ITERATION_LIMIT, Stop.STALLED)
)


@inner(allocates=True)
def new_state(size: int) -> tuple[Floats, Floats, Floats]:
    return np.zeros((11, size)), np.zeros((5, size + 1, size + 1)), np.zeros(10)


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
        vectors[_PULL, k] = pull
        at_lower, at_upper = point[k] <= vectors[LOWER, k], point[k] >= vectors[UPPER, k]
        held[k] = (at_lower and pull <= 0) or (at_upper and pull >= 0)
    return reduce_columns(factor, held, factors[_REDUCED], factors[_DAMPED])


@inner()
def _damped_step(vectors: Floats, factors: Floats, numbers: Floats) -> None:
    """The best step within the radius, by Newton's method on the damping."""
    scale, step, scratch, damped = (
        vectors[_SCALE],
        vectors[_STEP],
        vectors[_SCRATCH],
        factors[_DAMPED],
    )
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
def _learn_curvature(vectors: Floats, learnt: Floats) -> None:
    """Were the problem linear, every Gauss–Newton step would aim at the same point. How far that
    point moved shows what the inverse Hessian lacks, and a symmetric rank-one update adds it."""
    miss, change, size = vectors[_SCRATCH], vectors[_LAST_PULL], vectors.shape[1]
    for k in range(size):
        change[k] -= vectors[_PULL, k]
    overlap = 0.0
    for k in range(size):
        miss[k] = vectors[TRIAL, k] - vectors[_LAST_AIM, k]
        for j in range(size):
            miss[k] -= learnt[k, j] * change[j]
        overlap += miss[k] * change[k]
    for k in range(size if overlap else 0):
        for j in range(size):
            learnt[k, j] += miss[k] * (miss[j] / overlap)


@inner()
def _accelerate(vectors: Floats, factors: Floats, numbers: Floats, accepted: bool) -> None:
    """Near a minimum, plain steps ignore the residuals' own curvature, and so gain a digit each at
    best. This corrects the trial for it. `_CLOSE` counts the steps that it has learnt from."""
    trial, pull, held, learnt = vectors[TRIAL], vectors[_PULL], vectors[_HELD], factors[_CURVATURE]
    size = len(trial)
    close = accepted and numbers[_DAMPING] == 0 and numbers[_GAIN] < 1e-3 * numbers[COST]
    for k in range(size):
        close = close and (held[k] > 0 or vectors[LOWER, k] < trial[k] < vectors[UPPER, k])
        pull[k] = 0.0 if held[k] else pull[k]
    numbers[_CLOSE] = numbers[_CLOSE] + 1 if close else 0
    if numbers[_CLOSE] > 1:
        _learn_curvature(vectors, learnt)
    extra, predicted = vectors[_SCRATCH], numbers[_PREDICTED]
    for k in range(size if close else 0):
        vectors[_LAST_AIM, k], vectors[_LAST_PULL, k], extra[k] = trial[k], pull[k], 0.0
        for j in range(size):
            learnt[k, j] = learnt[k, j] if numbers[_CLOSE] > 1 else 0.0
            extra[k] += 0.0 if held[k] else learnt[k, j] * pull[j]
        predicted += extra[k] * pull[k]
    if not (close and 0.2 < predicted / numbers[_PREDICTED] < 20):
        numbers[_CLOSE] = 0
        return
    numbers[_PREDICTED] = predicted
    for k in range(size):
        trial[k] = min(max(trial[k] + extra[k], vectors[LOWER, k]), vectors[UPPER, k])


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
        doubts = numbers[_DOUBTS] + (0 if nearer else 4)
    else:
        ratio = fall / numbers[_PREDICTED] if numbers[_PREDICTED] > 0 else 0.0
        # A fit that is running off to infinity promises much and gains next to nothing.
        creeping = abs(fall) < 1e-9 * gain + blur or 0 < fall < 1e-9 * cost < 1e-4 * gain
        doubts = numbers[_DOUBTS] + 1 if creeping else 0
    if numbers[_CLOSE] > 1 and not ratio > 1e-4:
        return False  # The correction may be to blame, so the plain step gets its turn.
    numbers[_DOUBTS] = doubts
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
    initial_radius: float,
    tolerance: float,
    max_iterations: int,
) -> int:
    """Judge the trial whose factor is `factors[FACTOR]`, and name the next. Gives a `Stop`.

    Before the first call, `numbers` is all zeros. The first step may move the fit by
    `initial_radius` times the residual. `undamped` marks parameters that the caller solves for at
    every trial.
    """
    cost = _cost(factors[FACTOR], vectors[TRIAL])
    accepted = first = numbers[_RADIUS] == 0
    if first:
        for k in range(len(undamped)):
            vectors[_SCALE, k], vectors[BEST, k] = 0.0, vectors[TRIAL, k]
        numbers[COST], numbers[_RADIUS] = cost, initial_radius * math.sqrt(cost) + 1e-300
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
    _accelerate(vectors, factors, numbers, accepted)
    return _RUNNING


def solve_by_passes(
    linearise: Callable[[Floats], Floats],
    start: Floats,
    lower: Floats,
    upper: Floats,
    control: Control,
    initial_radius: float = 100.0,
) -> Solution:
    """Minimise a sum of squares, where `linearise(params)` gives the factor there."""
    size = len(start)
    vectors, factors, numbers = new_state(size)
    vectors[TRIAL], vectors[LOWER], vectors[UPPER] = start, lower, upper
    settings = control.tolerance_or(TOLERANCE), control.iterations_or(MAX_ITERATIONS)
    stop, history = Stop.RUNNING, list[float]()
    while not stop:
        factors[FACTOR] = linearise(vectors[TRIAL].copy())
        stop = Stop(
            advance(vectors, factors, numbers, np.zeros(size, bool), initial_radius, *settings)
        )
        history.append(numbers[COST])
        if not stop and control.deadline.expired():
            stop = Stop.TIME_LIMIT
    return Solution(vectors[BEST], stop, int(numbers[ITERATIONS]), history[1:])


def solve_marquardt(problem: LeastSquares, start: Floats, control: Control) -> Solution:
    """The method on a linear problem, whose Jacobian never changes."""
    factor = squared(triangle(problem.linearise(np.zeros(len(start)))))
    linearise = problem._replace(design=factor[:, :-1], target=factor[:, -1]).linearise
    return solve_by_passes(linearise, start, problem.lower, problem.upper, control, 1.0)
