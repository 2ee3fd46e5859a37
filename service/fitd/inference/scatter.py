"""How far a new reading may lie from a fitted curve."""

import math

import numpy as np

from fitd.data.dataset import Columns, Dataset, NewNoise, Rule
from fitd.data.intake import check_noise
from fitd.data.weights import WeightKind
from fitd.objectives.likelihoods import Likelihood
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, pointer_to
from fitd.runtime.record import Record


class ReadingNoise(Record, frozen=True):
    """Each new reading's standard deviation is its size, times a factor that follows the curve."""

    sizes: Floats
    names: tuple[str, ...] = ()
    rule: Rule | None = None
    likelihood: Likelihood | None = None

    def factor(self, x: Floats, curve: Floats) -> Floats | float:
        """√(V(μ) / w), where the curve has these values at x (rows, columns)."""
        variance: Floats | float = 1.0
        if self.likelihood:
            variance = self.likelihood.variance(curve.clip(0, self.likelihood.highest_mean))
        if self.rule:
            variance = variance / self.rule.at(self.names, x, curve, curve)
        return np.sqrt(variance)


class Scatter(Record, frozen=True):
    """What a fit knows of the noise of its readings, in the caller's units."""

    #: The standard deviation of a reading of weight 1, if that is known.
    noise: float | None
    weighting: WeightKind = "none"
    #: What held for all the fit's rows, and so holds for new points that say nothing else.
    rule: Rule | None = None
    sigma: float | None = None
    trials: float | None = None
    likelihood: Likelihood | None = None

    def of_readings(
        self, given: NewNoise, names: tuple[str, ...], count: int, beside: str, within: str = ""
    ) -> ReadingNoise | None:
        """The noise of as many new readings as the field `beside` has, if it is known. What is
        `given` of them stands under the key `within`."""
        self._check(given, count, beside, within)
        if self.noise is None or self.lacks(given):
            return None
        weights = self.rule if given.weights is None else given.weights
        sigma = self.sigma if given.sigma is None else given.sigma
        if sigma is not None:
            return ReadingNoise(np.broadcast_to(sigma, count))
        sizes = np.full(count, self.noise)
        trials = self.trials if given.trials is None else given.trials
        if self.likelihood and self.likelihood.takes_trials and trials is not None:
            sizes /= np.sqrt(trials)
        if isinstance(weights, np.ndarray):
            return ReadingNoise(sizes / np.sqrt(weights), names, None, self.likelihood)
        return ReadingNoise(sizes, names, weights, self.likelihood)

    def lacks(self, given: NewNoise) -> str | None:
        """The field that new readings must have of their own for their noise to be known."""
        if self.sigma is not None or given.sigma is not None:
            return None
        if self.weighting != "none" and self.rule is None and given.weights is None:
            return self.weighting
        takes_trials = self.likelihood and self.likelihood.takes_trials
        return "trials" if takes_trials and self.trials is None and given.trials is None else None

    def within_domain(self, bands: Floats, curve: Floats) -> Floats:
        """The bands (rows, 2) without what a mean of counts cannot be, where the curve is one."""
        if self.likelihood is None:
            return bands
        highest = self.likelihood.highest_mean
        is_mean = (curve >= 0) & (curve <= highest)
        return np.where(is_mean[:, None], bands.clip(0, highest), math.nan)

    def _check(self, given: NewNoise, count: int, beside: str, within: str) -> None:
        def refusal(field: str, detail: str) -> FitError:
            return FitError(detail, pointer_to(*[within] * bool(within), field))

        no_rows = Dataset(Columns((), np.empty((0, 0))), np.empty(0), given.weights, given.sigma)
        check_noise(no_rows._replace(trials=given.trials), count, beside, within)
        if given.weights is not None and self.weighting == "sigma":
            detail = "The fit was made with sigma, so new points take sigma too, not weights."
            raise refusal("weights", detail)
        if given.sigma is not None and self.likelihood:
            detail = "The fit was made to counts, whose noise is known. Leave out sigma."
            raise refusal("sigma", detail)
        if given.trials is not None and not (self.likelihood and self.likelihood.takes_trials):
            raise refusal("trials", "trials are for a fit under the binomial loss. Leave them out.")
