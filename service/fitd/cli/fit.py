"""`fitd fit`: the service's work on a file, in this process."""

import contextlib
import gc
import math
import mmap
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import orjson
import pyarrow as pa

from fitd.cli.source import is_source, show_pass
from fitd.cli.terminal import Progress, printable
from fitd.fitting.spec import FitSpec
from fitd.presentation.report import report
from fitd.runtime.budget import Budget, Deadline, Limits
from fitd.runtime.errors import FitError
from fitd.runtime.threads import start
from fitd.tables.choice import Wanted
from fitd.tables.formats import read_file
from fitd.tables.limits import FileLimits
from fitd.tables.table import Table

if TYPE_CHECKING:
    from fitd.sources.jobs import SourceJob
    from fitd.tables.jobs import Job


def fit_command(arguments: Namespace) -> NoReturn:
    # The reader waits this long for the GIL, each time, while modules are imported.
    sys.setswitchinterval(0.0005)
    progress, budget, status = Progress(), _budget(), 1
    try:
        job, reply = progress.watch(lambda: _work(arguments, budget, progress))
        status = _print(job, reply, arguments.json)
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
        from fitd.settings import Settings

        try:
            settings = Settings()
        except ValueError as error:
            sys.exit(f"fitd: a FITD_* setting is wrong. {error}")
        limits = settings.limits()
        seconds = settings.max_seconds if "max_seconds" in settings.model_fields_set else seconds
    return Budget(limits._replace(max_cells=math.inf), Deadline(seconds))


def _work(
    arguments: Namespace, budget: Budget, progress: Progress
) -> tuple["Job | SourceJob", Any]:
    progress.stage = "Reading"
    job = _prepare(arguments, budget)
    from fitd.data.dataset import Dataset
    from fitd.tables.jobs import Job

    if not isinstance(job, Job):
        return job, job.run(budget, os.environ.get("FITD_SCHEDULER"), show_pass(progress))
    data = job.data
    size = f"{len(data.y):,} rows" if isinstance(data, Dataset) else f"{len(data):,} groups"
    progress.stage = f"Fitting {size}"
    if arguments.plot is None:
        return job, job.run(budget)
    if not isinstance(data, Dataset):
        raise FitError("--plot draws one fit, and this is a batch. Leave out --plot or --group-by.")
    from fitd.plots import plot

    is_png = arguments.plot.lower().endswith(".png")
    reply, picture = plot(job.spec, data, budget, "png" if is_png else "svg", job.y_name)
    Path(arguments.plot).write_bytes(picture)
    return job, reply


def _prepare(arguments: Namespace, budget: Budget) -> "Job | SourceJob":
    # The file is parsed, mostly without the GIL, while one core loads the solvers.
    cores = pa.cpu_count()
    pa.set_cpu_count(max(1, cores - 1))
    reading = start(lambda: None if is_source(arguments) else _read(arguments))
    from fitd.runtime.threads import use_threads
    from fitd.schema.json.decode import decode
    from fitd.tables.jobs import table_job

    document, spec = _options(arguments, decode)
    if not reading.done():
        _load_common_kernels()
    gc.freeze()
    gc.enable()
    pa.set_cpu_count(cores)
    use_threads(cores)
    wanted = Wanted(
        tuple(arguments.x), arguments.y, arguments.weights, arguments.sigma, arguments.group_by
    )
    content = reading.result()
    if content is None:
        from fitd.sources.jobs import source_job

        return source_job(arguments.path, None, wanted, spec, budget)
    if isinstance(content, bytes):
        from fitd.tables.documents import request_job

        return request_job(content, decode, wanted, document)
    return table_job(content, wanted, spec, budget.limits)


def _load_common_kernels() -> None:
    """By a fit that is just large enough to go by passes, while a large file is being read."""
    from fitd import operations
    from fitd.data.dataset import Columns, Dataset
    from fitd.data.rows import STACK_ROWS

    x = np.arange(STACK_ROWS + 1.0)
    operations.fit(FitSpec(), Dataset(Columns(("x",), x[:, None]), np.sqrt(x)), Budget())


def _read(arguments: Namespace) -> Table | bytes:
    with sys.stdin.buffer if arguments.path == "-" else open(arguments.path, "rb") as file:
        # A pipe has no size, and a large file is not worth copying.
        is_large = arguments.path != "-" and os.fstat(file.fileno()).st_size > 2**20
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
    return read_file(data, FileLimits(), arguments.sheet, arguments.group_by)


def _options(
    arguments: Namespace, decode: Callable[[bytes], Any]
) -> tuple[dict[str, Any], FitSpec]:
    """The flags and --options as one document, and what it asks for."""
    flags = {key: getattr(arguments, key) for key in ("model", "loss", "method", "missing")}
    if arguments.degree is not None:
        flags["model"] = {"type": "polynomial", "degree": arguments.degree}
    if arguments.formula is not None:
        flags["model"] = {"type": "formula", "formula": arguments.formula}
    flags = {key: value for key, value in flags.items() if value is not None}
    if not flags and arguments.options is None:
        return {}, FitSpec()  # With nothing to validate, Pydantic need not be loaded.
    from fitd.schema.requests import FitOptions
    from fitd.schema.validation import validate
    from fitd.tables.documents import decode_options

    document = decode_options(
        os.fsencode("{}" if arguments.options is None else arguments.options), decode
    )
    for key in flags.keys() & document.keys():
        raise FitError(f'"{key}" is given by a flag and in --options. Give it once.')
    return document | flags, validate(FitOptions, document | flags).to_spec()


def _print(job: "Job | SourceJob", reply: Any, as_json: bool) -> int:
    """Gives the exit status, by which a script can tell that a batch is incomplete."""
    if as_json:
        flags = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        output = orjson.dumps(reply, np.ascontiguousarray, flags)
    else:
        text = printable(report(reply, job.y_name, job.spec.confidence))
        output = text.encode(sys.stdout.encoding, "backslashreplace")
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
    failed = [result for result in reply.get("results", ()) if "error" in result]
    for result in failed:
        _complain(f"{result['id']}: {result['error']['detail']}")
    return 0 if not failed else 3 if len(failed) < len(reply["results"]) else 1


def _complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"fitd: {printable(message)}", file=sys.stderr, flush=True)
