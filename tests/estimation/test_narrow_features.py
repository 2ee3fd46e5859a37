"""On many rows, a peak that is too narrow for a sample is found, or else warned of."""

import re

import numpy as np
import pytest
from scipy.optimize import curve_fit

from tests.support.fits import codes, fit, starts

DECAY = "n*exp(-x/tau)"
PEAKED = f"{DECAY}+a*exp(-(x-mu)^2/(2*s^2))"


def peaked(x, a, mu, n, s, tau):
    return n * np.exp(-x / tau) + a * np.exp(-((x - mu) ** 2) / (2 * s**2))


def counts(rows, seed, height=15, width=0.03):
    x = np.linspace(0, 20, rows)
    return x, np.random.default_rng(seed).poisson(peaked(x, height, 7.31, 20, width, 5))


@pytest.mark.parametrize(("rows", "seed"), [(4096, 3), (8192, 4)])
def test_a_narrow_peak_in_counts_is_found(client, rows, seed):
    x, y = counts(rows, seed)
    reply = fit(client, x, y, model=PEAKED, loss="poisson")
    started = fit(client, x, y, model=PEAKED, loss="poisson", parameters=starts(mu=7.31, s=0.03))
    assert reply["objective"] == pytest.approx(started["objective"], rel=1e-9)
    assert codes(reply) == []


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1e3, 1.7e9)])
def test_a_narrow_dip_is_found_in_any_units_and_order(client, unit, origin):
    random = np.random.default_rng(0)
    x = random.uniform(0, 20, 30_000)
    y = 3 - 2 * np.exp(-((x - 13) ** 2) / (2 * 0.01**2)) + random.normal(size=len(x))

    def dip(x, a, mu, sigma, c):
        return c + a * np.exp(-((x - mu) ** 2) / (2 * sigma**2))

    best = curve_fit(dip, x, y, [-2, 13, 0.01, 3])[0]
    reply = fit(client, origin + unit * x, y, model="gaussian")
    assert reply["objective"] == pytest.approx(((y - dip(x, *best)) ** 2).sum(), rel=1e-7)


@pytest.mark.parametrize(("rows", "loss"), [(4096, "poisson"), (20_000, "poisson"), (4096, "l2")])
def test_a_bump_that_is_left_is_named(client, rows, loss):
    x, y = counts(rows, 0, height=12, width=0.05)
    errors = {"standard_errors": "hc3"} if loss == "l2" else {}
    (warning,) = fit(client, x, y, model=DECAY, loss=loss, **errors)["warnings"]
    low, high = map(
        float, re.search(r"from (\S+) to (\S+) lie .* above", warning["message"]).groups()
    )
    assert warning["code"] == "correlated_residuals"
    assert 7.1 < low < 7.31 < high < 7.5


def test_a_burst_of_noise_is_no_bump(client):
    x = np.linspace(0, 20, 4096)
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=len(x)) * np.where(abs(x - 9) < 1, 3, 0.1)
        reply = fit(client, x, 20 * np.exp(-x / 5) + noise, model=DECAY)
        assert not any("feature" in warning["message"] for warning in reply["warnings"])


def test_counts_with_a_slight_but_sure_excess_are_warned_of(client):
    x, random = np.linspace(0, 5, 20_000), np.random.default_rng(0)
    means = 20 * np.exp(-x / 5)
    assert codes(fit(client, x, random.poisson(means), model=DECAY, loss="poisson")) == []
    y = random.poisson(means * random.gamma(100, 1 / 100, len(x)))
    reply = fit(client, x, y, model=DECAY, loss="poisson")
    assert reply["tests"]["chi_square"]["statistic"] < 1.2 * len(x)
    assert codes(reply) == ["lack_of_fit"]
