"""A source, the columns wanted and the options, as a job for the service or the command line."""

import contextlib
import math
from pathlib import Path

from fitd import operations
from fitd.estimation.cost import Cost, expected_cost
from fitd.fitting.extras import PER_ROW
from fitd.fitting.fit import check, width_of
from fitd.fitting.spec import FitSpec
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, listed
from fitd.runtime.record import Record
from fitd.schema.responses import BatchReply, FitReply
from fitd.sources.groups import fit_groups, most_held
from fitd.sources.parquet import Span, contents_of
from fitd.sources.paths import find_files, source_error
from fitd.sources.reading import plan_reading
from fitd.sources.rows import Stream, observe_source
from fitd.sources.workers import ClusterError, Watcher, Workers
from fitd.tables.choice import Wanted
from fitd.tables.jobs import formula_names


class SourceJob(Record, frozen=True):
    spec: FitSpec
    stream: Stream
    spans: list[Span]

    @property
    def y_name(self) -> str:
        return self.stream.reading.choice.y.name

    @property
    def row_count(self) -> int:
        return sum(len(span.rows) for span in self.spans)

    def cost(self) -> Cost:
        """The memory is that of the most rows held at once: a sample, or some groups."""
        spec, columns = self.spec, len(self.stream.reading.names)
        held = min(self.row_count, most_held(self.stream.reading))
        size = expected_cost(spec, held, len(self.stream.reading.choice.x)).bytes
        # Arrow keeps a dictionary and a page of each column, for each of two threads or so.
        pages = columns * min(6 * 2**20, 64 * max(len(span.rows) for span in self.spans))
        return Cost(math.inf, size + 32 * held * columns + pages)

    def run(
        self, budget: Budget, scheduler: str | None = None, watcher: Watcher | None = None
    ) -> FitReply | BatchReply:
        limits = budget.limits._replace(max_cells=math.inf)
        with contextlib.closing(_workers(scheduler, budget, watcher)) as workers:
            if self.stream.reading.choice.group_by:
                return fit_groups(self.stream, self.spans, self.spec, limits, workers)
            seen = observe_source(self.stream, self.spans, workers)
            return operations.fit(self.spec, seen, Budget(limits, budget.deadline))


def source_job(
    source: str, root: Path | None, wanted: Wanted, spec: FitSpec, budget: Budget
) -> SourceJob:
    """Refuses all that can be refused without a pass over the rows."""
    check(spec, budget)
    if per_row := sorted(spec.include & PER_ROW):
        raise FitError(
            f"A source gives no output for each row. Remove {listed(per_row)} from include, or "
            'include "fitted_model" and use it to predict.',
            "/options/include",
        )
    if spec.method.batch_size is not None:
        raise FitError(
            "Mini-batches need all the rows in memory. Leave out batch_size for a source.",
            "/options/method/batch_size",
        )
    contents = contents_of(find_files(source, root, budget.deadline), budget.deadline)
    if not contents.spans:
        raise source_error("The source's files have no rows.")
    reading = plan_reading(contents, wanted, formula_names(spec, budget.limits), budget.deadline)
    stream = Stream(reading, spec.drop_missing, width_of(spec, len(reading.choice.x)))
    return SourceJob(spec, stream, contents.spans)


def _workers(scheduler: str | None, budget: Budget, watcher: Watcher | None) -> Workers:
    if not scheduler:
        return Workers(budget.deadline, watcher)
    try:
        from fitd.sources.cluster import Cluster
    except ModuleNotFoundError:
        raise ClusterError(
            'FITD_SCHEDULER is set, but Dask is not installed. Install fitd\'s "cluster" extra.'
        ) from None
    return Cluster(scheduler, budget.deadline, watcher)
