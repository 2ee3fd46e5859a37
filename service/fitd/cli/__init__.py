"""The `fitd` command. Each subcommand imports what it needs only when it runs."""

import argparse
import gc
import os
from collections.abc import Callable

from fitd import __version__

_EXAMPLES = """\
examples:
  fitd fit data.csv                                  the last column against the others
  fitd fit data.xlsx --x Time --y Signal --degree 2  a parabola
  fitd fit assay.csv --model four_pl --group-by Compound
  fitd fit decay.tsv --formula "a*exp(-k*time)+c" --plot decay.png
  fitd fit data.csv --loss huber --missing drop --json
  fitd fit data.csv --options '{"penalty": "lasso", "confidence": 0.99}'
  fitd fit "readings/*.parquet" --y signal           more rows than fit in memory
  cat request.json | fitd fit -
"""


def main() -> None:
    arguments = _parser().parse_args()
    if arguments.command == "serve":
        from fitd.http.server import serve

        serve(arguments.host, arguments.port, arguments.workers)
    else:
        # fitd gives BLAS one thread. Left alone, the others would spin while the file is read.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # Collecting garbage while modules load would find nothing. `_prepare` turns it on again.
        gc.disable()
        from fitd.cli.fit import fit_command

        fit_command(arguments)


def _parser() -> argparse.ArgumentParser:
    with_examples = {"epilog": _EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser("fitd", description="Fit curves to data.", **with_examples)  # type: ignore[arg-type]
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


def _add_fit(parser: argparse.ArgumentParser) -> None:
    parser.description = "Fit a model to a file, with no server."
    parser.add_argument(
        "path",
        metavar="PATH",
        help="CSV, TSV, text (also gzipped), xlsx, Parquet, Arrow or a JSON request; - for stdin; "
        "or a folder or quoted glob of Parquet files, of any size",
    )
    add = parser.add_argument_group("columns, by name or by number").add_argument
    add(
        "--x",
        action="append",
        default=[],
        metavar="COLUMN",
        help="repeatable (default: those in the formula, or else the other numbers and dates)",
    )
    add("--y", metavar="COLUMN", help="what to fit (default: the last column of numbers)")
    add("--weights", metavar="COLUMN", help="relative weights")
    add("--sigma", metavar="COLUMN", help="absolute standard deviations")
    add("--group-by", metavar="COLUMN", help="one fit for each of its values")
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first with a table)")

    group = parser.add_argument_group("the fit")
    add = group.add_mutually_exclusive_group().add_argument
    add("--model", metavar="NAME", help="linear (default), exponential, gaussian, four_pl, ...")
    add("--degree", type=_degree, metavar="N", help="a polynomial's degree, or auto")
    add("--formula", metavar="TEXT", help="in the columns' names; other names are parameters")
    add = group.add_argument
    add("--loss", metavar="NAME", help="l2 (default), l1, linf, quantile, huber or bisquare")
    add("--method", metavar="NAME", help="auto (default), qr, svd, gradient_descent, ...")
    add("--missing", choices=["error", "drop"], help="for rows with empty cells (default: error)")
    add("--options", metavar="JSON", help="the rest of a fit request")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the service's reply")
    add("--plot", type=_picture, metavar="FILE", help="draw the fit to a .svg or .png file")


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


def _picture(path: str) -> str:
    if not path.lower().endswith((".svg", ".png")):
        raise argparse.ArgumentTypeError("should end in .svg or .png")
    return path
