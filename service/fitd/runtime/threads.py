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
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Pool:
    helpers = 0
    executor = ThreadPoolExecutor(os.cpu_count(), "fitd-block")


class _Own(threading.local):
    turn: "threading.Lock | None" = None


_OWN = _Own()


def use_threads(count: int) -> None:
    """Let one fit use up to `count` threads. Until this is called, it uses the caller's alone."""
    threadpool_limits(1, "blas")
    use_helpers(count - 1)


def use_helpers(count: int) -> None:
    """Let one fit use `count` threads beside its own. BLAS is left for the caller to limit."""
    _Pool.helpers = count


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
    if len(items) < 2 or not _Pool.helpers:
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

    # NumPy keeps its floating-point error state in a context variable.
    helpers = [
        _Pool.executor.submit(contextvars.copy_context().run, work)
        for _ in range(min(_Pool.helpers, len(items) - 1))
    ]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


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
