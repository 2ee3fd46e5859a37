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
