"""Claims of memory: what is counted, and for whom."""

import threading

import numpy as np

import fitd
from fitd.runtime import claims
from fitd.runtime.claims import Claims


def granted(work):
    amounts = []
    Claims(amounts.append).counting(work)
    return amounts


def test_only_the_largest_need_of_each_purpose_counts_and_all_that_is_kept():
    def work():
        for size, purpose in [(10, "a"), (4, "a"), (15, "a"), (3, "b")]:
            claims.need(size, purpose)
        claims.keep(7)
        claims.keep(7)

    assert granted(work) == [10, 5, 3, 7, 7]


def test_blocks_count_only_as_far_as_they_overlap():
    def work():
        with claims.holding(10), claims.holding(5):
            pass
        with claims.holding(12):
            pass
        with claims.holding(12), claims.holding(4):
            pass

    assert granted(work) == [10, 5, 1]


def test_another_request_is_not_charged():
    def work():
        other = threading.Thread(target=claims.keep, args=(100,))
        other.start()
        other.join()
        claims.keep(1)

    amounts = granted(work)
    claims.keep(100)
    assert amounts == [1]


def test_a_wave_claims_its_periodogram():
    x = np.linspace(0, 100, 30_000)
    y = np.sin(x) + 0.1 * np.cos(37 * x)
    wave, peak = (
        sum(granted(lambda model=model: fitd.fit(x, y, model=model)))
        for model in ("sine", "gaussian")
    )
    # Its grid alone has four doubles for each row, and is padded to four times that at least.
    assert wave - peak > 16 * x.nbytes
