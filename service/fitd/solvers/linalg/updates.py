"""A thin QR factorisation that gains and loses columns, for kernels to call.

After Daniel, Gragg, Kaufman and Stewart (1976): a column comes in by Gram–Schmidt, and goes out by
Givens' rotations. Each costs rows · columns. Row k of `basis` is column k of Q, and `triangle` is
R. Both may be larger than what is in use.
"""

import math

from fitd.runtime.arrays import Floats
from fitd.runtime.jit import inner

#: What is left of a column holds the rounding of what was taken from it. So it is orthogonalised
#: again if less than this share of its squared length is left, which has cost it over a digit.
_CANCELLED = 1e-3


@inner(reorder=True, inline=True)
def square_of(vector: Floats) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return total


@inner(inline=True)
def _four_rows(matrix: Floats, first: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Four at a time share each load of a vector. Past the last row, it is taken again."""
    last = len(matrix) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return matrix[first], matrix[second], matrix[third], matrix[fourth]


@inner(reorder=True, inline=True)
def _four_products(matrix: Floats, first: int, vector: Floats) -> tuple[float, float, float, float]:
    """Of the vector with the rows from this one on. Past the last row they are zero."""
    a, b, c, d = _four_rows(matrix, first)
    by_a = by_b = by_c = by_d = 0.0
    for i in range(len(vector)):
        by_a += a[i] * vector[i]
        by_b += b[i] * vector[i]
        by_c += c[i] * vector[i]
        by_d += d[i] * vector[i]
    left = len(matrix) - first
    return by_a, by_b * (left > 1), by_c * (left > 2), by_d * (left > 3)


@inner(reorder=True)
def set_products(matrix: Floats, vector: Floats, products: Floats) -> None:
    """Fill in matrix @ vector. The rows may be longer than the vector."""
    for first in range(0, len(matrix), 4):
        found = _four_products(matrix, first, vector)
        for k in range(min(4, len(matrix) - first)):
            products[first + k] = found[k]


@inner(reorder=True)
def orthogonalise(basis: Floats, column: Floats, overlaps: Floats) -> float:
    """Take from the column its part along each vector of the basis, and fill in the sizes of those
    parts. Gives the length that is left."""
    for k in range(len(basis)):
        overlaps[k] = 0.0
    square = square_of(column)
    for _ in range(2):
        for first in range(0, len(basis), 4):
            found = _four_products(basis, first, column)
            a, b, c, d = _four_rows(basis, first)
            for i in range(len(column)):
                column[i] -= found[0] * a[i] + found[1] * b[i] + found[2] * c[i] + found[3] * d[i]
            for k in range(min(4, len(basis) - first)):
                overlaps[first + k] += found[k]
        before, square = square, square_of(column)
        if square >= _CANCELLED * before:
            break
    return math.sqrt(square)


@inner(reorder=True, inline=True)
def _rotate(upper: Floats, lower: Floats, cosine: float, sine: float) -> None:
    for i in range(len(upper)):
        above, below = upper[i], lower[i]
        upper[i] = cosine * above + sine * below
        lower[i] = cosine * below - sine * above


@inner(reorder=True)
def remove_column(basis: Floats, triangle: Floats, height: int, place: int) -> None:
    """Of as many columns as the basis has vectors, which have this height. The later columns move
    up a place, and the basis's last vector is no longer needed."""
    last = len(basis) - 1
    for i in range(last + 1):
        row = triangle[i, max(i - 1, place) : last + 1]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for k in range(place, last):
        length = math.hypot(triangle[k, k], triangle[k + 1, k])
        cosine, sine = triangle[k, k] / length, triangle[k + 1, k] / length
        _rotate(triangle[k, k:last], triangle[k + 1, k:last], cosine, sine)
        _rotate(basis[k, :height], basis[k + 1, :height], cosine, sine)
