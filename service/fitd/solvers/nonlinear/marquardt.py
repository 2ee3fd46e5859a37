"""Levenberg–Marquardt with bounds, in the trust-region form of Moré (1978).

It minimises a sum of squares, the cost. Each iteration tries the Gauss–Newton step, damped to stay
within a trust radius. The ratio of the actual fall in cost to the predicted one decides whether the
trial is accepted, and whether the radius grows or shrinks.

The method is a state machine: `advance` takes the factor of [Jacobian | residual] at the trial
point, and names the next trial. So one implementation serves a compiled loop over small fits and
a Python loop over passes through large data.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fitd.runtime.arrays import EPSILON, TINY, Flags, Floats
from fitd.runtime.jit import BOOL, FLOAT, INT, inner, kernel, read, short_loops
from fitd.solvers.linalg.factors import squared, triangle
from fitd.solvers.linalg.triangles import copy_factor
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.nonlinear.secant import correct_trial, is_corrected
from fitd.solvers.nonlinear.trust_region import STATE, State, attainable_fall, new_state, propose
from fitd.solvers.solution import Control, Solution, Stop

#: The Gauss–Newton step, as a share of the residual, below which a fit has converged.
TOLERANCE = 1e-11
MAX_ITERATIONS = 5_000
#: An initial radius for a start near the minimum: the first step may be a full Gauss–Newton one.
WIDE_RADIUS = 100.0

#: A trial is accepted above the first ratio. The radius shrinks below the second, and grows above
#: the third. These are Moré's values.
_ACCEPTABLE_RATIO, _POOR_RATIO, _GOOD_RATIO = 1e-4, 0.25, 0.75
#: The next radius over the last step's length: after a good step, a poor one, and one that at
#: least doubled the cost.
_GROW, _SHRINK, _SHRINK_HARD = 2.5, 0.5, 0.2

#: The relative error of a computed sum of squares: some tens of ε.
_SUM_ROUNDING = 1e-14
#: Converged whatever the tolerance, once a step would move the residual by less than this share of
#: its own rounding error.
_BELOW_ROUNDING = 0.25

#: The stall count at which the method stops. A step that creeps adds 1 to it. A failure at the
#: rounding floor adds more, so that two of those are enough.
_MAX_STALL_COUNT, _FAILURE_AT_FLOOR = 8, 4
#: A fit that runs off to infinity promises much and gains next to nothing. A step creeps if it
#: gains less than the first share of the attainable fall; or of the cost, while over the second
#: share of the cost is attainable.
_CREEPING, _WORTH_ATTAINING = 1e-9, 1e-5
#: A stall counts as convergence if less than this share of the cost was still attainable.
_NEARLY_CONVERGED = 1e-8

#: A predicted fall can be checked if it is this many times the rounding floor. Until it is, the
#: radius is widened by the factor, at most so many times.
_MEASURABLE, _WIDEN, _MAX_WIDENINGS = 100, 10, 20


class Settings(NamedTuple):
    #: The first step may move the fit by this many times the residual.
    initial_radius: float
    tolerance: float
    max_iterations: int
    min_iterations: int

    @classmethod
    def of(cls, control: Control, initial_radius: float) -> "Settings":
        tolerance, limit = control.tolerance_or(TOLERANCE), control.iterations_or(MAX_ITERATIONS)
        return cls(float(initial_radius), float(tolerance), limit, control.min_iterations)


SETTINGS = types.NamedTuple([FLOAT, FLOAT, INT, INT], Settings)


@inner(inline=True)
def _trial_cost(state: State) -> float:
    """The sum of squares, or infinity if anything at the trial point is not finite."""
    short_loops()
    factor, size = state.trial_factor, len(state.trial)
    cost = everything = 0.0
    for k in range(size):
        everything += 0 * state.trial[k]
    for i in range(size + 1):
        cost += factor[i, size] ** 2
        for j in range(i, size):
            everything += factor[i, j] ** 2
    return cost if math.isfinite(cost + everything) else math.inf


@inner(inline=True)
def _rounding_floor(progress: Any) -> float:
    """The difference in cost that rounding alone can make. An error δ in the residual moves a cost
    by 2δ‖r‖, and two costs are compared."""
    return 4 * progress.residual_rounding * math.sqrt(progress.cost) + _SUM_ROUNDING * progress.cost


@inner(inline=True)
def _rate_trial(state: State, cost: float) -> tuple[float, int]:
    """The ratio of actual to predicted fall, and what the stall count becomes."""
    progress = state.progress[0]
    fall, attainable = progress.cost - cost, progress.attainable_fall
    floor = _rounding_floor(progress)
    if attainable <= floor:
        # Costs can no longer be told apart, but steps that keep shrinking still gain digits.
        if fall >= -floor and attainable_fall(state, state.trial_factor, state.trial) < attainable:
            return (_POOR_RATIO + _GOOD_RATIO) / 2, progress.stall_count
        return 0.0, progress.stall_count + _FAILURE_AT_FLOOR
    ratio = fall / progress.predicted_fall if progress.predicted_fall > 0 else 0.0
    creeping = abs(fall) < _CREEPING * attainable + floor or (
        0 < fall < _CREEPING * cost and attainable > _WORTH_ATTAINING * cost
    )
    return ratio, progress.stall_count + 1 if creeping else 0


@inner(inline=True)
def _judge_trial(state: State, cost: float) -> bool:
    """Whether to accept a trial of this cost. Adjusts the radius and the stall count."""
    progress = state.progress[0]
    ratio, stall_count = _rate_trial(state, cost)
    accepted = ratio > _ACCEPTABLE_RATIO
    if is_corrected(state) and not accepted:
        return False  # The secant correction may be to blame, so the plain step gets its turn.
    progress.stall_count = stall_count
    if not ratio > _POOR_RATIO:
        shrink = _SHRINK if cost < 2 * progress.cost else _SHRINK_HARD
        progress.radius = shrink * min(progress.radius, progress.step_length) + TINY
    elif ratio > _GOOD_RATIO:
        progress.radius = max(progress.radius, _GROW * progress.step_length)
    return accepted


@inner(inline=True)
def _accept_trial(state: State, cost: float, undamped: Flags) -> None:
    short_loops()
    progress, factor = state.progress[0], state.trial_factor
    copy_factor(factor, state.best_factor)
    magnitude = math.sqrt(cost)
    for k in range(len(undamped)):
        square = 0.0
        for i in range(k + 1):
            square += factor[i, k] ** 2
        length = math.sqrt(square)
        state.best[k] = state.trial[k]
        state.scale[k] = 0.0 if undamped[k] else max(state.scale[k], length)
        magnitude += length * abs(state.best[k])
    progress.cost = cost
    progress.residual_rounding = EPSILON * magnitude


@inner(inline=True)
def _reason_to_stop(progress: Any, settings: Settings) -> int:
    cost, attainable = progress.cost, progress.attainable_fall
    small = settings.tolerance**2 * cost + (_BELOW_ROUNDING * progress.residual_rounding) ** 2
    if attainable <= small and progress.iterations >= settings.min_iterations:
        return Stop.CONVERGED.value
    if progress.stall_count >= _MAX_STALL_COUNT:
        near = attainable <= _NEARLY_CONVERGED * cost + 4 * _rounding_floor(progress)
        return Stop.CONVERGED.value if near else Stop.STALLED.value
    if progress.iterations >= settings.max_iterations:
        return Stop.ITERATION_LIMIT.value
    return Stop.RUNNING.value


@inner(inline=True)
def _propose_measurable(state: State, may_widen: bool) -> None:
    """Along a narrow valley, a short step would gain too little to be told from rounding."""
    short_loops()
    progress = state.progress[0]
    enough = min(progress.attainable_fall / 2, _MEASURABLE * _rounding_floor(progress))
    widenings_left = _MAX_WIDENINGS if may_widen else 0
    while True:
        propose(state)
        if not widenings_left or progress.damping == 0 or progress.predicted_fall > enough:
            return
        progress.radius *= _WIDEN
        widenings_left -= 1


@inner(inline=True)
def restart(state: State) -> None:
    """Make the next trial the start of a new minimisation."""
    progress = state.progress[0]
    progress.radius = 0.0
    progress.iterations = progress.stall_count = progress.secant_steps = 0


@inner(inline=True)
def advance(state: State, undamped: Flags, settings: Settings) -> int:
    """Judge the trial whose factor the caller has set, and name the next. Gives a `Stop`.

    `undamped` marks the parameters that the caller solves for at every trial.
    """
    short_loops()
    progress, cost = state.progress[0], _trial_cost(state)
    if progress.radius == 0:
        for k in range(len(undamped)):
            state.scale[k], state.best[k] = 0.0, state.trial[k]
        progress.cost = cost
        progress.radius = settings.initial_radius * math.sqrt(cost) + TINY
        if cost == math.inf:
            return Stop.STALLED.value
        accepted = True
    else:
        progress.iterations += 1
        accepted = _judge_trial(state, cost)
    if accepted:
        _accept_trial(state, cost, undamped)

    progress.attainable_fall = attainable_fall(state, state.best_factor, state.best)
    stop = _reason_to_stop(progress, settings)
    if stop == Stop.RUNNING:
        _propose_measurable(state, accepted)
        correct_trial(state, accepted)
    return stop


@kernel(STATE, read(1, BOOL), SETTINGS)
def _advance(state: State, undamped: Flags, settings: Settings) -> int:
    return advance(state, undamped, settings)


def with_cost(factor: Floats, cost: float) -> Floats:
    """The factor, changed in place so that its residual has this sum of squares. The method then
    takes the factor's steps, and judges them by that cost."""
    pull = factor[:-1, -1]
    gain = float(pull @ pull)
    if gain > max(cost, 0.0):  # No step can gain more than there is.
        pull *= math.sqrt(max(cost, 0.0) / gain)
    factor[-1, -1] = math.sqrt(max(cost - gain, 0.0)) if cost < math.inf else math.inf
    return factor


