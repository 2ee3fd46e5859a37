"""The rows that go through HTTP."""

import contextlib
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import psutil
from scipy.optimize import curve_fit

from benchmarks.clients import (
    RefusedError,
    dumps,
    fitd_service,
    poster,
    stock_service,
    uploader,
)
from benchmarks.linear import shape
from benchmarks.race import BLAS_THREADS, AbsentError, Result, Side, agree, named, race
from benchmarks.samples import as_table, dose_responses, four_pl_jacobian, good_start, plane
from benchmarks.stock import four_pl
from benchmarks.stress_load import memory
from fitd.runtime.errors import TooLargeError
from fitd.settings import Settings

_ROTATE = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


@contextlib.contextmanager
def _services():
    """fitd, and the stock service by name under each number of BLAS threads."""
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        stocks = {named("Stock service", n): start(stock_service(n)) for n in BLAS_THREADS}
        yield start(fitd_service()), stocks


def _same_reply(ours, theirs, tolerance=1e-9):
    ours, theirs = orjson.loads(ours), orjson.loads(theirs)
    agree(ours["coefficients"], theirs["coefficients"], tolerance)
    for name, norm in theirs["residual_norms"].items():
        agree(ours["residual_norms"][name], norm, tolerance)


def _seconds_per_request(url, bodies):
    with tempfile.NamedTemporaryFile("w") as script, tempfile.NamedTemporaryFile() as lines:
        Path(script.name).write_text(_ROTATE)
        Path(lines.name).write_bytes(b"\n".join(bodies))
        command = ["wrk", "-t1", "-c32", "-d1s", "-s", script.name, url, "--", lines.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RefusedError(report)
    return 1 / float(re.search(r"Requests/sec:\s+(\S+)", report)[1])


def _throughput(work, requests, stock_path, stock_requests, tolerance):
    """The best of alternating runs of wrk, which sends the requests in rotation. In many runs one
    worker accepts most of the connections, which halves either side's rate."""
    if not shutil.which("wrk"):
        raise AbsentError("wrk: apt-get install wrk")
    bodies, stock_bodies = ([dumps(one) for one in some] for some in (requests, stock_requests))
    with _services() as (fitd, stocks):
        loads = {"fitd": (f"{fitd}/v1/fit", bodies)}
        for name, stock in stocks.items():
            loads[name] = (stock + stock_path, stock_bodies)
            for ours, theirs in zip(bodies, stock_bodies, strict=True):
                replies = poster(fitd, "/v1/fit", ours)(), poster(stock, stock_path, theirs)()
                _same_reply(*replies, tolerance)
        laps = [{name: _seconds_per_request(*loads[name]) for name in loads} for _ in range(6)]
    costs = {name: min(lap[name] for lap in laps) for name in loads}
    peer = min(stocks, key=costs.get)
    return Result(work, costs["fitd"], costs[peer], peer, 2, "requests/s")


def small(run):
    random, points = run.random(), max(run.size(50), 3)
    lines = [plane(random, points, 1) for _ in range(20)]
    requests = [{"x": x[:, 0], "y": y} for x, y in lines]
    yield _throughput(f"{points}-point line", requests, "/line", requests, 1e-9)


def curve(run):
    # Fewer points than this cannot place four parameters.
    random, points = run.random(), max(run.size(24), 16)
    x, responses, truths = dose_responses(random, 20, points)
    ours = [{"x": x, "y": y, "model": "four_pl"} for y in responses]
    starts = good_start(random, truths)
    theirs = [{"x": x, "y": y, "start": s} for y, s in zip(responses, starts, strict=True)]
    yield _throughput(f"{points}-point four_pl", ours, "/curve", theirs, 1e-3)


def _added_memory(server, path, body):
    """The growth from idle to peak of a server that has seen only small requests."""
    for _ in range(8):
        poster(server, path, dumps({"x": [[1], [2], [3]], "y": [2, 4, 7]}))()
    supervisor = psutil.Process(server.process.pid)
    for process in [supervisor, *supervisor.children()]:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Forgets the earlier peak.
    idle = memory(server)
    poster(server, path, body)()
    return (memory(server, "VmHWM") - idle) * 2**20


def _stock_sides(stocks, body):
    return [Side(name, poster(stock, "/plane", body)) for name, stock in stocks.items()]


def json(run):
    x, y = plane(run.random(), run.size(100_000), 10)
    body = dumps({"x": x, "y": y})
    with _services() as (fitd, stocks):
        ours = _added_memory(fitd, "/v1/fit", body)
        theirs, peer = min((_added_memory(s, "/plane", body), name) for name, s in stocks.items())
        post = poster(fitd, "/v1/fit", body)
        yield race(shape(x), 10, post, _stock_sides(stocks, body), _same_reply)
    yield Result("Its added memory", ours, theirs, peer, 3, "bytes")


def upload(run):
    if run.size(1_000_000) * 11 > Settings().max_values:
        raise TooLargeError("The table would pass FITD_MAX_VALUES.")
    x, y = plane(run.random(), run.size(1_000_000), 10)
    with _services() as (fitd, stocks):
        ours, peers = uploader(fitd, as_table(x, y)), _stock_sides(stocks, dumps({"x": x, "y": y}))
        yield race(f"{shape(x)} as Arrow", 40, ours, peers, _same_reply)


def batch(run):
    random = run.random()
    x, responses, truths = dose_responses(random, run.size(5000))
    starts = good_start(random, truths)
    body = dumps({"x": x, "model": "four_pl", "datasets": [{"y": y} for y in responses]})

    @np.errstate(all="ignore")
    def loop(**options):
        fit = partial(curve_fit, four_pl, x, check_finite=False, **options)
        return np.array([fit(y, start)[0] for y, start in zip(responses, starts, strict=True)])

    def check(reply, theirs):
        results = orjson.loads(reply)["results"]
        ours = np.array([result["fit"]["coefficients"] for result in results])
        ours, theirs = (four_pl(x, *found.T[..., None]) for found in (ours, theirs))
        agree(ours, theirs, 1e-3)

    # Matrices this small never reach a second BLAS thread.
    exact = partial(loop, jac=four_pl_jacobian, col_deriv=True)
    peers = [Side("curve_fit loop", loop), Side("curve_fit loop with Jacobian", exact)]
    with fitd_service() as fitd:
        post = poster(fitd, "/v1/fit/batch", body)
        yield race(f"{len(responses):,} 24-point four_pl", 5, post, peers, check)
