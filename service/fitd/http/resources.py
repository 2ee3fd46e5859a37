"""The cores and memory that the service may use: the machine's, or its container's."""

import math
import os
from pathlib import Path

import psutil

from fitd.settings import Settings

_CGROUP = Path("/sys/fs/cgroup")
#: What a worker, its libraries and its share of the supervisor take before any request.
_IDLE_BYTES = 384 * 2**20
#: With less than this each, workers could not take bodies near the default limits.
_WORKER_BYTES = 2 * 2**30


def _limit(*names: str) -> list[int]:
    """The numbers in a container's control files. None are there if it has no such limit."""
    try:
        words = " ".join((_CGROUP / name).read_text() for name in names).split()
    except OSError:
        return []
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return int(min(usable or 1, math.ceil(quota[0] / quota[1]) if quota else math.inf))


def memory(settings: Settings) -> int:
    container = _limit("memory.max") or _limit("memory/memory.limit_in_bytes")
    return settings.max_memory or min([psutil.virtual_memory().total, *container])


def default_workers(settings: Settings) -> int:
    return max(1, min(cores(), memory(settings) // _WORKER_BYTES))


def worker_threads(workers: int) -> int:
    return max(1, cores() // workers)


def worker_memory(settings: Settings, workers: int) -> int:
    """What one worker's requests may hold between them."""
    share = memory(settings) // workers
    return max(share - _IDLE_BYTES, share // 8)
