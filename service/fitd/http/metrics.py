"""Prometheus metrics, in memory that the workers share, so that any worker reports them all.

The library's own way to share them is through files, which fail when their disk is full or is
cleaned. Here each worker has a table that it alone writes, and that its replacement goes on with.
"""

import bisect
import ctypes
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from multiprocessing.sharedctypes import RawArray
from typing import TypeAlias

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

#: The upper ends of the histogram's buckets, in seconds. One more holds all that is slower.
_BOUNDS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 25.0, 100.0)
#: Pairs of a route and a status. The service has under 20 of each.
_MOST_SERIES = 1024


class _Series(ctypes.Structure):
    """One worker's replies with one status from one endpoint. A status of 0 marks a free row."""

    _fields_ = (
        ("endpoint", ctypes.c_char * 64),
        ("status", ctypes.c_int64),
        ("seconds", ctypes.c_double),
        ("buckets", ctypes.c_int64 * (len(_BOUNDS) + 1)),
    )


SeriesTable: TypeAlias = "ctypes.Array[_Series]"


def shared_tables(workers: int) -> list[SeriesTable]:
    """A table for each worker, which can be passed to a new process."""
    return [RawArray(_Series, _MOST_SERIES) for _ in range(workers)]


def _used(table: SeriesTable) -> Iterator[_Series]:
    return itertools.takewhile(lambda series: series.status, table)


class Metrics(Collector):
    """Counts in the table of worker number `own`, and reports the sum of all the tables."""

    def __init__(self, tables: Sequence[SeriesTable] = (), own: int = 0) -> None:
        self._tables = tables or [(_Series * _MOST_SERIES)()]
        self._own = self._tables[own]
        self._series = {(row.endpoint.decode(), row.status): row for row in _used(self._own)}

    def record(self, endpoint: str, status: int, seconds: float) -> None:
        series = self._series.get((endpoint, status))
        if series is None:
            series = self._own[len(self._series)]
            series.endpoint = endpoint.encode()
            series.status = status
            self._series[endpoint, status] = series
        series.buckets[bisect.bisect_left(_BOUNDS, seconds)] += 1
        series.seconds += seconds

    def report(self) -> bytes:
        """In Prometheus's text format."""
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        by_endpoint = defaultdict(list)
        counts = Counter[tuple[str, str]]()
        for table in self._tables:
            for series in _used(table):
                by_endpoint[series.endpoint.decode()].append(series)
                counts[series.endpoint.decode(), str(series.status)] += sum(series.buckets)

        requests = CounterMetricFamily(
            "fitd_requests", "Requests answered.", labels=["endpoint", "status"]
        )
        for labels, count in counts.items():
            requests.add_metric(labels, count)
        yield requests

        durations = HistogramMetricFamily(
            "fitd_request_duration_seconds",
            "Time from a request's headers to the end of its reply.",
            labels=["endpoint"],
        )
        bounds = [*map(str, _BOUNDS), "+Inf"]
        for endpoint, rows in by_endpoint.items():
            in_each = map(sum, zip(*(row.buckets for row in rows), strict=True))
            buckets = list(zip(bounds, itertools.accumulate(in_each), strict=True))
            durations.add_metric([endpoint], buckets, sum(row.seconds for row in rows))
        yield durations
