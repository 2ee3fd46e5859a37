"""The likelihoods of counts. The model is the mean μ itself, with no link function.

The loss is the deviance Σ w d(y, μ), which is twice the fall in log-likelihood from a curve through
every row. Binomial successes are fitted as shares of their trials, with the trials in w.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fitd.data.dataset import Dataset, cell_error
from fitd.formula.elementary import is_ordinary, ordinary_log
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.loss import Loss, Norm
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import fma, inner, kernel, read


class Likelihood(Loss):
    """A distribution of counts. Its variance and its deviance follow from its highest mean."""

    #: The mean lies between 0 and this.
    highest_mean: ClassVar[float]
    takes_trials: ClassVar[bool]
    #: What a refusal calls the model's value.
    mean_name: ClassVar[str]

    @property
    def yardstick(self) -> Norm:
        """Pearson's χ², on rows that hold the weights 1/V(μ)."""
        return SquaredError()

    def variance(self, mean: Floats) -> Floats:
        """V(μ), of a reading of weight 1."""
        return np.asarray(variance(mean, self.highest_mean))

    @abstractmethod
    def first_guess(self, y: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """Stand-ins for each row's μ and V(μ), before there is a fit."""

    @abstractmethod
    def log_saturated(self, counts: Floats, trials: Floats | None) -> Floats:
        """The log of each count's chance, if the mean were that very count."""

    def check(self, data: Dataset, counted: Flags) -> None:
        """Refuse a y that cannot be a count, among the rows that are `counted`."""
        remedy = (
            f"Under {self.name}, send the counts as they were made, and put any background in the "
            "model."
        )
        _refuse(data, counted & (data.y < 0), "is negative", remedy)


#: Below some ten counts, y says little of its own variance. Adding this to y leaves such rows
#: weighted nearly alike, and larger counts by their variance.
_FEW_COUNTS = 10.0


@dataclass(frozen=True)
class Poisson(Likelihood):
    """V = μ, and d = 2 (y log(y/μ) − (y − μ))."""

    name = "poisson"
    title = "Poisson: y are counts"
    highest_mean = math.inf
    takes_trials = False
    mean_name = "mean"

    def first_guess(self, y: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """A y of weight w stands for w times as many counts. Those that fell low get more weight,
        which pulls the curve up to one count too low, so that much is added to each."""
        weights = np.maximum(weights, 1.0)
        variances = y + _FEW_COUNTS / weights
        return y + y / (variances * weights), variances

    def log_saturated(self, counts: Floats, trials: Floats | None) -> Floats:
        return _log_saturated(counts)


@dataclass(frozen=True)
class Binomial(Likelihood):
    """V = μ (1 − μ), and d = 2 (y log(y/μ) + (1 − y) log((1 − y)/(1 − μ)))."""

    name = "binomial"
    title = "Binomial: y are successes"
    highest_mean = 1.0
    takes_trials = True
    mean_name = "probability"

    def first_guess(self, y: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """Half a success and half a failure are added, as in R's `glm`. Least squares on shares of
        0 and 1 could end in a step, from which no slope leads back."""
        trials = np.maximum(weights, 1.0)
        return (y * trials + 0.5) / (trials + 1), 0.25

    def log_saturated(self, counts: Floats, trials: Floats | None) -> Floats:
        """Poisson's chances of the successes and the failures, given their sum."""
        trials = np.ones(len(counts)) if trials is None else trials
        return _log_saturated(counts) + _log_saturated(trials - counts) - _log_saturated(trials)

    def check(self, data: Dataset, counted: Flags) -> None:
        super().check(data, counted)
        trials, fault = data.trials, "is above its trials"
        if trials is None:
            trials, fault = 1.0, "is above 1, and there are no trials"
        remedy = "Send the number of successes as y, and how many they are out of as trials."
        _refuse(data, counted & (data.y > trials), fault, remedy)
        if data.y[counted].max(initial=0.0) <= 1:
            _refuse(data, counted & (data.y % 1 > 0), "looks like a share, not a count", remedy)


@inner(inline=True)
def variance(mean: Any, highest_mean: float) -> Any:
    """V(μ) of one mean, or an array of them."""
    return mean * (highest_mean - mean) if highest_mean < math.inf else mean


@inner(reorder=True)
def deviance(y: Floats, mean: Floats, weights: Floats, highest_mean: float) -> float:
    """Σ w d(y, μ), for means strictly inside their domain."""
    half = 0.0
    for i in range(len(y)):
        half += weights[i] * _half_deviance(y[i], mean[i])
    for i in range(len(y) if highest_mean < math.inf else 0):
        half += weights[i] * _half_deviance(highest_mean - y[i], highest_mean - mean[i])
    return 2 * half


@inner(inline=True)
def _half_deviance(y: float, mean: float) -> float:
    """y log(y/μ) − (y − μ). What y/μ loses to rounding is added back, which keeps the digits where
    y is near a large μ. A weighted mean of counts may be negative, and has the same slope in μ."""
    ratio = y / mean
    if is_ordinary(abs(ratio)):
        return y * ordinary_log(abs(ratio)) + fma(-ratio, mean, y) - (y - mean)
    return mean if ratio < 1 else ratio  # y is 0, or else the ratio is infinite or NaN.


@inner()
def _stirling_remainder(count: float) -> float:
    """log k! − (k log k − k), which would cancel for a large k."""
    return math.lgamma(count + 1) - count * math.log(count) + count if count else 0.0


@inner(inline=True)
def _stirling_series(count: float) -> float:
    """The same for a large k."""
    inverse = 1 / count
    return (_LOG_TAU + ordinary_log(count)) / 2 + inverse * (1 - inverse * inverse / 30) / 12


_LOG_TAU = math.log(math.tau)
#: Whole counts below this are looked up. From here on, the series' next term is below rounding.
_TABULATED = 512
_REMAINDERS = np.array([_stirling_remainder(float(count)) for count in range(_TABULATED)])


@kernel(read(1))
def _log_saturated(counts: Floats) -> Floats:
    """The log of Poisson's chance of each count, if the mean were that count. Each kind of count
    has a loop of its own, so that the first two are vectorised."""
    logs, tabulated, large = np.empty(len(counts)), 0, 0
    for i in range(len(counts)):
        index = np.uint32(counts[i] if (counts[i] >= 0) & (counts[i] < _TABULATED) else 0.0)
        logs[i] = -_REMAINDERS[index]
        tabulated += index == counts[i]
        large += counts[i] >= _TABULATED
    for i in range(len(counts) if large else 0):
        logs[i] = -_stirling_series(counts[i]) if counts[i] >= _TABULATED else logs[i]
    for i in range(len(counts) if tabulated + large < len(counts) else 0):
        if counts[i] < _TABULATED and counts[i] % 1:
            logs[i] = -_stirling_remainder(counts[i])
    return logs


def _refuse(data: Dataset, bad: Flags, fault: str, remedy: str) -> None:
    if bad.any():
        raise cell_error(data, "y", int(bad.argmax()), 0, fault, remedy)


#: The schema offers these by name.
LIKELIHOODS: dict[str, Likelihood] = {kind.name: kind() for kind in (Poisson, Binomial)}
