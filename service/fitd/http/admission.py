"""Admits work by its expected time and memory, and refuses it when the worker is full.

Lanes are used only on the event loop. Memory is also claimed by the threads that do the work.
"""

import asyncio
import math
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Self

from fitd.http.replies import RefusedError
from fitd.settings import Settings

QUICK_SECONDS = 0.05
#: Stands for work that is known only to be slow.
SLOW_SECONDS = sys.float_info.max
#: The most expected seconds of each lane. Work waits only behind work of its own size.
#: The last is for sources, which have a far longer deadline.
_LANES = {"quick": QUICK_SECONDS, "medium": 2.0, "slow": SLOW_SECONDS, "open-ended": math.inf}
#: Requests that hold less than this may use a tenth of the memory that larger ones may not.
_SMALL_BYTES = 16 * 2**20


def _busy(cause: str) -> RefusedError:
    detail = f"The service is busy: {cause}. Send the request again after Retry-After seconds."
    return RefusedError(503, "busy", detail, {"retry-after": "1"})


class Lane:
    """A few threads, and a bounded queue for them."""

    def __init__(self, name: str, threads: int, settings: Settings) -> None:
        self._pool = ThreadPoolExecutor(threads, f"fitd-{name}")
        self._free = asyncio.Semaphore(threads)
        self._settings = settings
        self._waiting = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Executor]:
        """Wait until a thread is free, and keep it."""
        if self._free.locked() and self._waiting >= self._settings.max_queue:
            raise _busy("its queue is full (FITD_MAX_QUEUE)")
        self._waiting += 1
        try:
            async with asyncio.timeout(self._settings.max_wait_seconds):
                await self._free.acquire()
        except TimeoutError:
            raise _busy("no thread came free in time (FITD_MAX_WAIT_SECONDS)") from None
        finally:
            self._waiting -= 1
        try:
            yield self._pool
        finally:
            self._free.release()


class Capacity:
    """One worker's threads and memory."""

    def __init__(self, settings: Settings, threads: int, memory: int) -> None:
        # With two threads at least, no single request can fill a lane.
        self._lanes = [
            (most, Lane(name, max(2, threads), settings)) for name, most in _LANES.items()
        ]
        self._memory = memory
        self.held = 0
        self.lock = threading.RLock()

    def lane(self, seconds: float) -> Lane:
        return next(lane for most, lane in self._lanes if seconds <= most)

    def check(self, held: float, wanted: float) -> None:
        """Refuse a request that holds `held` bytes, unless it can have `wanted` in all."""
        room = self._memory if wanted < _SMALL_BYTES else 0.9 * self._memory
        if wanted > room:
            raise RefusedError(
                413,
                "too_large",
                f"This request needs about {wanted / 2**20:,.0f} MiB of memory, and a worker has "
                f"{room / 2**20:,.0f} MiB for it. Send less data or a simpler model, or ask the "
                "operator to raise FITD_MAX_MEMORY.",
            )
        if wanted > held and self.held - held + wanted > room:
            raise _busy("its memory is taken (FITD_MAX_MEMORY)")


class MemoryReservation:
    """The memory that one request holds, until the end of its `with` block."""

    __slots__ = ("_capacity", "_held")

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._held = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.settle(0)

    def check(self, size: float) -> None:
        self._capacity.check(self._held, size)

    def resize(self, size: float) -> None:
        with self._capacity.lock:
            if size > self._held:
                self.check(size)
            self.settle(int(size))

    def grow(self, more: float) -> None:
        with self._capacity.lock:
            self.resize(self._held + more)

    def settle(self, size: int) -> None:
        """Hold just this much, which is already spent."""
        with self._capacity.lock:
            self._capacity.held += size - self._held
            self._held = size
