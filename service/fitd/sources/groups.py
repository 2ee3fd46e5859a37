"""One fit for each group of a source. A task gathers some groups, and fits them as a batch."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitd import operations
from fitd.arrays import Ints
from fitd.budget import Budget, Limits
from fitd.errors import FitError, OutOfTimeError, quoted
from fitd.fitting.results import Notice
from fitd.schema.problems import problem_for
from fitd.schema.requests import FitOptions
from fitd.schema.responses import BatchReply, BatchResult
from fitd.sources.parquet import Span, as_tasks, batches, runs
from fitd.sources.reading import Reading, plain
from fitd.sources.rows import Stream, observe_source
from fitd.sources.workers import Clock, ClusterError, Workers
from fitd.tables.choice import Pick
from fitd.tables.columns import arrow_flags, distinct
from fitd.tables.datasets import _groups, to_members
from fitd.tables.table import Table

#: The most cells that a task holds. A larger group is streamed, like a source of its own.
HELD_CELLS = 2**23


class _Census(NamedTuple):
    """The different cells of the group column, in order of first appearance."""

    cells: pa.ChunkedArray
    counts: Ints
    #: The indexes of the first and the last span that holds each.
    first: Ints
    last: Ints


def fit_groups(
    stream: Stream, spans: list[Span], options: FitOptions, limits: Limits, workers: Workers
) -> BatchReply:
    reading, by = stream.reading, stream.reading.choice.group_by
    assert by is not None
    census = _take_census(reading.names[by.position], by.name, spans, limits, workers)
    labels, codes = _labels(census.cells, by.name, limits)
    notice = _ungrouped(census, codes < 0, spans, by.name, stream.drop_missing and bool(labels))
    sizes = np.bincount(codes + 1, census.counts)[1:].astype(int).tolist()

    def share(groups: range) -> tuple[Reading, list[Span]]:
        own = (codes >= groups.start) & (codes < groups.stop)
        cells = census.cells.filter(arrow_flags(own)).combine_chunks()
        holding = spans[census.first[own].min() : census.last[own].max() + 1]
        return reading._replace(groups=cells), holding

    most = HELD_CELLS // max(len(reading.names), 4)
    shares = list(runs(sizes, min(most, sum(sizes) / workers.count())))
    held = [groups for groups in shares if sizes[groups.start] <= most]
    # Tasks that are out of time answer at once, and the groups that were done keep their fits.
    workers.clock.grace = 10.0
    fits = workers.map(functools.partial(_fit_held, options, limits), [*map(share, held)])
    results: dict[int, BatchResult] = {}
    for groups, found in zip(held, fits, strict=True):
        for index, result in zip(groups, itertools.cycle(found)):
            results[index] = {**result, "id": labels[index]}
    for index in sorted(set(range(len(labels))) - results.keys()):
        own, holding = share(range(index, index + 1))
        try:
            seen = observe_source(stream._replace(reading=own), holding, workers)
            fit = operations.fit(options, seen, Budget(limits, workers.clock.deadline))
            results[index] = {"id": labels[index], "fit": fit}
        except FitError as error:
            if isinstance(error, ClusterError) or error.pointer == "/source":
                raise
            results[index] = {"id": labels[index], "error": problem_for(error)}
    for result in results.values():
        if notice and "fit" in result:
            result["fit"]["warnings"] = [*result["fit"]["warnings"], notice]
    return {"results": [results[index] for index in range(len(labels))]}


def _fit_held(
    options: FitOptions, limits: Limits, share: tuple[Reading, list[Span]], clock: Clock
) -> list[BatchResult]:
    """A result for each group, or one error for them all."""
    (reading, spans), parts = share, []
    try:
        for part in itertools.chain.from_iterable(map(reading.parts, spans)):
            clock.deadline.check()
            parts += [part] * (len(part.rows) > 0)
    except OutOfTimeError as error:
        return [{"id": None, "error": problem_for(error)}]
    assert reading.choice.group_by is not None
    table = reading.table(parts)
    members, _ = to_members(table, reading.choice.group_by, reading.choice, limits.max_datasets)
    del table, parts
    return operations.fit_batch(options, members, Budget(limits, clock.deadline))["results"]


def _labels(cells: pa.ChunkedArray, name: str, limits: Limits) -> tuple[list[str | int], Ints]:
    """As for an uploaded file: the groups' labels, and each cell's group or −1."""
    return _groups(Table([name], [cells], range(len(cells))), Pick(0, name), limits.max_datasets)


def _ungrouped(
    census: _Census, empty: np.ndarray, spans: list[Span], name: str, may_drop: bool
) -> Notice | None:
    if not empty.any():
        return None
    where = (
        f"Column {quoted(name)} is missing in {census.counts[empty].sum()} of the rows, first in "
        f"{spans[census.first[empty].min()].file.place}."
    )
    if not may_drop:
        remedy = 'Give each row its group, or set "missing": "drop" to skip such rows.'
        raise FitError(f"{where} {remedy}", "/group_by")
    return Notice(code="rows_dropped", message=f"{where} Those rows were left out.")


def _take_census(
    column: str, name: str, spans: list[Span], limits: Limits, workers: Workers
) -> _Census:
    tasks, start = [], 0
    for task in as_tasks(spans, 1):
        tasks.append(list(enumerate(task, start)))
        start += len(task)
    count = functools.partial(_count_task, column, name, limits)
    return _total(workers.map(count, tasks), name, limits)


def _count_task(
    column: str, name: str, limits: Limits, spans: list[tuple[int, Span]], clock: Clock
) -> _Census:
    def parts() -> Iterator[_Census]:
        for index, span in spans:
            for rows, (cells,) in batches(span, [column]):
                clock.check()
                here = np.full(len(rows), index)
                yield _Census(plain(cells), np.ones(len(rows), int), here, here)

    return _total(parts(), name, limits)


def _total(parts: Iterator[_Census], name: str, limits: Limits) -> _Census:
    import pyarrow.compute as pc

    total: list[_Census] = []
    for part in parts:
        total.append(part)
        cells = pa.chunked_array([chunk for own in total for chunk in own.cells.chunks])
        counts, first, last = (np.concatenate([own[k] for own in total]) for k in (1, 2, 3))
        try:
            encoded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
        except pa.ArrowException:
            raise FitError(f"Column {quoted(name)} cannot name groups.", "/group_by") from None
        different, codes = distinct(pa.chunked_array([encoded]))
        earliest, latest = np.full(len(different), last.max()), np.zeros(len(different), int)
        np.minimum.at(earliest, codes, first)
        np.maximum.at(latest, codes, last)
        counts = np.bincount(codes, counts).astype(int)
        total = [_Census(pa.chunked_array([different]), counts, earliest, latest)]
        if len(different) > limits.max_datasets + 100:
            _labels(total[0].cells, name, limits)  # It refuses so many.
    return total[0]
