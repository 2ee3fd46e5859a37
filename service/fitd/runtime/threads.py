"""The threads that share one large fit.

BLAS gets one thread, because its own pool fights with other requests and other workers. Large
fits are split into blocks here instead, in a way that does not depend on the number of threads.
"""

import contextlib
import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")


class _Pool:
    """The threads that help whichever work asks while they are free."""

    def __init__(self) -> None:
        self.helpers = 0
        self._busy = 0
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(os.cpu_count(), "fitd-block")

    def share(self, work: Callable[[], None], most: int) -> list[Future[None]]:
        """Have up to `most` free helpers run `work`. More threads than cores would only fight."""
        with self._lock:
            count = max(min(most, self.helpers - self._busy), 0)
            self._busy += count
        # NumPy keeps its floating-point error state in a context variable.
        contexts = [contextvars.copy_context() for _ in range(count)]
        return [self._executor.submit(context.run, self._help, work) for context in contexts]

    def _help(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._count_busy(-1)

    def finish(self, runs: list[Future[None]]) -> None:
        """Call off the helpers that have not begun, and wait for the others. Meanwhile this
        thread's core is free for one more."""
        begun = [run for run in runs if not run.cancel()]
        self._count_busy(len(begun) - len(runs) - 1)
        try:
            for run in begun:
                run.result()
        finally:
            self._count_busy(1)

    def _count_busy(self, more: int) -> None:
        with self._lock:
            self._busy += more


class _Own(threading.local):
    turn: "threading.Lock | None" = None


_POOL, _OWN = _Pool(), _Own()


def use_threads(count: int) -> None:
    """Let one fit use up to `count` threads. Until this is called, it uses the caller's alone."""
    threadpool_limits(1, "blas")
    use_helpers(count - 1)


def use_helpers(count: int) -> None:
    """Let one fit use `count` threads beside its own. BLAS is left for the caller to limit."""
    _POOL.helpers = count


def most_threads() -> int:
    """How many threads one fit may use."""
    return _POOL.helpers + 1


def start(work: Callable[[], Result]) -> Future[Result]:
    """Begin the work on a thread of its own, which does not keep the process alive."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order.

    The caller works too, and never waits for a helper that has not begun. So calls may nest, and
    a busy pool slows nobody.
    """
    if len(items) < 2 or not _POOL.helpers:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    turns, failed = itertools.count(), threading.Event()

    def work() -> None:
        try:
            while (index := next(turns)) < len(items) and not failed.is_set():
                results[index] = function(items[index])
        except BaseException:
            failed.set()
            raise

    helpers = _POOL.share(work, len(items) - 1)
    try:
        work()
    finally:
        if helpers:
            _POOL.finish(helpers)
    return [results[index] for index in range(len(items))]


def alongside(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    """Both results. A helper takes one of the two if it is free, and otherwise they run in turn."""
    works: list[Callable[[], Any]] = [first, second]
    one, other = parallel_map(lambda work: work(), works)
    return one, other


@contextlib.contextmanager
def locked(turn: threading.Lock) -> Iterator[None]:
    """Threads that all run Python only fight over the GIL, so they take turns at that."""
    with turn:
        _OWN.turn = turn
        try:
            yield
        finally:
            _OWN.turn = None


def unlocked(kernel: Callable[..., Result], *arguments: object) -> Result:
    """Run a long kernel, while another thread has this one's turn."""
    if (turn := _OWN.turn) is None:
        return kernel(*arguments)
    turn.release()
    try:
        return kernel(*arguments)
    finally:
        turn.acquire()
