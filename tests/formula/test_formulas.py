"""The formula language through HTTP: its spellings and its refusals."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.fits import answer, codes, evaluate, fit, formula, refusal
from tests.support.sample_files import upload

X = np.linspace(0.1, 0.9, 12)


@pytest.mark.parametrize(
    ("text", "curve"),
    [
        ("y = a*np.exp(-x)", np.exp(-X)),
        ("rate ~ a*numpy.power(x, 1.5)", X**1.5),
        ("f(x) = a*Math.pow(x, Math.PI)", X**np.pi),
        ("=a*EXP(x)/POW(PI(), 2)", np.exp(X) / np.pi**2),
        ("a*math.sin(2*π*x)*np.e**x", np.sin(2 * np.pi * X) * np.exp(X)),
        ("a·(x³ − 2×x²)÷1e−1", 10 * (X**3 - 2 * X**2)),
        ("a*exp(−x²)*(1+x)⁻¹*2^x²", np.exp(-(X**2)) / (1 + X) * 2 ** (X**2)),
        ("Y = a*X/(1+X)", X / (1 + X)),
        ("a*np.where((x ≥ 0.5), x, 1)", np.where(X >= 0.5, X, 1)),
        ("gamma*x", X),
    ],
)
def test_a_formula_means_what_it_does_where_it_was_copied_from(client, text, curve):
    reply = fit(client, X, 3 * curve, model=formula(text), predict={"x": X})
    assert reply["coefficients"] == pytest.approx([3])
    np.testing.assert_allclose(reply["predictions"]["y"], 3 * curve)
    np.testing.assert_allclose(evaluate(reply["equation"], x=X), 3 * curve)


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


def test_a_bare_model_is_a_formula_unless_it_is_only_words(client):
    assert fit(client, X, 2 * X + 1, model="a*x+b")["coefficients"] == pytest.approx([2, 1])
    assert "'gaussian'" in refusal(client, x=X, y=X, model="gausian")


@pytest.mark.parametrize("name", ["y", "bx", "Pi", "π", "pi", "X", "x²", "a²b"])
def test_a_name_that_is_listed_or_is_a_column_is_always_that(client, name):
    listed = fit(client, X, 2 * X + 1, model=f"k*x+{name}", parameters={name: {}})
    assert listed["parameters"][name]["value"] == pytest.approx(1)
    assert fit(client, {name: X}, 2 * X, model=f"k*{name}")["coefficients"] == pytest.approx([2])


def test_a_formula_picks_a_files_columns(client):
    table = "signal,t,m²,t2\n" + "".join(f"{3 * t * t + t % 2},{t},{t % 2},7\n" for t in range(6))
    reply = upload(client, table, options={"model": "signal = a*t² + b*m²"}).json()
    assert (reply["columns"]["x"], reply["columns"]["y"]) == (["t", "m²"], "signal")
    assert reply["coefficients"] == pytest.approx([3, 1])
    refused = upload(client, table, options={"model": "a*t/(1+signal)"}, y="signal")
    assert "response" in refused.json()["detail"]


@pytest.mark.parametrize(
    "stored", json.loads((Path(__file__).parent / "format-1-names.json").read_text("utf-8"))
)
def test_a_stored_model_keeps_names_that_now_mean_something_else(client, stored):
    reply = answer(client, "/v1/predict", fitted_model=stored["fitted_model"], x=stored["x"])
    for key, wanted in stored["predictions"].items():
        np.testing.assert_allclose(reply[key], wanted, rtol=1e-12)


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
        ("log(y) = a*x", "Only one name"),
        ("a*x-b*x*y", "response"),
        ("v = a*x/(1+v)", "response"),
        ("a*cos(PI*x)", "write pi"),
        ("a*x^2-bx", "b*x"),
        ("ax^2+bx+c", "b*x"),
        ("a*(x<1)", "where("),
        ("where(x, a, b)", "no comparison"),
        ("a*np.tau*x", "prefix"),
        ("voigt(x, a)", "three arguments"),
        ("a[1]*x", "a[1]"),
        ("__import__('os')", "not a function"),
        ("a*exp(x, 2)", "one argument"),
        ("a*`t`", '"x"'),
        ("a*t", '"x"'),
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
