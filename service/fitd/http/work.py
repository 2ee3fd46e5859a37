"""How a handler's work is admitted and run.

A handler is a generator. Before each step it yields that step's expected `Cost`, and it is resumed
once the step is admitted: at once on the event loop if it is tiny, else on a thread. What it
returns is the reply.

A cost is only a guess. So small work is on trial: on the event loop, and in the quick lane, it has
a short deadline of its own. If that passes, what it made is thrown away, and the handler begins
again in the next slower place. A handler must therefore have no side effects.
"""

import asyncio
import math
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from fitd.estimation.cost import Cost
from fitd.http.admission import QUICK_SECONDS, SLOW_SECONDS, Capacity, MemoryReservation
from fitd.http.exchange import Exchange
from fitd.http.replies import RefusedError, Reply, encode, refusal
from fitd.runtime.budget import Budget, Deadline, Limits
from fitd.runtime.claims import Claims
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
#: How long work may really take there, and how long a step may in the quick lane. Each is about 20
#: times the largest guess, which a sound guess is not out by, even on a busy machine.
_INLINE_TRIAL_SECONDS, _QUICK_TRIAL_SECONDS = 0.05, 1.0
#: A trial's time is lost, so there is none if it would take more than this share of what is left.
_MOST_TRIAL_SHARE = 0.25
#: The step with which a handler begins, before it has told of any cost.
_FIRST_STEP = Cost(0.0, 0.0)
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
        return validate(model, self._query_fields())

    def refuse_format(self) -> None:
        """For an endpoint that has no query, so that nobody takes its JSON for a table."""
        if self._query_fields().get("format", "json") != "json":
            raise FitError(
                'This endpoint answers only in JSON. Leave "format" out of the query, or for a '
                "table send the data to /v1/fit/batch or /v1/fit/file.",
                "/format",
            )

    def _query_fields(self) -> dict[str, str]:
        text = self._exchange.scope["query_string"]
        return dict(parse_qsl(text.decode("latin-1"), keep_blank_values=True)) if text else {}


class Runner:
    """Takes one request's work through its steps, within the setting named `time_limit`."""

    __slots__ = ("_call", "_capacity", "_claims", "_exchange", "_reservation", "_seconds")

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
        self._claims = Claims(reservation.grow)

    async def run(self, begin: Callable[[bytearray, Call], Work[Any]], sniff_gzip: bool) -> Reply:
        """Read the body, and give the reply of `begin(body, call)`."""
        body = await self._exchange.read(self._reservation, sniff_gzip=sniff_gzip)
        work = begin(body, self._call)
        step = self._on_loop(work)
        if step is None:
            work, step = begin(body, self._call), _FIRST_STEP
        while isinstance(step, Cost) and step.seconds <= QUICK_SECONDS:
            self._reserve(len(body) + step.bytes)
            step = await self._on_thread(work, step.seconds, _QUICK_TRIAL_SECONDS)
        least_seconds = 0.0
        if step is None:
            work, step, least_seconds = begin(body, self._call), _FIRST_STEP, SLOW_SECONDS
        del body  # The work can then free it, once it is decoded.
        while isinstance(step, Cost):
            self._reserve(step.bytes)
            step = await self._on_thread(work, max(step.seconds, least_seconds))
        assert step is not None
        return step

    def _reserve(self, size: float) -> None:
        """Hold memory for the request and its next step. What the last step claimed is let go."""
        self._claims.forget()
        self._reservation.resize(self._call.held + size)

    def _on_loop(self, work: Work[Any]) -> Cost | Reply | None:
        """Take the first steps, as long as they are tiny. Gives `None` if they fail their trial."""
        deadline = self._call.budget.deadline
        allowed = self._start_clock(_INLINE_TRIAL_SECONDS)
        step = self._advance(work, small=True)
        while isinstance(step, Cost) and step.seconds < _INLINE_SECONDS and not deadline.expired():
            self._reserve(step.bytes)
            step = self._advance(work, small=True)
        return step if self._stop_clock(allowed) else None

    async def _on_thread(
        self, work: Work[Any], expected_seconds: float, trial_seconds: float = math.inf
    ) -> Cost | Reply | None:
        """Take one step in its lane. Gives `None` if it fails its trial."""
        loop = asyncio.get_running_loop()
        gone = loop.create_task(self._exchange.disconnected())
        try:
            async with self._capacity.lane(expected_seconds).turn() as pool:
                if gone.done():
                    raise ClientDisconnect
                allowed = self._start_clock(trial_seconds)
                outcome = loop.run_in_executor(pool, self._advance, work, False)
                either: list[asyncio.Future[Any]] = [outcome, gone]
                try:
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    if not outcome.done():
                        self._call.budget.deadline.cancel()
                # The thread keeps its place and its memory until it has really stopped.
                step = await outcome
                if gone.done():
                    raise ClientDisconnect
                return step if self._stop_clock(allowed) else None
        finally:
            gone.cancel()

    def _advance(self, work: Work[Any], small: bool) -> Cost | Reply:
        return self._claims.counting(_next_step, work, small)

    def _start_clock(self, trial_seconds: float) -> float:
        """Set the deadline for the work that begins now, and give the seconds that it allows."""
        on_trial = trial_seconds < _MOST_TRIAL_SHARE * self._seconds
        allowed = trial_seconds if on_trial else self._seconds
        self._call.budget.deadline.restart(allowed)
        return allowed

    def _stop_clock(self, allowed: float) -> bool:
        """Count the time that was used. Gives whether the outcome stands: no trial cut it short."""
        on_trial = allowed < self._seconds
        unused = self._call.budget.deadline.remaining()
        self._seconds -= allowed - unused
        return unused > 0 or not on_trial


def _next_step(work: Work[Any], small: bool) -> Cost | Reply:
    try:
        return next(work)
    except StopIteration as end:
        return encode(end.value, small=small)
    except (FitError, RefusedError) as error:
        # Raised through a future, it would keep the request's arrays alive in a reference cycle.
        return refusal(error)
