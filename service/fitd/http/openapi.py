"""The OpenAPI document. `make generated` renews its copy in openapi/."""

import json
from typing import Any

from fastapi import FastAPI

from fitd.http.replies import JSON, PROBLEM_TYPE
from fitd.schema.problems import Problem

_FORM = "multipart/form-data"
REFUSALS = {
    400: "The body is not what it claims to be.",
    401: "The service has a key, and the request does not.",
    403: "The request's `Origin` or `Host` is not allowed.",
    408: "The body stalled.",
    413: "A limit on size is exceeded.",
    415: "The format is not read.",
    422: "The request is understood, but cannot be answered as asked.",
    503: "The service is busy. Try again after `Retry-After` seconds.",
}
#: The key is needed only if the operator has set one.
SECURITY: dict[str, Any] = {"security": [{}, {"key": []}]}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": REFUSALS[status]} for status in statuses}


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        document["components"]["securitySchemes"] = {
            "key": {"type": "http", "scheme": "bearer", "description": "The FITD_API_KEY, if set."}
        }
        for path in document["paths"].values():
            for operation in path.values():
                _mark_problems(operation["responses"])
                if form := operation.get("requestBody", {}).get("content", {}).get(_FORM):
                    name = form["schema"]["$ref"].rpartition("/")[2]
                    _leave_blank(document["components"]["schemas"][name])
        return document


def _mark_problems(responses: dict[str, Any]) -> None:
    """FastAPI files every model under application/json."""
    for status, response in responses.items():
        if int(status) in REFUSALS:
            response["content"] = {PROBLEM_TYPE: response["content"][JSON]}


def _leave_blank(form: dict[str, Any]) -> None:
    """/docs fills a field that has no example with "string" or 0, and would send that."""
    for name, field in form["properties"].items():
        if name not in form["required"]:
            field.setdefault("examples", [field.get("default", "")])


if __name__ == "__main__":
    from fitd.http.app import create_app

    print(json.dumps(create_app().openapi(), indent=1, ensure_ascii=False))
