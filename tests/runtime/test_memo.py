"""The cache that is bounded in bytes."""

import tracemalloc

import numpy as np

from fitd.models.linear.terms import term_names
from fitd.runtime import memo
from fitd.runtime.claims import Claims

QUARTER = memo.MOST_BYTES // 4


@memo.memoised
def block(size, label):
    return np.zeros(size, np.uint8)


def test_the_oldest_results_make_room_and_one_that_is_too_large_is_not_kept():
    memo.forget_all()
    first, second, third, fourth = (block(QUARTER, label) for label in range(4))
    assert block(memo.MOST_BYTES, 0) is not block(memo.MOST_BYTES, 0)
    assert block(QUARTER, 1) is second and block(QUARTER, 2) is third
    assert block(QUARTER, 3) is fourth
    assert block(QUARTER, 0) is not first


def test_a_request_claims_only_what_it_adds():
    memo.forget_all()
    amounts = []
    Claims(amounts.append).counting(lambda: [block(QUARTER, k // 2) for k in range(20)])
    assert 3 * QUARTER < sum(amounts) <= memo.MOST_BYTES


def test_long_names_do_not_pile_up_in_the_process():
    tracemalloc.start()
    try:
        for turn in range(8):
            columns = tuple(f"{letter * 990}{turn}" for letter in "abcde")
            assert sum(map(len, term_names(columns, 7, True))) > QUARTER
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1.25 * memo.MOST_BYTES
