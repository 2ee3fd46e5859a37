"""Under a loss that resists outliers, a few wild rows do not decide an automatic choice."""

import numpy as np
import pytest

from tests.support.fits import fit

X = np.linspace(0, 10, 60)
NOISE = 0.1
LOSSES = ["huber", "bisquare", "l1"]


def noisy(truth, seed=0):
    return truth + np.random.default_rng(seed).normal(0, NOISE, len(truth))


def fitted(client, x, y, **options):
    reply = fit(client, x, y, include=["fitted"], **options)
    return np.array(reply["fitted"]), reply["selection"]


def miss(curve, truth):
    """In deviations of the noise."""
    return np.sqrt(np.mean((curve - truth) ** 2)) / NOISE


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("rows", "size"), [([25], 9999), ([59], 6), ([0, 25, 40], -1e30)])
@pytest.mark.parametrize("unit", [1, 1e-40])
def test_a_parabola_keeps_its_degree(client, loss, rows, size, unit):
    truth = 0.2 * (X - 4) ** 2
    y = noisy(truth, seed=1)
    y[rows] += size
    curve, chosen = fitted(client, X, y * unit, model="polynomial", loss=loss)
    assert 2 <= chosen["degree"] <= 5
    assert miss(curve / unit, truth) < 0.8


@pytest.mark.parametrize("loss", [*LOSSES, {"type": "quantile", "tau": 0.7}])
@pytest.mark.parametrize(
    ("model", "penalty"),
    [("linear", "ridge"), ("linear", "lasso"), ("linear", "elastic_net"), ("a*exp(x/b)", "ridge")],
)
def test_the_size_of_a_wild_row_has_no_say_in_lambda(client, loss, model, penalty):
    truth = 2 * X if model == "linear" else 3 * np.exp(X / 5)
    y, strengths = noisy(truth), []
    for size in (1e4, 1e12):
        y[25] = size
        curve, chosen = fitted(client, X, y, model=model, loss=loss, penalty=penalty)
        assert miss(curve, truth) < 1
        strengths.append(chosen["lambda"])
    assert strengths[0] == pytest.approx(strengths[1], rel=0.02)


def test_real_rows_far_from_the_median_still_count(client):
    """They are drawn in at first, and must be let out again."""
    truth = 1e4 * (X / 10) ** 8
    curve, chosen = fitted(client, X, noisy(truth), model="polynomial", loss="huber")
    assert chosen["degree"] >= 8
    assert miss(curve, truth) < 0.7


@pytest.mark.parametrize("loss", LOSSES)
def test_real_rows_in_a_long_tail_of_x_keep_the_curve_its_bend(client, loss):
    x = np.append(np.geomspace(0.002, 0.3, 40), 1)
    truth = 100 * x + 10 * x**2
    for seed in range(4):
        curve, _ = fitted(client, x, noisy(truth, seed), model="polynomial", loss=loss)
        assert miss(curve, truth) < 1


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("row", "size"), [(59, 100), (0, 1e9), (1, -100), (25, 1e15)])
def test_a_spike_leaves_the_smoothing_as_it_was(client, loss, row, size):
    truth = 5 * np.sin(X)
    y = noisy(truth)
    _, clean = fitted(client, X, y, model="spline", loss=loss)
    y[row] = size
    curve, chosen = fitted(client, X[::-1].copy(), y[::-1].copy(), model="spline", loss=loss)
    assert 1 / 3 < chosen["smoothing"] / clean["smoothing"] < 3
    assert np.abs(curve[::-1] - truth).max() < 3


def test_a_huge_row_among_many_does_not_flatten_a_spline(client):
    x = np.linspace(0, 10, 12_000)
    y = noisy(np.sin(x))
    y[5000] = 1e15
    assert miss(fitted(client, x, y, model="spline", loss="bisquare")[0], np.sin(x)) < 0.2


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_few_rows_are_smoothed_enough_to_hold_off_a_spike(client, loss):
    x = np.linspace(0, 10, 20)
    y = noisy(5 * np.sin(x))
    y[8] = 1e9
    curve, chosen = fitted(client, x, y, model="spline", loss=loss)
    assert miss(curve, 5 * np.sin(x)) < 3
    given = {"type": "spline", "smoothing": chosen["smoothing"]}
    assert fit(client, x, y, model=given, loss=loss, include=["fitted"])["fitted"] == list(curve)


@pytest.mark.parametrize("loss", ["huber", "l1"])
@pytest.mark.parametrize(
    "truth",
    [
        5 * np.sin(X) + 100 * np.exp(8 * (X - 10)),
        5 * np.sin(X) + 10 * np.exp(4 * (X - 10)),
        5 * np.sin(X) + 30 * np.maximum(X - 9.45, 0),
        20 * np.exp(-(((X - 5) / 0.25) ** 2)),
        np.exp(X),
    ],
    ids=["sharp bend", "mild bend", "kink", "narrow peak", "steep"],
)
def test_a_real_feature_of_several_rows_is_followed(client, loss, truth):
    assert miss(fitted(client, X, noisy(truth), model="spline", loss=loss)[0], truth) < 3


def test_a_median_spline_is_not_flattened_by_passing_through_its_rows(client):
    truth = 5.0 * (X > 5)
    for seed in range(4):
        assert miss(fitted(client, X, noisy(truth, seed), model="spline", loss="l1")[0], truth) < 4


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("monotone", [None, "increasing"])
def test_an_overflow_code_gives_the_spline_of_any_other_wild_row(client, loss, monotone):
    y, replies = noisy(np.maximum(X - 5, 0) ** 2), []
    model = {"type": "spline", "smoothing": 0.1, "monotone": monotone}
    for size in (1e3, 9.9e37):
        y[25] = size
        options = {"model": model, "loss": loss, "include": ["fitted"], "predict": {"x": [3]}}
        replies.append(fit(client, X, y, **options))
    near, far = replies
    assert far["fitted"] == pytest.approx(near["fitted"], abs=1e-4)
    low, high = far["predictions"]["prediction"][0]
    assert 2 * NOISE < high - low < 12 * NOISE
    if loss == "l1":
        assert far["objective"] == pytest.approx(9.9e37)


@pytest.mark.parametrize("slope", [0, 0.3])
@pytest.mark.parametrize("smoothing", ["auto", 1e18])
def test_a_median_spline_of_an_exact_line_ignores_a_spike(client, slope, smoothing):
    x = np.arange(20.0)
    y, model = slope * x + 5 * (x == 19), {"type": "spline", "smoothing": smoothing}
    reply = fit(client, x, y, model=model, loss="l1", include=["fitted"])
    assert reply["fitted"] == pytest.approx(slope * x, abs=1e-6)
