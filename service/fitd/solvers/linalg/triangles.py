"""Work on a small upper-triangular factor R, for kernels to call.

Unless a function says otherwise, R is the factor of [design | target], so its last column is the
target's.
"""

import math

from fitd.runtime.arrays import TINY, Flags, Floats
from fitd.runtime.jit import inner, short_loops

#: A column depends on earlier ones if they leave less than this share of its squared length. That
#: is about (140 ε)²: what rounding leaves of a column that depends on them exactly.
_DEPENDENT = 1e-27


@inner(inline=True)
def back_substitute(triangle: Floats, vector: Floats) -> None:
    """Replace b by the x with R x = b. R is the triangle's first len(b) rows and columns."""
    size = len(vector)
    for k in range(size - 1, -1, -1):
        rest, row, known = vector[k], triangle[k, k + 1 :], vector[k + 1 :]
        for j in range(len(known)):
            rest -= row[j] * known[j]
        vector[k] = rest * (1 / triangle[k, k])  # The division then need not wait for the sum.


@inner(inline=True)
def forward_substitute(triangle: Floats, vector: Floats, first: int) -> None:
    """Replace b by the x with Rᵀx = b. The entries of b before `first` must be zero."""
    for k in range(first, len(vector)):
        value = vector[k] = vector[k] / triangle[k, k]
        row, unknown = triangle[k, k + 1 :], vector[k + 1 :]
        for j in range(len(unknown)):
            unknown[j] -= row[j] * value


@inner(inline=True)
def solve_least_squares(factor: Floats, params: Floats) -> None:
    """Fill in the params that minimise ‖design @ params − target‖²."""
    short_loops()
    for k in range(len(params)):
        params[k] = factor[k, len(params)]
    back_substitute(factor, params)


@inner(inline=True)
def factor_free_columns(factor: Floats, active: Flags, out: Floats, row: Floats) -> float:
    """Fill `out` with the factor of the columns outside the active set. `row` is working space,
    with an entry for each parameter.

    An active column becomes one of the identity, so that its parameter solves to zero, and what
    its row said of the later columns is rotated into theirs. A column that depends on earlier ones
    joins the active set. Gives the part of ‖target‖² that the free columns can remove.
    """
    short_loops()
    size, removable = len(active), 0.0
    copy_factor(factor, out)
    for k in range(size):
        whole = 0.0
        for i in range(k + 1):
            whole += factor[i, k] ** 2
        if not active[k] and out[k, k] ** 2 > _DEPENDENT * whole:
            removable += out[k, size] ** 2
            continue
        for i in range(k):
            out[i, k] = 0.0
        for j in range(k + 1, size):
            row[j], out[k, j] = out[k, j], 0.0
        _add_row(out, k + 1, row, out[k, size])
        active[k], out[k, k], out[k, size] = True, 1.0, 0.0
    return removable


@inner()
def add_diagonal_row(factor: Floats, k: int, value: float, target: float, row: Floats) -> None:
    """Add the equation value · params[k] = target to the factor. `row` is working space, with an
    entry for each parameter."""
    short_loops()
    for j in range(k, len(row)):
        row[j] = 0.0
    row[k] = value
    _add_row(factor, k, row, target)


@inner()
def _add_row(factor: Floats, first: int, row: Floats, target: float) -> None:
    """Add the equation row[first:] @ params[first:] = target, by Givens rotations."""
    short_loops()
    size = len(row)
    for i in range(first, size):
        if row[i] ** 2 < TINY:
            continue
        length = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
        cosine, sine = factor[i, i] / length, row[i] / length
        for j in range(i, size):
            upper = factor[i, j]
            factor[i, j] = cosine * upper + sine * row[j]
            row[j] = cosine * row[j] - sine * upper
        upper = factor[i, size]
        factor[i, size] = cosine * upper + sine * target
        target = cosine * target - sine * upper
    factor[size, size] = math.sqrt(factor[size, size] ** 2 + target**2)


@inner(inline=True)
def copy_factor(source: Floats, to: Floats) -> None:
    short_loops()
    for i in range(len(source)):
        for j in range(len(source)):
            to[i, j] = source[i, j]
