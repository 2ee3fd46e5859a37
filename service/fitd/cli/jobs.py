"""The job that the arguments of `fitd fit` ask for. Importing this loads the solvers."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fitd.cli.options import options_of
from fitd.cli.terminal import Progress
from fitd.data.dataset import Dataset
from fitd.jobs.tables import Job, choose_columns, default_options, refuse_extras, table_job
from fitd.problem.spec import FitSpec
from fitd.runtime.budget import Budget
from fitd.tables.choice import Wanted
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

if TYPE_CHECKING:
    from fitd.sources.jobs import SourceJob


def held_job(read: Callable[[], Table | bytes], arguments: Namespace, budget: Budget) -> Job:
    """`read` waits for the file's content, which a wrong option need not."""
    wanted, options = Wanted.of(arguments), options_of(arguments)
    spec = _spec(wanted, options)
    content = read()
    if isinstance(content, Table):
        choice = choose_columns(content, wanted, spec, budget.limits)
        return table_job(content, choice, spec, budget.limits)
    from fitd.jobs.documents import request_job
    from fitd.schema.json.decode import decode

    return request_job(content, decode, wanted, options)


def run(job: Job, arguments: Namespace, budget: Budget, progress: Progress) -> Any:
    """Give the job's reply, and save its picture if one is wanted."""
    _check_printable(job.spec, arguments)
    data = job.data
    size = f"{len(data.y):,} rows" if isinstance(data, Dataset) else f"{len(data):,} data sets"
    progress.stage = f"Fitting {size}"
    if arguments.plot is None:
        return job.run(budget)
    from fitd.plots import plot_job
    from fitd.plots.query import PlotQuery

    query = PlotQuery(
        format="png" if arguments.plot.lower().endswith(".png") else "svg",
        x_scale=arguments.x_scale,
        y_scale=arguments.y_scale or "linear",
    )
    reply, picture = plot_job(job, budget, query)
    Path(arguments.plot).write_bytes(picture)
    return reply


def fit_source(arguments: Namespace, budget: Budget, progress: Progress) -> "tuple[SourceJob, Any]":
    """The job that streams the path's files, and its reply."""
    from fitd.sources.jobs import source_job

    wanted = Wanted.of(arguments)
    spec = _spec(wanted, options_of(arguments))
    job = source_job(arguments.path, None, wanted, ReadOptions.of(arguments), spec, budget)
    _check_printable(spec, arguments)
    return job, job.run(budget, os.environ.get("FITD_SCHEDULER"), progress.show_pass)


def _spec(wanted: Wanted, options: dict[str, Any]) -> FitSpec:
    options = default_options(wanted) | options
    if not options:
        return FitSpec()
    from fitd.schema.requests import TableOptions
    from fitd.schema.validation import validate

    return validate(TableOptions, options).to_spec()


def _check_printable(spec: FitSpec, arguments: Namespace) -> None:
    if arguments.csv == "-":
        refuse_extras(spec, "give --csv a file")
