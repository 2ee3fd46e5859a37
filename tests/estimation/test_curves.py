"""Named curves and formulas: the best fit with no start, or a plain statement of why not."""

import functools

import numpy as np
import pytest
from hypothesis import given
from scipy.optimize import least_squares, minimize

from fitd.models.curves.named import NAMED_CURVES
from tests.support.fits import SEEDS, codes, errors, evaluate, fit, formula, quick, refusal, starts
from tests.support.truths import FUNCTIONS, draw

every_curve = pytest.mark.parametrize("name", NAMED_CURVES)
X = np.linspace(0.1, 5, 40)
NOISE = 0.02 * np.random.default_rng(0).standard_normal(40)


def ordinary(name, seed=1, rows=60):
    return draw(name, np.random.default_rng(seed), rows, noise=0.003)


def from_truth(name, truth):
    """SciPy's fit from the true values."""
    found = least_squares(
        lambda shares: (FUNCTIONS[name](truth.x, *shares * truth.params) - truth.y) / truth.noise,
        np.ones(len(truth.params)),
        jac="3-point",
        xtol=1e-14,
        ftol=1e-14,
    )
    return 2 * found.cost * truth.noise**2, found


@every_curve
@quick(4)
@given(seed=SEEDS)
def test_no_start_is_as_good_as_the_true_values(client, name, seed):
    truth = draw(name, np.random.default_rng(seed), 50, noise=0.02)
    with np.errstate(all="ignore"):
        best, _ = from_truth(name, truth)
    for model in (name, formula(NAMED_CURVES[name].formula)):
        reply = fit(client, truth.x, truth.y, model=model, include=["fitted"])
        assert reply["statistics"]["rss"] <= best * (1 + 1e-6)
        with np.errstate(all="ignore"):
            curve = evaluate(reply["equation"], x=truth.x)
        np.testing.assert_allclose(curve, reply["fitted"], atol=1e-3 * truth.noise)


@every_curve
def test_an_ordinary_fit_is_canonical_and_has_its_errors_and_no_warning(client, name):
    truth = ordinary(name)
    reply, (squares, found) = fit(client, truth.x, truth.y, model=name), from_truth(name, truth)
    assert (reply["warnings"], reply["converged"]) == ([], True)
    np.testing.assert_allclose(reply["coefficients"], found.x * truth.params, rtol=1e-5)
    variance = (
        np.diag(np.linalg.inv(found.jac.T @ found.jac)) * 2 * found.cost / (60 - len(found.x))
    )
    np.testing.assert_allclose(errors(reply), np.sqrt(variance) * np.abs(truth.params), rtol=1e-4)
    assert reply["statistics"]["rss"] == pytest.approx(squares, rel=1e-9)


@every_curve
@pytest.mark.parametrize(
    "loss", ["l1", "linf", {"type": "quantile", "tau": 0.8}, "huber", "bisquare"]
)
def test_every_curve_takes_every_loss(client, name, loss):
    truth = ordinary(name)
    reply = fit(client, truth.x, truth.y, model=name, loss=loss, include=["fitted"])
    assert reply["converged"]
    np.testing.assert_allclose(
        reply["fitted"], FUNCTIONS[name](truth.x, *truth.params), atol=4 * truth.noise
    )
    if loss in ("l1", "linf"):

        def norm(shares):
            residuals = truth.y - FUNCTIONS[name](truth.x, *shares * reply["coefficients"])
            return np.linalg.norm(residuals / reply["objective"], 1 if loss == "l1" else np.inf)

        assert minimize(norm, np.ones(len(truth.params)), method="Nelder-Mead").fun > 1 - 1e-8


