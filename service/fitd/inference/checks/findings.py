"""What the checks can find, each with its warning's code and its words."""

from typing import ClassVar

import numpy as np

from fitd.models.peaks.model import PeakModel
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Likelihood
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Ints
from fitd.runtime.errors import Remedy, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import option

#: A message names at most this many rows.
_MOST_NAMED = 10


class Finding(Record, frozen=True):
    code: ClassVar[str]

    def message(self, problem: Problem) -> str:
        """What was seen, with its figure, and what to do."""
        raise NotImplementedError

    def remedy(self, problem: Problem) -> Remedy | None:
        """The options that the message advises, if it advises any."""
        return None


class Outliers(Finding, frozen=True):
    code = "outliers"

    #: Among the rows that count, the furthest first.
    rows: Ints
    #: How far out the furthest is, in standard deviations of the other rows.
    size: float
    #: Whether there are others besides.
    are_some: bool = False

    def message(self, problem: Problem) -> str:
        is_one = len(self.rows) == 1
        lie, them, pull = ("lies", "it", "pulls") if is_one else ("lie up to", "them", "pull")
        remedy = f"Check {them}, and correct or remove {them}"
        if self.remedy(problem):
            remedy += f", or set {option('loss', 'bisquare')}"
        return (
            f"{self._names(problem)} {lie} {_figure(self.size)} standard deviations from the "
            f"other rows' curve, and {pull} the fit. {remedy}."
        )

    def remedy(self, problem: Problem) -> Remedy | None:
        # Noise that follows the curve, and the sandwiches, are for least squares alone.
        is_open = not problem.spec.errors.is_sandwich and problem.data.original is None
        return {"loss": "bisquare"} if is_open and problem.spec.intervals != "profile" else None

    def _names(self, problem: Problem) -> str:
        data = problem.data
        named = np.sort(self.rows[:_MOST_NAMED])
        rows = (named if data.kept is None else data.kept[named]).tolist()
        others = len(self.rows) - len(rows)
        more = " and others" if self.are_some else f" and {others} more" if others else ""
        if data.sent is not None and data.sent.place is not None:
            return _in_file([data.sent.place("y", row, 0) for row in rows]) + more
        if data.locate is not None:
            return _in_file(data.locate(rows)) + more
        return f"Row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}{more} (counting from 0)"


class NoEffect(Finding, frozen=True):
    code = "no_effect"

    chance: float

    def message(self, problem: Problem) -> str:
        return (
            f"Noise alone could give as good a curve (p = {self.chance:.2g}, allowing for the "
            "search), so its parameters may mean nothing. Report no effect, or measure more rows "
            "or a wider range."
        )


class ExcessOverSigma(Finding, frozen=True):
    code = "lack_of_fit"

    chi_square: float
    degrees_of_freedom: float
    has_shape: bool

    def message(self, problem: Problem) -> str:
        ratio = (self.chi_square / self.degrees_of_freedom) ** 0.5
        times = _figure(ratio, 2 if ratio > 1.15 else 4)
        noise = "sigma"
        remedy = "If sigma is only relative, send 1/sigma² as weights; otherwise change the model."
        if isinstance(problem.spec.loss, Likelihood):
            noise = "counting noise"
            rule = "1/fitted" if problem.spec.loss.highest_mean > 1 else "1/(fitted*(1-fitted))"
            shares = "" if problem.spec.loss.highest_mean > 1 else " on y/trials"
            remedy = (
                "Change the model, or, if the counts vary by more than chance, estimate their "
                f"noise: use l2{shares} with {option('weights', rule)}."
            )
        elif problem.data.original is not None:
            noise, remedy = "sigma with x_sigma", "Check them both, or change the model."
        if self.has_shape:
            remedy = f"They also follow a pattern that the model lacks. {_other_model(problem)}."
        return (
            f"The residuals are {times} times as large as {noise} allows (χ² = "
            f"{_figure(self.chi_square, 4)} on {self.degrees_of_freedom:.6g} degrees of freedom), "
            f"so the intervals are too narrow. {remedy}"
        )

    def remedy(self, problem: Problem) -> Remedy | None:
        loss = problem.spec.loss
        is_poisson = isinstance(loss, Likelihood) and loss.highest_mean > 1
        return {"loss": "l2", "weights": "1/fitted"} if is_poisson and not self.has_shape else None


class ExcessOverReplicates(Finding, frozen=True):
    code = "lack_of_fit"

    ratio: float
    p_value: float

    def message(self, problem: Problem) -> str:
        return (
            f"The curve misses the replicates' means by more than their scatter explains: the "
            f"residuals are {_figure(self.ratio)} times that scatter ({_chance(self.p_value)}). "
            f"{_other_model(problem)}, or, if the replicates at each x share an error, fit their "
            "means."
        )


class Bend(Finding, frozen=True):
    code = "correlated_residuals"

    share: float
    axis: int

    def message(self, problem: Problem) -> str:
        return (
            f"The residuals follow a smooth curve along {_axis(problem, self.axis)}, which holds "
            f"{self.share:.0%} of their squares, so the model lacks a shape. "
            f"{_other_model(problem)}."
        )


