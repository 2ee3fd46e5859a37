"""Double-double arithmetic: a number as high + low, good to about 32 digits.

After Dekker (1971), and Ogita, Rump and Oishi (2005). A vector of such numbers is (2, size).
"""

import numpy as np

from fitd.runtime.arrays import Floats
from fitd.runtime.jit import check_shapes, fma, inner, kernel, read


@inner()
def two_sum(a: float, b: float) -> tuple[float, float]:
    """a + b, and the error in rounding it."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inner()
def multiply(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    """a·b, as high and low parts."""
    product = a * b
    return product, fma(a, b_low, fma(a_low, b, fma(a, b, -product)))


@inner()
def add_product(
    total: float, total_low: float, a: float, a_low: float, b: float, b_low: float
) -> tuple[float, float]:
    """total + a·b. The low part gathers the errors, so it needs a last `two_sum`."""
    product, product_low = multiply(a, a_low, b, b_low)
    total, error = two_sum(total, product)
    return total, total_low + (error + product_low)


@kernel(read(2), read(1))
def add(vector: Floats, step: Floats) -> Floats:
    """A double-double vector plus a plain one."""
    check_shapes(vector.shape == (2, len(step)))
    result = np.empty_like(vector)
    for k in range(len(step)):
        total, error = two_sum(vector[0, k], step[k])
        result[0, k], result[1, k] = two_sum(total, error + vector[1, k])
    return result


@kernel(read(2), read(2, layout="A"), read(1))
def refine(vector: Floats, root: Floats, gradient: Floats) -> tuple[Floats, float]:
    """A step of iterative refinement: vector + root @ rootᵀ @ gradient. Also gives how far that
    moves the fitted values, which is the length of rootᵀ @ gradient."""
    check_shapes(len(gradient) == len(root))
    projected, step, square = np.zeros(root.shape[1]), np.zeros(len(root)), 0.0
    for k in range(len(root)):
        for j in range(len(projected)):
            projected[j] += gradient[k] * root[k, j]
    for k in range(len(root)):
        for j in range(len(projected)):
            step[k] += root[k, j] * projected[j]
    for value in projected:
        square += value * value
    return add(vector, step), square**0.5
