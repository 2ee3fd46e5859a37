"""What a profile needs of an objective, and the way to give it for any sum of squares."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fitd.estimation.lot import Lot
from fitd.formula.quantity import Quantity
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.solvers.linalg.factors import merge_factors
from fitd.solvers.nonlinear.marquardt import solve_by_passes
from fitd.solvers.solution import Control

#: A refit that has not converged by then is running off to infinity, and gains little more.
_REFIT_ITERATIONS = 100
#: A step can only multiply a mean that is near zero, so a curve is slow to leave the domain's edge.
#: It leaves a margin of the first width at once. The second brings it near enough to finish.
_SOFT_MARGINS = (1e-3, 1e-6)

#: Gives the square factor of [Jacobian | residual] at some variables.
Linearise = Callable[[Floats], Floats]


class Holds(NamedTuple):
    """Refits to make, each of one fit with one quantity held.

    A parameter is held exactly. A derived quantity g is drawn to its target by a further residual,
    stiffness · (target − g). However far short it stops, the refit is then the exact minimum for
    the value that it has reached.
    """

    fits: Ints
    #: Indexes among the parameters and then the derived quantities.
    quantities: Ints
    targets: Floats
    stiffness: Floats
    #: (refits, candidates, parameters). A refit sets out from its best candidate. The last is the
    #: safest.
    starts: Floats

    def take(self, chosen: Ints) -> "Holds":
        return Holds._make(array[chosen] for array in self)


class Surface(ABC):
    """The objectives of some fits of one model, around their minima.

    Parameters are in the caller's units. Objectives are in the units of `Covariance.noise`².
    """

    @abstractmethod
    def refit(
        self, holds: Holds, derived: Sequence[Quantity], tolerance: float
    ) -> tuple[Floats, Floats]:
        """Each refit's parameters, and how far its objective lies above the fit's own, with any
        further residual counted in. That is infinite where the refit failed."""

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        """About √rise, after each of these steps from the minima and a refit across it.

        Shapes: steps (fits, steps, parameters); lengths (fits, steps), which are what √rise would
        be if the objective were its parabola. NaN says that only refits can tell.
        """
        return np.full(lengths.shape, math.nan)


#: Makes the objectives of a lot's fits.
SurfaceOf = Callable[[Lot], Surface]


class Edge(NamedTuple):
    """Of the domain of a loss, such as the zero below which no mean of counts may lie."""

    #: Whether the curve touches it at some variables.
    is_touched: Callable[[Floats], bool]
    #: The loss with an edge that gives way within this margin.
    softened: Callable[[float], Linearise]


class Squares(NamedTuple):
    """One fit's objective as a sum of squares in some variables v. The parameters that they stand
    for are origin + v · 2**exponents, and any others have been minimised out."""

    linearise: Linearise
    minimum: float
    parameters: Ints
    origin: Floats
    exponents: Ints
    #: Of the variables: [lower, upper].
    bounds: Floats
    edge: Edge | None = None
    #: Further variables that follow those and stand for no parameter, as they are at the minimum.
    hidden: Floats = np.empty(0)

    def variables(self, values: Floats) -> Floats:
        shown = np.ldexp(values[self.parameters] - self.origin, -self.exponents)
        return np.concatenate([shown, self.hidden])

    def values(self, variables: Floats, others: Floats) -> Floats:
        values, shown = others.copy(), variables[: len(self.parameters)]
        values[self.parameters] = self.origin + np.ldexp(shown, self.exponents)
        return values


class SerialSurface(Surface):
    """Makes its refits one at a time, by Levenberg–Marquardt on each fit's `Squares`."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._known: dict[int, Squares] = {}

    @abstractmethod
    def squares(self, fit: int, derived: Sequence[Quantity]) -> Squares: ...

    def refit(
        self, holds: Holds, derived: Sequence[Quantity], tolerance: float
    ) -> tuple[Floats, Floats]:
        control = refit_control(self._deadline, tolerance)
        values, rises = np.empty_like(holds.starts[:, 0]), np.empty(len(holds.fits))
        for k, fit in enumerate(holds.fits.tolist()):
            self._deadline.check()
            if fit not in self._known:
                self._known[fit] = self.squares(fit, derived)
            values[k], rises[k] = _refit(self._known[fit], holds, k, derived, control)
        return values, rises


def refit_control(deadline: Deadline, tolerance: float) -> Control:
    return Control(deadline, _REFIT_ITERATIONS, tolerance)


def _refit(
    squares: Squares, holds: Holds, k: int, derived: Sequence[Quantity], control: Control
) -> tuple[Floats, float]:
    """One that ends at the edge of the domain may only have stuck there. So it is made again, by
    way of losses whose edge is soft, and then less so."""
    (lower, upper), safest = squares.bounds.copy(), holds.starts[k, -1]
    quantity, target, size = holds.quantities[k], holds.targets[k], len(safest)
    if quantity < size:
        held = np.flatnonzero(squares.parameters == quantity)
        lower[held] = upper[held] = squares.variables(np.full(size, target))[held]

    def drawn(linearise: Linearise, variables: Floats) -> Floats:
        """With the row that draws a derived quantity to its target."""
        factor = linearise(variables)
        if quantity < size:
            return factor
        formula, values = derived[quantity - size], squares.values(variables, safest)[None]
        slopes = np.ldexp(formula.gradient_at(values)[0, squares.parameters], squares.exponents)
        row = np.concatenate([slopes, np.zeros(len(squares.hidden)), target - formula.at(values)])
        return merge_factors(factor, holds.stiffness[k] * row[None])

    def cost(linearise: Linearise, variables: Floats) -> float:
        residuals = drawn(linearise, variables)[:, -1]
        return float(np.nan_to_num(residuals @ residuals, nan=math.inf, posinf=math.inf))

    def through(losses: Sequence[Linearise]) -> tuple[float, Floats]:
        """The last one's least cost and its place, where each begins as the one before it ends."""
        starts = [np.clip(squares.variables(own), lower, upper) for own in holds.starts[k]]
        found = min(starts, key=partial(cost, losses[0]))
        for loss in losses:
            found = solve_by_passes(partial(drawn, loss), found, lower, upper, control).params
        return cost(losses[-1], found), found

    least, found = through([squares.linearise])
    if squares.edge and squares.edge.is_touched(found):
        other_cost, other = through([*map(squares.edge.softened, _SOFT_MARGINS), squares.linearise])
        if other_cost < least:
            least, found = other_cost, other
    values = squares.values(found, safest)
    if quantity < size:
        values[quantity] = target
    return values, least - squares.minimum
