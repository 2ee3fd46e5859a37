"""Least squares for each family of models, as the methods for other losses build on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from fitd.data.rows import STACK_ROWS, Rows
from fitd.estimation.curves import local
from fitd.estimation.curves.least_squares import Finish, fit_formulas
from fitd.estimation.curves.robust_start import check_not_captured
from fitd.estimation.linear.inner import LinearSteps, SplineSteps, least_squares_start
from fitd.estimation.peaks.least_squares import fit_peaks
from fitd.models.peaks.model import PeakModel
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, Solver, in_view_of_deadline, one_by_one
from fitd.runtime.arrays import Floats
from fitd.runtime.attempts import attempt_each
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.solvers.solution import Control

#: A start is near enough once a step would move it by this share of the residuals.
_START_TOLERANCE = 1e-3


class Steps(Protocol):
    """Weighted least squares, for one problem under changing weights."""

    def residuals(self, params: Floats, scale: float) -> Rows:
        """Rows whose y are the residuals, which need to be exact only beside this scale."""

    def improve(self, residuals: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        """Params with a lower Σ w r², from such rows at `params` with other weights."""

    def towards(self, rows: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        """The same from rows that hold x and y, which may differ from the problem's."""


class Family(Record, frozen=True):
    """What differs between linear models, splines and curves."""

    #: Finds the starts, by least squares.
    least_squares: Solver
    steps: Callable[[Problem], Steps]
    #: Given a start and where another loss led from it: the params to report, or a refusal.
    accept: Callable[[Estimate, Floats], Floats]


def fit_curves(
    problems: Sequence[Problem], finish: Finish | None = None
) -> list[Estimate | FitError]:
    """Nonlinear least squares. A sum of peaks has a search of its own."""
    if isinstance(problems[0].model, PeakModel):
        return one_by_one(partial(fit_peaks, finish))(problems)
    return fit_formulas(problems, finish)


def _accept_curve(start: Estimate, params: Floats) -> Floats:
    check_not_captured(start, params)
    return local.canonical(start.problem, params)


_LINEAR = Family(one_by_one(least_squares_start), LinearSteps, lambda _, params: params)
_SPLINES = _LINEAR._replace(steps=SplineSteps)
_CURVES = Family(fit_curves, local.CurveSteps, _accept_curve)


def family_of(problem: Problem) -> Family:
    """By the kind of its model."""
    if problem.spec.model.is_smoother:
        return _SPLINES
    return _LINEAR if problem.model.is_linear else _CURVES


def _as_start(problem: Problem) -> Problem:
    """Each further digit of a large curve costs a pass, and the next loss would discard it."""
    if problem.model.is_linear or problem.data.rows.count <= STACK_ROWS:
        return problem.without_limits()
    return problem._replace(control=Control(problem.control.deadline, None, _START_TOLERANCE))


class FromLeastSquares(ABC):
    """A `Solver` for another loss, which goes on from each problem's least-squares fit."""

    def __call__(self, problems: Sequence[Problem]) -> list[Estimate | FitError]:
        control = problems[0].control
        starts = family_of(problems[0]).least_squares(list(map(_as_start, problems)))

        def refit(start: Estimate) -> Estimate:
            limited = start.problem._replace(control=control)
            return in_view_of_deadline(self.refit(start._replace(problem=limited)))

        return attempt_each(refit, starts, control.deadline)

    @abstractmethod
    def refit(self, start: Estimate) -> Estimate:
        """Minimise the loss of the start's problem."""
