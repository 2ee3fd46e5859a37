"""Start the service for a test or a benchmark: as a real process, or in this one."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from anyio.from_thread import start_blocking_portal

SOURCE = Path(__file__).parents[2] / "service"
#: A fit that runs until it is stopped.
ENDLESS = {
    "x": list(range(500)),
    "y": list(range(500)),
    "model": {"type": "formula", "formula": "a*sqrt(x)+b"},
    "parameters": {"a": {"start": 0}, "b": {"start": 0}},
    "method": {
        "type": "gradient_descent",
        "learning_rate": 1e-15,
        "tolerance": 0,
        "max_iterations": 10**8,
    },
}


class Server(str):
    """A running service's base URL, which also knows its `process` and its `log()`."""

    process: subprocess.Popen
    log_path: Path

    def log(self):
        return self.log_path.read_text()

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(env=None, workers=1, port=None):
    """Run `fitd serve` with these environment variables, and give its base URL."""
    port = port or free_port()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FITD_")}
    given = {name: str(value) for name, value in (env or {}).items()}
    command = [sys.executable, "-m", "fitd", "serve", f"--port={port}", f"--workers={workers}"]
    server = Server(f"http://127.0.0.1:{port}")
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        server.log_path = Path(log.name)
        server.process = subprocess.Popen(
            command, env={**inherited, "PYTHONPATH": str(SOURCE), **given}, stderr=log
        )
        try:
            _wait_until_ready(server, workers)
            yield server
        finally:
            server.process.terminate()
            try:
                server.process.wait(30)
            finally:
                server.process.kill()


def _wait_until_ready(server, workers):
    give_up = time.monotonic() + 120  # The first start compiles.
    while server.process.poll() is None and time.monotonic() < give_up:
        log = server.log()
        if log.count("Application startup complete") >= workers:
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{server}/health", trust_env=False)
        elif "Traceback" in log:
            break
        time.sleep(0.05)
    raise RuntimeError(f"The service did not start:\n{server.log()}")


@contextlib.contextmanager
def in_process(**settings):
    """An `httpx.Client` on the application in this process, with these settings."""
    from fitd.http.app import create_app
    from fitd.settings import Settings

    with client_of(create_app(Settings(access_log=False, **settings))) as client:
        yield client


@contextlib.contextmanager
def client_of(app):
    """An `httpx.Client` on any ASGI application."""
    transport = httpx.ASGITransport(app)

    async def send(request):
        response = await transport.handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    with start_blocking_portal() as portal:
        bridge = httpx.MockTransport(lambda request: portal.call(send, request))
        with httpx.Client(transport=bridge, base_url="http://fitd.test") as client:
            yield client
