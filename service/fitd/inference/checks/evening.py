"""Weights that even out unequal scatter. A pattern that outlasts them has another cause."""

import numpy as np
from scipy import special

from fitd.inference.checks.measures import Residuals
from fitd.runtime import claims
from fitd.runtime.arrays import TINY, Ints

#: The first weights come from residuals that the noisy rows have pulled, so they are found again.
_ROUNDS = 2
#: A residual that is nearly zero by chance counts as this share of the median, so that its
#: logarithm cannot decide the weights.
_SMALLEST_SIZE = 0.1
#: Of the columns: the ordinary rows, those weighted, the copies that QR makes, and the last basis.
_COPIES = 6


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
    own_scores, columns, slope = scores[ordinary], residuals.columns[0][:, ordinary], 0.0
    for _ in range(_ROUNDS):
        weighted = columns * np.exp(-slope * own_scores)
        basis = np.linalg.qr(weighted[:-1].T)[0]
        sizes = np.abs(weighted[-1] - basis @ (weighted[-1] @ basis))
        logs = np.log(sizes + _SMALLEST_SIZE * np.median(sizes) + TINY)
        slope += float(logs @ own_scores / (own_scores @ own_scores + TINY))
    roots = np.exp(-slope * scores)
    return residuals._replace(
        weights=residuals.weights * roots**2, columns=residuals.columns * roots
    )
