"""Pydantic's validation, with its findings in the caller's terms."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fitd.runtime.errors import FitError, pointer_to, quoted
from fitd.schema.arrays import ElementError
from fitd.schema.json.decode import REPEATED

Request = TypeVar("Request", bound=BaseModel)


def validate(model: type[Request], document: Any) -> Request:
    """The request in a decoded JSON document."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise explain(error, document) from None


def explain(error: ValidationError, document: Any) -> FitError:
    """Pydantic's findings as one error, in the caller's terms and without the caller's data."""
    found = error.errors(include_url=False, include_input=False)
    # A misspelt key explains a missing one, so it goes first.
    first = next((item for item in found if item["type"] == "extra_forbidden"), found[0])
    path = _path(first, document)
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, ElementError):
        path, message = [*path, *cause.path], cause.message
    elif cause is not None:
        message = str(cause)
    else:
        # Each branch of a union reports on its own.
        message = _message([item for item in found[:50] if _path(item, document) == path])
    for place in (path, [*path, "type"]):
        if _at(document, place) is REPEATED:
            path, message = place, "is given more than once. Keep one, or rename the others"
    return FitError(f"{spell(path)} {message}.", pointer_to(*path), message)


def _at(document: Any, path: list[str | int]) -> object:
    for step in path:
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and isinstance(step, int):
            document = document[step]
        else:
            return None
    return document


def _path(item: ErrorDetails, document: Any) -> list[str | int]:
    """The error's location, without the steps that Pydantic adds for a union's branches."""
    path: list[str | int] = []
    steps = item["loc"]
    for index, step in enumerate(steps):
        last = index == len(steps) - 1
        if isinstance(document, dict) and step in document:
            if last or document.get("type") != step:
                path.append(step)
                document = document[step]
        elif isinstance(document, list) and isinstance(step, int):
            path.append(step)
            document = document[step]
        elif last and item["type"] == "missing":
            path.append(step)
    return path


def _message(items: list[ErrorDetails]) -> str:
    context = items[0].get("ctx", {})
    match items[0]["type"]:
        case "extra_forbidden":
            return "is not a known key. Check its spelling against /docs, or remove it"
        case "missing":
            return "is required"
        case "union_tag_invalid":
            tag = quoted(str(context["tag"])) if len(str(context["tag"])) < 80 else "given"
            return f"has the unknown type {tag}. Use one of {context['expected_tags']}"
        case "union_tag_not_found":
            return 'needs a "type"'
        case "model_type" | "model_attributes_type" | "dict_type":
            return "should be an object"
    wants = dict.fromkeys(item["msg"].partition("should ")[2] or item["msg"] for item in items)
    return "should " + ", or ".join(wants)


def spell(path: list[str | int]) -> str:
    """A place in the request as a programmer would write it: `model.degree`, `x[3][1]`."""
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]"
        elif step.isidentifier() and len(step) <= 80:
            text += f".{step}" if text else step
        else:
            text += f"[{quoted(step)}]" if text else quoted(step)
    return text or "The body"
