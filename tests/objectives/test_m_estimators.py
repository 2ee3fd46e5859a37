"""Each M-estimator's three functions must come from one ρ."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitd.objectives.m_estimators import M_ESTIMATORS
from tests.support.fits import fit, with_intercept
from tests.support.textbook import WEIGHTS, X, Y


def slope(function, u):
    return (function(u + 1e-6) - function(u - 1e-6)) / 2e-6


@pytest.mark.parametrize("kind", M_ESTIMATORS.values())
def test_psi_is_half_the_slope_of_rho(kind):
    loss, u = kind(kind.usual_tuning), np.arange(0.05, 4, 0.1)

    def psi(u):
        return u * loss.weight(u)

    assert_allclose(slope(lambda u: u**2 * loss.rho_ratio(u), u) / 2, psi(u), atol=1e-7)
    assert_allclose(slope(psi, u), loss.psi_slope(u), atol=1e-7)
    assert loss.weight(np.zeros(1)) == loss.rho_ratio(np.zeros(1)) == 1


@pytest.mark.parametrize(
    ("name", "rho"),
    [
        ("huber", lambda u: np.where(u <= 1, u**2, 2 * u - 1)),
        ("bisquare", lambda u: (1 - np.maximum(1 - u**2, 0) ** 3) / 3),
    ],
)
def test_the_objective_is_in_the_units_of_a_sum_of_squares(client, name, rho):
    reply = fit(client, X, Y, weights=WEIGHTS, loss={"type": name, "tuning": 3, "scale": 0.4})
    sizes = np.sqrt(WEIGHTS) * np.abs(Y - with_intercept(X) @ reply["coefficients"])
    assert reply["objective"] == pytest.approx(1.2**2 * rho(sizes / 1.2).sum(), rel=1e-9)
    assert reply["statistics"]["scale"] == pytest.approx(0.4)
