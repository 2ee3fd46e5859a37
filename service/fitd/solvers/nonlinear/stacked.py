"""Nonlinear least squares for stacks of small fits, each from many starts.

This shares the work among threads, and holds it to the deadline. The loop is in `stack_kernel`.
"""

import numpy as np

from fitd.runtime import claims
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.budget import GRACE_SECONDS
from fitd.runtime.threads import parallel_map, unlocked
from fitd.solvers.nonlinear import marquardt
from fitd.solvers.nonlinear.jacobian import (
    Stack,
)
from fitd.solvers.nonlinear.marquardt import Settings
from fitd.solvers.nonlinear.stack_kernel import Minima, minimise_stack
from fitd.solvers.solution import Control

#: Values evaluated, beyond which another thread is worth waking.
_WORTH_SHARING = 200_000
#: For that estimate: an iteration's own work, counted in rows, and the usual number of iterations.
_ROWS_OF_OVERHEAD, _USUAL_ITERATIONS = 50, 20
#: One fit's starts are shared out in up to so many parts, since some take far longer than others.
_MOST_PARTS = 8
#: A halted kernel still evaluates each fit once, for (rows + params) · params² operations. So it is
#: given no more fits than take about a tenth of a second.
_UNWATCHED_WORK = 2**27
#: A search holds so many copies of its starts, and of their histories, as it sorts them.
_START_COPIES, _HISTORY_COPIES = 6, 2
_NO_FACTORS = np.empty((0, 0, 0))


def minimise(
    stack: Stack,
    starts: Floats,
    solved: Flags,
    control: Control,
    initial_radius: float = 1.0,
    best_only: bool = False,
    factors: Floats = _NO_FACTORS,
) -> Minima:
    """Minimise each fit of the stack by Levenberg–Marquardt from each of its starts, (fits, starts,
    params). The parameters marked as `solved` are linear, and are solved for at each trial.

    With a limit of 0 iterations, it only solves for those and gives the cost. With `best_only`, it
    does that first, and goes on from each fit's best start alone. For one start each, or with
    `best_only`, `factors` is filled with the factor at each minimum whose cost is finite.

    At the deadline it gives what it has. Once the grace is over too, it raises `OutOfTimeError`.
    """
    settings, halt = Settings.of(control, initial_radius), control.deadline.flag
    if halt[0]:
        control.deadline.check(GRACE_SECONDS)
    fits, size = len(starts), len(solved)
    at_once = _UNWATCHED_WORK // ((stack.y.shape[1] + size) * size * size + 1) + 1
    if fits > at_once:
        lots = [slice(first, first + at_once) for first in range(0, fits, at_once)]
        options = solved, control, initial_radius, best_only
        found = [minimise(stack.take(lot), starts[lot], *options, factors[lot]) for lot in lots]
        return Minima._make(map(np.concatenate, zip(*found, strict=True)))
    limit = settings.max_iterations
    history_length = min(limit, marquardt.MAX_ITERATIONS) if control.keep_history else 0

    def run_from(params: Floats) -> Minima:
        others = minimise_stack(
            *stack, params, solved, settings, history_length, best_only, halt, factors
        )
        return Minima(params[:, :1] if best_only else params, *others)

    params = np.array(starts, order="C")
    histories = len(params) * (1 if best_only else params.shape[1]) * history_length
    claims.need(8 * (_START_COPIES * params.size + _HISTORY_COPIES * histories), "minima")
    passes = 1 + min(limit, _USUAL_ITERATIONS)
    work = params.size * (stack.y.shape[1] + _ROWS_OF_OVERHEAD) * passes
    if work < _WORTH_SHARING:
        return run_from(params)
    if len(params) > 1 or best_only:
        return unlocked(run_from, params)
    starts_count = params.shape[1]
    step = -(-starts_count // min(_MOST_PARTS, 2 * (work // _WORTH_SHARING)))
    shares = [params[:, first : first + step] for first in range(0, starts_count, step)]
    parts = parallel_map(run_from, shares)
    return Minima._make(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
