"""The memory that a request claims, beside the growth of the process while it runs. Linux only."""

import ctypes
import functools
import gc
import os
import re
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.linalg.blas import dgemm

from fitd.http.admission import MemoryReservation
from fitd.http.server import ALLOCATORS
from fitd.runtime import memo
from fitd.runtime.budget import Limits
from fitd.runtime.threads import most_threads, parallel_map
from tests.support import shape_fuzzing

MIB = 2**20
#: From <linux/prctl.h>.
_PR_SET_THP_DISABLE = 41
#: The main heap can give back all its free pages. A thread's own keeps up to 32 MiB at its top,
#: which a later request would use unseen.
_ONE_HEAP = {**ALLOCATORS, "MALLOC_ARENA_MAX": "1"}
#: A thread lets go of its work as soon as it next runs, so this is long even on a busy machine.
_LINGER_SECONDS = 30
_LRU_CACHE = type(functools.cache(abs))


def count_only_touched_pages():
    """Begin this program again, unless it began with one heap: by now it is too late to ask for
    that, since importing Arrow starts a thread, which has made its own."""
    # A huge page would count 2 MiB for the first byte that is written to it.
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
    if not _ONE_HEAP.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **_ONE_HEAP})


def warm_up():
    """Call it once the service is made. NumPy's and SciPy's BLAS each keep a few MiB for every
    thread, from their first wide product on. That is the process's memory, and no request's."""
    wide = np.ones((Limits().max_terms, 512))
    parallel_map(lambda _: wide @ wide.T.copy(), range(most_threads()))
    parallel_map(lambda _: dgemm(1.0, wide, wide.T), range(most_threads()))
    gc.freeze()  # As `fitd serve` does.


def _bounded_caches():
    """Those of fitd that drop old entries. Emptied, they also make each request fill its own."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("fitd.")]
    members = [member for module in modules for member in vars(module).values()]
    caches = [member for member in members if isinstance(member, _LRU_CACHE)]
    return [cache for cache in caches if cache.cache_info().maxsize]


def _let_go_of_earlier_requests():
    """Memory that was freed during a request, or before it and not given back, would hide its use.
    A thread holds its last piece of work for a moment after the reply has been sent."""
    memo.forget_all()
    for cache in _bounded_caches():
        cache.cache_clear()
    give_up = time.monotonic() + _LINGER_SECONDS
    gc.collect()
    while any(type(found) is MemoryReservation for found in gc.get_objects()):
        assert time.monotonic() < give_up, "A request that has ended is still held."
        time.sleep(0.001)
        gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _resident_afresh():
    """The bytes that are resident with no request in hand. The peak begins again from here."""
    _let_go_of_earlier_requests()
    Path("/proc/self/clear_refs").write_text("5")
    return _peak_resident()


def _peak_resident():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(service, path, content):
    """The request's outcome, and the most bytes that it used and that it claimed."""
    claims, resize = [0], MemoryReservation.resize

    def watched(reservation, size):
        claims.append(size)
        resize(reservation, size)

    before = _resident_afresh()
    with mock.patch.object(MemoryReservation, "resize", watched):
        outcome = service.post(path, content)
    peak = _peak_resident()
    # Python gives back a spare MiB of its pools when it likes, which would offset the request's.
    return outcome, peak - min(before, _resident_afresh()), max(claims)


def check(service, seed):
    """A claim must cover the use. If all the work was done, it must also be under five times the
    use and 8 MiB; work that is refused or cut short cannot use what it claimed."""
    request, modules = shape_fuzzing.encoded(seed), len(sys.modules)
    outcome, used, claimed = measure(service, *request)
    if len(sys.modules) > modules:  # A library was loaded, which is no request's memory.
        gc.freeze()  # Each later collection would walk it.
        outcome, used, claimed = measure(service, *request)
    figures = f"{used / MIB:.1f} MiB used, {claimed / MIB:.1f} MiB claimed"
    assert used <= claimed, figures
    assert claimed < 5 * used + 8 * MIB or not outcome.is_complete, figures
    return outcome
