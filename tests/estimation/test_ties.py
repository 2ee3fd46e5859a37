"""Robust scales on rounded readings and repeated rows, against least squares on the same data."""

import numpy as np
import pytest

from fitd.problem.ties import grid_step
from tests.support.fits import answer, codes, errors, fit

DOSES = np.array([6.25, 12.5, 25, 50, 100, 200])
RESPONSES = np.array([1.25, 0.75, 4, 9, 25, 37])
#: Most of these lie on y = x, and the others are one step off.
ROUNDED = np.array([0, 1, 2, 4, 4, 5, 5, 7, 8, 9, 11, 11.0])
M_ESTIMATORS = ["huber", "bisquare"]


def outliers(reply):
    return np.flatnonzero(reply["diagnostics"]["outlier"]).tolist()


def assert_like_least_squares(client, x, y, loss, **options):
    reply = fit(client, x, y, loss=loss, include=["diagnostics"], **options)
    assert (np.array(errors(reply)) > np.array(errors(fit(client, x, y, **options))) / 2).all()
    assert outliers(reply) == []


@pytest.mark.parametrize("loss", [*M_ESTIMATORS, "l1"])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1.8, 32), (1e-9 / 3, 0), (0.1, 1e6)])
def test_rounded_readings_keep_their_scale_in_any_units(client, loss, unit, origin):
    assert_like_least_squares(client, np.arange(8), origin + unit * ROUNDED[:8], loss)


@pytest.mark.parametrize("loss", [*M_ESTIMATORS, "l1"])
@pytest.mark.parametrize("copies", [2, 3, [3, 1, 1, 3, 3, 3]])
def test_repeated_rows_keep_their_scale(client, loss, copies):
    x, y = DOSES.repeat(copies), RESPONSES.repeat(copies)
    assert_like_least_squares(client, x, y, loss, model="four_pl")


@pytest.mark.parametrize("loss", M_ESTIMATORS)
@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (np.arange(7), [ROUNDED[:7], ROUNDED[:7] + 3], {"shared": ["x"]}),
        (DOSES.repeat(3), [RESPONSES.repeat(3)] * 2, {"shared": [], "model": "four_pl"}),
    ],
)
def test_a_joint_fit_keeps_its_scale(client, loss, x, y, options):
    def joint_errors(**more):
        members = [{"y": own} for own in y]
        reply = answer(client, "/v1/fit/batch", x=x, datasets=members, **options, **more)
        return np.array(errors(reply["joint"]))

    assert (joint_errors(loss=loss) > joint_errors() / 2).all()


@pytest.mark.parametrize("loss", M_ESTIMATORS)
@pytest.mark.parametrize("x", [np.arange(8), np.arange(3).repeat(3), np.arange(20)])
@pytest.mark.parametrize("slope", [0, 2])
@pytest.mark.parametrize("wild", [30, np.pi * 1e6])
def test_exact_rows_with_a_gross_outlier_get_their_line(client, loss, x, slope, wild):
    y = 3.0 + slope * x
    y[4] += wild
    reply = fit(client, x, y, loss=loss, include=["diagnostics"])
    assert reply["coefficients"] == pytest.approx([3, slope], abs=1e-8)
    assert (outliers(reply), codes(reply)) == ([4], [])


@pytest.mark.parametrize("loss", M_ESTIMATORS)
def test_a_scale_that_is_zero_as_in_rlm_has_a_warning_whose_remedy_works(client, loss):
    x = np.arange(12)
    reply = fit(client, x, ROUNDED, loss=loss, include=["diagnostics"])
    assert (outliers(reply), codes(reply)) == ([], ["zero_scale"])
    mended = reply["warnings"][0]["remedy"]["loss"]
    assert codes(fit(client, x, ROUNDED, loss=mended)) == []
    assert_like_least_squares(client, x, ROUNDED, mended)


def test_a_grids_step_need_not_be_one_of_its_gaps():
    assert grid_step(273.15 + 0.1 * np.array([0, 6, 16, 31])) == pytest.approx(0.1)
    assert grid_step(np.sort(np.random.default_rng(0).normal(size=9))) == 0
