"""A quasi-Newton correction to the last steps of Levenberg–Marquardt.

Gauss–Newton steps ignore the curvature of the residuals, so near a minimum with noise they gain a
digit each at best. Were the problem linear, they would all aim at one point. How far that point
moves shows what (JᵀJ)⁻¹ lacks of the inverse Hessian, and symmetric rank-one updates learn it.
"""

from fitd.runtime.jit import inner, short_loops
from fitd.solvers.nonlinear.trust_region import State, within_bounds

#: The cost is taken to be nearly quadratic once a step can remove less than this share of it.
_NEAR_MINIMUM = 1e-3
#: A correction is not believed if it changes the predicted fall by a factor outside this range.
_LEAST_CHANGE, _MOST_CHANGE = 0.2, 20.0


@inner(inline=True)
def _is_near_minimum(state: State) -> bool:
    """Whether the trial is an undamped step that is small and meets no bound."""
    short_loops()
    progress = state.progress[0]
    near = progress.damping == 0 and progress.attainable_fall < _NEAR_MINIMUM * progress.cost
    for k in range(len(state.trial)):
        near = near and (state.active[k] or state.lower[k] < state.trial[k] < state.upper[k])
    return near


@inner(inline=True)
def _learn(state: State) -> None:
    """Update the correction C so that C · (change in gradient) = change in Gauss–Newton point."""
    short_loops()
    correction, miss, size = state.correction, state.work_vector, len(state.trial)
    change = state.last_downhill
    for k in range(size):
        change[k] -= state.downhill[k]
    overlap = 0.0
    for k in range(size):
        miss[k] = state.trial[k] - state.last_newton_point[k]
        for j in range(size):
            miss[k] -= correction[k, j] * change[j]
        overlap += miss[k] * change[k]
    if overlap:
        for k in range(size):
            for j in range(size):
                correction[k, j] += miss[k] * (miss[j] / overlap)


@inner(inline=True)
def is_corrected(state: State) -> bool:
    """Whether the trial has a correction. If such a trial fails, the plain step gets its turn."""
    return bool(state.progress[0].secant_steps > 1)


@inner(inline=True)
def correct_trial(state: State, accepted: bool) -> None:
    """Add C · Jᵀr to the trial, if the last trial was `accepted` and the minimum is near."""
    short_loops()
    progress, trial, downhill = state.progress[0], state.trial, state.downhill
    size = len(trial)
    if not (accepted and _is_near_minimum(state)):
        progress.secant_steps = 0
        return
    for k in range(size):
        if state.active[k]:
            downhill[k] = 0.0
    if progress.secant_steps:
        _learn(state)
    else:
        for k in range(size):
            for j in range(size):
                state.correction[k, j] = 0.0

    extra, fall = state.work_vector, progress.predicted_fall
    for k in range(size):
        state.last_newton_point[k], state.last_downhill[k] = trial[k], downhill[k]
        extra[k] = 0.0
        if not state.active[k]:
            for j in range(size):
                extra[k] += state.correction[k, j] * downhill[j]
        fall += extra[k] * downhill[k]
    if not _LEAST_CHANGE < fall / progress.predicted_fall < _MOST_CHANGE:
        progress.secant_steps = 0
        return
    progress.secant_steps += 1
    progress.predicted_fall = fall
    for k in range(size):
        trial[k] = within_bounds(state, k, trial[k] + extra[k])
