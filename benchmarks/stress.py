"""Does one caller's load hurt another? Each check starts its own servers on this machine.

python -m benchmarks.stress [latency | neighbours | memory | soak | failover | growth]...
    [--soak-seconds N]
"""

import argparse
import gzip
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import stress_load as load
from benchmarks.stress_load import MIB, Request, memory, repeat_for, send
from tests.support.nginx import nginx
from tests.support.serving import serving


class Tally(Counter):
    """Counts statuses, with "wrong" for a 200 whose answer is not right."""

    _lock = threading.Lock()

    def send(self, server, request, connection=None):
        status, reply, seconds = send(server, request, connection)
        with self._lock:
            self["wrong" if status == 200 and not request.is_right(reply) else status] += 1
        return seconds


def _beside(server, name, large, seconds, statuses=frozenset({200})):
    """The 99th percentiles of /health and a small fit, while two clients keep sending `large`."""
    probes = {"/health": Request("/health"), "50-point fit": load.plane(50, 1)}
    times, small, heavy = {name: [] for name in probes}, Tally(), Tally()

    def probe(name, connection):
        times[name].append(small.send(server, probes[name], connection))
        time.sleep(0.01)

    probers = [partial(probe, name, load.connect(server)) for name in probes]
    repeat_for(seconds, *probers, *[partial(heavy.send, server, large)] * 2)
    slowest = {name: np.percentile(values, 99) for name, values in times.items()}
    shown = ", ".join(f"{name} {1e3 * value:.0f} ms" for name, value in slowest.items())
    print(f"  beside {name} ({len(large.body) / 1e6:.0f} MB, {dict(heavy)}): {shown}")
    return max(slowest.values()) < 0.1 and set(small) == {200} and set(heavy) <= statuses


def latency():
    """With one worker and two clients sending 100 MB fits, small requests stay under 100 ms."""
    with serving() as server:
        return _beside(server, "fits", load.plane(465_000), 15)


def neighbours():
    """The same beside dates, large replies, batches, searches, and bodies that are not plain."""
    plane = load.plane(465_000).body
    others = {
        "dates": load.dated(3_000_000),
        "large replies": load.plane(2_500_000, 1, include=["fitted", "residuals", "diagnostics"]),
        "batches": load.batch(50_000),
        "uploads": load.upload(465_000),
        **{name: load.FEATURES[name](100_000) for name in ("peaks", "spline", "shared")},
        "UTF-16": Request("/v1/fit", load.plane(230_000).body.decode().encode("utf-16")),
        "a late fault": Request("/v1/fit", plane[:-2] + b',"NA"]}'),
        "a misspelt key": Request("/v1/fit", plane.replace(b'"x"', b'"X"')),
        "records": Request("/v1/fit", b'{"x":[%b{}]}' % (b'{"a":1.5,"b":2.5},' * 5_000_000)),
    }
    with serving() as server:
        results = [_beside(server, *other, 4, {200, 413, 422}) for other in others.items()]
    return all(results)


