"""Anderson's acceleration (1965) of a fixed-point iteration."""

import numpy as np

from fitd.runtime.arrays import Floats

#: How many earlier steps are combined. Older ones were taken too far from the fixed point.
_MEMORY = 4
#: After this many leaps that made the next step longer, the plain iteration is left to finish.
_MAX_SETBACKS = 5
#: Successive changes are nearly parallel, so smaller singular values than this share are ignored.
_RANK_TOLERANCE = 1e-10
#: A leap is shortened until no earlier step has a larger coefficient than this.
_MAX_COEFFICIENT = 100


class Anderson:
    """Finds the combination of the last few steps' changes that is shortest, and leaps to the same
    combination of the points at which those steps landed."""

    def __init__(self) -> None:
        self._landings: list[Floats] = []
        self._changes: list[Floats] = []
        self._setbacks = 0

    def leap(self, step: Floats, change: Floats, near: bool) -> Floats:
        """How much further to go, after a step whose effect is `change`. It is zero until the
        iteration is `near` its end, and for good once leaping has often made steps longer."""
        if self._changes and change @ change > self._changes[-1] @ self._changes[-1]:
            self._setbacks += len(self._changes) > 1
            self._landings, self._changes = [], []
        if not near or self._setbacks >= _MAX_SETBACKS:
            self._landings, self._changes = [], []
            return np.zeros(len(step))
        # Earlier landings are kept relative to the present point, so no digits cancel.
        landings = [landing - step for landing in self._landings[-_MEMORY:]]
        changes, further = self._changes[-_MEMORY:], np.zeros(len(step))
        if landings:
            differences = (change - np.array(changes)).T
            coefficients = np.linalg.lstsq(differences, change, rcond=_RANK_TOLERANCE)[0]
            shortening = max(1.0, np.abs(coefficients).max() / _MAX_COEFFICIENT)
            further = coefficients @ np.array(landings) / shortening
        self._landings = [landing - further for landing in landings] + [-further]
        self._changes = [*changes, change]
        return further
