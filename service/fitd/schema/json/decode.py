"""The bytes of a JSON document as Python values, with the data arrays as `Cells`."""

import codecs
import json
import re
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from fitd.runtime.budget import Limits
from fitd.runtime.errors import MalformedError, TooLargeError
from fitd.schema.json.cells import Cells, Ragged
from fitd.schema.json.scan import FACTS, MAX_DEPTH, scan

#: Takes the place of a key's values where it has several. No field accepts it.
REPEATED = object()

_DEFAULT = Limits()
_FACTS = struct.Struct(f"{FACTS}q")
_MOST_KEYS = 20_000
_NOT_A_NUMBER = re.compile(rb"[-+]?(nan?|inf|none)", re.IGNORECASE)
#: Matches every escape, and captures one that is half of a surrogate pair.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f])|.)", re.IGNORECASE)


def decode(body: bytes | bytearray, subject: str = "The body") -> Any:
    """A document of any size."""
    return Scanned(body, subject=subject).parse()


class Scanned:
    """A document whose data are read, and whose size is known, before Python parses it."""

    def __init__(
        self,
        body: bytes | bytearray,
        max_values: int = sys.maxsize,
        limits: Limits | None = None,
        subject: str = "The body",
    ) -> None:
        """`subject` is what errors call the document."""
        self._subject = subject
        self._text = text = _as_utf8(body, subject)
        self._limits = limits
        # Room for the largest batch, which is also room for the largest fitted model.
        datasets = max(limits.max_datasets, _DEFAULT.max_datasets) if limits else len(text)
        self._most_weight = 1500 * datasets
        # Pages of these that are never written to take no memory.
        self._skeleton = np.empty(2 * len(text), np.uint8)
        self._values = np.empty(min(len(text) // 2, max_values))
        self._tables = np.empty((min(len(text) // 5, 30 * datasets) + 2, FACTS), np.int64)
        self._end, depth, self._length, weight, self._table_count, values = self._scan()
        if depth > MAX_DEPTH:
            raise MalformedError(f"{subject} is nested over {MAX_DEPTH} deep. Send a flat request.")
        if values > max_values:
            raise TooLargeError(
                f"{subject} has over {max_values:,} values. Send less data, or ask the operator to "
                "raise FITD_MAX_VALUES."
            )
        if weight > self._most_weight:
            raise TooLargeError(
                f"{subject} holds too much beside its data. Check that each of x, y, weights and "
                "sigma is spelt so, and is a list of numbers or of rows, or for x an object of "
                "columns. Split a large batch, or ask the operator to raise FITD_MAX_DATASETS."
            )
        #: What parsing and validating it will take, roughly.
        self.seconds = 2e-8 * weight + 2e-9 * values
        self.bytes = 5 * weight + 16 * values

    def _scan(self, skeleton_length: int | None = None) -> tuple[int, int, int, int, int, int]:
        text, skeleton = np.frombuffer(self._text, np.uint8), self._skeleton[:skeleton_length]
        return scan(text, skeleton, self._values, self._tables, self._most_weight)

    def parse(self) -> Any:
        cells = self._cells()
        try:
            skeleton = str(self._skeleton[: self._length].data, "utf-8")
            # The parser lets go of the GIL only inside hooks, so numbers have them too.
            document = json.JSONDecoder(
                object_pairs_hook=self._object,
                parse_constant=lambda _: next(cells),
                parse_float=lambda digits: float(digits),
                parse_int=lambda digits: int(digits) if len(digits) < 300 else float(digits),
            ).decode(skeleton)
        except UnicodeDecodeError:
            raise _not_unicode(self._subject) from None
        except json.JSONDecodeError as error:
            # A scan that stops at this point of the skeleton stops at its place in the text.
            at = len(error.doc[: error.pos].encode())
            raise self._malformed(self._scan(at)[0] if at < self._length else self._end) from None
        if self._end < len(self._text):
            raise self._malformed(self._end)
        if "\\" in skeleton and any(escape[1] for escape in _ESCAPE.finditer(skeleton)):
            raise MalformedError(
                f"{self._subject} has half of a \\u surrogate pair. Send whole characters."
            )
        return document

    def _cells(self) -> Iterator[Cells]:
        tables = _FACTS.iter_unpack(self._tables[: self._table_count].data)
        for start, end, rows, odd, ragged_row, length, width in tables:
            values, text = self._values[start:end], self._text if odd else None
            if ragged_row:
                yield Cells(values[:width][None], text, Ragged(ragged_row, length, width))
            else:
                yield Cells(values if rows < 0 else values.reshape(rows, width), text)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            counts = Counter(key for key, _ in pairs)
            members.update((key, REPEATED) for key, count in counts.items() if count > 1)
        if self._limits and (len(members) > _MOST_KEYS or "datasets" in members):
            _check_counts(members, self._limits)
        return members

    def _malformed(self, at: int) -> MalformedError:
        if at >= len(self._text):
            return MalformedError(
                f"{self._subject} is not JSON: it ends too early. Send all of it."
            )
        line, column = self._text.count(b"\n", 0, at) + 1, at - self._text.rfind(b"\n", 0, at)
        remedy = (
            "JSON has no NaN or Infinity: send null for a missing value"
            if _NOT_A_NUMBER.match(self._text, at)
            else "Check the quotes, commas, brackets and numbers there"
        )
        return MalformedError(
            f"{self._subject} is not JSON at line {line}, byte {column}. {remedy}."
        )


def _check_counts(members: dict[str, Any], limits: Limits) -> None:
    """Refuse what would be refused later, before each of its parts is validated."""
    if len(members) > max(_MOST_KEYS, limits.max_terms):
        raise TooLargeError(
            f"An object has {len(members):,} keys. Send fewer columns or parameters, or ask the "
            "operator to raise FITD_MAX_TERMS."
        )
    datasets = members.get("datasets")
    if isinstance(datasets, list) and len(datasets) > limits.max_datasets:
        raise TooLargeError(
            f"The batch has {len(datasets):,} data sets, and the limit is {limits.max_datasets:,}. "
            "Split it, or ask the operator to raise FITD_MAX_DATASETS.",
            "/datasets",
        )


def _as_utf8(body: bytes | bytearray, subject: str) -> bytes | bytearray:
    encoding = json.detect_encoding(body)
    if encoding == "utf-8":
        return body
    # In pieces, between which other threads get the GIL.
    pieces = (bytes(body[start : start + 2**20]) for start in range(0, len(body), 2**20))
    text = bytearray()
    try:
        for piece in codecs.iterdecode(pieces, encoding):
            text += piece.encode()
    except UnicodeError:
        raise _not_unicode(subject) from None
    return text


def _not_unicode(subject: str) -> MalformedError:
    return MalformedError(f"{subject} is not JSON in UTF-8, UTF-16 or UTF-32. Send it as UTF-8.")
