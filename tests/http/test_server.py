"""`fitd serve` as real processes, with clients that misbehave and workers that die."""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.serving import ENDLESS, SOURCE, free_port, serving

LINE = {"x": [1, 2, 3], "y": [2, 4, 7]}


@pytest.fixture(scope="module")
def strict():
    with serving({"FITD_MAX_BODY_BYTES": "1MiB", "FITD_MAX_STALL_SECONDS": 0.5}) as server:
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server).port), timeout=20)


def begin(server, body, length=None, name="test"):
    connection = connect(server)
    head = f"POST /v1/fit HTTP/1.1\r\nx-request-id: {name}\r\ncontent-length: {length or len(body)}"
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


def eventually(find):
    for _ in range(400):
        if found := find():
            return found
        time.sleep(0.05)
    pytest.fail("It never happened.")


def logged(server, request_id):
    def find():
        entries = (json.loads(line) for line in server.log().splitlines() if request_id in line)
        return next(entries, None)

    return eventually(find)


def is_solving(server):
    return sum(worker.cpu_percent(0.1) for worker in server.workers()) > 15


def test_it_listens_on_loopback_by_default(server):
    addresses = {item.laddr.ip for item in psutil.Process(server.process.pid).net_connections()}
    assert addresses == {"127.0.0.1"}


def test_a_chunked_body_is_counted(strict):
    response = httpx.post(f"{strict}/v1/fit", content=iter([b" " * 2**16] * 64))
    assert response.status_code == 413


def test_a_body_that_promises_too_much_is_refused_before_it_is_sent(strict):
    with begin(strict, "", length=10**12) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_client_that_sends_before_it_reads_still_gets_its_refusal(strict):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(f"{strict}/v1/fit", b" " * 2**25)
    assert refusal.value.status == 413


@pytest.mark.parametrize("drip", [0, 40])
def test_a_stalled_or_dripping_body_times_out(strict, drip):
    with begin(strict, "{", length=1000, name=f"drip-{drip}") as connection:
        for _ in range(drip):
            if select.select([connection], [], [], 0.1)[0]:
                break
            connection.sendall(b" ")
        else:
            assert drip == 0
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_endless_headers_are_cut_off(strict):
    with connect(strict) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\nname: " + b"a" * 2**25)


@pytest.mark.parametrize("pause", [0, 0.05])
@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http2_is_declined_and_keeps_its_body(strict, pause, chunked):
    body = json.dumps(LINE)
    framing = "transfer-encoding: chunked" if chunked else f"content-length: {len(body)}"
    body = f"{len(body):x}\r\n{body}\r\n0\r\n\r\n" if chunked else body
    with connect(strict) as connection:
        for options in ("Upgrade, HTTP2-Settings", "Upgrade, close"):
            head = f"POST /v1/fit HTTP/1.1\r\nConnection: {options}\r\nUpgrade: h2c\r\n{framing}"
            pieces = [f"{head}\r\n\r\n", body]
            for piece in pieces if pause else ["".join(pieces)]:
                connection.sendall(piece.encode())
                time.sleep(pause)
        replies = connection.makefile("rb").read()
    assert replies.count(b"HTTP/1.1 200") == replies.count(b'"converged":true') == 2


@pytest.mark.parametrize("line", ["CONNECT / HTTP/1.1", "POST /v1/fit SMTP"])
def test_what_is_not_a_request_gets_a_400(strict, line):
    with connect(strict) as connection:
        connection.sendall(f"{line}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_a_foreign_host_is_refused(strict):
    assert httpx.get(f"{strict}/v1/models", headers={"host": "theirs.test"}).status_code == 403


def test_a_disconnect_stops_the_work(strict):
    with begin(strict, json.dumps(ENDLESS), name="leaving"):
        eventually(lambda: is_solving(strict))
        assert httpx.get(f"{strict}/health").status_code == 200
    assert logged(strict, "leaving")["status"] == 499
    assert not is_solving(strict)


def test_logs_have_the_request_id_and_none_of_the_data(strict):
    body = {"x": {"secret": [1, 2, "secret"]}, "y": [1, 2, 3]}
    httpx.get(f"{strict}/secret?secret", headers={"x-request-id": 'secret"'})
    response = httpx.post(f"{strict}/v1/fit?secret", json=body)
    entry = logged(strict, response.headers["x-request-id"])
    assert (entry["endpoint"], entry["status"]) == ("/v1/fit", 422)
    assert "secret" not in strict.log() + httpx.get(f"{strict}/metrics").text


def test_dead_workers_are_replaced_and_metrics_count_them_all(tmp_path):
    with serving({"TMPDIR": tmp_path}, workers=2) as server:
        for _ in range(5):
            httpx.post(f"{server}/v1/fit", json=LINE)
        httpx.get(f"{server}/health")
        # Nothing that a full or a cleaned disk could harm.
        assert list(tmp_path.iterdir()) == []
        tmp_path.rmdir()
        dead = server.workers()
        for worker in dead:
            worker.suspend()
        time.sleep(0.7)  # They die while the supervisor is waiting to hear from them.
        for worker in dead:
            worker.kill()
        psutil.wait_procs(dead, timeout=5)
        for _ in range(3):
            assert httpx.post(f"{server}/v1/fit", json=LINE, timeout=40).status_code == 200
        counted = 'fitd_requests_total{endpoint="/v1/fit",status="200"} 8.0'
        eventually(lambda: counted in httpx.get(f"{server}/metrics").text)
        assert len(server.workers()) == 2


def test_sigterm_finishes_requests_in_flight_and_waits_for_no_stalled_one():
    settings = {"FITD_MAX_SECONDS": 2, "FITD_MAX_STALL_SECONDS": 2}
    with serving(settings) as server, ThreadPoolExecutor() as pool, begin(server, "{", length=9):
        slow = pool.submit(httpx.post, f"{server}/v1/fit", json=ENDLESS, timeout=20)
        eventually(lambda: is_solving(server))
        server.process.terminate()
        assert slow.result().json()["stop_reason"] == "time_limit"
        assert server.process.wait(20) == 0


def test_workers_do_not_outlive_a_killed_supervisor():
    with serving() as server:
        server.process.kill()
        eventually(lambda: "Finished server process" in server.log())


def test_a_log_that_nobody_reads_holds_up_nothing():
    url = f"http://127.0.0.1:{(port := free_port())}"
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)

    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    command = [sys.executable, "-m", "fitd", "serve", f"--port={port}", "--workers=1"]
    process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(SOURCE)}, stderr=writer)
    try:
        eventually(is_up)
        assert httpx.post(f"{url}/v1/fit", json=LINE).status_code == 200
        process.terminate()
        assert process.wait(20) == 0
    finally:
        process.kill()
        os.close(reader)
        os.close(writer)


def test_a_bad_setting_is_named():
    with pytest.raises(RuntimeError, match="FITD_MAX_SECONDS"), serving({"FITD_MAX_SECONDS": "x"}):
        pass
