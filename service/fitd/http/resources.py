"""The cores and memory that the service may use: the machine's, or its control group's."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from fitd.settings import Settings

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
#: What a worker, its libraries and its share of the supervisor take before any request.
_IDLE_BYTES = 384 * 2**20
#: With less than this each, workers could not take bodies near the default limits.
_WORKER_BYTES = 2 * 2**30


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, and of all above them, whose limits hold too.

    A line of /proc/self/cgroup is `id:controllers:path`, with no controllers in version 2.
    """
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:  # Only Linux has them.
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            root = _CGROUP / controller if controllers else _CGROUP
            yield from (root / group for group in (own, *own.parents))


def _limits(controller: str, *files: tuple[str, ...]) -> Iterator[list[int]]:
    """The numbers in each set of control files, in each group where they state a limit."""
    for group, names in itertools.product(_groups(controller), files):
        try:
            words = " ".join((group / name).read_text() for name in names).split()
        except OSError:
            continue
        if words and all(map(str.isdigit, words)):
            yield [int(word) for word in words]


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("cpu", ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min([usable or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory(settings: Settings) -> int:
    limits = _limits("memory", ("memory.max",), ("memory.high",), ("memory.limit_in_bytes",))
    return settings.max_memory or min([psutil.virtual_memory().total, *(n for (n,) in limits)])


def default_workers(settings: Settings) -> int:
    return max(1, min(cores(), memory(settings) // _WORKER_BYTES))


def worker_threads(workers: int) -> int:
    return max(1, cores() // workers)


def worker_memory(settings: Settings, workers: int) -> int:
    """What one worker's requests may hold between them."""
    share = memory(settings) // workers
    return max(share - _IDLE_BYTES, share // 8)
