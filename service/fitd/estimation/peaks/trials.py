"""Trial fits of some peaks to a spectrum, and what their linearisation says of other trials."""

import functools
from collections.abc import Sequence

import numpy as np

from fitd.estimation.curves.landscape import screen
from fitd.estimation.peaks.spectrum import Spectrum
from fitd.formula.binding import Formula
from fitd.formula.program import evaluate
from fitd.models.peaks.shapes import CENTRE, HEIGHT, Shape, spectrum_formula
from fitd.models.peaks.spec import CENTRE_MARGIN, NARROWEST_IN_GAPS, WIDEST
from fitd.runtime import claims
from fitd.runtime.arrays import TINY, Floats
from fitd.runtime.budget import Deadline
from fitd.runtime.record import Record
from fitd.solvers.nonlinear.jacobian import Stack, unconstrained
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: A trial has converged once a step would gain this many times the noise's variance, which changes
#: no decision.
_IDLE_GAIN = 0.02
#: The gap between rows is the mean of so many to either side, since x may repeat.
_GAP_ROWS = 4
#: Added to a Gram matrix of unit columns, so that coinciding peaks leave it an inverse.
_RIDGE = 1e-11
#: A variance above this share of the most that the ridge allows is as good as infinite.
_RIDGE_SHARE = 0.01
#: For each value of a trial's Jacobian. The search holds up to three at once.
_TANGENT_BYTES = 3 * 8
#: The span of a spectrum's x.
SPAN = 2.0


class PeakFit(Record, frozen=True):
    """A trial of some peaks, in a spectrum's units."""

    #: A row for each peak, in no order.
    peaks: Floats
    #: The coefficients, by power of x.
    background: Floats
    #: Σ w r², once it is fitted.
    cost: float = np.inf

    @property
    def count(self) -> int:
        return len(self.peaks)

    @property
    def params(self) -> Floats:
        return np.concatenate([self.peaks.ravel(), self.background])

    def variance(self, spectrum: Spectrum) -> float:
        """Of a reading of weight 1, if the trial has left only noise."""
        freedom = max(len(spectrum.x) - self.peaks.size - len(self.background), 1)
        return max(self.cost / freedom, spectrum.least_variance)

    def adding(self, peaks: Floats) -> "PeakFit":
        return PeakFit(np.concatenate([self.peaks, peaks]), self.background)

    def without(self, indexes: Sequence[int] | int) -> "PeakFit":
        return PeakFit(np.delete(self.peaks, indexes, axis=0), self.background)

    def with_terms(self, terms: int) -> "PeakFit":
        """With the background cut or padded to so many terms."""
        return PeakFit(self.peaks, np.append(self.background, np.zeros(terms))[:terms])


