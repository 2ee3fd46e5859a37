"""The peaks model: finding and counting peaks, the caller's rules, and each way in."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import least_squares

import fitd
from tests.support import sources
from tests.support.fits import SEEDS, answer, codes, evaluate, fit, quick, refusal, starts
from tests.support.pictures import Picture
from tests.support.serving import in_process
from tests.support.spectra import SHAPES, peak, spectrum, starts_at

X = np.linspace(0, 100, 600)
CENTRES = [25, 50, 56]


def gaussians(x, *peaks):
    return sum(peak(x, *own, shape="gaussian") for own in peaks)


def noise(deviation=0.1, rows=600, seed=1):
    return deviation * np.random.default_rng(seed).standard_normal(rows)


PEAKS = gaussians(X, (10, 25, 4), (6, 50, 5), (3, 56, 4))
Y = PEAKS + 2 + 0.01 * X + noise()


def peaks(**options):
    return {"type": "peaks", **options}


def values(reply, kind="center"):
    return [own["value"] for name, own in reply["parameters"].items() if name.startswith(kind)]


def doubt(reply):
    return next(own["message"] for own in reply["warnings"] if own["code"] == "doubtful_peaks")


@quick(8)
@given(SEEDS, st.sampled_from(SHAPES), st.integers(2, 6))
def test_finds_what_the_true_values_lead_to_and_the_count_gives_it_again(
    client, seed, shape, count
):
    x, y, model, truth = spectrum(np.random.default_rng(seed), shape, count, nearest=1.2)
    chosen = fit(client, x, y, model={**model, "count": "auto"}, intervals="wald")
    assert chosen["selection"]["count"] == count
    assert fit(client, x, y, model=model, intervals="wald")["parameters"] == chosen["parameters"]
    best = fit(client, x, y, model=model, parameters=starts_at(truth), intervals="wald")
    assert chosen["statistics"]["rss"] <= best["statistics"]["rss"] * (1 + 1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_area_is_the_integral_of_its_peak(client, shape):
    own = {"pseudo_voigt": {"fwhm": 5, "eta": 0.3}, "voigt": {"sigma": 2, "gamma": 1}}
    truth = {"height": -4, "center": 40, **own.get(shape, {"fwhm": 5})}
    model = peaks(shape=shape, direction="down", background=None)
    reply = fit(client, X, peak(X, **truth, shape=shape), model=model)
    assert list(reply["parameters"]) == [f"{name}1" for name in truth]
    assert reply["coefficients"] == pytest.approx(list(truth.values()), rel=1e-8)
    area = quad(lambda offset: peak(40 + offset, **truth, shape=shape), -np.inf, np.inf)[0]
    assert reply["derived"]["area1"]["value"] == pytest.approx(area, rel=1e-6)


@pytest.mark.parametrize("rows", [10_000, 50_000])
def test_a_dozen_peaks_on_many_rows(client, rows):
    x, y, model, truth = spectrum(np.random.default_rng(rows), "lorentzian", 12, rows)
    reply = fit(client, x, y, model={**model, "count": "auto"})
    assert (reply["selection"]["count"], codes(reply)) == (12, [])
    for name, value in truth.items():
        own = reply["parameters"][name]
        assert abs(own["value"] - value) < 5 * own["standard_error"]


@pytest.mark.parametrize("count", ["auto", 3])
@pytest.mark.parametrize(
    "bend", [-3 * (X / 50 - 1) ** 2, 10 * np.exp(-X / 30)], ids=["dome", "decay"]
)
def test_no_peak_is_spent_on_a_curved_background(client, count, bend):
    reply = fit(client, X, Y + bend, model=peaks(count=count))
    assert values(reply) == pytest.approx(CENTRES, abs=1.5)
    assert max(values(reply, "fwhm")) < 10
    assert "correlated_residuals" in codes(reply)
    mended = fit(client, X, Y + bend, model=peaks(count=count, background=5))
    assert (values(mended), codes(mended)) == (pytest.approx(CENTRES, abs=0.1), [])


def test_a_broad_peak_and_one_that_is_cut_off_are_peaks(client):
    y = gaussians(X, (5, 35, 3), (5, 50, 40), (4, 99, 6)) + noise()
    assert values(fit(client, X, y, model="peaks")) == pytest.approx([35, 50, 99], abs=0.3)


def test_smoothed_noise_and_louder_noise_make_no_peaks(client):
    smoothed = np.convolve(noise(0.2, 603), np.ones(4) / 4, "valid")
    counts = np.random.default_rng(2).poisson(100 * PEAKS + 5)
    for y in (PEAKS + smoothed, counts):
        assert values(fit(client, X, y, model="peaks")) == pytest.approx(CENTRES, abs=0.3)


def test_sigma_decides_what_stands_out(client):
    y = gaussians(X, (10, 25, 4), (0.3, 70, 4)) + noise()
    assert fit(client, X, y, model="peaks", sigma=0.1)["selection"]["count"] == 2
    assert fit(client, X, y, model="peaks", sigma=0.5)["selection"]["count"] == 1


def test_a_sloping_line_has_no_effect(client):
    reply = fit(client, X, X + noise(), model="peaks")
    assert reply["selection"]["count"] == 1
    assert "no_effect" in codes(reply)


def test_says_when_the_shape_the_direction_or_the_count_is_doubtful(client):
    lorentzian = peak(X, 10, 40, 4, shape="lorentzian") + noise(0.05)
    assert "pseudo_voigt" in doubt(fit(client, X, lorentzian, model="peaks"))
    assert codes(fit(client, X, lorentzian, model=peaks(shape="lorentzian"))) == []
    assert '"down"' in doubt(fit(client, X, -Y, model=peaks(count=3), intervals="wald"))
    x = np.linspace(0, 100, 2000)
    forty = gaussians(x, *((5, 2 + 2.4 * k, 0.6) for k in range(40))) + noise(rows=2000)
    assert "stopped at 32" in doubt(fit(client, x, forty, model="peaks", intervals="wald"))


@pytest.mark.parametrize("loss", ["huber", "bisquare", "l1"])
def test_a_robust_loss_passes_over_spikes(client, loss):
    y = Y.copy()
    y[[40, 200, 201, 450]] += [30, 20, 25, -15]
    assert values(fit(client, X, y, model="peaks", loss=loss)) == pytest.approx(CENTRES, abs=0.1)


def test_counts_reach_the_least_deviance(client):
    y = np.random.default_rng(3).poisson(3 * PEAKS + 1).astype(float)
    reply = fit(client, X, y, model=peaks(background=0), loss="poisson")

    def deviance_residuals(params):
        mean = gaussians(X, *params[:-1].reshape(3, 3)) + params[-1]
        return np.sqrt(2 * (y * np.log(np.maximum(y, 1) / mean) - y + mean)) * np.sign(y - mean)

    best = least_squares(deviance_residuals, [30, 25, 4, 18, 50, 5, 9, 56, 4, 1])
    assert reply["objective"] == pytest.approx(2 * best.cost, rel=1e-7)


def test_a_start_or_a_window_picks_its_peak(client):
    assert values(fit(client, X, Y, model=peaks(count=1))) == pytest.approx([25], abs=0.1)
    for rule in ({"start": 49}, {"min": 40, "max": 70}):
        reply = fit(client, X, Y, model=peaks(count=1), parameters={"center1": rule})
        assert values(reply) == pytest.approx([51], abs=1)
    swapped = fit(client, X, Y, model="peaks", parameters=starts(center1=50, center3=24))
    assert values(swapped) == pytest.approx(CENTRES, abs=0.1)


def test_fixed_values_and_bounds_go_by_order_of_centre(client):
    rules = {"fwhm1": {"fixed": 4}, "center2": {"fixed": 50}, "height3": {"max": 2.5}}
    reply = fit(client, X, Y, model="peaks", parameters=rules)

    def residuals(free):
        table = [(free[0], free[1], 4), (free[2], 50, free[3]), (2.5, free[4], free[5])]
        return gaussians(X, *table) + free[6] + free[7] * X - Y

    best = least_squares(residuals, [10, 25, 6, 5, 56, 4, 2, 0])
    assert reply["statistics"]["rss"] == pytest.approx(2 * best.cost, rel=1e-7)
    assert reply["warnings"][0]["remedy"] == {"parameters": {"height3": {"max": None}}}


def test_a_rule_can_name_a_peak_that_the_data_do_not_show(client):
    rules = {"center4": {"fixed": 80}, "fwhm4": {"fixed": 4}}
    reply = fit(client, X, Y, model="peaks", parameters=rules)
    assert values(reply) == pytest.approx([*CENTRES, 80], abs=0.1)
    assert 0 <= reply["parameters"]["height4"]["value"] < 0.1
    assert not any("remedy" in warning for warning in reply["warnings"])


@pytest.mark.parametrize(("offset", "origin"), [(1e6, None), (1.7e9, 1.7e9)])
def test_x_far_from_zero(client, offset, origin):
    near, far = (fit(client, x, Y, model="peaks", include=["fitted"]) for x in (X, X + offset))
    assert (far.get("x_origin"), codes(far)) == (origin, [])
    assert np.subtract(values(far), offset) == pytest.approx(values(near), abs=1e-5)
    assert evaluate(far["equation"], x=X + offset) == pytest.approx(near["fitted"], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": peaks(count=33)}, "allows 32"),
        ({"model": peaks(count=0)}, "count"),
        ({"x": {"a": X, "b": X}}, "one column"),
        ({"x": 0 * X}, "Every x is the same"),
        ({"x": X[:4], "y": Y[:4]}, "only 4 usable rows"),
        ({"parameters": {"height1": {"max": -1}}}, 'sign of "direction"'),
        ({"parameters": {"fwhm1": {"fixed": 0}}}, "above 0"),
        ({"model": peaks(shape="pseudo_voigt"), "parameters": starts(eta1=2)}, "from 0 to 1"),
        ({"parameters": starts(centre1=2)}, '"center1"'),
        ({"penalty": "lasso"}, "no solver"),
    ],
)
def test_refusals(client, options, words):
    assert words in refusal(client, **{"x": X, "y": Y, "model": "peaks", **options})


def test_each_member_of_a_batch_has_its_own_count_and_compare_ranks_the_shapes(client):
    members = [{"y": Y}, {"y": gaussians(X, (5, 70, 6)) + noise()}]
    results = answer(client, "/v1/fit/batch", x=X, datasets=members, model="peaks")["results"]
    assert [own["fit"]["selection"]["count"] for own in results] == [3, 1]
    candidates = [{"model": peaks(shape=shape, count=3)} for shape in ("lorentzian", "gaussian")]
    ranking = answer(client, "/v1/compare", x=X, y=Y, candidates=candidates)["ranking"]
    assert [own["candidate"] for own in ranking] == [1, 0]


def test_spectra_can_share_their_centres(client):
    members = [
        {"y": share * PEAKS + 1 + noise(seed=seed)} for seed, share in enumerate((1, 0.5, 2))
    ]
    shared = ["center1", "center2", "center3"]
    reply = answer(
        client, "/v1/fit/batch", x=X, datasets=members, model=peaks(count=3), shared=shared
    )
    found = [reply["joint"]["parameters"][name]["value"] for name in shared]
    assert found == pytest.approx(CENTRES, abs=0.05)
    areas = [own["fit"]["derived"]["area1"]["value"] for own in reply["results"]]
    assert np.divide(areas, areas[0]) == pytest.approx([1, 0.5, 2], rel=0.02)


def test_a_stored_model_of_many_peaks_predicts_and_inverts(client):
    x = np.linspace(0, 100, 1500)
    table = [(5 + (k == 3), 4 + 4.8 * k, 1.2, 0.5) for k in range(20)]
    y = sum(peak(x, *own, shape="pseudo_voigt") for own in table) + noise(0.01, 1500)
    options = {"model": peaks(shape="pseudo_voigt"), "include": ["fitted_model", "fitted"]}
    reply = fit(client, {"Raman shift (1/cm)": x}, y, **options, intervals="wald")
    stored = reply["fitted_model"]
    assert answer(client, "/v1/predict", fitted_model=stored, x=x)["y"] == pytest.approx(
        reply["fitted"]
    )
    (solutions,) = answer(client, "/v1/predict", fitted_model=stored, y=[5.7])["x"]
    inside = [own for own in solutions if 0 <= own <= 100]
    assert inside == pytest.approx([18.4 - 0.17, 18.4 + 0.17], abs=0.05)


def test_an_upload_a_source_and_python_agree(tmp_path):
    x = np.linspace(0, 100, 20_000)
    y = gaussians(x, (10, 25, 4), (2, 60, 0.1)) + noise(rows=len(x))
    expected = fitd.fit(x, y, model="peaks")
    assert expected.selection.count == 2
    sources.write(tmp_path / "spectrum", {"x": x, "y": y}, [7_000])
    table = "x,y\n" + "".join(f"{a!r},{b!r}\n" for a, b in zip(x.tolist(), y.tolist(), strict=True))
    with in_process(data_root=tmp_path) as client:
        streamed = sources.from_source(client, "spectrum", options={"model": "peaks"})
        form = {"options": json.dumps({"model": "peaks"})}
        uploaded = client.post("/v1/fit/file", data=form, files={"file": table})
    for response in (streamed, uploaded):
        found = sources.answer(response)["coefficients"]
        assert found == pytest.approx(list(expected.coefficients), rel=1e-6)


def test_a_plot_has_each_peak_under_the_sum(client):
    picture = Picture(client, {"x": X.tolist(), "y": Y.tolist(), "model": "peaks"})
    assert "Peaks" in picture.texts
    assert picture.part("peak-4") is None
    # In a picture, y grows downwards.
    total, tops = picture.curve(), []
    for number in (1, 2, 3):
        line = picture.curve(f"peak-{number}")
        assert (line[:, 1] > np.interp(line[:, 0], *total.T) - 0.5).all()
        tops.append(line[line[:, 1].argmin(), 0])
    assert np.interp(tops, total[[0, -1], 0], [0, 100]) == pytest.approx(CENTRES, abs=0.3)
