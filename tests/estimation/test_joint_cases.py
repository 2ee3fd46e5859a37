"""The requests in cases/ on shared parameters and readings, with their known answers."""

from pathlib import Path

import pytest

from tests.support.cases import assert_checks, read_cases

CASES = read_cases(Path(__file__).parent / "cases" / "groups.jsonl")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_case(client, case):
    response = client.post(case.get("path", "/v1/fit"), json=case["request"])
    assert response.status_code == case.get("status", 200), response.text
    assert_checks(response.json(), case)
