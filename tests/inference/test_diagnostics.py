"""Each row's influence, against refits without that row and against R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from tests.support.fits import fit, with_intercept
from tests.support.textbook import CLEAN_Y, WEIGHTS, WILD_ROW, X, Y, regression

DESIGN = with_intercept(X)


def diagnostics(client, y, **options):
    return fit(client, X, y, include=["diagnostics"], **options)["diagnostics"]


def by_deletion(design, y, weights):
    """Leverages, Cook's distances and studentized residuals, by leaving out each row in turn."""
    whole, rows = regression(design, y, weights), []
    for row, point in enumerate(design):
        rest = regression(*(np.delete(values, row, 0) for values in (design, y, weights)))
        miss, move = y[row] - point @ rest.values, design @ (whole.values - rest.values)
        leverage = move[row] / miss
        cooks = weights @ move**2 / (len(point) * whole.variance)
        spread = np.sqrt(rest.variance * (1 / weights[row] + point @ rest.inverse @ point))
        rows.append((leverage, cooks, miss / spread))
    return np.transpose(rows)


def influence(found):
    return [found["leverage"], found["cooks_distance"], found["studentized_residuals"]]


@pytest.mark.parametrize("weights", [np.ones(14), WEIGHTS])
def test_influence_is_what_leaving_the_row_out_would_show(client, weights):
    found = diagnostics(client, Y, weights=weights)
    assert_allclose(influence(found), by_deletion(DESIGN, Y, weights), 1e-8)
    assert "robust_weights" not in found


def test_a_curves_influence_is_that_of_its_tangent_plane(client):
    reply = fit(client, X, Y, model="power", include=["diagnostics"])
    a, b = reply["coefficients"]
    jacobian = np.column_stack([X**b, a * X**b * np.log(X)])
    expected = by_deletion(jacobian, Y - a * X**b, np.ones(14))
    assert_allclose(influence(reply["diagnostics"]), expected, 1e-6)


def test_a_dropped_row_is_null_and_the_others_keep_their_places(client):
    found = diagnostics(client, [None, *Y[1:].tolist()], missing="drop")
    assert [values[0] for values in found.values()] == [None] * 4
    expected = by_deletion(DESIGN[1:], Y[1:], np.ones(13))
    assert_allclose([values[1:] for values in influence(found)], expected, 1e-8)


@pytest.mark.parametrize("share", [0.999, 1.001])
def test_an_outlier_lies_beyond_bonferronis_point(client, share):
    direction, target = np.arange(14) == WILD_ROW, share * stats.t.isf(0.025 / 14, 11)

    def excess(shift):
        return by_deletion(DESIGN, CLEAN_Y + shift * direction, np.ones(14))[2, WILD_ROW] - target

    y = CLEAN_Y + optimize.brentq(excess, 0.1, 10) * direction
    assert diagnostics(client, y)["outlier"] == (direction & (share > 1)).tolist()


@pytest.mark.parametrize("loss", ["l1", "huber", "bisquare"])
def test_other_losses_mark_the_wild_row_alone(client, loss):
    assert np.flatnonzero(diagnostics(client, Y, loss=loss)["outlier"]).tolist() == [WILD_ROW]
    assert not any(diagnostics(client, CLEAN_Y, loss=loss)["outlier"])


@pytest.mark.parametrize(
    ("loss", "weight"),
    [
        ("huber", lambda u: np.minimum(1, 1.345 / np.abs(u))),
        ("bisquare", lambda u: np.maximum(0, 1 - (u / 4.685) ** 2) ** 2),
    ],
)
def test_robust_weights_follow_from_the_residuals_and_the_scale(client, loss, weight):
    reply = fit(client, X, Y, loss=loss, include=["diagnostics"])
    residuals = Y - DESIGN @ reply["coefficients"]
    scale = np.median(np.abs(residuals)) / 0.6745
    assert reply["statistics"]["scale"] == pytest.approx(scale, rel=1e-7)
    assert_allclose(reply["diagnostics"]["robust_weights"], weight(residuals / scale), 1e-7)


@pytest.mark.parametrize("share", [0.99, 1.01])
def test_under_l1_an_outlier_is_judged_by_the_median_absolute_deviation(client, share):
    # A row that stays on its side of the curve moves neither the fit nor the deviation.
    residuals = np.array(fit(client, X, Y, loss="l1", include=["residuals"])["residuals"])
    largest = np.sort(np.abs(residuals - np.median(residuals)))[2:]  # The line has two parameters.
    limit = stats.t.isf(0.025 / 14, 12) * np.median(largest) / 0.6745
    y = Y.copy()
    y[WILD_ROW] += np.median(residuals) + share * limit - residuals[WILD_ROW]
    assert diagnostics(client, y, loss="l1")["outlier"][WILD_ROW] == (share > 1)
