"""The reply's `tests`: χ², and the F tests for lack of fit and against a constant."""

import math
from collections.abc import Sequence
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from fitd.estimation.facts import FACTS
from fitd.estimation.lot import Lot
from fitd.formula import special
from fitd.inference.checks.constants import can_be_constant
from fitd.objectives.least_squares import SquaredError
from fitd.problem.estimate import NO_FREEDOM
from fitd.runtime.arrays import EPSILON, Floats, Records
from fitd.runtime.jit import INT, check_shapes, inner, kernel, read
from fitd.runtime.record import Record
from fitd.runtime.shapes import described
from fitd.runtime.unpacking import as_tuples

#: A fit's tests, and the numbers of each. One that does not apply has no `_BETWEEN` degrees of
#: freedom, and a p-value of NaN.
_NAMES = ("chi_square", "lack_of_fit", "against_constant")
CHI_SQUARE, LACK_OF_FIT, _AGAINST_CONSTANT = range(3)
_STATISTIC, _BETWEEN, _WITHIN, P_VALUE = range(4)
#: A pure error below this, for each unit of weight, is the rounding of residuals.
_EQUAL_REPLICATES = EPSILON**2


@described
class HypothesisTest(TypedDict):
    """A test of the model against the data."""

    statistic: float | None
    """χ² or F. It is null where it is infinite."""
    degrees_of_freedom: Sequence[float]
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
        totals = self.rows, self.squares, self.spare, self.levels, self.pure_error
        found = _lack_of_fit(*totals, least_variance)
        return found if found[_BETWEEN] else None


@inner()
def _lack_of_fit(
    rows: int, squares: float, spare: float, levels: float, pure_error: float, least_variance: float
) -> tuple[float, float, float]:
    """As `Totals.lack_of_fit`, with zeros where there is no test."""
    within = rows - levels
    between = spare - within
    pure_error = max(pure_error, least_variance * within)
    if not (within > 0 and between > NO_FREEDOM and pure_error > _EQUAL_REPLICATES * within):
        return 0.0, 0.0, 0.0
    return f_ratio(squares, pure_error, between, within), between, within


@inner()
def f_ratio(before: float, after: float, added: float, spare: float) -> float:
    """Of `added` parameters that lower the squares from `before` to `after`."""
    return max(before - after, 0.0) / added / (after / spare) if after else math.inf


def run_tests(lot: Lot, levels: Floats, pure_errors: Floats) -> Floats:
    """The numbers (tests, fits, 4) of a lot whose `Totals` have these fields."""
    return _run_tests(lot.facts, lot.first.data.rows.count, levels, pure_errors)


@inner()
def _fill_f_test(test: Floats, statistic: float, between: float, within: float) -> None:
    test[_STATISTIC], test[_BETWEEN], test[_WITHIN] = statistic, between, within
    if between:
        test[P_VALUE] = special.fdtrc(between, within, statistic)


@kernel(FACTS, INT, read(1, layout="A"), read(1, layout="A"), brief=True)
def _run_tests(facts: Records, rows: int, levels: Floats, pure_errors: Floats) -> Floats:
    check_shapes(len(levels) == len(pure_errors) == len(facts))
    tests = np.zeros((_AGAINST_CONSTANT + 1, len(facts), P_VALUE + 1))
    for k in range(len(facts)):
        fit, own = facts[k], tests[:, k]
        for test in range(len(own)):
            own[test, P_VALUE] = math.nan
        if not fit.spare > NO_FREEDOM:
            continue
        if fit.has_known_noise:
            chi_square = fit.squares * fit.unit * fit.unit
            own[CHI_SQUARE, _STATISTIC], own[CHI_SQUARE, _BETWEEN] = chi_square, fit.spare
            own[CHI_SQUARE, P_VALUE] = special.chdtrc(fit.spare, chi_square)
            continue
        found = _lack_of_fit(rows, fit.squares, fit.spare, levels[k], pure_errors[k], 0.0)
        _fill_f_test(own[LACK_OF_FIT], *found)
        added = rows - 1 - fit.spare
        if added > 0 and not fit.y_is_constant:
            f = f_ratio(fit.variation, fit.squares, added, fit.spare)
            _fill_f_test(own[_AGAINST_CONSTANT], f, added, fit.spare)
    return tests


def written_tests(lot: Lot, tests: Floats) -> list[Tests]:
    """Each fit's, from what `run_tests` gave. The F tests are for plain least squares."""
    spec = lot.first.spec
    has_f_tests = isinstance(spec.loss, SquaredError) and not spec.is_penalised
    # A member cannot become a constant by itself, while it shares parameters.
    has_constant = has_f_tests and not spec.shared and can_be_constant(lot.first)
    tables: list[Any] = [{} for _ in lot.estimates]
    numbers = as_tuples(tests)
    # Each test needs what the one before it does.
    for name in _NAMES[: 1 + has_f_tests + has_constant]:
        for table in tables:
            statistic, between, within, p_value = next(numbers)
            if between:
                table[name] = {
                    "statistic": statistic,
                    "degrees_of_freedom": (between, within) if within else (between,),
                    "p_value": p_value,
                }
    return tables
