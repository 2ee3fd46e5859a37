"""A data array as the scanner read it."""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.record import Record
from fitd.schema.json.scan import LENGTH_BITS, ODD

#: Arrow would also take the year 0000.
_YEAR_ONE = datetime(1, 1, 2, tzinfo=UTC).timestamp()


class Ragged(NamedTuple):
    """The first row whose length is not row 0's."""

    row: int
    length: int
    width: int


class Cells(Record, frozen=True, gc=False):
    """A JSON list of cells, or of rows of cells. In `values`, null is NaN."""

    values: Floats
    #: The document, if some cells are odd and have still to be read from it.
    text: bytes | bytearray | None
    ragged: Ragged | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> "Cells":
        return Cells(self.values[part], self.text)

    def column(self, position: int) -> "Cells":
        values = self.values[:, position]
        return Cells(values, self.text if (values.view(np.int64) >= ODD).any() else None)

    def first_present(self) -> object:
        """A column's first cell that is not null, if it can be anything but a number."""
        if self.text is None or self.values.ndim > 1:
            return None
        first = int(np.argmax((self.values.view(np.int64) >= ODD) | ~np.isnan(self.values)))
        return self[first : first + 1].to_list()[0]

    def _odd_spans(self) -> tuple[Ints, Ints]:
        """The indexes of a column's odd cells, and the (start, end) of each in the text."""
        bits = self.values.view(np.int64)
        indexes = np.flatnonzero(bits >= ODD)
        starts, lengths = np.divmod(bits[indexes] - ODD, 1 << LENGTH_BITS)
        return indexes, np.column_stack([starts, starts + lengths])

    def to_list(self) -> list[Any]:
        """A column as `json` would have read it."""
        cells = [None if value != value else value for value in self.values.tolist()]
        indexes, spans = self._odd_spans()
        text = self.text or b""
        odd = json.loads(b"[%b]" % b",".join([text[start:end] for start, end in spans.tolist()]))
        for index, cell in zip(indexes.tolist(), odd, strict=True):
            cells[index] = cell
        return cells

    def to_unix_seconds(self) -> Floats | None:
        """A column of dates in the usual spellings, read by Arrow. None for any other column."""
        import pyarrow as pa

        indexes, spans = self._odd_spans()
        if not (len(indexes) and np.isnan(self.values).all()):
            return None
        # Arrow's strings lie end to end, so every other one is what stands between two dates.
        offsets = (spans + np.array([1, -1])).ravel()
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.text)]
        strings = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
        every_other = [None, pa.py_buffer(bytes([0b01010101]) * len(strings))]
        dates = strings.filter(pa.Array.from_buffers(pa.bool_(), len(strings), every_other))
        for zone in (None, "UTC"):
            try:
                stamps = dates.cast(pa.timestamp("us", zone))
            except pa.ArrowInvalid:
                continue
            seconds = np.full(len(self), np.nan)
            seconds[indexes] = np.frombuffer(stamps.buffers()[1], np.int64, len(indexes)) / 1e6
            return None if (seconds < _YEAR_ONE).any() else seconds
        return None
