"""A solver's history stays evenly spaced and bounded, however it arrives."""

import numpy as np

from fitd.solvers.history import History


def test_a_long_history_is_thinned_evenly():
    history = History(wanted=True)
    for part in np.array_split(np.arange(450_001.0), 77):
        history.extend(part)
    for value in range(450_001, 450_020):
        history.extend([float(value)])
    assert np.array_equal(history.values, np.arange(0, 450_020, 8))


def test_one_that_is_not_wanted_keeps_nothing():
    history = History(wanted=False)
    history.extend([1.0, 2.0])
    assert not len(history.values)
