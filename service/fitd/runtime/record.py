"""The frozen records that a fit is passed along in."""

from typing import Any, Self

import msgspec


class Record(msgspec.Struct, frozen=True):
    """Several times quicker to make and to read than a named tuple or a frozen dataclass, which
    is much of what a small fit costs."""

    def _replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)
