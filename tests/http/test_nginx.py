"""deploy/nginx.conf in a real nginx, before replicas that are lost, full or failing."""

import contextlib
import re
import shutil
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.support.nginx import SITE, nginx

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="It needs nginx.")


@contextlib.contextmanager
def replica(answer):
    """A stand-in that replies with the status `answer()`, or drops the connection for `None`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if status := answer():
                self.send_response_only(status)
                self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def lost_host():
    """A port whose backlog is full answers nothing, as a host that is gone does."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            yield f"http://127.0.0.1:{address[1]}"


def post(proxy):
    return httpx.post(f"{proxy}/v1/fit", timeout=20).status_code


def test_few_requests_wait_for_a_lost_host():
    with lost_host() as lost, replica(lambda: 200) as sound, nginx(lost, sound) as proxy:
        assert [post(proxy) for _ in range(20)] == [200] * 20
        assert 1 <= proxy.log().count("upstream timed out") <= 2


def test_replicas_that_were_both_full_are_asked_again_at_once():
    status = 503
    with replica(lambda: status) as one, replica(lambda: status) as two, nginx(one, two) as proxy:
        assert [post(proxy) for _ in range(6)] == [503] * 6
        status = 200
        assert post(proxy) == 200


@pytest.mark.parametrize(("seconds", "status", "begun"), [(0, 200, 2), (1, 503, 1)])
def test_only_a_job_that_failed_at_once_is_sent_again(seconds, status, begun):
    jobs = []

    def fail_the_first():
        jobs.append(True)
        return 200 if len(jobs) > 1 else time.sleep(seconds)

    sooner = re.sub(r"(proxy_next_upstream_timeout) \w+", r"\1 700ms", SITE)
    with (
        replica(fail_the_first) as one,
        replica(fail_the_first) as two,
        nginx(one, two, sooner) as proxy,
    ):
        assert (post(proxy), len(jobs)) == (status, begun)


def test_the_signal_and_the_time_that_compose_gives_nginx_let_replies_through():
    compose = (Path(__file__).parents[2] / "deploy/compose.yaml").read_text()
    service = compose.partition("\n  nginx:\n")[2].partition("\n\n")[0]
    assert "stop_grace_period: *drain" in service
    stop = signal.Signals[re.search(r"stop_signal: (\w+)", service)[1]]

    def stop_nginx_then_answer():
        proxy.process.send_signal(stop)
        time.sleep(0.3)
        return 200

    with replica(stop_nginx_then_answer) as one, nginx(one, one) as proxy:
        assert post(proxy) == 200
        assert proxy.process.wait(20) == 0
