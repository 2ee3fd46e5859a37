"""Choosing a spline's smoothing, and the knots that it needs.

Least squares chooses λ in one step. Any other loss does so on the pseudo-data of a trial fit, in
turns, until λ settles. The knots depend only on the data and on λ, so a λ that is sent back gives
the same fit.
"""

import math

from fitd.data.observations import Observations
from fitd.estimation import methods
from fitd.estimation.cost import spline_reply_bytes
from fitd.estimation.pseudo_data import PseudoData, information_of, pseudo_data
from fitd.models.linear import knots
from fitd.models.linear.restrictions import Free
from fitd.models.linear.spline import MOST_COEFFICIENTS, Spline, SplineSpec
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.loss import Loss
from fitd.objectives.m_estimators import Huber, MEstimator
from fitd.objectives.piecewise import Quantile
from fitd.problem.choice import Selection
from fitd.problem.constraints import smoothing_unit
from fitd.problem.definition import Problem, pose
from fitd.problem.estimate import Estimate
from fitd.problem.noise import noise_model
from fitd.problem.small_samples import outlying_row, without_row
from fitd.problem.spec import FitSpec, MethodChoice
from fitd.runtime import claims
from fitd.runtime.arrays import TINY
from fitd.runtime.budget import Budget
from fitd.selection.far_rows import solve_spline
from fitd.selection.grids import Scores
from fitd.selection.smoothing import Smoother, SmoothingChoice
from fitd.selection.spikes import Spikes, find_spikes
from fitd.selection.taming import loosely_tamed
from fitd.solvers.linear.bsplines import with_ends
from fitd.solvers.solution import Stop

#: Turns end when λ changes by less than this factor, which is a tenth in the bandwidth.
_SETTLED, _MOST_TURNS = 1.5, 10
#: Wild rows are sought at the level of the checks, up to this many. More would pass for noise.
_SPIKE_LEVEL, _MOST_SPIKES = 0.001, 4
#: They have misled the choice if λ is this many times larger without them: twice the bandwidth.
_FAR_LARGER = 16.0
#: To keep clear of a spike, λ is raised by this factor up to so many times: 8 in the bandwidth.
_STIFFER, _MOST_STIFFENINGS = 4.0, 6
#: A quantile fit that passes through most rows makes their density seem boundless, and λ with it.
#: So it counts as at most this many times the density around the robust fit.
_DENSER = 3.0
#: A trial fit's pseudo-data need only a few digits.
_TRIAL_METHOD = MethodChoice(max_iterations=50, tolerance=1e-3)
#: The fewest coefficients that are worth a spline, whatever the limit on terms is.
_FEWEST_COEFFICIENTS = 12


def choose(spec: FitSpec, data: Observations, budget: Budget) -> Estimate:
    """The fit with the given smoothing, or with the one that suits the data."""
    spline = spec.model
    assert isinstance(spline, SplineSpec)
    search = chooser = _Search(spec, data, budget)
    smoothing, selection, spikes = spline.smoothing, None, Spikes(data)
    if isinstance(spec.loss, Quantile) or (spec.loss.resists_outliers and smoothing is None):
        spikes = _spikes_of(data, budget)
        if (tamed := loosely_tamed(spikes.rest)) is not data:
            chooser = _Search(spec, tamed, budget)
    if isinstance(spec.loss, Quantile):
        chooser.take_pilot()
        search.curvature = chooser.curvature * (chooser.unit / search.unit) ** 2
    if smoothing is None:
        strength, scores, _ = chooser.choose()
        smoothing = chooser.in_callers_units(strength)
        selection = _selection(smoothing, scores, smoothing / strength)
    problem = search.pose(spec, smoothing)
    claims.keep(spline_reply_bytes(spec, len(problem.model.names), selection is not None))
    found = solve_spline(problem, budget)
    if selection and found.solution.stop == Stop.CONVERGED and spikes.have_drawn(found):
        selection["smoothing"], found = search.clear_of(spikes, smoothing) or (smoothing, found)
    if not isinstance(spec.loss, SquaredError):
        if spikes.rest is not data or chooser is not search:
            # A wild row sets y's scale, and with it how far off the start's flexibility is.
            found = search.with_flexibility(found)
        information = information_of(found, pseudo_data(found, spec.loss), found.active)
        found = found._replace(information=information)
    return found._replace(selection=selection)


def _spikes_of(data: Observations, budget: Budget) -> Spikes:
    def least_squares(rest: Observations, weightless: int) -> Estimate:
        # Weights that followed the fit would bring back the rows that have none.
        rest = rest._replace(weights=rest.weights._replace(follow_fit=False))
        plain = _Search(FitSpec(SplineSpec()), rest, budget, weightless)
        return plain.trial(plain.first.choose(None).strength)

    return find_spikes(data, least_squares, budget.deadline)


