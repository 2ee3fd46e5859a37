"""Splines through HTTP, against SciPy and their optimality conditions."""

import numpy as np
import pytest
from hypothesis import given
from scipy.interpolate import BSpline, CubicSpline, make_smoothing_spline
from scipy.optimize import lsq_linear

from tests.support.fits import SEEDS, answer, codes, fit, polynomial, quick, refusal
from tests.support.smooth_curves import sample


def spline(**options):
    return {"type": "spline", **options}


def curve_of(reply):
    return BSpline(reply["knots"], reply["coefficients"], 3)


def wave(rows=200, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    x = np.sort(random.uniform(0, 10, rows))
    return x, np.sin(x) + noise * random.standard_normal(rows), random


def error(reply, x, truth):
    return np.sqrt(np.mean((curve_of(reply)(x) - truth) ** 2))


def roughness_rows(knots):
    """Their products with the coefficients have the squares ∫f″², by Gauss's rule."""
    breaks, (nodes, shares) = np.unique(knots), np.polynomial.legendre.leggauss(2)
    halves = np.diff(breaks)[:, None] / 2
    at = (breaks[:-1, None] + halves * (1 + nodes)).ravel()
    basis = BSpline(knots, np.eye(len(knots) - 4), 3)
    return basis(at, 2) * np.sqrt(halves * shares).reshape(-1, 1)


@pytest.mark.parametrize(("rows", "tolerance"), [(15, 1e-8), (1500, 3e-3)])
@pytest.mark.parametrize("smoothing", [0.03, 30])
def test_a_given_smoothing_gives_scipys_curve(client, rows, tolerance, smoothing):
    _, _, random = wave()
    x = np.linspace(0, 10, rows) + random.uniform(-1, 1, rows) / rows
    y, weights = np.sin(x) + 0.05 * random.standard_normal(rows), random.uniform(1, 9, rows)
    reply = fit(client, x, y, weights=weights, model=spline(smoothing=smoothing))
    theirs = make_smoothing_spline(x, y, weights, smoothing)
    np.testing.assert_allclose(curve_of(reply)(x), theirs(x), atol=tolerance)
    bends = roughness_rows(reply["knots"]) @ reply["coefficients"]
    objective = weights @ (y - curve_of(reply)(x)) ** 2 + smoothing * bends @ bends
    assert reply["objective"] == pytest.approx(objective, rel=1e-8)
    assert reply["equation"] is None
    assert "selection" not in reply


def test_the_ends_of_smoothing_are_the_natural_interpolant_and_the_line(client):
    x, y, _ = wave(25)
    between = np.linspace(x[0], x[-1], 99)
    rough, stiff = (fit(client, x, y, model=spline(smoothing=own)) for own in (0, 1e300))
    natural = CubicSpline(x, y, bc_type="natural")
    np.testing.assert_allclose(curve_of(rough)(between), natural(between), atol=1e-6)
    np.testing.assert_allclose(curve_of(stiff)(x), np.polyval(np.polyfit(x, y, 1), x), atol=1e-8)
    assert codes(rough) == ["no_degrees_of_freedom"]


@pytest.mark.parametrize(("monotone", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_spline_is_the_least_within_its_bounds(client, monotone, sign):
    x, y, _ = wave(80)
    y = sign * (y + x / 2)
    reply = fit(client, x, y, model=spline(smoothing=0.1, monotone=monotone))
    assert (sign * np.diff(reply["coefficients"]) >= 0).all()
    assert "at_bound" not in codes(reply)

    design = BSpline.design_matrix(x, reply["knots"], 3).toarray()
    size, rows = design.shape[1], np.vstack([design, 0.1**0.5 * roughness_rows(reply["knots"])])
    target, lower = np.append(y, np.zeros(len(rows) - len(y))), [-np.inf, *[0] * (size - 1)]
    best = lsq_linear(rows @ (sign * np.tri(size)), target, (lower, np.inf), "bvls")
    assert (best.x[1:] == 0).any()
    assert reply["objective"] == pytest.approx(2 * best.cost, rel=1e-8)


@pytest.mark.parametrize(
    "options",
    [{}, {"sigma": 0.1}, {"loss": "bisquare"}, {"loss": "l1"}, {"weights": "1/(1+fitted^2)"}],
    ids=str,
)
def test_the_chosen_smoothing_gives_the_same_fit(client, options):
    x, y, _ = wave()
    reply = fit(client, x, y, model="spline", **options)
    again = fit(client, x, y, model=spline(smoothing=reply["selection"]["smoothing"]), **options)
    assert (again["knots"], again["coefficients"]) == (reply["knots"], reply["coefficients"])
    assert error(reply, x, np.sin(x)) < 0.045


@given(SEEDS)
@quick(8)
def test_units_offsets_and_order_do_not_matter(client, seed):
    x, y, random = wave(60, seed=seed)
    x_unit, y_unit, order = *10 ** random.uniform([-30, -150], [30, 150]), random.permutation(60)
    plain = fit(client, x, y, model="spline", include=["fitted"])
    moved = (x[order] + 1e4) * x_unit, (y[order] + 1e4) * y_unit
    other = fit(client, *moved, model="spline", include=["fitted"])
    found = np.divide(other["fitted"], y_unit) - 1e4
    np.testing.assert_allclose(found, np.take(plain["fitted"], order), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "curve"),
    [
        (np.repeat(np.arange(12.0), 6), lambda x: np.sin(x / 2)),
        (np.repeat(np.arange(12.0), 6) + np.linspace(0, 1e-9, 72), lambda x: np.sin(x / 2)),
        (np.geomspace(1e-3, 1e3, 150), np.log),
        (np.append(np.linspace(0, 9, 150), 1e5), np.sin),
    ],
    ids=["ties", "near ties", "six decades", "one far row"],
)
def test_uneven_x(client, x, curve):
    y = curve(x) + 0.05 * np.random.default_rng(1).standard_normal(len(x))
    reply = fit(client, x, y, model="spline")
    assert error(reply, x, curve(x)) < 0.055
    assert not reply["warnings"]


def test_bands_cover_and_good_fits_raise_no_alarm(client):
    random, covered, warned = np.random.default_rng(2), [], 0
    for turn in range(40):
        x, y, truth, _ = sample(random, turn, 80)
        reply = fit(client, x, y, model="spline", predict={"x": x})
        low, high = np.transpose(reply["predictions"]["confidence"])
        covered.append(np.mean((low <= truth) & (truth <= high)))
        warned += bool(reply["warnings"])
    assert 0.9 < np.mean(covered) < 0.99
    assert warned <= 1


@pytest.mark.parametrize("loss", ["huber", "bisquare", "l1"])
def test_a_robust_loss_ignores_the_outliers_that_least_squares_names(client, loss):
    x, y, _ = wave()
    y[[30, 120]] += 8, 1e6
    assert codes(fit(client, x, y, model="spline")) == ["outliers"]
    assert error(fit(client, x, y, model="spline", loss=loss), x, np.sin(x)) < 0.045


@pytest.mark.parametrize("rows", [20, 50])
def test_one_wild_row_is_named_and_not_followed(client, rows):
    named = 0
    for seed in range(10):
        x, y, random = wave(rows, seed=seed)
        y[random.integers(rows)] += 1e4
        named += codes(fit(client, x, y, model="spline")) == ["outliers"]
    assert named >= 9


def test_a_quantile_leaves_its_share_below(client):
    x, y, _ = wave(500)
    reply = fit(client, x, y, model="spline", loss={"type": "quantile", "tau": 0.9})
    assert np.mean(y < curve_of(reply)(x)) == pytest.approx(0.9, abs=0.03)
    assert error(reply, x, np.sin(x) + 0.128) < 0.045


def test_real_faults_are_still_found(client):
    x, y, random = wave(300)
    uneven = np.sin(x) + (0.02 + 0.04 * x) * random.standard_normal(300)
    assert codes(fit(client, x, uneven, model="spline")) == ["unequal_variance"]
    assert codes(fit(client, x, y, model="spline", sigma=0.02)) == ["lack_of_fit"]
    assert codes(fit(client, x, y, model=spline(monotone="increasing"))) == ["correlated_residuals"]


@pytest.mark.parametrize("monotone", [None, "decreasing"])
def test_counts_stay_in_their_domain(client, monotone):
    x, _, random = wave()
    model, mean, share = spline(monotone=monotone), 50 * np.exp(-x), 1 / (1 + np.exp(3 * x - 15))
    counts = fit(client, x, random.poisson(mean), model=model, loss="poisson")
    shares = fit(client, x, random.binomial(20, share), model=model, loss="binomial", trials=20)
    assert min(counts["coefficients"] + shares["coefficients"]) > 0
    assert curve_of(shares)(x).max() <= 1
    assert error(counts, x, mean) < 1.2
    assert error(shares, x, share) < 0.025


def test_errors_in_x_give_their_chi_square(client):
    x, _, random = wave()
    y, seen = np.sin(x) + random.normal(0, 0.02, 200), x + random.normal(0, 0.05, 200)
    reply = fit(client, seen, y, model="spline", sigma=0.02, x_sigma=0.05)
    assert 0.01 < reply["tests"]["chi_square"]["p_value"] < 0.99


def test_a_stored_spline_goes_on_straight_and_is_inverted(client):
    x, y, _ = wave()
    model, extras = spline(monotone="increasing"), ["fitted_model", "covariance"]
    reply = fit(client, x, y + 2 * x, model=model, include=extras, predict={"x": [-5, 3, 40]})
    stored, curve, ends = reply["fitted_model"], curve_of(reply), x[[0, -1]]
    found = answer(client, "/v1/predict", fitted_model=stored, x=[-5, 3, 40])
    below, above = curve(ends) + curve(ends, 1) * ([-5, 40] - ends)
    assert found["y"] == pytest.approx([below, float(curve(3)), above], rel=1e-11)
    assert found["confidence"] == reply["predictions"]["confidence"]
    root = np.array(stored["covariance_root"])
    np.testing.assert_allclose(reply["covariance"], root @ root.T, atol=1e-12)
    back = answer(client, "/v1/predict", fitted_model=stored, y=found["y"])
    np.testing.assert_allclose(back["x"], [[-5], [3], [40]], rtol=1e-9)
    assert back["status"] == ["below", "inside", "above"]

    for knots in (stored["knots"][::-1], stored["knots"][1:], [0.0] * len(stored["knots"])):
        assert "fitted_model" in refusal(
            client, "/v1/predict", fitted_model=stored | {"knots": knots}, x=[1]
        )


def test_a_level_end_reaches_no_further_reading(client):
    x, y, _ = wave(noise=0.01)
    model = spline(monotone="increasing")
    reply = fit(client, x[x < 4], y[x < 4], model=model, predict={"y": [5]})
    assert reply["predictions"]["status"] == ["unreachable"]


def test_a_batch_and_a_comparison(client):
    x, y, _ = wave()
    members = [{"y": y}, {"x": [1, 1, 2], "y": [1, 2, 3]}]
    good, bad = answer(client, "/v1/fit/batch", model="spline", x=x, datasets=members)["results"]
    assert good["fit"] == fit(client, x, y, model="spline")
    assert "3 distinct" in bad["error"]["detail"]
    candidates = [{"model": polynomial(3)}, {"model": "spline"}]
    assert answer(client, "/v1/compare", x=x, y=y, candidates=candidates)["ranking"][0]["candidate"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"penalty": "ridge"}, "smoothing"),
        ({"parameters": {"c0": {"min": 0}}}, "no parameters"),
        ({"derived": {"twice": "2*c0"}}, "no derived"),
        ({"loss": "linf"}, "linf"),
        ({"method": "gradient_descent"}, "gradient_descent"),
        ({"standard_errors": "hc3"}, "spline"),
        ({"intervals": "profile"}, "profile"),
        ({"x": [[1, 2], [2, 1], [3, 5], [4, 4]]}, "one column"),
        ({"x": [0, 1e200, 2e200, 3e200]}, "Rescale"),
        ({"model": spline(smoothing=-1)}, "smoothing"),
    ],
)
def test_what_cannot_work_is_refused(client, options, words):
    request = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5], "model": "spline"}
    assert words in refusal(client, **request | options)


@pytest.mark.parametrize("size", [1e-10, 1e-200])
def test_a_wave_that_the_known_noise_dwarfs_is_a_line(client, size):
    x, y, _ = wave()
    reply = fit(client, x, size * y, model="spline", sigma=1.0)
    assert reply["statistics"]["degrees_of_freedom"] == pytest.approx(len(x) - 2, abs=0.1)


def test_a_degree_that_ends_on_its_limit_suggests_a_spline(client):
    x, y, _ = wave()
    reply = fit(client, x, y, model=polynomial("auto", max_degree=4))
    warning = reply["warnings"][0]
    assert warning["code"] == "max_degree_reached"
    assert "spline" in warning["message"]
    assert not fit(client, x, y, **warning["remedy"])["warnings"]
    assert not fit(client, x, y - np.sin(x) + x * x, model="polynomial")["warnings"]
