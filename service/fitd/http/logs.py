"""Logs, as one JSON object a line on standard error. They never hold a caller's data."""

import logging
import os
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


def _line(when: float, level: str, **fields: Any) -> bytes:
    entry = {"time": datetime.fromtimestamp(when, UTC), "level": level, **fields}
    return orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {"message": record.getMessage().strip()}
        if hasattr(record, "request_id"):
            fields["request_id"] = record.request_id
        if record.exc_info and record.exc_info[0]:
            # The exception's own message is left out, since it may quote the data.
            fields["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            fields["traceback"] = [f"{at.filename}:{at.lineno} in {at.name}" for at in frames]
        return _line(record.created, record.levelname.lower(), **fields).decode().rstrip()


CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {"json": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["json"], "level": "WARNING"},
    "loggers": {"uvicorn.error": {"level": "INFO"}},
}


class AccessLog:
    """One line for each request. A thread writes them in batches, which costs a tenth of what
    `logging` does, and a reader that falls behind loses lines but holds up no request."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, bytes, str, str, int, float]] = deque(maxlen=50_000)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write, name="fitd-log", daemon=True)
        self._writer.start()

    def add(self, request_id: bytes, method: str, path: str, status: int, seconds: float) -> None:
        self._entries.append((time.time(), request_id, method, path, status, seconds))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=1)

    def _write(self) -> None:
        while not self._closing.wait(0.1) or self._entries:
            batch = b""
            for _ in range(len(self._entries)):
                when, request_id, method, path, status, seconds = self._entries.popleft()
                line = _line(
                    when,
                    "info",
                    request_id=request_id.decode(),
                    method=method,
                    endpoint=path,
                    status=status,
                    milliseconds=int(seconds * 1e6) / 1e3,
                )
                if len(batch) + len(line) > _ATOMIC_BYTES:
                    os.write(_STANDARD_ERROR, batch)
                    batch = b""
                batch += line
            if batch:
                os.write(_STANDARD_ERROR, batch)
