"""The bytes of a JSON document as Python values."""

import json
from typing import Any

from fitd.errors import MalformedError


def decode(body: bytes | bytearray) -> Any:
    try:
        return json.loads(body)
    except ValueError as error:
        raise MalformedError(f"The body is not JSON: {error}.") from None
