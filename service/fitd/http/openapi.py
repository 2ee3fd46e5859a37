"""The OpenAPI document. `make generated` renews its copy in openapi/."""

import json
from typing import Any

from fastapi import FastAPI

from fitd.http.endpoint import REFUSALS
from fitd.http.forms import FORM
from fitd.http.replies import JSON, PROBLEM_TYPE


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
                if form := operation.get("requestBody", {}).get("content", {}).get(FORM):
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
