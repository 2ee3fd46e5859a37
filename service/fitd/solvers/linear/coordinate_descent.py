"""Coordinate descent for the lasso and for bounds (Friedman, Hastie and Tibshirani, 2010).

It minimises ‖design @ params − target‖² + lasso · |params| + ridge · params² between bounds. A
sweep minimises over each coefficient in turn, by soft-thresholding. Sweeps soon find which
coefficients are zero or on a bound, but creep when columns are correlated. So between sweeps the
others are solved for at once (`active_set.py`).
"""

import math

import numpy as np

from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import BOOL, FLOAT, INT, check_shapes, inner, kernel, read, write
from fitd.solvers.linalg.direct import rank_tolerance
from fitd.solvers.linear import active_set
from fitd.solvers.linear.active_set import Coefficients, Reflected, is_free
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

#: The limit on sweeps, and the relative fall in the objective below which a solve has converged.
#: That tolerance is a few ε.
_MAX_SWEEPS, _TOLERANCE = 100_000, 1e-15
#: The same for each point of a path, whose minima are only compared by cross-validation.
_MAX_PATH_SWEEPS, _PATH_TOLERANCE = 2_000, 1e-11
#: The free coefficients are solved for after this many sweeps, even if the active set still moves.
_SWEEPS_A_SOLVE = 15
#: Rows that hold an earlier, larger ridge give short steps. With more coefficients than the first
#: number, as many of those as the second are tried, since reflecting new rows costs more.
_COSTLY_SIZE, _STALE_SOLVES = 30, 6
#: A column's rounding error, in rank tolerances. It allows for the many reflections it undergoes.
_REFLECTION_ROUNDING = 16
#: The rows of each point's penalties.
_LASSO, _RIDGE = range(2)


@inner(reorder=True)
def _renew_residual(columns: Floats, target: Floats, own: Coefficients, residual: Floats) -> float:
    """Gives the objective."""
    objective = 0.0
    for i in range(len(target)):
        residual[i] = target[i]
    for k in range(len(columns)):
        value = own.values[k]
        if value:
            objective += (2 * own.thresholds[k] + own.ridge[k] * abs(value)) * abs(value)
            for i in range(len(target)):
                residual[i] -= value * columns[k, i]
    for i in range(len(target)):
        objective += residual[i] ** 2
    return objective


@inner(reorder=True)
def _sweep(columns: Floats, own: Coefficients, residual: Floats) -> bool:
    """Minimise over each coefficient in turn. Gives whether the active set or a sign changed."""
    changed = False
    for k in range(len(columns)):
        old, was_free = own.values[k], is_free(own, k)
        # The column's product with the residual that there would be without it.
        correlation = 0.0
        for i in range(len(residual)):
            correlation += columns[k, i] * residual[i]
        correlation += own.squares[k] * old
        excess, curvature = abs(correlation) - own.thresholds[k], own.squares[k] + own.ridge[k]
        is_nonzero = excess > 0 and curvature > own.rounding[k] ** 2
        new = math.copysign(excess, correlation) / curvature if is_nonzero else 0.0
        new = own.values[k] = min(max(new, own.lower[k]), own.upper[k])
        if new != old:
            changed |= not (was_free and is_free(own, k)) or old * new * own.thresholds[k] < 0
            for i in range(len(residual)):
                residual[i] -= (new - old) * columns[k, i]
    return changed


@inner()
def _minimise(
    columns: Floats,
    target: Floats,
    own: Coefficients,
    reflected: Reflected,
    stale_solves: int,
    residual: Floats,
    history: Floats,
    tolerance: float,
    max_sweeps: int,
    halt: Flags,
) -> tuple[int, bool]:
    """Alternate sweeps and solves, of which the first `stale_solves` keep an earlier ridge. Gives
    the number of sweeps, and whether they converged."""
    _renew_residual(columns, target, own, residual)
    sweeps = sweeps_since_solve = solves = 0
    converged, objective = False, math.inf
    while not converged and sweeps < max_sweeps and not halt[0]:
        changed = _sweep(columns, own, residual)
        # An exact solve whose active set survives a sweep meets the optimality conditions.
        converged = solves > stale_solves and not sweeps_since_solve and not changed
        sweeps += 1
        sweeps_since_solve += 1
        if not converged and (not changed or sweeps_since_solve == _SWEEPS_A_SOLVE):
            if solves == stale_solves:
                active_set.renew(columns, target, own, reflected)
            finished = active_set.solve_free(own, reflected, halt)
            solves, sweeps_since_solve = solves + 1, 0
            before, objective = objective, _renew_residual(columns, target, own, residual)
            converged = finished and not before - objective > tolerance * objective
        if sweeps <= len(history):
            history[sweeps - 1] = _renew_residual(columns, target, own, residual)
    return sweeps, converged


