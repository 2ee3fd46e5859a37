"""One `sigma`, `weights` by rule, and `range`: in JSON, in a file and in a stored model."""

import json

import numpy as np
import pytest

from tests.support.fits import answer, codes, errors, fit, refusal

X = np.linspace(1, 12, 24)
Y = 100 * np.exp(-0.3 * X) * np.random.default_rng(0).normal(1, 0.08, 24)
DECAY = "a*exp(-k*x)"


def assert_same(found, expected):
    assert found["coefficients"] == pytest.approx(expected["coefficients"], rel=1e-7)
    assert errors(found) == pytest.approx(errors(expected), rel=1e-6)
    assert found["statistics"] == pytest.approx(expected["statistics"], rel=1e-6)


def upload(client, **form):
    text = "t,signal\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y, strict=True))
    return client.post("/v1/fit/file", files={"file": ("data.csv", text)}, data=form)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ({"sigma": 2}, {"sigma": np.full(24, 2.0)}),
        ({"weights": "1/y^2"}, {"weights": Y**-2}),
        ({"weights": "where(x < 3, 0, 1/x)"}, {"weights": (X >= 3) / X}),
    ],
)
def test_one_number_or_a_rule_stands_for_its_list(client, short, long):
    assert_same(fit(client, X, Y, model=DECAY, **short), fit(client, X, Y, model=DECAY, **long))


@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_weights_from_the_fit_settle_and_are_held(client, loss, unit):
    options = {"model": DECAY, "loss": loss, "include": ["fitted"]}
    reply = fit(client, X, Y * unit, weights="1/fitted^2", **options)
    held = fit(client, X, Y * unit, weights=np.array(reply["fitted"]) ** -2, **options)
    assert reply["converged"]
    assert_same(reply, held)
    assert reply["parameters"]["k"]["interval"] == pytest.approx(
        held["parameters"]["k"]["interval"]
    )


def test_shared_parameters_take_weights_from_the_fit_under_l2_alone(client):
    members = [{"y": Y * size, "weights": "1/fitted^2"} for size in (1, 3)]
    request = {"x": X, "datasets": members, "model": DECAY, "shared": ["k"]}
    joint = answer(client, "/v1/fit/batch", **request)["joint"]
    alone = fit(client, X, Y, model=DECAY, weights="1/fitted^2")
    assert joint["parameters"]["k"]["value"] == pytest.approx(alone["coefficients"][1])
    assert "not huber" in refusal(client, "/v1/fit/batch", loss="huber", **request)


def test_a_reading_of_zero_has_a_weight_from_the_fit(client):
    y = np.append(np.round(Y[:-1]), 0)
    quasi = fit(client, X, y, model=DECAY, weights="1/fitted")
    counts = fit(client, X, y, model=DECAY, loss="poisson")
    assert quasi["coefficients"] == pytest.approx(counts["coefficients"], rel=1e-7)


def test_a_curve_that_is_drawn_to_an_infinite_weight_says_so(client):
    reply = fit(client, X, np.maximum(np.round(X) - 4, 0), weights="1/fitted", include=["fitted"])
    assert reply["fitted"][0] == pytest.approx(0, abs=1e-6)
    assert "at_bound" in codes(reply)


DOSES = np.repeat([0, 15.6, 31.2, 62.5, 125, 250, 500, 1000], 2)
SIGNALS = np.array([105, 112, 219, 230, 447, 431, 790, 820, 1330, 1270, 1800, 1890, 2330, 2250])


def plate(blanks, unit=1e-3):
    return np.append(blanks, SIGNALS) * unit


@pytest.mark.parametrize("unit", [1e-30, 1e-3, 1e30])
@pytest.mark.parametrize(
    ("blanks", "rule"),
    [
        ([2, -2], "1/fitted^2"),
        ([2, -2], "1/fitted"),
        ([1, -3], "1/fitted"),
        ([0, 0], "1/fitted^2"),
    ],
)
def test_blanks_that_drive_the_curve_to_a_pole_are_refused(client, blanks, rule, unit):
    detail = refusal(client, x=DOSES, y=plate(blanks, unit), model="four_pl", weights=rule)
    assert detail.startswith("x[0] gets") and "1/(fitted^2 + c^2)" in detail


def test_a_member_that_is_driven_to_a_pole_is_named(client):
    members = [{"y": plate(blanks), "weights": "1/fitted^2"} for blanks in ([20, 21], [2, -2])]
    request = {"x": DOSES, "datasets": members, "model": "four_pl", "shared": ["hill"]}
    detail = refusal(client, "/v1/fit/batch", **request)
    assert 'data set "1": x[0] gets an infinite weight' in detail


