"""A reply as text for people."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_STATISTICS = {
    "r_squared": "R²",
    "adjusted_r_squared": "adjusted R²",
    "residual_sd": "residual sd",
    "scale": "robust scale",
    "aic": "AIC",
}


def report(reply: Mapping[str, Any], y_name: str, confidence: float) -> str:
    if "results" not in reply:
        return _fit(reply, y_name, confidence)
    return "\n".join(
        f"== {result['id']} ==\n"
        + (_fit(result["fit"], y_name, confidence) if "fit" in result else "No fit.\n")
        for result in reply["results"]
    )


def _fit(fit: Mapping[str, Any], y_name: str, confidence: float) -> str:
    level = f"{100 * confidence:g}%"
    parameters = [["Parameter", "Value", "Std. error", f"{level} low", f"{level} high", "p"]]
    for name, found in fit["parameters"].items():
        error, p_value = found["standard_error"], found["p_value"]
        digits = _digits(found["value"], error)
        value, low, high = (_number(n, digits) for n in (found["value"], *_pair(found["interval"])))
        parameters.append([name, value, _number(error, 4), low, high, _number(p_value, 2)])

    statistics, method = fit["statistics"], fit["method"]
    if fit["iterations"]:
        steps = f"{fit['iterations']:,} iteration{'s' * (fit['iterations'] > 1)}"
        method += f", {fit['stop_reason'].replace('_', ' ')} after {steps}"
    quality = {label: statistics.get(key) for key, label in _STATISTICS.items()}
    facts = {
        "Rows": f"{statistics['n']:,}",
        "Residual norms": _listing(fit["residual_norms"]),
        "Quality": _listing(quality),
        "Method": method,
        "Chosen": _listing(
            {key: fit.get("selection", {}).get(key) for key in ("degree", "lambda")}
        ),
        "x measured from": _number(fit["x_origin"], 17) if "x_origin" in fit else "",
    }
    sections = [
        f"{y_name} = {fit['equation']}",
        _table(parameters),
        "\n".join(f"{label:<16}{text}" for label, text in facts.items() if text),
        _predictions(fit["predictions"], level) if "predictions" in fit else "",
        "\n".join(f"Warning ({item['code']}): {item['message']}" for item in fit["warnings"]),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def ranking_report(reply: Mapping[str, Any]) -> str:
    """A comparison: the candidates from best to worst, and why the others have no fit."""
    rows = [["Model", "AICc", "Weight", "R²", "Warnings"]]
    for entry in reply["ranking"]:
        fit = entry["fit"]
        numbers = (_number(entry["aicc"]), f"{entry['weight']:.3f}")
        codes = " ".join(dict.fromkeys(item["code"] for item in fit["warnings"]))
        r_squared = _number(fit["statistics"]["r_squared"])
        rows.append([_model_name(entry["model"]), *numbers, r_squared, codes or "-"])
    failures = (
        f"No fit for {_model_name(entry['model'])}: {entry['error']['detail']}"
        for entry in reply["failed"]
    )
    return "\n\n".join(filter(None, [_table(rows), "\n".join(failures)])) + "\n"


def _model_name(model: Mapping[str, Any]) -> str:
    options = [f"{key} {value}" for key, value in model.items() if key not in ("type", "formula")]
    return ", ".join([model.get("formula", model["type"]), *options])


def _predictions(predictions: Mapping[str, Any], level: str) -> str:
    rows = [["Point", "Predicted", f"{level} low", f"{level} high", "Reading low", "Reading high"]]
    for index, value in enumerate(predictions["y"]):
        bands = (predictions["confidence"], predictions["prediction"])
        ends = (end for band in bands for end in _pair(None if band is None else band[index]))
        rows.append([str(index + 1), *map(_number, (value, *ends))])
    return _table(rows)


def _pair(interval: Sequence[float | None] | None) -> Iterable[float | None]:
    return (None, None) if interval is None else interval


def _digits(value: float, error: float | None) -> int:
    """Enough to tell the ends of the interval apart, as for a peak's place in Unix time."""
    if not value or not error or not 0 < abs(value) / error < math.inf:
        return 6
    return min(max(6, 2 + math.ceil(math.log10(abs(value) / error))), 15)


def _number(value: float | None, digits: int = 6) -> str:
    return "-" if value is None or not math.isfinite(value) else f"{value:.{digits}g}"


def _listing(numbers: Mapping[str, float | None]) -> str:
    shown = {label: _number(value) for label, value in numbers.items()}
    return ", ".join(f"{label} {text}" for label, text in shown.items() if text != "-")


def _table(rows: list[list[str]]) -> str:
    """Names to the left, and numbers to the right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name + " " * (widths[0] - _width(name)), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    )


def _width(text: str) -> int:
    """In a terminal's cells, of which 温 takes two."""
    if text.isascii():
        return len(text)
    shown = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in shown)
