"""What every solver is told, and what it answers."""

from collections.abc import Sequence
from enum import IntEnum

from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Deadline
from fitd.runtime.record import Record


class Stop(IntEnum):
    """Why a solver stopped. Compiled loops use the same numbers."""

    RUNNING = 0
    SOLVED = 1
    CONVERGED = 2
    ITERATION_LIMIT = 3
    TIME_LIMIT = 4
    STALLED = 5


class Control(Record, frozen=True):
    """When to stop. `None` leaves the choice to the solver."""

    deadline: Deadline
    max_iterations: int | None = None
    tolerance: float | None = None
    keep_history: bool = False
    #: For Levenberg–Marquardt. With 0, a start that is within the tolerance is the answer.
    min_iterations: int = 1

    def iterations_or(self, default: int) -> int:
        return default if self.max_iterations is None else self.max_iterations

    def tolerance_or(self, default: float) -> float:
        return default if self.tolerance is None else self.tolerance

    def after(self, so_far: "Solution") -> "Control":
        """What is left, once these iterations are spent."""
        if self.max_iterations is None:
            return self
        return self._replace(max_iterations=self.max_iterations - so_far.iterations)

    def interruption(self, iterations: int, default_limit: int) -> Stop:
        """The reason, if any, to stop before converging."""
        if iterations >= self.iterations_or(default_limit):
            return Stop.ITERATION_LIMIT
        return Stop.TIME_LIMIT if self.deadline.expired() else Stop.RUNNING


class Solution(Record, frozen=True):
    params: Floats
    stop: Stop = Stop.SOLVED
    iterations: int = 0
    #: The objective after each iteration.
    history: Sequence[float] | Floats = ()

    def then(self, later: "Solution") -> "Solution":
        """A later solution, with the work of both."""
        history = [*self.history, *later.history]
        return later._replace(iterations=self.iterations + later.iterations, history=history)
