"""What every request passes through: its id, the metrics, the log, and the reply to a crash."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fitd.http import logs
from fitd.http.metrics import Metrics
from fitd.http.replies import RefusedError, as_response

_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
#: The status that nginx, too, logs for a client that went away.
_CLIENT_GONE = 499
_OUR_FAULT = RefusedError(
    500, "internal_error", "The service failed. Please report this reply's X-Request-ID."
).reply

logger = logging.getLogger(__name__)


class RecordingMiddleware:
    """Gives each request an id, and records how it ended."""

    def __init__(self, app: ASGIApp, metrics: Metrics, access_log: bool) -> None:
        self._app = app
        self._metrics = metrics
        self._access_log = access_log
        self._id_format = secrets.token_hex(6).encode() + b"-%x"
        self._numbers = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()
        request_id = self._request_id(scope)
        outer_route = scope.get("route")
        status = None

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = _CLIENT_GONE
        except Exception:
            logger.exception("A request failed", extra={"request_id": request_id.decode()})
            if status is None:
                await as_response(_OUR_FAULT)(scope, receive, send_with_id)
        finally:
            seconds = time.perf_counter() - start
            status = status or _CLIENT_GONE
            # A path is the caller's text, so only those of our routes are recorded.
            route = scope.get("route")
            name = "other" if route is outer_route else getattr(route, "path", "other")
            self._metrics.record(name, status, seconds)
            if self._access_log:
                logs.log_request(request_id, scope["method"], name, status, seconds)

    def _request_id(self, scope: Scope) -> bytes:
        """The caller's own if it is harmless, else a new one."""
        for name, value in scope["headers"]:
            if name == b"x-request-id" and _REQUEST_ID.fullmatch(value):
                return value
        return self._id_format % next(self._numbers)
