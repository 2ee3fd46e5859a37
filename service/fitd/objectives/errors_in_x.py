"""Errors in both axes: χ² = Σ ((y − f(x + δ))/σ)² + (δ/σₓ)², over the parameters and every δ.

Each δ belongs to one row, so it is found row by row, and the work grows only with the rows. At the
point x + δ that is nearest to its reading, the curve is replaced by its tangent. The row is then
one of plain least squares: at x + δ, with the reading y + f′δ and the effective variance
σ² + f′²σₓ². These rows have χ² as their Σ w r², and give ODRPACK's steps and covariance.
"""

import math
from dataclasses import dataclass

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.objectives.noise import Curve, NoiseModel, located, weighted_squares
from fitd.runtime.arrays import EPSILON, Floats, Ints
from fitd.runtime.jit import FLOAT, INT, kernel, read, write

#: A row is done when its next step in δ is this share of σₓ. The error in χ² is its square.
_TOLERANCE = 1e-7
#: Enough for halving alone to reach that from a step of a million σₓ.
_MAX_STEPS = 50
#: The secant's curvature of a row's χ² is kept above this share of the tangent's, so that a step
#: is never more than ten times the tangent's.
_LEAST_CURVATURE = 0.1
#: A rise in a row's χ² of this many roundings of the curve is none.
_ROUNDINGS = 8
#: The rows of the state: u = δ/σₓ; f there; the slope f′σₓ/σ; and the next step in u.
_STATE = 4
_SHIFT, _CURVE, _SLOPE, _STEP = range(_STATE)


@dataclass(frozen=True)
class ErrorsInX(NoiseModel):
    """Its located rows are the tangents at the nearest points."""

    #: 1/σ² is a block's weight times this squared.
    root: float
    y_scale: float

    def observed_rows(self, data: Observations) -> Rows:
        assert data.with_x_sigma is not None
        return data.with_x_sigma

    def locate(self, block: Block, model: Curve, params: Floats) -> Block:
        x, x_sigma = block.x.T
        shift, curve, slope, _ = _nearest_points(block, self.root, model, params)
        tangent = Block(
            (x + shift * x_sigma)[:, None],
            block.y + slope * shift / (np.sqrt(block.weights) * self.root),
            block.weights / (1 + slope * slope),
            block.start,
        )
        return located(tangent, curve)

    def loss(self, block: Block) -> float:
        return weighted_squares(self.working(block), block.y[:, 1], self.y_scale)

    def working(self, block: Block) -> Block:
        return block._replace(y=np.ascontiguousarray(block.y[:, 0]))


def _nearest_points(block: Block, root: float, model: Curve, params: Floats) -> Floats:
    """For each row, the u = δ/σₓ that minimises e² + u², where e = (y − f)/σ. Gives the state."""
    count = len(block.y)
    state, rows, trials = np.zeros((_STATE, count)), np.arange(count), block.x[:, 0].copy()
    for _ in range(_MAX_STEPS):
        curve, slope = model.with_slope(trials[:count, None], params)
        count = newton_step(
            block.x, block.y, block.weights, root, curve, slope, state, rows, trials
        )
        if not count:
            break
    return state


@kernel(
    read(2, layout="A"),
    read(1),
    read(1),
    FLOAT,
    read(1),
    read(1),
    write(2),
    write(1, INT),
    write(1),
)
def newton_step(
    x: Floats,
    y: Floats,
    weights: Floats,
    root: float,
    curves: Floats,
    slopes: Floats,
    state: Floats,
    rows: Ints,
    trials: Floats,
) -> int:
    """Take f and f′ at the trials of the first `rows`, and name the next. Gives how many rows are
    not yet done, which are moved to the front.

    f″ comes from the last two slopes, and a step that raises χ² is halved. A slope that is not
    finite counts as none, so a row at the end of the domain, such as 0 under a root, stays there.
    """
    going = 0
    for k in range(len(curves)):
        row = rows[k]
        x_sigma, precision = x[row, 1], math.sqrt(weights[row]) * root
        before, step = state[_SHIFT, row], state[_STEP, row]
        shift, error = before + step, (y[row] - curves[k]) * precision
        last_error = (y[row] - state[_CURVE, row]) * precision
        rise = (error - last_error) * (error + last_error) + step * (shift + before)
        rounding = _ROUNDINGS * EPSILON * abs(last_error * state[_CURVE, row] * precision)
        if step == 0 or rise <= rounding:
            slope = slopes[k] * x_sigma * precision
            slope = slope if math.isfinite(slope) else 0.0
            curvature = 1 + slope * slope
            if step != 0:
                bend = error * (slope - state[_SLOPE, row]) / step
                curvature = max(curvature - bend, _LEAST_CURVATURE * curvature)
            step = (slope * error - shift) / curvature
            state[_SHIFT, row], state[_CURVE, row], state[_SLOPE, row] = shift, curves[k], slope
        else:
            shift, step = before, step / 2
        state[_STEP, row] = step
        if abs(step) > _TOLERANCE:
            rows[going], trials[going] = row, x[row, 0] + (shift + step) * x_sigma
            going += 1
    return going
