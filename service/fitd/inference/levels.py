"""The covariances of a lot's fits, with their numbers along a first axis."""

from collections.abc import Sequence

import numpy as np
from numba import from_dtype

from fitd.estimation.lot import Lot
from fitd.inference.covariance import Covariance
from fitd.inference.student import critical_value
from fitd.runtime.arrays import Floats, Records
from fitd.runtime.jit import read
from fitd.runtime.record import Record

#: What all the intervals of one fit have in common.
_LEVEL = np.dtype(
    [
        # Of its `Covariance`.
        ("deviation", np.float64),
        ("noise", np.float64),
        ("degrees_of_freedom", np.float64),
        # The level, and Student's t at it.
        ("confidence", np.float64),
        ("critical", np.float64),
    ]
)
LEVELS = read(1, from_dtype(_LEVEL))


class Covariances(Record, frozen=True):
    """They stand in the order of a `Lot`'s estimates."""

    each: Sequence[Covariance]
    #: (fits, parameters).
    unit_errors: Floats
    #: One record of `LEVELS` for each fit.
    levels: Records

    @classmethod
    def of(cls, each: Sequence[Covariance], confidence: float) -> "Covariances":
        """With arrays that are gathered from these."""
        levels = np.array([_level(own, confidence) for own in each], _LEVEL)
        return cls(each, np.array([own.unit_errors for own in each]), levels)

    @classmethod
    def pooled(cls, lot: Lot, noises: Floats, deviations: Floats, degrees: float) -> "Covariances":
        """Of fits whose information gives their errors, and whose noise has these degrees of
        freedom between them."""
        informations = [estimate.information for estimate in lot.estimates]
        parts = zip(informations, noises.tolist(), deviations.tolist(), strict=True)
        each = [
            Covariance(own.unit_root, own.unit_errors, noise, degrees, deviation)
            for own, noise, deviation in parts
        ]
        levels = np.array([_level(each[0], lot.first.spec.confidence)], _LEVEL).repeat(len(each))
        levels["noise"], levels["deviation"] = noises, deviations
        return cls(each, lot.unit_errors, levels)

    def take(self, fits: Sequence[int]) -> "Covariances":
        """Of some of them, by their ascending indexes."""
        if len(fits) == len(self.each):
            return self
        each = [self.each[fit] for fit in fits]
        return Covariances(each, self.unit_errors[fits], self.levels[fits])


def _level(covariance: Covariance, confidence: float) -> tuple[float, ...]:
    degrees = covariance.degrees_of_freedom
    critical = critical_value(degrees, confidence)
    return covariance.deviation, covariance.noise, degrees, confidence, critical
