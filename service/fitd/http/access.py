"""Who may call the service: the checks of `Host`, `Origin` and the key.

A browser lets any page send a simple POST to any address, so a foreign `Origin` is refused. A page
can also point its own name at this machine (DNS rebinding), which makes it the service's own
origin. Its `Host` gives it away.
"""

import functools
import hmac
import ipaddress
import re

from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from fitd.http.exchange import Exchange
from fitd.http.replies import RefusedError, Reply
from fitd.settings import Settings

_CHALLENGE = {"www-authenticate": "Bearer"}
_NO_KEY = RefusedError(
    401,
    "unauthorized",
    'This service needs its key. Send the header "Authorization: Bearer KEY".',
    _CHALLENGE,
).reply
_WRONG_KEY = RefusedError(
    401,
    "unauthorized",
    "The key is wrong. Ask the operator for this service's key (FITD_API_KEY).",
    _CHALLENGE,
).reply
_FOREIGN_HOST = RefusedError(
    403,
    "forbidden",
    "The service does not answer to the name in the Host header. Call it by its address, or ask "
    "the operator to add that name to FITD_ALLOWED_HOSTS.",
).reply
_FOREIGN_ORIGIN = RefusedError(
    403,
    "forbidden",
    "Pages of this origin may not call the service. Ask the operator to add it to "
    "FITD_CORS_ORIGINS.",
).reply
_PORT = re.compile(r":\d*$")


class AccessMiddleware:
    """Refuses a request from a foreign page, and one to /v1 that lacks the operator's key."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._hosts = {_name_of(host) for host in settings.hosts()}
        self._origins = set(settings.origins())
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            _note_route(scope)
            await Exchange(scope, receive, send, self._settings).send(refusal)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> Reply | None:
        headers = dict(scope["headers"])
        if not self._allows_host(headers.get(b"host", b""), scope):
            return _FOREIGN_HOST
        if b"origin" in headers and not self._allows_origin(headers):
            return _FOREIGN_ORIGIN
        if self._key is None or not _own_path(scope).startswith("/v1"):
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not given.strip():
            return _NO_KEY
        return None if hmac.compare_digest(given.strip(), self._key) else _WRONG_KEY

    def _allows_host(self, host: bytes, scope: Scope) -> bool:
        if _cannot_be_rebound(host):
            return True
        if self._hosts:
            return "*" in self._hosts or _name_of(host.decode("latin-1")) in self._hosts
        # On a network the service has names that it cannot know.
        local_address, _ = scope.get("server") or ("", None)
        return not _is_loopback(local_address)

    def _allows_origin(self, headers: dict[bytes, bytes]) -> bool:
        origin = headers[b"origin"].lower()
        if "*" in self._origins or origin.decode("latin-1") in self._origins:
            return True
        # The browser's own word holds behind a proxy that changes Host. No page can forge it.
        if b"sec-fetch-site" in headers:
            return headers[b"sec-fetch-site"] == b"same-origin"
        return origin.partition(b"://")[2] == headers.get(b"host", b"-").lower()


def _name_of(host: str) -> str:
    """A host without its port, its brackets or a final dot."""
    return _PORT.sub("", host.lower()).strip("[]").removesuffix(".")


@functools.lru_cache(maxsize=16)
def _cannot_be_rebound(host: bytes) -> bool:
    """No DNS server has a say in an address, or in `localhost` (RFC 6761)."""
    name = _name_of(host.decode("latin-1"))
    return name == "" or name.rpartition(".")[2] == "localhost" or _address(name) is not None


@functools.lru_cache(maxsize=16)
def _is_loopback(text: str) -> bool:
    address = _address(text.removeprefix("::ffff:"))
    return address is not None and address.is_loopback


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _own_path(scope: Scope) -> str:
    """The path below where the application is mounted, which is what its routes match."""
    path, root = scope["path"], scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(root + "/") else path


def _note_route(scope: Scope) -> None:
    """A refused request never reaches the router, but is logged under its endpoint."""
    for route in scope["app"].routes:
        if route.matches(scope)[0] == Match.FULL:
            scope["route"] = route
            return
