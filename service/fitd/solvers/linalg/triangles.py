"""Work on the small triangular factor of [design | target], for other kernels to call."""

import math

from fitd.runtime.arrays import Floats
from fitd.runtime.jit import inner


@inner(reorder=True)
def reduce_columns(factor: Floats, held: Floats, out: Floats, work: Floats) -> float:
    """The factor of the columns that are not held, by Gram–Schmidt. A column that depends on
    earlier ones is held too. Gives the part of the residual's square that the rest can remove."""
    size = len(held)
    for j in range(size + 1):
        for i in range(size + 1):
            work[j, i], out[j, i] = factor[i, j], 0.0
    gain = 0.0
    for k in range(size):
        whole = left = 0.0
        for i in range(k + 1):
            whole += factor[i, k] ** 2
            left += work[k, i] ** 2
        if held[k] or not left > 1e-27 * whole:
            held[k], out[k, k] = 1.0, 1.0
            for i in range(k):
                out[i, k] = 0.0
            continue
        out[k, k] = math.sqrt(left)
        for j in range(k + 1, size + 1):
            overlap = 0.0
            for i in range(k + 1):
                overlap += work[k, i] * work[j, i]
            out[k, j] = overlap / out[k, k]
            overlap /= left
            for i in range(k + 1):
                work[j, i] -= overlap * work[k, i]
        gain += out[k, size] ** 2
    return gain


@inner()
def add_diagonal_row(factor: Floats, k: int, value: float, target: float, row: Floats) -> None:
    """Rotate into the factor a row that has `value` in column k, and `target` in the last."""
    size = len(row)
    for j in range(k, size):
        row[j] = 0.0
    row[k] = value
    for i in range(k, size):
        if row[i] != 0:
            length = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
            cosine, sine = factor[i, i] / length, row[i] / length
            for j in range(i, size):
                upper = factor[i, j]
                factor[i, j], row[j] = (
                    cosine * upper + sine * row[j],
                    cosine * row[j] - sine * upper,
                )
            upper = factor[i, size]
            factor[i, size], target = cosine * upper + sine * target, cosine * target - sine * upper
    factor[size, size] = math.sqrt(factor[size, size] ** 2 + target**2)


@inner()
def back_substitute(factor: Floats, out: Floats) -> None:
    size = len(out)
    for k in range(size - 1, -1, -1):
        rest = factor[k, size]
        for j in range(k + 1, size):
            rest -= factor[k, j] * out[j]
        out[k] = rest * (1 / factor[k, k])  # The division then need not wait for the sum.
