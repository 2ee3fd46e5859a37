"""A deadline reaches compiled loops with no help from whoever made it."""

import json
import os
import subprocess
import sys
import time

import numba
import numpy as np
import pytest

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import OutOfTimeError
from tests.support.serving import SOURCE


@numba.njit(nogil=True)
def spin(flag, scratch):
    """It writes to an array, as a solver does, so the flag must be read anew each time."""
    while not flag[0] and scratch[0] < 2e10:
        scratch[0] += 1
    return flag[0]


def test_a_compiled_loop_stops_at_the_deadline_and_not_before():
    scratch = np.zeros(1)
    spin(Deadline(0).flag, scratch)
    start, deadline = time.monotonic(), Deadline(0.1)
    assert spin(deadline.flag, scratch)
    assert time.monotonic() - start >= 0.1


def test_a_restart_is_not_cut_short_by_the_earlier_end():
    deadline = Deadline(0.02)
    earlier = deadline.flag
    deadline.restart(1000)
    later = deadline.flag
    while not earlier[0]:
        time.sleep(0.01)
    assert not later[0] and not deadline.expired()
    deadline.cancel()
    assert later[0] and deadline.expired()


def test_the_refusal_names_the_setting():
    with pytest.raises(OutOfTimeError, match="FITD_MAX_SOURCE_SECONDS"):
        Deadline(0, "FITD_MAX_SOURCE_SECONDS").check()


def test_the_command_line_stops_a_curve_that_runs_away():
    x = np.linspace(0.1, 10, 20)
    request = {
        "x": x.tolist(),
        "y": (1 + np.exp(-x / 3)).tolist(),
        "model": "gompertz",
        # From here it creeps towards infinity for millions of steps, in one compiled loop.
        "parameters": {"a": {"start": 3}, "k": {"start": -0.1}, "x0": {"start": 5}},
        "method": {"type": "auto", "max_iterations": 10**8},
    }
    done = subprocess.run(
        [sys.executable, "-m", "fitd", "fit", "-", "--json"],
        input=json.dumps(request),
        env=os.environ | {"FITD_MAX_SECONDS": "1.5", "PYTHONPATH": str(SOURCE)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "time_limit" in done.stdout or "FITD_MAX_SECONDS" in done.stderr
