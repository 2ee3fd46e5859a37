"""The cores of a process that fitd does not own.

A large fit shares its blocks among fitd's own threads, with which those of BLAS would fight. The
service turns them off for good; here they are off only while such a fit runs.
"""

import contextlib
import functools
import importlib
import threading
from collections.abc import Iterator

import numba
from threadpoolctl import LibController, ThreadpoolController

from fitd.runtime.threads import use_helpers

#: OpenBLAS has one limit for the whole process. If two fits that overlap both set it, the later
#: would take the other's limit for the caller's, and leave that behind.
_LIMITING = threading.Lock()


@contextlib.contextmanager
def borrowed_cores() -> Iterator[None]:
    """Enter it on the caller's thread: if that has set a limit, threadpoolctl heeds no other."""
    # Numba's count follows the process's affinity, and joblib lowers it in its workers.
    use_helpers(numba.config.NUMBA_NUM_THREADS - 1)
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    # `ThreadpoolController.limit` describes each library anew, which takes three times as long.
    lowered = []
    try:
        for library in _blas():
            if (threads := library.get_num_threads()) and threads > 1:
                lowered.append((library, threads))
                library.set_num_threads(1)
        yield
    finally:
        for library, threads in lowered:
            library.set_num_threads(threads)
        _LIMITING.release()


@functools.cache
def _blas() -> list[LibController]:
    """Finding the libraries takes milliseconds, so it is done once, with SciPy's among them."""
    importlib.import_module("scipy.linalg")
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
