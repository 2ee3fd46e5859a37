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
from threadpoolctl import ThreadpoolController

from fitd.runtime.threads import use_helpers

#: OpenBLAS has one limit for the whole process. If two fits that overlap both set it, the later
#: would take the other's limit for the caller's, and leave that behind.
_LIMITING = threading.Lock()


@contextlib.contextmanager
def borrowed_cores() -> Iterator[None]:
    """Enter it on the caller's thread: if that has set a limit, threadpoolctl heeds no other."""
    # Numba's count follows the process's affinity, and joblib lowers it in its workers.
    use_helpers(numba.config.NUMBA_NUM_THREADS - 1)
    with contextlib.ExitStack() as undo:
        if _LIMITING.acquire(blocking=False):
            undo.callback(_LIMITING.release)
            undo.enter_context(_blas().limit(limits=1))
        yield


@functools.cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is done once, with SciPy's among them."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")
