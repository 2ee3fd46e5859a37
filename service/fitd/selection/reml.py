"""Choosing a spline's λ for least squares, by restricted maximum likelihood (REML).

The penalty is a prior under which the curve's slope wanders at random, and REML takes the λ under
which the data are likeliest (Wahba, 1985). It undersmooths badly less often than cross-validation
does, and needs no leverages. Up to a constant, −2 log likelihood is

    (n − 2) log D + log |XᵀWX + λS| − (coefficients − 2) log λ,

where D is the least Σ w r² + λ∫f″², and S the matrix of ∫f″². All is in scaled units.
"""

import math

import numpy as np

from fitd.data.rows import Rows
from fitd.models.linear.spline import Spline
from fitd.runtime.arrays import EPSILON, Floats
from fitd.selection.grids import Scores, best_of, scored
from fitd.solvers.linalg import bands
from fitd.solvers.linear.bsplines import DEGREE

#: A straight line has no roughness, so two coefficients are not penalised.
_UNPENALISED = 2
#: A known variance counts as this many rows. It then steadies the choice on a few, while a sigma
#: that many rows contradict gives a warning, and not a curve that follows the noise.
_ROWS_OF_KNOWN_VARIANCE = 10
#: λ is sought from this share of w h³ for the closest knots, where the curve passes through every
#: row, up to this multiple of it for the whole range, where the curve is a line.
_ROUGHEST, _SMOOTHEST = 1e-4, 10.0
#: The search ends once neighbouring λ are within this factor, which is a fifth in the bandwidth.
_FINEST_STEP = 2.0
#: The data hardly tell apart λ whose criteria differ by less than this, so the largest is taken.
#: That keeps a few noisy rows from being interpolated.
_AS_GOOD = 1.0


class Smoother:
    """Least squares on many knots, for any λ, after one pass over the rows."""

    def __init__(self, spline: Spline, rows: Rows) -> None:
        self._spline, self._count = spline, rows.count
        self._band = rows.reduce(spline.band_at_origin, bands.merge_bands)
        self._roughness = spline.roughness_band()
        self.breaks = spline.knots[DEGREE:-DEGREE]
        #: The weight of the rows around each break.
        self.weights = self._weights()

    def strength_range(self) -> tuple[float, float]:
        """The λ between which the curve changes."""
        widths, total = np.diff(self.breaks), float(self.weights.sum())
        cells = widths**3 * np.maximum(self.weights[1:] + self.weights[:-1], EPSILON * total)
        # A few x that nearly coincide say nothing of how fine the curve's detail is.
        closest = np.partition(cells, len(cells) // 20)[len(cells) // 20]
        return _ROUGHEST * float(closest), _SMOOTHEST * total * float(widths.sum()) ** 3

    def choose(self, known_variance: float | None) -> tuple[float, Scores]:
        """The λ, and the criterion at each that was tried."""

        def criterion(strengths: Floats) -> Floats:
            return self._criterion(strengths, known_variance)

        low, high = self.strength_range()
        scores: Scores = {}
        while True:
            step = (high / low) ** (1 / (bands.LANES - 1))
            scores |= scored(criterion, low * step ** np.arange(bands.LANES))
            best = best_of(scores)
            if step <= _FINEST_STEP:
                return _largest_as_good(scores), scores
            low, high = max(best / step, low), min(best * step, high)

    def _criterion(self, strengths: Floats, known_variance: float | None) -> Floats:
        squares, log_determinants = bands.penalised(self._band, self._roughness, strengths)
        # Data that a line fits exactly leave only rounding, which must not choose λ.
        squares = np.maximum(squares, (16 * EPSILON) ** 2 * self.weights.sum())
        spare = self._count - _UNPENALISED
        if known_variance is not None:
            squares = squares + _ROWS_OF_KNOWN_VARIANCE * known_variance
            spare += _ROWS_OF_KNOWN_VARIANCE
        penalised = len(self._spline.names) - _UNPENALISED
        return spare * np.log(squares) + log_determinants - penalised * np.log(strengths)

    def _weights(self) -> Floats:
        """XᵀW 1 is each B-spline's share of the weight, and 1 is X times a vector of ones."""
        rows, size = self._band.rows, len(self._band.rows)
        diagonals = rows[:, 1 : bands.TARGET]
        parts = diagonals * (rows[:, bands.WEIGHT] * diagonals.sum(axis=1))[:, None]
        columns = np.arange(size)[:, None] + np.arange(bands.WIDTH)
        # B-spline k is centred on break k − 1.
        around = np.clip(columns - 1, 0, len(self.breaks) - 1)
        return np.maximum(np.bincount(around.ravel(), parts.ravel()), 0.0)


def _largest_as_good(scores: Scores) -> float:
    """Where the criterion, going up from the best λ, has risen by `_AS_GOOD`."""
    inside = best_of(scores)
    limit = scores[inside] + _AS_GOOD
    for outside in sorted(strength for strength in scores if strength > inside):
        if scores[outside] > limit:
            share = (limit - scores[inside]) / (scores[outside] - scores[inside])
            return inside * math.pow(outside / inside, share)
        inside = outside
    return inside
