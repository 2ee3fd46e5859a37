"""What a spline may be held to, each with the coordinates in which that is a bound on each alone.

A spline lies between its coefficients, and it is monotone if they are. An increment is one
coefficient less its neighbour. Each method takes its vectors along the first axis.
"""

from dataclasses import dataclass

import numpy as np

from fitd.runtime.arrays import Floats


@dataclass(frozen=True)
class Free:
    """The first coefficient, and then the increments. No offset in y can round the roughness."""

    def scaled(self, coefficients: Floats) -> Floats:
        scaled = coefficients.copy()
        scaled[1:] -= coefficients[:-1]
        return scaled

    def coefficients(self, scaled: Floats) -> Floats:
        return scaled.cumsum(axis=0)

    def on_scaled(self, rows: Floats) -> Floats:
        """Rows that multiply the increments, as rows on the scaled parameters, up to their sign."""
        return np.column_stack([np.zeros(len(rows)), rows])

    def bounds(self, size: int) -> tuple[Floats, Floats]:
        return np.full(size, -np.inf), np.full(size, np.inf)


@dataclass(frozen=True)
class Rising(Free):
    """No increment is negative, and the first coefficient is at least `lowest`."""

    lowest: float = -np.inf

    def bounds(self, size: int) -> tuple[Floats, Floats]:
        return np.append(self.lowest, np.zeros(size - 1)), np.full(size, np.inf)


class Falling(Rising):
    """As it rises from the last coefficient to the first."""

    def scaled(self, coefficients: Floats) -> Floats:
        return super().scaled(coefficients[::-1])

    def coefficients(self, scaled: Floats) -> Floats:
        return super().coefficients(scaled)[::-1]

    def on_scaled(self, rows: Floats) -> Floats:
        return super().on_scaled(rows[:, ::-1])


@dataclass(frozen=True)
class Between(Free):
    """The coefficients themselves."""

    lowest: float
    highest: float

    def scaled(self, coefficients: Floats) -> Floats:
        return coefficients.copy()

    def coefficients(self, scaled: Floats) -> Floats:
        return scaled

    def on_scaled(self, rows: Floats) -> Floats:
        return -np.diff(rows, prepend=0.0, append=0.0)

    def bounds(self, size: int) -> tuple[Floats, Floats]:
        return np.full(size, self.lowest), np.full(size, self.highest)
