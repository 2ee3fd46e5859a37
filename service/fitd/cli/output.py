"""What `fitd fit` prints and saves."""

import contextlib
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fitd.cli.terminal import printable
from fitd.data.dataset import Readings
from fitd.presentation.report import report
from fitd.presentation.results import as_csv
from fitd.runtime.errors import FitError
from fitd.schema.json.encode import dumps

if TYPE_CHECKING:
    from fitd.problem.spec import FitSpec


def check_outputs(arguments: Namespace) -> None:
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


def print_reply(reply: Any, spec: "FitSpec", y_name: str, arguments: Namespace) -> int:
    """Gives the exit status, by which a script can tell that a batch is incomplete."""
    if arguments.csv not in (None, "-"):
        Path(arguments.csv).write_bytes(
            as_csv(reply, spec.confidence, arguments.csv_decimal or ".")
        )
    if arguments.csv == "-":
        output = as_csv(reply, spec.confidence, arguments.csv_decimal or ".")
        output = printable(output.decode().replace("\r\n", "\n")).encode()
    elif arguments.json:
        output = dumps(reply) + b"\n"
    else:
        readings = spec.predict.y if isinstance(spec.predict, Readings) else ()
        text = printable(report(reply, y_name, spec.confidence, readings))
        output = text.encode(sys.stdout.encoding, "backslashreplace")
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
    failed = [result for result in reply.get("results", ()) if "error" in result]
    for result in failed:
        complain(f"{result['id']}: {result['error']['detail']}")
    if not failed:
        return 0
    return 3 if len(failed) < len(reply["results"]) else 1


def complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"fitd: {printable(message)}", file=sys.stderr, flush=True)