class MissedBump(Finding, frozen=True):
    code = "correlated_residuals"

    #: Its ends along x, and its mean residual in standard deviations of all the rows.
    low: float
    high: float
    height: float

    def message(self, problem: Problem) -> str:
        remedy = "If the model has a term for it, start that term there; if not, add one"
        if problem.model.is_linear or isinstance(problem.model, PeakModel):
            remedy = _other_model(problem)
        # Enough digits to tell the ends apart.
        digits = 3 + int(np.log10(1 + abs(self.low) / (self.high - self.low)))
        return (
            f"The rows with {_axis(problem, 0)} from {self.low:.{digits}g} to "
            f"{self.high:.{digits}g} lie {_figure(abs(self.height))} standard deviations "
            f"{'above' if self.height > 0 else 'below'} the curve on average, so it misses a "
            f"feature there. {remedy}."
        )


class Correlation(Finding, frozen=True):
    code = "correlated_residuals"

    correlation: float

    def message(self, problem: Problem) -> str:
        remedy = "Plot the residuals. If they show a shape, change the model"
        if self.remedy(problem):
            remedy += f"; if the noise drifts, set {option('standard_errors', 'ar1')}"
        else:
            remedy += "; if the noise drifts, fit the means of runs of rows"
        return (
            f"Neighbours along {_axis(problem, 0)} miss alike (correlation "
            f"{self.correlation:.2f}), so the fit is less certain than it seems. {remedy}."
        )

    def remedy(self, problem: Problem) -> Remedy | None:
        is_open = _takes_sandwich(problem) and problem.spec.shared is None
        return {"standard_errors": "ar1"} if is_open else None


class Spread(Finding, frozen=True):
    code = "unequal_variance"

    #: The scatter in the axis's last third, over that in its first.
    ratio: float
    axis: int

    def message(self, problem: Problem) -> str:
        noisy, quiet = ("highest", "lowest") if self.ratio > 1 else ("lowest", "highest")
        weights = problem.data.weights
        remedy = f"Correct the {weights.kind}" if weights.are_given else "Send weights or sigma"
        if self.remedy(problem):
            remedy += f", or set {option('standard_errors', 'hc3')}"
        times = _figure(max(self.ratio, 1 / self.ratio) if self.ratio else np.inf)
        return (
            f"The {'weighted ' * weights.are_given}scatter is {times} times as large in the "
            f"{noisy} third of {_axis(problem, self.axis)} as in the {quiet}, so the intervals may "
            f"be wrong. {remedy}."
        )

    def remedy(self, problem: Problem) -> Remedy | None:
        is_open = _takes_sandwich(problem) and not problem.spec.errors.is_sandwich
        return {"standard_errors": "hc3"} if is_open else None


def _takes_sandwich(problem: Problem) -> bool:
    """Whether it can have `hc3` or `ar1` errors."""
    return isinstance(problem.spec.loss, SquaredError) and not problem.spec.is_penalised


def _other_model(problem: Problem) -> str:
    if problem.spec.model.is_monotone:
        return 'Leave out "monotone", lower "smoothing", or choose another model'
    if problem.spec.model.is_smoother:
        return 'Lower "smoothing", fit a part of x with "range", or choose another model'
    if problem.spec.is_penalised:
        return "Weaken the penalty or choose another model"
    if isinstance(problem.model, PeakModel):
        return (
            'Try a higher "background", another "shape" or a higher "count", and check any bounds'
        )
    if problem.spec.is_constrained:
        return "Check the bounds and fixed values, or choose another model"
    if problem.model.is_linear and not problem.model.has_intercept:
        return "Allow an intercept, or choose another model"
    if problem.model.is_linear:
        return "Choose a curve, a spline or a polynomial of higher degree"
    return "Choose another curve"


def _axis(problem: Problem, axis: int) -> str:
    return "the fitted values" if axis < 0 else quoted(problem.data.names[axis])


def _in_file(places: list[str]) -> str:
    """Places such as 'Row 7, column "y"' or 'Row 7 of "a.parquet", column "y"', with the column
    and the file said once where they share them."""
    rows, _, columns = zip(*(place.partition(", column ") for place in places), strict=True)
    numbers, _, files = zip(*(row[len("Row ") :].partition(" of ") for row in rows), strict=True)
    if len(set(zip(files, columns, strict=True))) > 1:
        return "; ".join(places)
    within = f" in {files[0]}" if files[0] else ""
    return f"Row{'s' * (len(rows) > 1)} {', '.join(numbers)} of {columns[0]}{within}"


def _figure(value: float, digits: int = 2) -> str:
    """Rounded, but not to a power of ten unless it is huge."""
    return f"{value:,.0f}" if 10**digits <= value + 0.5 < 1e7 else f"{value:.{digits}g}"


def _chance(p_value: float) -> str:
    return f"p = {p_value:.1g}" if p_value else "p < 1e-300"
