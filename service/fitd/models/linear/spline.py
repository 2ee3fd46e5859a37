"""A cubic spline of one column, whose roughness ∫f″² is penalised."""

import functools
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.models.linear.model import LinearModel
from fitd.models.linear.restrictions import Between, Falling, Free, Rising
from fitd.models.model import Model, ModelSpec
from fitd.runtime.arrays import EPSILON, Floats, Ints
from fitd.runtime.budget import Limits
from fitd.runtime.record import Record
from fitd.solvers.linalg import bands
from fitd.solvers.linear import bsplines

Monotone = Literal["increasing", "decreasing"]

#: The most coefficients that a spline has. A fit's summary costs their cube.
MOST_COEFFICIENTS = 500
#: A row touches only four coefficients, so blocks may be as tall as for a model of this width.
_BLOCK_WIDTH = 64
#: How much a bend at an end weighs, beside a row there. The minimum has none, so this changes
#: nothing but to keep the two outermost coefficients determined as λ goes to 0.
_END_WEIGHT = 1e-5
#: The mean of counts stays this share of the largest y inside its domain. No count could show that,
#: and it keeps the rows' weights within what IRLS can move.
_LEAST_MEAN = 1e-6


@dataclass(frozen=True)
class SplineSpec(ModelSpec):
    """A smoothing of `None` asks for a choice. The knots are always chosen, to suit that λ."""

    is_linear = True
    is_smoother = True

    smoothing: float | None = None
    monotone: Monotone | None = None
    #: For the mean of counts, which is never below 0: the most that it can be.
    highest_mean: float | None = None
    knots: Floats | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        return f"{self.monotone} spline" if self.monotone else "spline"

    @property
    def is_settled(self) -> bool:
        return self.knots is not None

    @property
    def is_monotone(self) -> bool:
        return self.monotone is not None

    @property
    def has_bounds(self) -> bool:
        return self.is_monotone or self.highest_mean is not None

    def check(self, limits: Limits) -> None:
        """Any smoothing can suit some data."""

    def width(self, columns: int) -> int:
        return _BLOCK_WIDTH

    def expected_parameters(self, rows: int, columns: int) -> int:
        return min(rows + 2, MOST_COEFFICIENTS)

    def build(self, data: Observations, limits: Limits) -> "Spline":
        assert self.knots is not None
        return Spline(data, self.knots, self._restriction(data))

    def _restriction(self, data: Observations) -> Free:
        lowest = -math.inf if self.highest_mean is None else _LEAST_MEAN
        if self.monotone:
            return Rising(lowest) if self.monotone == "increasing" else Falling(lowest)
        if self.highest_mean is None:
            return Free()
        return Between(lowest, self.highest_mean * data.y_scale - _LEAST_MEAN)


class SplineCurve(Record, frozen=True):
    """Σ values[k] · B-spline k, and beyond the knots the tangent at their end."""

    knots: Floats
    values: Floats
    is_periodic: bool = False
    has_free_power: bool = False

    def evaluate(self, x: Floats, with_jacobian: bool) -> tuple[Floats, Floats]:
        cells, blends = bsplines.locate(self.knots, x[:, 0])
        params, zeros = np.array([self.values, 0 * self.values]), np.zeros(len(x))
        curve = 0.0 - bsplines.residuals(cells, blends, params, zeros, zeros, 0.0, 0.0)[0]
        return curve, _dense(cells, blends, len(self.values)) if with_jacobian else blends[:0]