class _Search:
    """A strength is a λ in scaled units."""

    def __init__(
        self, spec: FitSpec, data: Observations, budget: Budget, weightless: int = 0
    ) -> None:
        self.spec, self.data, self.budget = spec, data, budget
        self.unit = smoothing_unit(spec, data)
        most = max(min(MOST_COEFFICIENTS, budget.limits.max_terms), _FEWEST_COEFFICIENTS)
        self.fine = Spline(data, with_ends(knots.fine_breaks(data, most - 2)), Free())
        self.noise = noise_model(spec.loss, data)
        start = self.noise.for_start(data) if self.noise else data
        self.first = Smoother(self.fine, start.rows, weightless)
        #: For a quantile: the robust fit that it sets out from.
        self.pilot: Estimate | None = None
        self.curvature, self.strongest = 1.0, math.inf

    def take_pilot(self) -> None:
        """A quantile's λ is in other units than least squares has. A robust fit relates them."""
        spec = self.spec
        robust = _Search(spec._replace(loss=Huber(Huber.usual_tuning)), self.data, self.budget)
        strength = robust.choose().strength
        self.pilot = robust.trial(strength)
        centre, own = (pseudo_data(self.pilot, loss) for loss in (robust.spec.loss, spec.loss))
        self.curvature = own.curvature
        # λ is the noise's variance over that of the curve's bends. Few rows may lie beyond a
        # quantile, and then they cannot show that it bends at least as the centre does.
        if own.deviation and centre.deviation:
            noisier = (own.deviation / centre.deviation) ** 2
            self.strongest = strength / centre.curvature * noisier

    def choose(self) -> SmoothingChoice:
        if self.pilot:
            return self._settle(self._on_pseudo_data(self.pilot))
        choice = self.first.choose(self._known_variance())
        if choice.is_rough and not self.noise:
            choice = self._without_spikes(choice)
        return self._settle(choice) if self.noise or self.spec.loss.resists_outliers else choice

    def _without_spikes(self, first: SmoothingChoice) -> SmoothingChoice:
        """One wild row can make a curve through every row look best, and then no residual would
        show it. So λ is chosen again without such rows, and is taken if it is far larger."""
        choice, rows = first, self.data.rows
        for deleted in range(1, _MOST_SPIKES + 1):
            problem = self.pose(FitSpec(SplineSpec()), self.in_callers_units(choice.strength))
            fit = methods.solve(problem._replace(data=self.data._replace(rows=rows)))
            if (spike := outlying_row(fit, _SPIKE_LEVEL)) is None:
                break
            rows = rows.derive(without_row, spike)
            choice = Smoother(self.fine, rows, deleted).choose(self._known_variance())
            if not choice.is_rough:
                break
        return choice if choice.strength > _FAR_LARGER * first.strength else first

    def _settle(self, choice: SmoothingChoice) -> SmoothingChoice:
        for _ in range(_MOST_TURNS):
            self.budget.deadline.check()
            before, choice = choice.strength, self._on_pseudo_data(self.trial(choice.strength))
            if before / _SETTLED < choice.strength < before * _SETTLED:
                break
        return choice

    def _on_pseudo_data(self, near: Estimate) -> SmoothingChoice:
        pseudo = pseudo_data(near, _for_trials(self.spec.loss))
        found = Smoother(self.fine, pseudo.rows).choose(self._known_variance())
        curvature = min(pseudo.curvature, _DENSER * self.curvature if self.pilot else math.inf)
        scores = {tried * curvature: score for tried, score in found.scores.items()}
        return SmoothingChoice(min(found.strength, self.strongest) * curvature, scores)

    def _known_variance(self) -> float | None:
        loss, data = self.spec.loss, self.data
        is_known = data.weights.are_absolute and isinstance(loss, SquaredError)
        if not is_known and not isinstance(loss, Likelihood):
            return None
        # Noise that dwarfs y by more than a double holds leaves the same choice: the smoothest.
        return min(1 / data.unit / data.unit, 1 / TINY)

    def clear_of(self, spikes: Spikes, smoothing: float) -> tuple[float, Estimate] | None:
        """Where the smoothing that suits the other rows leaves too few of them to hold the curve
        against a spike: a larger one that does not, and its fit."""
        for _ in range(_MOST_STIFFENINGS):
            self.budget.deadline.check()
            smoothing *= _STIFFER
            found = solve_spline(self.pose(self.spec, smoothing), self.budget)
            if not spikes.have_drawn(found):
                return smoothing, found
        return None

    def trial(self, strength: float) -> Estimate:
        """A rough fit. The caller's method and its limits are for the final fit alone, and so is
        a bound on the slope, whose misfit would pass for noise."""
        spec = FitSpec(SplineSpec(), _for_trials(self.spec.loss), method=_TRIAL_METHOD)
        found = methods.solve(self.pose(spec, self.in_callers_units(strength)))
        return self.with_flexibility(found)

    def with_flexibility(self, found: Estimate) -> Estimate:
        """A quantile's least-squares start had a λ in the wrong units, so the wrong flexibility."""
        if not isinstance(self.spec.loss, Quantile):
            return found
        pseudo = PseudoData(self.data.rows, self.curvature)
        return found._replace(information=information_of(found, pseudo, found.active))

    def in_callers_units(self, strength: float) -> float:
        smoothing = strength * self.unit * self.unit
        if not TINY < smoothing < math.inf:
            raise knots.overflow()
        return smoothing

    def pose(self, spec: FitSpec, smoothing: float) -> Problem:
        """The problem with this smoothing, on the knots that it needs."""
        assert isinstance(spec.model, SplineSpec)
        unit = smoothing_unit(spec, self.data)
        strength = smoothing / unit / unit / self.curvature
        breaks = knots.thinned(self.first.breaks, self.first.weights, strength)
        highest = spec.loss.highest_mean if isinstance(spec.loss, Likelihood) else None
        settled = SplineSpec(smoothing, spec.model.monotone, highest, with_ends(breaks))
        return pose(spec._replace(model=settled), self.data, self.budget)


def _for_trials(loss: Loss) -> Loss:
    """A loss that gives outliers no pull would never see a feature that a first, stiff fit has
    missed. So Huber's stands in for it."""
    if isinstance(loss, MEstimator) and loss.redescends:
        return Huber(Huber.usual_tuning, loss.scale)
    return loss


def _selection(smoothing: float, scores: Scores, unit: float) -> Selection:
    lowest = min(scores.values())
    return {
        "smoothing": smoothing,
        "criterion": "reml",
        "candidates": [
            {"smoothing": strength * unit, "score": scores[strength] - lowest}
            for strength in sorted(scores, reverse=True)
        ],
    }
