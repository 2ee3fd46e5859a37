"""Estimates that are alike, with their numbers along a first axis: what a summary works on."""

import functools
from collections.abc import Hashable, Sequence

import numpy as np
from numba import from_dtype

from fitd.data.excerpt import excerpt_of
from fitd.data.rows import Block
from fitd.estimation.curves.stacks import stack_of
from fitd.models.curves.model import CurveModel
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import read
from fitd.solvers.nonlinear.jacobian import Stack

#: What kernels know of each fit of a lot.
_FACTS = np.dtype(
    [
        # Σ w r², and its degrees of freedom.
        ("squares", np.float64),
        ("spare", np.float64),
        # Σ w (y − ȳ)².
        ("variation", np.float64),
        # As its `Observations` have them.
        ("unit", np.float64),
        ("y_is_constant", np.bool_),
        ("has_known_noise", np.bool_),
    ],
    align=True,
)
FACTS = read(1, from_dtype(_FACTS))


class Lot:
    """Estimates of one model on one number of rows, which share their loss and what is asked of
    them. A single fit is a lot of one. Each array is gathered once, for all the steps that need it.
    """

    def __init__(self, estimates: Sequence[Estimate]) -> None:
        self.estimates = estimates
        #: It stands for them all in what they share.
        self.first = estimates[0].problem
        #: The caller's parameters: (fits, parameters).
        self.values = np.array([estimate.values for estimate in estimates])
        #: One record of `FACTS` for each fit.
        self.facts = np.fromiter(map(_facts_of, estimates), _FACTS, len(estimates))

    def take(self, fits: Sequence[int]) -> "Lot":
        return Lot([self.estimates[fit] for fit in fits])

    @functools.cached_property
    def unit_roots(self) -> Floats:
        """Of their `Information`: (fits, params, directions)."""
        return stacked_roots([estimate.information.unit_root for estimate in self.estimates])

    @functools.cached_property
    def curves(self) -> tuple[Stack, Floats]:
        """For curves whose rows are in memory, or few: those rows, and the fits' params."""
        problems = [estimate.problem for estimate in self.estimates]
        params = np.array([estimate.solution.params for estimate in self.estimates])
        return stack_of(problems, list(map(all_rows, self.estimates))), params


def lot_key(estimate: Estimate) -> Hashable:
    """It is the same for estimates that can be one `Lot`."""
    problem, model = estimate.problem, estimate.problem.model
    return model.formula if isinstance(model, CurveModel) else model.names, problem.data.rows.count


def _facts_of(estimate: Estimate) -> tuple[float, ...]:
    data, sums = estimate.problem.data, estimate.sums
    return (
        sums.weighted_squares,
        estimate.degrees_of_freedom,
        sums.variation,
        data.unit,
        data.y_is_constant,
        data.weights.are_absolute,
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
