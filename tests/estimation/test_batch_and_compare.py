"""Many data sets with one model, and many models with one data set."""

import numpy as np
import pytest

from fitd.models.curves.named import NAMED_CURVES
from tests.support.fits import answer, errors, fit, formula, polynomial, post, refusal
from tests.support.truths import draw


@pytest.mark.parametrize(
    "options",
    [
        {"model": "four_pl", "include": ["fitted", "history"]},
        {"model": "four_pl", "loss": "huber"},
        {"model": "four_pl", "parameters": {"hill": {"min": 1}}},
        {"model": "exponential"},
        {"model": "sine"},
        {"model": formula("a+b/(1+(c/x)**d)")},
        {"model": polynomial(2), "loss": "l1"},
        {"model": "polynomial", "penalty": "ridge"},
    ],
)
def test_a_batch_gives_what_single_fits_give(client, options):
    random = np.random.default_rng(0)
    truths = [draw("four_pl", random, rows) for rows in (12, 30, 12, 12, 30, 19)]
    datasets = [{"x": truth.x, "y": truth.y} for truth in truths]
    datasets[2]["weights"] = random.random(12)
    results = answer(client, "/v1/fit/batch", datasets=datasets, **options)["results"]
    assert [result["id"] for result in results] == list(range(6))
    assert [result["fit"] for result in results] == [fit(client, **d, **options) for d in datasets]


