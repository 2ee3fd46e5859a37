"""Which rows are left out together."""

import numpy as np

from fitd.arrays import Ints
from fitd.errors import FitError
from fitd.solvers.rows import scramble


def fold_of(start: int, count: int, folds: int, seed: int) -> Ints:
    """The fold of each of these rows. Each run of `folds` rows is dealt out from a random place,
    so folds are even in size and spread, and do not depend on how the rows are split."""
    rows = np.arange(start, start + count)
    return (rows + scramble(rows // folds, seed)) % folds


def count_folds(rows: int, wanted: int) -> int:
    if rows < 2:
        raise FitError("One row is too few for cross-validation. Give a number, not auto.", "/y")
    return min(wanted, rows)
