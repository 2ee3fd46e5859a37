"""Work in the caller's process: on all cores, stopped by Ctrl-C, and with nothing left behind."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Callable
from concurrent.futures import wait
from threading import current_thread, main_thread
from typing import TypeVar

import numpy as np
import psutil

from fitd.python.cores import borrowed_cores
from fitd.runtime.budget import Budget, Deadline, Limits
from fitd.runtime.collector import collector_paused
from fitd.runtime.memory_limits import MemoryLimits
from fitd.runtime.threads import start

Result = TypeVar("Result")

#: Work that is expected to take less has matrices too small for BLAS to use its threads on, and
#: would spend a tenth of its time on turning them off and on.
_TINY_SECONDS = 0.001
#: The guess is pessimistic, so work that is expected to take less hardly delays a Ctrl-C.
_BRIEF_SECONDS = 0.5
#: On Windows, Ctrl-C does not end a wait, so it is taken in pieces.
_POLL_SECONDS = 0.1
#: The collector of cycles would spend a quarter of a large batch's time on walking its replies.
#: It is paused for no longer than this, since the caller's other threads may need it.
_PAUSE_SECONDS = 2.0
#: How long work that was told to stop is waited for. Only compiling or one large product of
#: matrices takes longer, and that ends on its own.
_STOP_SECONDS = 1.0
#: Too large for a gap in the heap to serve it, and half of what the service keeps when it is freed.
_KEPT_BYTES = 16 * 2**20


@functools.cache
def _limits() -> Limits:
    """None but memory: a model's triangular factor alone has terms² doubles."""
    terms = math.isqrt(psutil.virtual_memory().total // 8)
    unlimited = dict.fromkeys(Limits.__struct_fields__, sys.maxsize)
    return MemoryLimits(**unlimited)._replace(max_terms=terms, max_degree=terms)


@functools.cache
def _keep_freed_pages() -> None:
    """glibc gives freed memory back to the system beyond twice the largest array freed so far, and
    a fit of middling size then spends a quarter of its time on getting its pages again. Freeing one
    array, which is never touched, sets that mark as any large NumPy operation would."""
    np.empty(_KEPT_BYTES, np.uint8)


def run(work: Callable[[Budget], Result], expected_seconds: float = math.inf) -> Result:
    """Do the work, with no limit on its time."""
    budget = Budget(_limits(), Deadline())
    if expected_seconds < _TINY_SECONDS:
        return work(budget)
    _keep_freed_pages()
    with borrowed_cores():
        if expected_seconds < _BRIEF_SECONDS or current_thread() is not main_thread():
            return work(budget)
        return _interruptible(work, budget)


def _interruptible(work: Callable[[Budget], Result], budget: Budget) -> Result:
    """Python handles Ctrl-C in the main thread, and not while that is in a compiled loop. So the
    work gets a thread of its own, and the main one waits to cancel its deadline."""
    with contextlib.ExitStack() as pause:
        pause.enter_context(collector_paused())
        outcome, pause_end = start(lambda: work(budget)), time.monotonic() + _PAUSE_SECONDS
        try:
            while not wait([outcome], _POLL_SECONDS).done:
                if time.monotonic() > pause_end:
                    pause.close()
        except BaseException:
            budget.deadline.cancel()
            wait([outcome], _STOP_SECONDS)
            raise
    return outcome.result()
