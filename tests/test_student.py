"""Student's t, against arithmetic of forty digits."""

import math

import mpmath
import pytest
from scipy.stats import t as student

from fitd.solvers.figures import infer
from fitd.solvers.student import half_width

FREEDOMS = [0.3, 1, 2, 3.7, 19, 20, 21, 60, 1e3, 1e6, 1e9]


def tails(t, freedom):
    return infer(t, 1.0, freedom, 2.0, False)[2]


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_tails_have_thirteen_digits(freedom):
    for t in (0, 1e-9, 0.3, 0.99, 1.01, 1.99, 2, 2.5, 7, 20):
        with mpmath.workdps(400 if freedom > 100 else 60):
            n = mpmath.mpf(freedom)
            exact = 1 - mpmath.betainc(
                0.5, n / 2, 0, mpmath.mpf(t) ** 2 / (n + mpmath.mpf(t) ** 2), True
            )
        assert tails(-t, freedom) == pytest.approx(float(exact), rel=2e-13, abs=0)


def test_the_far_tail_and_the_normal_limit():
    assert tails(1e100, 1) == pytest.approx(2e-100 / math.pi, rel=1e-12, abs=0)
    assert tails(math.inf, 5) == 0
    assert tails(1.959963984540054, math.inf) == pytest.approx(0.05, rel=1e-14)


@pytest.mark.parametrize("freedom", [*FREEDOMS, math.inf])
@pytest.mark.parametrize("confidence", [0.01, 0.5, 0.95, 0.999999])
def test_critical_values_are_scipys(freedom, confidence):
    expected = student.isf((1 - confidence) / 2, freedom)
    assert half_width(freedom, confidence) == pytest.approx(expected, rel=1e-11)
