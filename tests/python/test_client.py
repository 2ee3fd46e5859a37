"""What is the client's own: binary arrays, retries, the key and the timeout."""

import pickle
import socket
import time
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest

import fitd
from tests.support.fits import plane
from tests.support.serving import in_process

BUSY = {"status": 503, "code": "busy", "detail": "The service is busy."}


def through(client, sent, refusals=(), **options):
    """A `fitd.Client` that notes its requests in `sent`, and first meets these refusals."""
    refusals = list(refusals)

    def handle(request):
        sent.append(request)
        return refusals.pop(0) if refusals else client.send(request)

    return fitd.Client("http://fitd.test", transport=httpx.MockTransport(handle), **options)


def busy(retry_after):
    headers = {"Retry-After": retry_after, "Content-Type": "application/problem+json"}
    return httpx.Response(503, headers=headers, json=BUSY)


def large_requests():
    x, y, random = plane(0, rows=5000)
    y[[17, 4000]] += 500
    frame = pd.DataFrame(x, columns=["y", " a/~b ", "2"])
    frame["when"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(random.uniform(0, 1e6, 5000), "s")
    frame.loc[3, "when"] = pd.NaT
    yield {"x": frame, "y": y, "missing": "drop", "include": ["residuals"]}
    yield {"x": np.asfortranarray(x), "y": y, "sigma": 1 + x[:, 0] ** 2, "predict": {"x": x}}
    # A file would be asked whether this is a code for a missing value.
    yield {"x": x[:, 0], "y": np.where(y > 400, -9999, y), "loss": "huber"}


@pytest.mark.parametrize("request_", list(large_requests()))
def test_large_arrays_go_in_binary_with_the_same_result(client, request_):
    sent = []
    assert through(client, sent).fit(**request_) == fitd.fit(**request_)
    assert [request.url.path for request in sent] == ["/v1/fit/file"]
    assert np.ascontiguousarray(request_["y"]).tobytes() in sent[0].content


def test_a_large_batch_goes_in_binary_with_the_same_result(client):
    x, _, random = plane(0, rows=3000, columns=1)
    y, sent = random.normal(size=(3, 3000)), []
    y[1, 2500] = np.inf
    batch = through(client, sent).fit_batch(x[:, 0], y)
    assert batch == fitd.fit_batch(x[:, 0], y)
    assert batch.results[1].error.detail.startswith("y[2500] is infinite")
    assert sent[0].url.path == "/v1/fit/file"


def test_an_error_in_a_large_array_names_the_callers_row(remote):
    x, y, _ = plane(0, rows=5000)
    x[4321, 2] = np.nan
    with pytest.raises(fitd.FitError, match=r"^x\[4321\]\[2\] is missing") as raised:
        remote.fit(x, y)
    assert raised.value.pointer == "/x/4321/2"


def test_a_busy_service_is_asked_again_when_it_says(client, monkeypatch):
    sent, pauses = [], []
    clock = SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=pauses.append)
    monkeypatch.setattr("fitd.python.client.time", clock)
    refusals = [busy("3"), busy(formatdate(time.time() + 20, usegmt=True))]
    x, y, _ = plane(0, rows=3000)
    fit = through(client, sent, refusals).fit(x, y)
    assert fit == fitd.fit(x, y)
    assert len({len(request.content) for request in sent}) == 1
    assert pauses == [3, pytest.approx(20, abs=5)]


def test_a_wait_beyond_the_timeout_is_not_begun(client):
    sent = []
    with pytest.raises(fitd.FitError, match="busy") as raised:
        through(client, sent, [busy("30")], timeout=10).fit([1, 2, 3], [1, 2, 4])
    assert (raised.value.code, len(sent)) == ("busy", 1)


def test_a_proxys_error_is_httpxs(client):
    with pytest.raises(httpx.HTTPStatusError, match="502"):
        through(client, [], [httpx.Response(502, text="<html>")]).fit([1, 2, 3], [1, 2, 4])


def test_a_silent_service_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        client = fitd.Client(url, timeout=0.1, trust_env=False)
        with client, pytest.raises(httpx.TimeoutException):
            client.fit([1, 2, 3], [1, 2, 4])


def test_the_key_is_sent_and_goes_nowhere_else():
    with in_process(api_key="s3cret") as guarded:
        with pytest.raises(fitd.FitError) as raised:
            through(guarded, []).fit([1, 2, 3], [1, 2, 4])
        assert raised.value.code == "unauthorized"
        client = through(guarded, [], key="s3cret")
        fit = client.fit([1, 2, 3], [1, 2, 4])
    assert b"s3cret" not in pickle.dumps(fit) + repr(client).encode()


def test_a_result_outlives_its_client(server):
    with fitd.Client(server, trust_env=False) as client:
        fit = client.fit([1, 2, 3], [2, 4, 6])
    assert fit.predict([2.5]).y == pytest.approx([5])
    client.close()
