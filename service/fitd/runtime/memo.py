"""A cache for results whose size depends on the request, which is bounded in bytes.

`functools.lru_cache` counts only entries, so a few hundred large ones would stay in a worker for
good, where admission does not see them.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fitd.runtime import claims

Function = TypeVar("Function", bound=Callable[..., Any])

#: For all functions together: room for the folds of a million rows, or for the windows of the
#: longest spectrum.
MOST_BYTES = 8 * 2**20
#: A key may keep a formula alive, whose size is not counted, so the entries are limited too.
_MOST_ENTRIES = 512


class _Memo:
    """Results by their function and arguments. The oldest go first, so a hit takes no lock."""

    def __init__(self) -> None:
        self.results: dict[object, Any] = {}
        self._sizes: dict[object, int] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, key: object, result: object) -> int:
        """Keep the result if it fits. Gives how many more bytes are then held."""
        size = _size_of(key) + _size_of(result)
        with self._lock:
            if size > MOST_BYTES or key in self.results:
                return 0
            before = self._bytes
            self.results[key], self._sizes[key] = result, size
            self._bytes += size
            while self._bytes > MOST_BYTES or len(self.results) > _MOST_ENTRIES:
                self._drop_oldest()
            return max(self._bytes - before, 0)

    def clear(self) -> None:
        with self._lock:
            while self.results:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        oldest = next(iter(self.results))
        del self.results[oldest]
        self._bytes -= self._sizes.pop(oldest)


_MEMO = _Memo()


def memoised(function: Function) -> Function:
    """For a function of positional arguments, which gives arrays or text, or tuples or lists of
    them. Callers share a result, and must not change it."""

    @functools.wraps(function)
    def recall(*arguments: object) -> object:
        key = function, arguments
        if (result := _MEMO.results.get(key)) is None:
            result = function(*arguments)
            claims.keep(_MEMO.add(key, result))
        return result

    return cast(Function, recall)


def forget_all() -> None:
    _MEMO.clear()


def _size_of(value: object) -> int:
    """An array's values count only if it owns them, so a broadcast one is small."""
    parts = value if isinstance(value, tuple | list) else ()
    return sys.getsizeof(value) + sum(map(_size_of, parts))
