"""How advice names an option: as a request spells it, or as a flag of the command line."""

import json
import shlex
from collections.abc import Iterable

_flags: set[str] = set()


def advise_flags(names: Iterable[str]) -> None:
    """From now on, advice names these options as flags. This is for a process that is a command."""
    _flags.update(names)


def is_flag(name: str) -> bool:
    """Whether advice should name this option as a flag."""
    return name in _flags


def option(name: str, value: object) -> str:
    """An option of a fit request: `"missing": "drop"`, or `--missing drop`."""
    return _flag(name, value) if name in _flags else f'"{name}": {json.dumps(value)}'


def form_field(name: str, value: object = None) -> str:
    """A field of a file's form: `"header_row"` and `header_row=0`, or `--header-row 0`."""
    if name in _flags:
        return _flag(name, value)
    return f'"{name}"' if value is None else f"{name}={value}"


def _flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    if value is None:
        return flag
    word = shlex.quote(str(value))
    return f"{flag}={word}" if word.startswith("-") else f"{flag} {word}"
