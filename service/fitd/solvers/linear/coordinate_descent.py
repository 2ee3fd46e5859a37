"""Coordinate descent for the lasso and for bounds (Friedman, Hastie and Tibshirani, 2010).

It minimises ‖design @ params − target‖² + lasso · |params| + ridge · params² between bounds. A
sweep minimises over each coefficient in turn, by soft-thresholding. Sweeps soon find which
coefficients are zero or on a bound, but creep when columns are correlated. So between sweeps the
others are solved for at once (`active_set.py`).

After each solve, one product with the residual shows which of the zeros meet their optimality
condition. The sweeps pass over those until the next solve.
"""

import math

import numpy as np

from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import BOOL, FLOAT, INT, check_shapes, inner, kernel, read, write
from fitd.solvers.linalg.direct import rank_tolerance
from fitd.solvers.linalg.updates import set_products, square_of
from fitd.solvers.linear import active_set
from fitd.solvers.linear.active_set import Coefficients, FreeColumns, System, is_free
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

#: The limit on sweeps, and the relative fall in the objective below which a solve has converged.
#: That tolerance is a few ε.
_MAX_SWEEPS, _TOLERANCE = 100_000, 1e-15
#: The same for each point of a path, whose minima are only compared by cross-validation.
_MAX_PATH_SWEEPS, _PATH_TOLERANCE = 2_000, 1e-11
#: The free coefficients are solved for after this many sweeps, even if the active set still moves.
_SWEEPS_A_SOLVE = 15
#: The rows of each point's penalties.
_LASSO, _RIDGE = range(2)


@inner(reorder=True)
def _objective(system: System, own: Coefficients) -> float:
    penalty = 0.0
    for k in range(len(own.values)):
        size = abs(own.values[k])
        penalty += (2 * own.thresholds[k] + own.ridge[k] * size) * size
    return penalty + square_of(system.residual)


@inner(inline=True)
def _soft_threshold(own: Coefficients, k: int, correlation: float) -> float:
    """One coefficient's best value, from its column's product with the residual. It is worked out
    as a move, so that one which is at its best stays there to the last digit."""
    old, curvature = own.values[k], own.squares[k] + own.ridge[k]
    downhill = correlation - own.ridge[k] * old
    if_positive = old + (downhill - own.thresholds[k]) / curvature
    if_negative = old + (downhill + own.thresholds[k]) / curvature
    is_seen = curvature > own.rounding[k] ** 2
    best = max(if_positive, 0.0) + min(if_negative, 0.0) if is_seen else 0.0
    return float(min(max(best, own.lower[k]), own.upper[k]))


@inner()
def _screen(system: System, own: Coefficients, work: Floats, unsettled: Ints) -> int:
    """List the coefficients but for those that the lasso holds at zero. Gives their number."""
    set_products(system.columns, system.residual, work)
    count = 0
    for k in range(len(unsettled)):
        unsettled[count] = k
        is_inside = (own.lower[k] <= 0) & (own.upper[k] >= 0)
        count += not (is_inside & (own.values[k] == 0) & (abs(work[k]) < own.thresholds[k]))
    return count


@inner(reorder=True)
def _sweep(system: System, own: Coefficients, unsettled: Ints) -> bool:
    """Minimise over each of these coefficients in turn. Gives whether the active set or a sign
    changed."""
    columns, residual, changed = system.columns, system.residual, False
    for k in unsettled:
        old, was_free = own.values[k], is_free(own, k)
        correlation = 0.0
        for i in range(len(residual)):
            correlation += columns[k, i] * residual[i]
        new = own.values[k] = _soft_threshold(own, k, correlation)
        if new != old:
            changed |= not (was_free and is_free(own, k)) or old * new * own.thresholds[k] < 0
            for i in range(len(residual)):
                residual[i] -= (new - old) * columns[k, i]
    return changed


@inner()
def _minimise(
    system: System,
    own: Coefficients,
    free: FreeColumns,
    unsettled: Ints,
    is_warm: bool,
    history: Floats,
    tolerance: float,
    max_sweeps: int,
    halt: Flags,
) -> tuple[int, bool]:
    """Alternate sweeps and solves. Gives the number of sweeps, and whether they converged.

    A start that `is_warm` is the minimum for a like penalty. Its active set is nearly right, so a
    solve comes first: a sweep would wake many zeros that are only to be put back.
    """
    objective = math.inf
    if is_warm:
        active_set.solve_free(system, own, free, halt)
        objective = _objective(system, own)
    else:
        active_set.renew_residual(system, own)
    converged, sweeps, sweeps_since_solve, count = False, 0, 0, 0
    while not converged and sweeps < max_sweeps and not halt[0]:
        if not sweeps_since_solve:
            count = _screen(system, own, free.work, unsettled)
        changed = _sweep(system, own, unsettled[:count])
        # An exact solve whose active set survives a sweep meets the optimality conditions.
        converged = objective < math.inf and not sweeps_since_solve and not changed
        sweeps += 1
        sweeps_since_solve += 1
        if not converged and (not changed or sweeps_since_solve == _SWEEPS_A_SOLVE):
            finished = active_set.solve_free(system, own, free, halt)
            before, objective = objective, _objective(system, own)
            converged = finished and not before - objective > tolerance * objective
            sweeps_since_solve = 0
        if sweeps <= len(history):
            history[sweeps - 1] = _objective(system, own)
    return sweeps, converged


