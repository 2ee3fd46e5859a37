"""Each warning comes when it is due, and goes after the least change that takes its cause away.

Those from the residuals are in test_checks.py, and `ambiguous` is in test_equal_fits.py.
"""

import numpy as np
import pytest

from tests.support.fits import answer, codes, formula, polynomial
from tests.support.textbook import CLEAN_Y, X

_WIGGLE = CLEAN_Y - 1 - 2 * X

#: By code: a request that earns it, words that its message holds, and the change that ends it.
DUE = {
    "not_converged": (
        {"method": {"type": "gradient_descent", "learning_rate": 1e-4, "max_iterations": 3}},
        "max_iterations",
        {"method": "auto"},
    ),
    "rank_deficient": (
        {"x": {"a": X, "b": 2 * X}},
        "tell apart",
        {"x": {"a": X, "b": X**2}},
    ),
    "no_degrees_of_freedom": (
        {"x": [1, 2], "y": [3, 5]},
        "rows (2)",
        {"x": [1, 2, 3], "y": [3, 5, 7.5]},
    ),
    "constant_response": ({"y": np.full(14, 0.1)}, "R²", {"y": 0.1 + 1e-9 * CLEAN_Y}),
    "at_bound": (
        {"parameters": {"x": {"max": 1.999}}},
        "x",
        {"parameters": {"x": {"max": 2.1}}},
    ),
    "rows_dropped": (
        {"y": [None, None, *CLEAN_Y[2:].tolist()], "missing": "drop"},
        "2 rows",
        {"y": CLEAN_Y},
    ),
    "unused_column": (
        {"x": {"t": X, "spare": X**2}, "model": formula("a+b*t")},
        "spare",
        {"model": formula("a+b*t+c*spare")},
    ),
    "poorly_determined": (
        {"y": 80 * X / (20 + X) + _WIGGLE, "model": "michaelis_menten"},
        "km",
        {"y": 80 * X / (3 + X) + _WIGGLE},
    ),
    "coefficients_imprecise": (
        {"x": X + 1.7e9, "model": polynomial(3)},
        "equation",
        {"x": X},
    ),
    "max_degree_reached": (
        {
            "y": CLEAN_Y + (X - 7) ** 2 + (X - 7) ** 3 / 50,
            "model": polynomial("auto", max_degree=3),
        },
        "max_degree",
        {"model": polynomial("auto", max_degree=6)},
    ),
    "extrapolation": ({"predict": {"x": [5, 14.001]}}, "outside", {"predict": {"x": [1, 14]}}),
}


@pytest.mark.parametrize("code", DUE)
def test_a_warning_comes_and_goes_with_its_cause(client, code):
    options, words, change = DUE[code]
    request = {"x": X, "y": CLEAN_Y, **options}
    reply = answer(client, "/v1/fit", **request)
    assert codes(reply) == [code]
    assert words in reply["warnings"][0]["message"]
    assert codes(answer(client, "/v1/fit", **request | change)) == []


@pytest.mark.parametrize(
    "options",
    [
        {"x": [1, 2], "y": [3, 5], "sigma": [0.1, 0.1]},
        {"parameters": {"x": {"fixed": 2}}},
        {"weights": np.sign(X - 1)},
        {"penalty": {"type": "lasso", "lambda": 0.1}},
    ],
    ids=["known noise", "a fixed value", "a weight of zero", "a lasso"],
)
def test_what_the_caller_chose_is_no_reason_for_doubt(client, options):
    assert codes(answer(client, "/v1/fit", **{"x": X, "y": CLEAN_Y, **options})) == []