@kernel(
    read(2), read(1), active_set.COEFFICIENTS, read(3), write(2), write(1), FLOAT, INT,
    read(1, BOOL),
)  # fmt: skip
def _follow(
    columns: Floats,
    target: Floats,
    own: Coefficients,
    penalties: Floats,
    path: Floats,
    history: Floats,
    tolerance: float,
    max_sweeps: int,
    halt: Flags,
) -> tuple[int, bool]:
    """Fill in the path, starting each point from the one before. Gives the last point's number of
    sweeps, and whether they converged."""
    size, rows = columns.shape
    check_shapes(len(target) == rows and len(own.values) == size)
    check_shapes(penalties.shape == (len(path), 2, size))
    ridges = 0
    for k in range(size if len(path) else 0):
        ridges += penalties[0, _RIDGE, k] > 0
    reflected, residual = active_set.new_reflected(rows + ridges, size), np.empty(rows)
    sweeps, converged = 0, False
    for point in range(len(path)):
        for k in range(size):
            own.thresholds[k] = penalties[point, _LASSO, k] / 2
            own.ridge[k] = penalties[point, _RIDGE, k]
        stale_solves = _STALE_SOLVES if point and ridges and size > _COSTLY_SIZE else 0
        sweeps, converged = _minimise(
            columns, target, own, reflected, stale_solves, residual, history, tolerance,
            max_sweeps, halt,
        )  # fmt: skip
        for k in range(size):
            path[point, k] = own.values[k]
    return sweeps, converged


def _by_columns(problem: LeastSquares, start: Floats) -> tuple[Floats, Floats, Coefficients]:
    design = problem.design
    own = Coefficients(*np.zeros((len(Coefficients._fields), len(start))))
    own.values[:], own.lower[:], own.upper[:] = start, problem.lower, problem.upper
    own.squares[:] = np.einsum("rk,rk->k", design, design)
    rounding = _REFLECTION_ROUNDING * rank_tolerance(*design.shape) * np.sqrt(own.squares)
    own.rounding[:] = np.maximum(problem.noise, rounding)
    return np.ascontiguousarray(design.T), problem.target, own


def solve_coordinate_descent(problem: LeastSquares, start: Floats, control: Control) -> Solution:
    """The problem's minimum. An iteration is a sweep."""
    max_sweeps, path = control.iterations_or(_MAX_SWEEPS), np.empty((1, len(start)))
    history = np.empty(min(max_sweeps, _MAX_SWEEPS) * control.keep_history)
    settings = control.tolerance_or(_TOLERANCE), max_sweeps, control.deadline.flag
    penalties = np.array([[problem.lasso, np.zeros(len(start))]])
    sweeps, converged = _follow(*_by_columns(problem, start), penalties, path, history, *settings)
    stop = Stop.CONVERGED if converged else control.interruption(sweeps, _MAX_SWEEPS)
    return Solution(path[0], stop, sweeps, history[:sweeps])


def follow_path(
    problem: LeastSquares, penalties: Floats, start: Floats, control: Control
) -> Floats:
    """The minima, (points, params), under penalties that fall, (points, [lasso, ridge], params).
    They take the place of the problem's own lasso."""
    path = np.empty((len(penalties), len(start)))
    settings = _PATH_TOLERANCE, _MAX_PATH_SWEEPS, control.deadline.flag
    _follow(*_by_columns(problem, start), penalties, path, np.empty(0), *settings)
    control.deadline.check()
    return path
