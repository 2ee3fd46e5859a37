"""The thread that sets a deadline's flag for compiled loops.

Most fits end within a millisecond, and waking a thread for each would cost more than the fit. So a
flag is only added to a queue, which the thread goes through at intervals. It forgets a flag that
nobody holds any longer, and ends when it has been idle for a while.
"""

import os
import threading
import time
import weakref
from collections import deque

from fitd.runtime.arrays import Flags

#: Seconds between rounds, and so how late a flag may be set.
_INTERVAL = 0.01
#: Rounds with nothing to watch, after which the thread ends.
_IDLE_ROUNDS = 100


class _Watchdog:
    def __init__(self) -> None:
        self._pending: deque[tuple[float, weakref.ref[Flags]]] = deque()
        self.reset()

    def reset(self) -> None:
        """As it is with no thread, which is also how a forked process finds it."""
        self._lock = threading.Lock()
        self._running = False

    def set_flag_at(self, when: float, flag: Flags) -> None:
        """Set `flag[0]` once `time.monotonic()` has passed `when`."""
        with self._lock:
            self._pending.append((when, weakref.ref(flag)))
            if not self._running:
                threading.Thread(target=self._run, name="fitd-deadlines", daemon=True).start()
                self._running = True

    def _run(self) -> None:
        idle_rounds = 0
        while True:
            time.sleep(_INTERVAL)
            with self._lock:
                idle_rounds = 0 if self._pending else idle_rounds + 1
                if idle_rounds == _IDLE_ROUNDS:
                    self._running = False
                    return
            self._set_due_flags()

    def _set_due_flags(self) -> None:
        now = time.monotonic()
        for _ in range(len(self._pending)):
            when, reference = self._pending.popleft()
            flag = reference()
            if flag is None:
                continue
            if now >= when:
                flag[0] = True
            else:
                self._pending.append((when, reference))


_WATCHDOG = _Watchdog()
set_flag_at = _WATCHDOG.set_flag_at
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WATCHDOG.reset)
