"""Requests with known answers, kept one to a line, and the checks of their replies."""

import json

import numpy as np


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
            numbers = np.array(found, float), np.array(check["near"], float)
            tolerances = check.get("rtol", 0), check.get("atol", 0)
            np.testing.assert_allclose(*numbers, *tolerances, err_msg=check["at"], strict=True)
        elif "has" in check:
            assert check["has"] in found
        elif "lacks" in check:
            assert check["lacks"] not in found
        else:
            assert found == check["is"], check
