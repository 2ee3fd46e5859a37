"""A reply as text for people."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fitd.presentation.results import batch_results, keys_of, quantities, warning_codes
from fitd.runtime.errors import listed

_MOST_NAMES = 6
_STATISTICS = {
    "r_squared": "R²",
    "adjusted_r_squared": "adjusted R²",
    "residual_sd": "residual sd",
    "scale": "robust scale",
    "aic": "AIC",
}
_TESTS = {
    "chi_square": "Against noise",
    "lack_of_fit": "Lack of fit",
    "against_constant": "Against a mean",
}


def report(
    reply: Mapping[str, Any], y_name: str, confidence: float, readings: Iterable[float] = ()
) -> str:
    """A fit in full, or a batch with one row for each fit. `readings` are the y of `predict`."""
    if "results" in reply:
        text = _batch(reply, confidence, list(readings))
    else:
        text = _fit(reply, y_name, confidence, list(readings))
    return _columns(reply["columns"]) + text if "columns" in reply else text


def _columns(columns: Mapping[str, Any]) -> str:
    """What a table's columns were taken for."""
    named = {role: [own] if isinstance(own, str) else own for role, own in columns.items()}
    parts = (f"{role} {listed(names, _MOST_NAMES)}" for role, names in named.items() if names)
    return f"Columns: {'; '.join(parts)}\n\n"


def _batch(reply: Mapping[str, Any], confidence: float, readings: list[float]) -> str:
    results = batch_results(reply, with_joint=True)
    fits = [result.get("fit") for result in results]
    # Each spline has its own knots, so their coefficients cannot be set side by side.
    estimates = [{} if fit and "knots" in fit else quantities(fit) for fit in fits]
    names = keys_of(estimates)
    has_origin = any("x_origin" in fit for fit in filter(None, fits))
    rows = [["Id", *names, *["x measured from"] * has_origin, "Rows", "R²"]]
    notes = []
    for result, fit, found in zip(results, fits, estimates, strict=True):
        statistics = fit["statistics"] if fit else {}
        origin = [_number((fit or {}).get("x_origin"), 17)] * has_origin
        quality = _number(statistics.get("n"), 15), _number(statistics.get("r_squared"), 4)
        cells = [_with_error(found.get(name)) for name in names]
        rows.append([" ".join(str(result["id"]).split()), *cells, *origin, *quality])
        notes.append(" ".join(warning_codes(fit)) if fit else "No fit")
    notes.insert(0, "Warnings" if any(notes) else "")
    lines = (f"{line}  {note}".rstrip() for line, note in zip(_lines(rows), notes, strict=True))
    sections = ["\n".join(lines), *["Each value is given ± its standard error."] * bool(names)]
    level = f"{100 * confidence:g}%"
    if "joint" in reply:
        sections += _joint(fits[-1] or {}, level)
    for result, fit in zip(results, fits, strict=True):
        if fit and "predictions" in fit:
            sections.append(f"{result['id']}:\n{_predictions(fit['predictions'], level, readings)}")
    return "\n\n".join([*sections, *_first_warnings(results)]) + "\n"


def _joint(joint: Mapping[str, Any], level: str) -> list[str]:
    """What the data sets have in common, with intervals; and the tests of that."""
    rows = [_estimate(name, found) for name, found in quantities(joint).items()]
    table = _table([["Joint", "Value", "Std. error", f"{level} low", f"{level} high", "p"], *rows])
    tests = [
        f"Does {name} differ between the data sets? "
        + (_test(test) if _number(test["p_value"]) != "-" else "It cannot be tested.")
        for name, test in joint["tests"].items()
    ]
    return [table] * bool(rows) + ["\n".join(tests)] * bool(tests)


def _with_error(found: Mapping[str, Any] | None) -> str:
    if found is None:
        return "-"
    value, error = found["value"], found["standard_error"]
    if error is None or not math.isfinite(error):
        return _number(value)
    return f"{_number(value, _digits(value, error, least=4))} ± {float(_number(error, 2)):g}"


def _first_warnings(results: Sequence[Mapping[str, Any]]) -> Iterable[str]:
    """One message for each kind of warning, since the rows have only their codes."""
    first: dict[str, str] = {}
    for result in results:
        for item in result["fit"]["warnings"] if "fit" in result else ():
            text = f"Warning ({item['code']}), first for {result['id']}: {item['message']}"
            first.setdefault(item["code"], text)
    return first.values()


def curve_text(fit: Mapping[str, Any]) -> str:
    """The equation, or for a spline what there is to say in its place."""
    if "knots" not in fit:
        return str(fit["equation"])
    statistics = fit["statistics"]
    effective = statistics["n"] - statistics["degrees_of_freedom"]
    knots = len(set(fit["knots"]))
    return f"a cubic spline on {knots} knots, as flexible as {effective:.1f} parameters"


