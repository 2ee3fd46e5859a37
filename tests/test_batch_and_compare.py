"""Many data sets with one model, and many models with one data set."""

import numpy as np
import pytest

from benchmarks.studies.truths import draw
from tests.fits import answer, fit, formula, polynomial, post, refusal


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
