"""The application inside another, and how it runs work whose cost it guessed wrongly."""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fastapi import FastAPI

from fitd.estimation.cost import Cost
from fitd.http import resources, routes, work
from fitd.http.app import create_app
from fitd.settings import Settings
from tests.support.serving import ENDLESS, client_of, in_process

LINE = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 7, 8, 11]}


@pytest.fixture(scope="module")
def mounted():
    outer = FastAPI()
    outer.mount("/tools/fitd", create_app(Settings(access_log=False, api_key="sesame")))

    @outer.get("/v1/theirs")
    def theirs():
        return "theirs"

    @outer.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    with client_of(outer) as client:
        yield client


def test_a_mounted_application_fits_behind_its_own_key(mounted, client):
    key = {"authorization": "Bearer sesame"}
    on_a_thread = {**LINE, "method": "gradient_descent"}
    for body in (LINE, on_a_thread, {"x": []}):
        reply = mounted.post("/tools/fitd/v1/fit", json=body, headers=key).json()
        assert reply == client.post("/v1/fit", json=body).json()
    upload = {"file": b"x,y\n1,3\n2,5\n3,7\n"}
    reply = mounted.post("/tools/fitd/v1/fit/file", files=upload, headers=key).json()
    assert reply["coefficients"] == pytest.approx([1, 2])
    assert mounted.post("/tools/fitd/v1/fit", json=LINE).status_code == 401
    assert mounted.get("/v1/theirs").json() == "theirs"
    assert 'endpoint="/v1/fit",status="200"} 2.0' in mounted.get("/tools/fitd/metrics").text


@pytest.mark.parametrize(
    "path", ["", "static/main.js", "docs", "swagger/swagger-ui.css", "openapi.json", "health"]
)
def test_a_mounted_application_serves_its_page_and_docs(mounted, client, path):
    response = mounted.get(f"/tools/fitd/{path}")
    assert (response.status_code, response.content) == (200, client.get(path).content)


def test_a_crash_is_a_problem_document_with_an_id(monkeypatch, client):
    monkeypatch.setattr(routes, "fit_cost", None)
    response = client.post("/v1/fit", json=LINE, headers={"x-request-id": "crash"})
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert response.headers["x-request-id"] == "crash"


def test_the_histogram_counts_each_request_once():
    with in_process() as client:
        for body in (LINE, LINE, {}):
            client.post("/v1/fit", json=body)
        lines = client.get("/metrics").text.splitlines()
    counts = [float(line.split()[-1]) for line in lines if "_bucket{" in line]
    assert len(counts) == 12 and counts == sorted(counts) and counts[-1] == 3
    assert 'fitd_request_duration_seconds_count{endpoint="/v1/fit"} 3.0' in lines


@pytest.mark.parametrize("seconds", [0.02, 1.5])
def test_work_wrongly_thought_cheap_blocks_nobody_and_gets_its_full_time(monkeypatch, seconds):
    monkeypatch.setattr(routes, "fit_cost", lambda *_: Cost(0.0, 0.0))
    with in_process(max_seconds=seconds) as client, ThreadPoolExecutor() as pool:
        start, answered = time.monotonic(), 0
        slow = pool.submit(client.post, "/v1/fit", json=ENDLESS)
        while not slow.done():
            answered += client.get("/health").is_success
            time.sleep(0.05)
        assert time.monotonic() - start >= seconds
    assert "time_limit" in slow.result().text
    assert answered > 3 or seconds < 1


def test_work_wrongly_thought_quick_leaves_the_quick_lane(monkeypatch):
    monkeypatch.setattr(routes, "fit_cost", lambda *_: Cost(0.01, 0.0))
    monkeypatch.setattr(resources, "cores", lambda: 1)
    monkeypatch.setattr(work, "_QUICK_TRIAL_SECONDS", 0.2)
    with in_process(max_seconds=2) as client, ThreadPoolExecutor() as pool:
        start = time.monotonic()
        slow = [pool.submit(client.post, "/v1/fit", json=ENDLESS) for _ in range(2)]
        time.sleep(0.1)  # They now hold both of the lane's threads.
        assert client.post("/v1/fit", json=LINE).json()["converged"]
        assert not any(future.done() for future in slow)
        assert [future.result().json()["stop_reason"] for future in slow] == ["time_limit"] * 2
        assert time.monotonic() - start >= 2


@pytest.mark.parametrize(
    ("change", "pointer"),
    [
        ({"options": {"model": {"type": "formula", "formula": "a*("}}}, "/options/model/formula"),
        ({"options": {"parameters": {"nobody": {"min": 0}}}}, "/options/parameters/nobody"),
        ({"options": {"loss": "l1", "method": "qr"}}, "/options/method"),
        ({"options": {"include": ["residuals"]}}, "/options/include"),
        ({"options": {"parameters": {"nobody": {"min": 0}}}, "group_by": "g"}, "/options/param"),
        ({"y": "nothing"}, "/y"),
    ],
)
def test_a_sources_errors_point_into_its_own_request(tmp_path, change, pointer):
    pq.write_table(pa.table({**LINE, "g": ["a"] * 5}), tmp_path / "line.parquet")
    with in_process(data_root=tmp_path) as client:
        reply = client.post("/v1/fit/source", json={"source": "line.parquet", **change}).json()
    problem = reply["results"][0]["error"] if "results" in reply else reply
    assert problem["errors"][0]["pointer"].startswith(pointer)


@pytest.mark.parametrize("path", ["/v1/fit", "/v1/compare"])
def test_a_table_is_refused_where_there_is_none(client, path):
    body = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 7]}
    refused = client.post(path, params={"format": "csv"}, json=body)
    assert refused.status_code == 422
    assert "/v1/fit/batch" in refused.json()["detail"]
    assert client.post(path, params={"format": "json"}, json=body).status_code == 200
