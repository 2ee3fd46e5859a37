"""One request on the wire: its body in and its reply out, within the limits on size and time."""

import asyncio
import contextlib
import time
import zlib

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from fitd.http.admission import MemoryReservation
from fitd.http.protocol import ARRIVED
from fitd.http.replies import RefusedError, Reply
from fitd.runtime.errors import MalformedError, TooLargeError, UnsupportedFormatError
from fitd.settings import Settings

#: A body that drips in more slowly than this, in bytes a second, counts as stalled.
_SLOWEST = 16_384
#: Bytes reserved for each byte of body. With room for its decoding too, bodies that arrive
#: together cannot fill the memory and then all be refused.
_ROOM = 2
#: Bytes inflated in one turn of the event loop.
_INFLATE_STEP = 2**18
_GZIP = 16 + zlib.MAX_WBITS


class Exchange:
    __slots__ = ("_receive", "_send", "_settings", "_unread", "headers", "scope")

    def __init__(self, scope: Scope, receive: Receive, send: Send, settings: Settings) -> None:
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send, self._settings = receive, send, settings
        self._unread = True

    async def read(self, reservation: MemoryReservation, *, sniff_gzip: bool) -> bytearray:
        """The whole body, decompressed."""
        coding = self.headers.get(b"content-encoding", b"identity").lower()
        if coding not in (b"identity", b"gzip", b"x-gzip"):
            raise UnsupportedFormatError(
                "The Content-Encoding is not read. Send the body plain, or as gzip."
            )
        if ARRIVED in self.scope:
            body = bytearray(self._opened(await self._receive()))
            self._check_size(len(body))
        else:
            body = await self._gather(reservation)
        if coding != b"identity" or (sniff_gzip and body.startswith(b"\x1f\x8b")):
            return await self._inflate(body, reservation)
        return body

    async def _gather(self, reservation: MemoryReservation) -> bytearray:
        """Memory is reserved as the bytes come, so that a mere promise of them takes none."""
        promised = int(self.headers.get(b"content-length", 0))
        self._check_size(promised)
        reservation.check(_ROOM * promised)
        body, start = bytearray(), time.monotonic()
        while self._unread:
            behind = time.monotonic() - start - len(body) / _SLOWEST
            chunk = await self._chunk(self._settings.max_stall_seconds - max(0, behind))
            self._check_size(len(body) + len(chunk))
            reservation.resize(_ROOM * (len(body) + len(chunk)))
            body += chunk
        return body

    async def _chunk(self, seconds: float) -> bytes:
        try:
            async with asyncio.timeout(seconds):
                return self._opened(await self._receive())
        except TimeoutError:
            self._unread = False
            detail = "The body stalled (FITD_MAX_STALL_SECONDS). Send it again, without pauses."
            raise RefusedError(408, "stalled", detail, {"connection": "close"}) from None

    def _opened(self, message: Message) -> bytes:
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._unread = message.get("more_body", False)
        return message.get("body", b"")

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body_bytes:
            raise TooLargeError(
                f"The body is over {self._settings.max_body_bytes:,} bytes, counted after "
                "decompression. Send less data, or ask the operator to raise FITD_MAX_BODY_BYTES."
            )

    async def _inflate(self, packed: bytearray, reservation: MemoryReservation) -> bytearray:
        body, inflater = bytearray(), zlib.decompressobj(_GZIP)
        try:
            for start in range(0, len(packed), _INFLATE_STEP):
                rest = bytes(packed[start : start + _INFLATE_STEP])
                while rest:
                    if inflater.eof:  # A gzip stream may have several members.
                        inflater = zlib.decompressobj(_GZIP)
                    body += inflater.decompress(rest, _INFLATE_STEP)
                    rest = inflater.unused_data or inflater.unconsumed_tail
                    self._check_size(len(body))
                    reservation.resize(len(packed) + _ROOM * len(body))
                    await asyncio.sleep(0)
            if inflater.eof:
                return body
        except zlib.error:
            pass
        raise MalformedError(
            "The body is not whole, valid gzip. Compress it again, or send it plain."
        )

    async def disconnected(self) -> None:
        """Wait, once the body is read, until the client goes away."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def send(self, reply: Reply) -> None:
        headers = [
            (b"content-type", reply.media_type.encode()),
            (b"content-length", b"%d" % sum(map(len, reply.pieces))),
        ]
        for name, value in reply.headers.items():
            headers.append((name.encode(), value.encode()))
        if self._unread:
            headers.append((b"connection", b"close"))
        await self._send(
            {"type": "http.response.start", "status": reply.status, "headers": headers}
        )
        if len(reply.pieces) == 1 and not self._unread:
            await self._send({"type": "http.response.body", "body": reply.pieces[0]})
            return
        stall = self._settings.max_stall_seconds
        for piece in reply.pieces:
            try:
                async with asyncio.timeout(stall + len(piece) / _SLOWEST):
                    await self._send(
                        {"type": "http.response.body", "body": piece, "more_body": True}
                    )
            except TimeoutError:
                raise ClientDisconnect from None
            await asyncio.sleep(0)
        # Many clients read nothing until they have sent everything. Closing on them now would
        # turn the refusal into a broken pipe.
        end = time.monotonic() + 4 * stall
        with contextlib.suppress(RefusedError, ClientDisconnect):
            while self._unread:
                await self._chunk(min(stall, end - time.monotonic()))
        await self._send({"type": "http.response.body"})
