"""Long work in a terminal: its progress, Ctrl-C, and text that is safe to print."""

import itertools
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from fitd.runtime.threads import start

Result = TypeVar("Result")

_QUIET_SECONDS = 1.5
#: The width of the bar that shows a pass.
_BAR = 30
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A file's text must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class Progress:
    """Shows on standard error, if that is a terminal, what is being done and for how long."""

    stage = "Starting"

    def show_pass(self, number: int, share: float) -> None:
        """Of a source's passes over its rows."""
        self.stage = f"Pass {number} [{'#' * round(_BAR * share):-<{_BAR}}] {share:4.0%}"

    def watch(self, work: Callable[[], Result]) -> Result:
        """The work gets a thread, since Ctrl-C cannot reach a main thread that is in a kernel."""
        began, future, shown = time.monotonic(), start(work), ""
        try:
            for spinner in itertools.cycle("|/-\\"):
                if wait([future], timeout=0.1).done:
                    break
                seconds = time.monotonic() - began
                if seconds > _QUIET_SECONDS and sys.stderr.isatty():
                    shown = f"{spinner} {self.stage}, {seconds:.0f} s".ljust(len(shown))
                    print(shown, end="\r", file=sys.stderr, flush=True)
        finally:
            if shown:
                print(" " * (len(shown) + 2), end="\r", file=sys.stderr, flush=True)
        return future.result()
