"""The cases with known answers in ../shared/conformance, against a real server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fitd.data.roles import ROLES

CASES = Path(__file__).resolve().parents[2] / "shared" / "conformance"
SUITES = [
    "least-squares",
    "requests",
    "losses-and-penalties",
    "curves",
    "no-start",
    "formulas",
    "faults",
]

pytestmark = pytest.mark.skipif(
    not CASES.is_dir(), reason="the conformance cases are not beside the checkout"
)


@pytest.mark.parametrize("suite", SUITES)
def test_suite(server, suite):
    run(server, CASES / f"{suite}.jsonl")


def test_files(server, tmp_path):
    """All but the cases that name a column for a role which fitd does not have."""
    absent = {"x_sigma", "trials"} - {role.name for role in ROLES}
    lines = (CASES / "files.jsonl").read_text("utf-8").splitlines()
    kept = [line for line in lines if absent.isdisjoint(dict(json.loads(line)["form"]))]
    (tmp_path / "files").symlink_to(CASES / "files")
    (tmp_path / "files.jsonl").write_text("\n".join(kept), "utf-8")
    run(server, tmp_path / "files.jsonl")


def run(server, suite):
    command = [sys.executable, CASES / "run.py", server, suite]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
