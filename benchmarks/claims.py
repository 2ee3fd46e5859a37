"""The memory that a request claims, beside the growth of the process while it runs. Linux only."""

import ctypes
import gc
import os
import re
import sys
from pathlib import Path
from unittest import mock

from fitd.http.admission import MemoryReservation
from fitd.http.server import ALLOCATORS
from fitd.runtime import memo
from tests.support import shape_fuzzing

MIB = 2**20
#: From <linux/prctl.h>.
_PR_SET_THP_DISABLE = 41
#: The main heap can give back all that is free. A thread's own keeps up to 32 MiB at its top,
#: which a later request would use unseen.
_ONE_HEAP = {**ALLOCATORS, "MALLOC_ARENA_MAX": "1"}


def count_only_touched_pages():
    """Begin this program again, unless it began with one heap: by now it is too late to ask for
    that, since importing Arrow starts a thread, which has made its own."""
    # A huge page would count 2 MiB for the first byte that is written to it.
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
    if not _ONE_HEAP.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **_ONE_HEAP})


def _peak_resident():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(service, path, content):
    """The request's outcome, and the most bytes that it used and that it claimed."""
    claims, resize = [0], MemoryReservation.resize

    def watched(reservation, size):
        claims.append(size)
        resize(reservation, size)

    memo.forget_all()  # What earlier requests left there could be freed during this one.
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
    request, modules = shape_fuzzing.encoded(seed), len(sys.modules)
    outcome, used, claimed = measure(service, *request)
    if len(sys.modules) > modules:  # A library was loaded, which is no request's memory.
        outcome, used, claimed = measure(service, *request)
    figures = f"{used / MIB:.1f} MiB used, {claimed / MIB:.1f} MiB claimed"
    assert used <= claimed, figures
    assert claimed < 5 * used + 8 * MIB or not outcome.is_complete, figures
    return outcome
