"""Work is shared among no more threads than were allowed, however its maps nest."""

import threading
import time

import pytest

from fitd.runtime import threads
from fitd.runtime.threads import parallel_map


@pytest.fixture(autouse=True)
def one_helper(monkeypatch):
    monkeypatch.setattr(threads, "_POOL", threads._Pool())
    threads.use_helpers(1)


def meet():
    """Fails unless two threads share the two items."""
    barrier = threading.Barrier(2, timeout=10)
    parallel_map(lambda _: barrier.wait(), range(2))


def test_a_map_within_a_shared_one_stays_on_its_thread():
    barrier = threading.Barrier(2, timeout=10)

    def own_thread(_):
        time.sleep(0.002)
        return threading.get_ident()

    def outer(_):
        barrier.wait()
        used = set(parallel_map(own_thread, range(5)))
        barrier.wait()
        return used == {threading.get_ident()}

    assert parallel_map(outer, range(2)) == [True, True]


def test_the_helper_is_free_again_after_any_map():
    for _ in range(200):
        assert parallel_map(abs, [-1, -2, 3]) == [1, 2, 3]
    meet()
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda n: 1 / n, [0, 0])
    meet()
