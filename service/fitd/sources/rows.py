"""A source as `Rows`: each pass reads the files again, and keeps only its summary."""

import bisect
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from fitd.data import excerpt
from fitd.data.dataset import Dataset
from fitd.data.intake import Intake, usable_rows
from fitd.data.observations import Observations, no_rows, y_scale_for
from fitd.data.rows import Block, HeldRows, Rows, Summary
from fitd.data.survey import Survey, merge_surveys, survey
from fitd.data.weights import UNWEIGHTED, Weights
from fitd.runtime.errors import FitError
from fitd.sources.parquet import Span, as_tasks
from fitd.sources.reading import Reading
from fitd.sources.workers import Clock, Workers
from fitd.tables.datasets import to_dataset

#: When its time is up, a solve may take about this many passes to report what it has.
_GRACE_PASSES = 20
#: What any pass may gather, however few the rows.
_GATHERED_BYTES = 2**28


class Stream(NamedTuple):
    """How a source's cells become blocks."""

    reading: Reading
    intake: Intake
    #: About how many values a row becomes in the fit.
    width: int
    #: Whether σₓ comes as a second column of x.
    with_x_sigma: bool = False

    def datasets(self, spans: list[Span], clock: Clock) -> Iterator[Dataset]:
        for part in itertools.chain.from_iterable(map(self.reading.parts, spans)):
            clock.check()
            if len(part.rows):
                yield to_dataset(self.reading.table([part]), self.reading.choice)

    def blocks(self, whole: Block, clock: Clock) -> list[Block]:
        return HeldRows.split(whole, self.width, clock.deadline).blocks if len(whole.y) else []


class _Found(NamedTuple):
    """What the first pass learns of some rows."""

    survey: Survey | None
    weights: Weights
    dropped: int
    #: Whether every row counts, and has weight 1. Later passes then need not check them.
    is_plain: bool


class _Task(NamedTuple):
    spans: list[Span]
    #: How many rows that count come before these.
    start: int
    is_plain: bool


def observe_source(stream: Stream, spans: list[Span], workers: Workers) -> Observations:
    """The first pass, which checks, counts and surveys the rows."""
    shares, began = as_tasks(spans, stream.reading.width), time.monotonic()
    parts = list(workers.map(functools.partial(_survey_task, stream), shares))
    workers.clock.grace = 3 + _GRACE_PASSES * (time.monotonic() - began)
    found, weights, dropped, _ = functools.reduce(_merge_found, parts)
    if found is None:
        raise no_rows(stream.intake, sum(len(span.rows) for span in spans))
    tasks, start = [], 0
    for share, part in zip(shares, parts, strict=True):
        if part.survey:
            tasks.append(_Task(share, start, part.is_plain))
            start += part.survey.size
    stream = stream._replace(reading=stream.reading._replace(may_hold_codes=False))
    rows = _SourceRows(stream, tasks, found, weights.root, workers)
    names = tuple(pick.name for pick in stream.reading.choice.x)
    seen = Observations(
        names, rows, found, y_scale_for(found), weights, dropped, locate=rows.locate
    )
    choice = stream.reading.choice
    if "x_sigma" not in {*choice.roles, *choice.for_all_rows}:
        return seen
    stream = stream._replace(with_x_sigma=True)
    return seen._replace(with_x_sigma=_SourceRows(stream, tasks, found, weights.root, workers))


def _survey_task(stream: Stream, spans: list[Span], clock: Clock) -> _Found:
    total = _Found(None, UNWEIGHTED, 0, True)
    for data in stream.datasets(spans, clock):
        whole, weights, kept, dropped, _ = usable_rows(data, stream.intake)
        surveys = [survey(block) for block in stream.blocks(whole, clock)]
        found = functools.reduce(merge_surveys, surveys) if surveys else None
        is_plain = kept is None and weights.kind == "none"
        total = _merge_found(total, _Found(found, weights, dropped, is_plain))
    return total


def _merge_found(a: _Found, b: _Found) -> _Found:
    dropped, is_plain = a.dropped + b.dropped, a.is_plain and b.is_plain
    if a.survey is None or b.survey is None:
        return (a if a.survey else b)._replace(dropped=dropped, is_plain=is_plain)
    # Each part has scaled its weights for itself. The scales are powers of two.
    root = max(a.weights.root, b.weights.root)
    first, second = (
        found._replace(weight=found.weight * (own / root) ** 2)
        for found, own in ((a.survey, a.weights.root), (b.survey, b.weights.root))
    )
    weights = a.weights._replace(
        root=root,
        log_sum=a.weights.log_sum + b.weights.log_sum,
        trials=a.weights.trials if a.weights.trials == b.weights.trials else None,
        saturated=a.weights.saturated + b.weights.saturated,
    )
    return _Found(merge_surveys(first, second), weights, dropped, is_plain)


