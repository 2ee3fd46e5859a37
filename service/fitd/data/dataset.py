"""Data as the caller sent them. NaN stands for a missing value."""

from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np

from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, pointer_to, quoted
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


class Rule(Protocol):
    """Weights as a formula of the columns, `y` and `fitted`."""

    @property
    def text(self) -> str: ...

    def uses_fitted(self, names: tuple[str, ...]) -> bool:
        """Whether it depends on the fit, where the columns have these names."""

    def at(self, names: tuple[str, ...], x: Floats, y: Floats, fitted: Floats) -> Floats:
        """Each row's weight."""


class Dataset(Record, frozen=True, gc=False):
    """Beside x and y stand the `ROLES`, where one number is the same for every row."""

    x: Columns
    y: Floats
    weights: Floats | Rule | None = None
    sigma: Floats | float | None = None
    x_sigma: Floats | float | None = None
    trials: Floats | float | None = None
    #: Words a cell's place for data that did not come as JSON, such as 'Row 7, column "Dose"'.
    #: It is given the field (x, y or a role), the row's index and the column's in `x`.
    place: Callable[[str, int, int], str] | None = None

    @property
    def may_be_reweighted(self) -> bool:
        """Whether least squares on it may need iteration, for errors in x or weights by rule."""
        is_listed = self.weights is None or isinstance(self.weights, np.ndarray)
        return self.x_sigma is not None or not is_listed


class NewNoise(Record, frozen=True):
    """How noisy new readings are, where the caller says so."""

    weights: Floats | Rule | None = None
    sigma: Floats | float | None = None
    trials: Floats | float | None = None


class NewPoints(Record, frozen=True):
    """Where to predict."""

    x: Columns
    noise: NewNoise = NewNoise()


class Readings(Record, frozen=True):
    """New values of y whose x are wanted."""

    y: Floats
    noise: NewNoise = NewNoise()


def cell_error(
    data: Dataset, field: str, row: int, column: int, fault: str, remedy: str, within: str = ""
) -> FitError:
    """An error about one value, at the place where the caller wrote it."""
    if data.place:
        return FitError(f"{data.place(field, row, column)} {fault}. {remedy}")
    steps: list[str | int] = [row]
    if field == "x" and data.x.layout != "numbers":
        steps = [row, column] if data.x.layout == "rows" else [data.x.names[column], row]
    path = [within, field] if within else [field]
    place = "".join(f"[{quoted(step) if isinstance(step, str) else step}]" for step in steps)
    return FitError(f"{'.'.join(path)}{place} {fault}. {remedy}", pointer_to(*path, *steps), fault)
