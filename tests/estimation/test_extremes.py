"""Requests at the edge of what can be fitted get a right answer, or a refusal."""

import numpy as np
import pytest

from tests.support.fits import answer, fit, plane, polynomial, refusal


@pytest.mark.parametrize("shape", [(2, 5), (40, 600)])
def test_automatic_ridge_takes_more_columns_than_rows(client, shape):
    x, y, _ = plane(0, *shape)
    reply = fit(client, x, y, penalty="ridge", include=["fitted"])
    columns = (x - x.mean(axis=0)) / x.std(axis=0)
    kernel = columns @ columns.T
    dual = np.linalg.solve(kernel + reply["selection"]["lambda"] * np.eye(len(y)), y - y.mean())
    np.testing.assert_allclose(reply["fitted"], y.mean() + kernel @ dual, atol=1e-7)


def test_a_path_of_strengths_that_underflows_is_refused_for_that_member_alone(client):
    x = np.arange(1.0, 13)
    tiny, plain = answer(
        client,
        "/v1/fit/batch",
        x=x,
        datasets=[{"y": np.full(12, 5e-324)}, {"y": 3 + 2 * x}],
        model="polynomial",
        penalty={"type": "elastic_net", "standardize": False, "penalize_intercept": True},
    )["results"]
    assert "Rescale" in tiny["error"]["detail"]
    assert plain["fit"]["coefficients"] == pytest.approx([3, 2], rel=1e-3)


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "quantile", "huber", "bisquare"])
@pytest.mark.parametrize("penalty", [None, "ridge", "lasso"])
def test_an_automatic_degree_keeps_a_line_that_is_wholly_fixed(client, loss, penalty):
    x = np.arange(1.0, 9)
    reply = fit(
        client,
        x,
        2 * x + 0.1 * (-1) ** x,
        model={"type": "polynomial", "max_degree": 2},
        loss=loss,
        penalty=penalty,
        parameters={"intercept": {"fixed": 0}, "x": {"fixed": 2}},
    )
    assert reply["coefficients"][:2] == [0, 2]
    assert reply["residual_norms"]["linf"] == pytest.approx(0.1, abs=0.1)


@pytest.mark.parametrize("loss", ["l1", "linf"])
@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5], [1, 1, 2, 2, 3, 3, 4, 4, 5, 6]])
def test_a_degree_is_scored_by_fits_that_never_saw_the_row(client, loss, x):
    x = np.array(x, float)
    y = x + 0.2 * np.random.default_rng(0).standard_normal(len(x))
    top = len(set(x)) - 1
    reply = fit(client, x, y, model={"type": "polynomial", "max_degree": top}, loss=loss)
    *_, judged, through_all = reply["selection"]["candidates"]

    def missed(row):
        options = {"model": polynomial(top - 1), "loss": loss, "predict": {"x": [x[row]]}}
        others = fit(client, np.delete(x, row), np.delete(y, row), **options)
        return abs(others["predictions"]["y"][0] - y[row])

    assert judged["score"] == pytest.approx(np.mean([missed(row) for row in range(len(x))]))
    assert through_all == {"degree": top, "score": None}
    assert reply["selection"]["degree"] < top


def test_a_faint_ridge_does_not_hide_the_error_of_a_curve_through_every_point(client):
    faint = {"type": "ridge", "lambda": 1e-9}
    y = [2.1, 3.9, 6.2, 7.8, 10.1]
    reply = fit(client, [1, 2, 3, 4, 5], y, model="polynomial", loss="l1", penalty=faint)
    assert min(each["score"] for each in reply["selection"]["candidates"]) > 0.1


@pytest.mark.parametrize("path", ["/v1/fit", "/v1/compare", "/v1/fit/batch"])
def test_a_name_has_at_most_1000_characters(client, path):
    y = [1, 3, 2, 5, 4, 7]
    data = {"datasets": [{"y": y}]} if path.endswith("batch") else {"y": y}
    answer(client, path, x={"n" * 1000: list(range(6))}, **data)
    detail = refusal(client, path, x={"n" * 1001: list(range(6))}, **data)
    assert "the limit is 1000" in detail
    assert len(detail) < 200


def test_a_stored_model_with_a_longer_name_still_opens(client):
    name = "n" * 5000
    model = fit(client, [0, 1, 2], [1, 3, 5], include=["fitted_model"])["fitted_model"]
    model["columns"][0]["name"] = name
    reply = answer(client, "/v1/predict", fitted_model=model, x={name: [1.5]})
    assert reply["y"] == pytest.approx([4])


DAY = 1.7e9 + np.linspace(0, 86_400, 40)
WAVE = np.sin(np.linspace(0, 6, 40)) + 0.1 * np.random.default_rng(0).standard_normal(40)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": {"type": "ridge", "lambda": 1e-3}},
        {"penalty": {"type": "ridge", "lambda": 1e-3}, "loss": "l1"},
        {"penalty": "lasso"},
    ],
)
def test_a_penalty_on_high_powers_of_timestamps_is_refused_with_a_remedy(client, options):
    detail = refusal(client, x=DAY, y=WAVE, model=polynomial(15), **options)
    assert "Subtract 1700000000 from it" in detail
    assert fit(client, DAY - 1.7e9, WAVE, model=polynomial(15), **options)["converged"]


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elastic_net"])
def test_an_automatic_penalty_finds_a_cubic_on_timestamps(client, penalty):
    reply = fit(client, DAY, WAVE, model="polynomial", penalty=penalty)
    plain = np.polynomial.Polynomial.fit(DAY, WAVE, 3)
    assert reply["selection"]["degree"] == 3
    assert reply["statistics"]["rss"] == pytest.approx(((plain(DAY) - WAVE) ** 2).sum(), rel=0.05)


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_a_lasso_too_faint_for_its_degree_is_refused_with_a_remedy(client, loss):
    request = {"x": np.linspace(0, 20, 40), "y": WAVE, "model": polynomial(20), "loss": loss}
    faint = {"type": "lasso", "lambda": 1e-3}
    assert "too faint" in refusal(client, penalty=faint, **request)
    assert fit(client, penalty={**faint, "standardize": True}, **request)["converged"]
    assert fit(client, penalty="lasso", **request)["statistics"]["r_squared"] > 0.95
