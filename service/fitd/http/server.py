"""`fitd serve`: a supervisor, and the workers that it keeps alive."""

import functools
import gc
import logging
import os
import socket
import sys
from collections.abc import Sequence

import uvicorn
from pydantic import ValidationError
from starlette.types import ASGIApp

from fitd.http import logs, metrics, resources
from fitd.http.supervisor import supervise
from fitd.runtime.claims import LARGEST_IN_HEAP
from fitd.settings import Settings

#: Admission counts freed memory as gone. By default glibc keeps up to 64 MiB of it for each
#: thread, and Arrow's own allocator keeps more.
ALLOCATORS = {
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(LARGEST_IN_HEAP),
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
    listener = uvicorn.Config("", host=host, port=port, log_config=logs.CONFIG).bind_socket()
    os.environ.update({**ALLOCATORS, **os.environ})
    work = functools.partial(_work, settings, listener, metrics.shared_tables(workers))
    # While the workers finish, new connections should be refused, not left waiting.
    if status := supervise(work, workers, on_stop=listener.close):
        sys.exit(status)


def _work(
    settings: Settings, listener: socket.socket, tables: Sequence[metrics.SeriesTable], number: int
) -> None:
    """The life of one worker."""
    longest = settings.max_source_seconds if settings.data_root else settings.max_seconds
    config = uvicorn.Config(
        lambda: _load_app(settings, len(tables), metrics.Metrics(tables, number)),
        factory=True,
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
    )
    # Left alone, a library's warning would wait for a reader of standard error.
    logging.captureWarnings(True)
    uvicorn.Server(config).run([listener])


def _load_app(settings: Settings, workers: int, own_metrics: metrics.Metrics) -> ASGIApp:
    # The supervisor never loads the numerical libraries.
    from fitd.http.app import create_app
    from fitd.runtime.threads import use_threads

    # Twice its share, since a neighbour is often idle, and waiting threads cost nothing.
    use_threads(min(resources.cores(), 2 * resources.worker_threads(workers)))
    app = create_app(settings, workers, own_metrics)
    # The event loop waits this long for the GIL, each time that a busy thread holds it.
    sys.setswitchinterval(0.001)
    # Otherwise each full collection would walk all the libraries, with the GIL held.
    gc.freeze()
    gc.set_threshold(20_000)
    return app
