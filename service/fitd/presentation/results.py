"""Fits as one table, with a row for each: for spreadsheets, the terminal and Python."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

#: A number, a name or a message. None is a value that does not exist.
Cell = float | int | str | bool | None
#: Columns of equal length, by name.
ResultsTable = dict[str, list[Cell]]

JOINT_ID = "(joint)"
#: A quantity's columns are its name with each of these endings.
ENDINGS = ("", "_standard_error", "_low", "_high")

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA_SIGNS = ("=", "+", "-", "@")


def results_table(
    reply: Mapping[str, Any], with_joint: bool = False, confidence: float | None = None
) -> ResultsTable:
    """The table of a batch's reply, or the one row of a fit's.

    Its columns are `id`; each parameter's and derived quantity's value, standard error and
    interval; the norms and statistics; `warnings` and `error`. `with_joint` adds a last row for
    the joint fit of data sets that share parameters, and `confidence` a column with that level.
    """
    results = batch_results(reply, with_joint)
    facts = [_facts(result.get("fit")) for result in results]
    estimates = [quantities(result.get("fit")) for result in results]

    ids: ResultsTable = {"id": [result["id"] for result in results]}
    rest: ResultsTable = {key: [own.get(key) for own in facts] for key in keys_of(facts)}
    if confidence is not None:
        rest["confidence"] = [confidence] * len(results)
    rest["warnings"] = [" ".join(warning_codes(result.get("fit"))) for result in results]
    rest["error"] = [result["error"]["detail"] if "error" in result else "" for result in results]

    table = dict(ids)
    for name in keys_of(estimates):
        # A formula may well have a parameter `n`, as the statistics do.
        heading = name
        while any(heading + ending in table or heading + ending in rest for ending in ENDINGS):
            heading = f"parameter_{heading}"
        rows = [_estimate(own.get(name)) for own in estimates]
        for ending, column in zip(ENDINGS, zip(*rows, strict=True), strict=True):
            table[heading + ending] = list(column)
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


def quantities(fit: Mapping[str, Any] | None) -> dict[str, Mapping[str, Any]]:
    """The parameters, and then the derived quantities."""
    return {} if fit is None else {**fit["parameters"], **fit.get("derived", {})}


def warning_codes(fit: Mapping[str, Any] | None) -> list[str]:
    return [] if fit is None else list(dict.fromkeys(item["code"] for item in fit["warnings"]))


def keys_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """In order of first appearance. Fits differ in their parameters where a degree is chosen."""
    return list(dict.fromkeys(key for row in rows for key in row))


def _estimate(found: Mapping[str, Any] | None) -> list[Cell]:
    if found is None:
        return [None] * len(ENDINGS)
    interval = (None, None) if found["interval"] is None else found["interval"]
    return [_finite(number) for number in (found["value"], found["standard_error"], *interval)]


def _facts(fit: Mapping[str, Any] | None) -> dict[str, Cell]:
    if fit is None:
        return {}
    numbers = {
        # Without its origin, a curve's parameters would be misread.
        **({"x_origin": fit["x_origin"]} if "x_origin" in fit else {}),
        **{f"residual_{norm}": size for norm, size in fit["residual_norms"].items()},
        **fit["statistics"],
        "iterations": fit["iterations"],
    }
    if fit.get("is_joint"):
        numbers |= {
            f"differs_p_value[{name}]": own["p_value"] for name, own in fit["tests"].items()
        }
    facts: dict[str, Cell] = {key: _finite(number) for key, number in numbers.items()}
    return facts | {"converged": bool(fit["converged"])}


def _finite(number: float | None) -> float | None:
    if number is None or not math.isfinite(number):
        return None
    return number if isinstance(number, int) else float(number)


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
        return repr(cell).replace(".", decimal)
    return _as_text(cell) if isinstance(cell, str) else cell


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running `=1+1`, or from rewriting `007` or `1E5`."""
    # A spreadsheet may be set to split at more separators than the one that was written.
    name = re.sub(r"(?<=[,;\t\r\n])(?=[ \"]*[=@]|[ \"]*[-+][^\d ])", "'", name)
    if _NUMBER.fullmatch(name):
        return name if f"{float(name):.15g}" == name else f"'{name}"
    return f"'{name}" if name.lstrip().startswith(_FORMULA_SIGNS) else name
