"""Requests with known answers, and the means to send them and watch a server. Linux only."""

import http.client
import io
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
        values = orjson.loads(found[1]) if found else []
        return len(values) == len(truth) and np.allclose(values, truth, tolerance, tolerance)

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


def _responses(count, doses=DOSES):
    noise = np.random.default_rng(count).normal(0, 1e-3, (count, len(doses)))
    return 5 + 95 / (1 + (2 / doses) ** 1.2) + noise


def curve(points=24, **options):
    doses = np.geomspace(DOSES[0], DOSES[-1], points)
    body = _dumps({"x": doses, "y": _responses(1, doses)[0], "model": "four_pl", **options})
    return Request("/v1/fit", body, _near([5, 100, 2, 1.2], 1e-2))


def batch(count, **options):
    datasets = [{"y": y} for y in _responses(count)]
    body = _dumps({"x": DOSES, "datasets": datasets, "model": "four_pl", **options})
    return Request("/v1/fit/batch", body, curve().is_right)


def poisson(rows):
    x = np.linspace(0, 10, rows)
    counts = np.random.default_rng(rows).poisson(1e7 * np.exp(-0.5 * x) + 1e6)
    body = _dumps({"x": x, "y": counts, "model": "exponential", "loss": "poisson"})
    return Request("/v1/fit", body, _near([1e7, -0.5, 1e6], 1e-2))


def binomial(rows):
    x, trials = np.linspace(0, 1, rows), 10**6
    successes = np.random.default_rng(rows).binomial(trials, 0.2 + 0.5 * x)
    body = _dumps({"x": x, "y": successes, "loss": "binomial", "trials": trials})
    return Request("/v1/fit", body, _near([0.2, 0.5], 1e-2))


def peaks(rows):
    x, truth = np.linspace(0, 100, rows), [5, 30, 6, 3, 60, 10, 1, 0.01]
    y = np.random.default_rng(rows).normal(truth[-2] + truth[-1] * x, 1e-3)
    for height, centre, width in (truth[:3], truth[3:6]):
        y += height * 0.5 ** ((2 * (x - centre) / width) ** 2)
    return Request("/v1/fit", _dumps({"x": x, "y": y, "model": "peaks"}), _near(truth, 1e-2))


def spline(rows):
    def is_right(reply):
        return np.allclose(orjson.loads(reply)["predictions"]["y"], np.sin([2, 5]), atol=0.02)

    x = np.linspace(0, 10, rows)
    y = np.random.default_rng(rows).normal(np.sin(x), 0.01)
    body = _dumps({"x": x, "y": y, "model": "spline", "predict": {"x": [2, 5]}})
    return Request("/v1/fit", body, is_right)


#: By name, from about so many rows to a request that uses the feature.
FEATURES = {
    "profile, derived": partial(curve, intervals="profile", derived={"span": "top-bottom"}),
    "hc3": partial(curve, standard_errors="hc3"),
    "ar1": partial(curve, standard_errors="ar1"),
    "weights by rule": partial(curve, weights="1/fitted^2"),
    "x_sigma": partial(curve, sigma=1e-3, x_sigma=1e-5),
    "readings": lambda rows: curve(predict={"y": np.linspace(6, 99, rows // 10)}),
    "poisson": poisson,
    "binomial": binomial,
    "peaks": peaks,
    "spline": spline,
    "shared": lambda rows: batch(max(rows // len(DOSES), 2), shared=["bottom", "top"]),
}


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
