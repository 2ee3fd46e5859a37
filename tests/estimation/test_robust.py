"""M-estimates on weighted and on small data, against R's `MASS::rlm` and by simulation."""

import numpy as np
import pytest

from fitd.problem.small_samples import log_deletion_p_value
from tests.support.fits import answer, codes, errors, fit, refusal, with_intercept

X = np.arange(1.0, 16)
#: A line with noise in proportion to x. Row 1 is far out for its own variance, and only for that.
Y = np.array([3.1, 7.0, 6.8, 9.3, 10.6, 13.5, 14.4, 17.9, 18.2, 22.1, 22.4, 26.3, 25.7, 30.2, 29.9])
#: Coefficients, standard errors and scale of rlm(Y ~ X, weights = X^-2, acc = 1e-13), in R 4.2.2.
RLM = {
    "huber": [1.16850266, 1.98915322, 0.126215069, 0.0409689304, 0.146685424],
    "bisquare": [1.09335922, 1.98967924, 0.112966091, 0.0366683627, 0.131550123],
}


@pytest.mark.parametrize("loss", RLM)
@pytest.mark.parametrize("units", [1.0, 1e-12])
def test_weights_are_inverse_variances_as_in_rlm(client, loss, units):
    reply = fit(client, X, Y, weights=units**2 / X**2, loss=loss, include=["diagnostics"])
    found = [*reply["coefficients"], *errors(reply), reply["statistics"]["scale"] / units]
    assert found == pytest.approx(RLM[loss], rel=1e-6)
    assert np.flatnonzero(reply["diagnostics"]["outlier"]).tolist() == [1]


@pytest.mark.parametrize(
    "options", [{"model": "polynomial"}, {"penalty": "lasso"}, {"model": "power"}]
)
def test_weights_give_the_fit_and_the_choice_that_sigma_gives(client, options):
    weighted = fit(client, X, Y, weights=X**-2, loss="huber", **options)
    by_sigma = fit(client, X, Y, sigma=X, loss="huber", **options)
    assert weighted["coefficients"] == pytest.approx(by_sigma["coefficients"], rel=1e-6)
    assert weighted["objective"] == pytest.approx(by_sigma["objective"], rel=1e-6)


def test_a_new_reading_has_the_robust_scale_over_the_root_of_its_weight(client):
    new = {"x": [5], "weights": [1 / 25]}
    bands = fit(client, X, Y, weights=X**-2, loss="huber", predict=new)["predictions"]
    curve, reading = (np.ptp(bands[name]) / 2 for name in ("confidence", "prediction"))
    student = 2.1603687  # The 97.5% point on 13 degrees of freedom.
    assert np.sqrt(reading**2 - curve**2) == pytest.approx(student * 5 * RLM["huber"][-1])


def sigmoid(x):
    return 5 + 100 / (1 + (10 / x) ** 1.2)


def dose_fits(client, rows, loss, shift=0.0):
    """Fits to 200 noisy dose-response curves, whose fourth reading is shifted."""
    x = np.geomspace(0.3, 300, rows)
    y = np.random.default_rng(rows).normal(sigmoid(x), 3, (200, rows))
    y[:, 3] += shift
    members = [{"y": each} for each in y]
    options = {"model": "four_pl", "loss": loss, "include": ["diagnostics"]}
    results = answer(client, "/v1/fit/batch", x=x, datasets=members, **options)["results"]
    return [result["fit"] for result in results]


def coverage(fits):
    intervals = [each["parameters"]["ec50"]["interval"] for each in fits]
    return np.mean([low <= 10 <= high for low, high in intervals])


@pytest.mark.parametrize("loss", RLM)
@pytest.mark.parametrize("rows", [6, 7, 10])
def test_intervals_hold_the_truth_on_few_clean_points(client, loss, rows):
    fits = dose_fits(client, rows, loss)
    assert coverage(fits) > 0.9
    assert np.mean([any(each["diagnostics"]["outlier"]) for each in fits]) < 0.06


def test_one_wild_point_of_few_is_marked_and_does_no_harm(client):
    fits = dose_fits(client, 12, "bisquare", shift=45)
    assert coverage(fits) > 0.88
    assert np.mean([each["diagnostics"]["outlier"][3] for each in fits]) > 0.95


@pytest.mark.parametrize("loss", RLM)
@pytest.mark.parametrize(("rows", "passed_over"), [(3, 2), (8, 2), (9, 2), (10, 0)])
def test_the_scale_allows_for_the_parameters_below_five_rows_each(client, loss, rows, passed_over):
    reply = fit(client, X[2 : rows + 2], Y[2 : rows + 2], loss=loss, include=["residuals"])
    largest = np.sort(np.abs(reply["residuals"]))[passed_over:]
    assert reply["statistics"]["scale"] == pytest.approx(np.median(largest) / 0.6745)


