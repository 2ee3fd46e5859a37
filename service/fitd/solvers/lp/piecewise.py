"""The problem that the 1-norm, quantiles and the ∞-norm all reduce to."""

from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block
from fitd.runtime.arrays import TINY, Flags, Floats
from fitd.runtime.jit import check_shapes, kernel, read

#: Beside the parameters, a residual this small is a tie. It is far above their rounding error, and
#: far below any digit that matters.
TIE = 1e-11
#: A residual of more than this many typical ones is wild. Only its sign bears on the minimum, and
#: its size would round away the others', so solvers draw it in to here.
WILD = 1e4
#: This many rows' sums stay in the nearest cache until every column has been read.
_CHUNK = 1_024


@kernel(read(2), read(1), read(1), reorder=True)
def residuals_and_reaches(columns: Floats, target: Floats, params: Floats) -> tuple[Floats, Floats]:
    """A row's reach is its length: how far a step of length 1 can move its residual."""
    check_shapes(columns.shape == (len(params), len(target)))
    residuals, reaches = target.copy(), np.zeros(len(target))
    for first in range(0, len(target), _CHUNK):
        residual, reach = residuals[first : first + _CHUNK], reaches[first:]
        for k in range(len(params)):
            column, value = columns[k, first:], params[k]
            for i in range(len(residual)):
                residual[i] -= value * column[i]
                reach[i] += column[i] * column[i]
        for i in range(len(residual)):
            reach[i] = np.sqrt(reach[i]) + TINY
    return residuals, reaches


def by_column(block: Block) -> Block:
    """A block that holds a linear problem, with x as the design and y as the target. Its passes
    are fastest when it is stored by column."""
    return Block(np.asfortranarray(block.x), block.y, block.weights, block.start)


def distances(block: Block, params: Floats) -> Floats:
    """Each residual of such a block, over its row's reach."""
    residuals, reaches = residuals_and_reaches(by_column(block).x.T, block.y, params)
    return np.divide(residuals, reaches, residuals)


def after_step(block: Block, step: Floats) -> Block:
    """Such a block, with its residuals after this step as the target."""
    return Block(block.x, block.y - block.x @ step, block.weights, block.start)


def rows_where(block: Block, chosen: Flags) -> Block:
    """Some rows of such a block, stored by column."""
    rows = np.flatnonzero(chosen)
    return Block(block.x.T.take(rows, axis=1).T, block.y[rows], block.weights[rows])


def weighted_columns(block: Block) -> Floats:
    """√w · [design; target] of such a block."""
    columns, root = np.empty((block.x.shape[1] + 1, len(block.y))), np.sqrt(block.weights)
    np.multiply(block.x.T, root, columns[:-1])
    np.multiply(block.y, root, columns[-1])
    return columns


class Piecewise(NamedTuple):
    """Minimise Σ max(above · r, −below · r) + linear · params + ‖ridge @ params − ridge_target‖²,
    where r = target − params @ columns.

    A constraint is a row with no cost on one side, and on the other a cost that outweighs its
    multiplier. Shapes: columns (params, rows); target, above, below (rows); ridge (any, params).
    """

    columns: Floats
    target: Floats
    above: Floats
    below: Floats
    linear: Floats
    ridge: Floats
    ridge_target: Floats

    @classmethod
    def empty(cls, size: int) -> "Piecewise":
        """The problem in so many parameters whose objective is zero."""
        rows, ridge = np.zeros(0), np.zeros((0, size))
        return cls(ridge.T, rows, rows, rows, np.zeros(size), ridge, rows)

    def objective(self, params: Floats) -> float:
        residual = self.target - params @ self.columns
        shrunk = self.ridge @ params - self.ridge_target
        rows = np.maximum(self.above * residual, -self.below * residual).sum()
        return float(rows + self.linear @ params + shrunk @ shrunk)

    def with_rows(
        self, columns: Floats, target: Floats, above: Floats, below: Floats
    ) -> "Piecewise":
        return Piecewise(
            np.concatenate([columns, self.columns], axis=1),
            np.concatenate([target, self.target]),
            np.concatenate([above, self.above]),
            np.concatenate([below, self.below]),
            self.linear,
            self.ridge,
            self.ridge_target,
        )
