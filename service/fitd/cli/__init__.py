"""The `fitd` command. Each subcommand imports what it needs only when it runs."""

import argparse
import functools
import gc
import math
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from fitd import __version__

#: At Python's default, a fit spends a tenth of its time looking for garbage among the modules.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
_TAKEN_FOR_FLAG = re.compile(r"-(inf|infinity|[0-9]+\.|[0-9.]+e[-+]?[0-9]+)", re.IGNORECASE)
_EXAMPLES = """\
examples:
  fitd fit data.csv                                  the last column against the others
  fitd fit data.xlsx --x Time --y Signal --degree 2  a parabola
  fitd fit assay.csv --model four_pl --group-by Compound
  fitd fit assay.csv --model four_pl --group-by Compound --shared bottom top
  fitd fit plate.xlsx --x Dose --y '*' --model four_pl --csv ec50.csv --plot curves.png
  fitd fit logger.dat --header-row 2 --first-row 5 --missing-values=-9999 --missing drop
  fitd fit decay.tsv --formula "a*exp(-k*time)+c" --plot decay.png
  fitd fit standards.csv --model four_pl --readings 0.42 1.37
  fitd fit data.csv --loss huber --missing drop --json
  fitd fit data.csv --options '{"penalty": "lasso", "confidence": 0.99}'
  fitd fit "readings/*.parquet" --y signal           more rows than fit in memory
  cat request.json | fitd fit -
"""


class _Parser(argparse.ArgumentParser):
    """Lists the losses only when its help is shown, since they are slow to load."""

    loss: argparse.Action | None = None

    def format_help(self) -> str:
        if self.loss:
            from fitd.objectives.losses import LOSSES

            default, *others = (loss.name for loss in LOSSES)
            self.loss.help = ", ".join([f"{default} (default)", *others])
        return super().format_help()


def main() -> None:
    # fitd gives BLAS one thread. Unless it is told before NumPy loads, the others spin meanwhile.
    # And what MKL is told later holds only for the thread that tells it.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    arguments = command_parser().parse_args([_as_value(word) for word in sys.argv[1:]])
    if arguments.command == "serve":
        from fitd.http.server import serve

        serve(arguments.host, arguments.port, arguments.workers)
    else:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        from fitd.cli.fit import fit_command

        fit_command(arguments)


def _as_value(word: str) -> str:
    """argparse would take -1e-3 and -inf for flags, but no word that begins with a space."""
    return f" {word}" if _TAKEN_FOR_FLAG.fullmatch(word) else word


