"""Putting a step, as in where(x < k, a, b), between the right two rows.

The cost changes only when the step passes a row, so the solver cannot move it. The search tries
every gap of a small data set. Of a large one it sees only a sample, and this finds the gap among
all the rows.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.estimation.curves.passes import Passes
from fitd.formula.structure import Subformula, structure_of
from fitd.models.curves.candidates import zero_at
from fitd.models.curves.model import CurveModel, as_curve
from fitd.runtime.arrays import Floats
from fitd.solvers.solution import Control, Solution

#: A step that a sample has placed lies within this share of the data's range: some tens of the
#: sample's gaps.
_FIRST_REACH = 0.06
#: Each pass tries the step at the edges of so many bins, and the next looks within this share of
#: its reach. Noise makes the cost ragged, so that is many bins and not one.
_BINS, _ZOOM = 2048, 1 / 32
#: A bound on the passes, after which a bin is 1e-12 of the data's range.
_MOST_ZOOMS = 6


def place_steps(passes: Passes, solution: Solution, control: Control) -> Solution:
    """The solution with each step in its best gap nearby, and in the middle of that gap."""
    for step in structure_of(as_curve(passes.problem.model).formula).steps:
        if control.deadline.expired():
            break
        if passes.rows.count > STACK_ROWS:
            moved = passes.minimise(
                _in_best_gap(passes, step, solution.params), control.after(solution)
            )
            if passes.cost(moved.params) < passes.cost(solution.params):
                solution = solution.then(moved)
        centred = _centred(passes, step, solution.params)
        if passes.cost(centred) <= passes.cost(solution.params):
            solution = solution._replace(params=centred)
    return solution


def _crossings(block: Block, model: CurveModel, step: Subformula, params: Floats) -> Floats:
    """For each row, the value of the step's parameter at which it passes that row."""
    every = np.broadcast_to(params, (1, len(block.y), len(params)))
    return zero_at(step, model.shifted(block.x)[None], every)[0]


def _with(params: Floats, step: Subformula, value: float) -> Floats:
    moved = params.copy()
    moved[step.parameter] = value
    return moved


def _in_best_gap(passes: Passes, step: Subformula, params: Floats) -> Floats:
    model = as_curve(passes.problem.model)
    lower, upper = passes.problem.bounds()[:, step.parameter]
    reach = _FIRST_REACH * np.ptp(_crossings(passes.rows.sample(STACK_ROWS), model, step, params))
    for _ in range(_MOST_ZOOMS):
        place = params[step.parameter]
        low, high = max(lower, place - reach), min(upper, place + reach)
        if not low < high or passes.problem.control.deadline.expired():
            break
        rises, counts = passes.rows.reduce(
            _binned_rises, operator.add, model, step, params, low, high
        )
        best = np.append(0.0, rises.cumsum()).argmin()
        params = _with(params, step, low + (high - low) * best / _BINS)
        if counts.max() <= 1:
            break
        reach *= _ZOOM
    return params


def _binned_rises(
    block: Block, model: CurveModel, step: Subformula, params: Floats, low: float, high: float
) -> Floats:
    """For each bin from `low` to `high`: the rise in cost as the step passes its rows, and their
    number."""
    shares = (_crossings(block, model, step, params) - low) / (high - low)
    inside = np.flatnonzero((shares > 0) & (shares < 1))
    block, bins = block.take(inside), (shares[inside] * _BINS).astype(int)
    before, after = (model.residuals(block, _with(params, step, end)) for end in (low, high))
    rises = block.weights * (after**2 - before**2)
    return np.array([np.bincount(bins, rises, _BINS), np.bincount(bins, None, _BINS)])


def _centred(passes: Passes, step: Subformula, params: Floats) -> Floats:
    model = as_curve(passes.problem.model)
    nearer: Callable[[Floats, Floats], Floats] = np.minimum
    gaps = passes.rows.reduce(_gaps_beside, nearer, model, step, params)
    lower, upper = passes.problem.bounds()[:, step.parameter]
    place = params[step.parameter]
    middle = (max(lower, place - gaps[0]) + min(upper, place + gaps[1])) / 2
    return _with(params, step, middle) if math.isfinite(middle) else params


def _gaps_beside(block: Block, model: CurveModel, step: Subformula, params: Floats) -> Floats:
    """How far the step can go down, and up, before it passes a row."""
    ahead = _crossings(block, model, step, params) - params[step.parameter]
    return np.array(
        [np.min(-ahead[ahead <= 0], initial=math.inf), np.min(ahead[ahead > 0], initial=math.inf)]
    )