@every_curve
def test_every_curve_takes_gradient_descent_and_ridge(client, name):
    truth = ordinary(name)
    plain = fit(client, truth.x, truth.y, model=name)
    descended = fit(client, truth.x, truth.y, model=name, method="gradient_descent")
    assert (descended["method"], descended["converged"]) == ("gradient_descent", True)
    assert descended["objective"] == pytest.approx(plain["objective"], rel=1e-6)

    length = np.sum(np.square(plain["coefficients"]))
    strength = plain["objective"] / length
    ridge = fit(client, truth.x, truth.y, model=name, penalty={"type": "ridge", "lambda": strength})
    shrunk = np.sum(np.square(ridge["coefficients"]))
    assert shrunk <= length * (1 + 1e-12)
    assert ridge["objective"] == pytest.approx(ridge["statistics"]["rss"] + strength * shrunk)
    assert ridge["objective"] <= 2 * plain["objective"] * (1 + 1e-9)


@pytest.mark.parametrize("rows", [20, 200])
def test_a_curve_chooses_its_ridge(client, rows):
    truth = ordinary("four_pl", rows=rows)
    reply = fit(client, truth.x, truth.y, model="four_pl", penalty="ridge")
    assert reply["selection"]["lambda"] > 0
    assert reply["statistics"]["r_squared"] > 0.999


def test_the_textbook_rule_runs_on_a_curve(client):
    y, theta = 2 * np.exp(-X) + NOISE, np.array([1.0, -0.5])
    for _ in range(30):
        curve = np.exp(theta[1] * X)
        theta = theta - 0.01 * np.array([curve, theta[0] * X * curve]) @ (theta[0] * curve - y)
    request = {"model": formula("a*exp(b*x)"), "parameters": starts(a=1, b=-0.5)}
    method = {"type": "gradient_descent", "learning_rate": 0.01, "max_iterations": 30}
    assert fit(client, X, y, method=method, **request)["coefficients"] == pytest.approx(theta)
    assert "diverges" in refusal(client, x=X, y=y, method={**method, "learning_rate": 9}, **request)


@pytest.mark.parametrize("name", ["gaussian", "sine", "four_pl"])
def test_large_data_are_finished_on_every_row(client, name):
    truth = draw(name, np.random.default_rng(2), 40_000, noise=0.05)
    reply = fit(client, truth.x, truth.y, model=name)
    assert reply["statistics"]["rss"] == pytest.approx(from_truth(name, truth)[0], rel=1e-10)


@quick(25)
@given(seed=SEEDS)
def test_all_the_rows_choose_between_minima_that_a_sample_cannot_tell_apart(client, seed):
    x, noise = np.geomspace(0.01, 100, 5_000), np.random.default_rng(seed).normal(0, 4, 5_000)
    y, truth = FUNCTIONS["five_pl"](x, 10, 100, 1, 1.8, 0.7) + noise, starts(c=1, hill=1.8, s=0.7)
    started = fit(client, x, y, model="five_pl", parameters=truth)
    assert fit(client, x, y, model="five_pl")["objective"] <= started["objective"] * (1 + 2e-5)


@pytest.mark.parametrize("name", ["gaussian", "lorentzian"])
@pytest.mark.parametrize("height", [1.5, -1.5])
def test_a_peak_with_one_flank_is_not_taken_for_a_dip(client, name, height):
    x = np.linspace(0.2, 8, 60)
    noise = 1e-3 * np.random.default_rng(0).standard_normal(len(x))
    for centre, width in [(0.5, 3.4), (0.8, 3.1), (1.1, 2.5), (0.5, 4.6), (7.5, 3.0)]:
        y = FUNCTIONS[name](x, height, centre, width, 1.0) + noise
        assert fit(client, x, y, model=name)["statistics"]["rss"] <= noise @ noise


def test_a_narrow_peak_is_found_in_large_data(client):
    x = np.arange(100_000.0)
    y = np.exp(-((x - 61_234) ** 2) / 50) + 0.02 * np.random.default_rng(3).standard_normal(len(x))
    assert fit(client, x, y, model="gaussian")["coefficients"][:3] == pytest.approx(
        [1, 61_234, 5], rel=0.05
    )


