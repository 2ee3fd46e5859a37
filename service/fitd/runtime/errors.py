"""Every way in which a request can be refused."""

from collections.abc import Iterable
from typing import Any, Self, TypeAlias

#: Options that a program can merge into its request, as a JSON merge patch (RFC 7396).
Remedy: TypeAlias = dict[str, Any]


class FitError(Exception):
    """The request is understood, but cannot be answered as asked.

    `detail` names the place and the remedy. `pointer` is a JSON pointer into the request, and
    `message` says in a few words what is wrong there.
    """

    code = "invalid_request"
    remedy: Remedy | None = None

    def __init__(self, detail: str, pointer: str | None = None, message: str | None = None):
        super().__init__(detail, pointer, message)
        self.detail = detail
        self.pointer = pointer
        self.message = message or detail

    def __str__(self) -> str:
        return self.detail

    def with_remedy(self, remedy: Remedy | None) -> Self:
        """This error, with the options that its `detail` advises."""
        self.remedy = remedy
        return self


class MalformedError(FitError):
    """The bytes are not what they claim to be."""

    code = "malformed_body"


class TooLargeError(FitError):
    """A limit on size is exceeded."""

    code = "too_large"


class UnsupportedFormatError(FitError):
    """The data are in a format that is not read."""

    code = "unsupported_format"


class OutOfTimeError(FitError):
    """The deadline passed before there was any answer to give."""

    code = "time_limit"


class NumericalError(FitError):
    """The arithmetic broke down."""

    code = "numerical_failure"

    def __init__(self, *_: object) -> None:
        super().__init__(
            "The fit overflows a double: the data, weights, penalty and given values are too far "
            "apart in size. Check their units, or choose a simpler model."
        )


class AbortError(Exception):
    """Ends the whole request, where a `FitError` would end only one member of it."""


class InternalError(FitError):
    """A fault in fitd itself, whose traceback is in the log."""

    code = "internal_error"

    def __init__(self, *_: object) -> None:
        super().__init__("The fit failed, and not through any fault of yours. Please report it.")


def quoted(text: str) -> str:
    """A caller's name for something, short enough for a message."""
    return f'"{text}"' if len(text) <= 80 else f'"{text[:77]}..."'


def listed(names: Iterable[str], most: int = 20) -> str:
    """A caller's names, few enough for a message."""
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def pointer_to(*steps: str | int) -> str:
    """The JSON pointer (RFC 6901) for a path of keys and indexes."""
    return "".join("/" + str(step)[:200].replace("~", "~0").replace("/", "~1") for step in steps)
