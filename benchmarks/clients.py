"""Call fitd and the stock service as their users do. Bodies are encoded off the clock."""

import contextlib
import os
import subprocess
import sys
import time

import httpx
import numpy as np
import orjson
import pyarrow as pa

from benchmarks.race import blas_environment
from benchmarks.stress_load import Request, send
from fitd.http.resources import default_workers
from fitd.runtime.errors import TooLargeError
from fitd.settings import Settings
from tests.support.serving import SOURCE, Server, free_port, serving

WORKERS = default_workers(Settings())


class RefusedError(Exception):
    """The answer was an error."""


def dumps(document):
    return orjson.dumps(document, np.ascontiguousarray, orjson.OPT_SERIALIZE_NUMPY)


def poster(server, path, body, content_type="application/json"):
    """A function that posts this body, and gives the reply's bytes."""

    def post():
        status, content, _ = send(server, Request(path, body, media_type=content_type))
        if status != 200:
            raise (TooLargeError if status == 413 else RefusedError)(content.decode())
        return content

    return post


def uploader(server, table, columns=None, **options):
    """A function that uploads this table as Arrow. `columns` are further fields of the form."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    fields = {"options": dumps(options).decode(), **(columns or {})}
    form = httpx.Request("POST", server, data=fields, files={"file": sink.getvalue().to_pybytes()})
    return poster(server, "/v1/fit/file", form.read(), form.headers["Content-Type"])


def output_of(*arguments, env=None):
    """What Python prints when it is run with these arguments."""
    env = {**(env or os.environ), "PYTHONPATH": str(SOURCE)}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True)
    if done.returncode:
        raise RefusedError(done.stderr.decode())
    return done.stdout


def fitd_service(**settings):
    return serving(settings, workers=WORKERS)


@contextlib.contextmanager
def stock_service(blas_threads):
    """On the uvicorn options and number of workers that `fitd serve` uses."""
    port = free_port()
    server = Server(f"http://127.0.0.1:{port}")
    options = (
        f"--port={port} --workers={WORKERS} --http=httptools --ws=none --no-access-log "
        "--no-server-header --no-proxy-headers --timeout-keep-alive=75 "
        "--timeout-worker-healthcheck=60"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "uvicorn", "benchmarks.stock:app", *options.split()],
        cwd=SOURCE.parent,
        env=blas_environment(blas_threads),
        stderr=subprocess.PIPE,
        text=True,
    ) as server.process:
        try:
            for _ in range(WORKERS):
                if not any("startup complete" in text for text in server.process.stderr):
                    raise RuntimeError("The stock service did not start.")
            time.sleep(0.1)  # A worker says so just before it listens.
            yield server
        finally:
            server.process.terminate()
