"""The reply's `tests`: χ², and the F tests for lack of fit and against a constant."""

import math
from collections.abc import Sequence
from typing import NotRequired

from scipy.special import cython_special
from typing_extensions import TypedDict

from fitd.inference.checks.constants import can_be_constant
from fitd.objectives.least_squares import SquaredError
from fitd.problem.estimate import NO_FREEDOM, Estimate
from fitd.runtime.arrays import EPSILON
from fitd.runtime.record import Record
from fitd.runtime.shapes import described

#: A pure error below this, for each unit of weight, is the rounding of residuals.
_EQUAL_REPLICATES = EPSILON**2


@described
class HypothesisTest(TypedDict):
    """A test of the model against the data."""

    statistic: float | None
    """χ² or F. It is null where it is infinite."""
    degrees_of_freedom: list[float]
    """One number for χ², and two for F."""
    p_value: float | None
    """The chance of a larger statistic."""


@described
class Tests(TypedDict):
    """The tests that apply to this fit."""

    chi_square: NotRequired[HypothesisTest]
    """Under `sigma`: whether the residuals exceed it. A small p-value is bad."""
    lack_of_fit: NotRequired[HypothesisTest]
    """Where x repeats: the model against each x's own mean. A small p-value is bad."""
    against_constant: NotRequired[HypothesisTest]
    """The model against the mean of y. A small p-value is good."""


class Totals(Record, frozen=True, gc=False):
    """The squares that a fit leaves on some rows, and how many of them lie among replicates."""

    rows: int
    #: Σ w r², and its degrees of freedom.
    squares: float
    spare: float
    #: The number of distinct x, or 0 if that is not known; and Σ w (y − ȳ)² at each.
    levels: float
    pure_error: float

    def lack_of_fit(self, least_variance: float = 0.0) -> tuple[float, float, float] | None:
        """F and its degrees of freedom, if replicates exist and the model cannot meet every mean.
        Their variance is taken to be at least `least_variance`."""
        within = self.rows - self.levels
        between = self.spare - within
        pure_error = max(self.pure_error, least_variance * within)
        if not (within > 0 and between > NO_FREEDOM and pure_error > _EQUAL_REPLICATES * within):
            return None
        return (
            max(self.squares - pure_error, 0.0) / between / (pure_error / within),
            between,
            within,
        )


def tests_of(estimates: Sequence[Estimate], all_totals: Sequence[Totals]) -> list[Tests]:
    """For fits that share a spec."""
    first = estimates[0].problem
    has_f_tests = isinstance(first.spec.loss, SquaredError) and not first.spec.is_penalised
    has_constant = has_f_tests and can_be_constant(first)
    tables: list[Tests] = []
    for estimate, totals in zip(estimates, all_totals, strict=True):
        data, squares, spare = estimate.problem.data, totals.squares, totals.spare
        tests: Tests = {}
        tables.append(tests)
        if not spare > NO_FREEDOM:
            continue
        if data.weights.are_absolute:
            tests["chi_square"] = _chi_square_test(squares * data.unit * data.unit, spare)
            continue
        if has_f_tests and (found := totals.lack_of_fit()):
            tests["lack_of_fit"] = _f_test(*found)
        added = totals.rows - 1 - spare
        if has_constant and added > 0 and not data.y_is_constant:
            f = f_ratio(estimate.sums.variation, squares, added, spare)
            tests["against_constant"] = _f_test(f, added, spare)
    return tables


def _chi_square_test(statistic: float, degrees: float) -> HypothesisTest:
    p_value = cython_special.chdtrc(float(degrees), float(statistic))
    return {"statistic": statistic, "degrees_of_freedom": [degrees], "p_value": p_value}


def _f_test(statistic: float, between: float, within: float) -> HypothesisTest:
    p_value = cython_special.fdtrc(float(between), float(within), float(statistic))
    return {"statistic": statistic, "degrees_of_freedom": [between, within], "p_value": p_value}


def f_ratio(before: float, after: float, added: float, spare: float) -> float:
    """Of `added` parameters that lower the squares from `before` to `after`."""
    return max(before - after, 0.0) / added / (after / spare) if after else math.inf
