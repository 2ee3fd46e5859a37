"""The M-estimators."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitd.runtime.arrays import Floats


class Psi(NamedTuple):
    """An M-estimator, as functions of u = |residual| / (tuning · scale)."""

    #: The default, which gives 95% efficiency under normal noise.
    tuning: float
    #: ψ(u) / u.
    weight: Callable[[Floats], Floats]
    #: ψ′(u).
    slope: Callable[[Floats], Floats]
    #: ρ(u) / u², which is 1 near zero.
    loss: Callable[[Floats], Floats]


def _within(u: Floats) -> Floats:
    return np.minimum(u, 1.0) ** 2


PSI = {
    "huber": Psi(
        1.345,
        lambda u: 1 / np.maximum(u, 1.0),
        lambda u: np.where(u <= 1, 1.0, 0.0),
        lambda u: (2 - 1 / np.maximum(u, 1.0)) / np.maximum(u, 1.0),
    ),
    "bisquare": Psi(
        4.685,
        lambda u: (1 - _within(u)) ** 2,
        lambda u: (1 - _within(u)) * (1 - 5 * _within(u)),
        lambda u: (1 - _within(u) + _within(u) ** 2 / 3) / np.maximum(u, 1.0) ** 2,
    ),
}
