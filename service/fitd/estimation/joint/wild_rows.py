"""Gross outliers under a robust loss: a joint fit starts without them, and may not follow them."""

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.curves.robust_start import check_move
from fitd.objectives.m_estimators import NORMAL_MEDIAN
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import TINY, Floats
from fitd.runtime.errors import FitError

#: A robust start leaves out rows that lie this many robust deviations from their member's own fit.
_WILD = 10.0


def without_wild_rows(problem: JointProblem, apart: Floats) -> Block:
    """The members' own fits have resisted such rows, which would drag least squares far away."""
    whole = problem.whole
    sizes = np.abs(whole.y - problem.at(whole.x, apart)) * np.sqrt(whole.weights)
    known = sizes[np.isfinite(sizes)]
    spent = problem.first.free_parameters * np.isfinite(apart[:, 0]).sum()
    if len(known) <= spent:
        return whole
    scale = np.median(np.sort(known)[spent:]) / NORMAL_MEDIAN
    return whole._replace(weights=np.where(sizes > _WILD * scale, TINY, whole.weights))


def check_members_not_captured(
    problem: JointProblem, tamed: Block, start: Floats, table: Floats
) -> None:
    """Refuse a member that has gone from the start to a spike on a row that `tamed` leaves out."""
    for member in np.unique(problem.owners[tamed.weights < problem.whole.weights]).tolist():
        try:
            check_move(problem.members[member], start[member], table[member])
        except FitError as error:
            raise problem.refusal(member, error) from None
