"""The state of a Levenberg–Marquardt iteration, and its step within a trust region and bounds.

With J the Jacobian and r the residual at the best point, the step s minimises ‖J s − r‖² subject to
‖D s‖ ≤ radius. D is diagonal, and makes the method indifferent to the parameters' units.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import inner, short_loops
from fitd.solvers.linalg.triangles import (
    add_diagonal_row,
    copy_factor,
    factor_free_columns,
    forward_substitute,
    solve_least_squares,
)

#: A step may be this many times the radius. Moré (1978) allows the same tenth.
_RADIUS_SLACK = 1.1
#: Newton's method on the damping needs two or three iterations. This is only a safeguard.
_MAX_DAMPING_ITERATIONS = 30

PROGRESS = np.dtype(
    [
        # The sum of squares at the best point.
        ("cost", np.float64),
        # How far rounding the parameters alone would move the residual there.
        ("residual_rounding", np.float64),
        # The fall in cost that a full Gauss–Newton step predicts from there.
        ("attainable_fall", np.float64),
        # The trust radius, which is zero until the start has been seen.
        ("radius", np.float64),
        # Of the step to the trial point: its λ, its ‖D s‖, and the fall in cost that it predicts.
        ("damping", np.float64),
        ("step_length", np.float64),
        ("predicted_fall", np.float64),
        ("iterations", np.int64),
        # Grows while trials make no real progress.
        ("stall_count", np.int64),
        # How many steps in a row the secant correction has seen.
        ("secant_steps", np.int64),
    ]
)


class State(NamedTuple):
    """Vectors have an entry for each parameter, and matrices one more row and column."""

    lower: Floats
    upper: Floats
    #: The point to be evaluated next, and the factor of [J | r] that the caller finds there.
    trial: Floats
    trial_factor: Floats
    best: Floats
    best_factor: Floats
    #: Jᵀr, which is half the cost's negative gradient.
    downhill: Floats
    #: The active set: parameters that take no step.
    active: Flags
    #: The factor of the other parameters' columns.
    free_factor: Floats
    #: The diagonal of D: the greatest length that each column of J has had.
    scale: Floats
    step: Floats
    #: What the secant correction has learnt, and its last `downhill` and Gauss–Newton point.
    correction: Floats
    last_downhill: Floats
    last_newton_point: Floats
    work_vector: Floats
    work_matrix: Floats
    #: One record of `PROGRESS`. A tuple's own fields could not be changed.
    progress: NDArray[Any]


@inner(allocates=True)
def new_state(size: int) -> State:
    vectors, matrices = np.zeros((10, size)), np.zeros((5, size + 1, size + 1))
    return State(
        lower=vectors[0],
        upper=vectors[1],
        trial=vectors[2],
        trial_factor=matrices[0],
        best=vectors[3],
        best_factor=matrices[1],
        downhill=vectors[4],
        active=np.zeros(size, np.bool_),
        free_factor=matrices[2],
        scale=vectors[5],
        step=vectors[6],
        correction=matrices[3],
        last_downhill=vectors[7],
        last_newton_point=vectors[8],
        work_vector=vectors[9],
        work_matrix=matrices[4],
        progress=np.zeros(1, PROGRESS),
    )


STATE = typeof(new_state(1))


@inner(inline=True)
def within_bounds(state: State, k: int, value: float) -> float:
    return min(max(value, state.lower[k]), state.upper[k])


@inner(inline=True)
def attainable_fall(state: State, factor: Floats, point: Floats) -> float:
    """What a Gauss–Newton step from this point would take off the cost. Sets the active set to the
    parameters that the gradient presses against their bounds."""
    short_loops()
    size = len(point)
    for k in range(size):
        downhill = 0.0
        for i in range(k + 1):
            downhill += factor[i, k] * factor[i, size]
        state.downhill[k] = downhill
        at_lower, at_upper = point[k] <= state.lower[k], point[k] >= state.upper[k]
        state.active[k] = (at_lower and downhill <= 0) or (at_upper and downhill >= 0)
    return factor_free_columns(factor, state.active, state.free_factor, state.work_vector)


@inner(inline=True)
def _scaled_length(scale: Floats, step: Floats) -> float:
    short_loops()
    square = 0.0
    for k in range(len(step)):
        square += (scale[k] * step[k]) ** 2
    return math.sqrt(square)


@inner(inline=True)
def _solve_damped(state: State) -> None:
    """Set the step that minimises ‖J s − r‖² + λ‖D s‖², for the least λ that keeps it within the
    radius. That λ comes from Newton's method on 1/‖D s‖ = 1/radius, which is nearly linear."""
    short_loops()
    progress, scale, step = state.progress[0], state.scale, state.step
    damped, work = state.free_factor, state.work_vector
    damping = 0.0
    for _ in range(_MAX_DAMPING_ITERATIONS):
        if damping:
            damped = state.work_matrix
            copy_factor(state.free_factor, damped)
            for k in range(len(step)):
                add_diagonal_row(damped, k, math.sqrt(damping) * scale[k], 0.0, work)
        solve_least_squares(damped, step)
        length = _scaled_length(scale, step)
        if not length > _RADIUS_SLACK * progress.radius:
            break
        for k in range(len(step)):
            work[k] = scale[k] * (scale[k] * step[k] / length)
        forward_substitute(damped, work, 0)
        slope = 0.0
        for k in range(len(step)):
            slope += work[k] ** 2
        damping += (length - progress.radius) / progress.radius / slope
    progress.damping = damping


@inner(inline=True)
def _activate_blocked(state: State) -> bool:
    """Add to the active set each parameter that is on a bound and would step over it."""
    short_loops()
    blocked = False
    for k in range(len(state.step)):
        ahead = state.upper[k] if state.step[k] > 0 else state.lower[k]
        if state.best[k] == ahead and not state.active[k]:
            state.active[k] = blocked = True
    return blocked


@inner(inline=True)
def propose(state: State) -> None:
    """Set the trial point, and the fall in cost that the linear model predicts there."""
    short_loops()
    progress, best, step, factor = state.progress[0], state.best, state.step, state.best_factor
    size = len(best)
    while True:
        _solve_damped(state)
        if not _activate_blocked(state):
            break
        factor_free_columns(factor, state.active, state.free_factor, state.work_vector)
    progress.step_length = _scaled_length(state.scale, step)
    for k in range(size):
        wanted = best[k] + step[k]
        state.trial[k] = within_bounds(state, k, wanted)
        if state.trial[k] != wanted:
            step[k] = state.trial[k] - best[k]
    # ‖r‖² − ‖r − J s‖², in a form that does not cancel.
    fall = 0.0
    for i in range(size):
        moved = 0.0
        for k in range(i, size):
            moved += factor[i, k] * step[k]
        fall += moved * (2 * factor[i, size] - moved)
    progress.predicted_fall = fall
