"""`hc3` and `ar1`, against their definitions in dense matrices."""

import numpy as np
import pytest
from scipy import signal, stats

from tests.support.fits import answer, errors, fit, polynomial, refusal, with_intercept


def drifting(rows, seed=0, rho=0.6):
    random = np.random.default_rng(seed)
    x = np.linspace(1, 10, rows)
    return x, 1 + 2 * x + signal.lfilter([1], [1, -rho], random.standard_normal(rows)), random


def hc3(design, residuals):
    bread = np.linalg.pinv(design)
    leverage = np.einsum("rk,kr->r", design, bread)
    return (bread * (residuals / (1 - leverage)) ** 2) @ bread.T


def ar1(design, residuals):
    """The covariance, the variance and the degrees of freedom."""
    rows, size = design.shape
    lag_one = residuals[1:] @ residuals[:-1] / (residuals @ residuals)
    rho = lag_one + (size + (size + 3) * lag_one) / rows
    forward = signal.lfilter([1], [1, -rho], design, axis=0)
    backward = signal.lfilter([1], [1, -rho], design[::-1], axis=0)[::-1]
    bread, meat = np.linalg.inv(design.T @ design), design.T @ (forward + backward - design)
    variance = residuals @ residuals / (rows - np.trace(bread @ meat))
    return variance * bread @ meat @ bread, variance, rows * (1 - rho) / (1 + rho)


@pytest.mark.parametrize("noise", ["weights", "sigma"])
def test_hc3_of_a_weighted_curve(client, noise):
    x, random = np.linspace(0.5, 12, 25), np.random.default_rng(1)
    y = 3e-9 * x / (2 + x) * (1 + 0.05 * random.standard_normal(25))
    given = {noise: 1 / x if noise == "weights" else np.sqrt(x)}
    reply = fit(
        client, x, y, model="michaelis_menten", standard_errors="hc3", include=["covariance"],
        **given,
    )  # fmt: skip
    vmax, km = reply["coefficients"]
    design = np.column_stack([x / (km + x), -x / (km + x) ** 2]) / np.sqrt(x)[:, None]
    expected = hc3(design, (y - vmax * x / (km + x)) / np.sqrt(x)) / np.outer([1, vmax], [1, vmax])
    np.testing.assert_allclose(reply["covariance"], expected, 1e-7)
    margin = stats.t.ppf(0.975, 23) * np.sqrt(expected[0, 0])
    np.testing.assert_allclose(reply["parameters"]["vmax"]["interval"][1], vmax + margin, 1e-7)


def test_hc3_gives_a_row_that_decides_alone_the_common_scatter(client):
    x, y = [0, 0, 0, 0, 1], [1, 2, 3, 4, 9]
    variance = np.var(y[:4], ddof=1)
    of_mean = 3 * variance / 16 / 0.75**2
    found = errors(fit(client, x, y, standard_errors="hc3"))
    np.testing.assert_allclose(found, np.sqrt([of_mean, of_mean + variance]))


@pytest.mark.parametrize("rows", [60, 140_000])
def test_both_hold_in_any_order_and_across_blocks(client, rows):
    x, y, random = drifting(rows)
    design, order = with_intercept(x), random.permutation(rows)
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    expected = {"hc3": hc3(design, residuals), "ar1": ar1(design, residuals)[0]}
    for name, covariance in expected.items():
        for taken in (order, slice(None, None, -1)):
            reply = fit(client, x[taken], y[taken], standard_errors=name)
            np.testing.assert_allclose(errors(reply), np.sqrt(np.diag(covariance)), 1e-8)


def test_ar1_reaches_bands_and_stored_models(client):
    x, y, _ = drifting(80)
    design, new = with_intercept(x), np.array([1, 4.0])
    values = np.linalg.lstsq(design, y)[0]
    covariance, variance, degrees = ar1(design, y - design @ values)
    reply = fit(client, x, y, standard_errors="ar1", predict={"x": [4]}, include=["fitted_model"])
    stored = answer(client, "/v1/predict", fitted_model=reply["fitted_model"], x=[4])
    critical = stats.t.ppf([0.025, 0.975], degrees)
    for bands in (reply["predictions"], stored):
        for band, extra in (("confidence", 0), ("prediction", variance)):
            expected = new @ values + critical * np.sqrt(new @ covariance @ new + extra)
            np.testing.assert_allclose(bands[band][0], expected, 1e-9)


@pytest.mark.parametrize("name", ["hc3", "ar1"])
def test_fits_with_nothing_to_estimate_have_no_errors(client, name):
    exact = fit(client, [0, 1, 2], [1, 3, 2], model=polynomial(2), standard_errors=name)
    assert errors(exact) == [None] * 3
    held = {"intercept": {"fixed": 0}, "x": {"fixed": 1}}
    assert errors(fit(client, [0, 1, 2], [1, 3, 2], parameters=held, standard_errors=name)) == [
        None, None,
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"standard_errors": "hc3", "loss": "huber"}, "l2"),
        ({"standard_errors": "ar1", "penalty": "ridge"}, "penalty"),
        ({"standard_errors": "ar1", "x": [[1, 2], [2, 1], [3, 5], [4, 4]]}, "one column"),
    ],
)
def test_refusals(client, request_, words):
    assert words in refusal(client, **{"x": [1, 2, 3, 4], "y": [1, 3, 2, 5], **request_})
