"""The requests in cases/, with their known answers. Each line's `what` says what it shows."""

from pathlib import Path

import pytest

from tests.support.cases import ask, assert_checks, read_cases

SUITES = sorted((Path(__file__).parent / "cases").glob("*.jsonl"))
CASES = {f"{suite.stem}/{case['name']}": case for suite in SUITES for case in read_cases(suite)}


@pytest.mark.parametrize("name", CASES)
def test_a_case(client, name):
    assert_checks(ask(client, CASES[name]), CASES[name])
