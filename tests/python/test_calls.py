"""Each call gives the service's reply, in process and through the client."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import fitd
from tests.support.assays import DOSE, plate, response
from tests.support.fits import answer, formula, plane, polynomial, post

EVERYTHING = ["fitted", "residuals", "covariance", "diagnostics", "history", "fitted_model"]
GAPPY = np.where(np.arange(24) == 5, np.nan, response())
FITS = {
    "line": {"x": DOSE, "y": response()},
    "curve": {"x": DOSE, "y": response(), "model": "four_pl", "confidence": 0.9},
    "extras": {"x": DOSE, "y": GAPPY, "model": "four_pl", "missing": "drop", "include": EVERYTHING},
    "robust": {"x": DOSE, "y": response(), "model": "four_pl", "loss": "huber"},
    "sigma": {"x": DOSE, "y": response(), "sigma": 1 + DOSE, "predict": {"x": [1, 200]}},
    "lasso": dict(zip("xy", plane(1), strict=False), penalty="lasso"),
    "degree": {"x": np.log(DOSE), "y": response(), "model": "polynomial"},
    "no errors": {"x": [1, 2], "y": [3, 5], "include": ["covariance"]},
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_is_the_services_reply(way, client, name):
    assert way.fit(**FITS[name]).to_dict() == answer(client, "/v1/fit", **FITS[name])


@pytest.mark.parametrize("name", FITS)
def test_the_callers_error_state_does_not_reach_a_fit(name):
    request = FITS[name] | {"y": np.multiply(FITS[name]["y"], 1e-95)}
    expected = fitd.fit(**request)
    with np.errstate(all="raise"):
        fit = fitd.fit(**request)
        assert (fit, str(fit), fit.fitted_model) == (expected, str(expected), expected.fitted_model)


def test_a_line_is_scipys(way):
    fit, expected = way.fit(DOSE, response()), stats.linregress(DOSE, response())
    assert fit.coefficients == pytest.approx([expected.intercept, expected.slope])
    assert fit.parameters["x"].standard_error == pytest.approx(expected.stderr)
    assert fit.statistics.r_squared == pytest.approx(expected.rvalue**2)
    line = expected.intercept + expected.slope * DOSE
    assert fit.residual_norms.l2 == pytest.approx(np.linalg.norm(response() - line))
    assert fit.predict(DOSE).y == pytest.approx(line)


def test_a_curve_predicts_and_inverts_as_scipys(way):
    def curve(x, bottom, top, ec50, hill):
        return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)

    best, _ = optimize.curve_fit(curve, DOSE, response(), [5, 95, 1.5, 1.2])
    fit = way.fit(DOSE, response(), model="four_pl")
    assert fit.predict([1, 10]).y == pytest.approx(curve(np.array([1, 10]), *best), rel=1e-6)
    ((found,),) = fit.invert(50).x
    assert curve(found, *best) == pytest.approx(50, rel=1e-6)
    low, high = fit.parameters["ec50"].interval
    assert low < best[2] < high


def test_predictions_are_the_services(way, client):
    fit = way.fit(DOSE, response(), model="four_pl", weights=1 / (1 + DOSE))
    asked = {"weights": [1, 2], "confidence": 0.8}
    stored = {"fitted_model": fit.fitted_model, **asked}
    assert fit.predict([1, 500], **asked).to_dict() == answer(
        client, "/v1/predict", x=[1, 500], **stored
    )
    assert fit.invert([50, 500], **asked).to_dict() == answer(
        client, "/v1/predict", y=[50, 500], **stored
    )
    assert "fitted_model" not in fit.to_dict()


@pytest.mark.parametrize(
    "request_",
    [
        {"x": DOSE, "y": GAPPY},
        {"x": DOSE, "y": response()[1:]},
        {"x": DOSE, "y": response(), "modle": "four_pl"},
        {"x": DOSE, "y": response(), "model": polynomial(-1)},
        {"x": [1, 2, 3], "y": [1, "ND", 3]},
        {"x": [[1, 2], [3], [4, 5]], "y": [1, 2, 3]},
    ],
)
def test_a_refusal_is_the_services(way, client, request_):
    problem = post(client, "/v1/fit", request_).json()
    with pytest.raises(fitd.FitError) as raised:
        way.fit(**request_)
    found = raised.value
    assert (str(found), found.code) == (problem["detail"], problem["code"])
    assert [{"pointer": found.pointer, "message": found.message}] == problem["errors"]


def test_infinity_is_never_taken_for_a_missing_value(way):
    with pytest.raises(fitd.FitError, match=r"y\[2\] is infinite"):
        way.fit([1, 2, 3, 4], [1, np.nan, -np.inf, 4], missing="drop")
    with pytest.raises(fitd.FitError, match=r"parameters\.x\.start should be a finite number"):
        way.fit([1, 2, 3], [1, 2, 4], parameters={"x": {"start": np.nan}})


def test_options_may_hold_numpys_numbers_and_tuples(way):
    fit = way.fit(
        DOSE,
        response(),
        model=polynomial(np.int64(2)),
        parameters={"intercept": {"fixed": np.float32(3)}},
        include=("residuals",),
        weights=None,
    )
    assert (len(fit.coefficients), fit.coefficients[0], len(fit.residuals)) == (3, 3, 24)


def test_every_form_of_a_batch_is_the_services_reply(way, client):
    y, sigma = plate(), np.linspace(1, 2, 24)
    y[2, 7] = np.nan
    datasets = [{"y": row, "sigma": sigma} for row in y]
    expected = answer(client, "/v1/fit/batch", x=DOSE, datasets=datasets, model="four_pl")
    forms = [
        {"x": DOSE, "y": y, "sigma": sigma},
        {"x": DOSE, "y": y.tolist(), "sigma": np.tile(sigma, (5, 1))},
        {"x": np.tile(DOSE, (5, 1)), "y": np.asfortranarray(y), "sigma": sigma},
        {"x": DOSE, "y": pd.DataFrame(y.T), "sigma": pd.Series(sigma)},
        {"x": DOSE, "datasets": datasets},
        {"x": [{"x": DOSE, **own} for own in datasets]},
    ]
    for form in forms:
        assert way.fit_batch(**form, model="four_pl").to_dict() == expected


def test_a_batch_gives_each_fit_by_its_id(way):
    frame = pd.DataFrame({"A": response(1), "B": GAPPY, "C": response(2)})
    batch = way.fit_batch(pd.Series(DOSE, name="dose"), frame, model="four_pl")
    alone = way.fit({"dose": DOSE}, frame["C"], model="four_pl")
    assert [member.id for member in batch] == ["A", "B", "C"]
    assert batch["C"] == alone != batch["A"]
    assert batch["C"].predict([3]) == alone.predict([3])
    assert (batch.results[1].fit, batch.results[1].error.status) == (None, 422)
    with pytest.raises(fitd.FitError, match=r"y\[5\] is missing"):
        batch["B"]


def test_a_batch_gives_its_table_as_arrays(way):
    y = plate(3)
    y[1, 0] = np.nan
    table = way.fit_batch(DOSE, y).table()
    slopes = [stats.linregress(DOSE, row) for row in y]
    assert table["x"] == pytest.approx([line.slope for line in slopes], nan_ok=True)
    assert table["x_standard_error"][2] == pytest.approx(slopes[2].stderr)
    assert (table["id"].tolist(), table["converged"].tolist()) == ([0, 1, 2], [True, False, True])
    assert pd.DataFrame(table)["error"].str.contains("missing").tolist() == [False, True, False]


def test_data_sets_may_differ_in_length(way):
    batch = way.fit_batch([[1, 2, 3], [1, 2, 3, 4]], [[2, 4, 6], [3, 6, 9, 12]])
    assert [member.fit.coefficients[1] for member in batch] == pytest.approx([2, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": DOSE, "y": plate().T}, "pass y.T"),
        ({"x": DOSE, "y": response()}, "one dimension"),
        ({"x": DOSE}, "Give either y"),
        ({"x": DOSE, "y": plate(), "sigma": plate(4)}, "the same data sets"),
        ({"x": DOSE, "y": plate(), "model": {"type": "nothing"}}, "unknown type"),
    ],
)
def test_a_batch_of_the_wrong_shape_is_refused(way, arguments, message):
    with pytest.raises(fitd.FitError, match=message):
        way.fit_batch(**arguments)


def test_a_comparison_is_the_services_reply(way, client):
    fixed = {"model": "four_pl", "parameters": {"bottom": {"fixed": 5}}}
    candidates = [{"model": "linear"}, {"model": formula("a+")}, fixed]
    comparison = way.compare(DOSE, response(), candidates=candidates)
    expected = answer(client, "/v1/compare", x=DOSE, y=response(), candidates=candidates)
    assert comparison.to_dict() == expected
    assert [failed.model for failed in comparison.failed] == [formula("a+")]
    assert comparison.best.predict([2]) == way.fit(DOSE, response(), **fixed).predict([2])


def test_a_stored_model_predicts_as_its_fit(way, tmp_path):
    fit = fitd.fit(DOSE, response(), model="four_pl", include=["fitted_model"])
    path = tmp_path / "model.json"
    fit.save(path)
    for stored in (path, str(path), fit.fitted_model, fit.to_dict(), json.dumps(fit.fitted_model)):
        model = way.load(stored)
        assert model.predict([1, 10]) == fit.predict([1, 10])
    assert model.invert([50]) == fit.invert([50])
    with pytest.raises(fitd.FitError, match=r"fitted_model\.values"):
        way.load(fit.fitted_model | {"values": [1.0]})
    with pytest.raises(fitd.FitError, match="not JSON"):
        way.load("{no")


@pytest.mark.parametrize(("ends", "rows"), [((2, np.inf), 4), (np.array([-np.inf, 2]), 3)])
def test_an_infinite_end_of_a_range_is_open(way, ends, rows):
    assert way.fit(range(6), [1, 2, 4, 5, 7, 9], range=ends).statistics.n == rows


@pytest.mark.parametrize("error", [pd.Timedelta(seconds=20), np.timedelta64(20 * 10**9, "ns")])
def test_options_may_be_durations_and_dates(way, error):
    seconds, y = 1.7e9 + 60 * np.arange(6), [1, 2, 4, 5, 7, 9]
    dates = pd.to_datetime(seconds, unit="s")
    timed = way.fit(dates, y, sigma=1, x_sigma=error, range=(dates[1], np.inf))
    assert timed == way.fit(seconds, y, sigma=1, x_sigma=20, range=(seconds[1], None))


def test_a_batchs_noise_is_matched_by_name(way):
    x, y = [1, 2, 3], {"a": [1, 2, 4], "b": [2, 3, 7]}
    batch = way.fit_batch(x, y, sigma={"b": 2, "a": 1})
    assert batch["b"].objective == pytest.approx(way.fit(x, y["b"], sigma=2).objective)
    with pytest.raises(fitd.FitError, match="same data sets"):
        way.fit_batch(x, y, sigma={"b": 2, "c": 1})


def test_a_members_field_at_the_top_of_a_batch_is_told_its_place(client):
    request = {"x": [1, 2, 3], "datasets": [{"y": [1, 2, 4]}], "trials": 20}
    detail = post(client, "/v1/fit/batch", request).json()["detail"]
    assert detail.startswith("trials belongs to each data set")