def _fit(fit: Mapping[str, Any], y_name: str, confidence: float, readings: list[float]) -> str:
    level = f"{100 * confidence:g}%"
    parameters = [["Parameter", "Value", "Std. error", f"{level} low", f"{level} high", "p"]]
    parameters += [_estimate(name, found) for name, found in fit["parameters"].items()]
    if fit.get("derived"):
        parameters.append(["Derived", *[""] * (len(parameters[0]) - 1)])
        parameters += [_estimate(name, found) for name, found in fit["derived"].items()]

    statistics, method = fit["statistics"], fit["method"]
    if fit["iterations"]:
        steps = f"{fit['iterations']:,} iteration{'s' * (fit['iterations'] > 1)}"
        method += f", {fit['stop_reason'].replace('_', ' ')} after {steps}"
    quality = {label: statistics.get(key) for key, label in _STATISTICS.items()}
    facts = {
        "Rows": f"{statistics['n']:,}",
        "Residual norms": _listing(fit["residual_norms"]),
        "Quality": _listing(quality),
        **{_TESTS[name]: _test(test) for name, test in fit.get("tests", {}).items()},
        "Method": method,
        "Chosen": _listing(
            {
                key: fit.get("selection", {}).get(key)
                for key in ("degree", "count", "lambda", "smoothing")
            }
        ),
        "x measured from": _number(fit["x_origin"], 17) if "x_origin" in fit else "",
    }
    sections = [
        f"{y_name} = {curve_text(fit)}",
        "" if "knots" in fit else _table(parameters),
        "\n".join(f"{label:<16}{text}" for label, text in facts.items() if text),
        _predictions(fit["predictions"], level, readings) if "predictions" in fit else "",
        "\n".join(f"Warning ({item['code']}): {item['message']}" for item in fit["warnings"]),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _test(test: Mapping[str, Any]) -> str:
    """As in "F(4, 24) = 14.2, p = 4.4e-06". A statistic that is null is infinite."""
    # A spline's or a penalised fit's are not whole.
    degrees = [_number(round(n, 1), 10) for n in test["degrees_of_freedom"]]
    name = f"{'F' if len(degrees) > 1 else 'χ²'}({', '.join(degrees)})"
    statistic = math.inf if test["statistic"] is None else test["statistic"]
    return f"{name} = {statistic:.4g}, p = {_number(test['p_value'], 2)}"


def _estimate(name: str, found: Mapping[str, Any]) -> list[str]:
    error = found["standard_error"]
    digits = _digits(found["value"], error)
    value, ends = _number(found["value"], digits), _ends(found["interval"], digits)
    return [name, value, _number(error, 4), *ends, _number(found["p_value"], 2)]


def _ends(interval: Sequence[float | None] | None, digits: int = 6) -> list[str]:
    """`open` is an end that the data do not bound, and `-` is no interval."""
    ends = [_number(end, digits) for end in _pair(interval)]
    return ends if interval is None else ["open" if end == "-" else end for end in ends]


def ranking_report(reply: Mapping[str, Any]) -> str:
    """A comparison: the candidates from best to worst, and why the others have no fit."""
    rows = [["Model", "AICc", "Weight", "R²", "Warnings"]]
    for entry in reply["ranking"]:
        fit = entry["fit"]
        numbers = (_number(entry["aicc"]), f"{entry['weight']:.3f}")
        codes = " ".join(warning_codes(fit))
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


def _predictions(predictions: Mapping[str, Any], level: str, readings: list[float]) -> str:
    if "status" in predictions:
        return _unknowns(predictions, level, readings)
    rows = [["Point", "Predicted", f"{level} low", f"{level} high", "Reading low", "Reading high"]]
    for index, value in enumerate(predictions["y"]):
        bands = (predictions["confidence"], predictions["prediction"])
        ends = (end for band in bands for end in _pair(None if band is None else band[index]))
        rows.append([str(index + 1), *map(_number, (value, *ends))])
    return _table(rows)


def _unknowns(inversion: Mapping[str, Any], level: str, readings: list[float]) -> str:
    """A row for each x of each reading, or one row if it has none."""
    rows = [["Reading", "x", f"{level} low", f"{level} high", "Status"]]
    for index, (reading, status) in enumerate(zip(readings, inversion["status"], strict=True)):
        solutions = [] if status == "missing" else list(inversion["x"][index])
        intervals = inversion["intervals"]
        for place, x in enumerate(solutions or [None]):
            interval = intervals[index][place] if intervals and solutions else None
            rows.append([_number(reading, 15), _number(x), *_ends(interval), status])
    return _table(rows)


def _pair(interval: Sequence[float | None] | None) -> Iterable[float | None]:
    return (None, None) if interval is None else interval


def _digits(value: float, error: float | None, least: int = 6) -> int:
    """Enough to tell the ends of the interval apart, as for a peak's place in Unix time."""
    if not value or not error or not 0 < abs(value) / error < math.inf:
        return least
    return min(max(least, 2 + math.ceil(math.log10(abs(value) / error))), 15)


def _number(value: float | None, digits: int = 6) -> str:
    return "-" if value is None or not math.isfinite(value) else f"{value:.{digits}g}"


def _listing(numbers: Mapping[str, float | None]) -> str:
    shown = {label: _number(value) for label, value in numbers.items()}
    return ", ".join(f"{label} {text}" for label, text in shown.items() if text != "-")


def _table(rows: list[list[str]]) -> str:
    return "\n".join(line.rstrip() for line in _lines(rows))


def _lines(rows: list[list[str]]) -> list[str]:
    """Names to the left, and numbers to the right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name + " " * (widths[0] - _width(name)), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]


def _width(text: str) -> int:
    """In a terminal's cells, of which 温 takes two."""
    if text.isascii():
        return len(text)
    shown = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in shown)
