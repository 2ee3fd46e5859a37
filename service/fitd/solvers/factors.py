"""Ways to reduce tall rows to a small triangle.

For the matrix M = [design | target], a factor is an upper-triangular R with RᵀR = MᵀM. It holds
all that least squares needs of the rows. A `Columns` function gives one block's Mᵀ.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from fitd.arrays import Floats
from fitd.solvers.compiled import kernel, read
from fitd.solvers.rows import Block, Rows

Columns = Callable[[Block], Floats]
Factorise = Callable[[Rows, Columns], Floats]


def gram(block: Block, columns: Columns) -> Floats:
    matrix = columns(block)
    return np.dot(matrix, matrix.T)


@kernel(read(2), reorder=True)
def cholesky(moments: Floats) -> Floats:
    """The factor of a Gram matrix. A column that depends on earlier ones gets a row of zeros."""
    size = len(moments)
    factor = np.zeros((size, size))
    for k in range(size):
        row, given = factor[k, k:], moments[k, k:]
        for j in range(size - k):
            row[j] = given[j]
        for i in range(k):
            above, multiplier = factor[i, k:], factor[i, k]
            for j in range(size - k):
                row[j] -= multiplier * above[j]
        scale = 1 / math.sqrt(row[0]) if row[0] > 1e-15 * given[0] else 0.0
        for j in range(size - k):
            row[j] *= scale
    return factor


def by_normal_equations(rows: Rows, columns: Columns) -> Floats:
    """Cholesky's factor of MᵀM: the fastest way, but it squares the condition number."""
    return cholesky(rows.reduce(gram, operator.add, columns))


def by_closed_form(rows: Rows, columns: Columns) -> Floats:
    """A straight line's factor, from the centred sums that give slope = Sxy / Sxx."""
    moments = rows.reduce(gram, operator.add, columns).tolist()
    if len(moments) == 2:  # Through the origin, nothing is centred.
        (sxx, sxy), (_, syy) = moments
        return np.array(_slope_rows(sxx, sxy, syy))
    (weight, sx, sy), (_, sxx, sxy), (_, _, syy) = moments
    slope, rest = _slope_rows(
        sxx - sx * sx / weight, sxy - sx * sy / weight, syy - sy * sy / weight
    )
    root = math.sqrt(weight)
    return np.array([[root, sx / root, sy / root], [0.0, *slope], [0.0, *rest]])


def _slope_rows(sxx: float, sxy: float, syy: float) -> list[list[float]]:
    root = math.sqrt(max(sxx, 0.0))
    explained = sxy / root if root else 0.0
    return [[root, explained], [0.0, math.sqrt(max(syy - explained**2, 0.0))]]


def triangle(matrix: Floats) -> Floats:
    """The factor of any matrix, by Householder's QR. It has no more rows than the matrix."""
    return np.ascontiguousarray(np.linalg.qr(matrix, mode="r"))


def merge_factors(first: Floats, second: Floats) -> Floats:
    return triangle(np.concatenate([first, second], axis=-2))


def block_factor(block: Block, columns: Columns) -> Floats:
    return triangle(columns(block).T)


def by_householder(rows: Rows, columns: Columns) -> Floats:
    """QR of each block, then of the stacked factors: accurate whatever the condition."""
    return rows.reduce(block_factor, merge_factors, columns)


def squared(factor: Floats) -> Floats:
    """The factor with zero rows added, so that it has as many rows as columns."""
    rows, columns = factor.shape
    return factor if rows == columns else np.vstack([factor, np.zeros((columns - rows, columns))])
