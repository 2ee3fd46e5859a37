"""Requests with known answers, kept one to a line, and the checks of their replies."""

import json

import numpy as np


def read_cases(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def ask(client, case):
    """The reply to a case whose request is JSON, once its status is known to be right."""
    text = case["body"] if "body" in case else json.dumps(case["request"])
    response = client.post(
        case.get("path", "/v1/fit"),
        content=text.encode(case.get("encoding", "utf-8")),
        headers={"Content-Type": case.get("content_type", "application/json")},
    )
    assert response.status_code == case.get("status", 200), response.text
    if response.is_error:
        assert response.headers["Content-Type"] == "application/problem+json"
    return response.json()


def pick(value, step=None, *rest):
    if step is None:
        return value
    if step == "*":
        return [pick(item, *rest) for item in (value.values() if type(value) is dict else value)]
    return pick(value[int(step) if isinstance(value, list) else step], *rest)


def assert_checks(reply, case):
    for check in case["checks"]:
        found = pick(reply, *check["at"].split("."))
        if "near" in check:
            numbers = np.array(found, float), np.array(check["near"], float)
            tolerances = check.get("rtol", 0), check.get("atol", 0)
            np.testing.assert_allclose(*numbers, *tolerances, err_msg=check["at"], strict=True)
        elif "at_most" in check:
            assert found <= check["at_most"], check
        elif "at_least" in check:
            assert found >= check["at_least"], check
        elif "has" in check:
            assert check["has"] in found
        elif "lacks" in check:
            assert check["lacks"] not in found
        else:
            assert found == check["is"], check
