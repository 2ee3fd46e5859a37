"""Where the members measure x from, if their exponentials cannot reach back to x = 0."""

import dataclasses
import math

import numpy as np

from fitd.formula.structure import structure_of
from fitd.models.curves.model import as_curve
from fitd.problem.definition import Problem
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, quoted

#: An amplitude can grow or shrink by so many e-folds before its variance leaves the doubles.
_MOST_FOLDS = math.log(1e120)


def with_origins(problem: JointProblem, own_fits: Floats) -> JointProblem:
    """With x measured from each member's smallest. An amplitude or phase that is shared or compared
    means one thing only if all have the same origin, and peaks have theirs in the one formula.

    `own_fits` is the table of the members' own fits, with NaN where there is none.
    """
    formula = problem.variables.formula
    moves_with_origin = formula.linear.copy()
    moves_with_origin[structure_of(formula).phases] = True
    moves_with_origin[[name == "c" for name in formula.names]] = False  # The named curves' level.
    is_named = as_curve(problem.first.model).named is not None
    tied = [*np.flatnonzero(problem.variables.is_shared), *problem.compared]
    is_common = not is_named or moves_with_origin[tied].any()
    if is_common:
        _check_reach(problem, own_fits)
    members = []
    for member in problem.members:
        origin = (problem if is_common else member).data.survey.low[0]
        members.append(member._replace(model=as_curve(member.model).measured_from(origin)))
    variables = problem.variables._replace(formula=as_curve(members[0].model).formula)
    return problem._replace(members=members, variables=variables)


def keeping_origin(member: Problem) -> Problem:
    """With a curve that has no rates by which to choose another origin."""
    model = as_curve(member.model)
    if model.named is None or not model.named.rates:
        return member
    named = dataclasses.replace(model.named, rates=())
    return member._replace(model=model._replace(named=named))


def _check_reach(problem: JointProblem, own_fits: Floats) -> None:
    """Refuse a member whose amplitude, at the usual rate, cannot be taken back to one origin."""
    named = as_curve(problem.first.model).named
    if named is None:
        return
    rates = np.abs(own_fits[:, [named.names.index(rate) for rate in named.rates]]).max(axis=1)
    firsts = np.array([member.data.survey.low[0] for member in problem.members])
    if np.nanmedian(rates) * np.ptp(firsts) > _MOST_FOLDS:
        earliest = quoted(str(problem.ids[int(firsts.argmin())]))
        detail = (
            f"It begins so long after {earliest} that its amplitude would overflow there. An "
            "amplitude or phase that is shared, or named in derived, needs one origin of x. "
            "Subtract each data set's own start from its x."
        )
        raise problem.refusal(int(firsts.argmax()), FitError(detail, "/x", "too far from the rest"))
