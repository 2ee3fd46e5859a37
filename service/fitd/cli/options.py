"""The flags of `fitd fit`, and its --options, as the options of a request."""

import os
from argparse import Namespace
from typing import Any

from fitd.runtime.errors import FitError, quoted

#: The flags that are a request's fields of the same name.
_PLAIN = ("range", "model", "loss", "method", "missing", "intervals", "standard_errors", "shared")


def options_of(arguments: Namespace) -> dict[str, Any]:
    """The flags and --options as one document."""
    flags = {key: getattr(arguments, key) for key in _PLAIN}
    flags["derived"] = _named_formulas(arguments.derived) or None
    if arguments.degree is not None:
        flags["model"] = {"type": "polynomial", "degree": arguments.degree}
    if arguments.formula is not None:
        flags["model"] = {"type": "formula", "formula": arguments.formula}
    if arguments.readings is not None:
        flags["predict"] = {"y": arguments.readings}
    flags = {key: value for key, value in flags.items() if value is not None}
    if arguments.options is None:
        return flags
    from fitd.jobs.documents import decode_options
    from fitd.schema.json.decode import decode

    document = decode_options(os.fsencode(arguments.options), decode)
    for key in flags.keys() & document.keys():
        raise FitError(f'"{key}" is given by a flag and in --options. Give it once.')
    return document | flags


def _named_formulas(pairs: list[str]) -> dict[str, str]:
    formulas: dict[str, str] = {}
    for pair in pairs:
        name, _, formula = (part.strip() for part in pair.partition("="))
        if not (name and formula):
            raise FitError(f"--derived {quoted(pair)} should be NAME=FORMULA.")
        if name in formulas:
            raise FitError(f"--derived names {quoted(name)} twice. Give it once.")
        formulas[name] = formula
    return formulas
