"""The objective of a linear model. It is its own parabola, so no refit needs the rows."""

import operator
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import Block
from fitd.formula.quantity import Quantity
from fitd.inference.profile.surface import SerialSurface, Squares
from fitd.models.model import Model, linearised
from fitd.problem.estimate import Estimate
from fitd.problem.frame import Frame
from fitd.runtime.arrays import TINY, Floats, finite, lengths
from fitd.solvers.linalg.factors import squared, triangle


class LinearSurface(SerialSurface):
    """Its profiles differ from Wald's only by bounds, and by the bend of a derived formula."""

    def __init__(self, estimates: Sequence[Estimate]) -> None:
        super().__init__(estimates[0].problem.control.deadline)
        self._estimates = estimates

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        return lengths

    def squares(self, fit: int, derived: Sequence[Quantity]) -> Squares:
        """In the changes of the scaled parameters. Without bounds, only those that are derived
        from are kept, since the raw coefficients of a polynomial may be ill-conditioned."""
        estimate = self._estimates[fit]
        problem, model = estimate.problem, estimate.problem.model
        wanted = np.full(len(model.names), problem.spec.has_bounds)
        wanted[[index for quantity in derived for index in quantity.used]] = True
        frame = Frame.build(model, problem.constraints, wanted)
        kept = frame.pinned >= 0
        design = estimate.information.design @ frame.directions
        # What the other coordinates cannot take up is all that the objective feels.
        rows = np.column_stack([design[:, kept], _residuals(estimate)])
        others = design[:, ~kept] / lengths(design[:, ~kept].T).clip(TINY)
        rows -= others @ np.linalg.lstsq(finite(others), finite(rows), rcond=None)[0]
        factor = squared(triangle(rows))

        def linearise(change: Floats) -> Floats:
            moved = factor.copy()
            moved[:, -1] -= factor[:, :-1] @ change
            return moved

        parameters = frame.pinned[kept]
        origin = np.array(estimate.values)[parameters]
        exponents = np.array(model.exponents)[parameters]
        bounds = problem.bounds()[:, parameters] - np.ldexp(origin, -exponents)
        minimum = float(factor[:, -1] @ factor[:, -1])
        return Squares(linearise, minimum, parameters, origin, exponents, bounds)


def _residuals(estimate: Estimate) -> Floats:
    """The residuals at the fit, in the rows of its factor. The objective has no slope there, unless
    a bound holds it back."""
    problem, design = estimate.problem, estimate.information.design
    if not (estimate.active and problem.spec.has_bounds):
        return np.zeros(len(design))
    pull = problem.data.rows.reduce(_pull, operator.add, problem.model, estimate.params)
    norms = lengths(design.T).clip(TINY)
    return np.linalg.lstsq(finite((design / norms).T), pull / norms, rcond=None)[0]


def _pull(block: Block, model: Model, params: Floats) -> Floats:
    """JᵀW r."""
    columns = linearised(block, model, params)
    return columns[:-1] @ columns[-1]
