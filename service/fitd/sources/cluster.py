"""A source's tasks on a Dask cluster, which schedules them and repeats those of a lost worker."""

import contextlib
import functools
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle
import distributed
import numpy as np

from fitd import __version__
from fitd.runtime.budget import Deadline
from fitd.runtime.threads import use_threads
from fitd.sources.workers import Clock, ClusterError, Item, Watcher, Workers

_CONNECT_SECONDS = 5
#: How long a cluster may be without workers, as it is while they restart.
_EMPTY_SECONDS = 15
_POLL_SECONDS = 0.1
#: How long the result of a finished task may take to arrive, before the clock is looked at again.
_FETCH_SECONDS = 5
_LOADING = threading.Lock()


class Cluster(Workers):
    """The workers of the Dask scheduler at `address`."""

    def __init__(self, address: str, deadline: Deadline, watcher: Watcher | None = None) -> None:
        super().__init__(deadline, watcher)
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False, name="fitd"
            )
        except (OSError, ValueError):
            raise ClusterError(
                "The Dask scheduler cannot be reached. Start it, or correct FITD_SCHEDULER."
            ) from None

    def _results(
        self, work: Callable[[Item, Clock], Any], items: Sequence[Item], tick: Callable[[], None]
    ) -> Iterator[Any]:
        # As bytes, the work passes through the scheduler without its loading the solvers.
        shared = {
            "work": cloudpickle.dumps(work),
            "due": time.time() + self.clock.deadline.remaining(),
            "setting": self.clock.deadline.setting,
            "grace": self.clock.grace,
            "version": __version__,
        }
        name = f"fitd-{uuid.uuid4().hex}"
        keys = [(name, index) for index in range(len(items))]
        packed = [pickle.dumps(item) for item in items]
        with _explained():
            futures = self._client.map(_run, packed, key=keys, **shared)[::-1]
            while futures:
                # A future that is dropped frees its result on the worker.
                result = self._result(futures.pop())
                tick()
                yield result

    def _result(self, future: distributed.Future[Any]) -> Any:
        staffed, finished = time.monotonic(), threading.Event()
        future.add_done_callback(lambda _: finished.set())
        while True:
            self.clock.check()
            # A timeout cancels the fetch itself, so the wait for the task is kept apart from it.
            if finished.wait(_POLL_SECONDS):
                with contextlib.suppress(TimeoutError):
                    return future.result(_FETCH_SECONDS)
            if self._client.status != "running":
                raise ConnectionError
            if self._client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _EMPTY_SECONDS:
                raise ClusterError("The Dask scheduler has no workers. Start some.")

    def count(self) -> int:
        with _explained():
            return max(1, sum(self._client.nthreads().values()))

    def close(self) -> None:
        # The scheduler cancels the tasks of a client that leaves, or whose process ends.
        with contextlib.suppress(OSError):
            self._client.close(_CONNECT_SECONDS)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise ClusterError(
            "Dask workers keep dying on this fit. Give them more memory or fewer threads, and "
            "check that each has fitd installed."
        ) from None
    except ImportError:
        raise ClusterError("Install fitd on the Dask scheduler and on each worker.") from None
    except (OSError, CancelledError, distributed.client.ClosedClientError):
        raise ClusterError(
            "The Dask scheduler (FITD_SCHEDULER) was lost during the fit. Try again."
        ) from None


@functools.cache
def _prepare_worker() -> None:
    """Dask's threads share the cores, so BLAS gets one. It must be loaded to be told."""
    import fitd.operations  # noqa: F401

    use_threads(1)


@np.errstate(all="ignore")
def _run(item: bytes, work: bytes, due: float, setting: str, grace: float, version: str) -> Any:
    if version != __version__:
        return ClusterError(f"A Dask worker has fitd {__version__}. Install {version} there.")
    with _LOADING:
        _prepare_worker()
        function = pickle.loads(work)
    deadline, finished = Deadline(due - time.time(), setting), threading.Event()
    clock, worker = Clock(deadline, grace), distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def watch() -> None:
        """Dask cannot stop a task that has begun. It only marks it as cancelled."""
        while not finished.wait(_POLL_SECONDS):
            if task.state == "cancelled":
                clock.grace = 0.0
                deadline.cancel()

    threading.Thread(target=watch, daemon=True).start()
    try:
        return function(pickle.loads(item), clock)
    finally:
        finished.set()
