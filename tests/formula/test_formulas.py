"""The formula language: its syntax, its refusals and its derivatives."""

import numpy as np
import pytest
from scipy.special import erf

from fitd.formula.syntax import FUNCTIONS
from tests.support.fits import codes, errors, fit, formula, refusal, starts

X = np.linspace(0.1, 0.9, 12)
NUMPY = {"erf": erf, "min": lambda v: np.minimum(v, 0.4), "max": lambda v: np.maximum(v, 0.4)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_its_value_and_derivative(client, name):
    function = NUMPY.get(name) or getattr(np, name)
    text = f"{name}(a*x{', 0.4' * (name in ('min', 'max'))})"
    reply = fit(
        client,
        X,
        function(0.8 * X),
        sigma=np.ones(12),
        model=formula(text),
        parameters=starts(a=0.7),
    )
    slope = (function(0.800001 * X) - function(0.799999 * X)) / 2e-6
    assert reply["coefficients"] == pytest.approx([0.8], rel=1e-12)
    assert errors(reply) == pytest.approx([1 / np.linalg.norm(slope)], rel=1e-7)


@pytest.mark.parametrize(
    ("text", "curve"),
    [
        ("a*-x^2", -(X**2)),
        ("a*2**-x**2", 2 ** -(X**2)),
        ("a*2^3^x", 2 ** (3**X)),
        ("a/2/x", 0.5 / X),
        ("a*(x-1-.5e1)", X - 6),
        ("a*ln(pi*x)", np.log(np.pi * X)),
        ("a * max(x, 0.3, 1 - x)", np.maximum(X, 1 - X)),
        ("a*x**-2+a*x**5", X**-2 + X**5),
    ],
)
def test_operators_bind_as_in_python(client, text, curve):
    assert fit(client, X, 3 * curve, model=formula(text))["coefficients"] == pytest.approx([3])


def test_parameters_sort_by_name_with_digits_as_numbers(client):
    reply = fit(client, X, X, model=formula("b10*x + B2*x^2 + a + C*x^3"))
    assert list(reply["parameters"]) == ["a", "B2", "b10", "C"]


def test_any_column_name_works_and_comes_back_in_the_equation(client):
    x = {"Temp (°C)": X, "温度": X**2, "a`b{0}": X**3, "spare": X}
    reply = fit(
        client, x, X + 2 * X**2 - X**3, model=formula("p*`Temp (°C)` + q*温度 + r*`a``b{0}`")
    )
    assert reply["coefficients"] == pytest.approx([1, 2, -1])
    assert codes(reply) == ["unused_column"]
    again = fit(client, x, X + 2 * X**2 - X**3, model=formula(f"k*({reply['equation']})"))
    assert again["coefficients"] == pytest.approx([1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a*(x+b", "position 7"),
        ("a x", "position 3"),
        ("y = a*x", "right-hand side"),
        ("__import__('os')", "not a function"),
        ("a*exp", "brackets"),
        ("a*exp(x, 2)", "one argument"),
        ("a*`t`", '"x"'),
        ("a*X", '"x"'),
        ("2*x", "no parameter"),
        ("a*e**x", "exp("),
        ("1e999*a*x", "too large"),
        ("", "position 1"),
        ("(" * 60 + "a*x" + ")" * 60, "nests"),
        ("a*x" + "+1" * 1000, "FITD_MAX_FORMULA_LENGTH"),
    ],
)
def test_a_bad_formula_names_its_cause(client, text, cause):
    assert cause in refusal(client, x=X, y=X, model=formula(text))
