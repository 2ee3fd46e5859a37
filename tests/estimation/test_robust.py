"""M-estimates on weighted and on small data, against R's `MASS::rlm` and by simulation."""

import numpy as np
import pytest

from tests.support.fits import errors, fit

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
