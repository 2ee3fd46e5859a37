"""Linear least squares on an orthonormal basis, with directions added or rows taken out.

A basis is (directions, rows). All of this is compiled into the kernels that call it.
"""

import math

import numpy as np

from fitd.runtime.arrays import TINY, Flags, Floats
from fitd.runtime.jit import inner

#: A vector that keeps less than this share of its squares outside a basis lies within it.
_DEPENDENT = 1e-18
#: A row whose leverage is this close to 1 decides a parameter alone, and cannot be judged. It
#: is some hundreds of roundings, so that a row whose x is far beyond the others still can be.
EXACT_ROW = 1e-13
#: So many vectors, of the most rows that are checked at once, fit in half a megabyte of cache.
_PANEL = 8


@inner(reorder=True)
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner(inline=True)
def _take_out(vector: Floats, direction: Floats) -> None:
    overlap = dot(direction, vector)
    for i in range(len(vector)):
        vector[i] -= overlap * direction[i]


@inner()
def project_out(vector: Floats, basis: Floats, size: int) -> None:
    """Take from the vector its part along the first `size` directions (modified Gram–Schmidt)."""
    for k in range(size):
        _take_out(vector, basis[k])


@inner()
def extend(basis: Floats, size: int) -> int:
    """Make `basis[size]` orthonormal to the directions before it. Gives the new size, which is the
    old one if it adds nothing."""
    vector = basis[size]
    before = dot(vector, vector)
    project_out(vector, basis, size)
    return size + _normalise(vector, before)


@inner(inline=True)
def _normalise(vector: Floats, before: float) -> bool:
    """Give length 1 to what projection has left of a vector, whose squares were `before`. Gives
    `False` instead if that is only rounding."""
    after = dot(vector, vector)
    if not after > _DEPENDENT * before + TINY:
        return False
    shrink = 1 / math.sqrt(after)
    for i in range(len(vector)):
        vector[i] *= shrink
    return True


@inner()
def orthonormalise(vectors: Floats, basis: Floats, halt: Flags) -> int:
    """Fill the basis with directions that span the vectors, or stop part-way at a `halt`. Gives
    how many there are.

    This is `extend` by each in turn. But a large basis is slow to fetch from memory, so each of
    its directions is taken out of a whole panel of vectors at once.
    """
    size = int(np.int64(0))  # From a literal, Numba would compile each helper twice.
    for first in range(0, len(vectors), _PANEL):
        if halt[0]:
            break
        count, earlier = min(_PANEL, len(vectors) - first), size
        panel = basis[earlier : earlier + count]
        for j in range(count):
            for i in range(vectors.shape[1]):
                panel[j, i] = vectors[first + j, i]
        for k in range(earlier):
            for j in range(count):
                _take_out(panel[j], basis[k])
        for j in range(count):
            if size < earlier + j:  # A dependent vector has left a gap.
                for i in range(vectors.shape[1]):
                    basis[size, i] = panel[j, i]
            for k in range(earlier, size):
                _take_out(basis[size], basis[k])
            size += _normalise(basis[size], dot(vectors[first + j], vectors[first + j]))
    return size


@inner()
def delete_row(
    row: int, basis: Floats, size: int, residuals: Floats, rest: Floats, hat: Floats
) -> None:
    """Update a fit to the one without this row. `rest` is 1 − leverage, and `hat` is work space.

    With v the row's column of the hat matrix and h its leverage, the residuals gain v r / (1 − h),
    and the leverages v² / (1 − h) (Belsley, Kuh and Welsch, 1980).
    """
    rows, own_rest = len(residuals), rest[row]
    for i in range(rows):
        hat[i] = 0.0
    for k in range(size):
        own = basis[k, row]
        for i in range(rows):
            hat[i] += own * basis[k, i]
    # This is (1 / √(1 − h) − 1) / h, which keeps the basis orthonormal on the other rows.
    stretch = 1 / (own_rest + math.sqrt(own_rest))
    for k in range(size):
        own = basis[k, row] * stretch
        for i in range(rows):
            basis[k, i] += own * hat[i]
        basis[k, row] = 0.0
    by_rest = 1 / own_rest
    miss = residuals[row] * by_rest
    for i in range(rows):
        residuals[i] += hat[i] * miss
        rest[i] -= hat[i] * hat[i] * by_rest
    residuals[row], rest[row] = 0.0, 1.0


@inner()
def log_f_tail(share_left: float, added: int, spare: float) -> float:
    """The log of the p-value of one or two `added` terms that leave this share x of the squares,
    on `spare` degrees of freedom.

    x is Beta(a, b) for a = spare/2 and b = added/2. Its tail is at most
    xᵃ (1 − x)ᵇ⁻¹ / (a B(a, b)), which is exact for two terms, and for one is within a tenth
    wherever p < 0.001.
    """
    if not (spare > 0 and share_left < 1):
        return 0.0
    a = spare / 2
    log_tail = a * math.log(max(share_left, TINY))
    if added == 2:
        return log_tail
    # a B(a, ½) = √π Γ(a + 1) / Γ(a + ½), and that ratio is just above √(a + ¼) (Watson, 1959).
    return log_tail - math.log(math.pi * (a + 0.25) * (1 - share_left)) / 2
