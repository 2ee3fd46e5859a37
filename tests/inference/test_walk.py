"""The search for one end, on profiles that are plain functions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitd.inference.profile.walk import WALK, Zero, begin, record, target_of
from tests.support.fits import quick


def end_of(height, estimate, first_step, bound=None, zero=Zero.ORDINARY, margin=math.nan):
    bound = math.copysign(math.inf, first_step) if bound is None else bound
    walk = np.zeros(1, WALK).view(np.recarray)[0]
    begin(walk, estimate, first_step, margin, bound, zero, 1e-4)
    while not walk.has_ended:
        record(walk, target_of(walk), height(target_of(walk)))
    return walk.end


@quick(60)
@given(st.floats(0.4, 3), st.floats(0.02, 50), st.integers(-200, 200), st.sampled_from([-1, 1]))
def test_any_power_in_any_units_from_any_first_step(power, first_step, decades, sign):
    unit = sign * 10.0**decades
    end = end_of(lambda value: (value / unit - 3) ** power, 3 * unit, first_step * unit)
    assert end / unit == pytest.approx(4, 1e-5)


@pytest.mark.parametrize(("limit", "end"), [(0.99, math.inf), (1.01, 100)])
def test_an_end_is_open_only_if_the_profile_levels_off_too_low(limit, end):
    assert end_of(lambda value: limit * value / (1 + value), 0, 1) == pytest.approx(end, 1e-3)


def test_the_tangent_saves_a_refit():
    def refits(margin):
        tried = []

        def height(value):
            tried.append(value)
            return 10 * math.log1p(value / 10)

        assert end_of(height, 0, 1, margin=margin) == pytest.approx(10 * math.expm1(0.1), 1e-7)
        return len(tried)

    assert (refits(1), refits(math.nan)) == (2, 3)


def test_a_bound_ends_it():
    assert end_of(lambda value: 5 - value, 5, -1, bound=4.5) == 4.5


def test_the_edge_of_the_domain_ends_it():
    def height(value):
        return (5 - value) / 10 if value >= 2 else math.inf

    assert end_of(height, 5, -10, zero=Zero.GUARDED) == pytest.approx(2, 1e-3)


def test_it_does_not_leap_to_the_mirror_image_beyond_zero():
    end = end_of(lambda value: 2 * math.exp(-abs(value)), 50, -500, zero=Zero.GUARDED)
    assert end == pytest.approx(math.log(2), 1e-5)


def test_a_scale_is_followed_over_decades():
    end = end_of(lambda value: -math.log(value) / 20, 1, -0.9, zero=Zero.UNREACHABLE)
    assert end == pytest.approx(math.exp(-20), 1e-5)


def test_a_refit_that_stuck_is_made_again():
    heights = iter([5.0])
    assert end_of(lambda value: next(heights, value / 3), 0, 1) == pytest.approx(3, 1e-5)
