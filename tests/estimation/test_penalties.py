"""The lasso, bounds and fixed values, and the automatic choice of λ and degree."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitd.selection.folds import fold_of
from tests.support.fits import SEEDS, codes, errors, fit, plane, polynomial, quick, with_intercept


def assert_optimal(design, y, values, lasso, ridge, lower, upper):
    """The Karush–Kuhn–Tucker conditions: no allowed move lowers the objective."""
    values = np.array(values)
    slope = 2 * (design.T @ (design @ values - y) + ridge * values)
    slack = 1e-9 * np.linalg.norm(design, axis=0) * np.linalg.norm(y)
    assert ((values >= lower) & (values <= upper)).all()
    assert ((slope + np.where(values < 0, -lasso, lasso) >= -slack) | (values == upper)).all()
    assert ((slope - np.where(values > 0, -lasso, lasso) <= slack) | (values == lower)).all()


@quick(80)
@given(
    SEEDS,
    st.sampled_from([(30, 5), (8, 25)]),
    st.sampled_from([1.0, 0.5]),
    st.floats(-4, 2),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_the_lasso_meets_the_kkt_conditions(
    client, seed, shape, ratio, exponent, twin, positive, all_terms
):
    x, y, random = plane(seed, *shape)
    x[:, 1] = x[:, 0] if twin else x[:, 0] + 0.01 * x[:, 1]
    x = (x + 2) * 10 ** random.uniform(-2, 2, shape[1])
    penalty = {
        "type": "elastic_net",
        "l1_ratio": ratio,
        "lambda": 10**exponent,
        "penalize_intercept": all_terms,
    }
    limits = {f"x{k + 1}": {"min": 0} for k in range(shape[1] * positive)}
    reply = fit(client, x, y, penalty=penalty, parameters=limits)
    strength = 10**exponent * np.append(all_terms, np.ones(shape[1]))
    lower = np.append(-np.inf, np.full(shape[1], 0 if positive else -np.inf))
    assert reply["converged"]
    assert_optimal(
        with_intercept(x),
        y,
        reply["coefficients"],
        strength * ratio,
        strength * (1 - ratio),
        lower,
        np.inf,
    )


@quick(15)
@given(SEEDS, st.floats(-7, 0))
def test_the_lasso_is_exact_on_a_high_degree(client, seed, exponent):
    x = np.linspace(0, 1, 20)
    y = np.sin(2 * np.pi * x) + 0.1 * np.random.default_rng(seed).standard_normal(20)
    reply = fit(
        client, x, y, model=polynomial(9), penalty={"type": "lasso", "lambda": 10**exponent}
    )
    lasso = 10**exponent * (np.arange(10) > 0)
    assert_optimal(np.vander(x, 10, True), y, reply["coefficients"], lasso, 0, -np.inf, np.inf)


def exact_lasso_minimum(columns, y, lasso):
    """In fractions: the least objective of the stationary points for each pattern of signs."""
    columns, y = columns - columns.mean(axis=1)[:, None], y - y.mean()
    gram, pulls, objectives = columns @ columns.T, columns @ y, []
    for signs in map(np.array, itertools.product([-1, 0, 1], repeat=len(columns))):
        used = np.flatnonzero(signs)
        system = np.column_stack([gram[np.ix_(used, used)], (pulls - lasso * signs / 2)[used]])
        for k in range(len(used)):
            pivot = system[k] / system[k, k]
            system -= np.outer(system[:, k], pivot)
            system[k] = pivot
        values = np.zeros(len(columns), object)
        values[used] = system[:, -1]
        objectives.append(y @ y + values @ (gram @ values - 2 * pulls) + lasso @ abs(values))
    return float(min(objectives))


@pytest.mark.parametrize("strength", [1e-9, 1e-10, 1e-11, 1e-12])
@pytest.mark.parametrize("seed", range(4))
def test_a_faint_lasso_is_exact_where_the_powers_of_x_cancel(client, seed, strength):
    random = np.random.default_rng(seed)
    x = 5000 + np.sort(random.uniform(0, 10, 60))
    y = np.sin(x) + 0.1 * random.standard_normal(60)
    penalty = {"type": "lasso", "lambda": strength, "standardize": True}
    reply = fit(client, x, y, model=polynomial(4), penalty=penalty)
    exactly, powers = np.vectorize(Fraction), np.arange(1, 5)[:, None]
    lasso = exactly(strength * (x**powers).std(axis=1))
    lowest = exact_lasso_minimum(exactly(x) ** powers.astype(object), exactly(y), lasso)
    assert reply["objective"] == pytest.approx(lowest, rel=1e-9)


@quick(40)
@given(SEEDS, st.sampled_from(["auto", "levenberg_marquardt", "gradient_descent"]), st.booleans())
def test_bounds_meet_the_kkt_conditions(client, seed, method, curved):
    x, y, random = plane(seed)
    design, names = with_intercept(x), ["intercept", "x1", "x2", "x3"]
    if curved:
        x, names = x[:, 0], ["intercept", "x", "x^2", "x^3"]
        design = np.vander(x, 4, True)
    lower = random.uniform(-1, 0.5, 4)
    upper = lower + random.choice([0, 0.5, 2], 4)
    limits = {name: {"min": a, "max": b} for name, a, b in zip(names, lower, upper, strict=True)}
    reply = fit(
        client, x, y, model=polynomial(3 if curved else 1), parameters=limits, method=method
    )
    assert_optimal(design, y, reply["coefficients"], 0, 0, lower, upper)
    held = (reply["coefficients"] == lower) | (reply["coefficients"] == upper)
    assert [error is None for error in errors(reply)] == held.tolist()
    assert ("at_bound" in codes(reply)) == (held & (lower < upper)).any()


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber", "bisquare"])
def test_a_fixed_value_is_a_term_taken_from_y(client, loss):
    x, y, _ = plane(1)
    fixed = fit(client, x, y, loss=loss, parameters={"x3": {"fixed": 0.4}})
    bounded = fit(client, x, y, loss=loss, parameters={"x3": {"min": 9}})
    for reply, value in ((fixed, 0.4), (bounded, 9)):
        plain = fit(client, x[:, :2], y - value * x[:, 2], loss=loss)
        assert reply["coefficients"] == pytest.approx([*plain["coefficients"], value], rel=1e-7)
        found, wanted = np.array([errors(reply), [*errors(plain), None]], float)
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_a_fixed_intercept_on_timestamps_is_no_intercept(client):
    x, y = 1.7e9 + 60 * np.arange(30), np.sin(np.arange(30) / 9)
    fixed = fit(client, x, y, model=polynomial(3), parameters={"intercept": {"fixed": 0}})
    plain = fit(client, x, y, model=polynomial(3, intercept=False))
    assert fixed["coefficients"] == pytest.approx([0, *plain["coefficients"]], rel=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_standardize_penalises_unit_variance_columns(client, intercept):
    x, y, _ = plane(2)
    x, model = (x + 1) * [1e-7, 1, 1e7], {"type": "linear", "intercept": intercept}
    penalty = {"type": "elastic_net", "lambda": 3}
    reply = fit(client, x, y, model=model, penalty={**penalty, "standardize": True})
    plain = fit(client, x / x.std(axis=0), y, model=model, penalty=penalty)
    np.testing.assert_allclose(
        reply["coefficients"][-3:] * x.std(axis=0), plain["coefficients"][-3:]
    )
    assert reply["objective"] == pytest.approx(plain["objective"])


@quick(25)
@given(SEEDS, st.sampled_from([(25, 4), (10, 20)]), st.sampled_from([1e-4, 0.3, 2]))
def test_automatic_ridge_minimises_the_leave_one_out_error(client, seed, shape, noise):
    x, y, random = plane(seed, *shape, noise)
    weights, design = random.uniform(1, 50, len(y)), with_intercept(x)

    def error(strength):
        total = 0
        for row in range(len(y)):
            root = np.sqrt(weights * (np.arange(len(y)) != row))
            rows = np.vstack([design * root[:, None], strength**0.5 * np.eye(shape[1] + 1)[1:]])
            values = np.linalg.lstsq(rows, np.append(y * root, np.zeros(shape[1])))[0]
            total += weights[row] * (y[row] - design[row] @ values) ** 2
        return total / len(y)

    chosen = fit(client, x, y, weights=weights, penalty={"type": "ridge", "standardize": False})[
        "selection"
    ]
    score = min(trial["score"] for trial in chosen["candidates"])
    assert score == pytest.approx(error(chosen["lambda"]), rel=1e-6)
    others = [chosen["lambda"] * 1.5, chosen["lambda"] / 1.5, *np.geomspace(1e-6, 1e6, 13)]
    assert score <= min(map(error, others)) * (1 + 1e-3)


@pytest.mark.parametrize("limits", [{}, {"x1": {"min": 0}, "x2": {"max": 0}, "x3": {"fixed": 1}}])
@pytest.mark.parametrize(
    ("loss", "kind", "folds", "share", "columns"),
    [
        ("l2", "lasso", 10, 0.9, 6),
        ("l2", "elastic_net", 10, 0.9, 6),
        ("l2", "elastic_net", 10, 0.9, 60),
        ("l2", "ridge", 43, 1, 6),
        ("l1", "lasso", 10, 0.9, 6),
        ("linf", "ridge", 10, 1, 6),
    ],
)
def test_scores_are_those_of_refitting(client, loss, kind, folds, share, columns, limits):
    x, y, _ = plane(3, 43, columns, 1.5)
    options = {"loss": loss, "parameters": limits}
    chosen = fit(client, x, y, penalty={"type": kind, "standardize": False}, **options)["selection"]
    (score,) = (t["score"] for t in chosen["candidates"] if t["lambda"] == chosen["lambda"])
    penalty, total = {"type": kind, "lambda": share * chosen["lambda"]}, 0
    penalty |= {key: chosen[key] for key in chosen.keys() & {"l1_ratio"}}
    for inside in (fold_of(0, 43, folds, 0) == fold for fold in range(folds)):
        reply = fit(client, x[~inside], y[~inside], penalty=penalty, **options)
        sizes = np.abs(y[inside] - with_intercept(x[inside]) @ reply["coefficients"])
        total += {"l2": sizes @ sizes, "l1": sizes.sum(), "linf": sizes.max()}[loss]
    assert score == pytest.approx(total / 43, rel=1e-5)


def test_outliers_do_not_sway_a_robust_lassos_choice(client):
    x, y, _ = plane(7, 200, 8)
    clean = fit(client, x, y)["coefficients"]
    y[::15] += 1e6
    reply = fit(client, x, y, loss="huber", penalty="lasso")
    assert reply["coefficients"] == pytest.approx(clean, abs=0.1)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
@pytest.mark.parametrize("kind", ["ridge", "lasso", "elastic_net"])
def test_an_automatic_fit_ignores_units_and_can_be_sent_back(client, kind, loss):
    x, y, _ = plane(4, 40, 4, 1.0)
    options = {"loss": loss, "include": ["fitted"]}
    reply = fit(client, x, y, penalty=kind, **options)
    scaled = fit(client, x * [1e-9, 1, 1e12, 1], y * 1e5, penalty=kind, **options)
    np.testing.assert_allclose(np.divide(scaled["fitted"], 1e5), reply["fitted"], atol=1e-6)
    plain = fit(client, x, y, loss=loss)
    assert reply["statistics"]["r_squared"] > 0.8 * plain["statistics"]["r_squared"]
    chosen = {
        key: reply["selection"][key]
        for key in reply["selection"].keys() - {"criterion", "candidates"}
    }
    again = fit(client, x, y, penalty={"type": kind, **chosen}, **options)
    assert again["coefficients"] == reply["coefficients"]


@pytest.mark.parametrize(
    "options", [{}, {"loss": "l1"}, {"penalty": "ridge"}, {"penalty": "lasso"}]
)
def test_the_degree_is_chosen_and_can_be_sent_back(client, options):
    x = np.linspace(-2, 2, 60)
    y = x**3 - x + 0.05 * np.random.default_rng(5).standard_normal(60)
    reply = fit(client, x, y, model=polynomial("auto", max_degree=6), include=["fitted"], **options)
    chosen = reply["selection"]
    assert {trial["degree"] for trial in chosen["candidates"]} == set(range(1, 7))
    np.testing.assert_allclose(reply["fitted"], x**3 - x, atol=0.08)
    if "penalty" in options:
        options = {
            "penalty": {"type": options["penalty"], "lambda": chosen["lambda"], "standardize": True}
        }
    again = fit(client, x, y, model=polynomial(chosen["degree"]), **options)
    assert again["coefficients"] == reply["coefficients"]


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
@quick(10)
@given(seed=SEEDS)
def test_a_constant_column_beside_a_bounded_intercept_costs_no_digit(client, loss, seed):
    x, y, _ = plane(seed, 200, 8)
    x[:, 7] = 3.3
    reply = fit(client, x + 5, y + 50, loss=loss, parameters={"intercept": {"min": 0}})
    plain = fit(client, x[:, :7], y, loss=loss)
    assert codes(reply) == ["rank_deficient"]
    assert reply["objective"] == pytest.approx(plain["objective"], rel=1e-7)


def test_exact_data_get_their_own_degree(client):
    x = np.linspace(0.1, 3, 25)
    assert fit(client, x, 0.3 * x**2 - x, model="polynomial")["selection"]["degree"] == 2


@quick(30)
@given(SEEDS, st.sampled_from(["coordinate_descent", "levenberg_marquardt", "gradient_descent"]))
def test_dependent_columns_get_the_shortest_solution_under_a_slack_bound(client, seed, method):
    x, y, _ = plane(seed, 12)
    x[:, 2] = 1.8 * x[:, 0] + 32
    reply = fit(client, x, y, method=method, parameters={"x2": {"max": 100}})
    assert codes(reply) == ["rank_deficient"]
    np.testing.assert_allclose(reply["coefficients"], fit(client, x, y)["coefficients"], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        *({"loss": loss} for loss in ("l2", "l1", "linf", "huber")),
        *({"method": method} for method in ("levenberg_marquardt", "gradient_descent")),
    ],
)
def test_a_bound_that_a_dependent_column_makes_up_for_holds_nothing(client, options):
    x, y, _ = plane(6)
    x[:, 2], y = 1.8 * x[:, 0] + 32, y - 5 * x[:, 0]
    plain = fit(client, x, y, **options)
    reply = fit(client, x, y, parameters={"x1": {"min": 0}}, **options)
    assert codes(reply) == ["rank_deficient"]
    assert reply["coefficients"][1] >= 0
    assert reply["objective"] == pytest.approx(plain["objective"])
    np.testing.assert_allclose(*np.array([errors(reply), errors(plain)], float), rtol=1e-5)
    both = fit(client, x, y, parameters={"x1": {"min": 0}, "x3": {"min": 0}}, **options)
    assert codes(both) == ["at_bound"]


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_a_term_that_comes_in_after_a_long_plateau_is_kept(client, loss):
    random = np.random.default_rng(0)
    x = random.standard_normal((60, 2)) * [1e4, 1e-4]
    y = x @ [1e-4, 3e4] + 0.05 * random.standard_normal(60)
    reply = fit(client, x, y, loss=loss, penalty={"type": "lasso", "standardize": False})
    assert reply["coefficients"][1:] == pytest.approx([1e-4, 3e4], rel=0.03)
