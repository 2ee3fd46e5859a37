"""Lets work claim memory as it learns its size, which a request's shape does not always show.

Code that is about to hold large arrays calls `need`, `holding`, `cached` or `keep`. The claim goes
to the `Claims` that is in force, which a thread passes on to its helpers, as it does NumPy's error
state. Outside the service there is none, and nothing is counted.
"""

import contextlib
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

#: In the service, a larger array has pages of its own, which are given back when it is freed.
LARGEST_IN_HEAP = 4 * 2**20


class Claims:
    """Those of one request. `grant` is given each further amount, and may refuse it with an
    `AbortError`."""

    __slots__ = ("_held", "_lock", "_most_held", "grant", "largest")

    def __init__(self, grant: Callable[[float], None]) -> None:
        self.grant = grant
        #: By thread and purpose. A thread does one piece of work at a time, so only its largest
        #: counts.
        self.largest: dict[tuple[int, str], float] = {}
        #: What the `holding` blocks of all threads have now, and the most that they had at once.
        self._held = self._most_held = 0.0
        self._lock = threading.Lock()

    def counting(self, work: Callable[..., Result], *arguments: object) -> Result:
        """Run the work, with its claims made here."""
        token = _IN_FORCE.set(self)
        try:
            return work(*arguments)
        finally:
            _IN_FORCE.reset(token)

    def hold(self, more: float) -> None:
        """A block begins, or with a negative size it ends. Only a new peak needs a grant."""
        with self._lock:
            held = self._held + more
            if held > self._most_held:
                self.grant(held - self._most_held)
                self._most_held = held
            self._held = held

    def forget(self) -> None:
        """The work that made the claims so far has ended."""
        self.largest.clear()
        self._most_held = 0.0


_IN_FORCE: ContextVar[Claims | None] = ContextVar("claims", default=None)
#: By cache, a count of the entries that have been added.
_ADDED: dict[str, Iterator[int]] = defaultdict(itertools.count)


def need(size: float, purpose: str) -> None:
    """This thread is about to use so many bytes, beside those for other purposes."""
    if (claims := _IN_FORCE.get()) is None:
        return
    key = threading.get_ident(), purpose
    more = size - claims.largest.get(key, 0.0)
    if more > 0:
        claims.grant(more)
        claims.largest[key] = size


def cached(size: float, cache: str, entries: int) -> None:
    """So many bytes go into a cache of this many entries. A request that adds more entries claims
    the same places again."""
    need(size, f"{cache} {next(_ADDED[cache]) % entries}")


@contextlib.contextmanager
def holding(size: float) -> Iterator[None]:
    """So many bytes are used only within this block. Blocks that run in turn share one claim,
    whichever threads run them."""
    if (claims := _IN_FORCE.get()) is None:
        yield
        return
    claims.hold(size)
    try:
        yield
    finally:
        claims.hold(-size)


def keep(size: float) -> None:
    """So many more bytes will be held until the reply is sent."""
    if (claims := _IN_FORCE.get()) is not None:
        claims.grant(size)
