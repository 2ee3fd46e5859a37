"""Prometheus metrics. Workers write them to a shared folder, so any worker reports them all."""

import functools
import os
from collections.abc import Callable

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_REQUESTS = Counter("fitd_requests", "Requests answered.", ["endpoint", "status"])
_SECONDS = Histogram(
    "fitd_request_duration_seconds",
    "Time from a request's headers to the end of its reply.",
    ["endpoint"],
    buckets=(0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 25, 100),
)


@functools.cache
def _series(endpoint: str, status: int) -> tuple[Callable[[], None], Callable[[float], None]]:
    return _REQUESTS.labels(endpoint, status).inc, _SECONDS.labels(endpoint).observe


def record(endpoint: str, status: int, seconds: float) -> None:
    count, observe = _series(endpoint, status)
    count()
    observe(seconds)


def report() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
