"""From candidates' scores to the choice, and to the record of it."""

import math
from typing import NamedTuple

import numpy as np

from fitd.problem.choice import Selection, Trial
from fitd.problem.definition import Problem
from fitd.runtime.arrays import EPSILON
from fitd.selection import grids
from fitd.selection.folds import leaves_one_out

#: Residuals that differ by less than this are tied.
_ROUNDING = 16 * EPSILON


class Candidate(NamedTuple):
    """A λ, with its loss on the rows that were left out."""

    strength: float
    score: float
    #: Only where the degree is chosen.
    degree: int | None = None


def candidates_from(scores: grids.Scores, degree: int | None = None) -> list[Candidate]:
    """From the largest λ down."""
    return [Candidate(at, scores[at], degree) for at in sorted(scores, reverse=True)]


def best_candidate(problem: Problem, candidates: list[Candidate]) -> Candidate:
    """The lowest score. Ties, to rounding, go to the earlier: a lower degree, or a larger λ."""
    lowest = min((each.score for each in candidates if each.score < math.inf), default=math.inf)
    floor = _ROUNDING**problem.spec.loss.yardstick.power * problem.data.survey.weight
    tied = (each for each in candidates if each.score <= lowest * (1 + grids.TIE) + floor)
    return next(tied, candidates[0])


def selection_of(
    problem: Problem, candidates: list[Candidate], best: Candidate, standardize: bool
) -> Selection:
    """`problem` still has its λ to choose, if it had."""
    spec, data = problem.spec, problem.data
    root_unit = spec.loss.yardstick.root_unit(data)
    trials: list[Trial] = []
    for each in candidates:
        trial: Trial = {"score": each.score / data.rows.count * root_unit * root_unit}
        if each.degree is not None:
            trial["degree"] = each.degree
        if spec.chooses_strength:
            trial["lambda"] = each.strength
        trials.append(trial)
    criterion = "leave_one_out" if leaves_one_out(spec) else "k_fold"
    selection: Selection = {"criterion": criterion, "candidates": trials}
    if best.degree is not None:
        selection["degree"] = best.degree
    if spec.chooses_strength:
        strengths = [each.strength for each in candidates]
        grids.check_strengths(np.min(strengths), np.max(strengths))
        selection["lambda"], selection["standardize"] = best.strength, standardize
    return selection
