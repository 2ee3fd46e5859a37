"""The objective at evenly spaced iterations, in bounded memory."""

from array import array

import numpy as np

from fitd.runtime.arrays import Floats

#: A longer history is thinned to every second value.
_LONGEST = 100_000


class History:
    """It keeps nothing unless it is `wanted`."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self._kept, self._stride, self._seen = array("d"), 1, 0

    @property
    def values(self) -> Floats:
        return np.array(self._kept)

    def room(self, updates: int) -> Floats:
        """For a kernel to fill."""
        return np.empty(updates if self.wanted else 0)

    def extend(self, values: Floats | list[float]) -> None:
        """With the objective after each of some further iterations."""
        if not self.wanted:
            return
        self._kept.extend(values[-self._seen % self._stride :: self._stride])
        self._seen += len(values)
        while len(self._kept) > _LONGEST:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
