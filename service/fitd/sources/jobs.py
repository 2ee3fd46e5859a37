"""A source, the columns wanted and the options, as a job for the service or the command line."""

import contextlib
import math
from pathlib import Path
from typing import Any

from fitd import operations
from fitd.data.rows import block_rows
from fitd.driver import check
from fitd.estimation.cost import Cost, expected_cost
from fitd.problem.memory import BASE_BYTES, working_bytes
from fitd.problem.spec import PER_ROW, FitSpec
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, listed
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.schema.responses import BatchResult
from fitd.sources.groups import fit_groups, most_held, result_of
from fitd.sources.parquet import Span, check_options, contents_of
from fitd.sources.paths import find_files
from fitd.sources.reading import Reading, ReadingPlan, plan_readings
from fitd.sources.rows import Stream, observe_source
from fitd.sources.workers import ClusterError, Watcher, Workers
from fitd.tables.choice import Wanted
from fitd.tables.datasets import check_member_count, member_id
from fitd.tables.options import ReadOptions


class SourceJob(Record, frozen=True):
    """One fit or a batch, whose rows are read from their files in each pass."""

    spec: FitSpec
    plan: ReadingPlan
    spans: list[Span]

    @property
    def y_name(self) -> str:
        return self.plan.choice.y_name

    @property
    def row_count(self) -> int:
        return sum(len(span.rows) for span in self.spans)

    def cost(self) -> Cost:
        """The memory is that of the most rows held at once: a sample, or some groups."""
        reading = self.plan.readings[0]
        held = min(self.row_count, most_held(reading))
        rows, columns = held * len(reading.choice.y), len(reading.choice.x)
        size = BASE_BYTES + expected_cost(self.spec, rows, columns).bytes
        width = self.spec.model.width(columns)
        size += working_bytes(self.spec, rows, rows // block_rows(width) + 1, width)
        # Arrow keeps a dictionary and a page of each column, for each of two threads or so.
        pages = reading.width * min(6 * 2**20, 64 * max(len(span.rows) for span in self.spans))
        return Cost(math.inf, size + 32 * held * reading.width + pages)

    def run(
        self, budget: Budget, scheduler: str | None = None, watcher: Watcher | None = None
    ) -> dict[str, Any]:
        """A fit's reply, or a batch's."""
        budget = Budget(budget.limits._replace(max_cells=math.inf), budget.deadline)
        with contextlib.closing(_workers(scheduler, budget, watcher)) as workers:
            if not self.plan.choice.is_wide:
                reply = self._fit(self.plan.readings[0], budget, workers)
                return {"columns": self.plan.columns, **reply}
            results: list[BatchResult] = []
            for reading in self.plan.readings:
                results += self._fit_series(reading, budget, workers)
                check_member_count(len(results), budget.limits)
            return {"columns": self.plan.columns, "results": results}

    def _fit(self, reading: Reading, budget: Budget, workers: Workers) -> Any:
        spec = self.spec
        stream = Stream(reading, spec.intake, spec.model.width(len(reading.choice.x)))
        if reading.labels:
            return fit_groups(stream, self.spans, spec, budget.limits, workers)
        return operations.fit(spec, observe_source(stream, self.spans, workers), budget)

    def _fit_series(self, reading: Reading, budget: Budget, workers: Workers) -> list[BatchResult]:
        """One y of a wide table. Each is read apart, which costs little in Parquet."""
        choice = reading.choice
        if reading.labels:
            groups = self._fit(reading, budget, workers)["results"]
            return [{**group, "id": member_id(choice, group["id"])} for group in groups]  # type: ignore[typeddict-item]
        return [result_of(choice.y_name, lambda: self._fit(reading, budget, workers))]


def source_job(
    source: str,
    root: Path | None,
    wanted: Wanted,
    options: ReadOptions,
    spec: FitSpec,
    budget: Budget,
) -> SourceJob:
    """Refuses all that can be refused without a pass over the rows."""
    check(spec, budget.limits)
    check_options(options)
    if per_row := sorted(spec.include & PER_ROW):
        raise FitError(
            f"A source gives no output for each row. Remove {listed(per_row)} from include, or "
            'include "fitted_model" and use it to predict.',
            "/options/include",
        )
    if spec.shared is not None:
        raise FitError(
            "Data sets that share parameters must all be in memory. Send one file of their rows in "
            f"place of a source, or leave out {form_field('shared')}.",
            "/options/shared",
        )
    if spec.method.batch_size is not None:
        raise FitError(
            "Mini-batches need all the rows in memory. Leave out batch_size for a source.",
            "/options/method/batch_size",
        )
    contents = contents_of(find_files(source, root, budget.deadline), budget.deadline)
    wanted = wanted._replace(for_all_rows=spec.for_all_rows)
    plan = plan_readings(contents, wanted, options, spec.model.typed_formula(budget.limits), budget)
    return SourceJob(spec, plan, contents.spans)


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
