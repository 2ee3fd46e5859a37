"""Requests at the edge of what can be fitted get a right answer, or a refusal."""

import numpy as np
import pytest

from tests.support.fits import answer, fit, plane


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
