"""How large a file may be once it is unpacked, and how long it may take to read."""

import math

from msgspec import field

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import TooLargeError
from fitd.runtime.record import Record

# A spreadsheet's. Each column costs some work in Python, however few rows it has.
MOST_COLUMNS = 16_384


class FileLimits(Record, frozen=True):
    """Readers check these before they spend the memory. By default there are none."""

    max_bytes: float = math.inf
    max_values: float = math.inf
    deadline: Deadline = field(default_factory=Deadline)

    @property
    def are_set(self) -> bool:
        return self.max_bytes < math.inf or self.max_values < math.inf

    def check_bytes(self, count: int) -> None:
        self.deadline.check()
        if count > self.max_bytes:
            raise TooLargeError(
                f"The file unpacks to more than {self.max_bytes:,.0f} bytes. Send less, use "
                "`fitd fit`, or ask the operator to raise FITD_MAX_BODY_BYTES."
            )

    def check_shape(self, rows: int, columns: int) -> None:
        self.deadline.check()
        if rows * columns > self.max_values:
            raise TooLargeError(
                f"The file has {rows:,} rows of {columns:,} cells, more than {self.max_values:,.0f}"
                " values. Send less, use `fitd fit`, or ask the operator to raise FITD_MAX_VALUES."
            )
        if columns > MOST_COLUMNS:
            raise TooLargeError(
                f"The file has more than {MOST_COLUMNS:,} columns. Put each reading in a row."
            )
