"""The likelihoods of counts. The model is the mean μ itself, with no link function.

The loss is the deviance Σ w d(y, μ), which is twice the fall in log-likelihood from a curve through
every row. Binomial successes are fitted as shares of their trials, with the trials in w.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from fitd.data.dataset import Dataset, cell_error
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.loss import Loss, Norm
from fitd.runtime.arrays import EPSILON, Flags, Floats


class Likelihood(Loss):
    """A distribution of counts, by its variance and its deviance."""

    #: The mean lies between 0 and this.
    highest_mean: ClassVar[float]
    takes_trials: ClassVar[bool]
    #: What a refusal calls the model's value.
    mean_name: ClassVar[str]

    @property
    def yardstick(self) -> Norm:
        """Pearson's χ², on rows that hold the weights 1/V(μ)."""
        return SquaredError()

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """V(μ), of a reading of weight 1."""

    @abstractmethod
    def deviance(self, y: Floats, mean: Floats) -> Floats:
        """d(y, μ), for a mean strictly inside its domain."""

    @abstractmethod
    def first_guess(self, y: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """Stand-ins for each row's μ and V(μ), before there is a fit."""

    @abstractmethod
    def log_saturated(self, counts: Floats, trials: Floats) -> Floats:
        """The log of each count's chance, if the mean were that very count."""

    def check(self, data: Dataset, counted: Flags) -> None:
        """Refuse a y that cannot be a count, among the rows that are `counted`."""
        remedy = (
            f"Under {self.name}, send the counts as they were made, and put any background in the "
            "model."
        )
        _refuse(data, counted & (data.y < 0), "is negative", remedy)


#: Weights of 1/y pull a curve about one count too low, which matters below some ten counts. Adding
#: this to y leaves such rows weighted nearly alike, and larger counts by their variance.
_FEW_COUNTS = 10.0


@dataclass(frozen=True)
class Poisson(Likelihood):
    """V = μ, and d = 2 (y log(y/μ) − (y − μ))."""

    name = "poisson"
    title = "Poisson: y are counts"
    highest_mean = math.inf
    takes_trials = False
    mean_name = "mean"

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return 2 * _half_deviance(y, mean)

    def first_guess(self, y: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        return y, y + _FEW_COUNTS

    def log_saturated(self, counts: Floats, trials: Floats) -> Floats:
        return -_stirling_remainder(counts)


@dataclass(frozen=True)
class Binomial(Likelihood):
    """V = μ (1 − μ), and d = 2 (y log(y/μ) + (1 − y) log((1 − y)/(1 − μ)))."""

    name = "binomial"
    title = "Binomial: y are successes"
    highest_mean = 1.0
    takes_trials = True
    mean_name = "probability"

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return 2 * (_half_deviance(y, mean) + _half_deviance(1 - y, 1 - mean))

    def first_guess(self, y: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """Half a success and half a failure are added, as in R's `glm`. Least squares on shares of
        0 and 1 could end in a step, from which no slope leads back."""
        trials = np.maximum(weights, 1.0)
        return (y * trials + 0.5) / (trials + 1), 0.25

    def log_saturated(self, counts: Floats, trials: Floats) -> Floats:
        whole, failures = _stirling_remainder(trials), _stirling_remainder(trials - counts)
        return whole - _stirling_remainder(counts) - failures

    def check(self, data: Dataset, counted: Flags) -> None:
        super().check(data, counted)
        trials, fault = data.trials, "is above its trials"
        if trials is None:
            trials, fault = 1.0, "is above 1, and there are no trials"
        remedy = "Send the number of successes as y, and how many they are out of as trials."
        _refuse(data, counted & (data.y > trials), fault, remedy)
        if data.y[counted].max(initial=0.0) <= 1:
            _refuse(data, counted & (data.y % 1 > 0), "looks like a share, not a count", remedy)


def _half_deviance(y: Floats, mean: Floats) -> Floats:
    """y log(y/μ) − (y − μ), in a form that keeps its digits where y is near a large μ."""
    residuals = y - mean
    return y * np.log1p(np.maximum(residuals / mean, EPSILON - 1)) - residuals


def _stirling_remainder(counts: Floats) -> Floats:
    """log k! − (k log k − k)."""
    return special.gammaln(counts + 1) - special.xlogy(counts, counts) + counts


def _refuse(data: Dataset, bad: Flags, fault: str, remedy: str) -> None:
    if bad.any():
        raise cell_error(data, "y", int(bad.argmax()), 0, fault, remedy)


#: The schema offers these by name.
LIKELIHOODS: dict[str, Likelihood] = {kind.name: kind() for kind in (Poisson, Binomial)}
