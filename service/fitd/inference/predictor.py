"""Using a fitted curve at new points. A fit and a stored model both give a `Predictor`."""

import numpy as np
from typing_extensions import TypedDict

from fitd.data.dataset import Columns, Dataset, NewPoints, cell_error
from fitd.data.rows import BLOCK_CELLS
from fitd.inference.notice import Notice
from fitd.inference.scatter import ReadingNoise, Scatter
from fitd.inference.student import critical_value
from fitd.models.model import FittedCurve, check_size
from fitd.runtime.arrays import Flags, Floats, lengths
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, listed, pointer_to
from fitd.runtime.record import Record
from fitd.runtime.shapes import Table, Values

#: Fewer rows at a time than this would cost more in calls than in arithmetic.
_FEWEST_ROWS = 64


class Bands(TypedDict):
    """The fitted curve at new points, with [low, high] for itself and for a new reading."""

    y: Values
    confidence: Table | None
    prediction: Table | None


class Predictor(Record, frozen=True):
    """All that is needed to use a fit without its data, in the caller's units."""

    fitted: FittedCurve
    #: The columns, and their ranges in the data.
    names: tuple[str, ...]
    low: list[float]
    high: list[float]
    #: K with K Kᵀ the covariance of the curve's values, if there is one.
    root: Floats | None
    scatter: Scatter
    degrees_of_freedom: float
    #: The level of the fit's intervals.
    confidence: float
    #: For doses with a blank: the smallest above zero, at which their range starts.
    lowest_dose: float | None = None

    def curve(self, x: Floats, with_errors: bool = False) -> tuple[Floats, Floats]:
        """The curve at x (rows, columns), and its standard error if that is wanted."""
        values, errors = np.empty(len(x)), np.empty(len(x))
        size = max(_FEWEST_ROWS, BLOCK_CELLS // len(self.fitted.values))
        for first in range(0, len(x), size):
            rows = slice(first, first + size)
            values[rows], jacobian = self.fitted.evaluate(x[rows], with_errors)
            if with_errors and self.root is not None:
                errors[rows] = lengths(jacobian.T @ self.root)
        return values, errors

    @np.errstate(all="ignore")
    def bands(self, x: Floats, noise: ReadingNoise | None, confidence: float) -> Bands:
        """The curve at x, ± t · its error, and ± t · √(error² + noise²) for a new reading."""
        values, errors = self.curve(x, self.root is not None)
        if self.root is None:
            return {"y": values, "confidence": None, "prediction": None}
        critical = critical_value(self.degrees_of_freedom, confidence) * np.array([-1.0, 1.0])

        def around(deviations: Floats) -> Floats:
            bands = values[:, None] + deviations[:, None] * critical
            return self.scatter.within_domain(bands, values)

        prediction = None
        if noise is not None:
            prediction = around(np.hypot(errors, noise.sizes * noise.factor(x, values)))
        return {"y": values, "confidence": around(errors), "prediction": prediction}

    def predict(
        self, points: NewPoints, confidence: float, limits: Limits, within: str = ""
    ) -> tuple[Bands, list[Notice]]:
        """The bands at the caller's points, which stand under the key `within`, and any warning."""
        x = self._aligned(points.x, within)
        check_size(len(self.fitted.values), len(x), limits)
        noise = self.scatter.of_readings(points.noise, self.names, len(x), "x", within)
        return self.bands(x, noise, confidence), self.extrapolation(x)

    @property
    def range_start(self) -> list[float]:
        return self.low if self.lowest_dose is None else [self.lowest_dose]

    def is_blank(self, x: Floats) -> Flags:
        """Marks doses of zero, if the data had one. It lies below their range, but is known."""
        return (x == 0) & (self.lowest_dose is not None)

    def extrapolation(self, x: Floats) -> list[Notice]:
        """The warning, if any of these points lie outside the data."""
        is_outside = ((x < self.range_start) | (x > self.high)) & ~self.is_blank(x)
        outside = np.flatnonzero(is_outside.any(axis=0))
        if not len(outside):
            return []
        start = ""
        if self.lowest_dose is not None and ((x > 0) & (x < self.lowest_dose)).any():
            start = f"That range starts at the lowest dose above zero, {self.lowest_dose:g}. "
        message = (
            f"Some points lie outside the range of {listed(self.names[k] for k in outside)} in the "
            f"data, where only the model's form supports the answer. {start}Stay within the range, "
            "or measure there."
        )
        return [{"code": "extrapolation", "message": message}]

    def _aligned(self, x: Columns, within: str) -> Floats:
        """The new columns in the fit's order: by name if they have names, else by position."""
        path = [within, "x"] if within else ["x"]
        named = x.layout == "named"
        if not len(x.values):
            return np.empty((0, len(self.names)))
        if set(x.names) != set(self.names) if named else len(x.names) != len(self.names):
            sent = listed(x.names) if named else f"{len(x.names)} column{'s' * (len(x.names) > 1)}"
            raise FitError(
                f"{'.'.join(path)} has {sent}, but the fit has {len(self.names)}: "
                f"{listed(self.names)}. Shape it like the fit's x.",
                pointer_to(*path),
                "columns differ from the fit's",
            )
        if np.isnan(x.values).any():
            row, column = (int(index[0]) for index in np.nonzero(np.isnan(x.values)))
            remedy = "Send a number, or leave the point out."
            raise cell_error(
                Dataset(x, np.empty(0)), "x", row, column, "is missing (null)", remedy, within
            )
        return x.values[:, [x.names.index(name) for name in self.names]] if named else x.values
