"""One fit for each group of a source. A task gathers some groups, and fits them as a batch."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitd import operations
from fitd.jobs.tables import with_notice, without_group
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Ints
from fitd.runtime.budget import Budget, Limits
from fitd.runtime.errors import FitError, OutOfTimeError, quoted
from fitd.schema.problems import problem_for
from fitd.schema.responses import BatchReply, BatchResult, FitReply
from fitd.sources.parquet import Span, as_tasks, batches, runs
from fitd.sources.paths import source_error
from fitd.sources.reading import Reading
from fitd.sources.rows import Stream, observe_source
from fitd.sources.spill import Spill
from fitd.sources.workers import Clock, ClusterError, Workers
from fitd.tables.arrow import arrow_flags, distinct
from fitd.tables.datasets import to_members
from fitd.tables.labels import group_codes

#: The most cells that a task holds. A larger group is streamed, like a source of its own.
HELD_CELLS = 2**23
#: If each worker would read the source more often than this, its rows are first sorted by group.
_MOST_READINGS = 4
#: How long after the deadline the tasks' answers are still collected.
_GRACE_SECONDS = 10.0


class _Share(NamedTuple):
    """Some groups that are held together, or one that is streamed."""

    ids: list[str | int]
    is_held: bool
    reading: Reading
    spans: list[Span]


class _Census(NamedTuple):
    """The different cells of the group column, in order of first appearance."""

    cells: pa.ChunkedArray
    counts: Ints
    #: The indexes of the first and the last span that holds each.
    first: Ints
    last: Ints


def most_held(reading: Reading) -> int:
    """How many rows a task may hold."""
    return HELD_CELLS // max(reading.width, 4)


def fit_groups(
    stream: Stream, spans: list[Span], spec: FitSpec, limits: Limits, workers: Workers
) -> BatchReply:
    reading, (by,) = stream.reading, stream.reading.choice.group_by
    census = _take_census(reading, spans, workers)
    labels, codes = group_codes(census.cells, by.name, reading.options, limits.max_datasets)
    notice = None
    if (empty := codes < 0).any():
        where = (
            f"Column {quoted(by.name)} is missing in {census.counts[empty].sum()} of the rows, "
            f"first in {spans[census.first[empty].min()].file.place}."
        )
        notice = without_group(where, stream.intake.drop_missing and bool(labels))
    sizes = np.bincount(codes + 1, census.counts)[1:].astype(int).tolist()

    most = most_held(reading)
    bins = list(runs(sizes, min(most, sum(sizes) / workers.count())))
    owners = np.searchsorted([groups.start for groups in bins], codes, "right") - 1

    def share(index: int) -> _Share:
        own = owners == index
        cells = census.cells.filter(arrow_flags(own)).combine_chunks()
        holding = spans[census.first[own].min() : census.last[own].max() + 1]
        ids = [labels[group] for group in bins[index]]
        return _Share(
            ids, sizes[bins[index].start] <= most, reading._replace(groups=cells), holding
        )

    shares = [*map(share, range(len(bins)))]
    rows_read = sum(len(span.rows) for own in shares for span in own.spans)
    with contextlib.ExitStack() as stack:
        if rows_read > _MOST_READINGS * workers.count() * census.counts.sum():
            # A cluster's workers have no disk in common to sort the rows on.
            workers = workers.in_process()
            try:
                file = stack.enter_context(tempfile.TemporaryFile())
                spill = Spill(file, reading, census.cells.combine_chunks(), owners)
                list(workers.map(spill.add, spans))
            except OSError as error:
                raise source_error(
                    f"The groups' rows are interleaved, and cannot be sorted in TMPDIR: "
                    f"{error.strerror}. Give it more room, or sort the files by {quoted(by.name)}."
                ) from None
            shares = [own._replace(reading=spill.reading(i)) for i, own in enumerate(shares)]
        results = list(_fit_shares(stream, shares, spec, limits, workers))
    for result in results:
        if "fit" in result:
            result["fit"] = with_notice(result["fit"], notice)
    return {"results": results}


def _fit_shares(
    stream: Stream, shares: list[_Share], spec: FitSpec, limits: Limits, workers: Workers
) -> Iterator[BatchResult]:
    # Tasks that are out of time answer at once, and the groups that were done keep their fits.
    workers.clock.grace = _GRACE_SECONDS
    held = [share for share in shares if share.is_held]
    fits = iter(list(workers.map(functools.partial(_fit_held, spec, limits), held)))
    for ids, is_held, reading, spans in shares:
        if is_held:
            for label, result in zip(ids, next(fits), strict=True):
                yield {**result, "id": label}
            continue
        own = stream._replace(reading=reading)
        yield result_of(ids[0], functools.partial(_fit_streamed, own, spans, spec, limits, workers))


def result_of(name: str | int, fit: Callable[[], FitReply]) -> BatchResult:
    """A member's fit or its error. A fault of the files or of the cluster is no member's own."""
    try:
        return {"id": name, "fit": fit()}
    except FitError as error:
        if isinstance(error, ClusterError) or error.pointer == "/source":
            raise
        return {"id": name, "error": problem_for(error)}


def _fit_streamed(
    stream: Stream, spans: list[Span], spec: FitSpec, limits: Limits, workers: Workers
) -> FitReply:
    seen = observe_source(stream, spans, workers)
    return operations.fit(spec, seen, Budget(limits, workers.clock.deadline))


def _fit_held(spec: FitSpec, limits: Limits, share: _Share, clock: Clock) -> list[BatchResult]:
    reading, parts = share.reading, []
    try:
        for part in itertools.chain.from_iterable(map(reading.parts, share.spans)):
            clock.deadline.check()
            if len(part.rows):
                parts.append(part)
    except OutOfTimeError as error:
        return [{"id": None, "error": problem_for(error)}] * len(share.ids)
    table = reading.table(parts)
    members, _ = to_members(table, reading.choice, limits)
    del table, parts
    return operations.fit_batch(spec, members, Budget(limits, clock.deadline))["results"]


def _take_census(reading: Reading, spans: list[Span], workers: Workers) -> _Census:
    tasks, start = [], 0
    for task in as_tasks(spans, 1):
        tasks.append(list(enumerate(task, start)))
        start += len(task)
    count = functools.partial(_count_task, reading)
    return _total(workers.map(count, tasks), reading)


def _count_task(reading: Reading, spans: list[tuple[int, Span]], clock: Clock) -> _Census:
    def parts() -> Iterator[_Census]:
        for index, span in spans:
            for rows, labels in batches(span, reading.labels):
                clock.check()
                here = np.full(len(rows), index)
                yield _Census(reading.group_cells(labels), np.ones(len(rows), int), here, here)

    return _total(parts(), reading)


def _total(parts: Iterator[_Census], reading: Reading) -> _Census:
    import pyarrow.compute as pc

    name, most = reading.choice.group_by[0].name, reading.most_groups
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
        if len(different) > most:
            group_codes(total[0].cells, name, reading.options, most)  # It refuses too many.
    return total[0]
