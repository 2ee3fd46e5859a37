"""Which rows are left out together, and how well a fit without them predicts them."""

import itertools
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block, scramble
from fitd.objectives.loss import Norm
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.definition import Problem
from fitd.problem.spec import FitSpec, Penalty
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.errors import FitError
from fitd.runtime.memo import memoised
from fitd.solvers.linalg.factors import Columns


def leaves_one_out(spec: FitSpec) -> bool:
    """Whether the fit moves smoothly with each row, so that leaving one out is a fair test."""
    return not (isinstance(spec.loss, PiecewiseLinear) or spec.l1_ratio)


@memoised
def fold_of(start: int, count: int, folds: int, seed: int) -> Ints:
    """The fold of each of these rows. Each run of `folds` rows is dealt out from a random place,
    so folds are even in size and spread, and do not depend on how the rows are split."""
    rows = np.arange(start, start + count)
    return (rows + scramble(rows // folds, seed)) % folds


class Folds(NamedTuple):
    """A split of the rows for cross-validation."""

    number: int
    seed: int
    #: A fold's fit has fewer rows, so the same balance needs only this share of λ.
    share: float

    @classmethod
    def of(cls, problem: Problem) -> "Folds":
        spec, rows = problem.spec, problem.data.rows.count
        penalty = spec.penalty or Penalty(0, 0)
        if rows < 2:
            raise FitError(
                "One row is too few for cross-validation. Give a number, not auto.", "/y"
            )
        if leaves_one_out(spec):
            return cls(rows, penalty.seed, 1.0)
        number = min(penalty.folds, rows)
        return cls(number, penalty.seed, 1 - 1 / number if spec.loss.yardstick.is_sum else 1.0)

    def split(self, block: Block) -> list[Block]:
        """The block's rows in each fold."""
        fold = fold_of(block.start, len(block.y), self.number, self.seed)
        order = fold.astype(np.int8).argsort(kind="stable")
        ends = np.bincount(fold, None, self.number).cumsum().tolist()
        x, y, weights = (values.take(order, axis=0) for values in block[:3])
        return [Block(x[a:b], y[a:b], weights[a:b]) for a, b in itertools.pairwise([0, *ends])]

    def masked(self, block: Block, fold: int, inside: bool) -> Block:
        """With weight only on the rows inside this fold, or only on those outside."""
        chosen = (fold_of(block.start, len(block.y), self.number, self.seed) == fold) == inside
        return block._replace(weights=block.weights * chosen)

    def scores(self, problem: Problem, columns: Columns, changes: Floats) -> Floats:
        """The loss on left-out rows. `changes`, (folds, candidates, params), are from the point
        where `columns` linearises the model."""
        loss = problem.spec.loss.yardstick
        rows = loss.weigh(problem.data, problem.data.rows)
        return rows.reduce(_losses, loss.merge, self, columns, changes, loss).sum(axis=0)


def _losses(block: Block, folds: Folds, columns: Columns, changes: Floats, loss: Norm) -> Floats:
    found = np.empty(changes.shape[:2])
    for k, part in enumerate(folds.split(block)):
        plain = columns(part._replace(weights=np.ones(len(part.y))))
        found[k] = loss.of_block(part._replace(y=plain[-1] - changes[k] @ plain[:-1]))
    return found
