"""Data sets that share parameters, against SciPy and against fits that must be the same."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from tests.support.fits import (
    SEEDS,
    answer,
    codes,
    errors,
    fit,
    formula,
    polynomial,
    post,
    quick,
    refusal,
)
from tests.support.joint_fits import (
    DOSES,
    Dense,
    decay,
    deviance_residuals,
    four_pl,
    joint,
    plate,
    simulate,
    table_of,
)

DECAY = formula("a*exp(-k*x)+c")
TIMES = [np.linspace(0, 9, rows) for rows in (14, 9, 11)]
DECAYS = np.array([[10, 1, 0.4], [6, 1, 0.4], [3, 1, 0.4]])
MODELS = {
    "line": ("linear", ["intercept", "x"], lambda x: 2 + 3 * x),
    "cubic": (polynomial(3), ["intercept", "x", "x^2", "x^3"], lambda x: 1 + x - 0.1 * x**3),
    "named": ("michaelis_menten", ["vmax", "km"], lambda x: 20 * x / (2 + x)),
    "formula": (DECAY, ["a", "c", "k"], lambda x: decay(x, 20, 5, 0.5)),
}
NOISES = {
    "plain": lambda random, rows: {},
    "weights": lambda random, rows: {"weights": random.uniform(0.5, 2, rows) * rows},
    "sigma": lambda random, rows: {"sigma": random.uniform(0.1, 0.3, rows) * rows / 10},
}


def samples(seed, curve, noise, x_unit=1.0, y_unit=1.0):
    random, datasets = np.random.default_rng(seed), []
    for rows in random.integers(8, 16, random.integers(2, 5)):
        x = np.linspace(0.2, 8, rows) + random.uniform(0, 0.3, rows)
        y = curve(x) + 0.2 * random.standard_normal(rows)
        datasets.append({"x": x * x_unit, "y": y * y_unit, **NOISES[noise](random, rows)})
    return datasets


def joined(datasets):
    keys = datasets[0].keys() - {"id"}
    return {key: np.concatenate([own[key] for own in datasets]) for key in keys}


UNITS = st.sampled_from([1e-9, 1.0, 1e7])


@quick(20)
@given(SEEDS, st.sampled_from([*MODELS]), st.sampled_from([*NOISES]), UNITS, UNITS)
def test_sharing_everything_is_one_fit_to_the_joined_rows(
    client, seed, kind, noise, x_unit, y_unit
):
    model, names, curve = MODELS[kind]
    datasets = samples(seed, curve, noise, x_unit, y_unit)
    reply = joint(client, datasets, names, model=model)
    one = fit(client, model=model, **joined(datasets))
    assert reply["joint"]["converged"]
    for result in reply["results"]:
        np.testing.assert_allclose(result["fit"]["coefficients"], one["coefficients"], 1e-7)
        np.testing.assert_allclose(errors(result["fit"]), errors(one), 1e-6)
    for part in ("statistics", "residual_norms"):
        assert reply["joint"][part] == pytest.approx(one[part], rel=1e-6, abs=0)


@quick(20)
@given(SEEDS, st.sampled_from([*MODELS]), st.sampled_from([*NOISES]), UNITS, UNITS)
def test_sharing_nothing_gives_each_its_own_coefficients(client, seed, kind, noise, x_unit, y_unit):
    model, _, curve = MODELS[kind]
    datasets = samples(seed, curve, noise, x_unit, y_unit)
    reply = joint(client, datasets, [], model=model)
    apart = answer(client, "/v1/fit/batch", datasets=datasets, model=model)
    np.testing.assert_allclose(table_of(reply), table_of(apart), 1e-7)
    pooled = reply["joint"]["statistics"]["residual_sd"]
    own = [[result["fit"]["statistics"]["residual_sd"]] for result in apart["results"]]
    growth = 1 if noise == "sigma" else pooled / np.array(own)
    wanted = table_of(apart, "standard_error") * growth
    np.testing.assert_allclose(table_of(reply, "standard_error"), wanted, 1e-6)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"loss": "huber"}, {}),
        ({"loss": "bisquare"}, {"weights": "1/x"}),
        ({"loss": "poisson"}, {}),
        ({"standard_errors": "hc3"}, {}),
        ({"parameters": {"c": {"min": 6}}}, {}),
        ({"parameters": {"k": {"fixed": 0.5}}}, {}),
        ({}, {"weights": "1/fitted^2"}),
        ({}, {"sigma": 0.5, "x_sigma": 0.1}),
    ],
)
@pytest.mark.parametrize("model", [DECAY, polynomial(2)])
def test_each_option_holds_as_in_one_fit(client, model, options, fields):
    if "parameters" in options and model != DECAY:
        options = {"parameters": {"x": {"min": -5}, "intercept": {"fixed": 22}}}
    if options.get("loss", "poisson") == "poisson" and "standard_errors" not in options:
        options = options | {"intervals": "profile"}
    datasets = samples(3, MODELS["formula"][2], "plain")
    for own in datasets:
        own["y"] = np.round(own["y"])
    datasets[1]["y"][4] += 4
    one = fit(client, model=model, **joined(datasets), **fields, **options)
    members = [own | fields for own in datasets]
    reply = joint(client, members, list(one["parameters"]), model=model, **options)
    assert reply["joint"]["objective"] == pytest.approx(one["objective"])
    assert reply["joint"]["statistics"] == pytest.approx(one["statistics"], rel=1e-5)
    for name, wanted in one["parameters"].items():
        found = reply["joint"]["parameters"][name]
        assert found == reply["results"][1]["fit"]["parameters"][name]
        for field in ("value", "standard_error", "interval"):
            np.testing.assert_allclose(*np.array([found[field], wanted[field]], float), 1e-4)


def test_errors_tests_and_leverages_are_those_of_the_dense_problem(client):
    datasets, truth = plate(4)
    reply = joint(
        client,
        datasets,
        ["bottom", "top"],
        model="four_pl",
        derived={"potency": "ec50[m1]/ec50[m3]", "span": "top-bottom", "rise": "span*hill"},
        include=["diagnostics"],
    )
    dense = Dense(four_pl, datasets, [0, 1], 4)
    best, spare = dense.fit(truth), 4 * len(DOSES) - 10
    covariance = np.linalg.inv(best.jac.T @ best.jac) * 2 * best.cost / spare
    np.testing.assert_allclose(table_of(reply), best.x[dense.places], 1e-6)
    wanted = np.sqrt(covariance.diagonal())[dense.places]
    np.testing.assert_allclose(table_of(reply, "standard_error"), wanted, 1e-5)

    fits = [result["fit"] for result in reply["results"]]
    leverages = np.concatenate([own["diagnostics"]["leverage"] for own in fits])
    np.testing.assert_allclose(leverages, (np.linalg.qr(best.jac).Q ** 2).sum(axis=1), 1e-5)
    assert sum(own["statistics"]["degrees_of_freedom"] for own in fits) == pytest.approx(spare)

    slopes, (first, second) = np.zeros(10), dense.places[[1, 3], 2]
    slopes[[first, second]] = 1 / best.x[second], -best.x[first] / best.x[second] ** 2
    potency = reply["joint"]["derived"]["potency"]
    assert potency["standard_error"] == pytest.approx(np.sqrt(slopes @ covariance @ slopes), 1e-5)
    assert list(reply["joint"]["derived"]) == ["potency", "span"]
    assert list(fits[0]["derived"]) == ["rise"]

    freed = Dense(four_pl, datasets, [0], 4).fit(truth).cost
    f = (best.cost - freed) / 3 / (freed / (spare - 3))
    assert reply["joint"]["tests"]["top"] == {
        "statistic": pytest.approx(f, 1e-6),
        "degrees_of_freedom": [3, spare - 3],
        "p_value": pytest.approx(stats.f.sf(f, 3, spare - 3), 1e-5),
    }


def test_hc3_is_the_dense_sandwich(client):
    datasets = simulate(decay, TIMES, DECAYS, 0.1)
    options = {"standard_errors": "hc3", "derived": {"gap": "a[m0]-a[m2]"}}
    reply = joint(client, datasets, ["k"], model=DECAY, **options)
    dense = Dense(decay, datasets, [2], 3)
    best = dense.fit(DECAYS)
    rest = 1 - (np.linalg.qr(best.jac).Q ** 2).sum(axis=1)
    steps = np.linalg.pinv(best.jac) * best.fun / rest
    wanted = np.linalg.norm(steps, axis=1)[dense.places]
    np.testing.assert_allclose(table_of(reply, "standard_error"), wanted, 1e-5)
    gap = np.linalg.norm(steps[dense.places[0, 0]] - steps[dense.places[2, 0]])
    assert reply["joint"]["derived"]["gap"]["standard_error"] == pytest.approx(gap, 1e-5)


@pytest.mark.parametrize(("members", "tolerance"), [(3, 1e-4), (7, 0.05)])
@pytest.mark.parametrize("loss", ["l2", "poisson"])
def test_a_profile_ends_where_the_joint_objective_has_risen(
    client, monkeypatch, members, tolerance, loss
):
    """Seven members stand in for the many whose others are a parabola."""
    monkeypatch.setattr("fitd.inference.joint.profiles.MOST_EXACT_MEMBERS", 5)
    random = np.random.default_rng(1)
    truth = np.column_stack([random.uniform(30, 90, members), np.full((members, 2), [8, 0.4])])
    datasets = simulate(decay, [TIMES[1]] * members, truth, 3.0)
    for own in datasets:
        own["y"] = np.round(own["y"]).clip(1)
    reply = joint(client, datasets, ["c"], model=DECAY, loss=loss, intervals="profile")
    dense = Dense(decay, datasets, [1], 3, deviance_residuals if loss == "poisson" else None)
    least, spare = reply["joint"]["objective"], 7 * members - 1
    rise = stats.chi2.ppf(0.95, 1)
    if loss == "l2":
        rise = least / spare * stats.f.ppf(0.95, 1, spare)
    for name, place in (("c", (slice(None), 1)), ("k[m1]", (1, 2))):
        table = table_of(reply)
        table[place] = reply["joint"]["parameters"][name]["interval"][1]
        found = 2 * dense.fit(table, np.ravel(dense.places[place])[0]).cost
        assert found - least == pytest.approx(rise, tolerance)


@pytest.mark.parametrize(
    ("model", "shared", "options"),
    [
        (DECAY, ["c"], {"derived": {"area": "a/k"}}),
        (DECAY, ["c"], {"parameters": {"c": {"min": 1.05}}}),
        (polynomial(2), ["x^2"], {"derived": {"vertex": "-(x)/2/`x^2`"}}),
    ],
)
def test_the_others_parabola_gives_the_exact_profile(client, monkeypatch, model, shared, options):
    datasets = simulate(decay, TIMES * 2, np.tile(DECAYS, (2, 1)), 0.1)

    def ends(most_exact):
        monkeypatch.setattr("fitd.inference.joint.profiles.MOST_EXACT_MEMBERS", most_exact)
        reply = joint(client, datasets, shared, model=model, intervals="profile", **options)
        member = reply["results"][2]["fit"]
        found = (member["parameters"] | member.get("derived", {})).values()
        return np.array([np.subtract(own["interval"], own["value"]) for own in found])

    np.testing.assert_allclose(ends(0), ends(6), 0.02, 1e-9)


def test_members_that_cannot_be_fitted_alone_borrow_the_plateaus(client):
    truth = np.array([[5, 100, 2, 1.2], [5, 100, 900, 1], [5, 100, 0.02, -1], [5, 100, 3, 1.5]])
    datasets = simulate(four_pl, [DOSES, DOSES, DOSES, np.array([1.0, 4, 9])], truth, 1.0)
    reply = joint(client, datasets, ["bottom", "top"], model="four_pl")
    best = Dense(four_pl, datasets, [0, 1], 4).fit(truth)
    assert reply["joint"]["objective"] == pytest.approx(2 * best.cost)
    assert np.isfinite(table_of(reply, "standard_error")).all()


def test_a_shared_rate_may_be_the_fast_one_in_one_member_and_the_slow_one_in_another(client):
    def two(x, a1, a2, k1, k2):
        return a1 * np.exp(-k1 * x) + a2 * np.exp(-k2 * x)

    truth = np.array([[5, 4, 1, 0.1], [5, 6, 1, 8], [3, 4, 1, 0.15], [4, 4, 1, 0.07]])
    datasets = simulate(two, [np.geomspace(0.02, 30, 25)] * 4, truth, 0.02)
    reply = joint(client, datasets, ["k1"], model=formula("a1*exp(-k1*x)+a2*exp(-k2*x)"))
    np.testing.assert_allclose(table_of(reply), truth, 0.1)


@pytest.mark.parametrize("shared", [["b"], ["a", "b"]])
def test_exponentials_on_timestamps(client, shared):
    datasets = simulate(decay, TIMES, [[10, 1, 0.4], [10, 2, 0.4], [10, 3, 0.4]], 0.05)
    near = joint(client, datasets, shared, model="exponential")
    far = joint(
        client, [own | {"x": own["x"] + 1.8e9} for own in datasets], shared, model="exponential"
    )
    np.testing.assert_allclose(table_of(far), table_of(near), 1e-5)
    assert {result["fit"]["x_origin"] for result in far["results"]} == {1.8e9}


def test_parabolas_on_timestamps_share_their_curvature(client):
    datasets = simulate(lambda x, a, b: a + b * x + x * x, TIMES, [[1, 2], [3, -1], [0, 5]], 0.1)
    near = joint(client, datasets, ["x^2"], model=polynomial(2))["joint"]
    moved = [own | {"x": own["x"] + 1.8e9} for own in datasets]
    far = joint(client, moved, ["x^2"], model=polynomial(2))["joint"]
    assert far["parameters"]["x^2"]["interval"] == pytest.approx(
        near["parameters"]["x^2"]["interval"]
    )
    assert far["tests"]["x^2"]["p_value"] == pytest.approx(near["tests"]["x^2"]["p_value"], 1e-3)


def test_exact_data_converge_with_nothing_against_sharing(client):
    datasets = simulate(decay, TIMES, DECAYS, 0.0)
    reply = joint(client, datasets, ["k", "c"], model=DECAY)
    np.testing.assert_allclose(table_of(reply), DECAYS, 1e-10)
    assert (reply["joint"]["converged"], codes(reply["joint"])) == (True, [])
    assert reply["joint"]["tests"]["k"]["p_value"] == 1


def test_a_members_stored_model_has_the_joint_errors(client):
    datasets = simulate(lambda x, a: a + 2 * x, TIMES, [[1], [4], [7]], 0.3)
    reply = joint(client, datasets, ["x"], include=["fitted_model"])
    member = reply["results"][2]["fit"]
    at_zero = answer(client, "/v1/predict", fitted_model=member["fitted_model"], x=[0])
    assert at_zero["confidence"][0] == pytest.approx(member["parameters"]["intercept"]["interval"])
    assert member["fitted_model"]["degrees_of_freedom"] == 34 - 4


def test_a_member_that_cannot_tell_its_parameters_apart_is_named(client):
    datasets = simulate(lambda x, a: a + 2 * x, [*TIMES[:2], np.full(5, 3.0)], [[1], [4], [7]], 0.3)
    alone = joint(client, datasets, [])["joint"]
    assert codes(alone) == ["rank_deficient"]
    assert '"m2"' in alone["warnings"][0]["message"]
    with_slope = joint(client, datasets, ["x"])["joint"]
    assert (codes(with_slope), with_slope["tests"]["x"]["degrees_of_freedom"]) == ([], [1, 23])


def test_a_shared_parameter_that_the_members_own_can_replace_is_unidentified(client):
    datasets = simulate(decay, TIMES, DECAYS * [1, 0, 1], 0.1)
    found = joint(client, datasets, ["k", "c"], model=formula("a*exp(-k*(x-c))"))["joint"]
    plain = joint(client, datasets, ["k"], model=formula("a*exp(-k*x)"))["joint"]
    assert (found["converged"], codes(found)) == (True, ["rank_deficient"])
    assert found["parameters"]["c"]["standard_error"] is None
    error = plain["parameters"]["k"]["standard_error"]
    assert found["parameters"]["k"]["standard_error"] == pytest.approx(error)


def test_under_relative_weights_each_member_may_have_its_own_units(client):
    datasets = [own | {"weights": "1/y^2"} for own in simulate(decay, TIMES, DECAYS, 0.02)]
    scaled = [
        own | {"y": own["y"] * unit} for own, unit in zip(datasets, [1e-9, 1, 1e9], strict=True)
    ]
    near, far = (joint(client, own, ["k"], model=DECAY)["joint"] for own in (datasets, scaled))
    assert far["parameters"]["k"]["interval"] == pytest.approx(near["parameters"]["k"]["interval"])
    assert far["tests"]["k"]["p_value"] == pytest.approx(near["tests"]["k"]["p_value"], 1e-4)


def test_members_of_unlike_scatter_get_a_warning_whose_remedy_works(client):
    x = np.linspace(0, 9, 30)
    quiet, noisy = (simulate(decay, [x], DECAYS[:1], noise)[0] for noise in (0.05, 0.5))
    datasets = [quiet | {"id": "quiet"}, noisy | {"id": "noisy"}]
    assert codes(joint(client, datasets, ["k"], model=DECAY)["joint"]) == ["unequal_variance"]
    weighted = [datasets[0], datasets[1] | {"weights": np.full(30, 0.01)}]
    assert codes(joint(client, weighted, ["k"], model=DECAY)["joint"]) == []


def test_an_outlier_is_named_with_its_member_and_resisted_on_request(client):
    datasets, truth = plate(3, 1.0)
    datasets[1]["y"][7] = 1e4
    reply = joint(client, datasets, ["bottom", "top"], model="four_pl", loss="bisquare")
    np.testing.assert_allclose(table_of(reply), truth, 0.15)
    assert reply["joint"]["tests"]["top"]["p_value"] > 0.01
    datasets[1]["y"][7] = four_pl(DOSES[7], *truth[1]) + 25
    warnings = joint(client, datasets, ["bottom", "top"], model="four_pl")["joint"]["warnings"]
    assert [(own["code"], own["message"][:24]) for own in warnings] == [
        ("outliers", 'In data set "m1": Row 7 ')
    ]


def test_peaks_share_their_centre_and_keep_their_own_areas(client):
    def peak(x, height):
        return 1 + height * np.exp(-4 * np.log(2) * (x - 5) ** 2 / 1.5**2)

    xs = [np.linspace(0, 10, 60), np.linspace(2, 9, 45)]
    model = {"type": "peaks", "count": 1, "background": 0}
    reply = joint(client, simulate(peak, xs, [[9], [3]], 0.05), ["center1", "fwhm1"], model=model)
    np.testing.assert_allclose(table_of(reply), [[9, 5, 1.5, 1], [3, 5, 1.5, 1]], 0.03)
    areas = [result["fit"]["derived"]["area1"]["value"] for result in reply["results"]]
    assert areas[0] / areas[1] == pytest.approx(3, 0.03)


def test_a_shared_midpoint_is_judged_on_the_range_of_all_the_members(client):
    def warnings(top_dose):
        xs = [np.linspace(0.2, 2, 10), np.linspace(0.2, top_dose, 10)]
        datasets = simulate(lambda x, v: v * x / (5 + x), xs, [[10], [20]], 0.01)
        return codes(joint(client, datasets, ["km"], model="michaelis_menten")["joint"])

    assert (warnings(20), warnings(3)) == ([], ["poorly_determined"])


def test_ten_thousand_members(client):
    datasets, truth = plate(10_000, 1.0)
    reply = joint(client, datasets, ["bottom", "top"], model="four_pl")
    found = reply["joint"]
    assert len(found["parameters"]) == 20_002
    assert found["parameters"]["top"]["value"] == pytest.approx(100, abs=0.15)
    assert found["statistics"]["residual_sd"] == pytest.approx(1, 0.01)
    assert found["tests"]["top"]["degrees_of_freedom"] == [9_999, 129_999]
    assert found["tests"]["top"]["statistic"] == pytest.approx(1, 0.06)
    assert np.median(np.abs(table_of(reply) / truth - 1)[:, 2]) < 0.06


def test_a_fit_that_is_stopped_early_says_so_and_tests_nothing(client):
    method = {"type": "auto", "max_iterations": 1}
    found = joint(client, plate(3)[0], ["ec50"], model="four_pl", method=method)["joint"]
    assert (found["stop_reason"], found["iterations"]) == ("iteration_limit", 1)
    assert ("not_converged" in codes(found), found["tests"]["ec50"]["p_value"]) == (True, None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shared": ["rate"]}, '"rate"'),
        ({"loss": "l1"}, "l1 loss"),
        ({"penalty": {"type": "ridge", "lambda": 1}}, "no penalty"),
        ({"method": "gradient_descent"}, "gradient_descent"),
        ({"model": "spline"}, "spline"),
        ({"method": "irls"}, "irls"),
        ({"standard_errors": "ar1"}, "ar1"),
        ({"model": polynomial("auto")}, "stated size"),
        ({"model": formula("where(x<k, a, c)")}, "step"),
        ({"derived": {"r": "a[m9]/a[m0]"}}, 'the id "m9"'),
        ({"derived": {"r": "k[m0]"}}, "is shared"),
        ({"derived": {"r": "a/a[m0]"}}, "a[m0]"),
        ({"derived": {"r": "2*rate"}}, '"rate"'),
        ({"derived": {"a": "2*k"}}, "gives already"),
    ],
)
def test_what_cannot_be_shared_is_refused(client, change, cause):
    request = {"datasets": simulate(decay, TIMES, DECAYS, 0.1), "shared": ["k"], "model": DECAY}
    assert cause in refusal(client, "/v1/fit/batch", **request | change)


@pytest.mark.parametrize(
    ("change", "pointer"),
    [
        ({"y": [1, 2]}, "/y"),
        ({"y": [1], "x": [1]}, "/y"),
        ({"y": [1, None, *range(7)]}, "/y/1"),
        ({"y": "text"}, "/y"),
        ({"sigma": 1.0}, "/sigma"),
        ({"id": "m0"}, "/id"),
        ({"x": {"x": TIMES[1], "z": TIMES[1]}}, "/x"),
    ],
)
def test_a_bad_member_refuses_the_request_and_is_pointed_at(client, change, pointer):
    datasets = simulate(decay, TIMES, DECAYS, 0.1)
    datasets[1] |= change
    response = post(
        client, "/v1/fit/batch", {"datasets": datasets, "shared": ["k"], "model": DECAY}
    )
    assert response.status_code == 422
    assert response.json()["errors"][0]["pointer"] == "/datasets/1" + pointer
    assert response.json()["detail"].startswith('In data set "m')


def test_a_flat_member_stalls_alone_and_the_rest_reach_their_minimum(client):
    active, table = plate(4)
    shared, stalls = ["bottom", "top", "hill"], 0
    for seed in range(6):
        # A little below the others' bottom, so that the best ec50 is infinite.
        y = 4 + 3 * np.random.default_rng(seed).standard_normal(len(DOSES))
        y -= np.linspace(0, 4, len(DOSES))
        datasets = [*active, {"id": "flat", "x": DOSES, "y": y}]
        reply = joint(client, datasets, shared, model="four_pl", intervals="wald")
        *others, flat = (result["fit"] for result in reply["results"])
        assert reply["joint"]["converged"] and all(own["converged"] for own in others)
        stalls += not flat["converged"]

        def residuals(vector, y=y):
            curves = [four_pl(DOSES, *vector[:2], ec50, vector[2]) for ec50 in vector[3:]]
            misses = [own["y"] - curve for own, curve in zip(active, curves, strict=True)]
            return np.concatenate([*misses, y - vector[0]])

        limit = optimize.least_squares(residuals, [5, 100, 1, *table[:, 2]])
        assert reply["joint"]["objective"] == pytest.approx(2 * limit.cost, rel=1e-6)
    assert stalls


@pytest.mark.parametrize("shared", ["center1", "fwhm1", "background0"])
def test_peaks_far_from_zero_may_begin_at_different_x(client, shared):
    xs = [np.linspace(low, 10_020, 120) for low in (10_002, 10_000)]
    datasets = simulate(lambda x, a: 3 + a * np.exp(-((x - 10_010) ** 2) / 2), xs, [[10], [6]], 0.1)
    model = {"type": "peaks", "count": 1, "background": 2}
    reply = joint(client, datasets, [shared], model=model, include=["residuals"])
    assert table_of(reply)[:, 1] == pytest.approx(10_010, abs=0.02)
    assert all(np.std(result["fit"]["residuals"]) < 0.12 for result in reply["results"])


def test_members_unlike_the_sample_get_their_own_search(client):
    """Only every second one is sampled. The odd ones here fall, or have midpoints far away."""
    _, truth = plate(26)
    truth[[1, 7], 3] *= -1
    truth[[3, 9], 2] = 0.02, 600
    xs = [DOSES[: len(DOSES) - k % 3] for k in range(len(truth))]
    datasets = simulate(four_pl, xs, truth, 1.0)
    reply = joint(client, datasets, ["bottom", "top"], model="four_pl", intervals="wald")
    dense = Dense(four_pl, datasets, [0, 1], 4)
    np.testing.assert_allclose(table_of(reply), dense.fit(truth).x[dense.places], 1e-6)
    freed = 2 * Dense(four_pl, datasets, [1], 4).fit(truth).cost
    test = reply["joint"]["tests"]["bottom"]
    added, spare = test["degrees_of_freedom"]
    wanted = (reply["joint"]["objective"] - freed) / added / (freed / spare)
    assert test["statistic"] == pytest.approx(wanted, 1e-5)


@pytest.mark.parametrize("shared", [["c"], ["c", "k"]])
def test_a_parameter_that_is_freed_for_its_test_may_leave_its_bound(client, shared):
    datasets = simulate(decay, TIMES, [[10, 0, 0.4], [6, 0, 0.4], [3, 2, 0.4]], 0.05)
    options = {"model": DECAY, "parameters": {"c": {"min": 1}}, "intervals": "wald"}
    tied, freed = (joint(client, datasets, own, **options)["joint"] for own in (shared, shared[1:]))
    assert tied["parameters"]["c"]["value"] == 1
    added, spare = tied["tests"]["c"]["degrees_of_freedom"]
    wanted = (tied["objective"] / freed["objective"] - 1) * spare / added
    assert wanted > 1 and tied["tests"]["c"]["statistic"] == pytest.approx(wanted, 1e-5)


def test_a_screen_with_inactive_members_converges(client):
    """Their midpoints run off until the derivatives underflow."""
    for seed in range(6):
        _, truth = plate(30, seed=seed)
        truth[::5, 2] = 1e7
        datasets = simulate(four_pl, [DOSES] * len(truth), truth, 3.0, seed)
        found = joint(client, datasets, ["bottom", "top"], model="four_pl", intervals="wald")
        assert found["joint"]["converged"]
        at_truth = Dense(four_pl, datasets, [0, 1], 4)
        assert found["joint"]["objective"] < (at_truth.residuals(at_truth.vector(truth)) ** 2).sum()


def _least_deviance_nearby(x, y, table, shared, trials=1, held=None):
    """Of logistic curves, which SLSQP keeps between 0 and 1 at the ends of x. `held` is a place in
    the table. The deviance lacks the saturated model's term, which is zero for 0s and 1s."""
    places = np.arange(table.size).reshape(table.shape)
    places[:, shared] = places[0, shared]

    def means(values, x):
        a, k, x0, c = values[places].T[:, :, None]
        return a * special.expit(k * (x - x0)) + c

    def deviance(values):
        return -2 * stats.binom.logpmf(y, trials, means(values, x).clip(1e-14, 1 - 1e-14)).sum()

    def room(values):
        ends = means(values, x[[0, -1]]).ravel()
        return np.append(ends, 1 - ends)

    rules = [{"type": "ineq", "fun": room}]
    if held:
        rules.append({"type": "eq", "fun": lambda values: values[places[held]] - table[held]})
    return optimize.minimize(deviance, table.ravel(), constraints=rules, tol=1e-10).fun


