"""The 1-norm, quantiles, the ∞-norm and M-estimates reach their optima."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.optimize import linprog, minimize

from tests.support.fits import SEEDS, errors, fit, plane, polynomial, quick, refusal, with_intercept

LOSSES = [{"type": "l1"}, {"type": "linf"}, *({"type": "quantile", "tau": t} for t in (0.05, 0.7))]
SHAPES = st.sampled_from(["random", "ties", "repeats", "dependent", "mostly exact"])


def awkward(seed, shape, rows):
    x, y, random = plane(seed, rows)
    if shape == "ties":
        x, y = np.round(x), np.round(y)
    elif shape == "repeats":
        chosen = random.integers(0, 6, rows)
        x, y = x[chosen], y[chosen]
    elif shape == "dependent":
        x[:, 2] = x[:, 0] - 2 * x[:, 1]
    elif shape == "mostly exact":
        y = x.sum(axis=1) + (random.random(rows) < 0.2) * y
    return x, y, random


def by_highs(design, y, weights, loss, bounds=(None, None), lasso=0.0):
    rows, size = design.shape
    bounds = [(None, None)] + [bounds] * (size - 1)
    if loss["type"] == "linf":
        sides = np.vstack([design * weights[:, None], -design * weights[:, None]])
        limits = np.column_stack([sides, -np.ones(2 * rows)]), np.append(y * weights, -y * weights)
        return linprog([0] * size + [1], *limits, bounds=[*bounds, (0, None)]).fun
    above, below = (1, 1) if loss["type"] == "l1" else (loss["tau"], 1 - loss["tau"])
    design, y = np.vstack([design, np.eye(size)[1:]]), np.append(y, np.zeros(size - 1))
    shrink, parts = np.full(size - 1, lasso), sparse.eye(len(y))
    cost = np.concatenate([np.zeros(size), above * weights, shrink, below * weights, shrink])
    equations = sparse.hstack([design, parts, -parts])
    return linprog(cost, A_eq=equations, b_eq=y, bounds=bounds + [(0, None)] * 2 * len(y)).fun


@quick(150)
@given(
    SEEDS,
    SHAPES,
    st.sampled_from(LOSSES),
    st.sampled_from(["exchange", "interior_point"]),
    st.sampled_from([6, 40, 250]),
    st.booleans(),
)
def test_the_optimum_is_that_of_highs(client, seed, shape, loss, method, rows, bounded):
    x, y, random = awkward(seed, shape, rows)
    weights, units = random.integers(1, 4, rows) * 1.0, 10 ** random.uniform(-12, 12, 4)
    limits = {f"x{k + 1}": {"min": 0, "max": 0.5 * units[3] / units[k]} for k in range(3 * bounded)}
    reply = fit(
        client,
        x * units[:3],
        y * units[3],
        weights=weights,
        loss=loss,
        method=method,
        parameters=limits,
    )
    wanted = by_highs(with_intercept(x), y, weights, loss, (0, 0.5) if bounded else (None, None))
    assert (reply["converged"], reply["method"]) == (True, method)
    assert reply["objective"] / units[3] == pytest.approx(wanted, rel=1e-9, abs=1e-11)


@quick(12)
@given(SEEDS, SHAPES, st.sampled_from(LOSSES))
def test_tall_data_reach_the_same_optimum_from_few_rows(client, seed, shape, loss):
    x, y, random = awkward(seed, shape, 4_000)
    sigma, order = random.uniform(0.5, 2, 4_000), np.argsort(x[:, 0])
    reply = fit(client, x[order], y[order], sigma=sigma[order], loss=loss)
    assert reply["converged"]
    wanted = by_highs(with_intercept(x), y, 1 / sigma, loss)
    assert reply["objective"] == pytest.approx(wanted, rel=1e-9, abs=1e-9)


@quick(10)
@given(SEEDS, st.sampled_from([0.02, 0.5, 0.9]), st.sampled_from([0, 300]), st.booleans())
def test_very_tall_data_meet_the_optimality_conditions(client, seed, tau, strength, wild):
    x, y, random = plane(seed, 40_000)
    y += np.exp(x[:, 0]) * random.standard_cauchy(len(y)) + 1e12 * wild * (x[:, 1] > 3)
    loss, penalty = {"type": "quantile", "tau": tau}, {"type": "ridge", "lambda": strength}
    values = np.array(fit(client, x, y, loss=loss, penalty=penalty)["coefficients"])
    design = with_intercept(x)
    residuals = y - design @ values
    on = np.abs(residuals) < 1e-8
    pull = (tau - (residuals[~on] < 0)) @ design[~on] - 2 * strength * np.append(0, values[1:])
    shares = np.linalg.lstsq(design[on].T, -pull)[0]
    np.testing.assert_allclose(shares @ design[on], -pull, atol=1e-4)
    assert ((tau - 1 - 1e-4 <= shares) & (shares <= tau + 1e-4)).all()


@quick(20)
@given(SEEDS, SHAPES)
def test_each_norm_is_smallest_in_its_own_fit(client, seed, shape):
    x, y, _ = awkward(seed, shape, 30)
    norms = {name: fit(client, x, y, loss=name)["residual_norms"] for name in ("l1", "l2", "linf")}
    for name, own in norms.items():
        assert own[name] <= min(other[name] for other in norms.values()) * (1 + 1e-12) + 1e-13


@quick(15)
@given(SEEDS, st.sampled_from([0.5, 5.0, 500.0]))
def test_the_lasso_combines_with_the_one_norm(client, seed, strength):
    x, y, _ = plane(seed)
    reply = fit(client, x, y, loss="l1", penalty={"type": "lasso", "lambda": strength})
    wanted = by_highs(with_intercept(x), y, np.ones(30), LOSSES[0], lasso=strength)
    assert reply["objective"] == pytest.approx(wanted, rel=1e-9)
    assert strength < 500 or reply["coefficients"][1:] == [0, 0, 0]


@quick(20)
@given(SEEDS, st.sampled_from(["l1", "linf"]), st.sampled_from([1e-3, 1.0, 1e3]))
def test_ridge_combines_with_each_norm(client, seed, loss, strength):
    x, y, random = plane(seed)
    reply = fit(client, x, y, loss=loss, penalty={"type": "ridge", "lambda": strength})
    nearby = (
        reply["coefficients"]
        + random.standard_normal((3000, 4)) * np.geomspace(1e-6, 0.1, 3000)[:, None]
    )
    sizes = np.abs(y - nearby @ with_intercept(x).T)
    others = (sizes.sum(1) if loss == "l1" else sizes.max(1)) + strength * (nearby[:, 1:] ** 2).sum(
        1
    )
    assert reply["converged"]
    assert reply["objective"] <= others.min() + 1e-10


@pytest.mark.parametrize(
    "options",
    [
        *({"loss": loss} for loss in ("l1", "huber", "bisquare")),
        {"loss": "l1", "method": "interior_point"},
        {"loss": "l1", "penalty": {"type": "ridge", "lambda": 3}},
    ],
)
@pytest.mark.parametrize("wild", [1e6, 9.9e37])
def test_the_size_of_an_outlier_does_not_matter(client, options, wild):
    x, y, _ = plane(1, 60, 1)
    mild = fit(client, x, np.append(y[:-1], 1e3), **options)
    reply = fit(client, x, np.append(y[:-1], wild), include=["diagnostics"], **options)
    np.testing.assert_allclose(reply["coefficients"], mild["coefficients"], rtol=1e-7)
    assert np.flatnonzero(reply["diagnostics"]["outlier"]).tolist() == [59]


@quick(20)
@given(SEEDS, st.sampled_from(["huber", "bisquare"]), st.sampled_from([40, 5_000]), st.booleans())
def test_m_estimates_solve_their_equations(client, seed, name, rows, by_sigma):
    x, y, random = plane(seed, rows)
    y[::10] += 8
    sigma = random.uniform(0.5, 2, rows) if by_sigma else np.ones(rows)
    reply = fit(client, x, y, loss=name, sigma=sigma if by_sigma else None, include=["diagnostics"])
    design = with_intercept(x) / sigma[:, None]
    residuals = y / sigma - design @ reply["coefficients"]
    scale = np.median(np.abs(residuals)) / 0.6745
    u = np.abs(residuals) / scale / {"huber": 1.345, "bisquare": 4.685}[name]
    weights = np.minimum(1, 1 / u) if name == "huber" else np.maximum(1 - u**2, 0) ** 2
    assert reply["statistics"]["scale"] == pytest.approx(scale)
    np.testing.assert_allclose(reply["diagnostics"]["robust_weights"], weights, atol=1e-7)
    np.testing.assert_allclose(design.T @ (weights * residuals) / rows, 0, atol=1e-8)


@pytest.mark.parametrize("loss", ["l1", "huber", "bisquare"])
def test_a_robust_fit_finds_a_line_that_most_rows_lie_on(client, loss):
    y = 3 + 2 * np.arange(20.0)
    y[[4, 11]] += 30
    reply = fit(client, np.arange(20), y, loss=loss)
    assert reply["converged"]
    assert reply["coefficients"] == pytest.approx([3, 2], rel=1e-9)


@pytest.mark.parametrize("rows", [50, 40_000])
def test_the_median_of_mostly_zeros_is_exactly_zero(client, rows):
    x, y, random = plane(5, rows)
    y = np.abs(y) * (random.random(rows) < 0.2)
    assert fit(client, x, y, loss="l1")["coefficients"] == [0, 0, 0, 0]


@pytest.mark.parametrize("rows", [18, 19, 20, 21, 200, 5_002])
def test_quantile_errors_are_powells_sandwich(client, rows):
    x, y, random = plane(2, rows)
    y += random.standard_t(2, rows)  # With long tails, the quartiles set the bandwidth.
    reply = fit(client, x, y, loss={"type": "quantile", "tau": 0.3})
    design, z = with_intercept(x), stats.norm.ppf(0.3)
    residuals = y - design @ reply["coefficients"]
    share = np.cbrt(1.5 * (stats.norm.ppf(0.975) * stats.norm.pdf(z)) ** 2 / (2 * z * z + 1) / rows)
    share /= 2 if share > 0.3 else 1
    spread = min(residuals.std(ddof=1), stats.iqr(residuals) / 1.34)
    width = (stats.norm.ppf(0.3 + share) - stats.norm.ppf(0.3 - share)) * spread
    bread = np.linalg.inv(design.T * stats.norm.pdf(residuals, scale=width) @ design)
    np.testing.assert_allclose(
        errors(reply), np.sqrt(0.21 * np.diag(bread @ design.T @ design @ bread))
    )
    assert errors(fit(client, x, y, loss="linf")) == [None] * 4


def test_minimax_equioscillates_on_timestamps(client):
    x = 1.7e12 + 1000 * np.arange(400)
    y = np.exp(np.arange(400) / 150)
    reply = fit(client, x, y, model=polynomial(4), loss="linf", include=["residuals"])
    residuals = np.array(reply["residuals"])
    extreme = residuals[np.abs(residuals) > reply["objective"] * (1 - 1e-9)]
    assert np.count_nonzero(np.diff(np.sign(extreme))) == 5


def test_a_method_that_cannot_solve_the_loss_names_those_that_can(client):
    x, y, _ = plane(3)
    assert "exchange, interior_point" in refusal(client, x=x, y=y, loss="l1", method="qr")
    assert "irls" in refusal(client, x=x, y=y, loss="huber", method="svd")
    assert "ridge" in refusal(client, x=x[:, 0], y=y, model="gaussian", penalty="lasso")


@pytest.mark.parametrize("seed", [0, 1, 2, 88, 152])
def test_bisquare_ends_where_plain_reweighting_does_despite_high_leverage(client, seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(0, 2.5, 3000)
    sigma = random.uniform(0.5, 2, 3000)
    y = 1 + 2 * x + sigma * random.standard_t(2, 3000)
    design, target, kept = np.column_stack([1 / sigma, x / sigma]), y / sigma, np.ones(3000)
    for _ in range(400):
        params = np.linalg.lstsq(design * kept[:, None], target * kept)[0]
        sizes = np.abs(target - design @ params)
        kept = np.maximum(1 - (sizes / (4.685 * np.median(sizes) / 0.6745)) ** 2, 0)
    reply = fit(client, x, y, sigma=sigma, loss="bisquare")
    assert reply["coefficients"] == pytest.approx(params, rel=1e-6)


def test_the_interior_point_method_leaves_a_cycle(client):
    """Here its long steps narrow and widen the gap by turns, 2% above the minimum."""
    random = np.random.default_rng(2)
    x = np.sort(random.uniform(0, 10, 30))
    y = 1 + x - 0.3 * x**2 + 0.02 * x**3 + 0.3 * random.standard_normal(30)
    x, y = np.delete(x + 30, [4, 13, 28]), np.delete(y, [4, 13, 28])
    penalty = {"type": "ridge", "lambda": 1.2, "standardize": True}
    reply = fit(client, x, y, model=polynomial(2), loss="linf", penalty=penalty)
    powers = stats.zscore(np.column_stack([x, x**2]))

    def objective(slopes):
        return np.ptp(y - powers @ slopes) / 2 + 1.2 * slopes @ slopes

    lowest = minimize(objective, [0, 0], method="Nelder-Mead", tol=1e-10).fun
    assert reply["stop_reason"] == "converged"
    assert reply["objective"] == pytest.approx(lowest, rel=1e-6)
