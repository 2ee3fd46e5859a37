"""The files in cases/, with their known answers, as uploads and on the command line."""

from pathlib import Path

import pytest

from fitd.cli import command_parser
from fitd.cli.fit import work
from fitd.cli.terminal import Progress
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError
from fitd.schema.problems import problem_for
from tests.support.cases import assert_checks, read_cases

FOLDER = Path(__file__).parent / "cases"
CASES = read_cases(FOLDER / "files.jsonl")


def uploaded(client, case):
    parts = [(name, (None, value)) for name, value in case["form"]]
    content = (FOLDER / case["file"]).read_bytes()
    response = client.post("/v1/fit/file", files=[*parts, ("file", ("table", content))])
    assert response.status_code == case.get("status", 200), response.text
    return response.json()


def commanded(_, case):
    flags = [
        "--stack" if name == "stack" else f"--{name.replace('_', '-')}={value}"
        for name, value in case["form"]
    ]
    arguments = command_parser().parse_args(["fit", str(FOLDER / case["file"]), *flags])
    try:
        return work(arguments, Budget(), Progress())[1]
    except FitError as error:
        return problem_for(error)


@pytest.mark.parametrize("ask", [uploaded, commanded])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_case(client, case, ask):
    assert_checks(ask(client, case), case)
