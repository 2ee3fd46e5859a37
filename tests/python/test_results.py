"""Results: their fields, their text, their plots and their pickles."""

import base64
import pickle
import re
import typing

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import fitd
from fitd.python import parts
from fitd.python.calls import Calls
from fitd.python.local import IN_PROCESS
from fitd.python.view import View
from fitd.schema import replies
from tests.support.assays import DOSE, plate, response
from tests.support.fits import plane, post

PNG = b"\x89PNG"


def test_fields_are_alike_both_ways(way):
    y = np.where(np.arange(24) == 5, np.nan, response())
    fit = way.fit(DOSE, y, penalty="ridge", missing="drop", include=["residuals", "diagnostics"])
    assert np.flatnonzero(np.isnan(fit.residuals)).tolist() == [5]
    assert fit.diagnostics.outlier[5] is None
    assert fit.parameters["x"].standard_error is None
    assert fit.selection.lambda_ == fit.to_dict()["selection"]["lambda"] > 0
    assert "rows_dropped" in [warning.code for warning in fit.warnings]
    assert fit.x_origin is None
    with pytest.raises(AttributeError, match=re.escape('include=["covariance"]')):
        _ = fit.covariance
    assert not hasattr(fit, "coeficients")


def test_a_field_that_is_not_declared_can_be_read():
    view = View({"novel": {"size": np.float64("inf"), "values": np.array([1, np.nan])}})
    assert (view.novel.size, view.novel.values) == (None, [1, None])


def test_changing_what_was_read_leaves_the_result():
    fit = fitd.fit(DOSE, response(), include=["fitted"])
    before = fit.to_dict()
    fit.fitted[:] = 0
    fit.to_dict()["coefficients"].clear()
    fit.fitted_model["values"].clear()
    assert fit.to_dict() == before
    assert fit.predict(DOSE).y == pytest.approx(before["fitted"])


def test_a_fit_prints_its_table(way):
    fit = way.fit(DOSE, pd.Series(response(), name="Signal"), model="four_pl", confidence=0.9)
    assert str(fit).startswith(f"Signal = {fit.equation}\n")
    assert "90% low" in str(fit)
    assert re.search(rf"ec50 +{fit.parameters['ec50'].value:.6g} ", str(fit))


def test_a_comparison_prints_its_ranking():
    models = ["linear", "four_pl", {"type": "formula", "formula": "a+"}]
    comparison = fitd.compare(DOSE, response(), candidates=[{"model": m} for m in models])
    _, first, second, _, failure = str(comparison).splitlines()
    assert first.split()[:3] == ["four_pl", f"{comparison.ranking[0].aicc:.6g}", "1.000"]
    assert second.startswith("linear") and failure.startswith("No fit for a+: ")


def test_a_large_batch_shows_only_its_start():
    batch = fitd.fit_batch(DOSE, {f"well{k}": response(k) for k in range(40)})
    assert "well39" in str(batch)
    assert "well0" in repr(batch) and "well39" not in repr(batch)


def test_a_plot_is_the_services(way, client, tmp_path):
    y = response()
    fit = way.fit(DOSE, y, model="four_pl")
    request = {"x": DOSE, "y": y.copy(), "model": "four_pl"}
    y[:] = 0  # The caller reuses the array.
    picture = fit.plot(tmp_path / "fit.PNG", width=400, y_name="Signal")
    expected = post(client, "/v1/plot?format=png&width=400&y_name=Signal", request).content
    assert picture.content == (tmp_path / "fit.PNG").read_bytes() == expected
    assert expected.startswith(PNG)
    for wrong, message in (({"path": "fit.jpg"}, "png"), ({"width": 5}, "width"), ({"z": 1}, "z")):
        with pytest.raises(fitd.FitError, match=message):
            fit.plot(**wrong)


def test_a_batchs_plot_is_the_services(way, client):
    request = {"x": DOSE, "datasets": [{"y": y} for y in plate(2)], "model": "four_pl"}
    expected = post(client, "/v1/plot/batch", request).content
    page = way.fit_batch(**request)._repr_html_()
    assert base64.b64encode(expected).decode() in page and b"<svg" in expected


def test_a_large_array_that_is_overwritten_is_not_drawn(way):
    x, y, _ = plane(0, rows=140_000, columns=1)
    fit, expected = way.fit(x, y), np.polyval(np.polyfit(x[:, 0], y, 1), [2])
    y[:] = 0
    with pytest.raises(fitd.FitError, match="overwritten"):
        fit.plot()
    assert fit.predict([2]).y == pytest.approx(expected)


def test_a_fit_is_not_made_again_to_predict_or_draw(monkeypatch):
    fit = fitd.fit(DOSE, response(), model="four_pl")
    monkeypatch.delattr("fitd.driver.fit_one")
    assert fit.invert(fit.predict(2).y).x == [[pytest.approx(2)]]
    assert b"four_pl" in fit.plot().content


def test_a_notebook_shows_the_table_and_the_plot():
    page = fitd.fit({"<script>": DOSE}, response())._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert b"<svg" in base64.b64decode(re.search('base64,(.*)"', page)[1])


