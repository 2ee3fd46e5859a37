"""Keeps worker processes alive: it replaces any that dies, and kills any that hangs."""

import contextlib
import ctypes
import logging
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.sharedctypes import RawValue

from uvicorn.config import STARTUP_FAILURE

#: Seconds between a worker's heartbeats, and between the supervisor's looks at them.
_BEAT_SECONDS = 0.5
#: Looks without a heartbeat, after which a worker is hung and not just starved of the CPU.
_MOST_MISSED_BEATS = 120

logger = logging.getLogger(__name__)


class _WorkerProcess:
    def __init__(self, work: Callable[[int], None], number: int) -> None:
        self._missed_beats = RawValue(ctypes.c_int64, 0)
        # A fork would copy the supervisor's threads' locks, but not the threads.
        self.process = multiprocessing.get_context("spawn").Process(
            target=_run_worker, args=(work, number, self._missed_beats)
        )
        self.process.start()

    def kill_if_hung(self) -> None:
        self._missed_beats.value += 1
        if self._missed_beats.value > _MOST_MISSED_BEATS:
            self.process.kill()


def supervise(work: Callable[[int], None], count: int, on_stop: Callable[[], None]) -> int:
    """Run `work(number)` in each of `count` processes until SIGTERM or Ctrl-C.

    Then call `on_stop`, and wait for the workers to finish. Gives the exit status.
    """
    signals: list[int] = []
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: signals.append(number))
    workers = [_WorkerProcess(work, number) for number in range(count)]
    try:
        while True:
            time.sleep(_BEAT_SECONDS)
            if signals:
                return 0
            for number, worker in enumerate(workers):
                status = worker.process.exitcode
                if status is None:
                    worker.kill_if_hung()
                elif status == STARTUP_FAILURE:
                    logger.error("A worker failed to start, as its replacement would. Stopping.")
                    return status
                else:
                    logger.warning("Worker %d ended with status %d.", worker.process.pid, status)
                    workers[number] = _WorkerProcess(work, number)
    finally:
        on_stop()
        _stop(workers)


def _stop(workers: list[_WorkerProcess]) -> None:
    for worker in workers:
        worker.process.terminate()
    for worker in workers:
        while not wait([worker.process.sentinel], _BEAT_SECONDS):
            worker.kill_if_hung()
        worker.process.join()


def _run_worker(work: Callable[[int], None], number: int, missed_beats: ctypes.c_int64) -> None:
    threading.Thread(target=_beat, args=(missed_beats,), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        work(number)


def _beat(missed_beats: ctypes.c_int64) -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    while supervisor.is_alive():
        missed_beats.value = 0
        supervisor.join(_BEAT_SECONDS)
    # A supervisor that is killed must not leave its workers on the port.
    signal.raise_signal(signal.SIGTERM)
