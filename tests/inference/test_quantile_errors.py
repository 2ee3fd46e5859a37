"""Intervals and outliers under `l1` and `quantile`, on few rows and under weights."""

import numpy as np
import pytest

from tests.support.fits import answer, errors, fit


def fits(client, x, ys, weights=None, **options):
    members = [{"y": y, "weights": weights} for y in ys]
    reply = answer(
        client, "/v1/fit/batch", x=x, datasets=members, include=["diagnostics"], **options
    )
    return [result["fit"] for result in reply["results"]]


def coverage(found, name, truth):
    intervals = [each["parameters"][name]["interval"] for each in found]
    return np.mean([low <= truth <= high for low, high in intervals])


def marks(found):
    return np.array([each["diagnostics"]["outlier"] for each in found])


@pytest.mark.parametrize("loss", ["l1", {"type": "quantile", "tau": 0.75}])
def test_seven_clean_doses_have_true_intervals_and_no_outliers(client, loss):
    x = np.geomspace(0.3, 300, 7)
    ys = np.random.default_rng(0).normal(5 + 100 / (1 + (10 / x) ** 1.2), 3, (100, 7))
    found = fits(client, x, ys, model="four_pl", loss=loss)
    assert coverage(found, "ec50", 10) > 0.92
    assert marks(found).any(axis=1).mean() < 0.06


@pytest.mark.parametrize(("weight_power", "noise_power"), [(-2, 1), (-1, 1), (-1, 0)])
def test_weights_need_not_be_inverse_deviations(client, weight_power, noise_power):
    x = np.linspace(1, 100, 40)
    noise = np.random.default_rng(1).normal(size=(200, 40))
    noise[:, 8] += 15
    found = fits(client, x, 1 + 2 * x + 0.1 * x**noise_power * noise, x**weight_power, loss="l1")
    assert coverage(found, "intercept", 1) > 0.92
    assert marks(found)[:, 8].mean() > 0.9
    assert np.delete(marks(found), 8, axis=1).mean() < 0.005


def test_inverse_deviations_have_the_errors_that_sigma_gives(client):
    x = np.linspace(1, 100, 200)
    y = np.random.default_rng(2).normal(1 + 2 * x, 0.1 * x)
    by_weights = errors(fit(client, x, y, weights=1 / x, loss="l1"))
    assert by_weights == pytest.approx(errors(fit(client, x, y, sigma=x, loss="l1")))


def test_mildly_uneven_weights_keep_the_one_width_of_r(client):
    """Under `sigma` the kernel is always R's, with the weights 1/σ."""
    x, weights = np.linspace(0, 1, 80), np.tile([1.0, 1.0, 1.0, 3.0], 20)
    y = np.random.default_rng(3).normal(1 + 2 * x, 0.1)
    by_weights = errors(fit(client, x, y, weights=weights, loss="l1"))
    assert by_weights == pytest.approx(errors(fit(client, x, y, sigma=1 / weights, loss="l1")))
