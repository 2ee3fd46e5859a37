"""The same calls as in process, answered by a fitd service."""

import math
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from io import BytesIO
from typing import Any, Self

import httpx
import orjson

from fitd.python import wire
from fitd.python.calls import Calls
from fitd.python.engine import Reply, Request
from fitd.python.errors import error_from
from fitd.schema.requests import BatchRequest, CompareRequest, FitRequest, PredictRequest
from fitd.schema.validation import validate

#: Twice the time that a service gives a fit by default, which leaves room for its queue.
DEFAULT_TIMEOUT = 120.0
#: The statuses with which the service, or a proxy before it, says to come back later.
_BUSY = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)
#: So that `Retry-After: 0` does not make a flood of requests.
_LEAST_PAUSE = 0.05


class Client(Calls):
    """A fitd service, with the calls `fit`, `fit_batch`, `compare` and `load`.

        with fitd.Client("http://127.0.0.1:8000") as client:
            fit = client.fit(dose, response, model="four_pl")

    A refusal raises `FitError`, and a failure of the network an `httpx.HTTPError`.

    Args:
        url: Where the service is, with any path at which it is mounted.
        key: The service's `FITD_API_KEY`, if it has one.
        timeout: The seconds for which a call waits, or None for no limit. Within them, a request
            that finds the service busy is sent again when its `Retry-After` says.
        **httpx_options: For `httpx.Client`, such as `verify`, `proxy`, `headers` or `transport`.
    """

    def __init__(
        self,
        url: str,
        key: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        **httpx_options: Any,
    ) -> None:
        self._service = _Service(url, key, timeout, httpx_options)
        super().__init__(self._service)

    def close(self) -> None:
        """Close the connections. A later call, such as a result's `predict`, opens a new one."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._service.url!r})"


class _Service:
    """The `Engine` of a client.

    A request is validated before it is sent, since JSON would turn an option of NaN into null.
    """

    def __init__(
        self, url: str, key: str | None, timeout: float | None, httpx_options: dict[str, Any]
    ) -> None:
        self.url, self._timeout, self._httpx_options = url, timeout, httpx_options
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = self._connect()

    def _connect(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, **self._httpx_options)

    def close(self) -> None:
        self._http.close()

    def fit(self, request: Request) -> "_SolvedRemotely":
        validate(FitRequest, request)
        asked = request.get("include", [])
        reply = self._upload("/v1/fit", request | {"include": [*asked, "fitted_model"]})
        stored = reply["fitted_model"] if "fitted_model" in asked else reply.pop("fitted_model")
        return _SolvedRemotely(self, request, reply, stored)

    def fit_batch(self, request: Request) -> Reply:
        # The data sets are left to the service, since a bad one refuses nothing.
        validate(BatchRequest, request | {"datasets": request["datasets"][:1]})
        return self._upload("/v1/fit/batch", request)

    def plot_batch(self, request: Request, options: Mapping[str, Any]) -> bytes:
        return self.post_json("/v1/plot/batch", request, options)

    def compare(self, request: Request) -> Reply:
        validate(CompareRequest, request)
        return orjson.loads(self.post_json("/v1/compare", request))

    def predict(self, request: Request) -> Reply:
        validate(PredictRequest, request)
        return orjson.loads(self.post_json("/v1/predict", request))

    def _upload(self, path: str, request: Request) -> dict[str, Any]:
        """Send it to `path` as JSON, or if it has large arrays, as a file."""
        if (packed := wire.to_packed(request)) is None:
            return orjson.loads(self.post_json(path, request))
        return orjson.loads(
            self._post("/v1/fit/file", {}, lambda: {"files": {"file": BytesIO(packed)}})
        )

    def post_json(self, path: str, request: Request, query: Mapping[str, Any] = {}) -> bytes:
        headers = {"Content-Type": "application/json"}
        text = wire.to_json(request)
        return self._post(path, headers, lambda: {"content": BytesIO(text), "params": query})

    def _post(
        self, path: str, headers: dict[str, str], body: Callable[[], dict[str, Any]]
    ) -> bytes:
        """Every request is safe to repeat, since the service keeps nothing.

        `body` gives httpx's arguments for one try. They hold a file, which is sent in pieces: of
        plain bytes, all that remain would be copied after each write to the socket.
        """
        if self._http.is_closed:
            self._http = self._connect()
        end = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        while True:
            left = None if self._timeout is None else max(end - time.monotonic(), _LEAST_PAUSE)
            response = self._http.post(
                path, headers=self._headers | headers, timeout=left, **body()
            )
            pause = _retry_after(response)
            if time.monotonic() + pause >= end:
                break
            time.sleep(pause)
        if response.headers.get("Content-Type", "").startswith("application/problem+json"):
            raise error_from(orjson.loads(response.content))
        return response.raise_for_status().content


def _retry_after(response: httpx.Response) -> float:
    """The seconds after which to send the request again, which are infinite for never.

    The header holds seconds or a date (RFC 9110, section 10.2.3).
    """
    if response.status_code not in _BUSY:
        return math.inf
    header = response.headers.get("Retry-After", "")
    if header.isdecimal():
        return max(float(header), _LEAST_PAUSE)
    moment = parsedate_tz(header)
    return math.inf if moment is None else max(mktime_tz(moment) - time.time(), _LEAST_PAUSE)


class _SolvedRemotely:
    def __init__(self, service: _Service, request: Request, reply: Reply, stored: Reply) -> None:
        self._service, self._request, self._stored = service, request, stored
        self.reply = reply

    def fitted_model(self) -> Reply:
        return self._stored

    def plot(self, options: Mapping[str, Any]) -> bytes:
        return self._service.post_json("/v1/plot", self._request, options)
