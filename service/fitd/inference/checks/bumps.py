"""Whether a fit to many rows leaves a bump that is too narrow for an excerpt to show."""

import math

import numpy as np

from fitd.estimation.curves.scan import COUNT, RESIDUAL, SQUARE, Bump, is_vague, strongest_bump
from fitd.inference.checks.findings import MissedBump
from fitd.objectives.m_estimators import NORMAL_MEDIAN
from fitd.problem.estimate import Estimate

#: A bump matters if its mean residual is this many standard deviations of all the rows.
_LEAST_HEIGHT = 1.0
#: Normal noise reaches this score in under one data set of a million. The margin is for skewed
#: counts, and for the error in the scales that `_stands_out` takes from a few rows.
_LEAST_SCORE = 7.0
#: A bump is compared with up to so many runs of its own length on each side.
_NEIGHBOURS = 16


def missed_bump(estimate: Estimate, is_suspect: bool) -> MissedBump | None:
    """It takes a pass, so it is sought only in a fit that `is_suspect` or has a vague part."""
    if not (is_suspect or is_vague(estimate)):
        return None
    bump = strongest_bump(estimate, _LEAST_HEIGHT)
    if not (bump and bump.score > _LEAST_SCORE and _stands_out(bump)):
        return None
    return MissedBump(bump.low, bump.high, bump.height)


def _stands_out(bump: Bump) -> bool:
    """Where the noise is larger or drifts, runs stray further than all the rows' variance says. So
    the score must hold against the run's own scatter too, and against that of the runs nearby."""
    sums, first, width = bump.sums, bump.run.start, bump.run.stop - bump.run.start
    count, total, squares = sums[bump.run].sum(axis=0)[[COUNT, RESIDUAL, SQUARE]]
    own_variance = max(squares - total * total / count, 0.0) / (count - 1)
    edges = np.unique((first + width * np.arange(-_NEIGHBOURS, _NEIGHBOURS + 2)).clip(0, len(sums)))
    runs = np.add.reduceat(sums[: edges[-1]], edges[:-1])
    runs = runs[(runs[:, COUNT] > 0) & (edges[:-1] != first)]
    strays = np.abs(runs[:, RESIDUAL]) / np.sqrt(runs[:, COUNT])
    nearby = float(np.median(strays)) / NORMAL_MEDIAN if len(runs) else 0.0
    return bool(abs(total) / math.sqrt(count) > _LEAST_SCORE * max(math.sqrt(own_variance), nearby))
