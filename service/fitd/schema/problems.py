"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus
from typing import NotRequired

from typing_extensions import TypedDict

from fitd.runtime import errors
from fitd.runtime.errors import FitError
from fitd.runtime.shapes import described

_STATUSES: dict[type[FitError], int] = {
    errors.MalformedError: 400,
    errors.TooLargeError: 413,
    errors.UnsupportedFormatError: 415,
    errors.InternalError: 500,
}
# RFC 9110's names, which Python has only from 3.13.
_TITLES = {413: "Content Too Large", 422: "Unprocessable Content"}


@described
class Fault(TypedDict):
    """One place in the request."""

    pointer: str
    """A JSON pointer to the offending element."""
    message: str
    """What is wrong with it."""


@described
class Problem(TypedDict):
    """Why a request was refused (RFC 9457)."""

    type: str
    """Always `about:blank`."""
    title: str
    """The name of the status."""
    status: int
    """The HTTP status."""
    code: str
    """The kind of error, for programs."""
    detail: str
    """The place and the remedy, for people."""
    errors: NotRequired[list[Fault]]
    """Where in the request the fault is."""
    remedy: NotRequired[errors.Remedy]
    """The options that `detail` advises, to merge into the request (RFC 7396)."""


def problem(status: int, code: str, detail: str) -> Problem:
    title = _TITLES.get(status) or HTTPStatus(status).phrase
    return Problem(type="about:blank", title=title, status=status, code=code, detail=_clip(detail))


def problem_for(error: FitError) -> Problem:
    document = problem(_STATUSES.get(type(error), 422), error.code, error.detail)
    if error.pointer is not None:
        document["errors"] = [{"pointer": _clip(error.pointer), "message": _clip(error.message)}]
    if error.remedy:
        document["remedy"] = error.remedy
    return document


def _clip(text: str) -> str:
    return text.encode(errors="replace")[:2000].decode(errors="ignore")