def test_a_blank_beyond_the_pole_is_a_warning_whose_remedy_works(client):
    near = fit(client, DOSES, plate([3, -2]), model="four_pl", weights="1/fitted^2")
    assert "floor" in near["warnings"][codes(near).index("at_bound")]["message"]
    for blanks in ([3, -2], [2, -2]):
        floored = fit(client, DOSES, plate(blanks), model="four_pl", weights="1/(fitted^2+0.1^2)")
        assert floored["converged"] and codes(floored) == []


@pytest.mark.parametrize(("loss", "wild"), [("l2", 1), ("bisquare", 1e20)])
def test_a_curve_over_many_decades_is_not_at_a_pole(client, loss, wild):
    y = Y * np.exp(-3 * X) * np.where(np.arange(24) == 9, wild, 1)
    reply = fit(client, X, y, model=DECAY, loss=loss, weights="1/fitted^2")
    assert "at_bound" not in codes(reply)


@pytest.mark.parametrize("noise", [{"sigma": 2}, {"weights": "1/y^2"}, {"weights": "x/fitted"}])
def test_a_stored_model_keeps_the_noise_of_new_points(client, noise):
    model = fit(client, X, Y, model=DECAY, include=["fitted_model"], **noise)["fitted_model"]
    found = answer(client, "/v1/predict", fitted_model=model, x=[5])
    (y,) = found["y"]
    (field, value), by_hand = *noise.items(), {2: 2, "1/y^2": y**-2, "x/fitted": 5 / y}
    told = answer(client, "/v1/predict", fitted_model=model, x=[5], **{field: [by_hand[value]]})
    assert found["prediction"][0] == pytest.approx(told["prediction"][0])
    # A reading on the band's edge at 5 has an interval that ends at 5.
    back = answer(client, "/v1/predict", fitted_model=model, y=[found["prediction"][0][1]])
    assert back["intervals"][0][0][1] == pytest.approx(5)


def test_rows_outside_the_range_count_nowhere(client):
    y, sigma = [None, *Y[1:]], np.append(np.ones(23), 0)
    reply = fit(client, X, y, model=DECAY, sigma=sigma, range=[X[1], X[22]], include=["fitted"])
    inside = fit(client, X[1:23], Y[1:23], model=DECAY, sigma=1)
    assert_same(reply, inside)
    assert codes(reply) == codes(inside)
    assert (reply["fitted"][0], reply["fitted"][23]) == (None, None)


def test_a_range_of_dates_may_be_open(client):
    days = [f"2026-03-{day:02}" for day in range(1, 25)]
    assert fit(client, days, Y, range=["2026-03-05", None])["statistics"]["n"] == 20


@pytest.mark.parametrize("noise", [{"weights": "1/fitted^2"}, {"sigma": 2.5, "x_sigma": 0.1}])
def test_a_file_takes_them_as_fields_or_as_options(client, noise):
    expected, model = fit(client, X, Y, model="exponential", **noise), {"model": "exponential"}
    assert_same(upload(client, options=json.dumps(model | noise)).json(), expected)
    assert_same(upload(client, options=json.dumps(model), **noise).json(), expected)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"sigma": "7"}, "7.0"),
        ({"weights": "wieght"}, "no column"),
        ({"sigma": "0.5", "options": '{"sigma": 1}'}, "Give it once"),
        ({"weights": "1/(t-1)"}, 'Row 2, column "t" gets an infinite weight'),
    ],
)
def test_a_files_refusals(client, form, words):
    assert words in upload(client, **form).json()["detail"]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"sigma": 0}, "sigma is not above 0"),
        ({"weights": 2}, "formula"),
        ({"weights": "1/y"}, "y[0] gets an infinite weight"),
        ({"weights": "2-x"}, "x[3] gets a negative weight"),
        ({"weights": "1/z"}, '"fitted"'),
        ({"weights": "1/fitted", "loss": "l1"}, "not l1"),
        ({"weights": "1/fitted^2", "model": "a*x"}, "x[0] gets an infinite weight"),
        ({"range": [3, 1]}, "Swap"),
        ({"range": [1]}, "[low, high]"),
        ({"range": [7, 9]}, "Widen"),
        ({"range": [0, 1], "x": [[1, 2]] * 4}, "one column"),
    ],
)
def test_refusals(client, request_, words):
    assert words in refusal(client, **{"x": [0, 1, 2, 3], "y": [0, 2, 4, 5], **request_})


def test_the_history_of_a_robust_fit_with_weights_from_the_fit_ends_at_its_objective(client):
    x = np.linspace(1, 10, 30)
    y = 5 * x + np.sqrt(x) * np.random.default_rng(0).standard_t(2, 30) + 10
    reply = fit(client, x, y, loss="huber", weights="1/fitted", include=["history"])
    assert reply["history"][-1] == pytest.approx(reply["objective"], rel=1e-6)
