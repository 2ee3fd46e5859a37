"""Profile intervals, against SciPy's refits and closed forms; and the default beside them."""

import numpy as np
import pytest
from scipy import stats

from fitd.inference import profiler
from fitd.inference.profile.curves import CurveSurface
from fitd.runtime.errors import OutOfTimeError
from tests.support.fits import answer, codes, fit, plane, refusal, with_intercept
from tests.support.profiles import profile_interval, threshold
from tests.support.truths import FUNCTIONS

RISE = "a*(1-exp(-k*x))"
X = np.linspace(1, 10, 8)
DOSES = np.geomspace(0.3, 300, 8).repeat(2)


def rise(seed, x=X, noise=1.0):
    return 20 * (1 - np.exp(-0.3 * x)) + noise * np.random.default_rng(seed).standard_normal(len(x))


def ends(entry):
    low, high = entry["interval"]
    return np.array([-np.inf if low is None else low, np.inf if high is None else high])


def assert_profiles(reply, residuals, absolute=False, confidence=0.95, **options):
    values = reply["coefficients"]
    level = threshold(residuals, values, absolute, confidence)
    for index, entry in enumerate(reply["parameters"].values()):
        expected = profile_interval(
            residuals, values, index, entry["standard_error"], level, **options
        )
        np.testing.assert_allclose(ends(entry), expected, 1e-5, 1e-5 * entry["standard_error"])


@pytest.mark.parametrize(
    ("name", "x", "truth", "noise"),
    [
        ("four_pl", DOSES, [5, 105, 10, -1.2], 4),
        ("power", X, [2, 1.5], 5),
        ("michaelis_menten", np.linspace(0.1, 1, 1500), [6, 4], 0.5),
    ],
)
def test_profiles_are_scipys(client, name, x, truth, noise):
    random = np.random.default_rng(0)
    sigma = noise * random.uniform(0.5, 1.5, len(x))
    y = FUNCTIONS[name](x, *truth) + sigma * random.standard_normal(len(x))
    for given, confidence in (({"weights": sigma**-2}, 0.95), ({"sigma": sigma}, 0.8)):
        reply = fit(client, x, y, model=name, intervals="profile", confidence=confidence, **given)
        assert_profiles(
            reply, lambda own: (y - FUNCTIONS[name](x, *own)) / sigma, "sigma" in given, confidence
        )


@pytest.mark.parametrize("kind", ["auto", "profile"])
def test_units_change_nothing(client, kind):
    options = {"model": RISE, "intervals": kind, "derived": {"slope": "a*k"}}
    plain, scaled = (
        fit(client, X, rise(1), **options),
        fit(client, X * 1e-40, rise(1) * 1e90, **options),
    )
    for part, name, unit in (
        ("parameters", "a", 1e90),
        ("parameters", "k", 1e40),
        ("derived", "slope", 1e130),
    ):
        np.testing.assert_allclose(ends(scaled[part][name]) / unit, ends(plain[part][name]), 1e-4)


def test_the_default_is_near_the_profile_and_p_values_agree_with_both(client):
    datasets = [{"y": rise(seed, noise=0.2 + seed / 40)} for seed in range(120)]
    request = {"x": X, "datasets": datasets, "model": RISE, "derived": {"half": "log(2)/k"}}
    found = {}
    for kind in ("auto", "profile", "wald"):
        fits = [
            own["fit"]
            for own in answer(client, "/v1/fit/batch", **request, intervals=kind)["results"]
        ]
        entries = [entry for own in fits for entry in (own["parameters"] | own["derived"]).values()]
        found[kind] = np.array([ends(entry) for entry in entries])
        for entry, (low, high) in zip(entries, found[kind], strict=True):
            assert (entry["p_value"] >= 0.05) == (low <= 0 <= high)
        assert fits[77] == fit(
            client, X, datasets[77]["y"], model=RISE, intervals=kind, derived=request["derived"]
        )
    is_closed = np.isfinite(found["profile"]).all(axis=1)
    assert not is_closed.all()
    np.testing.assert_array_equal(np.isinf(found["auto"]), np.isinf(found["profile"]))
    profile = found["profile"][is_closed]
    off = {kind: np.abs(own[is_closed] - profile) / np.diff(profile) for kind, own in found.items()}
    assert off["auto"].max() < 0.1 < off["wald"].max()


@pytest.mark.parametrize("rows", [30, 40_000])
def test_a_well_determined_curve_keeps_walds(client, rows):
    x = np.linspace(1, 10, rows)
    auto, wald = (
        fit(client, x, rise(2, x, 0.2), model=RISE, intervals=own) for own in ("auto", "wald")
    )
    assert auto == wald


