"""Coordinate descent for the lasso and for bounds (Friedman, Hastie and Tibshirani, 2010).

Sweeps find which coefficients are zero or on a bound, but creep when columns are correlated. So
between sweeps the others are solved for at once, as in Lawson and Hanson's NNLS.
"""

import numpy as np

from fitd.arrays import Floats
from fitd.solvers.compiled import FLOAT, INT, kernel, read, write
from fitd.solvers.direct import Inverse, rank_tolerance, solve_any_rank, solve_triangular
from fitd.solvers.factors import cholesky, triangle
from fitd.solvers.reduced import LeastSquares
from fitd.solvers.solution import Control, Solution, Stop

_SWEEPS = 15


@kernel(read(2), read(1), read(1), read(1), read(1), read(1), write(1), FLOAT, INT, reorder=True)
def sweep(
    columns: Floats,
    target: Floats,
    lower: Floats,
    upper: Floats,
    lasso: Floats,
    ridge: Floats,
    params: Floats,
    tolerance: float,
    most: int,
) -> tuple[int, bool]:
    """Sweep until no step moves the fit by `tolerance`. Gives the count, and if that happened."""
    size, rows = columns.shape
    residual, squares = np.empty(rows), np.zeros(size)
    for i in range(rows):
        residual[i] = target[i]
    for k in range(size):
        column, value, square = columns[k], params[k], 0.0
        for i in range(rows):
            residual[i] -= value * column[i]
            square += column[i] ** 2
        squares[k] = square
    for count in range(1, most + 1):
        largest = 0.0
        for k in range(size):
            column, pull = columns[k], 0.0
            for i in range(rows):
                pull += column[i] * residual[i]
            pull += squares[k] * params[k]
            excess = abs(pull) - lasso[k] / 2
            value = np.copysign(excess, pull) / (squares[k] + ridge[k]) if excess > 0 else 0.0
            value = min(max(value, lower[k]), upper[k])
            step = value - params[k]
            if step != 0:
                params[k] = value
                largest = max(largest, step * step * (squares[k] + ridge[k]))
                for i in range(rows):
                    residual[i] -= step * column[i]
        if largest <= tolerance**2:
            return count, True
    return most, False


def solve_coordinate_descent(
    problem: LeastSquares,
    start: Floats,
    control: Control,
    ridge: Floats | None = None,
    rough: float = 0.0,
) -> Solution:
    """Minimise the problem's objective plus ridge · params².

    With `rough`, sweeps that move the fit by less than that are taken to have converged.
    """
    design, target, lower, upper, lasso, _ = problem
    ridge = np.zeros(len(start)) if ridge is None else ridge
    columns, params = np.ascontiguousarray(design.T), start.copy()
    tolerance = control.tolerance_or(1e-15)
    iterations, history = 0, list[float]()
    while not (stop := control.interruption(iterations, 100_000)):
        # A start from a neighbouring λ needs only to find which coefficients have changed sides.
        most = min(4 if rough else _SWEEPS, control.iterations_or(100_000) - iterations)
        settled = rough or 1e-9 * float(np.linalg.norm(target))
        done, still = sweep(columns, target, lower, upper, lasso, ridge, params, settled, most)
        iterations += done
        if rough and still:
            return Solution(params, Stop.CONVERGED, iterations)
        _solve_free(problem, ridge, params, control)
        value = problem.objective(params) + float(ridge @ params**2)
        stuck = bool(history) and history[-1] - value <= tolerance * value
        history += [value] * done
        if stuck or _is_optimal(problem, params):
            return Solution(params, Stop.CONVERGED, iterations, history)
    return Solution(params, stop, iterations, history)


def _is_optimal(problem: LeastSquares, params: Floats) -> bool:
    """Whether no coefficient at zero or on a bound is pulled away, once the rest are solved for."""
    design, target, lower, upper, lasso, _ = problem
    held = ((params == 0) & (lasso > 0)) | (params == lower) | (params == upper)
    pull = 2 * (target - design @ params) @ design
    up = (params < upper) & (pull > np.where(params < 0, -lasso, lasso))
    down = (params > lower) & (-pull > np.where(params > 0, -lasso, lasso))
    return not (held & (up | down)).any()


def _solve_free(problem: LeastSquares, ridge: Floats, params: Floats, control: Control) -> None:
    """Move the free coefficients to their joint minimum, holding each that meets a wall."""
    design, target, lower, upper, lasso, _ = problem
    while not control.deadline.expired():
        free = np.flatnonzero((params > lower) & (params < upper) & ((params != 0) | (lasso == 0)))
        part, values = design[:, free], params[free]
        pull = ridge[free] * values + lasso[free] * np.sign(values) / 2
        inverse = _invert(part, ridge[free], problem.noise[free])
        root, null = inverse.root, inverse.null
        step, longest = root @ (((target - design @ params) @ part - pull) @ root), 1.0
        if null is not None and np.abs(pull @ null).max() > 1e-8 * (abs(pull) @ abs(null)).max():
            # Dependent columns can trade places at no cost to the fit, until one meets a wall.
            step, longest = -null @ (pull @ null), np.inf

        wall = np.where(step > 0, upper[free], lower[free])
        crosses_zero = (lasso[free] > 0) & (values * step < 0) & (wall * values <= 0)
        wall = np.where(crosses_zero, 0.0, wall)
        room = np.where(step != 0, (wall - values) / step, np.inf)
        length = min(longest, room.min(initial=np.inf))
        if not length < np.inf:
            return
        params[free] = np.where(room <= length, wall, values + length * step)
        if length == longest:
            return


def _invert(design: Floats, ridge: Floats, noise: Floats) -> Inverse:
    """Of designᵀ design + ridge, by QR unless the normal equations will do."""
    size = len(ridge)
    moments = np.zeros((size + 1, size + 1))
    moments[:size, :size] = design.T @ design
    moments.flat[: size * (size + 2) : size + 2] += ridge
    found = solve_triangular(cholesky(moments), noise, 0.0)
    if found.condition < 100:
        return found
    factor = np.pad(triangle(np.vstack([design, np.diag(np.sqrt(ridge))])), (0, 1))
    return solve_any_rank(factor, noise, 16 * rank_tolerance(*design.shape))
