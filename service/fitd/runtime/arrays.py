"""The array types of the whole package, and two guards against overflow."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
#: Of a structured type, whose fields kernels read by name.
Records: TypeAlias = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
#: Stands in for zero as a divisor. It is near the smallest double that has all its digits.
TINY = 1e-300


def finite(matrix: Floats) -> Floats:
    """The matrix, checked before an SVD: an infinity can make LAPACK's spin for ever."""
    if not np.isfinite(matrix).all():
        raise OverflowError
    return matrix


def lengths(rows: NDArray[np.floating[Any]]) -> Floats:
    """The Euclidean length of each row, without overflow."""
    largest = np.abs(rows).max(axis=1, initial=TINY)
    return largest * np.sqrt(((rows / largest[:, None]) ** 2).sum(axis=1))
