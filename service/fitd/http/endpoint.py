"""How a POST endpoint is declared and run.

A handler is a generator. Before each piece of work it yields that work's expected `Cost`, and it
is resumed once the work is admitted: at once on the event loop if it is tiny, else on a thread.
What it returns is the reply.

    @endpoint("/v1/fit", takes=FitRequest, gives=FitReply)
    def fit(request: FitRequest, call: Call) -> Work[FitReply]:
        yield Cost(seconds=0.2, bytes=50e6)
        return operations.fit(request.to_spec(), request.to_dataset(), call.budget)
"""

import asyncio
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

from msgspec import field
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from fitd.estimation.cost import Cost
from fitd.http.admission import Capacity, Claim
from fitd.http.exchange import Exchange
from fitd.http.replies import Reply, encode, refusal
from fitd.runtime.budget import Budget, Deadline, Limits
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.schema.json.decode import Scanned
from fitd.schema.validation import validate
from fitd.settings import Settings

Result = TypeVar("Result")
Model = TypeVar("Model", bound=BaseModel)
Work: TypeAlias = Generator[Cost, None, Result]

JSON = "application/json"
#: Work expected to take less than this stays on the event loop, where it costs no hand-over.
_INLINE_SECONDS = 0.002
#: JSON shorter than this is decoded without asking. Asking would take as long.
_TINY_BYTES = 8192


class Worker(Record, frozen=True):
    """What the requests of one process share."""

    settings: Settings
    limits: Limits
    capacity: Capacity


class Call:
    """What a handler may know of its request, beside the body."""

    __slots__ = ("_exchange", "budget", "held", "settings")

    #: The limits, and the deadline of the work at hand. Read it after the `yield`.
    budget: Budget
    #: The bytes that the request itself takes, to which each step's cost is added.
    held: float

    def __init__(self, exchange: Exchange, settings: Settings, held: float) -> None:
        self._exchange, self.settings, self.held = exchange, settings, held

    def header(self, name: str) -> str:
        return self._exchange.headers.get(name.lower().encode(), b"").decode("latin-1")

    def decode(self, text: bytes | bytearray) -> Work[Any]:
        """A JSON document, within the operator's limits."""
        max_values = self.settings.max_values
        if len(text) < _TINY_BYTES:
            return Scanned(text, max_values, self.budget.limits).parse()
        # At worst the text is recoded, and a value takes two bytes of it.
        yield Cost(5e-9 * len(text), 1.5 * len(text) + min(4 * len(text), 8 * max_values))
        scanned = Scanned(text, max_values, self.budget.limits)
        yield Cost(scanned.seconds, scanned.bytes)
        self.held += scanned.bytes
        return scanned.parse()

    def query(self, model: type[Model]) -> Model:
        text = self._exchange.scope["query_string"].decode("latin-1")
        return validate(model, dict(parse_qsl(text, keep_blank_values=True)))


class Endpoint(Record, frozen=True):
    path: str
    #: Takes the validated request (or the bytes, if they are not JSON), and the `Call`.
    handler: Callable[[Any, Call], Work[Any]]
    takes: type[BaseModel]
    #: The type of the JSON reply, or a tuple of the media types of the `Reply` it returns.
    gives: Any
    media_type: str = JSON
    query: type[BaseModel] | None = None
    #: Requests for /docs: by name, a summary and a body.
    examples: Mapping[str, tuple[str, Any]] = field(default_factory=dict)
    #: The setting that holds the time limit.
    time_limit: str = "max_seconds"

    async def answer(self, exchange: Exchange, claim: Claim, worker: Worker) -> Reply:
        body = await exchange.read(claim, sniff_gzip=self.media_type == JSON)
        call = Call(exchange, worker.settings, len(body))
        work = self._work(body, call)
        del body  # The work can then free it, once it is decoded.
        seconds = getattr(worker.settings, self.time_limit)
        call.budget = Budget(worker.limits, Deadline(seconds))
        step = _advance(work, small=True)
        while isinstance(step, Cost):
            claim.resize(call.held + step.bytes)
            if step.seconds < _INLINE_SECONDS:
                step = _advance(work, small=True)
            else:
                step, seconds = await _on_thread(work, step, seconds, call, worker)
                call.budget = Budget(worker.limits, Deadline(seconds))
        return step

    def _work(self, body: bytearray, call: Call) -> Work[Any]:
        request: Any = body
        if self.media_type == JSON:
            request = yield from call.decode(body)
            call.held -= len(body)
            request = validate(self.takes, request)
        else:
            yield Cost(2e-8 * len(body), 4 * len(body))
        del body
        return (yield from self.handler(request, call))


def endpoint(path: str, **options: Any) -> Callable[[Callable[[Any, Call], Work[Any]]], Endpoint]:
    """Declare a handler, with the other fields of `Endpoint`. List it in `app.ENDPOINTS`."""
    return lambda handler: Endpoint(path, handler, **options)


def _advance(work: Work[Any], small: bool) -> Cost | Reply:
    try:
        return next(work)
    except StopIteration as end:
        return encode(end.value, small=small)
    except FitError as error:
        # Raised through a future, it would keep the request's arrays alive in a reference cycle.
        return refusal(error)


async def _on_thread(
    work: Work[Any], cost: Cost, seconds: float, call: Call, worker: Worker
) -> tuple[Cost | Reply, float]:
    """Take one step in its lane. Gives the outcome, and the seconds left; waiting is free."""
    loop = asyncio.get_running_loop()
    gone = loop.create_task(call._exchange.disconnected())
    try:
        async with worker.capacity.lane(cost.seconds).turn() as pool:
            if gone.done():
                raise ClientDisconnect
            start, deadline = time.monotonic(), Deadline(seconds)
            call.budget = Budget(worker.limits, deadline)
            outcome = loop.run_in_executor(pool, _advance, work, False)
            either: list[asyncio.Future[Any]] = [outcome, gone]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            deadline.cancel()
            # The thread keeps its place and its memory until it has really stopped.
            step = await outcome
            if gone.done():
                raise ClientDisconnect
            return step, seconds - (time.monotonic() - start)
    finally:
        gone.cancel()
