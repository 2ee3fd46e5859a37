"""Ways to reduce tall rows to a small triangle.

For the matrix M = [design | target], a factor is an upper-triangular R with RᵀR = MᵀM. It holds
all that least squares needs of the rows. A `Columns` function gives one block's Mᵀ.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import check_shapes, kernel, read

Columns = Callable[[Block], Floats]
Factorise = Callable[[Rows, Columns], Floats]

#: Up to this many columns, BLAS spends more on packing than on multiplying.
NARROW = 32
#: This many values of each of those columns stay in the nearest cache together.
_CHUNK = 256
#: A pivot below this share of its diagonal entry, which is a few ε, is only rounding.
_LOST_PIVOT = 1e-15


def gram(block: Block, columns: Columns) -> Floats:
    """One block's MᵀM."""
    return gram_of(columns(block))


def gram_of(matrix: Floats) -> Floats:
    """matrix @ matrixᵀ."""
    return narrow_gram(matrix) if len(matrix) <= NARROW else np.dot(matrix, matrix.T)


@kernel(read(2), reorder=True)
def narrow_gram(matrix: Floats) -> Floats:
    """matrix @ matrixᵀ. Two rows (p, q) meet four (a to d) at a time, so that six loads feed eight
    sums. Past the last row it is taken again, into a margin that is dropped."""
    size, rows = matrix.shape
    last, out = size - 1, np.zeros((size + 3, size + 3))
    for first in range(0, rows, _CHUNK):
        for i in range(0, size, 2):
            p, q = matrix[i, first:], matrix[min(i + 1, last), first:]
            for j in range(i, size, 4):
                a, b = matrix[j, first:], matrix[min(j + 1, last), first:]
                c, d = matrix[min(j + 2, last), first:], matrix[min(j + 3, last), first:]
                pa = pb = pc = pd = qa = qb = qc = qd = 0.0
                for k in range(min(_CHUNK, rows - first)):
                    pa += p[k] * a[k]
                    pb += p[k] * b[k]
                    pc += p[k] * c[k]
                    pd += p[k] * d[k]
                    qa += q[k] * a[k]
                    qb += q[k] * b[k]
                    qc += q[k] * c[k]
                    qd += q[k] * d[k]
                for k, (by_p, by_q) in enumerate(((pa, qa), (pb, qb), (pc, qc), (pd, qd))):
                    out[i, j + k] += by_p
                    out[i + 1, j + k] += by_q
    moments = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            moments[i, j] = out[min(i, j), max(i, j)]
    return moments


@kernel(read(2), reorder=True)
def cholesky(moments: Floats) -> Floats:
    """The factor of a Gram matrix. A column that depends on earlier ones gets a row of zeros."""
    size = len(moments)
    check_shapes(moments.shape[1] == size)
    factor = np.zeros((size, size))
    for k in range(size):
        row, given = factor[k, k:], moments[k, k:]
        for j in range(size - k):
            row[j] = given[j]
        for i in range(k):
            above, multiplier = factor[i, k:], factor[i, k]
            for j in range(size - k):
                row[j] -= multiplier * above[j]
        scale = 1 / math.sqrt(row[0]) if row[0] > _LOST_PIVOT * given[0] else 0.0
        for j in range(size - k):
            row[j] *= scale
    return factor


def by_normal_equations(rows: Rows, columns: Columns) -> Floats:
    """Cholesky's factor of MᵀM: the fastest way, but it squares the condition number.

    For a straight line these are the textbook's steps: centre the sums, and divide Sxy by Sxx.
    """
    return cholesky(rows.reduce(gram, operator.add, columns))


def triangle(matrix: Floats) -> Floats:
    """The factor of any matrix, by Householder's QR. It has no more rows than the matrix."""
    return np.ascontiguousarray(np.linalg.qr(matrix, mode="r"))


def merge_factors(first: Floats, second: Floats) -> Floats:
    """The factor of the rows of both."""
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
