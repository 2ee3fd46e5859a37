"""Weights that even out unequal scatter. A pattern that outlasts them has another cause."""

import numpy as np
from scipy import special

from fitd.inference.checks.measures import Residuals
from fitd.inference.checks.projection import orthonormalise, project_out
from fitd.runtime import claims
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.jit import BOOL, check_shapes, kernel, read, write

#: The first weights come from residuals that the noisy rows have pulled, so they are found again.
_ROUNDS = 2
#: A residual that is nearly zero by chance counts as this share of the median, so that its
#: logarithm cannot decide the weights.
_SMALLEST_SIZE = 0.1
#: Of the columns: the ordinary rows, those weighted, their basis, and the result.
_COPIES = 4


def evened(residuals: Residuals, axis: int, outliers: Ints) -> Residuals:
    """One fit's residuals, weighted by a line through log |r| against the normal scores of the
    rows' ranks on an axis. That follows a power of a skewed x as well as of an even one.

    The `outliers` have no say in the weights.
    """
    claims.need(_COPIES * residuals.columns.nbytes, "evening")
    places = residuals.places(axis)
    ordered = np.sort(places)
    ranks = (ordered.searchsorted(places) + ordered.searchsorted(places, "right")) / 2
    scores = special.ndtri(ranks / len(places))
    ordinary = np.delete(np.arange(len(places)), outliers)
    scores -= scores[ordinary].mean()
    own_scores, columns, slope = scores[ordinary], residuals.columns[0].take(ordinary, 1), 0.0
    basis = np.empty_like(columns[:-1])
    for _ in range(_ROUNDS):
        weighted = columns * np.exp(-slope * own_scores)
        residuals.in_time(_refit, weighted[:-1], weighted[-1], basis)
        sizes = np.abs(weighted[-1])
        logs = np.log(sizes + _SMALLEST_SIZE * np.median(sizes) + TINY)
        slope += float(logs @ own_scores / (own_scores @ own_scores + TINY))
    roots = np.exp(-slope * scores)
    return residuals._replace(
        weights=residuals.weights * roots**2, columns=residuals.columns * roots
    )


@kernel(read(2), write(1), write(2), read(1, BOOL))
def _refit(terms: Floats, residuals: Floats, basis: Floats, halt: Flags) -> None:
    """Take from the residuals what least squares on the terms explains. `basis` is work space."""
    check_shapes(terms.shape == basis.shape and terms.shape[1] == len(residuals))
    project_out(residuals, basis, orthonormalise(terms, basis, halt))
