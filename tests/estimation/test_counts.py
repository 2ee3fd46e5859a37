"""The Poisson and binomial losses, against SciPy's likelihoods."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from tests.support.fits import answer, codes, errors, fit, polynomial, refusal

X = np.linspace(0, 10, 40)
DOSES = np.array([1.0, 2, 4, 8, 16, 32])
DEATHS = np.array([1, 4, 9, 13, 18, 20])
LOGIT = {"model": "1/(1+(ld50/x)^h)", "loss": "binomial", "trials": 20}


def counts(mean, seed=0):
    return np.random.default_rng(seed).poisson(mean)


def deviance(y, mean):
    return 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, mean)).sum()


def test_a_poisson_fit_solves_the_score_equations_and_has_fishers_errors(client):
    y = counts(20 * np.exp(-0.5 * X))
    reply = fit(client, X, y, model="exp(a+b*x)", loss="poisson", include=["fitted"])
    mean, design = np.array(reply["fitted"]), np.array([np.ones(40), X])
    np.testing.assert_allclose(design @ (y - mean), 0, atol=1e-6)
    covariance = np.linalg.inv(design * mean @ design.T)
    assert errors(reply) == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-7)
    assert reply["objective"] == pytest.approx(deviance(y, mean))
    assert reply["statistics"]["aic"] == pytest.approx(4 - 2 * stats.poisson.logpmf(y, mean).sum())
    assert reply["tests"]["chi_square"]["statistic"] == pytest.approx(
        ((y - mean) ** 2 / mean).sum()
    )
    assert (reply["method"], reply["warnings"]) == ("irls", [])


def test_a_binomial_fit_is_rs_glm(client):
    reply = fit(client, np.log(DOSES), DEATHS, **LOGIT | {"model": "1/(1+exp(-a-b*x))"})
    # glm(cbind(deaths, 20 - deaths) ~ log(dose), binomial), to convergence.
    assert reply["coefficients"] == pytest.approx([-2.818555, 1.81628], rel=1e-6)
    assert errors(reply) == pytest.approx([0.5479868, 0.3059458], rel=1e-6)
    assert reply["objective"] == pytest.approx(1.88097, rel=1e-6)
    assert reply["statistics"]["aic"] == pytest.approx(20.22795, rel=1e-6)


def test_weights_repeat_rows(client):
    y, repeats = counts(5 + X), 1 + np.arange(40) % 3
    weighted = fit(client, X, y, loss="poisson", weights=repeats)
    repeated = fit(client, X.repeat(repeats), y.repeat(repeats), loss="poisson")
    assert weighted["coefficients"] == pytest.approx(repeated["coefficients"], rel=1e-7)
    assert weighted["statistics"]["aic"] == pytest.approx(repeated["statistics"]["aic"])


@pytest.mark.parametrize("seed", range(4))
def test_a_line_rests_on_zero_where_it_would_cross_it(client, seed):
    y = counts(np.maximum(X - 3, 0), seed)
    reply = fit(client, X, y, loss="poisson", include=["fitted"])
    assert reply["coefficients"] == pytest.approx([0, y.sum() / X.sum()], abs=1e-7)
    assert min(reply["fitted"]) >= 0
    assert reply["converged"]
    assert "at_bound" in codes(reply)


@pytest.mark.parametrize("model", [polynomial(5), "a+b*x+c*x^2+d*x^3+f*x^4+g*x^5"])
def test_a_curve_reaches_its_minimum_among_many_zeros(client, model):
    x = np.linspace(0, 10, 2000)
    y = counts(30 * np.exp(-2 * x))
    reply = fit(client, x, y, model=model, loss="poisson", intervals="wald", include=["fitted"])
    assert reply["converged"]
    # The deviance is convex. At its minimum, the rows that rest on zero bear all of its slope.
    mean, design = np.array(reply["fitted"]), np.polynomial.legendre.legvander(x / 5 - 1, 5).T
    slope = design @ (1 - y / np.maximum(mean, 1e-12))
    assert optimize.nnls(design[:, mean < 1e-9], slope)[1] < 1e-4 * np.linalg.norm(slope)


def test_a_profile_follows_the_edge_among_many_zeros(client):
    x = np.linspace(0, 1, 200)
    y = counts(8 * np.exp(-10 * x), 2)
    reply = fit(client, x, y, model=polynomial(4), loss="poisson", intervals="profile")
    basis, factor = np.linalg.qr(np.vander(x, 5, increasing=True))
    inside = optimize.LinearConstraint(basis, 1e-6 * (y > 0), np.inf)

    def deviance_and_slope(point):
        mean = np.maximum(basis @ point, 1e-9)
        return 2 * (special.xlogy(y, y / mean) - y + basis @ point).sum(), 2 * (
            1 - y / mean
        ) @ basis

    start = factor @ reply["coefficients"] + basis.sum(axis=0)
    for row, parameter in zip(np.linalg.inv(factor), reply["parameters"].values(), strict=True):
        length = np.linalg.norm(row)
        for end in parameter["interval"]:
            held = optimize.LinearConstraint(row / length, end / length, end / length)
            lowest = optimize.minimize(
                deviance_and_slope, start, jac=True, method="SLSQP", constraints=[inside, held]
            )
            rise = lowest.fun - reply["objective"]
            assert rise == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)


@pytest.mark.parametrize("mean", [3 + X, 0.05 + 0.5 * X], ids=["inside", "at-the-edge"])
def test_a_profile_ends_where_the_deviance_has_risen_enough(client, mean):
    y = counts(mean, 2)
    reply = fit(client, X, y, loss="poisson", intervals="profile", derived={"twice": "2*x"})
    ends = reply["parameters"]["x"]["interval"]
    for slope in ends:
        lowest = optimize.minimize_scalar(
            lambda intercept, slope=slope: deviance(y, intercept + slope * X),
            bounds=(0, 10),
            options={"xatol": 1e-9},
        )
        assert lowest.fun - reply["objective"] == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)
    assert reply["derived"]["twice"]["interval"] == pytest.approx(2 * np.array(ends), rel=1e-3)


def test_doses_that_separate_the_deaths_leave_the_slope_open(client):
    reply = fit(client, DOSES, [0, 0, 0, 20, 20, 20], **LOGIT)
    assert "poorly_determined" in codes(reply)
    assert reply["parameters"]["h"]["interval"][1] is None


def test_overdispersion_is_a_lack_of_fit_whose_remedy_works(client):
    y = 9 * counts(20 + 3 * X)
    assert codes(fit(client, X, y, loss="poisson")) == ["lack_of_fit"]
    assert codes(fit(client, X, y, weights="1/fitted")) == []


def test_the_degree_is_chosen_by_the_deviance(client):
    y = counts(300 - 80 * X + 8 * X**2, 1)
    reply = fit(client, X, y, model=polynomial("auto", max_degree=3), loss="poisson")
    assert reply["selection"]["degree"] == 2
    score = reply["selection"]["candidates"][1]["score"] * 40
    assert reply["objective"] < score < reply["objective"] + 12


def test_a_stored_model_gives_new_counts_their_own_noise(client):
    model = fit(client, DOSES, DEATHS, **LOGIT, include=["fitted_model"])["fitted_model"]
    for request, trials in (({}, 20), ({"trials": 80}, 80)):
        bands = answer(client, "/v1/predict", fitted_model=model, x=[5, 30], **request)
        share, curve, reading = bands["y"][0], bands["confidence"][0], bands["prediction"][0]
        noise = stats.norm.ppf(0.975) * np.sqrt(share * (1 - share) / trials)
        assert reading[1] - share == pytest.approx(np.hypot(curve[1] - share, noise))
        assert bands["prediction"][1][1] == 1


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"y": [3, 2, -1, 1], "loss": "poisson"}, "y[2] is negative"),
        ({"y": [3, 2, 5, 1], "loss": "binomial", "trials": 4}, "y[2] is above its trials"),
        ({"y": [0, 1, 2, 1], "loss": "binomial"}, "there are no trials"),
        ({"y": [0, 0.2, 0.7, 1], "loss": "binomial", "trials": 10}, "y[1] looks like a share"),
        ({"loss": "binomial", "trials": [9, 9, 8.5, 9]}, "trials[2] is not a whole number"),
        ({"loss": "binomial", "trials": 0}, "trials is not a whole number above 0"),
        ({"trials": 9}, "binomial"),
        ({"loss": "poisson", "sigma": 1}, "Leave out sigma"),
        ({"loss": "poisson", "weights": "1/fitted"}, "not poisson"),
        ({"loss": "poisson", "method": "qr"}, "irls"),
        ({"loss": "poisson", "model": "a*x"}, "y[0] is impossible"),
        ({"loss": "poisson", "predict": {"x": [1], "sigma": 1}}, "Leave out sigma"),
    ],
)
def test_refusals(client, request_, words):
    assert words in refusal(client, **{"x": [0, 1, 2, 3], "y": [1, 2, 4, 5], **request_})


@pytest.mark.parametrize(
    "noise", [{"loss": "poisson"}, {"weights": "1/fitted"}, {"sigma": 4.0, "x_sigma": 0.01}]
)
def test_the_place_of_a_step_is_identified_under_any_noise(client, noise):
    reply = fit(client, X, counts(np.where(X < 4, 10, 60)), model="where(x<k,a,b)", **noise)
    assert "rank_deficient" not in codes(reply)
    assert reply["statistics"]["degrees_of_freedom"] == len(X) - 3


@pytest.mark.parametrize(("seed", "rows"), [(16, 40), (72, 20)])
def test_scoring_that_circles_its_minimum_has_converged(client, seed, rows):
    random = np.random.default_rng(seed)
    x = random.uniform(-3, 3, rows)
    y = (random.random(rows) < special.expit(1.5 * x)).astype(float)
    reply = fit(client, x, y, model="1/(1+exp(-k*(x-x0)))", loss="binomial", intervals="wald")
    best = optimize.minimize(
        lambda p: 2 * np.logaddexp(0, (1 - 2 * y) * p[0] * (x - p[1])).sum(), [1, 0]
    )
    assert reply["converged"] and reply["iterations"] < 100
    assert reply["coefficients"] == pytest.approx(best.x, abs=1e-4)


@pytest.mark.parametrize(("slope", "fewest", "most"), [(1.5, 0, 0), (0.0, 9, 10)])
def test_the_effect_in_zeros_and_ones_is_judged_by_the_deviance(client, slope, fewest, most):
    warned = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = random.uniform(-3, 3, 100)
        y = (random.random(100) < special.expit(slope * x)).astype(float)
        reply = fit(client, x, y, model="1/(1+exp(-a-b*x))", loss="binomial", intervals="wald")
        warned += "no_effect" in codes(reply)
    assert fewest <= warned <= most


@pytest.mark.parametrize(
    ("rows", "height", "background", "spread"),
    [
        pytest.param(5_000, 100, 2, None, id="pooled"),
        pytest.param(70_000, 100, 2, None, id="in two blocks"),
        pytest.param(5_000, 0.5, 0.02, None, id="with rare counts"),
        pytest.param(20_000, 0.5, 0.02, None, id="with rare counts, so that nodes are negative"),
        pytest.param(8_200, 100, 2, None, id="with few rows for each node"),
        pytest.param(5_000, 1e5, 400, None, id="huge"),
        pytest.param(5_000, 100, 2, 4.0, id="too scattered to pool"),
    ],
)
def test_many_counts_solve_the_score_equations(client, rows, height, background, spread):
    random = np.random.default_rng(1)
    x = random.uniform(0, 10, rows)
    factors = random.gamma(spread, 1 / spread, rows) if spread else 1.0
    y = random.poisson((height * np.exp(-0.5 * x) + background) * factors)
    reply = fit(client, x, y, model="exponential", loss="poisson")
    a, b, c = reply["coefficients"]
    mean = a * np.exp(b * x) + c
    jacobian = np.array([np.exp(b * x), a * x * np.exp(b * x), np.ones(rows)])
    covariance = np.linalg.inv(jacobian / mean @ jacobian.T)
    fishers = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(covariance @ jacobian @ (y / mean - 1) / fishers, 0, atol=1e-6)
    assert errors(reply) == pytest.approx(fishers, rel=1e-9)
    assert reply["objective"] == pytest.approx(deviance(y, mean), rel=1e-9)
    statistics = reply["statistics"]
    assert statistics["rss"] == pytest.approx(((y - mean) ** 2 / mean).sum(), rel=1e-9)
    assert statistics["aic"] == pytest.approx(6 - 2 * stats.poisson.logpmf(y, mean).sum(), rel=1e-9)


@pytest.mark.parametrize("loss", ["poisson", "binomial"])
@pytest.mark.parametrize("first_x", [0, 1e6])
def test_many_counts_start_within_the_tolerance_of_the_answer(client, loss, first_x):
    random, x = np.random.default_rng(2), np.linspace(0, 10, 20_000)
    share = 0.02 + 0.9 * special.expit(x - 5)
    y = random.poisson(share) if loss == "poisson" else random.binomial(1, share)
    options = {"model": "logistic", "loss": loss}
    reply = fit(client, first_x + x, y, **options)
    # A limit on the iterations has the rows themselves searched.
    unpooled = fit(client, first_x + x, y, **options, method={"type": "irls", "max_iterations": 99})
    assert reply["iterations"] == 1 < unpooled["iterations"]
    gaps = np.subtract(reply["coefficients"], unpooled["coefficients"]) / errors(reply)
    np.testing.assert_allclose(gaps, 0, atol=1e-6)


def test_a_peak_too_faint_for_a_sample_is_found_in_many_counts(client):
    x = np.linspace(0, 10, 30_000)
    truth = 3 + 2 * np.exp(-0.5 * ((x - 4) / 0.02) ** 2)
    y = counts(truth)
    reply = fit(client, x, y, model="gaussian", loss="poisson", intervals="wald")
    assert reply["coefficients"][1] == pytest.approx(4, abs=0.01)
    assert reply["objective"] <= deviance(y, truth)


@pytest.mark.parametrize(("seed", "rows"), [(0, 30), (4, 100), (7, 100), (5, 400), (18, 2000)])
def test_a_logistic_through_zeros_and_ones_follows_the_edge_to_its_minimum(client, seed, rows):
    random = np.random.default_rng([seed, rows])
    x = np.linspace(-5, 5, rows) if seed % 2 else random.uniform(-5, 5, rows)
    y = random.binomial(1, special.expit(random.uniform(0.6, 2) * (x - random.uniform(-1, 1))))
    reply = fit(client, x, y, model="logistic", loss="binomial", intervals="wald")

    def minus_twice_log_likelihood(p):
        """By the curve's values at the ends of x, so that its domain is a box."""
        low, high, k, x0 = p
        shape = special.expit(k * (x - x0))
        mean = low + (high - low) * (shape - shape.min()) / np.ptp(shape)
        return -2 * stats.bernoulli.logpmf(y, mean).sum()

    best = optimize.minimize(
        minus_twice_log_likelihood,
        [0.01, 0.99, *reply["coefficients"][1:3]],
        method="SLSQP",
        bounds=[(1e-12, 0.4), (0.6, 1 - 1e-12), (0.05, 20), (-5, 5)],
        options={"ftol": 1e-10},
    )
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(best.fun, abs=1e-4)
