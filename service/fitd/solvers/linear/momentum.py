"""Gradient descent on a sum of squares that needs no learning rate.

Steps are taken in columns of unit length, at the rate 1 / (largest curvature), with Nesterov's
momentum. The momentum is restarted when it stops helping (O'Donoghue and Candès, 2015).

As with Levenberg–Marquardt, the steps are a state machine. A compiled loop drives it on a linear
problem, and a Python loop where the Jacobian changes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from fitd.runtime.arrays import Floats, finite
from fitd.runtime.jit import BOOL, check_shapes, inner, kernel, read, write
from fitd.solvers.history import History
from fitd.solvers.linear.descent import SCALED_TOLERANCE, Linearise, column_lengths
from fitd.solvers.solution import Control, Solution, Stop

_MAX_ITERATIONS = 200_000
#: The relative error of a computed sum of squares: some tens of ε.
_SUM_ROUNDING = 1e-14
#: A Jacobian that changes is measured again after this many steps, since that costs many of them.
_STEPS_A_MEASURE = 64
#: The compiled loop comes back to look at the deadline after reading this many values, or after
#: this many steps.
_BOUT_VALUES, _BOUT_STEPS = 10**7, 10_000

_PROGRESS = np.dtype(
    [
        ("lowest_cost", np.float64),
        ("target_length", np.float64),
        # The length of a step, at a rate of 1, below which the descent has converged.
        ("tolerance", np.float64),
        # 1 / (largest curvature), and the share of it that has proved safe.
        ("rate", np.float64),
        ("caution", np.float64),
        # Steps since the momentum was restarted.
        ("streak", np.int64),
    ]
)


class _State(NamedTuple):
    lower: Floats
    upper: Floats
    #: The point to be evaluated next.
    trial: Floats
    #: The best point, and Jᵀr there.
    best: Floats
    downhill: Floats
    #: Where the last step landed, before the momentum was added.
    landed: Floats
    column_lengths: Floats
    #: One record of `_PROGRESS`.
    progress: NDArray[Any]


def _new_state(start: Floats, bounds: Floats, target_length: float, tolerance: float) -> _State:
    progress = np.array([(math.inf, target_length, tolerance, 0.0, 1.0, 0)], _PROGRESS)
    lower, upper = bounds
    vectors = np.array([lower, upper, start, start, 0 * start, start, np.ones(len(start))], float)
    return _State._make([*vectors, progress])


_STATE = typeof(_new_state(np.zeros(1), np.zeros((2, 1)), 0.0, 0.0))


def _measure(state: _State, design: Floats) -> None:
    state.column_lengths[:] = column_lengths(design)
    unit = design / state.column_lengths
    state.progress["rate"] = 1 / max(1.0, np.linalg.eigvalsh(finite(unit.T @ unit))[-1])


@inner(reorder=True)
def _judge_trial(state: _State, design: Floats, residual: Floats, is_finite: bool) -> bool:
    """Accept the trial unless the cost rose. If it did so even without momentum, halve the rate."""
    progress, cost = state.progress[0], 0.0
    for value in residual:
        cost += value * value
    lowest = progress.lowest_cost
    rounding = _SUM_ROUNDING * (lowest + progress.target_length * math.sqrt(lowest))
    if not (is_finite and cost <= lowest + rounding):
        if progress.streak <= 1:
            progress.caution /= 2
        progress.streak = 0
        return False
    progress.lowest_cost = cost
    for k in range(len(state.best)):
        state.best[k], state.downhill[k] = state.trial[k], 0.0
    for i in range(len(residual)):
        for k in range(len(state.best)):
            state.downhill[k] += residual[i] * design[i, k]
    return True


@inner()
def _propose(state: _State) -> bool:
    """Step from the best point, and add the momentum. Gives whether the descent has converged."""
    progress, trial, lengths = state.progress[0], state.trial, state.column_lengths
    square = agreement = 0.0
    for k in range(len(trial)):
        step = progress.caution * progress.rate / lengths[k] ** 2 * state.downhill[k]
        trial[k] = min(max(state.best[k] + step, state.lower[k]), state.upper[k])
        square += ((trial[k] - state.best[k]) * lengths[k]) ** 2
        agreement += state.downhill[k] * (trial[k] - state.landed[k])
    if agreement < 0:
        progress.streak = 0
    momentum = progress.streak / (progress.streak + 3)  # Nesterov's schedule.
    for k in range(len(trial)):
        ahead = trial[k] + momentum * (trial[k] - state.landed[k])
        state.landed[k] = trial[k]
        trial[k] = min(max(ahead, state.lower[k]), state.upper[k])
    progress.streak += 1
    return not math.sqrt(square) > progress.tolerance * progress.rate


@kernel(_STATE, read(2), read(1), BOOL)
def _judge_kernel(state: _State, design: Floats, residual: Floats, is_finite: bool) -> bool:
    check_shapes(design.shape == (len(residual), len(state.trial)))
    return _judge_trial(state, design, residual, is_finite)


@kernel(_STATE)
def _propose_kernel(state: _State) -> bool:
    return _propose(state)


@kernel(_STATE, read(2), read(1), write(1), reorder=True)
def _descend(state: _State, design: Floats, target: Floats, costs: Floats) -> tuple[int, bool]:
    """Take a step for each of the `costs`. Gives their number, and whether they converged."""
    check_shapes(design.shape == (len(target), len(state.trial)))
    residual, trial = np.empty(len(target)), state.trial
    for step in range(len(costs)):
        for i in range(len(target)):
            fitted = 0.0
            for k in range(len(trial)):
                fitted += design[i, k] * trial[k]
            residual[i] = target[i] - fitted
        _judge_trial(state, design, residual, True)
        costs[step] = state.progress[0].lowest_cost
        if _propose(state):
            return step + 1, True
    return len(costs), False


def descend_linear(
    design: Floats, target: Floats, start: Floats, bounds: Floats, size: float, control: Control
) -> Solution:
    """Minimise ‖design @ params − target‖² within the bounds, [lower, upper]. The tolerance is
    relative to `size`, the length of the target."""
    state = _new_state(start, bounds, size, control.tolerance_or(SCALED_TOLERANCE) * size)
    _measure(state, design)
    design, target = np.ascontiguousarray(design), np.ascontiguousarray(target)
    bout = min(1 + _BOUT_VALUES // design.size, _BOUT_STEPS)
    iterations, history = 0, History(control.keep_history)
    while not (stop := control.interruption(iterations, _MAX_ITERATIONS)):
        costs = np.empty(min(bout, control.iterations_or(_MAX_ITERATIONS) - iterations))
        done, converged = _descend(state, design, target, costs)
        iterations += done
        history.extend(costs[:done])
        if converged:
            stop = Stop.CONVERGED
            break
    return Solution(state.best, stop, iterations, history.values)


def descend_by_passes(
    linearise: Linearise, start: Floats, bounds: Floats, size: float, control: Control
) -> Solution:
    """The same where the Jacobian changes."""
    state = _new_state(start, bounds, size, control.tolerance_or(SCALED_TOLERANCE) * size)
    progress, iterations, history = state.progress[0], 0, History(control.keep_history)
    while not (stop := control.interruption(iterations, _MAX_ITERATIONS)):
        design, residual = map(np.ascontiguousarray, linearise(state.trial.copy()))
        accepted = _judge_kernel(state, design, residual, bool(np.isfinite(design).all()))
        if accepted and progress["streak"] % _STEPS_A_MEASURE == 0:
            _measure(state, design)
        iterations += 1
        history.extend([progress["lowest_cost"]])
        if _propose_kernel(state):
            stop = Stop.CONVERGED
            break
    return Solution(state.best, stop, iterations, history.values)
