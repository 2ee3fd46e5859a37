"""Anderson's acceleration (1965) of a fixed-point iteration."""

import numpy as np

from fitd.runtime.arrays import Floats

_MEMORY = 4
_SETBACKS = 5


class Anderson:
    """Extrapolates from the last few steps to where the next would be zero."""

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
        if not near or self._setbacks >= _SETBACKS:
            self._landings, self._changes = [], []
            return np.zeros(len(step))
        # Earlier landings are kept relative to the present point, so no digits cancel.
        landings = [landing - step for landing in self._landings[-_MEMORY:]]
        changes, further = self._changes[-_MEMORY:], np.zeros(len(step))
        if landings:
            shares = np.linalg.lstsq((change - np.array(changes)).T, change, rcond=1e-10)[0]
            further = shares @ np.array(landings) / max(1.0, np.abs(shares).max() / 100)
        self._landings = [landing - further for landing in landings] + [-further]
        self._changes = [*changes, change]
        return further
