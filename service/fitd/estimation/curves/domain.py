"""The refusal of a curve that is not finite on the data, and the value that is to blame."""

import numpy as np

from fitd.data.observations import row_error
from fitd.data.rows import STACK_ROWS, Block
from fitd.estimation.curves.landscape import Proposals
from fitd.estimation.curves.stacks import stack_of
from fitd.models.curves.model import CurveModel, as_curve
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.errors import FitError

#: Enough candidates to have tried every mix of a few parameters' signs, at several sizes.
_CANDIDATES = 200
#: They are all tried on at most so many failing rows, which keeps the refusal of large data quick.
_MOST_SUSPECTS = 20_000


def domain_error(problem: Problem, params: Floats, from_starts: bool) -> FitError:
    """It names a row that no values can mend, if there is one.

    In a*log(b*x), every row fails for a negative b, but only x = 0 fails for all. Otherwise it
    names a row that fails at the caller's starts, or at the values for which the fewest do.
    """
    problem.control.deadline.check()  # A search that was cut short proves nothing.
    model, whole = as_curve(problem.model), problem.data.whole
    bad, column, is_hopeless = None, 0, not from_starts
    if whole is not None:
        params = np.nan_to_num(params, nan=1.0)
        sample = problem.data.rows.sample(STACK_ROWS)
        candidates = np.vstack([params, _candidates(problem, sample)])
        best = min(candidates, key=lambda own: len(_failing(model, sample.x, own)))
        hopeless = _failing(model, whole.x, best)[:_MOST_SUSPECTS]
        for candidate in candidates:
            hopeless = hopeless[_failing(model, whole.x[hopeless], candidate)]
        is_hopeless = len(hopeless) > 0
        if is_hopeless or not from_starts:
            params = best
        failing = _failing(model, whole.x, params)
        bad = np.zeros(len(whole.y), bool)
        bad[hopeless if is_hopeless else failing] = True
        sound_rows = np.delete(whole.x, failing, axis=0)
        column = _column_at_fault(model, whole.x[bad.argmax()], sound_rows, params)
    tried = "at the start values" if from_starts else "at the best values that were tried"
    if is_hopeless:
        tried = "for any parameters that were tried"
    fault = f"makes the curve overflow or leave its domain {tried}"
    remedy = "Check the formula's domain, remove the row, or give other starts."
    return row_error(problem.data, bad, fault, remedy, column=column)


def _candidates(problem: Problem, sample: Block) -> Floats:
    model = as_curve(problem.model)
    stack = stack_of([problem], [sample])
    proposals = Proposals(model.formula, model.named, stack, is_constrained=True)
    return proposals.draw(np.zeros(1, int), _CANDIDATES, turn=1)[0]


def _failing(model: CurveModel, x: Floats, params: Floats) -> Ints:
    return np.flatnonzero(~np.isfinite(model.at(x, params)))


def _column_at_fault(model: CurveModel, row: Floats, sound_rows: Floats, params: Floats) -> int:
    """The first column in which a sound row's value would mend this row."""
    if not len(sound_rows):
        return 0
    mended = np.where(np.eye(len(row), dtype=bool), sound_rows[0], row)
    return int(np.isfinite(model.at(mended, params)).argmax())