@pytest.mark.parametrize(
    ("members", "rows", "seed"),
    [pytest.param(3, 100, 0, id="on the edge"), pytest.param(6, 40, 4, id="beside a step")],
)
def test_logistic_curves_through_zeros_and_ones_reach_their_minimum(client, members, rows, seed):
    random, x = np.random.default_rng(seed), np.linspace(0, 10, rows)
    y = random.binomial(1, special.expit(1.2 * (x - random.uniform(4, 6, (members, 1)))))
    options = {"model": "logistic", "loss": "binomial", "intervals": "wald"}
    reply = joint(client, [{"x": x, "y": own} for own in y], ["a", "c"], **options)
    found, table = reply["joint"], table_of(reply)
    assert found["converged"]
    assert found["objective"] == pytest.approx(_least_deviance_nearby(x, y, table, [0, 3]))
    fall = found["objective"] - _least_deviance_nearby(x, y, table, [3])
    assert found["tests"]["a"]["statistic"] == pytest.approx(fall, abs=0.01)


@pytest.mark.parametrize(
    "dead",
    [
        pytest.param([[0, 1, 1, 5, 12, 19, 20, 20], [0, 0, 0, 4, 8, 17, 20, 20]], id="both edges"),
        pytest.param([[0, 1, 1, 11, 17, 20, 20, 20], [0, 0, 2, 9, 15, 18, 20, 20]], id="creeping"),
    ],
)
def test_intervals_leave_the_edge_that_a_curve_rests_on(client, dead):
    x, names = np.linspace(0, 10, 8), ["a", "k", "x0", "c"]
    datasets = [{"x": x, "y": y, "trials": 20} for y in dead]
    reply = joint(client, datasets, ["k"], model="logistic", loss="binomial")
    assert reply["joint"]["converged"]
    table = np.array([own["fit"]["coefficients"] for own in reply["results"]])
    least = _least_deviance_nearby(x, dead, table, [1], 20)
    for name, side in [("a", 0), ("c", 1)]:
        place, moved = (1, names.index(name)), table.copy()
        moved[place] = reply["results"][1]["fit"]["parameters"][name]["interval"][side]
        rise = _least_deviance_nearby(x, dead, moved, [1], 20, place) - least
        assert rise == pytest.approx(stats.chi2.ppf(0.95, 1), rel=0.05)
