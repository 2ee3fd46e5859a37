"""Results and errors as the bytes of a reply."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
from starlette.responses import Response

from fitd.runtime.errors import AbortError, FitError
from fitd.runtime.record import Record
from fitd.schema.json.encode import dumps
from fitd.schema.problems import Problem, problem, problem_for

JSON = "application/json"
PROBLEM_TYPE = "application/problem+json"
#: Numbers of an array, and items of a list, that are encoded in one hold of the GIL.
_ARRAY_PIECE, _LIST_PIECE = 32_768, 64
#: A piece of a reply is at least this long, but for the last.
_WRITE_BYTES = 2**18
#: orjson's own bytes keep a buffer of this size, however short they are.
_LEAST_BUFFER_BYTES = 8192


class Reply(Record, frozen=True):
    """A body in one or more pieces. A handler returns one for anything but JSON."""

    pieces: list[bytes]
    media_type: str = JSON
    status: int = 200
    headers: Mapping[str, str] = {}


class RefusedError(AbortError):
    """A refusal that has to do with HTTP or with load, and not with the fit."""

    def __init__(self, status: int, code: str, detail: str, headers: Mapping[str, str] = {}):
        super().__init__(detail)
        self.reply = _problem_reply(problem(status, code, detail), headers)


def refusal(error: FitError | RefusedError) -> Reply:
    return error.reply if isinstance(error, RefusedError) else _problem_reply(problem_for(error))


def as_response(reply: Reply) -> Response:
    return Response(b"".join(reply.pieces), reply.status, reply.headers, reply.media_type)


def _problem_reply(document: Problem, headers: Mapping[str, str] = {}) -> Reply:
    return Reply([orjson.dumps(document)], PROBLEM_TYPE, document["status"], headers)


def encode(result: Any, *, small: bool) -> Reply:
    """orjson holds the GIL, so a result that may be large is encoded piece by piece."""
    if isinstance(result, Reply):
        return result
    return Reply([dumps(result)] if small else _gathered(_pieces(result)))


def packed(fit: Any) -> orjson.Fragment:
    """A batch's fit as text, which takes a third of the memory of its objects."""
    return orjson.Fragment(_compact(orjson.dumps(fit, _nested)))


def _compact(text: bytes | memoryview) -> bytes:
    """A copy of orjson's text, without the spare room of its buffer."""
    return bytes(memoryview(text))


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, dict) and value:
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + orjson.dumps(key) + b":"
            yield from _pieces(item)
        yield b"}"
    elif isinstance(value, list | np.ndarray) and len(value):
        listed = isinstance(value, list)
        step = _LIST_PIECE if listed else max(1, _ARRAY_PIECE // max(1, value[0].size))
        for start in range(0, len(value), step):
            part = value[start : start + step]
            text = orjson.dumps(part, _nested) if listed else dumps(part)
            yield b"," if start else b"["
            yield memoryview(text)[1:-1]
        yield b"]"
    else:
        yield dumps(value)


def _nested(value: Any) -> orjson.Fragment:
    """An array or a NumPy scalar inside a list."""
    return orjson.Fragment(dumps(value) if value.size < _ARRAY_PIECE else b"".join(_pieces(value)))


def _gathered(pieces: Iterator[bytes | memoryview]) -> list[bytes]:
    """Join small pieces, since each costs a write to the socket."""
    gathered, run, size = [], [], 0
    for piece in pieces:
        run.append(_compact(piece) if len(piece) < _LEAST_BUFFER_BYTES else piece)
        size += len(piece)
        if size >= _WRITE_BYTES:
            gathered.append(b"".join(run))
            run, size = [], 0
    return [*gathered, b"".join(run)]