def _near_the_limits():
    def ones(count):
        return b'{"x":[%b2],"y":[%b2]}' % ((b"1," * (count // 2 - 1),) * 2)

    bomb = gzip.compress(b" " * 64 * MIB) * 64
    bodies = [
        ones(25_000_000),
        ones(100_000_000),
        gzip.compress(ones(25_000_000), 1),
        bomb,
        b" " * 300 * MIB,
        b"[" * 200 * MIB,
        b'{"x":' * 20 * MIB,
        b'{"x":[%b[]]}' % (b"{}," * 2_300_000),
        b'{"x":"%b"}' % (b"a" * 140 * MIB),
    ]
    return [
        *(Request("/v1/fit", body) for body in bodies),
        load.plane(1_200_000),
        load.plane(950_000, 1, model={"type": "polynomial", "degree": 50})._replace(is_right=bool),
        load.plane(1_000_000, 4, loss="l1", include=["diagnostics"]),
        load.dated(5_000_000),
        load.batch(100_000),
        load.upload(1_000_000),
        *(request(500_000) for request in load.FEATURES.values()),
    ]


def memory_cap():
    """Twenty clients send bodies near and past the limits to a service that has 2 GiB."""
    requests, tally = _near_the_limits(), Tally()
    with serving({"FITD_MAX_MEMORY": "2GiB"}) as server:
        workers = server.workers()
        for request in requests:
            tally.send(server, request)
        print(f"  one at a time: {dict(tally)}, peak {memory(server, 'VmHWM'):.0f} MiB")

        def client():
            tally.send(server, random.choice(requests))
            time.sleep(random.random())

        repeat_for(40, *[client] * 20)
        # No process is ever above its own peak, so a hard cap above their sum would not be hit.
        peak, survived = memory(server, "VmHWM"), server.workers() == workers
    print(f"  then twenty at once: {dict(tally)}, peak {peak:.0f} MiB, worker alive: {survived}")
    return survived and peak < 2048 and set(tally) <= {200, 400, 413, 422, 503}


def _mix():
    bad = Request("/v1/fit", b'{"x":[1,2,3],"y":[1,null,3]}', lambda _: False)
    return [
        *[load.plane(50, 1), load.curve(), bad, load.plane(2000)] * 2,
        load.plane(20_000, loss="l1"),
        load.plane(20_000, loss="huber", include=["residuals"]),
        load.plane(50_000),
        # Enough solving that it is the limit, and not how fast one worker can drain its sockets.
        load.batch(1000),
        load.batch(4000),
        load.upload(20_000),
        *(request(500) for request in load.FEATURES.values()),
    ]


def soak(seconds):
    """Mixed load at twice capacity gives no wrong answer, and memory stays flat."""
    mix, trial, tally, samples = _mix(), Tally(), Tally(), []
    with serving() as server, ThreadPoolExecutor(800) as pool:
        repeat_for(10, *[lambda: trial.send(server, random.choice(mix))] * 8)
        rate, start, sent = 2 * trial.total() / 10, time.monotonic(), 0
        while (elapsed := time.monotonic() - start) < seconds:
            # Clients do not wait for each other, up to the 800 that there are.
            due = min(int(rate * elapsed) - sent, 800 - (sent - tally.total()))
            for request in random.choices(mix, k=due):
                pool.submit(tally.send, server, request)
            sent += due
            samples.append(memory(server))
            time.sleep(0.05)
        pool.shutdown()
    fifths = [round(np.median(part)) for part in np.array_split(samples, 5)]
    print(f"  capacity {rate / 2:.0f}/s, sent {sent / seconds:.0f}/s: {dict(tally)}")
    print(f"  median MiB in each fifth: {fifths}")
    flat = fifths[-1] <= 1.1 * max(fifths[:2])
    return flat and sent > 0.9 * rate * seconds and set(tally) == {200, 422, 503}


def failover():
    """Behind deploy/nginx.conf, stopping one of two replicas under load loses no request."""
    mix, tally = _mix(), Tally()
    with serving() as first, serving() as second, nginx(first, second) as proxy:
        threading.Timer(5, first.process.terminate).start()
        repeat_for(12, *[lambda: tally.send(proxy, random.choice(mix))] * 12)
        served = [len(re.findall('"POST"', replica.log())) for replica in (first, second)]
        stopped = first.process.poll() == 0
    print(f"  {dict(tally)}; the replicas served {served}")
    return stopped and min(served) > 0 and set(tally) == {200, 422}


def growth():
    """At ten times the size, processor time and memory grow by less than fifteen times."""
    jobs = {
        "fit": lambda _, n: load.plane(500 * n),
        "fit, per-row output": lambda _, n: load.plane(1000 * n, 1, include=["diagnostics"]),
        "fit, dates": lambda _, n: load.dated(1000 * n),
        "batch": lambda _, n: load.batch(20 * n),
        "file": lambda _, n: load.upload(500 * n),
        "source": lambda _, n: load.source(folder, 10_000 * n),
        "compare": lambda _, n: load.plane(20 * n, 1, "/v1/compare"),
        "predict": lambda server, n: load.predict(server, "x", 1000 * n),
        "predict, inverse": lambda server, n: load.predict(server, "y", 20 * n),
        "plot": lambda _, n: load.plane(1000 * n, 1, "/v1/plot"),
    }
    for name, request in load.FEATURES.items():
        jobs[name] = lambda _, n, request=request: request(300 * n)
    passed = True
    for name, job in jobs.items():
        figures, tally = [], Tally()
        # Processor time is counted in hundredths of a second, so the small size is sent more often.
        for size, repeats in ((100, 20), (1000, 3)):
            with (
                tempfile.TemporaryDirectory() as folder,
                serving({"FITD_DATA_ROOT": folder}) as server,
            ):
                tally.send(server, job(server, 1))  # Imports on first use do not count.
                request, before = job(server, size), memory(server, "VmHWM")
                start = load.cpu_seconds(server)
                for _ in range(repeats):
                    tally.send(server, request)
                seconds = (load.cpu_seconds(server) - start) / repeats
                figures.append((seconds, memory(server, "VmHWM") - before))
        (quick, little), (slow, much) = figures
        print(f"  {name}: {quick:.3f} to {slow:.3f} s, {little:.0f} to {much:.0f} MiB")
        passed &= set(tally) == {200} and slow < 15 * quick and much < 15 * max(little, 10)
    return passed


CHECKS = {
    "latency": latency,
    "neighbours": neighbours,
    "memory": memory_cap,
    "soak": soak,
    "failover": failover,
    "growth": growth,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checks", nargs="*", default=list(CHECKS))
    parser.add_argument("--soak-seconds", type=float, default=600, metavar="N")
    arguments, failed = parser.parse_args(), False
    for name in arguments.checks:
        print(f"{name}: {CHECKS[name].__doc__}", flush=True)
        passed = soak(arguments.soak_seconds) if name == "soak" else CHECKS[name]()
        print("  passed" if passed else "  FAILED", flush=True)
        failed |= not passed
    sys.exit(failed)
