"""Limits on size, time and load."""

import gzip
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import orjson
import pytest

from fitd.http import resources
from fitd.http.replies import encode
from fitd.inference.statistics import statistics_of
from fitd.settings import Settings
from tests.support.serving import ENDLESS, in_process

LINE = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 7, 8, 11]}


def polynomial(degree):
    return {**LINE, "model": {"type": "polynomial", "degree": degree}}


def formula(text):
    return {**LINE, "model": {"type": "formula", "formula": text}}


def batch(size):
    return {"x": LINE["x"], "datasets": [{"y": LINE["y"]}] * size}


@pytest.mark.parametrize(
    ("setting", "limit", "within", "past"),
    [
        ("max_body_bytes", 60, LINE, {**LINE, "confidence": 0.12345678901234567}),
        ("max_values", 10, polynomial(1), {"x": [1] * 6, "y": [1] * 5}),
        ("max_values", 10, LINE, {**LINE, "unknown": [1]}),
        ("max_terms", 3, polynomial(2), polynomial(3)),
        ("max_cells", 15, polynomial(2), polynomial(3)),
        ("max_degree", 2, polynomial(2), polynomial(3)),
        ("max_formula_length", 5, formula("a*x+b"), formula("a*x+bb")),
        ("max_datasets", 2, batch(2), batch(3)),
        ("max_memory", "64MiB", LINE, {"x": [1] * 10**6, "y": [1] * 10**6}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_is_a_setting_that_its_refusal_names(setting, limit, within, past):
    path = "/v1/fit/batch" if "datasets" in within else "/v1/fit"
    with in_process(**{setting: limit}) as client:
        assert client.post(path, json=within).status_code == 200
        response = client.post(path, json=past)
    assert response.status_code in (413, 422)
    assert f"FITD_{setting.upper()}" in response.json()["detail"]


def test_a_gzip_bomb_is_refused():
    with in_process(max_body_bytes="1MiB") as client:
        response = client.post("/v1/fit", content=gzip.compress(b" " * 2**24))
    assert response.status_code == 413


def test_an_unknown_compression_is_refused(client):
    assert client.post("/v1/fit", json=LINE, headers={"content-encoding": "br"}).status_code == 415


def test_millions_of_empty_lists_are_refused_before_they_are_built(client):
    response = client.post("/v1/fit", content=b'{"a":[%b[]]}' % (b"[]," * 5_000_000))
    assert response.status_code == 413


def test_an_error_does_not_grow_with_the_input(client):
    for body in [
        {"x": [1] * 10**6, "y": [None] * 10**6},
        {**LINE, "include": [1] * 10**5},
        {**LINE, "k" * 10**6: 1},
        {**LINE, "model": "m" * 10**6},
    ]:
        response = client.post("/v1/fit", json=body)
        assert response.status_code == 422
        assert len(response.content) < 4096


def test_a_matrix_that_would_overflow_gets_an_answer(client):
    body = {**polynomial(2), "x": [1e200, 2e200, 3e200, 4e200, 5e200], "method": "svd"}
    assert client.post("/v1/fit", json=body).status_code in (200, 422)


def test_the_time_limit_gives_the_best_answer_so_far():
    with in_process(max_seconds=0.2) as client:
        reply = client.post("/v1/fit", json=ENDLESS).json()
    assert (reply["stop_reason"], reply["converged"]) == ("time_limit", False)
    assert reply["iterations"] > 0


@pytest.mark.parametrize(
    ("full", "setting"),
    [({"max_queue": 0}, "FITD_MAX_QUEUE"), ({"max_wait_seconds": 0.05}, "FITD_MAX_WAIT_SECONDS")],
)
def test_a_full_service_says_so_and_still_answers_small_fits(monkeypatch, full, setting):
    monkeypatch.setattr(resources, "cores", lambda: 1)
    with in_process(max_seconds=1, **full) as client, ThreadPoolExecutor() as pool:
        slow = [pool.submit(client.post, "/v1/fit", json=ENDLESS) for _ in range(3)]
        refused = next(as_completed(slow)).result()
        assert client.post("/v1/fit", json=LINE).status_code == 200
        assert sum(future.done() for future in slow) == 1
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert setting in refused.json()["detail"]
    assert sorted(future.result().status_code for future in slow) == [200, 200, 503]


def test_memory_is_given_back_after_each_request():
    rows = list(range(20_000))
    with in_process(max_memory="128MiB") as client:
        for _ in range(30):
            assert client.post("/v1/fit", json={"x": rows, "y": rows}).status_code == 200
            assert client.post("/v1/fit", json={"x": rows, "y": [*rows, 1]}).status_code == 422


def test_an_automatic_degree_claims_only_the_degrees_that_it_tries():
    random = np.random.default_rng(0)
    x = random.standard_normal((30, 5))
    datasets = [{"y": (x.sum(axis=1) + random.standard_normal(30)).tolist()} for _ in range(4)]
    request = {"x": x.tolist(), "datasets": datasets, "model": "polynomial"}
    with in_process(max_memory="128MiB") as client:
        results = client.post("/v1/fit/batch", json=request).json()["results"]
    assert [result["fit"]["selection"]["degree"] for result in results] == [1] * 4


def test_solutions_are_claimed_once_they_are_counted():
    x = np.linspace(0, 950 * 2 * np.pi, 8000)
    wave = {"x": x.tolist(), "y": np.sin(x).tolist(), "model": "sine", "include": ["fitted_model"]}
    with in_process(max_memory="256MiB") as client:
        stored = client.post("/v1/fit", json=wave).json()["fitted_model"]
        few, many = (
            client.post("/v1/predict", json={"fitted_model": stored, "y": [0.5] * count})
            for count in (2, 1000)
        )
    assert [len(solutions) for solutions in few.json()["x"]] == [1900, 1900]
    assert many.status_code == 413
    assert "FITD_MAX_MEMORY" in many.json()["detail"]


def wide_joint_fit(length):
    random = np.random.default_rng(0)
    datasets = [{"id": str(k) * length, "y": random.random(30).tolist()} for k in range(4)]
    return {"x": random.random((30, 20)).tolist(), "datasets": datasets, "shared": ["x1"]}


def long_terms(length):
    x = np.linspace(-1, 1, 12)
    request = {"x": {"t" * length: x.tolist()}, "datasets": [{"y": np.exp(x).tolist()}] * 2_000}
    return request | {"model": {"type": "polynomial", "degree": 8}}


@pytest.mark.parametrize(("make", "length"), [(wide_joint_fit, 500_000), (long_terms, 1_000)])
def test_ids_and_names_are_claimed_as_often_as_a_reply_repeats_them(make, length):
    with in_process(max_memory="512MiB") as client:
        short, long = (client.post("/v1/fit/batch", json=make(n)) for n in (10, length))
    assert (short.status_code, long.status_code) == (200, 413)
    assert "FITD_MAX_MEMORY" in long.json()["detail"]


def test_a_member_that_breaks_fails_alone(monkeypatch, caplog):
    def breaks_on_falling_lines(lot):
        assert (lot.values[:, 1] > 0).all()
        return statistics_of(lot)

    monkeypatch.setattr("fitd.inference.summary.statistics_of", breaks_on_falling_lines)
    datasets = [{"y": [0, slope, 2.1 * slope]} for slope in (1, 2, -1, 3, 4)]
    with in_process() as client:
        reply = client.post("/v1/fit/batch", json={"x": [0, 1, 2], "datasets": datasets}).json()
    assert ["fit" in result for result in reply["results"]] == [True, True, False, True, True]
    assert reply["results"][2]["error"]["code"] == "internal_error"
    assert "AssertionError" in caplog.text


def test_a_large_reply_is_the_same_in_pieces():
    table = np.arange(200_000.0).reshape(-1, 2)
    fits = [{"fit": {"fitted": table[:size, 0], "n": np.float64(size)}} for size in [70_000, 1] * 2]
    reply = {"a": table.T, "b": table, "c": [], "d": {}, "e": [True, None] * 999, "f": fits}
    pieces = encode(reply, small=False).pieces
    assert len(pieces) > 1
    assert b"".join(pieces) == orjson.dumps(reply, lambda array: array.tolist())


def test_a_reply_of_many_small_values_is_encoded_in_little_memory():
    reply = {f"k{index}": 0.5 for index in range(5000)}
    tracemalloc.start()
    try:
        encode(reply, small=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 500 * len(reply)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "1073741824"}),
        (
            "0::/system.slice/fitd.service",
            {
                "system.slice/cpu.max": "100000 100000",
                "system.slice/memory.max": "2147483648",
                "system.slice/fitd.service/cpu.max": "max 100000",
                "system.slice/fitd.service/memory.max": "1073741824",
            },
        ),
        *(
            (
                "5:cpu,cpuacct:/slurm/job_7\n4:memory:/slurm/job_7/step_0\n1:name=systemd:/",
                {
                    f"cpu/{group}cpu.cfs_quota_us": "100000",
                    f"cpu/{group}cpu.cfs_period_us": "100000",
                    f"memory/{group}memory.limit_in_bytes": "1073741824",
                },
            )
            # A container sees its own group at the top, but is told its path on the host.
            for group in ("slurm/job_7/", "")
        ),
    ],
    ids=["container", "systemd", "slurm-v1", "container-v1"],
)
def test_the_tightest_limits_of_the_control_groups_hold(monkeypatch, tmp_path, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    assert (resources.cores(), resources.memory(Settings())) == (1, 2**30)


def test_an_empty_setting_is_an_unset_one(monkeypatch):
    monkeypatch.setenv("FITD_DATA_ROOT", "")
    assert Settings().data_root is None


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"`FITD_{name.upper()}`" not in page] == []