@pytest.mark.parametrize("wild", [30, 1e6, 9.9e37])
def test_a_small_line_is_not_captured_by_a_wild_end(client, wild):
    x, y = np.array([1, 2, 3, 4, 5, 9.0]), np.array([3.1, 4.9, 7.1, 8.9, 11.0, wild])
    reply = fit(client, x, y, loss="bisquare", include=["diagnostics"])
    others = np.linalg.lstsq(with_intercept(x[:-1]), y[:-1])[0]
    assert reply["coefficients"] == pytest.approx(others, abs=0.01)
    assert np.flatnonzero(reply["diagnostics"]["outlier"]).tolist() == [5]


def spoilt_peak(rows, row, wild):
    x = np.linspace(0, 10, rows)
    truth = 1 + 10 * np.exp(-((x - 4) ** 2) / 1.28)
    y = np.random.default_rng(0).normal(truth, 0.2)
    y[row] += wild
    return x, y, truth


@pytest.mark.parametrize("wild", [1e3, -1e12, 9.9e37])
@pytest.mark.parametrize("row", [2, 15])
def test_a_peak_ignores_an_outlier_of_any_size(client, wild, row):
    x, y, truth = spoilt_peak(40, row, wild)
    reply = fit(client, x, y, model="gaussian", loss="huber", include=["fitted"])
    assert reply["fitted"] == pytest.approx(truth, abs=0.4)
    assert codes(reply) == []


@pytest.mark.parametrize("wild", [1e3, 1e6])
def test_a_peak_that_huber_cannot_hold_is_refused_and_bisquare_fits_it(client, wild):
    x, y, truth = spoilt_peak(15, 6, wild)
    detail = refusal(client, x=x, y=y, model="gaussian", loss="huber")
    assert detail.startswith("x[6]")
    reply = fit(client, x, y, model="gaussian", loss="bisquare", include=["fitted"])
    assert reply["fitted"] == pytest.approx(truth, abs=0.7)


UPPER_QUARTILE = {"type": "quantile", "tau": 0.75}


@pytest.mark.parametrize("model", ["gaussian", "b + a*exp(-(x-c)^2/w^2)", "peaks"])
@pytest.mark.parametrize(("loss", "tau"), [("l1", 0.5), (UPPER_QUARTILE, 0.75)])
def test_a_quantile_of_a_peak_is_the_same_for_an_outlier_of_any_size(client, model, loss, tau):
    curves = []
    for wild in (3, 1e3, 1e12, 9.9e37):
        x, y, truth = spoilt_peak(60, 45, wild)
        curves.append(fit(client, x, y, model=model, loss=loss, include=["fitted"])["fitted"])
        assert curves[-1] == pytest.approx(truth, abs=0.5)
        assert curves[-1] == pytest.approx(curves[0], abs=1e-6)
        assert np.mean(y < curves[-1]) == pytest.approx(tau, abs=0.1)


@pytest.mark.parametrize(("loss", "rows", "row"), [("l1", 11, 4), (UPPER_QUARTILE, 15, 6)])
def test_a_peak_that_a_quantile_cannot_hold_is_refused_for_its_row(client, loss, rows, row):
    x, y, truth = spoilt_peak(rows, row, 1e6)
    assert refusal(client, x=x, y=y, model="gaussian", loss=loss).startswith(f"x[{row}]")
    x, y, truth = np.delete([x, y, truth], row, axis=1)
    reply = fit(client, x, y, model="gaussian", loss=loss, include=["fitted"])
    assert reply["fitted"] == pytest.approx(truth, abs=0.7)


@pytest.mark.parametrize("model", ["gaussian", "peaks"])
def test_a_narrow_peak_that_several_rows_show_is_no_outlier(client, model):
    x = np.arange(100.0)
    truth = 1 + 10 * np.exp(-((x - 34.5) ** 2))
    y = np.random.default_rng(0).normal(truth, 0.2)
    reply = fit(client, x, y, model=model, loss="l1", include=["fitted"])
    assert reply["fitted"] == pytest.approx(truth, abs=0.7)


def test_deleting_no_row_is_no_evidence_of_an_outlier():
    assert log_deletion_p_value(8, 0, 3, 0.5) == np.inf
    assert log_deletion_p_value(8, 1, 3, 0.001) < np.log(0.02)
