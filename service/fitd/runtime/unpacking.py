"""A kernel's numbers as Python's, for the loop that writes them into each fit's reply."""

import struct
from collections.abc import Iterator

from fitd.runtime.arrays import Floats


def as_tuples(numbers: Floats) -> Iterator[tuple[float, ...]]:
    """The runs along the last axis, one at a time, where `tolist` would hold a list for each."""
    return struct.iter_unpack(f"{numbers.shape[-1]}d", numbers.tobytes())
