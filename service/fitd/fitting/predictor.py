"""Using a stored fit. A fit's own predictions come this way too, so the two always agree."""

import math

import numpy as np

from fitd.data.dataset import Columns, Dataset, NewPoints
from fitd.data.observations import cell_error, check_noise
from fitd.data.rows import BLOCK_CELLS
from fitd.fitting.linear.terms import check_size
from fitd.fitting.precision import lengths
from fitd.fitting.results import FittedModel, Notice, Predictions
from fitd.fitting.statistics import critical_value
from fitd.formula.binding import bind
from fitd.formula.program import evaluate
from fitd.formula.structure import has_free_power, is_periodic
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, listed, pointer_to
from fitd.solvers.linear.basis import expand


def _damaged(key: str, fault: str) -> FitError:
    detail = f"fitted_model.{key} {fault}. Send the fitted_model just as a fit gave it."
    return FitError(detail, pointer_to("fitted_model", key), fault)


def _check(stored: FittedModel) -> None:
    """What the schema cannot say of a stored model."""
    columns, size, root = stored["columns"], len(stored["values"]), stored["covariance_root"]
    if not columns or len({column["name"] for column in columns}) < len(columns):
        raise _damaged("columns", "is empty or repeats a name")
    if any(column["min"] > column["max"] for column in columns):
        raise _damaged("columns", "has a min above its max")
    if ("terms" in stored) == ("formula" in stored):
        raise _damaged("terms", "or formula is needed, but not both")
    if not size or size != len(stored.get("terms", stored.get("parameters", ()))):
        raise _damaged("values", "does not match the terms or parameters")
    for index, term in enumerate(stored.get("terms", ())):
        if not (-1 <= term["parent"] < index and -1 <= term["column"] < len(columns)):
            raise _damaged("terms", "refers to a later term or to no column")
    widths = {len(row) for row in root or ()}
    if root is not None and (len(root) != size or len(widths) > 1 or max(widths) > size):
        raise _damaged("covariance_root", "has the wrong shape")
    if (stored["noise"] or 0) < 0:
        raise _damaged("noise", "is negative")
    if stored["degrees_of_freedom"] is not None and stored["degrees_of_freedom"] <= 1e-9:
        raise _damaged("degrees_of_freedom", "is not above 1e-9")
    if not 0 < stored["confidence"] < 1:
        raise _damaged("confidence", "is not between 0 and 1")


class Predictor:
    def __init__(self, stored: FittedModel, limits: Limits) -> None:
        self.stored, self.limits = stored, limits
        self.names = tuple(column["name"] for column in stored["columns"])
        self.low = [column["min"] for column in stored["columns"]]
        self.high = [column["max"] for column in stored["columns"]]
        check_size(max(len(stored["values"]), len(self.names)), 0, limits)
        _check(stored)
        self.values = np.array(stored["values"], np.float64)
        root, freedom = stored["covariance_root"], stored["degrees_of_freedom"]
        self.root = None if root is None else np.array(root, np.float64)
        self.freedom = math.inf if freedom is None else float(freedom)
        self.is_periodic = self.has_free_power = False
        if "terms" in stored:
            terms = stored["terms"]
            self.links = np.array([(term["parent"], term["column"]) for term in terms], np.int64)
            self.affine = np.array([(term["scale"], term["shift"]) for term in terms], np.float64)
            return
        # A named curve's formula is stored with the column's name in it, which may be long.
        if len(stored["formula"]) > limits.max_formula_length + 6 * len(self.names[0]):
            raise _damaged("formula", "is too long")
        try:
            formula = bind(stored["formula"], self.names, tuple(stored["parameters"]))
        except FitError as error:
            raise _damaged("formula", f"cannot be read: {error.detail.rstrip('.')}") from None
        self.program, self.is_periodic = formula.program, is_periodic(formula)
        self.has_free_power = has_free_power(formula)

    def curve(self, x: Floats, with_errors: bool = False) -> tuple[Floats, Floats]:
        """The curve at x (rows, columns), and its standard error if that is wanted."""
        values, errors = np.empty(len(x)), np.empty(len(x))
        size = max(64, BLOCK_CELLS // len(self.values))
        for first in range(0, len(x), size):
            part, rows = x[first : first + size], slice(first, first + size)
            if "terms" in self.stored:
                ones = np.ones(len(part))
                slopes = expand(self.links, self.affine, part, ones, ones, 0.0, 0.0)[:-1]
                values[rows] = np.einsum("k,kr->r", self.values, slopes)
            else:
                found = evaluate(
                    self.program, part - self.stored.get("x_origin", 0.0), self.values, with_errors
                )
                slopes, values[rows] = found[:-1], found[-1]
            if with_errors and self.root is not None:
                errors[rows] = lengths(slopes.T @ self.root)
        return values, errors

    def reading_noise(
        self,
        count: int,
        weights: Floats | None,
        sigma: Floats | None,
        beside: str,
        within: str = "",
    ) -> Floats | None:
        """The standard deviation of each new reading, where that is known."""
        kind, noise = self.stored["weighting"], self.stored["noise"]
        check_noise(
            Dataset(Columns((), np.empty((0, 0))), np.empty(0), weights, sigma),
            count,
            beside,
            within,
        )
        if sigma is not None:
            return None if noise is None else sigma
        if weights is not None and kind == "sigma":
            raise FitError(
                "The fit was made with sigma, so new points take sigma too, not weights.",
                pointer_to(*[within] * bool(within), "weights"),
            )
        if noise is None or (weights is None and kind != "none"):
            return None
        return np.full(count, noise) if weights is None else noise / np.sqrt(weights)

    def predict(
        self, points: NewPoints, confidence: float, warnings: list[Notice], within: str = ""
    ) -> Predictions:
        x = self._aligned(points.x, within)
        check_size(len(self.values), len(x), self.limits)
        noise = self.reading_noise(len(x), points.weights, points.sigma, "x", within)
        self.warn_outside(x, warnings)
        values, errors = self.curve(x, self.root is not None)
        if self.root is None:
            return {"y": values, "confidence": None, "prediction": None}
        critical = critical_value(self.freedom, confidence) * np.array([-1.0, 1.0])
        return {
            "y": values,
            "confidence": values[:, None] + errors[:, None] * critical,
            "prediction": None
            if noise is None
            else values[:, None] + np.hypot(errors, noise)[:, None] * critical,
        }

    def warn_outside(self, x: Floats, warnings: list[Notice]) -> None:
        outside = np.flatnonzero(((x < self.low) | (x > self.high)).any(axis=0))
        if len(outside):
            names = listed(self.names[index] for index in outside)
            message = (
                f"Some points lie outside the range of {names} in the data, where only the "
                "model's form supports the answer. Stay within the range, or measure there."
            )
            warnings.append({"code": "extrapolation", "message": message})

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
