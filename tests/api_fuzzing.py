"""Runs Schemathesis on a server of its own. Schemathesis also loads this file, for its hook."""

import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet
import schemathesis

from fitd.http.examples import PREDICT
from tests.serving import serving

CHECKS = "not_a_server_error status_code_conformance content_type_conformance"
CHECKS += " response_schema_conformance"
FORMULAS = ["a*x+b", "a*exp(b*x)", "a/(x-b)", "a*x**b+c", "a*log(b*x)", "max(a,x)*b", "a*b*x"]


def _column(generator, rows):
    unit = 10.0 ** generator.choice([0, 0, 0, 0, -300, -160, -9, 9, 160, 300])
    kinds = [generator.random, lambda: generator.gauss(0, 1), lambda: generator.randrange(3)]
    draw, offset = generator.choice(kinds), generator.choice([0, 0, 0, 1e7])
    return [unit * (offset + draw()) for _ in range(rows)]


@schemathesis.hook
def map_case(_, case):
    """Random x and y hardly ever match in length, so most bodies get data that reach a solver."""
    body, generator = case.body, random.Random(repr(case.body))
    if not isinstance(body, dict) or generator.random() < 0.3:
        return case
    rows = generator.choice([1, 2, 3, 5, 12, 12, 40, 40])
    x, y = _column(generator, rows), _column(generator, rows)
    if "file" in body:
        table = "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True))
        case.body = {"file": f"x,y\n{table}".encode()}
        return case
    if "source" in body:
        case.body = {"source": "*.parquet", "options": body.get("options", {})}
        return case
    for key in ["predict", "parameters", "weights", "sigma", "method", "penalty"]:
        if generator.random() < 0.6:
            body.pop(key, None)
    if isinstance(body.get("model"), dict) and "formula" in body["model"]:
        body["model"]["formula"] = generator.choice(FORMULAS)
    body |= {
        key: [abs(v) for v in _column(generator, rows)]
        for key in body.keys() & {"weights", "sigma"}
    }
    if "datasets" in body:
        body |= {"x": x, "datasets": [{"y": y}, {"y": _column(generator, rows)}]}
    elif "fitted_model" in body:
        _, example = generator.choice(list(PREDICT.values()))
        case.body = {"fitted_model": example["fitted_model"], generator.choice("xy"): x}
    else:
        body |= {"x": x, "y": y}
    return case


def run(seed, examples, phases="examples,fuzzing"):
    """The finished run, and how many requests got each status."""
    with tempfile.TemporaryDirectory() as folder:
        table = pa.table({"x": [1.0, 2, 3, 4, 5, 6], "y": [2.0, 4, 7, 8, 11, 12]})
        pyarrow.parquet.write_table(table, Path(folder, "line.parquet"))
        limits = {"FITD_MAX_SECONDS": 1, "FITD_MAX_SOURCE_SECONDS": 1, "FITD_DATA_ROOT": folder}
        with serving(limits) as server:
            options = {
                "checks": ",".join(CHECKS.split()),
                "phases": phases,
                "seed": seed,
                "max-examples": examples,
                "suppress-health-check": "all",
                "generation-database": "none",
                "request-timeout": 20,
            }
            command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server}/openapi.json"]
            command += [f"--{name}={value}" for name, value in options.items()]
            hooks = {
                "SCHEMATHESIS_HOOKS": __name__,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            }
            result = subprocess.run(
                command, cwd=folder, env={**os.environ, **hooks}, capture_output=True, text=True
            )
            metrics, statuses = httpx.get(f"{server}/metrics").text, Counter()
            result.stdout += "".join(
                line for line in server.log().splitlines(True) if "traceback" in line
            )
    for status, count in re.findall(r'fitd_requests_total{.*status="(\d+)"} (\S+)', metrics):
        statuses[int(status)] += int(float(count))
    return result, statuses
