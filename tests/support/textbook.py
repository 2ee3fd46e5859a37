"""A small line with one wild row, on which R's answers are known; and least squares by the book."""

from typing import NamedTuple

import numpy as np

X = np.arange(1.0, 15.0)
Y = np.array([2.9, 5.3, 6.8, 9.4, 10.7, 13.2, 15.1, 16.6, 23.4, 21.2, 22.7, 25.5, 26.8, 29.3])
WEIGHTS = np.array([1, 2, 1, 0.5, 3, 1, 2, 1, 1, 0.5, 2, 1, 3, 1])
WILD_ROW = 8
#: The same line without the wild row's error.
CLEAN_Y = np.where(np.arange(14) == WILD_ROW, 19.0, Y)


class Regression(NamedTuple):
    values: np.ndarray
    #: (XᵀWX)⁻¹.
    inverse: np.ndarray
    squares: float
    variance: float


def regression(design, y, weights):
    inverse = np.linalg.inv(design.T * weights @ design)
    values = inverse @ (design.T * weights @ y)
    squares = weights @ (y - design @ values) ** 2
    return Regression(values, inverse, squares, squares / (len(y) - len(values)))
