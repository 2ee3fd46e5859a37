"""A stored fit, evaluated and inverted."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.support.fits import answer, codes, fit, formula, polynomial, refusal

X = np.linspace(0.5, 12, 30)
NOISE = 0.01 * np.random.default_rng(0).standard_normal(30)
STORED = [
    sample
    for path in sorted((Path(__file__).parent / "stored").glob("format-*.json"))
    for sample in json.loads(path.read_text("utf-8"))
]


def stored(client, x, y, **options):
    return fit(client, x, y, include=["fitted_model"], **options)["fitted_model"]


def predict(client, model, **request):
    return answer(client, "/v1/predict", fitted_model=model, **request)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (1.79e12 + 6e4 * X, {"model": polynomial(3)}),
        (1.79e9 + X, {"model": "exponential"}),
        ({"a": X}, {"model": "gaussian", "loss": "huber"}),
        ({"u": X, "v w": X % 3}, {"model": formula("a*exp(b*u)+c*`v w`")}),
        (X, {"penalty": "ridge"}),
    ],
)
def test_a_stored_fit_gives_the_fits_own_predictions(client, x, options):
    reply = fit(
        client,
        x,
        np.exp(-X / 3) + NOISE,
        predict={"x": x},
        include=["fitted_model", "fitted"],
        **options,
    )
    assert predict(client, reply["fitted_model"], x=x) == {**reply["predictions"], "warnings": []}
    np.testing.assert_allclose(reply["predictions"]["y"], reply["fitted"], atol=1e-14)


@pytest.mark.parametrize("sample", STORED)
def test_every_stored_format_still_opens(client, sample):
    reply = predict(client, sample["fitted_model"], x=sample["x"])
    for key, wanted in sample["predictions"].items():
        np.testing.assert_allclose(reply[key], wanted, rtol=1e-12)


def test_a_lines_inverse_has_fiellers_interval(client):
    y = 2 + 0.02 * X + NOISE
    reply = predict(client, stored(client, X, y), y=[2.1])
    slope, intercept = np.polyfit(X, y, 1)
    bound = stats.t.ppf(0.975, 28) ** 2 * ((y - intercept - slope * X) ** 2).sum() / 28
    x = np.polynomial.Polynomial([0, 1])
    band = bound * (1 + 1 / 30 + (x - X.mean()) ** 2 / (30 * X.var()))
    assert reply["x"] == [[pytest.approx((2.1 - intercept) / slope)]]
    assert reply["intervals"] == [
        [pytest.approx(((intercept + slope * x - 2.1) ** 2 - band).roots())]
    ]


@pytest.mark.parametrize(
    ("model", "y", "readings", "wanted"),
    [
        (polynomial(2), (X - 4) ** 2, [-1, 1, 100], [[], [3, 5], [-6, 14]]),
        ("gaussian", np.exp(-((X - 6) ** 2)), [np.exp(-4), 2], [[4, 8], []]),
        (
            "four_pl",
            1 + 1 / (1 + (3 / X) ** 2),
            [0.5, 1.5, 1.0001, 2.5],
            [[], [3], [0.0300015], []],
        ),
        ("michaelis_menten", 2 * X / (3 + X), [1, 3], [[3], []]),
        ("logarithmic", np.log(X), [-20, 20], [[np.exp(-20)], [np.exp(20)]]),
        ("sine", np.sin(X), [0.0], [[np.pi, 2 * np.pi, 3 * np.pi]]),
    ],
)
def test_every_solution_is_found(client, model, y, readings, wanted):
    reply = predict(client, stored(client, X, y, model=model), y=readings)
    assert reply["x"] == [pytest.approx(roots) for roots in wanted]
    assert [len(intervals) for intervals in reply["intervals"]] == [len(roots) for roots in wanted]


def test_a_reading_on_the_plateau_has_an_open_interval(client):
    model = stored(client, X, 1 / (1 + (3 / X) ** 4) + NOISE, model="four_pl")
    reply = predict(client, model, y=[model["values"][1] - 0.001])
    (((low, high),),) = reply["intervals"]
    assert (low < reply["x"][0][0], high) == (True, None)
    assert codes(reply) == ["extrapolation"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 3}, "format_version"),
        ({"values": [1.0]}, "values"),
        ({"values": [1.0, "2"]}, "values[1]"),
        ({"covariance_root": [[1.0], [1.0, 2.0]]}, "covariance_root"),
        ({"terms": [{"parent": 5, "column": 0, "scale": 1, "shift": 0}] * 2}, "terms"),
        ({"terms": [{"parent": -1, "column": 9, "scale": 1, "shift": 0}] * 2}, "terms"),
        ({"formula": "a*x"}, "formula"),
        ({"columns": []}, "columns"),
        ({"extra": 1}, "extra"),
    ],
)
def test_a_damaged_model_is_refused(client, change, cause):
    model = {**stored(client, X, X + NOISE), **change}
    assert cause in refusal(client, "/v1/predict", fitted_model=model, x=[1])


def test_new_points_must_match_the_fit(client):
    model = stored(client, {"a": X, "b": X**2}, X + NOISE)
    swapped = predict(client, model, x={"b": [4], "a": [2]})
    assert swapped == predict(client, model, x=[[2, 4]])
    assert '"a", "b"' in refusal(client, "/v1/predict", fitted_model=model, x=[1])
    assert "x[0][1]" in refusal(client, "/v1/predict", fitted_model=model, x=[[1, None]])
    assert "one column" in refusal(client, "/v1/predict", fitted_model=model, y=[1])
    assert "either" in refusal(client, "/v1/predict", fitted_model=model)


def test_a_line_has_one_solution_at_its_blank(client):
    model = stored(client, [0, 1, 2, 3, 4], [0, -1, -2, -3, -4])
    assert predict(client, model, y=[0])["x"] == [[pytest.approx(0, abs=1e-15)]]


def test_many_solutions_on_a_wave_are_each_found_with_their_own_interval(client):
    x = np.linspace(0, 150, 1500)
    y = np.sin(2 * np.pi * x) + 1e-3 * np.random.default_rng(0).standard_normal(len(x))
    readings = np.random.default_rng(1).uniform(0.1, 0.9, 70)
    reply = predict(client, stored(client, x, y, model="sine"), y=readings)
    rising = np.arcsin(readings)[:, None] / (2 * np.pi)
    wanted = np.sort(np.hstack([rising + np.arange(150), 0.5 - rising + np.arange(150)]))
    np.testing.assert_allclose(reply["x"], wanted, atol=1e-4)
    half_widths = 1.96e-3 / (2 * np.pi * np.sqrt(1 - readings[:, None] ** 2)) * np.ones(300)
    ends = np.array(reply["intervals"]) - np.array(reply["x"])[:, :, None]
    np.testing.assert_allclose(ends, half_widths[:, :, None] * [-1, 1], rtol=0.05)


def test_readings_in_a_fit_get_what_its_stored_model_answers(client):
    readings = [0.5, 1e-4, 0.999, 3, None]
    y = 1 / (1 + (3 / X) ** 4) + NOISE / 100
    reply = fit(client, X, y, model="four_pl", predict={"y": readings}, include=["fitted_model"])
    found = reply["predictions"]
    assert found == predict(client, reply["fitted_model"], y=readings)
    assert found["status"] == ["inside", "below", "above", "unreachable", "missing"]
    assert (found["x"][3], found["intervals"][3]) == ([], [])
    assert (found["x"][4], found["intervals"][4]) == (None, None)
    assert codes(reply) == ["extrapolation"]


def curve_of(text, scale=1.0, **values):
    """A stored formula, for data from 0 to 12 in units of `scale`."""
    return {
        "format_version": 1,
        "columns": [{"name": "x", "min": 0.0, "max": 12 * scale}],
        "formula": text.replace("X", f"(x/{scale!r})"),
        "parameters": list(values),
        "values": list(values.values()),
        "covariance_root": None,
        "noise": 1.0,
        "degrees_of_freedom": 5.0,
        "weighting": "none",
        "confidence": 0.95,
    }


HILL = "b+(t-b)/(1+(3/X)**h)"


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    ("text", "values", "wanted"),
    [
        (HILL, {"b": 5, "t": 100, "h": 1.5}, {100: [], 5: [0], 52.5: [3]}),
        (HILL, {"b": 0, "t": 1, "h": 2}, {1: [], 0: [0], 1e-100: [3e-50]}),
        (HILL, {"b": 99, "t": 100, "h": 200}, {100: [], 99: [0]}),
        # In doubles, 100 + (0.1 − 100) is not 0.1.
        (HILL, {"b": 100, "t": 0.1, "h": 1}, {0.1: [], 100: [0]}),
        (HILL, {"b": 100, "t": 0.1, "h": -1}, {0.1: [0], 100: []}),
        ("a*exp(-X)", {"a": 1}, {0: [], 1e-30: [30 * np.log(10)]}),
        ("a/(1+exp(5-X))", {"a": 1}, {0: [], 1: [], 0.5: [5]}),
        ("a*X/(3+X)", {"a": 0.7}, {0.7: [], 0: [0]}),
        ("a*(X-5)/sqrt(1+(X-5)**2)", {"a": 1}, {-1: [], 1: [], 0: [5]}),
        ("c+exp(-(9*X-9)**2)+exp(-(9*X-99)**2)", {"c": 40}, {40: []}),
        ("where(X<2, a, a*exp(2-X))", {"a": 1}, {0: [], 1: [2]}),
        ("c+min(X-5, 0)**2", {"c": 1}, {1: [5]}),
    ],
)
def test_a_plateau_that_the_curve_only_tends_to_is_unreachable(client, scale, text, values, wanted):
    reply = predict(client, curve_of(text, scale, **values), y=list(wanted))
    # A truly flat piece gives one of its points, near its end.
    tolerance = 0.01 if "where" in text or "min" in text else 1e-9
    for x, status, roots in zip(reply["x"], reply["status"], wanted.values(), strict=True):
        assert x == pytest.approx(scale * np.array(roots), rel=tolerance, abs=0)
        assert (status == "unreachable") == (not roots)


def test_equal_trials_hold_for_a_reading(client):
    options = {"model": "1/(1+(ld50/x)^h)", "loss": "binomial", "predict": {"y": [0.5]}}
    one, listed, unequal = (
        fit(client, [1, 2, 4, 8, 16], [1, 4, 9, 13, 18], trials=trials, **options)["predictions"]
        for trials in (20, [20] * 5, [20, 20, 20, 20, 21])
    )
    assert one == listed and one["intervals"] and not one["warnings"]
    assert (unequal["intervals"], codes(unequal)) == (None, ["noise_unknown"])


@pytest.mark.parametrize("field", ["weights", "sigma"])
def test_readings_without_intervals_are_told_what_to_send(client, field):
    model = stored(client, X, X + NOISE, **{field: 0.01 * X})
    (warning,) = predict(client, model, y=[3])["warnings"]
    assert warning["code"] == "noise_unknown" and f'"{field}"' in warning["message"]
    mended = predict(client, model, y=[3], **{field: [0.03]})
    assert mended["intervals"] and not mended["warnings"]


def test_a_reading_below_the_lowest_dose_is_told_where_the_range_starts(client):
    model = {**curve_of(HILL, b=0, t=1, h=1), "lowest_dose": 1.5}
    (warning,) = predict(client, model, y=[0.1])["warnings"]
    assert "lowest dose above zero, 1.5." in warning["message"]


def test_no_dose_kills_all(client):
    options = {"model": "1/(1+(ld50/x)^h)", "loss": "binomial", "trials": 20}
    reply = fit(client, [1, 2, 4, 8, 16, 32], [1, 4, 9, 13, 18, 20], predict={"y": [1]}, **options)
    found = reply["predictions"]
    assert found == {"x": [[]], "intervals": [[]], "status": ["unreachable"], "warnings": []}


def test_the_nearest_solution_gives_the_status(client):
    readings = [1, 36, 100, (0.5 - 4) ** 2, 64]
    reply = fit(client, X, (X - 4) ** 2, model=polynomial(2), predict={"y": readings})
    assert reply["predictions"]["status"] == ["inside", "inside", "above", "inside", "inside"]


@pytest.mark.parametrize("asked", [{}, {"x": [1], "y": [1]}])
def test_predict_takes_either_points_or_readings(client, asked):
    assert "either" in refusal(client, "/v1/fit", x=X, y=X, predict=asked)
