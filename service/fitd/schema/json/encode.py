"""A reply, or a part of one, as JSON."""

from typing import Any

import numpy as np
import orjson


def dumps(value: Any) -> bytes:
    """Arrays become lists, and NaN and infinity become null."""
    # orjson hands back the arrays that are not contiguous.
    return orjson.dumps(value, np.ascontiguousarray, orjson.OPT_SERIALIZE_NUMPY)
