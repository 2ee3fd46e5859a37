"""Parquet sources for tests, and what it means for their fits to agree with posted ones."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance"

_FORMULA = {"type": "formula", "formula": "a*exp(-k*t)+b*u"}
_PLANE, _CURVE = {"x": ["t", "u"], "y": "plane"}, {"x": ["t"], "y": "decay"}
_CUBIC = {"type": "polynomial", "degree": 3}
#: By name, the columns and the options of a fit to `readings`.
FITS = {
    "line": ({"x": ["t"], "y": "plane"}, {"include": ["covariance", "fitted_model"]}),
    "timestamps": ({"x": ["stamp"], "y": "decay"}, {"model": _CUBIC}),
    "weights": (_PLANE | {"weights": "w"}, {"predict": {"x": {"t": [1], "u": [2]}}}),
    "sigma": (_PLANE | {"sigma": "s"}, {"method": "qr"}),
    "gaps": ({"x": ["t", "gappy"], "y": "plane"}, {"missing": "drop", "method": "svd"}),
    "auto-degree": (_CURVE, {"model": {"type": "polynomial", "degree": "auto"}}),
    "ridge": (_PLANE, {"model": _CUBIC, "penalty": {"type": "ridge", "lambda": 3}}),
    "auto-ridge": (_PLANE, {"model": _CUBIC, "penalty": "ridge"}),
    "lasso": (_PLANE | {"weights": "w"}, {"penalty": {"type": "lasso", "lambda": 300}}),
    "auto-lasso": (
        {"x": ["t", "u", "gappy"], "y": "plane"},
        {"penalty": "lasso", "missing": "drop"},
    ),
    "bounds": (_PLANE, {"parameters": {"t": {"max": 1}}}),
    "descent": (_PLANE, {"method": {"type": "gradient_descent", "learning_rate": 1e-5}}),
    **{
        f"{name}-{loss}": (columns, {"model": model, "loss": loss})
        for name, columns, model in [
            ("plane", _PLANE | {"weights": "w"}, "linear"),
            ("curve", _CURVE, "exponential"),
        ]
        for loss in ("l2", "l1", "linf", "huber", "bisquare")
    },
    "quantile": (_PLANE | {"sigma": "s"}, {"loss": {"type": "quantile", "tau": 0.8}}),
    "ties": ({"x": ["step"], "y": "count"}, {"loss": "huber"}),
    "formula": ({"x": ["t", "u"], "y": "decay", "sigma": "s"}, {"model": _FORMULA}),
    "hc3": (_PLANE | {"weights": "w"}, {"standard_errors": "hc3", "derived": {"ratio": "t/u"}}),
    "ar1": (_CURVE, {"model": "exponential", "standard_errors": "ar1"}),
    "profile": (
        _CURVE,
        {"model": "exponential", "intervals": "profile", "derived": {"area": "-a/b"}},
    ),
    "poisson": ({"x": ["t"], "y": "hits"}, {"model": "exponential", "loss": "poisson"}),
    "binomial": ({"x": ["t"], "y": "dead", "trials": "n"}, {"loss": "binomial"}),
    "x-sigma": (_CURVE | {"x_sigma": "jitter"}, {"model": "exponential", "sigma": 0.2}),
    "rule": (_CURVE, {"model": "exponential", "weights": "1/fitted^2", "range": [1, 4]}),
    "spline": (_CURVE | {"weights": "w"}, {"model": "spline", "predict": {"y": [4]}}),
    "sine": ({"x": ["t"], "y": "wave"}, {"model": "sine"}),
}


def readings(count=6000):
    draw = np.random.default_rng(7)
    t, u = np.sort(draw.uniform(0, 5, count)), draw.normal(size=count)
    noise, index = draw.standard_t(4, count), np.arange(count)
    return {
        "t": t,
        "u": u,
        "stamp": 1.7e12 + 1000 * t,
        # Whole files have no value here, or no weight, and the weights' size changes among them.
        "gappy": np.where((index < count // 3) | (index % 7 == 0), np.nan, draw.normal(size=count)),
        "w": np.where(index < count // 5, 0, draw.uniform(0.1, 1, count) * 3**t),
        "s": draw.uniform(0.5, 1, count) * 2**t,
        "plane": 3 + 2 * t - u + noise,
        "decay": 1 + 8 * np.exp(-0.9 * t) + 0.1 * noise,
        "step": np.floor(t),
        "count": np.floor(t) + np.round(noise),
        "wave": 2 * np.sin(9 * t + 1) + 0.1 * noise,
        "hits": draw.poisson(1 + 8 * np.exp(-0.9 * t)).astype(float),
        "n": 5.0 + index % 40,
        "dead": draw.binomial(5 + index % 40, 0.1 + 0.15 * t).astype(float),
        "jitter": draw.uniform(0.001, 0.01, count),
    }


def write(folder, columns, cuts=(), **options):
    """One file for each run of rows between the cuts. NaN is stored as null."""
    table = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
    folder.mkdir(parents=True, exist_ok=True)
    bounds = [0, *cuts, len(table)]
    for number, first in enumerate(bounds[:-1]):
        part = table[first : bounds[number + 1]]
        pq.write_table(part, folder / f"part-{number:02}.parquet", **options)


def posted(client, data, columns, options):
    def listed(name):
        return [None if np.isnan(value) else value for value in data[name].tolist()]

    request = {role: listed(name) for role, name in columns.items() if role != "x"}
    request["x"] = {name: listed(name) for name in columns["x"]}
    return answer(client.post("/v1/fit", json=request | options))


def from_source(client, source, columns=None, options=None):
    request = {"source": source, **(columns or {}), "options": options or {}}
    return client.post("/v1/fit/source", json=request, timeout=120)


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def assert_agree(found, expected):
    """To ten digits. A coefficient near zero is judged against its standard error."""
    assert found["converged"] == expected["converged"]
    assert found["warnings"] == expected["warnings"]
    assert found["tests"].keys() == expected["tests"].keys()
    for name, test in expected["tests"].items():
        assert found["tests"][name]["statistic"] == pytest.approx(test["statistic"], rel=1e-6)
    assert found["statistics"] == pytest.approx(expected["statistics"], rel=1e-10, abs=0)
    assert found["objective"] == pytest.approx(expected["objective"], rel=1e-10, abs=0)
    assert found["residual_norms"] == pytest.approx(expected["residual_norms"], rel=1e-10, abs=0)
    quantities = found["parameters"] | found.get("derived", {})
    for name, parameter in (expected["parameters"] | expected.get("derived", {})).items():
        own, error = quantities[name], parameter["standard_error"]
        ends = parameter["interval"]
        assert own["interval"] == (ends and pytest.approx(ends, 1e-9, 1e-4 * (error or 0)))
        assert own["value"] == pytest.approx(parameter["value"], 1e-10, 1e-10 * (error or 0))
        assert own["standard_error"] == (error and pytest.approx(error, rel=1e-9, abs=0))


def nist(name):
    """A certified problem's columns, and the columns and options of its fit."""
    suite = CONFORMANCE / "least-squares.jsonl"
    if not suite.exists():
        pytest.skip("NIST's data sets are not at hand.")
    cases = map(json.loads, suite.read_text().splitlines())
    request = next(case["request"] for case in cases if case["name"].lower() == f"nist/{name}")
    x = np.array(request["x"], float).reshape(len(request["y"]), -1)
    data = {f"x{index}": column for index, column in enumerate(x.T)}
    columns = {"x": list(data), "y": "y"}
    return data | {"y": np.array(request["y"], float)}, columns, {"model": request.get("model")}
