"""The OpenAPI document. `make generated` renews its copy in openapi/."""

import inspect
import json
from typing import Annotated, Any

from fastapi import Body, FastAPI, Query
from fastapi.responses import JSONResponse, Response

from fitd.http.endpoint import JSON, Endpoint
from fitd.http.replies import PROBLEM_TYPE
from fitd.schema.problems import Problem

_REFUSALS = {
    400: "The body is not what it claims to be.",
    401: "The service has a key, and the request does not.",
    408: "The body stalled.",
    413: "A limit on size is exceeded.",
    415: "The format is not read.",
    422: "The request is understood, but cannot be answered as asked.",
    503: "The service is busy. Try again after `Retry-After` seconds.",
}
#: The key is needed only if the operator has set one.
SECURITY: dict[str, Any] = {"security": [{}, {"key": []}]}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _REFUSALS[status]} for status in statuses}


def describe(api: FastAPI, endpoint: Endpoint) -> None:
    """Give FastAPI a route with the endpoint's signature, for the document and for 405s."""

    def route() -> None:
        raise AssertionError("Front calls the endpoints itself.")

    for model in filter(None, (endpoint.takes, endpoint.query)):
        model.model_config["defer_build"] = False
        model.model_rebuild()
    examples: Any = {
        name: {"summary": summary, "value": body}
        for name, (summary, body) in endpoint.examples.items()
    }
    body = Body(media_type=endpoint.media_type, openapi_examples=examples)
    inputs = {"request": Annotated[endpoint.takes, body]}
    if endpoint.query:
        inputs["query"] = Annotated[endpoint.query, Query()]
    route.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
            for name, annotation in inputs.items()
        ]
    )
    responses = refusals(*_REFUSALS)
    gives_json = not isinstance(endpoint.gives, tuple)
    if not gives_json:
        binary = {"schema": {"type": "string", "format": "binary"}}
        responses[200] = {"content": dict.fromkeys(endpoint.gives, binary)}
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    api.add_api_route(
        endpoint.path,
        route,
        methods=["POST"],
        name=endpoint.handler.__name__,
        summary=summary.rstrip("."),
        description=description,
        response_model=endpoint.gives if gives_json else None,
        response_class=JSONResponse if gives_json else Response,
        responses=responses,
        openapi_extra=SECURITY,
    )


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        document["components"]["securitySchemes"] = {
            "key": {"type": "http", "scheme": "bearer", "description": "The FITD_API_KEY, if set."}
        }
        # FastAPI files every model under application/json.
        for path in document["paths"].values():
            for operation in path.values():
                for status, response in operation["responses"].items():
                    if int(status) in _REFUSALS:
                        response["content"] = {PROBLEM_TYPE: response["content"][JSON]}
        return document


if __name__ == "__main__":
    from fitd.http.app import create_api

    print(json.dumps(create_api().openapi(), indent=1, ensure_ascii=False))
