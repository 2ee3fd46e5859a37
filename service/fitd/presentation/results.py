"""Fits as one table, with a row for each: for spreadsheets, the terminal and Python."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

#: A number, a name or a message. None, NaN or infinity is a value that does not exist.
Cell = float | int | str | bool | None
#: Columns of equal length, by name.
ResultsTable = dict[str, list[Cell]]

JOINT_ID = "(joint)"
#: A quantity's columns are its name with each of these endings.
ENDINGS = ("", "_standard_error", "_low", "_high")

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA_SIGNS = ("=", "+", "-", "@")
#: What stands in the row of a data set that has an error, or that lacks a quantity.
_NO_FIT: Mapping[str, Any] = {"residual_norms": {}, "statistics": {}}
_NO_ESTIMATE = dict.fromkeys(["value", "standard_error", "interval"])


def results_table(
    reply: Mapping[str, Any], with_joint: bool = False, confidence: float | None = None
) -> ResultsTable:
    """The table of a batch's reply, or the one row of a fit's.

    Its columns are `id`; each parameter's and derived quantity's value, standard error and
    interval; the norms and statistics; `warnings` and `error`. `with_joint` adds a last row for
    the joint fit of data sets that share parameters, and `confidence` a column with that level.
    """
    results = batch_results(reply, with_joint)
    fits = [result.get("fit") for result in results]
    estimates = list(map(quantities, fits))

    ids: ResultsTable = {"id": [result["id"] for result in results]}
    rest = _facts([fit or _NO_FIT for fit in fits])
    if confidence is not None:
        rest["confidence"] = [confidence] * len(results)
    rest["warnings"] = [" ".join(warning_codes(fit)) for fit in fits]
    rest["error"] = [result["error"]["detail"] if "error" in result else "" for result in results]

    table = dict(ids)
    for name in keys_of(estimates):
        # A formula may well have a parameter `n`, as the statistics do.
        heading = name
        while any(heading + ending in table or heading + ending in rest for ending in ENDINGS):
            heading = f"parameter_{heading}"
        columns = _estimates([own.get(name, _NO_ESTIMATE) for own in estimates])
        for ending, column in zip(ENDINGS, columns, strict=True):
            table[heading + ending] = column
    return table | rest


def batch_results(reply: Mapping[str, Any], with_joint: bool) -> list[Mapping[str, Any]]:
    """Each row's `id`, with its `fit` or its `error`."""
    if "results" not in reply:
        y = reply.get("columns", {}).get("y", "y")
        return [{"id": y if isinstance(y, str) else ", ".join(y), "fit": reply}]
    results = list(reply["results"])
    if with_joint and "joint" in reply:
        # A parameter such as ec50[A] already stands in its member's row.
        joint, plain = reply["joint"], quantities(results[0].get("fit"))
        shared = {name: found for name, found in joint["parameters"].items() if name in plain}
        results.append({"id": JOINT_ID, "fit": {**joint, "parameters": shared, "is_joint": True}})
    return results


def quantities(fit: Mapping[str, Any] | None) -> Mapping[str, Mapping[str, Any]]:
    """The parameters, and then the derived quantities."""
    if fit is None:
        return {}
    return fit["parameters"] | fit["derived"] if "derived" in fit else fit["parameters"]


def warning_codes(fit: Mapping[str, Any] | None) -> list[str]:
    if fit is None or not fit["warnings"]:
        return []
    return list(dict.fromkeys(item["code"] for item in fit["warnings"]))


def keys_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """In order of first appearance. Fits differ in their parameters where a degree is chosen."""
    orders = dict.fromkeys(map(tuple, rows))
    return list(dict.fromkeys(itertools.chain.from_iterable(orders)))


def _estimates(entries: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """One quantity's columns, in the order of `ENDINGS`."""
    intervals = [entry["interval"] or (None, None) for entry in entries]
    return [
        [entry["value"] for entry in entries],
        [entry["standard_error"] for entry in entries],
        [low for low, _ in intervals],
        [high for _, high in intervals],
    ]


def _facts(fits: Sequence[Mapping[str, Any]]) -> ResultsTable:
    """The columns that follow the quantities', but for those that no fit has."""
    # Without its origin, a curve's parameters would be misread.
    facts = _columns(fits, ["x_origin"])
    for part, prefix in (("residual_norms", "residual_"), ("statistics", "")):
        rows = [fit[part] for fit in fits]
        facts |= {prefix + key: cells for key, cells in _columns(rows, keys_of(rows)).items()}
    facts |= _columns(fits, ["iterations", "converged"])
    if fits and fits[-1].get("is_joint"):
        for name, test in fits[-1]["tests"].items():
            above = [None] * (len(fits) - 1)
            facts[f"differs_p_value[{name}]"] = [*above, test["p_value"]]
    return facts


def _columns(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> ResultsTable:
    """Of those keys that some row has."""
    return {key: [row.get(key) for row in rows] for key in keys if any(key in row for row in rows)}


def as_csv(reply: Mapping[str, Any], confidence: float, decimal: Literal[".", ","] = ".") -> bytes:
    """A reply's table for a spreadsheet, with the level of its intervals."""
    table = results_table(reply, with_joint=True, confidence=confidence)
    return table_as_csv([*table.items()], decimal)


def table_as_csv(columns: Sequence[tuple[str, list[Cell]]], decimal: Literal[".", ","]) -> bytes:
    """Headings and their cells. Decimal commas go with semicolons between the cells."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="," if decimal == "." else ";")
    writer.writerow(_as_text(heading) for heading, _ in columns)
    for row in zip(*(cells for _, cells in columns), strict=True):
        writer.writerow(_written(cell, decimal) for cell in row)
    content = text.getvalue()
    # Excel takes a file for UTF-8 only if it begins with a byte order mark.
    return content.encode("ascii" if content.isascii() else "utf-8-sig", "replace")


def _written(cell: Cell, decimal: str) -> Cell:
    if isinstance(cell, float):
        return repr(float(cell)).replace(".", decimal) if math.isfinite(cell) else None
    return _as_text(cell) if isinstance(cell, str) else cell


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running `=1+1`, or from rewriting `007` or `1E5`."""
    # A spreadsheet may be set to split at more separators than the one that was written.
    name = re.sub(r"(?<=[,;\t\r\n])(?=[ \"]*[=@]|[ \"]*[-+][^\d ])", "'", name)
    if _NUMBER.fullmatch(name):
        return name if f"{float(name):.15g}" == name else f"'{name}"
    return f"'{name}" if name.lstrip().startswith(_FORMULA_SIGNS) else name
