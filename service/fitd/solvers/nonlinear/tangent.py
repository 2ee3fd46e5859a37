"""Members at the minima over their own parameters, and how those move with the held ones.

A `table` is (members, parameters).
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.runtime.arrays import EPSILON, Flags, Floats, Ints
from fitd.runtime.jit import INT, check_shapes, inner, kernel, read, short_loops, write
from fitd.solvers.nonlinear.elimination import DEPENDENT, Elimination
from fitd.solvers.nonlinear.marquardt import with_cost

#: The tangent has misled a member that ends above the predicted cost by this share of it.
_MISLED = 0.1
#: Residuals within this many roundings of the curve's terms are noise.
_ROUNDINGS = 16


class Settled(NamedTuple):
    """Each member at or near the minimum over its own parameters."""

    table: Floats
    costs: Floats
    stops: Ints
    iterations: Ints
    #: Of each member's [Jacobian | residual].
    factors: Floats

    def take(self, chosen: Ints) -> "Settled":
        return Settled._make(array.take(chosen, axis=0) for array in self)

    def lowered(self, chosen: Ints, other: "Settled") -> "Settled":
        """With the other's members in place of the chosen ones, unless they lie higher."""
        is_lower = ~(self.costs[chosen] < other.costs)
        result = Settled._make(array.copy() for array in self)
        for mine, theirs in zip(result, other, strict=True):
            mine[chosen[is_lower]] = theirs[is_lower]
        return result


class Tangent(NamedTuple):
    """How settled members' free parameters follow the held ones."""

    settled: Settled
    #: Which values of the table are held: (members, parameters).
    is_held: Flags
    elimination: Elimination

    @property
    def roughness(self) -> float:
        """The step that the members have yet to take, as a share of all the residuals."""
        gain, cost = self.elimination.gains().sum(), self.settled.costs.sum()
        return math.sqrt(gain / cost) if 0 < cost < math.inf else 0.0

    def predict(self, table: Floats) -> tuple[Floats, Floats]:
        """For the held values of this table: the table of the members' minima, and the most that
        each may cost there. That falls to its present cost as the change shrinks, so that a short
        enough step of the held values never loses."""
        changes = table - self.settled.table
        steps, costs = self.elimination.follow(changes)
        return table + steps, _ceilings(self.settled.factors, table, changes, steps, costs)

    def merged(self, shared: Ints, cost: float) -> Floats:
        """The factor of the shared columns and of a residual with this sum of squares, once the
        members' own columns are projected out."""
        merged = with_cost(self.elimination.merged(shared), cost)
        _drop_rounding(merged, self.settled.factors, shared)
        return merged


def costs_of(factors: Floats) -> Floats:
    """Each member's sum of squares."""
    residuals = factors[:, :, -1]
    return np.einsum("mr,mr->m", residuals, residuals)


def rounding_of(designs: Floats, table: Floats) -> float:
    """The length of the rounding errors in the weighted fit, from each member's Jacobian."""
    return EPSILON * float(np.linalg.norm(designs * table[:, None]))


@inner(inline=True)
def noise_in(cost: float, rounding: float) -> float:
    """What rounding errors of this length in the residuals may do to their sum of squares."""
    error = _ROUNDINGS * rounding
    return error * (error + math.sqrt(cost))


@inner(inline=True)
def _squared_effect(factors: Floats, steps: Floats, member: int) -> float:
    """‖Jacobian · step‖² for one member."""
    short_loops()
    square = 0.0
    for i in range(factors.shape[1]):
        effect = 0.0
        for k in range(steps.shape[1]):
            effect += factors[member, i, k] * steps[member, k]
        square += effect**2
    return square


@kernel(read(3), read(2), read(2), read(2), read(1), brief=True)
def _ceilings(
    factors: Floats, table: Floats, changes: Floats, steps: Floats, costs: Floats
) -> Floats:
    """The predicted costs, with a margin for the size of the move and one for rounding."""
    short_loops()
    members, size = table.shape
    check_shapes(len(factors) == len(costs) == members and factors.shape[2] == size + 1)
    check_shapes(changes.shape == steps.shape == table.shape)
    ceilings = np.empty(members)
    for m in range(members):
        cost = costs[m]
        moves = _squared_effect(factors, steps, m) + _squared_effect(factors, changes, m)
        rounding = EPSILON * math.sqrt(_squared_effect(factors, table, m) + cost)
        ceilings[m] = cost + min(moves, _MISLED * cost) + noise_in(cost, rounding)
    return ceilings


@kernel(write(2), read(3), read(1, INT), brief=True)
def _drop_rounding(merged: Floats, factors: Floats, shared: Ints) -> None:
    """Where the members' own parameters can stand in for a shared one, only rounding is left of its
    column. That becomes zero."""
    short_loops()
    members, rows, width = factors.shape
    check_shapes(merged.shape[1] > len(shared))
    for place, k in enumerate(shared):
        check_shapes(0 <= k < width)
        whole = left = 0.0
        for m in range(members):
            for i in range(rows):
                whole += factors[m, i, k] ** 2
        for i in range(len(merged)):
            left += merged[i, place] ** 2
        if not left > DEPENDENT**2 * whole:
            for i in range(len(merged)):
                merged[i, place] *= 0.0
