"""Which rows are left out together, and how well a fit without them predicts them."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block, scramble
from fitd.fitting.objective import block_loss, by_absolute_error, costed, merge_for
from fitd.fitting.spec import FitSpec, Loss, Penalty
from fitd.fitting.task import Task
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.errors import FitError
from fitd.solvers.linalg.factors import Columns


def leaves_one_out(spec: FitSpec) -> bool:
    return not (
        spec.loss.is_piecewise or (spec.is_penalised and spec.penalty and spec.penalty.l1_ratio)
    )


@functools.lru_cache(4)
def fold_of(start: int, count: int, folds: int, seed: int) -> Ints:
    """The fold of each of these rows. Each run of `folds` rows is dealt out from a random place,
    so folds are even in size and spread, and do not depend on how the rows are split."""
    rows = np.arange(start, start + count)
    return (rows + scramble(rows // folds, seed)) % folds


class Folds(NamedTuple):
    number: int
    seed: int
    #: A fold's fit has fewer rows, so the same balance needs only this share of λ.
    share: float

    @classmethod
    def of(cls, task: Task) -> "Folds":
        spec, rows, penalty = task.spec, task.data.rows.count, task.spec.penalty or Penalty(0, 0)
        if rows < 2:
            raise FitError(
                "One row is too few for cross-validation. Give a number, not auto.", "/y"
            )
        if leaves_one_out(spec):
            return cls(rows, penalty.seed, 1.0)
        number = min(penalty.folds, rows)
        return cls(number, penalty.seed, 1.0 if spec.loss.name == "linf" else 1 - 1 / number)

    def split(self, block: Block) -> list[Block]:
        fold = fold_of(block.start, len(block.y), self.number, self.seed)
        order, ends = (
            fold.astype(np.int8).argsort(kind="stable"),
            np.bincount(fold, None, self.number).cumsum(),
        )
        x, y, weights = (values.take(order, axis=0) for values in block[:3])
        return [
            Block(x[a:b], y[a:b], weights[a:b]) for a, b in itertools.pairwise([0, *ends.tolist()])
        ]

    def masked(self, block: Block, fold: int, inside: bool) -> Block:
        """With weight only on the rows inside this fold, or only on those outside."""
        chosen = (fold_of(block.start, len(block.y), self.number, self.seed) == fold) == inside
        return block._replace(weights=block.weights * chosen)

    def scores(self, task: Task, columns: Columns, changes: Floats) -> Floats:
        """The loss on left-out rows. `changes`, (folds, candidates, params), are from the point
        where `columns` linearises the model."""
        judge = by_absolute_error(task)
        rows, loss = costed(judge, task.data.rows), judge.spec.loss
        return rows.reduce(_losses, merge_for(loss), self, columns, changes, loss).sum(axis=0)


def _losses(block: Block, folds: Folds, columns: Columns, changes: Floats, loss: Loss) -> Floats:
    found = np.empty(changes.shape[:2])
    for k, (x, y, weights, _) in enumerate(folds.split(block)):
        plain = columns(Block(x, y, np.ones(len(y))))
        found[k] = block_loss(Block(x, plain[-1] - changes[k] @ plain[:-1], weights), loss)
    return found
