"""Choosing a spline's λ for least squares. All is in scaled units.

Restricted maximum likelihood (REML) reads the penalty as a prior under which the curve's slope
wanders at random, and takes the λ under which the data are likeliest (Wahba, 1985). It minimises

    (n − 2) log D + log |XᵀWX + λS| − (coefficients − 2) log λ,

where D is the least Σ w r² + λ∫f″², and S the matrix of ∫f″². Its choice is steady. But that prior
does not suit a curve that is far rougher in one place, which REML may then put down to noise.

Generalised cross-validation (GCV) assumes nothing of the curve: Σ w r² / (n − effective
parameters)² estimates the error of a prediction. But now and then its minimum follows the noise.

So the choice is REML's, among the λ that GCV does not clearly reject.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Rows
from fitd.models.linear.spline import Spline
from fitd.runtime.arrays import EPSILON, Floats
from fitd.selection.grids import Scores, best_of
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
#: The search ends once neighbouring λ are within this factor, which is a quarter in the bandwidth.
_FINEST_STEP = 2.5
#: The data hardly tell apart λ whose criteria differ by less than this, so the largest is taken.
#: That keeps a few noisy rows from being interpolated.
_AS_GOOD = 1.0
#: GCV rejects a λ that is worse than another by this much, and then outweighs REML by this factor.
#: These and the figure above were set on seed 0 of the study of splines, and hardly matter.
_CLEARLY_WORSE, _VETO = 1.0, 10.0
#: A curve is rough if it leaves less than this share of the rows' degrees of freedom.
_ROUGH = 0.7
#: Slopes are taken between λ over this factor and λ times it.
_NUDGE = 1.001
#: How many λ are tried across the whole range, and then around the best. Pairs fill the lanes.
_FIRST_COUNT, _LATER_COUNT = bands.LANES, bands.LANES // 2


class SmoothingChoice(NamedTuple):
    """The λ that was chosen, and why."""

    strength: float
    #: The criterion at each λ that was tried.
    scores: Scores
    #: Whether the curve has about as many effective parameters as it leaves to the residuals.
    is_rough: bool = False


class _Trials(NamedTuple):
    """By ascending λ."""

    strengths: Floats
    reml: Floats
    log_gcv: Floats
    #: The residuals' degrees of freedom.
    spare: Floats

    def scores(self) -> Floats:
        """REML's criterion, raised steeply where another λ has a clearly lower GCV.

        Times the degrees of freedom, a difference in log GCV is about one in AIC. Those are the
        other's, so a curve through nearly every row can reject no other.
        """
        differences = np.subtract.outer(self.log_gcv, self.log_gcv)
        rejection = (differences * self.spare).max(axis=1)
        excess = np.maximum(rejection - _CLEARLY_WORSE, 0.0)
        return self.reml + _VETO * excess


class Smoother:
    """Least squares on many knots, for any λ, after one pass over the rows."""

    def __init__(self, spline: Spline, rows: Rows, weightless: int = 0) -> None:
        self._spline, self._count = spline, rows.count - weightless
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

    def choose(self, known_variance: float | None) -> SmoothingChoice:
        low, high = self.strength_range()
        tried, count = np.empty((len(_Trials._fields), 0)), _FIRST_COUNT
        while True:
            step = (high / low) ** (1 / count)
            grid = low * step ** (np.arange(count) + 0.5)
            tried = np.hstack([tried, self._trials(grid, known_variance)])
            trials = _Trials(*tried[:, tried[0].argsort()])
            scores = trials.scores()
            best = float(trials.strengths[index := scores.argmin()])
            if step <= _FINEST_STEP:
                by_strength = dict(zip(trials.strengths.tolist(), scores.tolist(), strict=True))
                is_rough = bool(trials.spare[index] < _ROUGH * self._count)
                return SmoothingChoice(_largest_as_good(by_strength), by_strength, is_rough)
            low, high, count = best / step, best * step, _LATER_COUNT

    def _trials(self, strengths: Floats, known_variance: float | None) -> _Trials:
        """By log λ, D has the slope λ∫f″², and log |XᵀWX + λS| the slope coefficients − effective
        parameters. So a second λ beside each gives all that GCV needs, and no leverages."""
        pairs = np.concatenate([strengths / _NUDGE, strengths * _NUDGE])
        found = bands.penalised(self._band, self._roughness, pairs).reshape(2, 2, -1)
        total, log_determinant = (found[:, 1] + found[:, 0]) / 2
        penalty, shrunk = (found[:, 1] - found[:, 0]) / (_NUDGE - 1 / _NUDGE)
        size, rows = len(self._spline.names), self._count

        # Data that a line fits exactly leave only rounding, which must not choose λ.
        least = (16 * EPSILON) ** 2 * self.weights.sum()
        if known_variance is not None:
            least += _ROWS_OF_KNOWN_VARIANCE * known_variance
            rows += _ROWS_OF_KNOWN_VARIANCE
        likelihood = (rows - _UNPENALISED) * np.log(total + least) + log_determinant
        likelihood -= (size - _UNPENALISED) * np.log(strengths)
        spare = np.maximum(rows - size + shrunk, EPSILON)
        squares = np.maximum(total - penalty, EPSILON * total) + least
        return _Trials(strengths, likelihood, np.log(squares / spare**2), spare)

    def _weights(self) -> Floats:
        """The B-splines sum to 1, so a row of XᵀWX sums to one's share of the weight."""
        shares = bands.gram_sums(self._band.rows)
        # B-spline k is centred on break k − 1, and each end has two.
        shares[1] += shares[0]
        shares[-2] += shares[-1]
        return np.maximum(shares[1:-1], 0.0)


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