@pytest.mark.parametrize(
    ("model", "y"),
    [
        ("exponential", 1 + 2 * X),
        ("exponential", 1 + 2 * X + NOISE),
        ("michaelis_menten", 2 * X + NOISE),
        ("logistic", np.exp(X) + NOISE),
        ("logistic", (X > 2) + NOISE),
        ("gaussian", X**2 + NOISE),
        ("sine", X**2 + NOISE),
        (formula("a/(1+exp(-k*(x-m)))"), np.exp(X) + NOISE),
        (formula("a/(1+exp(-k*(x-m)))"), 1.0 * (X > 2)),
        (formula("v*x/(k+x)"), 2 * X + NOISE),
        (formula("a*(1-exp(-b*x))"), 2 * X + NOISE),
    ],
)
def test_a_curve_that_the_data_do_not_pin_down_says_so(client, model, y):
    reply = fit(client, X, y, model=model)
    assert "poorly_determined" in codes(reply)
    assert reply["statistics"]["r_squared"] > 0.99


@pytest.mark.parametrize(
    ("model", "x", "y", "due"),
    [
        ("exponential", X, np.exp(-X) + NOISE - NOISE.mean(), []),
        ("gaussian", X - 2.5, np.exp(-((X - 2.5) ** 2)) + NOISE, []),
        ("power", 1e30 * X, X**1.5 * (1 + 5 * NOISE), ["unequal_variance"]),
        ("sine", 1.7e9 + X, np.sin(3 * X) + 5 * NOISE, []),
        (formula("a*exp(b*x)"), X, 3 + NOISE + NOISE[::-1], ["no_effect"]),
    ],
)
def test_a_value_near_zero_or_a_far_origin_is_no_reason_for_doubt(client, model, x, y, due):
    assert codes(fit(client, x, y, model=model)) == due


@pytest.mark.parametrize("model", ["sine", formula("a*sin(omega*x+phi)+c")])
def test_the_lowest_of_the_aliases_is_chosen(client, model):
    reply = fit(client, np.arange(30), 2 * np.sin(2.6 * np.arange(30) - 1), model=model)
    values = [reply["parameters"][name]["value"] for name in ("a", "omega", "phi")]
    assert values == pytest.approx([2, 2.6, -1])


def test_a_start_is_honoured(client):
    y = 3 * np.exp(-((X - 1) ** 2) * 9) + 2.8 * np.exp(-((X - 4) ** 2) * 9)
    assert fit(client, X, y, model="gaussian")["coefficients"][1] == pytest.approx(1, abs=0.01)
    for given_starts in (
        starts(mu=3.9, sigma=0.2),
        starts(a=1, mu=3.9, sigma=0.2, c=0),
        starts(mu=3.9),
    ):
        reply = fit(client, X, y, model="gaussian", parameters=given_starts)
        assert reply["coefficients"][1] == pytest.approx(4, abs=0.05)
    flipped = fit(client, X, y, model=formula("a*exp(-((x-m)/s)**2)"), parameters=starts(m=1, s=-1))
    assert flipped["parameters"]["s"]["value"] < 0


def test_bounds_override_the_canonical_form(client):
    y = 1 + 2 / (1 + (2 / X) ** 3)
    reply = fit(client, X, y, model="four_pl", parameters={"hill": {"max": 0}})
    assert reply["coefficients"] == pytest.approx([3, 1, 2, -3])
    reply = fit(client, X, y, model="four_pl", parameters={"top": {"fixed": 1}})
    assert reply["coefficients"] == pytest.approx([3, 1, 2, -3])


@pytest.mark.parametrize(("offset", "far"), [(20, False), (40, True), (1.7e9, True)])
@pytest.mark.parametrize("name", ["exponential", "damped_sine"])
def test_x_gets_an_origin_only_where_it_must(client, name, offset, far):
    y = 5 * np.exp(-X) * (np.sin(4 * X) if name == "damped_sine" else 1) + 1
    reply = fit(client, X + offset, y, model=name, predict={"x": [offset + X[3]]})
    assert reply.get("x_origin") == (offset + X[0] if far else None)
    np.testing.assert_allclose(evaluate(reply["equation"], x=X + offset), y, atol=1e-5)
    assert reply["predictions"]["y"] == pytest.approx([y[3]], abs=1e-5)


