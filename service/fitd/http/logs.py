"""Logs, as one JSON object a line on standard error. They never hold a caller's data.

Only one thread writes, so a reader that falls behind loses lines but holds up no request.
"""

import atexit
import contextlib
import functools
import logging
import os
import queue
import threading
import time
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

import orjson

#: Writes to a pipe of up to this many bytes are not mixed with another worker's.
_ATOMIC_BYTES = 4096
_STANDARD_ERROR = 2
#: Lines that may wait to be written, about 10 MB. Beyond that the oldest are dropped.
_MOST_LINES = 50_000
#: Seconds between writes, and the longest that anyone waits for one.
_INTERVAL = 0.1


class _Writer:
    """Writes lines in batches, which costs a tenth of what `logging` does."""

    def __init__(self) -> None:
        self.entries: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_MOST_LINES)
        self._waiters: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._blocked = False
        threading.Thread(target=self._run, name="fitd-log", daemon=True).start()
        atexit.register(self.flush)

    def flush(self) -> None:
        """Wait a moment for the lines so far, unless it is known that nobody reads them."""
        if not self._blocked:
            written = threading.Event()
            self._waiters.put(written)
            self._blocked = not written.wait(_INTERVAL)

    def _run(self) -> None:
        while True:
            try:
                waiter = self._waiters.get(timeout=_INTERVAL)
            except queue.Empty:
                waiter = None
            with contextlib.suppress(OSError):  # The reader has gone, or its disk is full.
                self._write()
            self._blocked = False
            if waiter:
                waiter.set()

    def _write(self) -> None:
        batch = b""
        for _ in range(len(self.entries)):
            when, fields = self.entries.popleft()
            entry = {"time": datetime.fromtimestamp(when, UTC), **fields}
            line = orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)
            if len(batch) + len(line) > _ATOMIC_BYTES:
                os.write(_STANDARD_ERROR, batch)
                batch = b""
            batch += line
        if batch:
            os.write(_STANDARD_ERROR, batch)


#: The process's one writer, which starts with the first line.
_writer = functools.cache(_Writer)


def log_request(request_id: bytes, method: str, endpoint: str, status: int, seconds: float) -> None:
    fields = {
        "level": "info",
        "request_id": request_id.decode(),
        "method": method,
        "endpoint": endpoint,
        "status": status,
        "milliseconds": int(seconds * 1e6) / 1e3,
    }
    _writer().entries.append((time.time(), fields))


class JsonHandler(logging.Handler):
    """Sends what `logging` is told through the same writer."""

    def emit(self, record: logging.LogRecord) -> None:
        # A lone surrogate, as in a file's name, cannot be written as JSON.
        message = record.getMessage().strip().encode(errors="replace").decode()
        fields: dict[str, Any] = {"level": record.levelname.lower(), "message": message}
        if hasattr(record, "request_id"):
            fields["request_id"] = record.request_id
        if record.exc_info and record.exc_info[0]:
            # The exception's own message is left out, since it may quote the data.
            fields["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            fields["traceback"] = [f"{at.filename}:{at.lineno} in {at.name}" for at in frames]
        _writer().entries.append((record.created, fields))
        # These may be the process's last words.
        _writer().flush()


CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"()": JsonHandler}},
    "root": {"handlers": ["json"], "level": "WARNING"},
    "loggers": {"uvicorn.error": {"level": "INFO"}, "fitd": {"level": "INFO"}},
}
