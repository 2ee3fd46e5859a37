"""Simulated data, and NIST's reference data."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.race import AbsentError
from benchmarks.stock import four_pl

CONFORMANCE = Path(__file__).resolve().parents[2] / "shared" / "conformance"


def plane(random, rows, columns, outliers=0.0, used=1.0, units=True):
    """Correlated columns in mixed units, of which a share `used` explain about 90% of y."""
    x = random.standard_normal((rows, columns)) + 0.7 * random.standard_normal((rows, 1))
    slopes = random.standard_normal(columns) * (np.arange(columns) < used * columns)
    y = 3 + x @ slopes
    noise = y.std() / 3
    y += noise * random.standard_normal(rows)
    y += (random.random(rows) < outliers) * noise * random.normal(10, 10, rows)
    if units:
        x += random.uniform(-3, 3, columns)
        x *= 10 ** random.uniform(-1, 2, columns)
    return x, y


def with_ones(x):
    """The design matrix, in the memory order that LAPACK wants."""
    design = np.ones((len(x), x.shape[1] + 1), order="F")
    design[:, 1:] = x
    return design


def by_name(x):
    return {"x": x} if x.ndim == 1 else {f"x{i + 1}": column for i, column in enumerate(x.T)}


def as_table(x, y):
    return pa.table({**by_name(x), "y": y})


def dose_responses(random, curves, points=24):
    """Doses in duplicate; rising and falling curves with noise of 2-5%; and their parameters."""
    x = np.repeat(np.geomspace(0.01, 1000, -(-points // 2)), 2)[:points]
    bottom, span = random.uniform(0, 20, curves), random.uniform(60, 120, curves)
    hill = random.uniform(0.6, 2, curves) * random.choice([-1, 1], curves)
    truth = np.array([bottom, bottom + span, 10 ** random.uniform(-0.5, 1.5, curves), hill])
    noise = (span * random.uniform(0.02, 0.05, curves))[:, None]
    y = four_pl(x, *truth[..., None]) + noise * random.standard_normal((curves, points))
    return x, y, truth.T


def four_pl_jacobian(x, bottom, top, ec50, hill):
    logarithm = np.log(ec50 / x)
    share = 1 / (1 + np.exp(hill * logarithm))
    slope = (bottom - top) * share * (1 - share)
    return np.array([1 - share, share, slope * (hill / ec50), slope * logarithm])


def good_start(random, truth):
    """Within a tenth of each true value."""
    return truth * random.uniform(0.9, 1.1, np.shape(truth))


def nist(suite):
    """NIST's cases in a conformance suite: each one's request and certified values, by name."""
    path = CONFORMANCE / f"{suite}.jsonl"
    if not path.exists():
        raise AbsentError("NIST's data: put the conformance suites in ../shared/conformance")
    return {
        case["name"].removeprefix("nist/"): (
            case["request"],
            {check["at"]: check.get("near", check.get("at_most")) for check in case["checks"]},
        )
        for case in map(json.loads, path.read_text().splitlines())
        if case["name"].startswith("nist/")
    }
