"""The FastAPI route of a POST endpoint.

    @endpoint("/v1/fit", takes=FitRequest, gives=FitReply)
    def fit(request: FitRequest, call: Call) -> Work[FitReply]:
        yield Cost(seconds=0.2, bytes=50e6)
        return operations.fit(request.to_spec(), request.to_dataset(), call.budget)

FastAPI routes to it and documents it. The route reads the body itself, since FastAPI would decode
any size of it on the event loop, into a Python object for each number. `work.py` runs the handler.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from fastapi import Body, Query
from fastapi.responses import JSONResponse, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from fitd.estimation.cost import Cost
from fitd.http.admission import MemoryReservation
from fitd.http.examples import Examples
from fitd.http.exchange import Exchange
from fitd.http.replies import JSON, RefusedError, refusal
from fitd.http.work import Call, Runner, Work, Worker
from fitd.runtime.errors import FitError
from fitd.schema.problems import Problem
from fitd.schema.validation import validate

__all__ = ["REFUSALS", "SECURITY", "Call", "Endpoint", "Work", "endpoint", "refusals"]

#: Takes the validated request (or the bytes, if they are not JSON), and the `Call`.
Handler: TypeAlias = Callable[[Any, Call], Work[Any]]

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


def endpoint(path: str, **options: Any) -> Callable[[Handler], "Endpoint"]:
    """Declare a handler, with the options of `Endpoint`. List it in `app.ENDPOINTS`."""
    return lambda handler: Endpoint(path, handler, **options)


class Endpoint(APIRoute):
    """A route whose work is admitted by its cost.

    `takes` is the body's model, and `query` the query's. `gives` is the type of the JSON reply, or
    a tuple of the media types of the `Reply` that the handler returns. `time_limit` names the
    setting that holds the time limit.
    """

    def __init__(
        self,
        path: str,
        handler: Handler,
        *,
        takes: type[BaseModel],
        gives: Any,
        media_type: str = JSON,
        query: type[BaseModel] | None = None,
        examples: Examples | None = None,
        time_limit: str = "max_seconds",
    ) -> None:
        self._takes = takes
        self._takes_query = query is not None
        self._takes_json = media_type == JSON
        self._time_limit = time_limit
        # FastAPI learns what a route takes from its function's signature.
        handler.__signature__ = _signature(takes, media_type, examples or {}, query)  # type: ignore[attr-defined]
        responses = refusals(*REFUSALS)
        gives_json = not isinstance(gives, tuple)
        if not gives_json:
            binary = {"schema": {"type": "string", "format": "binary"}}
            responses[200] = {"content": dict.fromkeys(gives, binary)}
        summary, _, description = (inspect.getdoc(handler) or "").partition("\n\n")
        super().__init__(
            path,
            handler,
            methods=["POST"],
            operation_id=handler.__name__,
            summary=summary.rstrip("."),
            response_model=gives if gives_json else None,
            response_class=JSONResponse if gives_json else Response,
            responses=responses,
            openapi_extra=SECURITY,
        )
        self.description = description

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await super().handle(scope, receive, send)  # It answers 405.
        worker: Worker = scope["app"].state.worker
        exchange = Exchange(scope, receive, send, worker.settings)
        with MemoryReservation(worker.capacity) as reservation:
            runner = Runner(exchange, reservation, worker, self._time_limit)
            try:
                reply = await runner.run(self._work, sniff_gzip=self._takes_json)
            except (FitError, RefusedError) as error:
                reply = refusal(error)
            reservation.settle(sum(map(len, reply.pieces)))
            await exchange.send(reply)

    def _work(self, body: bytearray, call: Call) -> Work[Any]:
        if not self._takes_query:
            call.refuse_format()
        request: Any = body
        call.held = len(body)
        if self._takes_json:
            request = yield from call.decode(body)
            call.held -= len(body)
            request = validate(self._takes, request)
        else:
            yield Cost(2e-8 * len(body), 4 * len(body))
        del body
        return (yield from self.endpoint(request, call))


def _signature(
    takes: type[BaseModel], media_type: str, examples: Examples, query: type[BaseModel] | None
) -> inspect.Signature:
    for model in filter(None, (takes, query)):
        model.model_config["defer_build"] = False
        model.model_rebuild()
    offered: Any = {
        name: {"summary": summary, "value": body} for name, (summary, body) in examples.items()
    }
    inputs = {"request": Annotated[takes, Body(media_type=media_type, openapi_examples=offered)]}
    if query:
        inputs["query"] = Annotated[query, Query()]
    return inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
            for name, annotation in inputs.items()
        ]
    )
