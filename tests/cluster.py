"""Start a Dask scheduler and workers as processes, for a test or a benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple

from distributed import Client

from tests.serving import SOURCE, free_port


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]
    #: For watching it.
    client: Client


@contextlib.contextmanager
def dask_cluster(workers=2):
    """Each worker has one thread, and nothing restarts it."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def start(*arguments):
            local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *local],
                env=os.environ | {"PYTHONPATH": str(SOURCE), "TMPDIR": folder},
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", f"--port={port}")
        started = [start("worker", address, "--nthreads=1", "--no-nanny") for _ in range(workers)]
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        if workers:
            client.wait_for_workers(workers, timeout=60)
        yield Cluster(address, scheduler, started, client)
