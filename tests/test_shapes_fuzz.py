"""Awkward shapes and options, with Numba's bounds checks on, so that a stray index is a 500."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
CASES = 300


def test_no_shape_or_option_breaks_a_fit():
    paths = os.pathsep.join([str(ROOT / "service"), str(ROOT)])
    finished = subprocess.run(
        [sys.executable, "-m", "tests.support.shape_fuzzing", "0", str(CASES)],
        env={**os.environ, "NUMBA_BOUNDSCHECK": "1", "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr[-5000:]
    statuses = json.loads(finished.stdout)
    assert sum(statuses.values()) == CASES
    assert statuses["200"] > CASES / 2, "Most requests must reach the solvers."
