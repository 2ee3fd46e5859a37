"""Start a Dask scheduler and workers as processes, for a test or a benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from distributed import Client

from tests.support.serving import SOURCE


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]
    #: For watching it.
    client: Client


@contextlib.contextmanager
def dask_cluster(workers=2):
    """Each worker has one thread, and nothing restarts it."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        # The scheduler takes a free port itself, and writes its address here.
        file = f"{folder}/scheduler.json"

        def start(*arguments):
            local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *local, f"--scheduler-file={file}"],
                env=os.environ | {"PYTHONPATH": str(SOURCE), "TMPDIR": folder},
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port=0")
        started = [start("worker", "--nthreads=1", "--no-nanny") for _ in range(workers)]
        while not os.path.exists(file):
            assert scheduler.poll() is None, "The Dask scheduler did not start."
            time.sleep(0.05)
        client = stack.enter_context(Client(scheduler_file=file, timeout=60, set_as_default=False))
        if workers:
            client.wait_for_workers(workers, timeout=60)
        yield Cluster(client.scheduler.address, scheduler, started, client)
