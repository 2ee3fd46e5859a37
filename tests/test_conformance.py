"""The cases with known answers in ../shared/conformance, against a real server."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).resolve().parents[2] / "shared" / "conformance"
SUITES = [
    "least-squares",
    "requests",
    "losses-and-penalties",
    "curves",
    "no-start",
    "formulas",
    "shapes",
    "faults",
    "files",
    "inference",
    "noise",
    "groups",
]

pytestmark = pytest.mark.skipif(
    not CASES.is_dir(), reason="the conformance cases are not beside the checkout"
)


@pytest.mark.parametrize("suite", SUITES)
def test_suite(server, suite):
    command = [sys.executable, CASES / "run.py", server, CASES / f"{suite}.jsonl"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
