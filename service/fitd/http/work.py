"""How a handler's work is admitted and run.

A handler is a generator. Before each step it yields that step's expected `Cost`, and it is resumed
once the step is admitted: at once on the event loop if it is tiny, else on a thread. What it
returns is the reply.

A cost is only a guess. So work on the event loop has a short deadline of its own, and if that
passes, what it made is thrown away and the handler begins again on a thread. A handler must
therefore have no side effects.
"""

import asyncio
import time
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from fitd.estimation.cost import Cost
from fitd.http.admission import SLOW_SECONDS, Capacity, MemoryReservation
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

#: Work expected to take less than this stays on the event loop, where it costs no hand-over.
_INLINE_SECONDS = 0.002
#: How long it may really take there. A sound guess is not out by this much, even on a busy machine.
_MOST_INLINE_SECONDS = 0.05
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

    def __init__(self, exchange: Exchange, settings: Settings, budget: Budget) -> None:
        self._exchange = exchange
        self.settings = settings
        self.budget = budget
        #: The bytes that the request itself takes, to which each step's cost is added.
        self.held = 0.0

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


class Runner:
    """Takes one request's work through its steps, within the setting named `time_limit`."""

    __slots__ = ("_call", "_capacity", "_exchange", "_reservation", "_seconds")

    def __init__(
        self, exchange: Exchange, reservation: MemoryReservation, worker: Worker, time_limit: str
    ) -> None:
        self._exchange = exchange
        self._reservation = reservation
        self._capacity = worker.capacity
        #: The seconds of work that are left. Waiting for a thread is free.
        self._seconds: float = getattr(worker.settings, time_limit)
        deadline = Deadline(self._seconds, f"FITD_{time_limit.upper()}")
        self._call = Call(exchange, worker.settings, Budget(worker.limits, deadline))

    async def run(self, begin: Callable[[bytearray, Call], Work[Any]], sniff_gzip: bool) -> Reply:
        """Read the body, and give the reply of `begin(body, call)`."""
        body = await self._exchange.read(self._reservation, sniff_gzip=sniff_gzip)
        self._call.budget.deadline.restart(min(self._seconds, _MOST_INLINE_SECONDS))
        processor_time = time.thread_time()
        work = begin(body, self._call)
        step = self._on_loop(work)
        least_seconds = 0.0
        if step is None:
            work.close()
            work = begin(body, self._call)
            step = Cost(0.0, 0.0)
            # If the time went to other processes, the guess was right, and keeps its lane.
            if time.thread_time() - processor_time > 2 * _INLINE_SECONDS:
                least_seconds = SLOW_SECONDS
        del body  # The work can then free it, once it is decoded.
        while isinstance(step, Cost):
            self._reservation.resize(self._call.held + step.bytes)
            step = await self._on_thread(work, max(step.seconds, least_seconds))
        return step

    def _on_loop(self, work: Work[Any]) -> Cost | Reply | None:
        """Take the first steps, as long as they are tiny. Gives `None` if they were cut short."""
        deadline = self._call.budget.deadline
        step = _advance(work, small=True)
        while isinstance(step, Cost) and step.seconds < _INLINE_SECONDS and not deadline.expired():
            self._reservation.resize(self._call.held + step.bytes)
            step = _advance(work, small=True)
        return None if deadline.expired() and self._seconds > _MOST_INLINE_SECONDS else step

    async def _on_thread(self, work: Work[Any], expected_seconds: float) -> Cost | Reply:
        """Take one step in its lane."""
        loop = asyncio.get_running_loop()
        deadline = self._call.budget.deadline
        gone = loop.create_task(self._exchange.disconnected())
        try:
            async with self._capacity.lane(expected_seconds).turn() as pool:
                if gone.done():
                    raise ClientDisconnect
                deadline.restart(self._seconds)
                outcome = loop.run_in_executor(pool, _advance, work, False)
                either: list[asyncio.Future[Any]] = [outcome, gone]
                try:
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    if not outcome.done():
                        deadline.cancel()
                # The thread keeps its place and its memory until it has really stopped.
                step = await outcome
                if gone.done():
                    raise ClientDisconnect
                self._seconds = deadline.remaining()
                return step
        finally:
            gone.cancel()


def _advance(work: Work[Any], small: bool) -> Cost | Reply:
    try:
        return next(work)
    except StopIteration as end:
        return encode(end.value, small=small)
    except FitError as error:
        # Raised through a future, it would keep the request's arrays alive in a reference cycle.
        return refusal(error)