def test_results_pickle(way):
    fit = way.fit(DOSE, response(), model="four_pl")
    batch = way.fit_batch(DOSE, plate(), model="four_pl")
    comparison = way.compare(DOSE, response(), candidates=[{"model": "four_pl"}])
    results = [fit, batch, comparison, fit.predict([1]), fit.parameters]
    copies = pickle.loads(pickle.dumps(results))
    assert copies == results
    model = pickle.loads(pickle.dumps(way.load(fit.fitted_model)))
    for curve in (copies[0], copies[2].best, model):
        assert curve.predict([1]) == fit.predict([1])
    assert copies[1][3].invert([50]) == batch[3].invert([50])


def test_a_member_of_a_joint_fit_is_never_fitted_alone():
    class Joint:
        """It has no `fit`, and answers as if nothing were shared."""

        predict = IN_PROCESS.predict

        def fit_batch(self, request):
            return IN_PROCESS.fit_batch({key: request[key] for key in request.keys() - {"shared"}})

    member = Calls(Joint()).fit_batch([1, 2, 3], [[1, 2, 3], [2, 4, 6]], shared=["intercept"])[1]
    assert member.predict(2.5).y == pytest.approx([5])
    with pytest.raises(fitd.FitError, match="drawn together"):
        member.plot()


def test_an_error_pickles(way):
    with pytest.raises(fitd.FitError) as raised:
        way.fit([1, 2, 3], [1, None, 3])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.pointer, copy.code) == (str(raised.value), "/y/1", "invalid_request")


def test_tests_and_derived_quantities_are_typed(way):
    fit = way.fit(DOSE, response(), model="four_pl", derived={"span": "top-bottom"})
    span, test = fit.derived["span"], fit.tests["against_constant"]
    assert span.value == pytest.approx(fit.coefficients[1] - fit.coefficients[0])
    assert span.interval[0] < span.value < span.interval[1]
    assert test.degrees_of_freedom == [3, 20]
    r_squared = fit.statistics.r_squared
    assert test.statistic == pytest.approx(r_squared / 3 / ((1 - r_squared) / 20))
    assert (fit.alternatives, fit.knots) == (None, None)
    assert way.fit(DOSE, response()).derived == {}


def test_alternatives_are_typed(way):
    x = np.linspace(0.5, 12, 24)
    y = 4 * (np.exp(-0.3 * x) - np.exp(-1.5 * x)) + 0.01 * np.sin(7 * x)
    fit = way.fit(x, y, model="ka/(v*(ka-ke))*(exp(-ke*x)-exp(-ka*x))")
    (other,) = fit.alternatives
    assert other["ka"] == pytest.approx(fit.parameters["ke"].value)


def test_a_splines_knots_are_an_array(way):
    x = np.linspace(0, 6, 40)
    fit = way.fit(x, np.sin(x) + 0.05 * np.cos(40 * x), model="spline", include=["fitted"])
    assert isinstance(fit.knots, np.ndarray)
    assert BSpline(fit.knots, fit.coefficients, 3)(x) == pytest.approx(fit.fitted)


def test_readings_have_a_status(way):
    readings = [7, 30, np.nan]
    fit = way.fit([1, 2, 3, 4], [3.1, 4.9, 7.1, 8.9], predict={"y": readings})
    assert fit.predictions.status == fit.invert(readings).status == ["inside", "above", "missing"]
    with pytest.raises(AttributeError, match=r"has no y\.$"):
        _ = fit.predictions.y


def test_a_joint_fit_is_typed(way):
    plates = {"A": response(), "B": response() + 0.5 * np.sin(np.arange(24))}
    derived = {"ratio": "ec50[A]/ec50[B]"}
    batch = way.fit_batch(DOSE, plates, model="four_pl", shared=["top"], derived=derived)
    joint = batch.joint
    first, second = (batch[name].parameters["ec50"].value for name in plates)
    assert joint.parameters["ec50[A]"].value == first
    assert joint.derived["ratio"].value == pytest.approx(first / second)
    assert joint.tests["top"].degrees_of_freedom == [1, 40]
    assert (joint.statistics.n, joint.converged) == (48, True)
    assert way.fit_batch(DOSE, plates).joint is None


@pytest.mark.parametrize(
    ("part", "shape"),
    [
        (parts.ResidualNorms, replies.ResidualNorms),
        (parts.Parameter, replies.Parameter),
        (parts.Parameter, replies.Derived),
        (parts.Statistics, replies.Statistics),
        (parts.HypothesisTest, replies.HypothesisTest),
        (parts.Notice, replies.Notice),
        (parts.Diagnostics, replies.Diagnostics),
        (parts.Predictions, replies.Predictions),
        (parts.Selection, replies.Selection),
        (parts.Estimates, replies.JointReply),
    ],
)
def test_each_part_declares_the_fields_of_its_reply(part, shape):
    declared = {name.removesuffix("_") for name in typing.get_type_hints(part)}
    assert declared == set(shape.__annotations__)