def solve_by_passes(
    linearise: Callable[[Floats], Floats],
    start: Floats,
    lower: Floats,
    upper: Floats,
    control: Control,
    initial_radius: float = WIDE_RADIUS,
) -> Solution:
    """Minimise a sum of squares between bounds, where `linearise(params)` gives the square factor
    of [Jacobian | residual] there."""
    state, settings = new_state(len(start)), Settings.of(control, initial_radius)
    state.trial[:], state.lower[:], state.upper[:] = start, lower, upper
    progress, undamped = state.progress[0], np.zeros(len(start), bool)
    stop, history = Stop.RUNNING, list[float]()
    while not stop:
        state.trial_factor[:] = linearise(state.trial.copy())
        stop = Stop(_advance(state, undamped, settings))
        history.append(progress["cost"])
        if not stop and control.deadline.expired():
            stop = Stop.TIME_LIMIT
    return Solution(state.best, stop, int(progress["iterations"]), history[1:])


def solve_marquardt(problem: LeastSquares, start: Floats, control: Control) -> Solution:
    """The method on a linear problem with no lasso, whose Jacobian never changes."""
    factor = squared(triangle(problem.linearise(np.zeros(len(start)))))
    linearise = problem._replace(design=factor[:, :-1], target=factor[:, -1]).linearise
    return solve_by_passes(linearise, start, problem.lower, problem.upper, control, 1.0)
