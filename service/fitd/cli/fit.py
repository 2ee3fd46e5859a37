"""`fitd fit`: the service's work on a file, in this process."""

import contextlib
import math
import mmap
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa

from fitd.cli.source import is_source, show_pass
from fitd.cli.terminal import Progress, printable
from fitd.data.dataset import Dataset, Readings
from fitd.jobs.documents import decode_options, request_job
from fitd.jobs.formats import read_file
from fitd.jobs.tables import Job, choose_columns, default_options, refuse_extras, table_job
from fitd.plots import plot_job
from fitd.plots.query import PlotQuery
from fitd.presentation.report import report
from fitd.presentation.results import as_csv
from fitd.runtime.budget import Budget, Deadline, Limits
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.threads import use_threads
from fitd.runtime.wording import advise_flags
from fitd.schema.json.decode import decode
from fitd.schema.json.encode import dumps
from fitd.schema.requests import TableOptions
from fitd.schema.validation import validate
from fitd.settings import Settings
from fitd.sources.jobs import SourceJob, source_job
from fitd.tables.choice import Wanted
from fitd.tables.limits import FileLimits
from fitd.tables.options import ReadOptions
from fitd.tables.table import Table

#: A larger file is mapped into memory, which saves copying it.
_MAPPED_BYTES = 2**20


def fit_command(arguments: Namespace) -> NoReturn:
    """Fit, print, and end the process with its status."""
    advise_flags(vars(arguments))
    use_threads(pa.cpu_count())
    progress, budget, status = Progress(), _budget(), 1
    try:
        job, reply = progress.watch(lambda: work(arguments, budget, progress))
        status = _print(job, reply, arguments)
    except KeyboardInterrupt:
        budget.deadline.cancel()
        _complain("interrupted")
        status = 130
    except BrokenPipeError:
        status = 141
    except FitError as error:
        _complain(error.detail)
    except OSError as error:
        _complain(f"{error.filename or arguments.path}: {error.strerror}")
    except MemoryError:
        _complain("There is not enough memory for this file. Use fewer rows or columns.")
    # Unloading the libraries takes longer than most fits, and threads may still be at work.
    os._exit(status)


def _budget() -> Budget:
    """Sizes are not limited here, and nor is time unless FITD_MAX_SECONDS says so."""
    limits, seconds = Limits(), math.inf
    if any(name.upper().startswith("FITD_MAX_") for name in os.environ):
        try:
            settings = Settings()
        except ValueError as error:
            sys.exit(f"fitd: a FITD_* setting is wrong. {error}")
        limits = settings.limits()
        seconds = settings.max_seconds if "max_seconds" in settings.model_fields_set else seconds
    return Budget(limits._replace(max_cells=math.inf), Deadline(seconds))


def work(arguments: Namespace, budget: Budget, progress: Progress) -> tuple[Job | SourceJob, Any]:
    _check_outputs(arguments)
    progress.stage = "Reading"
    job = _prepare(arguments, budget)
    if arguments.csv == "-":
        refuse_extras(job.spec, "give --csv a file")
    if isinstance(job, SourceJob):
        return job, job.run(budget, os.environ.get("FITD_SCHEDULER"), show_pass(progress))
    data = job.data
    size = f"{len(data.y):,} rows" if isinstance(data, Dataset) else f"{len(data):,} data sets"
    progress.stage = f"Fitting {size}"
    if arguments.plot is None:
        return job, job.run(budget)
    query = PlotQuery(
        format="png" if arguments.plot.lower().endswith(".png") else "svg",
        x_scale=arguments.x_scale,
        y_scale=arguments.y_scale or "linear",
    )
    reply, picture = plot_job(job, budget, query)
    Path(arguments.plot).write_bytes(picture)
    return job, reply


