"""Who does a source's tasks, and for how long. By default it is this process's threads."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from fitd.runtime.attempts import attempt
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError
from fitd.runtime.threads import parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Is told the number of the pass over the rows, and the share of it that is done.
Watcher = Callable[[int, float], None]
#: Two readings of the clock differ by less than this, even on a busy machine.
_MOVED_SECONDS = 0.5


class ClusterError(FitError):
    """The cluster cannot do the work just now."""

    code = "cluster_unavailable"


class Clock:
    """A deadline, and the time beyond it to measure the answer that the solve then has."""

    def __init__(self, deadline: Deadline, grace: float = 0.0) -> None:
        self.deadline, self.grace = deadline, grace
        self._due = time.monotonic() + deadline.remaining()

    def check(self) -> None:
        # A deadline that has moved was cancelled, and then nobody waits for the answer.
        cancelled = self.deadline.remaining() < self._due - time.monotonic() - _MOVED_SECONDS
        self.deadline.check(0.0 if cancelled else self.grace)


class Workers:
    """Does each pass over a source on this process's threads, and reports its progress."""

    def __init__(self, deadline: Deadline, watcher: Watcher | None = None) -> None:
        self.clock, self._watcher, self._passes = Clock(deadline), watcher, 0

    def map(
        self, function: Callable[[Item, Clock], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """One pass: `function` of each item, in order."""
        self._passes += 1
        number, finished = self._passes, itertools.count(1)

        def tick() -> None:
            if self._watcher:
                self._watcher(number, next(finished) / len(items))

        # A refusal is a result, so that the first in the files is reported and not the quickest.
        for result in self._results(functools.partial(attempt, function), items, tick):
            if isinstance(result, FitError):
                raise result
            yield result

    def _results(
        self, work: Callable[[Item, Clock], Any], items: Sequence[Item], tick: Callable[[], None]
    ) -> Iterator[Any]:
        def one(item: Item) -> Any:
            result = work(item, self.clock)
            tick()
            return result

        # A few at a time, so that their summaries are merged before more are made.
        step = 4 * (os.cpu_count() or 1)
        for first in range(0, len(items), step):
            yield from parallel_map(one, items[first : first + step])

    def count(self) -> int:
        """How many tasks it takes to keep all busy. Here, a batch spreads itself."""
        return 1

    def in_process(self) -> "Workers":
        """This process's threads, to go on with the same job."""
        workers = Workers(self.clock.deadline, self._watcher)
        workers.clock, workers._passes = self.clock, self._passes
        return workers

    def close(self) -> None:
        """Give up whatever work is left."""
