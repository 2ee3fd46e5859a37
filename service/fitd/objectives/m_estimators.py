"""M-estimators: losses like least squares near zero, which give outliers less weight.

Each is Σ (k s)² ρ(u) for u = √w |r| / (k s), where s is the residuals' scale and k the tuning
constant. ρ(u) ≈ u² near zero, and ψ is half its derivative. The weights w are inverse variances.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.objectives.loss import Loss, Norm
from fitd.objectives.piecewise import AbsoluteError
from fitd.runtime.arrays import TINY, Floats

#: The median of |z| for a standard normal z, rounded as in R's `rlm`.
NORMAL_MEDIAN = 0.6745


def residual_sizes(residuals: Block, is_weighted: bool) -> Block:
    """y becomes √w |r|, after which the rows count equally."""
    sizes, weights = residuals.y, residuals.weights
    if is_weighted:
        sizes, weights = sizes * np.sqrt(weights), (weights > 0).astype(float)
    return Block(residuals.x[:, :0], np.abs(sizes), weights, residuals.start)


class _StandardisedError(AbsoluteError):
    """Σ √w |r|."""

    def takes_root_weights(self, data: Observations) -> bool:
        return data.weights.are_given


@dataclass(frozen=True)
class MEstimator(Loss):
    """A subclass gives ρ, ψ and ψ′."""

    resists_outliers = True
    #: The k that is 95% as efficient as least squares under normal noise (Holland and Welsch,
    #: 1977).
    usual_tuning: ClassVar[float]
    #: Whether a row's pull ψ falls towards zero as the row lies further away.
    redescends: ClassVar[bool] = True

    tuning: float
    #: s in the caller's units, or `None` to estimate it.
    scale: float | None = None

    @property
    def yardstick(self) -> Norm:
        """Its own value cannot compare fits, since each has a scale of its own."""
        return _StandardisedError()

    def relative(self, sizes: Floats, scale: float) -> Floats:
        """u, for these √w |r|."""
        return sizes / max(self.tuning * scale, TINY)

    def of_sizes(self, sizes: Block, scale: float) -> float:
        """The loss of a block of `residual_sizes`."""
        return float((sizes.y**2 * self.rho_ratio(self.relative(sizes.y, scale))) @ sizes.weights)

    def reweighted(self, residuals: Block, is_weighted: bool, scale: float) -> Block:
        """The block with its weights for a step of IRLS."""
        sizes = residual_sizes(residuals, is_weighted).y
        return residuals._replace(
            weights=residuals.weights * self.weight(self.relative(sizes, scale))
        )

    @abstractmethod
    def weight(self, u: Floats) -> Floats:
        """ψ(u) / u: the share of its weight that a row keeps."""

    @abstractmethod
    def psi_slope(self, u: Floats) -> Floats:
        """ψ′(u), for the standard errors."""

    @abstractmethod
    def rho_ratio(self, u: Floats) -> Floats:
        """ρ(u) / u²: the row's loss over what it would be under least squares."""


class Huber(MEstimator):
    """ρ(u) = u² for u ≤ 1, and 2u − 1 beyond, so an outlier's pull is bounded."""

    name = "huber"
    title = "Huber: resists outliers"
    usual_tuning = 1.345
    redescends = False

    def weight(self, u: Floats) -> Floats:
        return 1 / u.clip(1.0, np.inf)  # On many rows, twice as fast as `np.maximum`.

    def psi_slope(self, u: Floats) -> Floats:
        return (u <= 1).astype(np.float64)

    def rho_ratio(self, u: Floats) -> Floats:
        beyond = np.maximum(u, 1.0)
        return (2 - 1 / beyond) / beyond


class Bisquare(MEstimator):
    """Tukey's: ρ(u) = (1 − (1 − u²)³) / 3 for u ≤ 1, and ⅓ beyond, so an outlier has no pull."""

    name = "bisquare"
    title = "Bisquare: ignores outliers"
    usual_tuning = 4.685

    def weight(self, u: Floats) -> Floats:
        return (1 - np.minimum(u, 1.0) ** 2) ** 2

    def psi_slope(self, u: Floats) -> Floats:
        square = np.minimum(u, 1.0) ** 2
        return (1 - square) * (1 - 5 * square)

    def rho_ratio(self, u: Floats) -> Floats:
        square = np.minimum(u, 1.0) ** 2
        return (1 - square + square**2 / 3) / np.maximum(u, 1.0) ** 2


#: The schema offers these by name.
M_ESTIMATORS: dict[str, type[MEstimator]] = {kind.name: kind for kind in (Huber, Bisquare)}