def test_x_outside_the_domain_is_pointed_at(client):
    assert "x[2] is 0" in refusal(client, x=[2, 1, 0, 3], y=[1, 2, 3, 4], model="logarithmic")
    assert "x[1] is negative" in refusal(client, x=[2, -1, 0, 3], y=[1, 2, 3, 4], model="power")
    assert "x[1]" in refusal(client, x=[2, -1, 1, 3], y=[1, 2, 3, 4], model=formula("a*sqrt(x)"))
    assert fit(client, [0, 1, 2, 3], [0, 2, 8, 18], model="power")["coefficients"] == pytest.approx(
        [2, 2]
    )


def test_every_named_curve_is_listed(client):
    listed = {model["name"]: model for model in client.get("/v1/models").json()["models"]}
    assert list(listed) == list(FUNCTIONS)
    for name, function in FUNCTIONS.items():
        assert listed[name]["parameters"] == list(function.__code__.co_varnames[1:])


@pytest.mark.parametrize("loss", ["l1", "huber", "bisquare"])
@pytest.mark.parametrize("name", ["four_pl", "logistic", "gaussian", "exponential"])
@quick(5)
@given(seed=SEEDS)
def test_one_outlier_does_not_bend_a_robust_curve(client, name, loss, seed):
    random = np.random.default_rng(seed)
    truth = draw(name, random, 40, noise=0.01)
    curve, y = FUNCTIONS[name](truth.x, *truth.params), truth.y.copy()
    # A spike through a huge outlier is a peak's true optimum in the 1-norm.
    sizes = [-1, 1] if (name, loss) == ("gaussian", "l1") else [-1, 1, 1e6]
    y[random.integers(3, 37)] += random.choice(sizes) * np.ptp(curve)
    reply = fit(client, truth.x, y, model=name, loss=loss, include=["fitted"])
    assert np.median(np.abs(reply["fitted"] - curve)) < truth.noise


def test_a_bound_is_not_dodged_by_the_curves_mirror_image(client):
    y = 104 / (1 + (1 / X) ** 3) + NOISE
    reply = fit(client, X, y, model="four_pl", parameters={"top": {"max": 100}})
    assert (reply["coefficients"][1], codes(reply)) == (100, ["at_bound", "correlated_residuals"])
    reply = fit(
        client, X, np.exp(-((X - 2) ** 2)), model="gaussian", parameters={"sigma": {"max": 0.6}}
    )
    assert reply["coefficients"][2] == 0.6
    reply = fit(client, X, np.sin(3 * X + 1), model="sine", parameters={"a": {"max": 0}})
    assert reply["coefficients"][:3] == pytest.approx([-1, 3, 1 - np.pi])


@pytest.mark.parametrize("phase", [3.13, -3.13, 3.14])
def test_rewriting_a_large_fit_keeps_it_at_the_minimum(client, phase):
    x = np.linspace(0, 20, 5_000)
    y = 2 * np.sin(1.3 * x + phase) + np.random.default_rng(4).standard_normal(5_000)
    typed = fit(client, x, y, model=formula("a*sin(w*x+p)+c"))
    assert typed["objective"] == pytest.approx(
        fit(client, x, y, model="sine")["objective"], rel=1e-12
    )


def test_starts_for_amplitudes_choose_among_swapped_terms(client):
    model, y = formula("a*exp(-j*x)+b*exp(-k*x)"), np.exp(-3 * X) + 3 * np.exp(-X / 2)
    assert fit(client, X, y, model=model, parameters=starts(a=1, b=3))[
        "coefficients"
    ] == pytest.approx([1, 3, 3, 0.5])
    assert fit(client, X, y, model=model, parameters=starts(a=3, b=1))[
        "coefficients"
    ] == pytest.approx([3, 1, 0.5, 3])