def _check_outputs(arguments: Namespace) -> None:
    """Before the work, which may be long."""
    if arguments.csv_decimal and arguments.csv is None:
        raise FitError("--csv-decimal needs --csv. Add that, or leave it out.")
    if (arguments.x_scale or arguments.y_scale) and arguments.plot is None:
        raise FitError("--x-scale and --y-scale need --plot. Add that, or leave them out.")
    if arguments.csv == "-" and arguments.json:
        raise FitError("--csv - and --json would both print. Give --csv a file.")
    if arguments.csv == "-" and arguments.readings:
        raise FitError("--csv - has no place for --readings. Give --csv a file.")
    for flag, name in (("--csv", arguments.csv), ("--plot", arguments.plot)):
        if name in (None, "-"):
            continue
        path = Path(name)
        if not path.parent.is_dir():
            raise FitError(f"{flag} {name}: there is no such folder.")
        if path.exists() and os.path.exists(arguments.path) and path.samefile(arguments.path):
            raise FitError(f"{flag} would overwrite the data. Give it another name.")


def _prepare(arguments: Namespace, budget: Budget) -> Job | SourceJob:
    wanted, options = Wanted.of(arguments), ReadOptions.of(arguments)
    document = _options(arguments)
    spec = validate(TableOptions, default_options(wanted) | document).to_spec()
    if is_source(arguments):
        return source_job(arguments.path, None, wanted, options, spec, budget)
    content = read_file(_content(arguments.path), FileLimits(), options, wanted.group_by)
    if not isinstance(content, Table):
        return request_job(content, decode, wanted, document)
    choice = choose_columns(content, wanted, spec, budget.limits)
    return table_job(content, choice, spec, budget.limits)


def _content(path: str) -> bytes | mmap.mmap:
    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        # A pipe has no size.
        is_large = path != "-" and os.fstat(file.fileno()).st_size > _MAPPED_BYTES
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()


def _options(arguments: Namespace) -> dict[str, Any]:
    """The flags and --options as one document."""
    plain = (
        "range",
        "model",
        "loss",
        "method",
        "missing",
        "intervals",
        "standard_errors",
        "shared",
    )
    flags = {key: getattr(arguments, key) for key in plain}
    flags["derived"] = _named_formulas(arguments.derived) or None
    if arguments.degree is not None:
        flags["model"] = {"type": "polynomial", "degree": arguments.degree}
    if arguments.formula is not None:
        flags["model"] = {"type": "formula", "formula": arguments.formula}
    if arguments.readings is not None:
        flags["predict"] = {"y": arguments.readings}
    flags = {key: value for key, value in flags.items() if value is not None}
    if arguments.options is None:
        return flags
    document = decode_options(os.fsencode(arguments.options), decode)
    for key in flags.keys() & document.keys():
        raise FitError(f'"{key}" is given by a flag and in --options. Give it once.')
    return document | flags


def _named_formulas(pairs: list[str]) -> dict[str, str]:
    formulas: dict[str, str] = {}
    for pair in pairs:
        name, _, formula = (part.strip() for part in pair.partition("="))
        if not (name and formula):
            raise FitError(f"--derived {quoted(pair)} should be NAME=FORMULA.")
        if name in formulas:
            raise FitError(f"--derived names {quoted(name)} twice. Give it once.")
        formulas[name] = formula
    return formulas


def _print(job: Job | SourceJob, reply: Any, arguments: Namespace) -> int:
    """Gives the exit status, by which a script can tell that a batch is incomplete."""
    if arguments.csv not in (None, "-"):
        Path(arguments.csv).write_bytes(
            as_csv(reply, job.spec.confidence, arguments.csv_decimal or ".")
        )
    if arguments.csv == "-":
        output = as_csv(reply, job.spec.confidence, arguments.csv_decimal or ".")
        output = printable(output.decode().replace("\r\n", "\n")).encode()
    elif arguments.json:
        output = dumps(reply) + b"\n"
    else:
        readings = job.spec.predict.y if isinstance(job.spec.predict, Readings) else ()
        text = printable(report(reply, job.y_name, job.spec.confidence, readings))
        output = text.encode(sys.stdout.encoding, "backslashreplace")
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
    failed = [result for result in reply.get("results", ()) if "error" in result]
    for result in failed:
        _complain(f"{result['id']}: {result['error']['detail']}")
    if not failed:
        return 0
    return 3 if len(failed) < len(reply["results"]) else 1


def _complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"fitd: {printable(message)}", file=sys.stderr, flush=True)
