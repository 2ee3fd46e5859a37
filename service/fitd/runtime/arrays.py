"""The array types of the whole package."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)


def finite(matrix: Floats) -> Floats:
    """The matrix, checked before an SVD: an infinity can make LAPACK's spin for ever."""
    if not np.isfinite(matrix).all():
        raise OverflowError
    return matrix
