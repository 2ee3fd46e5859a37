"""What one request may spend: sizes and time. For memory, see `claims`."""

import math
import threading
import time

import numpy as np
from msgspec import field

from fitd.runtime.arrays import Flags
from fitd.runtime.errors import OutOfTimeError
from fitd.runtime.record import Record
from fitd.runtime.watchdog import set_flag_at

#: Time to summarise the answer that a solve has when its deadline passes.
GRACE_SECONDS = 3.0
#: Threads that share a deadline must find one overtime, or cancelling would miss some of them.
_OVERTIME_LOCK = threading.Lock()


class Limits(Record, frozen=True):
    """The limits that the core enforces. Each is the setting of the same name."""

    max_terms: int = 2_000
    max_cells: float = 50_000_000
    max_degree: int = 50
    max_formula_length: int = 2_000
    max_datasets: int = 100_000


class Deadline:
    """Tells a solve when to stop: after some seconds, or when another thread cancels it.

    Python code asks `expired` or `check`. Compiled loops cannot read a clock, so they watch `flag`.
    `setting` is the limit's name, for the refusal.
    """

    __slots__ = ("_end", "_flag", "_overtime", "_watched", "setting")

    def __init__(self, seconds: float = math.inf, setting: str = "FITD_MAX_SECONDS") -> None:
        self.setting = setting
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        """Allow this long from now. No work may be running under the deadline."""
        self._end = time.monotonic() + seconds
        self._flag = np.zeros(1, bool)
        self._watched = seconds == math.inf
        self._overtime: Deadline | None = None

    @property
    def flag(self) -> Flags:
        """An array whose one element turns true at the deadline, or a few milliseconds later.

        The thread that sets it needs the GIL, so a kernel that watches it must release the GIL.
        """
        if self.expired():
            self._flag[0] = True
        elif not self._watched:
            self._watched = True
            set_flag_at(self._end, self._flag)
        return self._flag

    @property
    def overtime(self) -> "Deadline":
        """The deadline for checking an answer: `GRACE_SECONDS` later, but cancelled with this."""
        with _OVERTIME_LOCK:
            if self._overtime is None:
                self._overtime = Deadline(self.remaining() + GRACE_SECONDS, self.setting)
            return self._overtime

    def cancel(self) -> None:
        for deadline in (self, self.overtime):
            deadline._end = min(deadline._end, time.monotonic())
            deadline._flag[0] = True

    def expired(self) -> bool:
        return time.monotonic() >= self._end

    def remaining(self) -> float:
        return self._end - time.monotonic()

    def check(self, grace: float = 0.0) -> None:
        """Stop work that has no partial answer to give, once it is `grace` seconds late."""
        if time.monotonic() - grace >= self._end:
            raise OutOfTimeError(
                "The time limit passed before there was an answer. Send less data or a simpler "
                f"model, or ask the operator to raise {self.setting}."
            )


class Budget(Record, frozen=True):
    limits: Limits = Limits()
    deadline: Deadline = field(default_factory=Deadline)
