"""`fitd serve`: a supervisor, and the workers that it keeps alive."""

import functools
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading

import uvicorn
from pydantic import ValidationError
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from fitd.http import logs, resources
from fitd.settings import Settings

#: Admission counts freed memory as gone. By default glibc keeps up to 64 MiB of it for each
#: thread, and Arrow's own allocator keeps more.
_ALLOCATORS = {
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


def serve(host: str = "127.0.0.1", port: int = 8000, workers: int | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C. By default there is a worker for each core."""
    try:
        settings = Settings()
    except ValidationError as error:
        sys.exit("\n".join(f"FITD_{e['loc'][0]}".upper() + f": {e['msg']}" for e in error.errors()))
    workers = workers or resources.default_workers(settings)
    longest = settings.max_source_seconds if settings.data_root else settings.max_seconds
    config = uvicorn.Config(
        functools.partial(_start_worker, settings, workers),
        factory=True,
        host=host,
        port=port,
        workers=workers,
        http="fitd.http.protocol:Protocol",
        ws="none",
        log_config=logs.CONFIG,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        # Longer than a proxy keeps its idle connections, so that it is the one to close them.
        timeout_keep_alive=75,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=int(longest + 2 * settings.max_wait_seconds + 30),
        # A worker that is only starved of the CPU should not be taken for dead.
        timeout_worker_healthcheck=60,
    )
    with tempfile.TemporaryDirectory(prefix="fitd-metrics-") as folder:
        os.environ.update({**_ALLOCATORS, **os.environ, "PROMETHEUS_MULTIPROC_DIR": folder})
        supervisor = _Supervisor(config, [config.bind_socket()])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # While the workers finish, new connections should be refused, not left waiting.
        for socket in self.sockets:
            socket.close()
        super().terminate_all()


def _start_worker(settings: Settings, workers: int) -> ASGIApp:
    # The supervisor never loads the numerical libraries.
    from fitd.http.app import create_app
    from fitd.runtime.threads import use_threads

    # Twice its share, since a neighbour is often idle, and waiting threads cost nothing.
    use_threads(min(resources.cores(), 2 * resources.worker_threads(workers)))
    app = create_app(settings, workers)
    threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    # The event loop waits this long for the GIL, each time that a busy thread holds it.
    sys.setswitchinterval(0.001)
    # Otherwise each full collection would walk all the libraries, with the GIL held.
    gc.freeze()
    gc.set_threshold(20_000)
    return app


def _stop_with_supervisor() -> None:
    """A supervisor that is killed must not leave its workers on the port."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        signal.raise_signal(signal.SIGTERM)
