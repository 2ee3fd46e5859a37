"""Each function's values agree with NumPy's or SciPy's, and its derivatives with mpmath's."""

import mpmath
import numpy as np
import pytest
from scipy import special

from fitd.formula.expression import compile_expression
from fitd.formula.functions import FUNCTIONS
from fitd.formula.program import evaluate
from fitd.runtime.errors import FitError

X = np.linspace(-0.35, 0.95, 14)
OF_ONE_ARGUMENT = [name for name, function in FUNCTIONS.items() if len(function.arguments) == 1]


def run(text, x, **parameters):
    """The derivatives by each parameter, and then the value."""
    program = compile_expression(text, ("x",), tuple(parameters), "/here").program
    values = np.array(list(parameters.values()), float)
    return evaluate(program, np.array(x, float)[:, None], values, True)


@pytest.mark.parametrize("name", OF_ONE_ARGUMENT)
def test_a_function_has_its_value_and_derivative(name):
    def function(u):
        with np.errstate(invalid="ignore"):
            return np.real((getattr(np, name, None) or getattr(special, name))(u))

    slope, value = run(f"{name}(a*x)", X, a=0.8)
    defined = np.isfinite(function(0.8 * X))
    np.testing.assert_allclose(value, function(0.8 * X), rtol=1e-14)
    wanted = (function(0.800001 * X) - function(0.799999 * X)) / 2e-6
    np.testing.assert_allclose(slope[defined], wanted[defined], rtol=1e-7)


@pytest.mark.parametrize("x", [0.0, 0.3, 0.7236, -2.0, 5.1, 12.5, 45.0, 3e4])
@pytest.mark.parametrize(("sigma", "gamma"), [(1.0, 0.5), (0.6, 0.0), (0.02, 1.0), (1e-6, 2.0)])
def test_the_voigt_profile_has_its_derivatives_from_its_core_to_its_tails(x, sigma, gamma):
    def profile(x, sigma, gamma):
        z = mpmath.mpc(x, gamma) / (sigma * mpmath.sqrt(2))
        w = mpmath.exp(-z * z) * mpmath.erfc(-1j * z)
        return w.real / (sigma * mpmath.sqrt(2 * mpmath.pi))

    *slopes, value = run("voigt(x+m, s, g)", [x], m=0, s=sigma, g=gamma)[:, 0]
    assert value == special.voigt_profile(x, sigma, gamma)
    with mpmath.workdps(60):
        orders = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
        wanted = [float(mpmath.diff(profile, (x, sigma, gamma), order)) for order in orders]
    np.testing.assert_allclose(slopes, wanted, rtol=1e-7, atol=1e-30)


def test_functions_hold_at_the_ends_of_their_ranges():
    x = [-0.5, -0.3678, 0, 1e-200, 1e200]
    wanted = [np.nan, *special.lambertw(x[1:]).real]
    np.testing.assert_allclose(run("lambertw(x)", x)[0], wanted, rtol=1e-12)
    assert run("j1(x+a)", [0], a=0)[0] == 0.5
    assert run("erfcx(x+a)", [1e9], a=0)[0] == pytest.approx(-1e-18 / np.sqrt(np.pi), 1e-12, 0)
    assert run("sign(x)", [-2, 0, 3])[0].tolist() == [-1, 0, 1]
    assert run("voigt(1, x, -x)", [-2, 2])[0].tolist() == [special.voigt_profile(1, 2, 2)] * 2


@pytest.mark.parametrize("tail", ["erfc(x)", "(1-erf(x))", "(1+erf(-x))"])
def test_a_gaussian_tail_is_neither_rounding_nor_overflow(tail):
    x = np.array([-2, 0.5, 7, 40])
    slope, value = run(f"3*exp(a*x^2)*{tail}", x, a=1)
    np.testing.assert_allclose(value, 3 * special.erfcx(x), rtol=1e-13)
    np.testing.assert_allclose(slope, 3 * x**2 * special.erfcx(x), rtol=1e-13)


@pytest.mark.parametrize(
    ("test", "taken"), [("<", [1, 0, 0]), ("<=", [1, 1, 0]), (">", [0, 0, 1]), (">=", [0, 1, 1])]
)
def test_where_compares(test, taken):
    assert run(f"where(x {test} 2, 1, 0)", [1, 2, 3])[0].tolist() == taken


def test_where_ignores_the_branch_not_taken():
    by_a, by_b, value = run("where(x > 0, sqrt(a*x), b/(x-4))", [-1, 0, 4], a=1, b=20)
    assert (by_a.tolist(), by_b.tolist()) == ([0, 0, 1], [-0.2, -0.25, 0])
    assert value.tolist() == [-4, -5, 2]


def test_an_expression_may_be_of_parameters_alone():
    names = ("ec50[A]", "ec50[b / 2]", "top")
    ratio = compile_expression("π*ec50[A]/ec50[b / 2]", (), names, "/derived/r")
    found = evaluate(ratio.program, np.empty((1, 0)), np.array([3.0, 2.0, 1.0]), True)
    assert found[:, 0] / np.pi == pytest.approx([0.5, -0.75, 0, 1.5])
    assert ratio.names == names[:2]
    with pytest.raises(FitError, match=r"ec50\[C\]") as refused:
        compile_expression("ec50[C]", (), names, "/derived/r")
    assert refused.value.pointer == "/derived/r"
