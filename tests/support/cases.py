"""Requests with known answers, kept one to a line, and the checks of their replies."""

import json

import pytest


def read_cases(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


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
            tolerances = {"rel": check.get("rtol", 0), "abs": check.get("atol", 0)}
            assert found == pytest.approx(check["near"], **tolerances), check
        elif "has" in check:
            assert check["has"] in found
        elif "lacks" in check:
            assert check["lacks"] not in found
        else:
            assert found == check["is"], check
