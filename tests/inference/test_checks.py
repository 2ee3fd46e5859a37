"""A fit's tests, and the warnings that its residuals give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import fitd
from fitd.inference.checks import check_all, examination, measures
from fitd.inference.checks.projection import orthonormalise
from fitd.runtime.budget import GRACE_SECONDS
from tests.support.fits import answer, codes, fit, formula, polynomial, quick

SIZES = [200, 30_000]


def noise(rows, seed=0):
    return np.random.default_rng(seed).standard_normal(rows)


def span(rows):
    return np.linspace(1, 10, rows)


def spoiled(y, rows, shift):
    y = y.copy()
    y[rows] += shift
    return y


#: For each fault: y from x and noise, its warning, and options that mend it.
FAULTS = {
    "bend": (lambda x, e: x * x / 2 + e, "correlated_residuals", {"model": polynomial(2)}),
    "drift": (
        lambda x, e: x + signal.lfilter([1], [1, -0.7], e),
        "correlated_residuals",
        {"standard_errors": "ar1"},
    ),
    "fan": (lambda x, e: 5 * x + x * e / 4, "unequal_variance", {"standard_errors": "hc3"}),
    "proportion": (lambda x, e: 5 * x + x * e / 4, "unequal_variance", {"weights": "1/fitted^2"}),
    "wild rows": (
        lambda x, e: spoiled(x + e, [17, 18, 150], 900),
        "outliers",
        {"loss": "bisquare"},
    ),
}


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_one_warning_in_any_order_and_its_remedy_ends_it(client, fault, rows):
    make, code, remedy = FAULTS[fault]
    x = span(rows)
    y, order = make(x, noise(rows)), np.random.default_rng(1).permutation(rows)
    assert codes(fit(client, x, y)) == [code]
    assert codes(fit(client, x[order], y[order])) == [code]
    assert codes(fit(client, x[order], y[order], **remedy)) == []


@quick(25)
@given(st.sampled_from(list(FAULTS)), st.integers(-60, 60), st.integers(-60, 60), st.booleans())
def test_units_and_direction_change_no_warning(client, fault, x_power, y_power, is_mirrored):
    make, code, _ = FAULTS[fault]
    x = span(200)
    sent = (-x if is_mirrored else x + 1e3) * 10.0**x_power
    assert codes(fit(client, sent, make(x, noise(200)) * 10.0**y_power)) == [code]


@pytest.mark.parametrize("rows", [8, 40, 400])
def test_right_models_are_seldom_warned_of(rows):
    x, random = span(rows), np.random.default_rng(rows)
    batch = fitd.fit_batch(x, random.normal(x, 1, (1_500, rows))).to_dict()
    assert np.mean([bool(one["fit"]["warnings"]) for one in batch["results"]]) < 0.01


@pytest.mark.parametrize("rows", [21, 9_000])
@pytest.mark.parametrize("columns", [1, 2])
def test_the_f_tests_are_those_of_an_analysis_of_variance(client, rows, columns):
    random = np.random.default_rng(2)
    level, weights = random.permutation(rows) % 7, random.uniform(0.5, 4, rows)
    x = np.column_stack([level, level**2 % 5])[:, :columns]
    y = 0.02 * level + random.normal(size=rows) / np.sqrt(weights)

    def squares(*design):
        roots = np.sqrt(weights)
        return np.linalg.lstsq(np.column_stack(design) * roots[:, None], y * roots)[1][0]

    ones = np.ones(rows)
    mean, model, means = squares(ones), squares(ones, x), squares(np.eye(7)[level])
    tests = fit(client, x, y, weights=weights)["tests"]
    assert list(tests) == ["lack_of_fit", "against_constant"]
    for name, before, after, degrees in (
        ("lack_of_fit", model, means, [6 - columns, rows - 7]),
        ("against_constant", mean, model, [columns, rows - 1 - columns]),
    ):
        f = (before - after) / degrees[0] / (after / degrees[1])
        assert tests[name]["degrees_of_freedom"] == degrees
        assert tests[name]["statistic"] == pytest.approx(f)
        assert tests[name]["p_value"] == pytest.approx(stats.f.sf(f, *degrees))


def test_sigma_gives_chi_square_and_a_warning_only_where_it_is_far_too_small(client):
    x = span(3_000)
    y = x + noise(3_000)
    reply = fit(client, x, y, sigma=0.9)
    chi_square = (((y - np.polyval(np.polyfit(x, y, 1), x)) / 0.9) ** 2).sum()
    assert reply["tests"] == {
        "chi_square": {
            "statistic": pytest.approx(chi_square),
            "degrees_of_freedom": [2_998],
            "p_value": pytest.approx(stats.chi2.sf(chi_square, 2_998)),
        }
    }
    assert reply["tests"]["chi_square"]["p_value"] < 1e-9
    assert codes(reply) == []
    assert codes(fit(client, x, y, sigma=0.5)) == ["lack_of_fit"]
    assert codes(fit(client, x, spoiled(y, 5, 200), sigma=1)) == ["outliers"]


@pytest.mark.parametrize(
    ("options", "is_given"),
    [
        ({"model": "power"}, True),
        ({"model": formula("exp(a+b*x)")}, True),
        ({"model": formula("a*(1-exp(-k*x))")}, False),
        ({"model": {"type": "linear", "intercept": False}}, False),
        ({"parameters": {"intercept": {"fixed": 1}}}, False),
        ({"model": "four_pl", "parameters": {"top": {"fixed": 4}, "bottom": {"fixed": 0}}}, False),
        ({"loss": "huber"}, False),
    ],
)
def test_only_a_model_that_can_be_constant_is_tested_against_one(client, options, is_given):
    reply = fit(client, span(20), np.sqrt(span(20)) + noise(20) / 20, **options)
    assert ("against_constant" in reply["tests"]) == is_given


@pytest.mark.parametrize("rows", [24, 6_000])
def test_replicates_make_a_missed_shape_a_lack_of_fit(client, rows):
    x = np.resize(np.arange(6.0), rows)
    y = x * x + noise(rows)
    assert codes(fit(client, x, y)) == ["lack_of_fit"]
    assert codes(fit(client, x, y, model=polynomial(2))) == []


def test_overdispersed_counts_lack_fit_until_their_noise_is_estimated(client):
    x, random = span(80), np.random.default_rng(3)
    mean, options = 400 * np.exp(-x / 4), {"model": formula("a*exp(-k*x)")}
    assert codes(fit(client, x, random.poisson(mean), loss="poisson", **options)) == []
    clustered = 5 * random.poisson(mean / 5)
    assert codes(fit(client, x, clustered, loss="poisson", **options)) == ["lack_of_fit"]
    assert codes(fit(client, x, clustered, weights="1/fitted", **options)) == []


@pytest.mark.parametrize("rows", SIZES)
def test_several_columns_are_looked_along(client, rows):
    x = noise((rows, 3), 4)
    plane = x @ [5, 0.1, -4]
    assert codes(fit(client, x, plane + noise(rows))) == []
    for y, code in (
        (plane + x[:, 1] ** 2 + noise(rows), "correlated_residuals"),
        (plane + np.exp(x[:, 1]) * noise(rows), "unequal_variance"),
    ):
        (warning,) = fit(client, x, y)["warnings"]
        assert (warning["code"], '"x2"' in warning["message"]) == (code, True)


@pytest.mark.parametrize("rows", SIZES)
def test_outliers_are_named_as_they_were_sent(client, rows):
    x = span(rows)
    y = spoiled(spoiled(x + noise(rows), [37, 120], -9999), 3, np.nan)
    _, warning = fit(client, x, y, missing="drop")["warnings"]
    assert warning["message"].startswith("Rows 37, 120 (counting from 0) lie")
    text = "x,y\n" + "".join(
        f"{a},{b}\n" for a, b in zip(x, spoiled(x + noise(rows), 37, 900), strict=True)
    )
    (warning,) = client.post("/v1/fit/file", files={"file": ("a.csv", text)}).json()["warnings"]
    assert warning["message"].startswith('Row 39 of "y" lies')


@pytest.mark.parametrize("rows", SIZES)
def test_a_wild_x_is_an_outlier_though_the_line_passes_through_it(client, rows):
    x = span(rows)
    (warning,) = fit(client, spoiled(x, 60, 1e7), 2 * x + noise(rows))["warnings"]
    assert warning["message"].startswith("Row 60 ")


def test_a_narrow_peak_that_the_model_lacks_is_a_shape(client):
    x = span(4_000)
    y = x + 20 * np.exp(-(((x - 3) / 0.015) ** 2)) + noise(4_000)
    assert codes(fit(client, x, y)) == ["correlated_residuals"]


def test_a_spline_is_checked_since_it_has_bands(client):
    x = span(300)
    y = 3 * np.sin(x) + x * noise(300) / 10
    assert codes(fit(client, x, y, model="spline")) == ["unequal_variance"]
    assert codes(fit(client, x, y, model="spline", weights=x**-2)) == []


def test_a_far_row_that_moves_nothing_is_no_warning(client):
    x = span(30_000)
    assert codes(fit(client, x, spoiled(x + noise(30_000), 11, 30))) == []


def test_many_outliers_among_many_rows_are_found(client):
    x = span(50_000)
    (warning,) = fit(client, x, spoiled(x + noise(50_000), slice(0, None, 25), 20))["warnings"]
    assert (warning["code"], "and others" in warning["message"]) == ("outliers", True)


@pytest.mark.parametrize("rows", SIZES)
def test_noise_in_proportion_to_a_skewed_x_is_not_taken_for_outliers(client, rows):
    x = np.exp(1.2 * noise(rows, 5))
    assert codes(fit(client, x, x * (1 + noise(rows) / 10))) == ["unequal_variance"]


@pytest.mark.parametrize(
    "rounded",
    [
        lambda y: y,
        lambda y: y.round(2),
        lambda y: (y * 4).round() / 4,
        lambda y: np.array([float(f"{value:.4g}") for value in y]),
        lambda y: y.astype(np.float32).astype(float),
    ],
)
def test_exact_data_and_their_rounding_raise_nothing(client, rounded):
    x = span(300)
    assert codes(fit(client, x, rounded(30 * np.exp(-0.6 * x)), model="exponential")) == []


def test_one_wrong_value_among_exact_ones_is_an_outlier(client):
    x = np.arange(12.0)
    (warning,) = fit(client, x, spoiled(x / 4, 4, 30))["warnings"]
    assert warning["message"].startswith("Row 4 ")


@pytest.mark.parametrize("options", [{}, {"sigma": 1}, {"loss": "huber"}])
@pytest.mark.parametrize("model", ["sine", formula("a*sin(w*x+p)")])
def test_a_wave_in_noise_has_no_effect_unless_it_is_real(client, model, options):
    x = span(80)
    assert "no_effect" in codes(fit(client, x, noise(80), model=model, **options))
    assert codes(fit(client, x, 2 * np.sin(3 * x) + noise(80), model=model, **options)) == []


@pytest.mark.parametrize("model", ["linear", polynomial(3), formula("a*x+b")])
def test_a_line_or_a_polynomial_is_never_without_effect(client, model):
    assert codes(fit(client, span(80), noise(80), model=model)) == []


def test_members_of_a_batch_are_judged_as_they_would_be_alone(client):
    x = span(200)
    readings = [make(x, noise(200)) for make, _, _ in FAULTS.values()] + [x + noise(200)]
    for model in ("linear", "power"):
        batch = answer(
            client, "/v1/fit/batch", x=x, model=model, datasets=[{"y": y} for y in readings]
        )
        for y, result in zip(readings, batch["results"], strict=True):
            assert result["fit"]["warnings"] == fit(client, x, y, model=model)["warnings"]


def test_the_range_of_doses_starts_above_the_blank(client):
    x = np.array([0, 1, 3, 10, 30, 100, 300.0]).repeat(2)

    def response(ec50):
        return 100 * x / (x + ec50) + noise(14) / 50

    assert codes(fit(client, x, response(0.5), model="four_pl")) == ["poorly_determined"]
    reply = fit(client, x, response(10), model="four_pl", include=["fitted_model"])
    assert codes(reply) == []

    def predict(**asked):
        return answer(client, "/v1/predict", fitted_model=reply["fitted_model"], **asked)

    assert codes(predict(x=[0, 1, 300])) == []
    assert codes(predict(x=[0.5])) == ["extrapolation"]
    assert predict(y=[5, 50])["status"] == ["below", "inside"]


def test_python_shows_the_tests_and_the_warnings():
    x = np.arange(6.0).repeat(4)
    found = fitd.fit(x, x * x + noise(24))
    assert found.tests["lack_of_fit"].degrees_of_freedom == [4, 18]
    assert "Lack of fit     F(4, 18) = " in str(found)
    assert "Warning (lack_of_fit): The curve misses" in str(found)


@pytest.mark.parametrize("options", [{}, {"sigma": 1.0}, {"model": "exponential"}])
def test_no_finding_is_lost_by_judging_only_the_fits_that_show_a_sign(monkeypatch, options):
    random, x = np.random.default_rng(0), span(12).repeat(2)
    shapes = [x, x * x / 4, np.sin(2 * x), noise(12).repeat(2), np.eye(24)[5] * 3]
    y = np.array([size * shape for shape in shapes for size in np.geomspace(0.1, 5, 40)])
    y += random.standard_normal(y.shape) * x ** random.choice([0, 0, 1.5], (len(y), 1))

    def warnings():
        return fitd.fit_batch(x, y, intervals="wald", **options).table()["warnings"].tolist()

    screened = warnings()
    monkeypatch.setattr(examination, "show_signs", lambda facts, *_: np.ones(len(facts), bool))
    assert screened == warnings()
    assert len(set(screened)) > 3


def wide_and_uneven(rows, columns=40):
    x = np.random.default_rng(0).uniform(0, 1, (rows, columns))
    return x, spoiled(x.sum(axis=1) + np.exp(3 * x[:, 0]) * noise(rows), [5, 50], 900)


@pytest.mark.parametrize("rows", [600, 3000])
def test_checks_go_on_past_the_deadline_and_are_refused_after_its_overtime(monkeypatch, rows):
    x, y = wide_and_uneven(rows)
    late_by = 0.0

    def check_late(lot):
        lot.first.control.deadline.restart(-late_by)
        return check_all(lot)

    monkeypatch.setattr("fitd.inference.summary.check_all", check_late)
    assert [warning.code for warning in fitd.fit(x, y).warnings] == ["outliers"]
    late_by = GRACE_SECONDS
    with pytest.raises(fitd.FitError, match="time limit"):
        fitd.fit(x, y)


@pytest.mark.parametrize("rows", [600, 3000])
def test_cancelling_halts_the_kernel_and_refuses_the_fit(monkeypatch, rows):
    """As Ctrl-C does, or a client that hangs up."""
    kernel, found = measures._measure, []

    def cancel_and_check(lot):
        lot.first.control.deadline.cancel()
        return check_all(lot)

    def watched(records, *arguments):
        found.append(records)
        return kernel(records, *arguments)

    monkeypatch.setattr("fitd.inference.summary.check_all", cancel_and_check)
    monkeypatch.setattr(measures, "_measure", watched)
    with pytest.raises(fitd.FitError, match="time limit"):
        fitd.fit(*wide_and_uneven(rows))
    assert found[0]["variance"] > 0  # The first look is without the Jacobian, and brief.
    assert found[-1]["variance"] == 0


def test_no_member_of_a_joint_fit_is_judged_after_the_overtime(client, monkeypatch):
    def check_late(lot):
        lot.first.control.deadline.restart(-GRACE_SECONDS)
        return check_all(lot)

    x = span(30)
    datasets = [{"y": spoiled(x + noise(30, seed), [7], 90).tolist()} for seed in range(3)]
    body = {"x": x.tolist(), "datasets": datasets, "shared": ["x"]}
    assert client.post("/v1/fit/batch", json=body).status_code == 200
    monkeypatch.setattr("fitd.inference.summary.check_all", check_late)
    refusal = client.post("/v1/fit/batch", json=body)
    assert (refusal.status_code, refusal.json()["code"]) == (422, "time_limit")


def test_a_basis_built_by_panels_spans_dependent_vectors():
    vectors = np.random.default_rng(0).standard_normal((20, 25))
    vectors[3], vectors[8], vectors[17] = 0, vectors[1], vectors[2] - vectors[16]
    basis = np.empty_like(vectors)
    basis = basis[: orthonormalise(vectors, basis, np.zeros(1, bool))]
    assert basis @ basis.T == pytest.approx(np.eye(17), abs=1e-12)
    assert vectors @ basis.T @ basis == pytest.approx(vectors, abs=1e-12)
