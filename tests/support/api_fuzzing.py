"""Schemathesis on every endpoint of a server of its own, with data that reach the solvers."""

import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import hypothesis
import pyarrow as pa
import pyarrow.parquet
import requests
import schemathesis
from schemathesis.checks import (
    content_type_conformance,
    not_a_server_error,
    response_schema_conformance,
    status_code_conformance,
)

from fitd.http.examples import PREDICT
from tests.support.serving import serving

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
FORMULAS = ["a*x+b", "a*exp(b*x)", "a/(x-b)", "a*x**b+c", "a*log(b*x)", "max(a,x)*b", "a*b*x"]
#: These take a hundred times as long as a fit, so each of their cases gets one data set.
SLOW = {"/v1/plot", "/v1/plot/batch", "/v1/plot/file", "/v1/compare"}


def _column(random, rows):
    unit = 10.0 ** random.choice([0, 0, 0, 0, -300, -160, -9, 9, 160, 300])
    draw = random.choice([random.random, lambda: random.gauss(0, 1), lambda: random.randrange(3)])
    offset = random.choice([0, 0, 0, 1e7])
    return [unit * (offset + draw()) for _ in range(rows)]


def _with_data(body, random):
    """Generated x and y hardly ever match in length, so the same options get data that do."""
    rows = random.choice([1, 2, 3, 5, 12, 12, 40, 40])
    x, y = _column(random, rows), _column(random, rows)
    if "file" in body:
        table = "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True))
        return {"file": f"x,y\n{table}".encode()}
    if "source" in body:
        return {"source": "*.parquet", "options": body.get("options")}
    if "fitted_model" in body:
        model = {**PREDICT["forward"][1]["fitted_model"], "values": _column(random, 2)}
        return {"fitted_model": model, random.choice("xy"): x}
    often_refused = {"predict", "parameters", "weights", "sigma", "method", "penalty"}
    body = {k: v for k, v in body.items() if k not in often_refused or random.random() < 0.4}
    if isinstance(body.get("model"), dict) and "formula" in body["model"]:
        body["model"] = {"type": "formula", "formula": random.choice(FORMULAS)}
    for key in sorted(body.keys() & {"weights", "sigma"}):
        body[key] = [abs(value) for value in _column(random, rows)]
    if "datasets" in body:
        return {**body, "x": x, "datasets": [{"y": y}, {"y": _column(random, rows)}]}
    return {**body, "x": x, "y": y}


def _cases(operation, mode, seed, count):
    cases = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(operation.as_strategy(generation_mode=mode))
    def collect(case):
        cases.append(case)

    collect()
    return cases


def run(seed, cases, datasets):
    """Send so many valid and invalid cases to each endpoint, and each valid one again with so
    many data sets. Raises at the first fault, and gives the count of each status."""
    random, statuses = Random(seed), Counter()
    with tempfile.TemporaryDirectory() as folder, requests.Session() as session:
        table = pa.table({"x": [1.0, 2, 3, 4, 5, 6], "y": [2.0, 4, 7, 8, 11, 12]})
        pyarrow.parquet.write_table(table, Path(folder, "line.parquet"))
        session.trust_env = False

        def send(case):
            response = case.call(session=session, timeout=60)
            if response.status_code == 200 and (case.query or {}).get("format") == "csv":
                # The document promises this type in the text of `format`: see `ResultsQuery`.
                assert response.headers["content-type"] == ["text/csv; charset=utf-8"]
            else:
                case.validate_response(response, checks=CHECKS)
            statuses[response.status_code] += 1

        limits = {"FITD_MAX_SECONDS": 0.1, "FITD_MAX_SOURCE_SECONDS": 0.1, "FITD_DATA_ROOT": folder}
        with serving(limits) as server:
            schema = schemathesis.openapi.from_url(f"{server}/openapi.json")
            for operation in (found.ok() for found in schema.get_all_operations()):
                posts = operation.method.lower() == "post"
                for case in _cases(operation, schemathesis.GenerationMode.POSITIVE, seed, cases):
                    send(case)
                    for _ in range(posts * (1 if operation.path in SLOW else datasets)):
                        body = _with_data(case.body, random)
                        send(operation.Case(body=body, media_type=case.media_type))
                if posts:
                    for case in _cases(
                        operation, schemathesis.GenerationMode.NEGATIVE, seed, cases
                    ):
                        send(case)
    return statuses
