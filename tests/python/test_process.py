"""fitd as a guest in the caller's process."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401 (its BLAS is among those that are counted)
from threadpoolctl import threadpool_info, threadpool_limits

import fitd
from fitd import driver
from fitd.python import running
from tests.support.assays import DOSE, response
from tests.support.fits import plane, polynomial
from tests.support.serving import ENDLESS, SOURCE

UNCHANGED = """
import sys
import fitd
assert not {"numpy", "numba", "pydantic", "httpx"} & set(sys.modules)

import gc, os, signal, warnings
import numpy as np, scipy.linalg, threadpoolctl

def state():
    return (
        [library["num_threads"] for library in threadpoolctl.threadpool_info()],
        gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval(),
        signal.getsignal(signal.SIGINT), np.geterr(), np.get_printoptions(), dict(os.environ),
        np.random.get_state()[1].tolist(),
    )

np.seterr(all="raise")
before = state()
x = np.linspace(0, 1, 300_000)
fitd.fit(x[:9], x[:9] * 1e-200).predict([1e-200])
fitd.fit(x, np.exp(-x), model="exponential")
assert state() == before
assert "pandas" not in sys.modules
"""


def test_the_process_is_left_as_it_was():
    env = {**os.environ, "PYTHONPATH": str(SOURCE)}
    ran = subprocess.run([sys.executable, "-c", UNCHANGED], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture
def seen(monkeypatch):
    """The thread and the BLAS threads that each fit ran with."""
    found, fit = [], driver.fit_one

    def spy(*arguments):
        found.append((threading.current_thread(), blas_threads()))
        return fit(*arguments)

    monkeypatch.setattr(driver, "fit_one", spy)
    return found


def test_a_tiny_fit_stays_on_the_callers_thread(seen):
    fitd.fit(DOSE, response(), model="four_pl")
    assert [thread for thread, _ in seen] == [threading.current_thread()]


def test_a_large_fit_holds_blas_to_one_thread_while_it_runs(seen):
    x, y, _ = plane(0, rows=100_000)
    with threadpool_limits(2, "blas"):
        fitd.fit(x, y, loss="huber")
        assert blas_threads() == {2}
    assert [threads for _, threads in seen] == [{1}]


def test_fits_that_overlap_give_blas_its_threads_back():
    x, y, _ = plane(0, rows=100_000)
    before = blas_threads()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: fitd.fit(x, y), range(12)))
    assert blas_threads() == before
    assert all(fit == fits[0] for fit in fits)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no pthread_kill")
def test_ctrl_c_stops_a_compiled_loop(seen):
    fitd.fit(**ENDLESS | {"method": ENDLESS["method"] | {"max_iterations": 10}})

    def press():
        give_up = time.monotonic() + 10
        while len(seen) < 2 and time.monotonic() < give_up:
            time.sleep(0.01)
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A shell starts its background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fitd.fit(**ENDLESS)
    finally:
        signal.signal(signal.SIGINT, handler)
    worker, _ = seen[1]
    worker.join(10)
    assert not worker.is_alive()


def test_long_work_gives_the_collector_back(monkeypatch):
    monkeypatch.setattr(running, "_PAUSE_SECONDS", 0.0)

    def work(_):
        was_paused, give_up = not gc.isenabled(), time.monotonic() + 10
        while not gc.isenabled() and time.monotonic() < give_up:
            time.sleep(0.01)
        return was_paused, gc.isenabled()

    assert running.run(work) == (True, True)


def test_only_memory_limits_a_size(remote):
    x = np.linspace(-1, 1, 400)
    assert len(fitd.fit(x, np.sin(9 * x), model=polynomial(55)).coefficients) == 56
    with pytest.raises(fitd.FitError, match="FITD_MAX_DEGREE"):
        remote.fit(x, np.sin(9 * x), model=polynomial(55))
    with pytest.raises(fitd.FitError, match=r"terms.*memory"):
        fitd.fit(np.ones((5, 20)), np.ones(5), model=polynomial(50))
