"""Formulas with many minima are fitted with no start as well as from the true values."""

from functools import partial

import numpy as np
import pytest
from scipy import special
from scipy.optimize import curve_fit

from tests.support.fits import errors, fit
from tests.support.hard_formulas import HINTS, SHAPES, cooling, is_found, spectrum


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_eight_typed_peaks_or_dips(client, shape, seed):
    case = spectrum(np.random.default_rng(seed), shape, 8)
    if seed == 2:
        truth = {name: -v if name[0] in "ch" else v for name, v in case.truth.items()}
        case = case._replace(y=-case.y, truth=truth)
    assert is_found(partial(fit, client), case, {})


@pytest.mark.parametrize("hint", list(HINTS)[1:])
def test_true_hints_do_not_mislead_ten_peaks(client, hint):
    case = spectrum(np.random.default_rng(4), "Lorentzians", 10)
    assert is_found(partial(fit, client), case, HINTS[hint](case))


@pytest.mark.parametrize(
    ("text", "curve", "truth"),
    [
        ("a*erfc(x/sqrt(d))", lambda x, a, d: a * special.erfc(x / d**0.5), [4, 9]),
        ("a*j0(k*x)", lambda x, a, k: a * special.j0(k * x), [3, 4.1]),
        (
            "k*lambertw(exp((9-v*x)/k))",
            lambda x, k, v: k * special.wrightomega((9 - v * x) / k),
            [2, 1],
        ),
        (
            "x^(k-1)*exp(-x/t)/gamma(k)",
            lambda x, k, t: x ** (k - 1) * np.exp(-x / t) / special.gamma(k),
            [4, 0.7],
        ),
        ("voigt(x-m, s, g)", lambda x, g, m, s: special.voigt_profile(x - m, s, g), [0.4, 5, 0.7]),
    ],
)
def test_special_functions_need_no_start_and_give_scipys_errors(client, text, curve, truth):
    x = np.linspace(0.1, 12, 80)
    y = curve(x, *truth) + 0.003 * np.random.default_rng(0).standard_normal(len(x))
    values, covariance = curve_fit(curve, x, y, truth)
    reply = fit(client, x, y, model=text)
    assert reply["coefficients"] == pytest.approx(values, rel=1e-6)
    assert errors(reply) == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-3)


def test_a_decay_of_unknown_order(client):
    random = np.random.default_rng(0)
    assert all(is_found(partial(fit, client), cooling(random), {}) for _ in range(40))
