"""The pause in garbage collection leaves the program's own setting as it was."""

import gc

import pytest

from fitd.runtime.collector import collector_paused


def test_a_pause_ends_though_its_work_fails():
    with pytest.raises(ZeroDivisionError), collector_paused():
        assert not gc.isenabled()
        raise ZeroDivisionError
    assert gc.isenabled()


def test_the_first_of_overlapping_pauses_ends_them():
    first, second = collector_paused(), collector_paused()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert gc.isenabled()
    assert gc.isenabled()


def test_a_collector_that_was_off_stays_off():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
