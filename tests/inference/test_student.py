"""Student's t at extremes, against mpmath."""

import math

import mpmath
import numpy as np
import pytest

from fitd.inference.covariance import Covariance
from fitd.inference.levels import Covariances
from fitd.inference.parameters import P_VALUE, wald_table
from fitd.inference.student import critical_value

DEGREES = [0.3, 1, 2, 2.5, 30, 1e4, math.inf]


def two_sided_p_value(value, error, degrees):
    values, errors = np.array([[[value]], [[error]]], float)
    covariance = Covariance(None, [error], 1.0, degrees)
    levels = Covariances.of([covariance], 0.95).levels
    return wald_table(values, errors, np.zeros(1, bool), levels).entries[0, 0, P_VALUE]


def both_tails(t, degrees):
    with mpmath.workdps(40):
        t = mpmath.mpf(t)
        if degrees == math.inf:
            return float(mpmath.erfc(t / mpmath.sqrt(2)))
        share = degrees / (degrees + t * t)
        return float(mpmath.betainc(degrees / 2, 0.5, 0, share, regularized=True))


@pytest.mark.parametrize("degrees", DEGREES)
def test_p_values_keep_their_digits_far_into_the_tail(degrees):
    for t in (0, 1e-6, 0.7, 4, 30):
        expected = pytest.approx(both_tails(t, degrees), rel=1e-10, abs=0)
        assert [two_sided_p_value(own, 1, degrees) for own in (t, -t)] == [expected] * 2


@pytest.mark.parametrize("degrees", DEGREES)
def test_critical_values_leave_the_stated_share_in_the_tails(degrees):
    for confidence in (0.001, 0.5, 0.95, 1 - 1e-12):
        found = both_tails(critical_value(degrees, confidence), degrees)
        assert found == pytest.approx(1 - confidence, rel=1e-9, abs=0)


def test_the_limits():
    assert critical_value(1e15, 0.95) == pytest.approx(1.959963984540054, rel=1e-12)
    assert two_sided_p_value(1e100, 1, 1) == pytest.approx(2e-100 / math.pi, rel=1e-12, abs=0)
    assert two_sided_p_value(math.inf, 1, 5) == two_sided_p_value(-2, 0, 5) == 0
    assert math.isnan(two_sided_p_value(0, 0, 5))
    assert math.isnan(critical_value(0, 0.95))
