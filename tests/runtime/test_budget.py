"""A deadline reaches compiled loops with no help from whoever made it."""

import time

import numba
import pytest

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import OutOfTimeError


@numba.njit(nogil=True)
def spin(flag, scratch):
    """It writes to an array, as a solver does, so the flag must be read anew each time."""
    while not flag[0] and scratch[0] < 2e10:
        scratch[0] += 1
    return flag[0]


def test_a_compiled_loop_stops_at_the_deadline_and_not_before():
    scratch = Deadline().flag.astype(float)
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