def command_parser() -> argparse.ArgumentParser:
    with_examples = {"epilog": _EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = _Parser("fitd", description="Fit curves to data.", **with_examples)  # type: ignore[arg-type]
    parser.add_argument("--version", action="version", version=f"fitd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_serve(commands.add_parser("serve", help="run the HTTP service"))
    _add_fit(commands.add_parser("fit", help="fit a model to a file", **with_examples))  # type: ignore[arg-type]
    return parser


def _add_serve(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run the HTTP service. Its settings are FITD_* environment variables."
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=_between(0, 65_535), default=8000, help="(default: %(default)s)")
    add("--workers", type=_between(1, 1024), metavar="N", help="processes (default: one a core)")


def _add_fit(parser: _Parser) -> None:
    parser.description = "Fit a model to a file, with no server."
    # A second --model or --sheet must not replace the first in silence.
    parser.register("action", None, _Once)
    parser.add_argument(
        "path",
        metavar="PATH",
        help="CSV, TSV, text (also gzipped), xlsx, ods, xls, Parquet, Arrow or a JSON request; "
        "- for stdin; or a folder or quoted glob of Parquet files, of any size",
    )
    _add_columns(parser)
    _add_reading(parser)

    group = parser.add_argument_group("the fit")
    add = group.add_mutually_exclusive_group().add_argument
    add("--model", metavar="NAME", help="linear (default), four_pl, peaks, spline, or a formula")
    add("--degree", type=_degree, metavar="N", help="a polynomial's degree, or auto")
    add("--formula", metavar="TEXT", help="in the columns' names; other names are parameters")
    add = group.add_argument
    parser.loss = add("--loss", metavar="NAME")
    add("--method", metavar="NAME", help="auto (default), qr, svd, gradient_descent, ...")
    add("--missing", choices=["error", "drop"], help="for rows with empty cells (default: error)")
    add(
        "--derived",
        action="append",
        default=[],
        metavar="NAME=FORMULA",
        help="a formula of the parameters, such as 'half_life=log(2)/k'; repeatable",
    )
    add("--intervals", choices=["auto", "profile", "wald"], help="(default: auto)")
    add("--standard-errors", choices=["classical", "hc3", "ar1"], help="(default: classical)")
    add(
        "--shared",
        nargs="*",
        action="extend",
        metavar="NAME",
        help="one fit to all the data sets, with these parameters in common",
    )
    add("--range", nargs=2, type=_end, metavar=("LOW", "HIGH"), help="fit only these x")
    add("--readings", nargs="+", type=_reading, metavar="Y", help="read their x off the curve")
    add("--options", metavar="JSON", help="the rest of a fit request")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the service's reply")
    add("--csv", metavar="FILE", help="save a table with a row for each fit; - prints it")
    add("--csv-decimal", choices=[".", ","], metavar="MARK", help=", for decimal commas in it")
    add("--plot", type=_picture, metavar="FILE", help="draw every fit to a .svg or .png file")
    add("--x-scale", choices=["linear", "log"], help="of the plot (default: log for doses)")
    add("--y-scale", choices=["linear", "log"], help="of the plot (default: linear)")


def _add_columns(parser: argparse.ArgumentParser) -> None:
    from fitd.data.roles import ROLES

    group = parser.add_argument_group("columns, by name or by number; each may be repeated")
    add = functools.partial(group.add_argument, action="append", default=[], metavar="COLUMN")
    add("--x", help="(default: those in the formula, or else the other numbers and dates)")
    add("--y", help="what to fit, each apart; '*' for all but x (default: the last numbers)")
    for role in ROLES:
        add("--" + role.name.replace("_", "-"), help=f"{role.holds}, or {role.otherwise}")
    add("--group-by", help="one fit for each of its labels")
    group.add_argument("--stack", action="store_true", help="several y are replicates in one fit")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the file is written, where it does not show").add_argument
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first with a table)")
    add("--header-row", type=_between(0, sys.maxsize), metavar="N", help="the names; 0 for none")
    add("--first-row", type=_between(1, sys.maxsize), metavar="N", help="the first row of data")
    add("--last-row", type=_between(1, sys.maxsize), metavar="N", help="the last row of data")
    add("--encoding", metavar="NAME", help="such as gbk or shift_jis")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="of dates such as 01/02/2024")
    add(
        "--missing-values",
        action="append",
        default=[],
        metavar="TEXT",
        help="a further cell that is missing, such as ND or -9999; repeatable",
    )


class _Once(argparse.Action):
    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{flag} is given twice. Give it once.")
        setattr(namespace, self.dest, values)


def _between(least: int, most: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"should be from {least} to {most}")
        return int(text)

    return integer


def _degree(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError("should be a whole number, or auto")
    return text if text == "auto" else int(text)


def _end(text: str) -> float | str | None:
    """A number, inf for an open end, or else a date for the request to judge."""
    try:
        return None if math.isinf(float(text)) else float(text)
    except ValueError:
        return text


def _reading(text: str) -> float | None:
    try:
        return None if text.lower() in ("na", "nan", "null") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} should be a number, or NA") from None


def _picture(path: str) -> str:
    if not path.lower().endswith((".svg", ".png")):
        raise argparse.ArgumentTypeError("should end in .svg or .png")
    return path
