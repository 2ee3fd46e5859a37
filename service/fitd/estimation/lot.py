"""Estimates that are alike, with their numbers along a first axis: what a summary works on."""

from collections.abc import Hashable, Sequence

import numpy as np
from numba import from_dtype

from fitd.data.excerpt import excerpt_of
from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.estimation.curves.stacks import stack_of
from fitd.models.curves.model import CurveModel
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats, Records
from fitd.runtime.jit import read
from fitd.solvers.nonlinear.jacobian import Stack

#: What kernels know of each fit's `Observations`.
_OF_DATA = np.dtype(
    [
        ("unit", np.float64),
        ("y_scale", np.float64),
        ("y_mean", np.float64),
        # The extent of the first column.
        ("low", np.float64),
        ("high", np.float64),
        # Σ w of the scaled weights, and Σ log w of the caller's.
        ("weight", np.float64),
        ("log_weights", np.float64),
        ("y_is_constant", np.bool_),
        ("has_known_noise", np.bool_),
        ("has_dropped_rows", np.bool_),
        # Whether the rows hold the last weights of a noise model.
        ("is_reweighted", np.bool_),
    ]
)
#: And of the rest of its `Estimate`.
_OF_ESTIMATE = np.dtype(
    [
        # Σ w r², and its degrees of freedom.
        ("squares", np.float64),
        ("spare", np.float64),
        # Σ w (y − ȳ)².
        ("variation", np.float64),
        # As its `Information` has them.
        ("effective_parameters", np.float64),
        ("condition", np.float64),
        # How many parameters are so.
        ("unidentified", np.int64),
        ("active", np.int64),
        ("stop", np.int64),
    ]
)
_FACTS = np.dtype(_OF_DATA.descr + _OF_ESTIMATE.descr, align=True)
FACTS = read(1, from_dtype(_FACTS))


class Lot:
    """Estimates of one model, which share their loss and what is asked of them. A single fit is a
    lot of one. Those that are summarised together also have one number of rows.

    Its arrays are gathered from the estimates once, unless it is given those that they came from.
    """

    def __init__(
        self,
        estimates: Sequence[Estimate],
        values: Floats,
        facts: Records,
        unit_errors: Floats | None = None,
        unit_roots: Floats | None = None,
        curves: tuple[Stack, Floats] | None = None,
    ) -> None:
        self.estimates = estimates
        #: It stands for them all in what they share.
        self.first = estimates[0].problem
        #: The caller's parameters: (fits, parameters).
        self.values = values
        #: One record of `FACTS` for each fit.
        self.facts = facts
        self._unit_errors, self._unit_roots, self._curves = unit_errors, unit_roots, curves

    @classmethod
    def of(cls, estimates: Sequence[Estimate]) -> "Lot":
        """With arrays that are gathered from these."""
        values = np.array([estimate.values for estimate in estimates])
        return cls(
            estimates, values, np.fromiter(map(_facts_of, estimates), _FACTS, len(estimates))
        )

    def take(self, fits: Sequence[int]) -> "Lot":
        """Of some of them, by their ascending indexes."""
        if len(fits) == len(self.estimates):
            return self
        return Lot([self.estimates[fit] for fit in fits], self.values[fits], self.facts[fits])

    @property
    def unit_errors(self) -> Floats:
        """Of their `Information`: (fits, parameters)."""
        if self._unit_errors is None:
            self._unit_errors = np.array([own.information.unit_errors for own in self.estimates])
        return self._unit_errors

    @property
    def unit_roots(self) -> Floats:
        """Of their `Information`: (fits, params, directions)."""
        if self._unit_roots is None:
            self._unit_roots = stacked_roots([own.information.unit_root for own in self.estimates])
        return self._unit_roots

    @property
    def curves(self) -> tuple[Stack, Floats]:
        """For curves whose rows are in memory, or few: those rows, and the fits' params."""
        if self._curves is None:
            problems = [estimate.problem for estimate in self.estimates]
            params = np.array([estimate.solution.params for estimate in self.estimates])
            self._curves = stack_of(problems, list(map(all_rows, self.estimates))), params
        return self._curves


def lot_key(estimate: Estimate) -> Hashable:
    """It is the same for estimates that can be summarised together."""
    problem, model = estimate.problem, estimate.problem.model
    return model.formula if isinstance(model, CurveModel) else model.names, problem.data.rows.count


def facts_of_data(problems: Sequence[Problem]) -> Records:
    """For estimates that are made from arrays: `FACTS` in which all but the data's are zero."""
    facts = np.zeros(len(problems), _FACTS)
    of_data = [_facts_of_data(problem.data) for problem in problems]
    facts[list(_OF_DATA.names or ())] = np.array(of_data, _OF_DATA)
    return facts


def _facts_of_data(data: Observations) -> tuple[float, ...]:
    survey, weights = data.survey, data.weights
    return (
        data.unit,
        data.y_scale,
        survey.y_mean,
        survey.low[0],
        survey.high[0],
        survey.weight,
        weights.log_sum,
        data.y_is_constant,
        weights.are_absolute,
        data.dropped > 0,
        data.original is not None,
    )


def _facts_of(estimate: Estimate) -> tuple[float, ...]:
    sums, information = estimate.sums, estimate.information
    return _facts_of_data(estimate.problem.data) + (  # noqa: RUF005 (unpacking makes a list first)
        sums.weighted_squares,
        estimate.degrees_of_freedom,
        sums.variation,
        information.effective_parameters,
        information.condition,
        len(information.unidentified),
        len(estimate.active),
        estimate.solution.stop,
    )


def all_rows(estimate: Estimate) -> Block:
    """Of a fit whose rows are in memory, or so few that a source's excerpt has them all."""
    data = estimate.problem.data
    return data.whole or excerpt_of(data.rows, data.survey).sample


def stacked_roots(roots: Sequence[Floats]) -> Floats:
    """With columns of zeros for those that have fewer than others."""
    try:
        return np.array(roots, order="C")
    except ValueError:
        stacked = np.zeros((len(roots), len(roots[0]), max(root.shape[1] for root in roots)))
        for room, root in zip(stacked, roots, strict=True):
            room[:, : root.shape[1]] = root
        return stacked
