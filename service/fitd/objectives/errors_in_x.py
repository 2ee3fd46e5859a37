"""Errors in both axes: χ² = Σ ((y − f(x + δ))/σ)² + (δ/σₓ)², over the parameters and every δ.

Each δ belongs to one row, so it is found row by row, and the work grows only with the rows. At the
point x + δ that is nearest to its reading, the curve is replaced by its tangent. The row is then
one of plain least squares: at x + δ, with the reading y + f′δ and the effective variance
σ² + f′²σₓ². These rows have χ² as their Σ w r², and give ODRPACK's steps and covariance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.objectives.noise import Curve, NoiseModel, located, weighted_squares
from fitd.runtime.arrays import EPSILON, Floats

#: A row is done when its next step in δ is this share of σₓ. The error in χ² is its square.
_TOLERANCE = 1e-7
#: Enough for halving alone to reach that from a step of a million σₓ.
_MAX_STEPS = 50
#: The secant's curvature of a row's χ² is kept above this share of the tangent's, so that a step
#: is never more than ten times the tangent's.
_LEAST_CURVATURE = 0.1


@dataclass(frozen=True)
class ErrorsInX(NoiseModel):
    #: 1/σ² is a block's weight times this squared.
    root: float
    y_scale: float

    def observed_rows(self, data: Observations) -> Rows:
        assert data.with_x_sigma is not None
        return data.with_x_sigma

    def locate(self, block: Block, model: Curve, params: Floats) -> Block:
        x, x_sigma = block.x.T
        readings = _Readings(x, x_sigma, block.y, np.sqrt(block.weights) * self.root)
        shift, curve, slope = _nearest_points(readings, model, params)
        tangent = Block(
            (x + shift * x_sigma)[:, None],
            block.y + slope * shift / readings.precision,
            block.weights / (1 + slope * slope),
            block.start,
        )
        return located(tangent, curve)

    def loss(self, block: Block) -> float:
        return weighted_squares(self.working(block), block.y[:, 1], self.y_scale)

    def working(self, block: Block) -> Block:
        return block._replace(y=np.ascontiguousarray(block.y[:, 0]))


class _Readings(NamedTuple):
    x: Floats
    x_sigma: Floats
    y: Floats
    #: 1/σ.
    precision: Floats

    def curve_at(self, shift: Floats, model: Curve, params: Floats) -> tuple[Floats, Floats]:
        """f at x + shift · σₓ, and its slope f′σₓ/σ. One that is not finite counts as none, so a
        row at the end of the domain, such as 0 under a square root, stays there."""
        curve, slope = model.with_slope((self.x + shift * self.x_sigma)[:, None], params)
        slope = slope * (self.x_sigma * self.precision)
        slope[~np.isfinite(slope)] = 0.0
        return curve, slope


def _nearest_points(
    readings: _Readings, model: Curve, params: Floats
) -> tuple[Floats, Floats, Floats]:
    """For each row, the u = δ/σₓ that minimises e² + u², where e = (y − f)/σ; and `curve_at` there.

    It is Newton's method, with f″ from the last two slopes. A step that raises χ² is halved.
    """
    shift = np.zeros(len(readings.y))
    curve, slope = readings.curve_at(shift, model, params)
    found = np.array([shift, curve, slope])
    rows = np.arange(len(shift))
    error = (readings.y - curve) * readings.precision
    step = slope * error / (1 + slope * slope)
    for _ in range(_MAX_STEPS):
        going = np.abs(step) > _TOLERANCE
        if 2 * np.count_nonzero(going) <= len(rows):  # Set aside the rows that are done.
            found[:, rows] = shift, curve, slope
            if not going.any():
                return found[0], found[1], found[2]
            readings = _Readings(*(values[going] for values in readings))
            rows, shift, curve = rows[going], shift[going], curve[going]
            slope, error, step = slope[going], error[going], step[going]
        trial = shift + step
        new_curve, new_slope = readings.curve_at(trial, model, params)
        new_error = (readings.y - new_curve) * readings.precision
        rise = (new_error - error) * (new_error + error) + step * (trial + shift)
        is_worse = ~(rise <= 8 * EPSILON * np.abs(error * curve * readings.precision))

        tangent_curvature = 1 + new_slope * new_slope
        curvature = tangent_curvature - new_error * (new_slope - slope) / step
        curvature = np.fmax(curvature, _LEAST_CURVATURE * tangent_curvature)
        new_step = (new_slope * new_error - trial) / curvature
        before = shift, curve, slope, error, step / 2
        after = trial, new_curve, new_slope, new_error, new_step
        if is_worse.any():
            for old, new in zip(before, after, strict=True):
                np.copyto(new, old, where=is_worse)
        shift, curve, slope, error, step = after
    found[:, rows] = shift, curve, slope
    return found[0], found[1], found[2]