@kernel(
    read(2), read(1), active_set.COEFFICIENTS, read(3), BOOL, write(2), write(1), FLOAT, INT,
    read(1, BOOL),
)  # fmt: skip
def _follow(
    columns: Floats,
    target: Floats,
    own: Coefficients,
    penalties: Floats,
    is_warm: bool,
    path: Floats,
    history: Floats,
    tolerance: float,
    max_sweeps: int,
    halt: Flags,
) -> tuple[int, bool]:
    """Fill in the path, starting each point from the one before. Gives the last point's number of
    sweeps, and whether they converged."""
    size, rows = columns.shape
    check_shapes(len(target) == rows and len(own.values) == size and rows % active_set.VECTOR == 0)
    check_shapes(penalties.shape == (len(path), 2, size) and path.shape[1] == size)
    has_ridge = False
    for point in range(len(path)):
        for k in range(size):
            has_ridge |= penalties[point, _RIDGE, k] != 0
    system, unsettled = System(columns, target, np.empty(rows)), np.empty(size, np.int64)
    free = active_set.new_free_columns(rows, size, size * has_ridge)
    sweeps, converged = 0, False
    for point in range(len(path)):
        for k in range(size):
            own.thresholds[k] = penalties[point, _LASSO, k] / 2
            own.ridge[k] = penalties[point, _RIDGE, k]
        sweeps, converged = _minimise(
            system, own, free, unsettled, is_warm, history, tolerance, max_sweeps, halt
        )
        for k in range(size):
            path[point, k] = own.values[k]
    return sweeps, converged


def _by_columns(problem: LeastSquares, start: Floats) -> tuple[Floats, Floats, Coefficients]:
    rows, size = problem.design.shape
    padded = np.zeros((size + 1, math.ceil(rows / active_set.VECTOR) * active_set.VECTOR))
    columns, target = padded[:-1], padded[-1]
    columns[:, :rows], target[:rows] = problem.design.T, problem.target
    own = Coefficients(*np.zeros((len(Coefficients._fields), size)))
    own.values[:], own.lower[:], own.upper[:] = start, problem.lower, problem.upper
    own.squares[:] = np.einsum("kr,kr->k", columns, columns)
    rounding = rank_tolerance(rows, size) * np.sqrt(own.squares)
    own.rounding[:] = np.maximum(problem.noise, rounding)
    return columns, target, own


def solve_coordinate_descent(problem: LeastSquares, start: Floats, control: Control) -> Solution:
    """The problem's minimum. An iteration is a sweep."""
    max_sweeps, path = control.iterations_or(_MAX_SWEEPS), np.empty((1, len(start)))
    history = np.empty(min(max_sweeps, _MAX_SWEEPS) * control.keep_history)
    settings = control.tolerance_or(_TOLERANCE), max_sweeps, control.deadline.flag
    penalties, arrays = np.array([[problem.lasso, problem.ridge]]), _by_columns(problem, start)
    sweeps, converged = _follow(*arrays, penalties, False, path, history, *settings)
    stop = Stop.CONVERGED if converged else control.interruption(sweeps, _MAX_SWEEPS)
    return Solution(path[0], stop, sweeps, history[:sweeps])


class Path:
    """A problem's minima under other penalties than its own. Each starts from the one before."""

    def __init__(self, problem: LeastSquares) -> None:
        start = np.clip(0.0, problem.lower, problem.upper)
        self._columns, self._target, self._own = _by_columns(problem, start)

    def follow(self, penalties: Floats, control: Control) -> Floats:
        """The minima, (points, params), under these penalties, (points, [lasso, ridge], params)."""
        path = np.empty((len(penalties), len(self._columns)))
        settings = np.empty(0), _PATH_TOLERANCE, _MAX_PATH_SWEEPS, control.deadline.flag
        _follow(self._columns, self._target, self._own, penalties, True, path, *settings)
        control.deadline.check()
        return path

    def correlations(self) -> Floats:
        """Each column's product with the residual, at the last minimum."""
        return self._columns @ (self._target - self._own.values @ self._columns)
