"""Python's collector of cycles, which work on thousands of small objects is better without."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For a stretch that makes many objects and no cycles. The collector would walk them again and
    again, and each of the program's other objects too, to find nothing.

    Where stretches overlap, the first to begin ends the pause, so that it cannot last for ever.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