class Spline(LinearModel):
    """Its params multiply B-splines. Its scaled parameters are those of its restriction."""

    names: tuple[str, ...] = ()
    has_intercept = False
    exponents: tuple[int, ...] = ()

    def __init__(self, data: Observations, knots: Floats, restriction: Free) -> None:
        size = len(knots) - bsplines.DEGREE - 1
        self.knots, self._restriction, self.names = knots, restriction, _NAMES[:size]
        self.y_scale, self._y_mean = data.y_scale, data.survey.y_mean
        self._typical_weight = data.survey.weight / data.rows.count
        self.exponents = (1 - math.frexp(data.y_scale)[1],) * size

    @functools.cached_property
    def transform(self) -> Floats:
        return self._restriction.scaled(np.eye(len(self.names)))

    @property
    def rounding(self) -> Floats:
        return np.zeros(len(self.names))

    def scaled(self, params: Floats) -> Floats:
        return self._restriction.scaled(params.T).sum(axis=1)

    def reported(self, scaled: Floats) -> Floats:
        return self._restriction.coefficients(scaled)

    def bounds(self) -> tuple[Floats, Floats]:
        """The lower and upper bounds of the scaled parameters."""
        return self._restriction.bounds(len(self.names))

    def roughness(self, root_strength: float) -> Floats:
        """A matrix P with ‖P · scaled‖² = λ ∫f″², given √λ for the scaled y and weights."""
        at_knots, rows = bsplines.curvatures(self.knots)
        size, breaks = len(self.names), self.knots[bsplines.DEGREE : -bsplines.DEGREE]
        matrix = np.zeros((size, size - 1))
        matrix[:-2] = bands.spread(rows * root_strength, size - 1)
        end_weight = _END_WEIGHT * math.sqrt(self._typical_weight)
        matrix[-2, :2] = end_weight * (breaks[1] - breaks[0]) ** 2 * at_knots[0]
        matrix[-1, -2:] = end_weight * (breaks[-1] - breaks[-2]) ** 2 * at_knots[-1]
        return self._restriction.on_scaled(matrix)

    def with_straight_ends(self, root: Floats) -> Floats:
        """A root of the params' covariance, given that f″ is zero at both ends, as the fit's is.
        The data say little of it, so the bands would otherwise bulge in the outermost cells."""
        at_knots = bsplines.curvatures(self.knots)[0]
        for multiples, near in ((at_knots[0], slice(3)), (at_knots[-1], slice(-3, None))):
            bend = multiples / abs(multiples[0]) @ (root[near][1:] - root[near][:-1])
            if square := bend @ bend:
                root = root - (root @ bend)[:, None] * (bend / square)
        return root

    def roughness_band(self) -> Floats:
        """Rows on the params whose squares sum to ∫f″², laid out as a `Band`'s."""
        rows = bsplines.curvatures(self.knots)[1]
        band = np.zeros((len(self.names), bands.ROW_LENGTH))
        band[:-2, bands.WEIGHT] = 1.0
        band[:-2, 2 : bands.TARGET] = rows
        band[:-2, 1 : bands.TARGET - 1] -= rows
        return band

    def origin(self) -> Floats:
        params = np.zeros((2, len(self.names)))
        params[0] = self._y_mean * self.y_scale
        return params

    def band(self, block: Block) -> bands.Band:
        """The band of √w · [basis | the block's y as it is]."""
        located = bsplines.locate(self.knots, block.x[:, 0])
        return bands.Band(*bands.reduce_rows(*located, block.y, block.weights, len(self.names)))

    def band_at_origin(self, block: Block) -> bands.Band:
        return self.band(self._at_origin(block))

    def factor_at_origin(self, rows: Rows) -> Floats:
        return bands.by_rotations(rows, self.band_at_origin)

    def columns_at_origin(self, block: Block) -> Floats:
        return self.design(self._at_origin(block), self.origin())

    def design(self, block: Block, params: Floats) -> Floats:
        (cells, blends), roots = bsplines.locate(self.knots, block.x[:, 0]), np.sqrt(block.weights)
        columns = _dense(cells, blends * roots, len(self.names) + 1)
        columns[-1] = block.y * roots
        return columns

    def exact_pass(
        self, block: Block, params: Floats, with_gradient: bool
    ) -> tuple[Floats, Floats, Floats]:
        located = bsplines.locate(self.knots, block.x[:, 0])
        return bsplines.residuals(
            *located, params, block.y, block.weights, self.y_scale, self._y_mean
        )

    def with_slope(self, x: Floats, params: Floats) -> tuple[Floats, Floats]:
        from scipy.interpolate import BSpline  # Slow to import, and seldom needed.

        curve = BSpline(self.knots, (params[0] - params[0, 0]) / self.y_scale, bsplines.DEGREE)
        return self.at(x, params), curve(x[:, 0].clip(self.knots[0], self.knots[-1]), 1)

    def fitted_curve(self, params: Floats) -> SplineCurve:
        """What is only rounding becomes zero, since as an increment it would tilt a level end."""
        scaled = np.clip(self.scaled(params), *self.bounds())
        scaled[np.abs(scaled) <= EPSILON * np.abs(params[0]).max()] = 0.0
        return SplineCurve(self.knots, self.reported(scaled) / self.y_scale)

    def values_lose_curve(self, values: list[float]) -> bool:
        return False

    def equation(self, params: Floats, values: list[float]) -> None:
        return None

    def _at_origin(self, block: Block) -> Block:
        return block._replace(y=block.y * self.y_scale - self._y_mean * self.y_scale)


_NAMES = tuple(f"c{k}" for k in range(MOST_COEFFICIENTS))


def as_spline(model: Model) -> Spline:
    """For a model that is known to be one."""
    assert isinstance(model, Spline)
    return model


def _dense(cells: Ints, blends: Floats, size: int) -> Floats:
    """All the B-splines at each row, shaped (size, rows)."""
    matrix = np.zeros((size, len(cells)))
    matrix[cells + np.arange(len(blends))[:, None], np.arange(len(cells))] = blends
    return matrix