class Fitter(Record, frozen=True):
    """Fits trials of one shape to one spectrum."""

    spectrum: Spectrum
    shape: Shape
    deadline: Deadline
    #: [low, high] for the centres of the first peaks, which the caller has placed and which are
    #: never taken out. Shape: (2, placed).
    windows: Floats

    @property
    def placed(self) -> int:
        return self.windows.shape[1]

    def formula(self, trial: PeakFit) -> Formula:
        return spectrum_formula(self.shape, trial.count, len(trial.background))

    def curve(self, trial: PeakFit) -> Floats:
        x = self.spectrum.x[:, None]
        return evaluate(self.formula(trial).program, x, trial.params, False)[0]

    def bounds(self, trial: PeakFit) -> Floats:
        """Its constraints as a stack has them: [lower, upper, ridge]."""
        x, shape = self.spectrum.x, self.shape
        constraints = unconstrained(trial.peaks.size + len(trial.background), 1)[0]
        lower, upper = (
            own[: trial.peaks.size].reshape(trial.peaks.shape) for own in constraints[:2]
        )
        lower[:], upper[:, shape.width_columns.stop :] = 0.0, 1.0
        reach = 1 + CENTRE_MARGIN * SPAN
        lower[:, CENTRE], upper[:, CENTRE] = -reach, reach
        lower[: self.placed, CENTRE], upper[: self.placed, CENTRE] = self.windows
        rows = x.searchsorted(trial.peaks[:, CENTRE])
        gaps = x.take(rows + _GAP_ROWS, mode="clip") - x.take(rows - _GAP_ROWS, mode="clip")
        narrowest = NARROWEST_IN_GAPS * gaps / (2 * _GAP_ROWS) + TINY
        lower[:, shape.width_columns] = narrowest[:, None] * shape.least_widths
        upper[:, shape.width_columns] = WIDEST * SPAN
        return constraints

    def fit(self, starts: Sequence[PeakFit], steps: int) -> PeakFit:
        """The best that so many steps reach from any of these starts, which have one size. With no
        steps, only the heights and the background are fitted."""
        spectrum, first = self.spectrum, starts[0]
        formula, rows = self.formula(first), len(spectrum.x)
        data = spectrum.x[None, :, None], spectrum.y[None], spectrum.weights[None]
        stack = Stack(formula.program, *data, np.array([[1.0, 0.0]]), self.bounds(first)[None])
        params = np.array([[start.params for start in starts]])
        if steps:
            control = Control(self.deadline, steps, (_IDLE_GAIN / rows) ** 0.5)
            params, costs, *_ = minimise(stack, params, np.zeros_like(formula.linear), control)
        else:
            params, costs = screen(formula, stack, params, self.deadline)
        best, size = params[0, costs.argmin()], first.peaks.size
        return PeakFit(best[:size].reshape(first.peaks.shape), best[size:], float(costs.min()))


class Tangent:
    """A fitted trial as a linear model, in which the effect of a change needs no refit."""

    def __init__(self, fitter: Fitter, trial: PeakFit) -> None:
        spectrum, params = fitter.spectrum, trial.params
        self._trial, self._roots = trial, np.sqrt(spectrum.weights)
        claims.need(_TANGENT_BYTES * (len(params) + 1) * len(spectrum.x), "tangent of the peaks")
        outputs = evaluate(fitter.formula(trial).program, spectrum.x[:, None], params, True)
        #: y − model, and the same times √w.
        self.residuals = spectrum.y - outputs[-1]
        self.weighted_residuals = self.residuals * self._roots
        self._design = outputs[:-1]
        self._design *= self._roots

    @functools.cached_property
    def _inverse(self) -> Floats:
        """(JᵀWJ)⁻¹."""
        gram = self._design @ self._design.T
        norms = np.sqrt(gram.diagonal())
        scales = np.outer(*[np.where(norms > 0, norms, 1.0)] * 2)
        unit = np.nan_to_num(gram / scales) + _RIDGE * np.eye(len(gram))
        return np.linalg.inv(unit) / scales

    def losses(self) -> Floats:
        """How far the cost would rise without each peak, by Wald's statistic for its height."""
        peaks = self._trial.peaks
        variances = self._inverse.diagonal()[: peaks.size].reshape(peaks.shape)[:, HEIGHT]
        columns = self._design[: peaks.size : peaks.shape[1]]
        # Where the ridge alone limits a variance, the others can stand in for the peak exactly.
        inflations = variances * np.einsum("kr,kr->k", columns, columns)
        return np.where(inflations * _RIDGE > _RIDGE_SHARE, 0.0, peaks[:, HEIGHT] ** 2 / variances)

    def gains(self, curves: Floats) -> Floats:
        """How far the cost would fall with a positive multiple of each of these curves (curves,
        rows), by the score statistic: only what the present parameters cannot imitate counts."""
        curves = curves * self._roots
        overlaps = curves @ self._design.T
        imitations = overlaps @ self._inverse
        squares = np.einsum("kr,kr->k", curves, curves)
        own_squares = squares - np.einsum("kp,kp->k", overlaps, imitations)
        residuals = self.weighted_residuals
        pulls = curves @ residuals - imitations @ (self._design @ residuals)
        return np.maximum(pulls, 0.0) ** 2 / (np.maximum(own_squares, _RIDGE * squares) + TINY)
