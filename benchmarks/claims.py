"""The memory that a request claims, beside the growth of the process while it runs. Linux only."""

import ctypes
import gc
import re
from pathlib import Path
from unittest import mock

from fitd.http.admission import MemoryReservation
from fitd.http.server import ALLOCATORS
from tests.support import shape_fuzzing

MIB = 2**20
#: From <malloc.h> and <linux/prctl.h>.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX, _PR_SET_THP_DISABLE = -1, -3, -8, 41


def count_only_touched_pages():
    """Call it before any thread starts. One heap can give back all that is free, which a thread's
    own cannot; and a huge page would count 2 MiB for the first byte that is written to it."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, int(ALLOCATORS["MALLOC_MMAP_THRESHOLD_"]))
    libc.mallopt(_M_TRIM_THRESHOLD, int(ALLOCATORS["MALLOC_TRIM_THRESHOLD_"]))
    libc.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)


def _peak_resident():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(service, path, content):
    """The request's outcome, and the most bytes that it used and that it claimed."""
    claims, resize = [0], MemoryReservation.resize

    def watched(reservation, size):
        claims.append(size)
        resize(reservation, size)

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed pages that are used again would not count.
    Path("/proc/self/clear_refs").write_text("5")  # The peak begins again from here.
    before = _peak_resident()
    with mock.patch.object(MemoryReservation, "resize", watched):
        outcome = service.post(path, content)
    return outcome, _peak_resident() - before, max(claims)


def check(service, seed):
    """A claim must cover the use. If all the work was done, it must also be under five times the
    use and 8 MiB; work that is refused or cut short cannot use what it claimed."""
    request = shape_fuzzing.encoded(seed)
    outcome, used, claimed = measure(service, *request)
    if used > claimed:  # The first use of a library loads it, which is no request's memory.
        outcome, used, claimed = measure(service, *request)
    figures = f"{used / MIB:.1f} MiB used, {claimed / MIB:.1f} MiB claimed"
    assert used <= claimed, figures
    assert claimed < 5 * used + 8 * MIB or not outcome.is_complete, figures
    return outcome
