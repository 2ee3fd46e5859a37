"""Reducing a model's rows to a triangular factor, in the fastest way that is accurate."""

from fitd.data.rows import Rows
from fitd.models.model import Model
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg import factors
from fitd.solvers.linalg.direct import SMALL_CONDITION, solve_triangular

#: Beyond this many multiplications QR is costly, and the normal equations get more leeway.
_COSTLY_QR = 1e6
#: The normal equations lose condition² · ε in the standard errors, which here is 1e-10.
_LARGE_CONDITION = 1e3


def condition_limit(model: Model, rows: int) -> float:
    """The largest condition number at which the normal equations are chosen over QR."""
    return SMALL_CONDITION if rows * len(model.names) ** 2 < _COSTLY_QR else _LARGE_CONDITION


def is_well_conditioned(model: Model, rows: int, factor: Floats) -> bool:
    """Whether the normal equations are accurate enough to have given this factor."""
    if len(factor) < len(model.names):
        return False
    return solve_triangular(factor, model.rounding, 0.0).condition <= condition_limit(model, rows)


def best_factor(model: Model, rows: Rows, columns: factors.Columns) -> Floats:
    """By the normal equations where they are accurate, and otherwise by QR."""
    if rows.count > len(model.names):
        factor = factors.by_normal_equations(rows, columns)
        if is_well_conditioned(model, rows.count, factor):
            return factor
    return factors.by_householder(rows, columns)