@pytest.mark.parametrize("power", [60, -60])
def test_an_amplitude_may_be_far_from_one(client, power):
    years = np.arange(2000.0, 2040)
    y = (years / 2000) ** power * (1 + NOISE / 100)
    reply = fit(client, years, y, model="power", predict={"x": years})
    assert reply["converged"]
    assert reply["coefficients"][1] == pytest.approx(power, rel=1e-3)
    np.testing.assert_allclose(reply["predictions"]["y"], y, rtol=1e-3)
    np.testing.assert_allclose(evaluate(reply["equation"], x=years), y, rtol=1e-3)


def test_a_chirp_needs_no_start(client):
    x = np.linspace(0, 10, 200)
    reply = fit(client, x, np.sin(3 * x + x**2 / 2), model=formula("a*sin(w*x+k*x^2)"))
    assert reply["coefficients"] == pytest.approx([1, 0.5, 3])


@pytest.mark.parametrize(("name", "seed"), [("biexponential", 9), ("four_pl", 39), ("five_pl", 4)])
def test_a_row_that_pins_the_curve_is_no_reason_for_doubt(client, name, seed):
    random = np.random.default_rng(seed)
    truth, row = draw(name, random, 40, noise=0.03), random.integers(40)
    truth.y[row] = FUNCTIONS[name](truth.x, *truth.params)[row]
    weights = np.where(np.arange(40) == row, 1e12, 1)
    assert fit(client, truth.x, truth.y, model=name, weights=weights)["warnings"] == []


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
@pytest.mark.parametrize(
    ("seed", "rows", "row"),
    [(18, 100, 96), (58, 40, 37), (125, 25, 17), (95, 25, 24), (216, 100, 0)],
)
def test_an_outlier_does_not_take_a_narrow_peaks_place(client, loss, seed, rows, row):
    random = np.random.default_rng(seed)
    random.integers(4)
    truth = draw("gaussian", random, rows, noise=0.01)
    curve = FUNCTIONS["gaussian"](truth.x, *truth.params)
    truth.y[row] -= 1e6 * np.ptp(curve)
    reply = fit(client, truth.x, truth.y, model="gaussian", loss=loss, include=["fitted"])
    np.testing.assert_allclose(reply["fitted"], curve, atol=8 * truth.noise)


def test_a_peak_that_averaging_would_blur_is_still_found(client):
    x = np.linspace(0, 100, 1_000)
    y = 5 * np.exp(-(((x - 30) / 15) ** 2)) + 3 * np.exp(-(((x - 77.3) / 0.15) ** 2))
    noise = 0.05 * np.random.default_rng(5).standard_normal(len(x))
    reply = fit(client, x, y + noise, model=formula("a*exp(-((x-m)/s)^2)+b*exp(-((x-n)/t)^2)"))
    assert reply["objective"] <= noise @ noise


@pytest.mark.parametrize("seed", [22, 31, 33, 58])
def test_large_residuals_do_not_cost_digits(client, seed):
    """Plain Gauss–Newton steps do not converge on these."""
    truth = draw("gompertz", np.random.default_rng(seed), [12, 24, 60, 200][seed % 4], noise=0.3)
    params = np.array(fit(client, truth.x, truth.y, model="gompertz")["coefficients"])
    curve = functools.partial(FUNCTIONS["gompertz"], truth.x)
    slopes = np.array([curve(*params * (1 + 1e-30j * own)).imag for own in np.eye(3)]).T
    residuals = truth.y - curve(*params)
    removable = np.linalg.qr(slopes * 1e30)[0].T @ residuals
    assert np.linalg.norm(removable) < 2e-9 * np.linalg.norm(residuals)


@pytest.mark.parametrize("seed", range(8))
def test_a_bound_that_is_pressed_leaves_the_usual_signs(client, seed):
    truth = draw("gaussian", np.random.default_rng(seed), 40, noise=0.1)
    level = fit(client, truth.x, truth.y, model="gaussian")["coefficients"][3]
    bound = {"c": {"min": level + 0.05 * np.ptp(truth.y)}}
    reply = fit(client, truth.x, truth.y, model="gaussian", parameters=bound)
    assert reply["coefficients"][2] > 0
    assert reply["coefficients"][3] == bound["c"]["min"]
