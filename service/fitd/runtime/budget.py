"""What one request may spend: sizes and time."""

import math
import time

import numpy as np
from msgspec import field

from fitd.runtime.errors import OutOfTimeError
from fitd.runtime.record import Record


class Limits(Record, frozen=True):
    """The limits that the core enforces. Each is the setting of the same name."""

    max_terms: int = 2_000
    max_cells: float = 50_000_000
    max_degree: int = 50
    max_formula_length: int = 2_000
    max_datasets: int = 100_000


class Deadline:
    """Tells a solve when to stop: after some seconds, or when another thread cancels it.

    Compiled loops cannot read a clock, so they watch `flag`, which `cancel` sets. Whoever must
    have a prompt stop calls `cancel` from a timer.
    """

    __slots__ = ("_end", "flag")

    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds
        self.flag = np.zeros(1, bool)

    def cancel(self) -> None:
        self._end = min(self._end, time.monotonic())
        self.flag[0] = True

    def expired(self) -> bool:
        return time.monotonic() >= self._end

    def remaining(self) -> float:
        return self._end - time.monotonic()

    def check(self, grace: float = 0.0) -> None:
        """Stop work that has no partial answer to give, once it is `grace` seconds late."""
        if time.monotonic() - grace >= self._end:
            raise OutOfTimeError(
                "The time limit passed before there was an answer. Send less data or a simpler "
                "model, or ask the operator to raise FITD_MAX_SECONDS."
            )


class Budget(Record, frozen=True):
    limits: Limits = Limits()
    deadline: Deadline = field(default_factory=Deadline)
