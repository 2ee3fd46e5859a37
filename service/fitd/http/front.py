"""What every request passes through: its id, the key, errors, metrics and the log.

FastAPI's routing and middleware cost as much as a small fit, so endpoints are called from here.
"""

import hmac
import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Iterable

from fastapi import FastAPI
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from fitd.http import metrics
from fitd.http.admission import Claim
from fitd.http.endpoint import Endpoint, Worker
from fitd.http.exchange import Exchange
from fitd.http.logs import AccessLog
from fitd.http.replies import RefusedError, Reply, refusal
from fitd.runtime.errors import FitError

_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
#: The status that nginx, too, logs for a client that went away.
_CLIENT_GONE = 499
_NO_KEY = RefusedError(
    401,
    "unauthorized",
    'This service needs its key. Send the header "Authorization: Bearer KEY".',
    {"www-authenticate": "Bearer"},
).reply
_OUR_FAULT = RefusedError(
    500, "internal_error", "The service failed. Please report this reply's X-Request-ID."
).reply

logger = logging.getLogger(__name__)


class Front:
    def __init__(
        self, api: FastAPI, endpoints: Iterable[Endpoint], worker: Worker, log: AccessLog | None
    ) -> None:
        self._api, self._worker, self._log = api, worker, log
        self._endpoints = {endpoint.path: endpoint for endpoint in endpoints}
        key = worker.settings.api_key
        self._key = key.get_secret_value().encode() if key else None
        self._ids = map((secrets.token_hex(6).encode() + b"-%x").__mod__, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        start, status, path = time.perf_counter(), _CLIENT_GONE, scope["path"]

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        exchange = Exchange(scope, receive, send_with_id, self._worker.settings)
        request_id = exchange.headers.get(b"x-request-id")
        if not (request_id and _REQUEST_ID.fullmatch(request_id)):
            request_id = next(self._ids)
        claim = Claim(self._worker.capacity)
        try:
            if self._key and path.startswith("/v1") and not self._has_key(exchange, self._key):
                await exchange.send(_NO_KEY)
            elif scope["method"] == "POST" and path in self._endpoints:
                reply = await self._answer(self._endpoints[path], exchange, claim, request_id)
                claim.settle(sum(map(len, reply.pieces)))
                await exchange.send(reply)
            else:
                await self._api(scope, receive, send_with_id)
        except ClientDisconnect:
            status = _CLIENT_GONE
        finally:
            claim.settle(0)
            seconds = time.perf_counter() - start
            # A path is the caller's text, so only those of our routes are recorded.
            name = path if path in self._endpoints else getattr(scope.get("route"), "path", "other")
            metrics.record(name, status, seconds)
            if self._log:
                self._log.add(request_id, scope["method"], name, status, seconds)

    @staticmethod
    def _has_key(exchange: Exchange, key: bytes) -> bool:
        scheme, _, given = exchange.headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), key)

    async def _answer(
        self, endpoint: Endpoint, exchange: Exchange, claim: Claim, request_id: bytes
    ) -> Reply:
        try:
            return await endpoint.answer(exchange, claim, self._worker)
        except (FitError, RefusedError) as error:
            return refusal(error)
        except ClientDisconnect:
            raise
        except Exception:
            logger.exception("A request failed", extra={"request_id": request_id.decode()})
            return _OUR_FAULT
