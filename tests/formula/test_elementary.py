"""The vectorised elementary functions agree with the C library's, edge cases included."""

import numpy as np
import pytest

from fitd.formula.binding import bind
from fitd.formula.program import evaluate

RANDOM = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1.0, 5e-324, 1e-310, 709.7, 709.9, -745.1, -708.5, np.inf, -np.inf, np.nan]
X = np.concatenate(
    [
        EDGES,
        RANDOM.uniform(-750, 750, 50_000),
        RANDOM.uniform(-2, 2, 50_000),
        RANDOM.choice([-1, 1], 50_000) * 10 ** RANDOM.uniform(-300, 300, 50_000),
        10 ** RANDOM.uniform(3, 15, 50_000),
        np.pi / 2 * np.arange(1000),
    ]
)


def run(text, value):
    return evaluate(bind(text, ("x",)).program, X[:, None], np.array([value]), False)[0]


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
def test_a_function_is_within_two_units_in_the_last_place(name):
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(X)
    np.testing.assert_allclose(run(f"{name}(a*x)", 1.0), wanted, rtol=4.5e-16, atol=1e-323)


@pytest.mark.parametrize("exponent", [0.0, 0.37, 3.0, -2.0, -1.5])
def test_a_power_errs_no_more_than_its_exponents_rounding_does(exponent):
    with np.errstate(all="ignore"):
        found, wanted = run("x**a", exponent), X**exponent
        allowed = 4.5e-16 * (1 + np.abs(np.log(np.abs(wanted)))) * np.abs(wanted) + 1e-320
        close = (np.abs(found - wanted) <= allowed) | (found == wanted)
    assert (close | (np.isnan(found) & np.isnan(wanted))).all()