def test_a_narrow_peak_that_the_sample_misses_is_still_profiled(client):
    x, random = np.arange(30_000.0), np.random.default_rng(3)
    y = 14 / (1 + ((x - 7000.5) / 0.9) ** 2) + random.standard_normal(len(x))
    options = {"model": "lorentzian", "parameters": {"x0": {"start": 7000}, "gamma": {"start": 1}}}
    auto, profile, wald = (
        ends(fit(client, x, y, **options, intervals=own)["parameters"]["a"])
        for own in ("auto", "profile", "wald")
    )
    assert np.abs(auto - profile).max() < 0.1 * np.ptp(profile) < np.abs(wald - profile).max()


def test_a_straight_rise_has_no_upper_limit(client):
    y = 2 * X - 0.02 * X**2 + np.resize([0.6, -0.6], 8)
    found = fit(client, X, y, model="michaelis_menten")["parameters"]
    assert (
        found["vmax"]["interval"][1] is found["km"]["interval"][1] is found["km"]["p_value"] is None
    )
    assert 0 < found["vmax"]["interval"][0] < found["vmax"]["value"]
    assert found["vmax"]["p_value"] < 0.05


@pytest.mark.parametrize("bend", [0.01, -0.01])
def test_an_amplitude_is_not_followed_through_zero_to_the_other_branch(client, bend):
    y = 2 * X - bend * X**2 + np.resize([0.6, -0.6], 8)
    found = fit(client, X, y, model=RISE)["parameters"]["a"]
    near, far = sorted(ends(found), key=abs)
    assert np.isinf(far)
    assert 0 < near / found["value"] < 1


@pytest.mark.parametrize("model", ["linear", "b0 + b1*x1 + b2*x2"])
@pytest.mark.parametrize("errors_away", [0.5, -0.5])
def test_a_bound_shapes_every_interval(client, model, errors_away):
    x, y, _ = plane(4, rows=12, columns=2)
    x[:, 1] += 2 * x[:, 0]
    free = fit(client, x, y, model=model)["parameters"]
    name, last = list(free.items())[-1]
    least = last["value"] - errors_away * last["standard_error"]
    reply = fit(client, x, y, model=model, parameters={name: {"min": least}}, intervals="profile")

    def residuals(values):
        return y - with_intercept(x) @ values

    degrees = reply["statistics"]["degrees_of_freedom"]
    level = reply["statistics"]["rss"] / degrees * stats.f.ppf(0.95, 1, degrees)
    auto = fit(client, x, y, model=model, parameters={name: {"min": least}})["parameters"]
    for index, (key, entry) in enumerate(reply["parameters"].items()):
        bounds = [-np.inf, -np.inf, least], np.inf
        expected = profile_interval(residuals, reply["coefficients"], index, 0.2, level, bounds)
        np.testing.assert_allclose(ends(entry), expected, atol=1e-5)
        np.testing.assert_allclose(ends(auto[key]), expected, atol=0.02 * np.ptp(expected))
    assert reply["parameters"][name]["interval"][0] == least


def test_walds_intervals_stop_at_a_bound_unless_they_are_asked_for(client):
    y, options = (
        [1, 3, 2, 2.5, 2, 3.5, 1.9, 2.8],
        {"loss": "huber", "parameters": {"x": {"min": 0.01}}},
    )
    auto, wald = (
        fit(client, X, y, **options, intervals=own)["parameters"]["x"] for own in ("auto", "wald")
    )
    assert wald["interval"][0] < 0
    assert (auto["interval"], auto["p_value"]) == ([0.01, wald["interval"][1]], None)


def test_exact_data_and_fixed_parameters(client):
    options = {"model": RISE, "intervals": "profile"}
    exact = fit(client, X, rise(0, noise=0), **options)["parameters"]
    np.testing.assert_allclose(exact["k"]["interval"], 0.3, 1e-12)
    held = fit(client, X, rise(0), **options, parameters={"k": {"fixed": 0.3}})["parameters"]
    margin = stats.t.ppf([0.025, 0.975], 7) * held["a"]["standard_error"]
    np.testing.assert_allclose(held["a"]["interval"], held["a"]["value"] + margin, 1e-7)
    assert held["k"]["interval"] is None


def test_the_default_says_when_it_gives_up(client, monkeypatch):
    def late(*_):
        raise OutOfTimeError("Late.")

    request = {"x": X, "y": rise(1, noise=3), "model": RISE}
    wald = fit(client, **request, intervals="wald")["parameters"]
    for owner, name, value in (
        (profiler, "MOST_AUTOMATIC_PARAMETERS", 1),
        (CurveSurface, "refit", late),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            reply = fit(client, **request)
        assert "intervals_approximate" in codes(reply)
        assert reply["parameters"] == wald


@pytest.mark.parametrize(
    "options", [{"loss": "huber"}, {"penalty": "ridge"}, {"standard_errors": "hc3"}]
)
def test_a_profile_that_does_not_exist_is_refused(client, options):
    assert "profile" in refusal(client, x=X, y=rise(0), intervals="profile", **options)