def spoilt(random, x, y):
    """One data set, with one of the things that make a fit less than ordinary, or none."""
    noise, rows = np.ptp(y) * random.standard_normal(len(y)), len(y)
    gap = [None, *y[1:]]
    changes = [
        {},
        {},
        {"weights": random.uniform(0.1, 9, rows)},
        {"sigma": np.ptp(y) * random.uniform(0.5, 2, rows) * 10 ** random.uniform(-3, 1)},
        {"weights": np.arange(rows)},
        {"y": y + noise * 10 ** random.uniform(-2, 1)},
        {"y": y + np.ptp(y) * 10 ** random.uniform(0, 16)},
        {"y": y * 10 ** random.uniform(-160, 160)},
        {"y": np.ones(rows)},
        {"y": 3 * np.arange(rows), "x": np.arange(rows)},
        {"y": gap},
        {"x": x + np.ptp(x) * 10 ** random.uniform(-1, 12)},
        {"x": x * 10 ** random.uniform(-160, 160)},
        {"x": x - np.median(x)},
        {"x": np.ones(rows)},
        {"x": x[1:]},
        {"x": {"dose": x}},
        {"x": np.column_stack([x, x + np.ptp(x) * random.random(rows) ** 9])},
        {"x": np.sort(x)[: rows // 3].repeat(3), "y": y[np.argsort(x)][: rows // 3].repeat(3)},
    ]
    return {"x": x, "y": y, **changes[random.integers(len(changes))]}


@pytest.mark.parametrize(
    "options",
    [
        *({"model": name} for name in NAMED_CURVES if name not in ("five_pl", "damped_sine")),
        *({"model": {"type": "polynomial", "degree": degree}} for degree in (0, 1, 3, 9)),
        {"model": formula("a+b*x/(x+c)"), "parameters": {"c": {"start": 1}}, "confidence": 0.8},
    ],
    ids=str,
)
def test_members_that_stay_in_arrays_get_the_replies_of_single_fits(client, options):
    random, model = np.random.default_rng(2), options["model"]
    truths = [draw(model if isinstance(model, str) else "four_pl", random, 15) for _ in range(50)]
    datasets = [spoilt(random, truth.x, truth.y) for truth in truths]
    options = {**options, "missing": "drop"}
    results = answer(client, "/v1/fit/batch", datasets=datasets, **options)["results"]
    for data, result in zip(datasets, results, strict=True):
        alone = post(client, "/v1/fit", {**data, **options}).json()
        assert result.get("fit", result.get("error")) == alone


@pytest.mark.parametrize("model", ["power", "linear"])
def test_a_bad_member_affects_no_other(client, model):
    good = {"y": [1, 4.1, 9, 16]}
    bad = [
        {"y": [1, 2]},
        {"y": [1, True, 3, 4]},
        {"y": [1, None, 3, 4]},
        {"x": [], "y": []},
        {"z": 1},
        7,
    ]
    datasets = [good, *bad, {**good, "id": "last"}]
    results = answer(client, "/v1/fit/batch", x=[1, 2, 3, 4], model=model, datasets=datasets)[
        "results"
    ]
    assert [result["error"]["status"] for result in results[1:-1]] == [422] * len(bad)
    assert results[2]["error"]["errors"][0]["pointer"] == "/y/1"
    assert results[0]["fit"] == results[-1]["fit"] == fit(client, [1, 2, 3, 4], **good, model=model)


def test_a_fault_in_the_options_is_the_whole_batchs(client):
    datasets = [{"x": [1, 2, 3], "y": [1, 2, 4]}]
    for options in ({"loss": "l1", "method": "qr"}, {"model": formula("a*(x")}):
        assert post(client, "/v1/fit/batch", {"datasets": datasets, **options}).status_code == 422


@pytest.mark.parametrize("name", ["gaussian", "four_pl", "damped_sine", "michaelis_menten"])
def test_compare_finds_the_curve_that_made_the_data(client, name):
    truth = draw(name, np.random.default_rng(1), 80, noise=0.01)
    reply = answer(client, "/v1/compare", x=truth.x, y=truth.y)
    best = reply["ranking"][0]
    assert best["model"] == {"type": name}
    assert best["fit"] == fit(client, truth.x, truth.y, model=best["model"])
    size = len(truth.params) + 1
    assert best["aicc"] == pytest.approx(
        best["fit"]["statistics"]["aic"] + 2 * size * (size + 1) / (79 - size)
    )
    assert sum(ranked["weight"] for ranked in reply["ranking"]) == pytest.approx(1)
    assert len(reply["ranking"]) + len(reply["failed"]) == 16


def test_compare_prefers_the_simplest_exact_fit_and_lists_failures(client):
    x = np.linspace(-1, 2, 12)
    reply = answer(client, "/v1/compare", x=x, y=0.1 + 0.7 * x)
    assert reply["ranking"][0]["model"] == {"type": "linear"}
    assert {"type": "logarithmic"} in [failed["model"] for failed in reply["failed"]]
    assert "missing" in refusal(client, "/v1/compare", x=[1, 2, 3], y=[1, None, 3])


def test_a_member_far_from_zero_does_not_change_how_the_others_are_fitted(client):
    x, random = np.linspace(0, 5, 12), np.random.default_rng(0)
    options = {"model": "exponential", "parameters": {"a": {"fixed": 1}}}
    datasets = [
        {"x": x + shift, "y": np.exp(-9 * x) + random.random(12) / 1e3} for shift in (4, 2e9)
    ]
    results = answer(client, "/v1/fit/batch", datasets=datasets, **options)["results"]
    assert [result["fit"] for result in results] == [fit(client, **d, **options) for d in datasets]


@pytest.mark.parametrize("role", ["weights", "sigma"])
def test_members_that_are_weighed_together_keep_their_own_units_and_faults(client, role):
    random = np.random.default_rng(3)
    truth = draw("four_pl", random, 16, noise=0.02)
    sizes = np.geomspace(1e-6, 1e6, 7)[:, None] * truth.noise
    noise = [list(row) for row in sizes * random.uniform(1, 3, (7, 16))]
    noise[1][2], noise[2][5], noise[3][0] = 0.0, -1.0, None
    if role == "sigma":
        noise[4] = truth.noise
    datasets = [{"x": truth.x, "y": truth.y, role: own} for own in noise]
    options = {"model": "four_pl", "include": ["fitted_model"]}
    results = answer(client, "/v1/fit/batch", datasets=datasets, **options)["results"]
    faults = {2: "[5] is", 3: "[0] is missing"} | ({1: "[2] is not"} if role == "sigma" else {})
    for index, (result, data) in enumerate(zip(results, datasets, strict=True)):
        if index in faults:
            assert role + faults[index] in result["error"]["detail"]
        else:
            assert result["fit"] == fit(client, **data, **options)


def test_each_members_errors_leave_out_its_own_held_parameters(client):
    random, x = np.random.default_rng(1), np.linspace(0, 8, 21)
    ys = [5 * np.exp(-0.7 * x) + level + random.normal(0, 0.02, 21) for level in (1, -1, 2, -2)]
    rules = {"c": {"min": 0}, "a": {"fixed": 5}}
    datasets = [{"y": y} for y in ys]
    batch = answer(
        client, "/v1/fit/batch", x=x, datasets=datasets, model="exponential", parameters=rules
    )
    for result, free in zip(batch["results"], ([1, 2], [1], [1, 2], [1]), strict=True):
        reply = result["fit"]
        a, b, _ = reply["coefficients"]
        jacobian = np.column_stack([np.exp(b * x), a * x * np.exp(b * x), np.ones(21)])[:, free]
        variance = reply["statistics"]["rss"] / (21 - len(free))
        expected = np.sqrt(variance * np.diag(np.linalg.inv(jacobian.T @ jacobian)))
        found = {k: error for k, error in enumerate(errors(reply)) if error is not None}
        assert found == pytest.approx(dict(zip(free, expected, strict=True)), rel=1e-8)
