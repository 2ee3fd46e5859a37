"""Projecting some of each member's columns out of its others, in a stack of small factors.

A factor is that of one member's [Jacobian | residual]. What is left of it is the member's least
squares in the other parameters, when the removed ones always take their best values.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.formula.program import CHUNK, new_chunks
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.jit import BOOL, INT, check_shapes, kernel, read, short_loops, write
from fitd.solvers.nonlinear.jacobian import absorb, every_column

#: A column depends on those before it if they leave this share of its length, which is rounding.
DEPENDENT = 1e-13


class Elimination(NamedTuple):
    """The members' factors, once some of their columns are projected out of the others."""

    #: (members, parameters): those columns, less any that depend on others of them.
    removed: Flags
    #: (members, parameters, parameters + 1). Row k is that of R if column k was removed, and
    #: otherwise that of the identity.
    pivot_rows: Floats
    #: (members, rows, parameters + 1): what is left of the columns, and of the residual.
    rest: Floats

    def merged(self, shared: Ints) -> Floats:
        """The factor of what is left of the shared columns and of the residual."""
        return _merge(self.rest, shared)

    def gains(self) -> Floats:
        """What a Gauss–Newton step of its removed parameters would take off each member's cost."""
        explained = self.pivot_rows[:, :, -1]
        return np.einsum("mk,mk->m", explained, explained)

    def follow(self, changes: Floats) -> tuple[Floats, Floats]:
        """When the other parameters change by these (members, parameters): the Gauss–Newton steps
        of the removed ones, and the costs that those predict."""
        return _follow(*self, changes)

    def directions(self) -> Floats:
        """(members, parameters, parameters). For a removed k, column k moves the fit by length 1,
        at right angles to the others. For any other, it moves parameter k by 1, and the removed
        ones follow so as to undo all that they can."""
        members, size = self.removed.shape
        directions = np.tile(np.eye(size), (members, 1, 1))
        _substitute(self.removed, self.pivot_rows, directions)
        return directions


def eliminate(factors: Floats, wanted: Flags) -> Elimination:
    """Project each member's `wanted` columns out of the rest, by modified Gram–Schmidt."""
    return Elimination(*_eliminate(factors, wanted))


@kernel(read(3), read(1, INT), brief=True)
def _merge(rest: Floats, shared: Ints) -> Floats:
    (members, each, width), size = rest.shape, len(shared)
    for k in shared:
        check_shapes(0 <= k < width)
    rows, factor = rest.reshape(members * each, width), np.zeros((size + 1, size + 1))
    columns, order = new_chunks(size + 1, len(rows)), every_column(size)
    for first in range(0, len(rows), CHUNK):
        count = min(CHUNK, len(rows) - first)
        for k in order:
            source = shared[k] if k < size else width - 1
            for i in range(count):
                columns[k, i] = rows[first + i, source]
        absorb(factor, columns, count, order)
    return factor


@kernel(read(3), read(2, BOOL), brief=True)
def _eliminate(factors: Floats, wanted: Flags) -> tuple[Flags, Floats, Floats]:
    short_loops()
    (members, size), rows = wanted.shape, factors.shape[1]
    check_shapes(factors.shape == (members, rows, size + 1))
    removed, pivot_rows = np.zeros((members, size), np.bool_), np.zeros((members, size, size + 1))
    rest, unit = factors.copy(), np.empty(rows)
    for m in range(members):
        for k in range(size):
            pivot_rows[m, k, k] = 1.0
            if not wanted[m, k]:
                continue
            whole = left = 0.0
            for i in range(rows):
                whole += factors[m, i, k] ** 2
                left += rest[m, i, k] ** 2
            if not left > max(DEPENDENT**2 * whole, TINY):  # The solver cannot move those either.
                continue
            removed[m, k], pivot_rows[m, k, k] = True, math.sqrt(left)
            by_length = 1 / pivot_rows[m, k, k]
            for i in range(rows):
                unit[i], rest[m, i, k] = rest[m, i, k] * by_length, 0.0
            for j in range(size + 1):
                if j < size and removed[m, j]:
                    continue
                overlap = 0.0
                for i in range(rows):
                    overlap += unit[i] * rest[m, i, j]
                pivot_rows[m, k, j] = overlap
                for i in range(rows):
                    rest[m, i, j] -= overlap * unit[i]
    return removed, pivot_rows, rest


@kernel(read(2, BOOL), read(3), write(3), brief=True)
def _substitute(removed: Flags, pivot_rows: Floats, columns: Floats) -> None:
    """Replace each member's B by the X with (pivot rows) X = B. Back-substitution, unlike LAPACK's
    pivoting, is blind to the parameters' units."""
    short_loops()
    members, size, count = columns.shape
    check_shapes(removed.shape == (members, size) and pivot_rows.shape == (members, size, size + 1))
    for m in range(members):
        for k in range(size - 1, -1, -1):
            for column in range(count if removed[m, k] else 0):
                left = columns[m, k, column]
                for j in range(size):
                    if j != k:
                        left -= pivot_rows[m, k, j] * columns[m, j, column]
                columns[m, k, column] = left / pivot_rows[m, k, k]


@kernel(read(2, BOOL), read(3), read(3), read(2), brief=True)
def _follow(
    removed: Flags, pivot_rows: Floats, rest: Floats, changes: Floats
) -> tuple[Floats, Floats]:
    short_loops()
    (members, size), rows = changes.shape, rest.shape[1]
    check_shapes(removed.shape == changes.shape and rest.shape == (members, rows, size + 1))
    moves, steps, costs = np.empty((members, size, 1)), np.empty((members, size)), np.zeros(members)
    for m in range(members):
        for k in range(size):
            moves[m, k, 0] = pivot_rows[m, k, size] if removed[m, k] else changes[m, k]
    _substitute(removed, pivot_rows, moves)
    for m in range(members):
        for k in range(size):
            steps[m, k] = moves[m, k, 0] if removed[m, k] else 0.0
        for i in range(rows):
            residual = rest[m, i, size]
            for k in range(size):
                residual -= rest[m, i, k] * changes[m, k]
            costs[m] += residual**2
    return steps, costs