class _SourceRows(Rows):
    def __init__(
        self,
        stream: Stream,
        tasks: list[_Task],
        found: Survey,
        weight_root: float,
        workers: Workers,
    ) -> None:
        count = found.size
        self.count, self._tasks, self._workers = count, tasks, workers
        self._stream = stream
        self._plan = excerpt.plan_for(found)
        self._excerpt: excerpt.Parts | None = None
        self._blocks = functools.partial(_blocks, stream, weight_root)
        self._samples: dict[int, Block] = {}
        # Some passes gather the rows near a quantile. This is twice what that takes without ties.
        self._most_bytes = _GATHERED_BYTES + 16 * stream.width * (stream.width * count) ** (2 / 3)

    def reduce(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        *arguments: Any,
    ) -> Summary:
        if self._excerpt is not None:
            return self._pass(function, merge, arguments)
        # The checks' excerpt is gathered during the fit's first pass, which saves one.
        summary, self._excerpt = self._pass(
            functools.partial(_with_excerpt, self._plan, function),
            functools.partial(_merge_with_excerpts, merge),
            arguments,
        )
        return summary

    def recall(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        *arguments: Any,
    ) -> Summary:
        if self._excerpt is not None and (function, *arguments) == (excerpt.gather, self._plan):
            return cast(Summary, self._excerpt)
        return self.reduce(function, merge, *arguments)

    def _pass(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        arguments: tuple[Any, ...],
    ) -> Summary:
        fold = functools.partial(_fold, merge, self._most_bytes)
        work = functools.partial(_reduce_task, self._blocks, fold, function, arguments)
        return fold(self._workers.map(work, self._tasks))

    def sample(self, size: int) -> Block:
        # Reweighting asks for the same sample in each iteration.
        if size not in self._samples:
            self._samples[size] = super().sample(size)
        return self._samples[size]

    def locate(self, indexes: list[int]) -> list[str]:
        """The places of these rows, whose indexes ascend. Only the tasks that hold any are read."""
        starts = [task.start for task in self._tasks]
        by_task = itertools.groupby(indexes, lambda index: bisect.bisect(starts, index) - 1)
        wanted = [(self._tasks[number], list(own)) for number, own in by_task]
        found = self._workers.map(functools.partial(_locate_task, self._stream), wanted)
        return list(itertools.chain.from_iterable(found))


def _locate_task(stream: Stream, wanted: tuple[_Task, list[int]], clock: Clock) -> list[str]:
    task, indexes = wanted
    places, start = [], task.start
    for data in stream.datasets(task.spans, clock):
        assert data.place is not None
        kept = usable_rows(data, stream.intake).kept
        rows = np.arange(len(data.y)) if kept is None else kept
        own = [index - start for index in indexes if 0 <= index - start < len(rows)]
        places += [data.place("y", int(rows[index]), 0) for index in own]
        start += len(rows)
        if start > indexes[-1]:
            break
    return places


def _with_excerpt(
    plan: excerpt.Plan, function: Callable[..., Summary], block: Block, *arguments: Any
) -> tuple[Summary, excerpt.Parts]:
    parts = excerpt.gather(block, plan)
    return function(block, *arguments), parts


def _merge_with_excerpts(
    merge: Callable[[Summary, Summary], Summary],
    a: tuple[Summary, excerpt.Parts],
    b: tuple[Summary, excerpt.Parts],
) -> tuple[Summary, excerpt.Parts]:
    return merge(a[0], b[0]), excerpt.merge_parts(a[1], b[1])


def _blocks(stream: Stream, weight_root: float, task: _Task, clock: Clock) -> Iterator[Block]:
    start = task.start
    for data in stream.datasets(task.spans, clock):
        if task.is_plain:
            whole = Block(data.x.values, data.y, np.ones(len(data.y)))
        else:
            usable = usable_rows(data, stream.intake, weight_root)
            whole = usable.with_x_sigma() if stream.with_x_sigma else usable.whole
        yield from stream.blocks(whole._replace(start=start), clock)
        start += len(whole.y)


def _reduce_task(
    blocks: Callable[[_Task, Clock], Iterator[Block]],
    fold: Callable[[Iterable[Summary]], Summary],
    function: Callable[..., Summary],
    arguments: tuple[Any, ...],
    task: _Task,
    clock: Clock,
) -> Summary:
    return fold(function(block, *arguments) for block in blocks(task, clock))


def _fold(
    merge: Callable[[Summary, Summary], Summary], most_bytes: float, summaries: Iterable[Summary]
) -> Summary:
    rest = iter(summaries)
    total = next(rest)
    most_bytes += 2 * _bytes_in(total)  # A wide model's factors are large, but do not grow.
    for count, summary in enumerate(rest):
        total = merge(total, summary)
        if count % 4 == 3 and _bytes_in(total) > most_bytes:
            raise FitError(
                "So many rows are tied on the fitted curve that this loss cannot be solved in "
                "bounded memory. Merge equal rows into one with a weight, or use the l2 loss.",
                "/options/loss",
            )
    return total


def _bytes_in(summary: Any) -> int:
    if isinstance(summary, list | tuple):
        return sum(map(_bytes_in, summary))
    return getattr(summary, "nbytes", 0)
