"""`fitd fit`: the service's work on a file, in this process.

Loading the libraries takes longer than most fits. So the file is read while the solvers load, and
what only some runs need (Pydantic, Matplotlib, the code for sources) is imported where it is used.
"""

import math
import os
import sys
from argparse import Namespace
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from fitd.cli.output import check_outputs, complain, print_reply
from fitd.cli.reading import is_streamed, read_whole
from fitd.cli.terminal import Progress
from fitd.runtime.budget import Budget, Deadline, Limits
from fitd.runtime.errors import FitError
from fitd.runtime.threads import start, use_helpers
from fitd.runtime.wording import advise_flags

if TYPE_CHECKING:
    from fitd.jobs.tables import Job
    from fitd.sources.jobs import SourceJob


def fit_command(arguments: Namespace) -> NoReturn:
    """Fit, print, and end the process with its status."""
    advise_flags(vars(arguments))
    use_helpers(pa.cpu_count() - 1)
    progress, budget, status = Progress(), _budget(), 1
    try:
        job, reply = progress.watch(lambda: work(arguments, budget, progress))
        status = print_reply(reply, job.spec, job.y_name, arguments)
    except KeyboardInterrupt:
        budget.deadline.cancel()
        complain("interrupted")
        status = 130
    except BrokenPipeError:
        status = 141
    except FitError as error:
        complain(error.detail)
    except OSError as error:
        complain(f"{error.filename or arguments.path}: {error.strerror}")
    except MemoryError:
        complain("There is not enough memory for this file. Use fewer rows or columns.")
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


def work(arguments: Namespace, budget: Budget, progress: Progress) -> "tuple[Job | SourceJob, Any]":
    """The job that the arguments ask for, and its reply."""
    check_outputs(arguments)
    progress.stage = "Reading"
    content = None if is_streamed(arguments) else start(lambda: read_whole(arguments))
    from fitd.cli import jobs

    if content is None:
        return jobs.fit_source(arguments, budget, progress)
    job = jobs.held_job(content.result, arguments, budget)
    del content  # This frees the file's cells.
    return job, jobs.run(job, arguments, budget, progress)
