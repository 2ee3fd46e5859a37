"""Estimates that are alike, with their numbers along a first axis: what a summary works on."""

from collections.abc import Hashable, Sequence

import numpy as np

from fitd.data.excerpt import excerpt_of
from fitd.data.rows import Block
from fitd.estimation.curves.stacks import stack_of
from fitd.estimation.facts import facts_of
from fitd.models.curves.model import CurveModel
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats, Records
from fitd.solvers.nonlinear.jacobian import Stack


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
        return cls(estimates, values, facts_of(estimates))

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
