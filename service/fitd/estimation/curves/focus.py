"""A second search, where a fit to many rows has missed a feature that its sample did not show.

It runs on the means of neighbouring rows. These lose none of the rows' evidence, as a sample does,
and lie closest where the curve needs them.
"""

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.curves.landscape import MANY_ROWS, solvable
from fitd.estimation.curves.multistart import Multistart
from fitd.estimation.curves.scan import (
    COUNT,
    PLACE,
    READING,
    WEIGHT,
    Bump,
    is_vague,
    strongest_bump,
)
from fitd.estimation.curves.search import FOLLOWED_STEPS, ROUGH_TOLERANCE
from fitd.estimation.curves.stacks import stack_of
from fitd.formula.components import components_of
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import zero_at
from fitd.models.curves.model import as_curve
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import TINY, Floats
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Solution

#: Noise reaches this scan statistic in about one data set of a hundred, which costs only a search.
_LEAST_SCORE = 5.0
#: A bump's flanks reach so many of its own lengths to either side.
_FLANKS = 2
#: A Gaussian's σ is about this share of the run in which it stands out most.
_WIDTH_SHARE = 0.35


def second_start(multistart: Multistart, found: Estimate) -> Solution | None:
    """If the fit has a part to spare and leaves a bump: the lowest minimum on the means, by the
    search or by moving a part onto that bump. `multistart` is the one that led to the fit."""
    bump = strongest_bump(found) if is_vague(found) else None
    if not (bump and bump.score > _LEAST_SCORE):
        return None
    stack = stack_of([found.problem], [_means(found, bump)])
    searched = multistart._replace(stack=stack, judge=None).locate().minima.params[0, 0]
    starts = np.array([[searched, *_moved_onto(bump, found, multistart.given)]])
    control = Control(multistart.control.deadline, FOLLOWED_STEPS, ROUGH_TOLERANCE)
    ends = minimise(stack, starts, solvable(multistart.formula, stack, False), control)
    return Solution(ends.params[0, ends.cost.argmin()])


def _moved_onto(bump: Bump, found: Estimate, given: Floats | None) -> list[Floats]:
    """The params with each offset in turn at the bump, unless the caller has placed it. The rest of
    its component gets the bump's width, by dimensional analysis."""
    model = as_curve(found.problem.model)
    structure, starts = structure_of(model.formula), []
    middle = model.shifted(np.full((1, 1, 1), (bump.low + bump.high) / 2))
    sizes = [_WIDTH_SHARE * (bump.high - bump.low), 1 / found.problem.data.y_scale, np.e]
    narrow = np.copysign(np.exp(structure.dimensions @ np.log(sizes)), found.params)
    for offset in structure.offsets:
        k, params = offset.parameter, found.params.copy()
        if k in structure.phases or not (given is None or np.isnan(given[k])):
            continue
        for component in components_of(model.formula):
            if k in component.shaping:
                params[component.shaping] = narrow[component.shaping]
        params[k] = zero_at(offset, middle, params[None, None]).item()
        starts.append(params)
    return starts


def _means(found: Estimate, bump: Bump) -> Block:
    """At most `MANY_ROWS`, so that the search does not average them again. A third of them follow
    the rows, a third the changes of the fitted curve, and a third the bump."""
    lowest, sums = found.problem.data.survey.low[0], bump.sums[bump.sums[:, WEIGHT] > 0]
    x = lowest + sums[:, PLACE] / sums[:, WEIGHT]
    curve = as_curve(found.problem.model).at(x[:, None], found.params)
    changes = np.nan_to_num(np.abs(np.diff(curve, prepend=curve[0])), posinf=0.0)
    reach = _FLANKS * (bump.high - bump.low)
    is_near = (x >= bump.low - reach) & (x <= bump.high + reach)
    needs = np.array([sums[:, COUNT], changes, is_near]).cumsum(axis=1)
    shares = (needs / (needs[:, -1:] + TINY)).mean(axis=0)
    firsts = np.unique((shares * (MANY_ROWS - 1)).astype(int), return_index=True)[1]
    weights, places, readings = np.add.reduceat(sums, firsts).T[[WEIGHT, PLACE, READING]]
    return Block(lowest + (places / weights)[:, None], readings / weights, weights)
