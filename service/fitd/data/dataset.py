"""Data as the caller sent them. NaN stands for a missing value."""

from collections.abc import Callable
from typing import Literal

from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record

#: The most characters in a column's name. Replies repeat it for each term and each data set.
MAX_NAME_LENGTH = 1_000


class Columns(Record, frozen=True):
    """The explanatory columns. `values` is (rows, columns), in any memory order."""

    names: tuple[str, ...]
    values: Floats
    #: How they were sent, so that an error can point into the request.
    layout: Literal["numbers", "rows", "named"] = "named"
    #: The columns that were dates, and are now Unix seconds.
    dates: frozenset[str] = frozenset()


class Dataset(Record, frozen=True, gc=False):
    x: Columns
    y: Floats
    weights: Floats | None = None
    sigma: Floats | None = None
    #: Words a cell's place for data that did not come as JSON, such as 'Row 7, column "Dose"'.
    #: It is given the field (x, y, weights or sigma), the row's index and the column's in `x`.
    place: Callable[[str, int, int], str] | None = None


class NewPoints(Record, frozen=True):
    """Where to predict, and how noisy a new reading there is."""

    x: Columns
    weights: Floats | None = None
    sigma: Floats | None = None
