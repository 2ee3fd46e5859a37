"""Requests with known answers, and the means to send them and watch a server. Linux only."""

import http.client
import io
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

MIB = 2**20
DOSES = np.geomspace(0.01, 100, 24)


class Request(NamedTuple):
    path: str
    body: bytes | None = None
    #: Whether the body of a 200 is right.
    is_right: Callable[[bytes], bool] = bool
    media_type: str = "application/json"


def send(server, request, connection=None):
    """The status, the reply and the seconds taken. A broken connection is status 0."""
    own = connection or connect(server)
    start = time.perf_counter()
    try:
        method = "GET" if request.body is None else "POST"
        own.request(method, request.path, request.body, {"content-type": request.media_type})
        response = own.getresponse()
        return response.status, response.read(), time.perf_counter() - start
    except (OSError, http.client.HTTPException) as error:
        own.close()
        return 0, repr(error).encode(), time.perf_counter() - start
    finally:
        if not connection:
            own.close()


def connect(server):
    return http.client.HTTPConnection(server.removeprefix("http://"), timeout=120)


def repeat_for(seconds, *actions):
    """Run each action over and over, on a thread of its own."""
    end = time.monotonic() + seconds

    def repeat(action):
        while time.monotonic() < end:
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        list(pool.map(repeat, actions))


def memory(server, field="VmRSS"):
    """MiB in all of a server's processes: now, or with `VmHWM` the sum of their peaks."""
    supervisor = psutil.Process(server.process.pid)
    texts = [
        Path(f"/proc/{p.pid}/status").read_text() for p in [supervisor, *supervisor.children()]
    ]
    return sum(int(re.search(rf"{field}:\s+(\d+)", text)[1]) for text in texts) / 1024


def cpu_seconds(server):
    return sum(sum(worker.cpu_times()[:2]) for worker in server.workers())


def _dumps(document):
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _near(truth, tolerance):
    def is_right(reply):
        # Only the start is read, so that checking a large reply does not slow the clients.
        found = re.search(rb'"coefficients":(\[.*?\])', reply)
        return bool(found) and np.allclose(orjson.loads(found[1]), truth, tolerance, tolerance)

    return is_right


def plane_data(rows, columns):
    random = np.random.default_rng(rows)
    x, truth = random.normal(size=(rows, columns)), random.uniform(1, 2, columns + 1)
    return x, truth[0] + x @ truth[1:] + random.normal(0, 1e-4, rows), _near(truth, 1e-3)


def plane(rows, columns=10, path="/v1/fit", **options):
    x, y, is_right = plane_data(rows, columns)
    body = _dumps({"x": x if columns > 1 else x[:, 0].copy(), "y": y, **options})
    return Request(path, body, is_right if path == "/v1/fit" else bool)


def dated(rows):
    dates = (np.datetime64("2020-01-01T00:00:00") + np.arange(rows)).astype(str).tolist()
    body = _dumps({"x": dates, "y": np.arange(rows) + 1577836801.0})
    return Request("/v1/fit", body, _near([1, 1], 1e-3))


def _responses(count):
    noise = np.random.default_rng(count).normal(0, 1e-3, (count, len(DOSES)))
    return 5 + 95 / (1 + (2 / DOSES) ** 1.2) + noise


def curve():
    body = _dumps({"x": DOSES, "y": _responses(1)[0], "model": "four_pl"})
    return Request("/v1/fit", body, _near([5, 100, 2, 1.2], 1e-2))


def batch(count):
    datasets = [{"y": y} for y in _responses(count)]
    body = _dumps({"x": DOSES, "datasets": datasets, "model": "four_pl"})
    return Request("/v1/fit/batch", body, curve().is_right)


def upload(rows):
    x, y, is_right = plane_data(rows, 10)
    text = io.BytesIO()
    pyarrow.csv.write_csv(pa.table([*x.T, y], names=list("abcdefghijy")), text)
    head = b'--cut\r\ncontent-disposition: form-data; name="file"; filename="plane.csv"\r\n\r\n'
    body = head + text.getvalue() + b"\r\n--cut--\r\n"
    return Request("/v1/fit/file", body, is_right, "multipart/form-data; boundary=cut")


def source(folder, rows):
    x, y, is_right = plane_data(rows, 2)
    table = pa.table([*x.T, y], names=list("aby"))
    pyarrow.parquet.write_table(table, Path(folder, "plane.parquet"))
    return Request("/v1/fit/source", _dumps({"source": "plane.parquet"}), is_right)


def predict(server, key, values):
    fitting = _dumps({**orjson.loads(curve().body), "include": ["fitted_model"]})
    model = orjson.loads(send(server, Request("/v1/fit", fitting))[1])["fitted_model"]
    return Request("/v1/predict", _dumps({"fitted_model": model, key: np.linspace(6, 99, values)}))
