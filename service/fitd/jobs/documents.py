"""The JSON that comes beside a file, or in place of its table."""

from collections.abc import Callable
from typing import Any

from fitd.jobs.tables import Job
from fitd.runtime.errors import FitError
from fitd.runtime.wording import form_field
from fitd.schema.requests import BatchRequest, FitRequest
from fitd.schema.validation import validate
from fitd.tables.choice import Wanted
from fitd.tables.packed import PackedRequest

#: Takes the text, and what errors call it.
Decode = Callable[[bytes, str], Any]


def _decoded(text: bytes, decode: Decode, what: str, pointer: str) -> Any:
    try:
        return decode(text, what)
    except FitError as error:
        error.pointer = pointer
        raise


def decode_options(text: bytes, decode: Decode) -> dict[str, Any]:
    document = _decoded(text, decode, form_field("options"), "/options")
    if not isinstance(document, dict):
        raise FitError(f"{form_field('options')} should be a JSON object.", "/options")
    return document


def request_job(text: bytes, decode: Decode, wanted: Wanted, options: dict[str, Any]) -> Job:
    """A file that holds a fit or batch request. `options` replace those in it."""
    document = _decoded(text, decode, "The file", "/file")
    if not isinstance(document, dict):
        raise FitError('The file is JSON, but no request. Write it as {"x": [...], "y": [...]}.')
    if wanted != Wanted():
        raise FitError("The file is a JSON request, which has its own x and y. Name no columns.")
    if isinstance(text, PackedRequest):
        text.fill(document)
    if "datasets" in document:
        batch = validate(BatchRequest, document | options)
        return Job(batch.to_spec(), [*batch.to_members()])
    request = validate(FitRequest, document | options)
    return Job(request.to_spec(), request.to_dataset())
