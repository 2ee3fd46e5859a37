"""Cross-validation by fitting again, for any model, loss and constraints."""

import math
from collections.abc import Callable

import numpy as np

from fitd.data.rows import Block
from fitd.fitting.constraints import constrain, objective_root
from fitd.fitting.diagnostics import leverages
from fitd.fitting.objective import by_absolute_error, loss_at, loss_of
from fitd.fitting.precision import lengths
from fitd.fitting.selection.folds import Folds, leaves_one_out
from fitd.fitting.selection.grids import Scorer
from fitd.fitting.spec import FitSpec, MethodChoice
from fitd.fitting.task import Model, Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.solvers.solution import Control, Solution

#: Up to this many rows, a curve or a bounded fit is refitted without each row in turn. With more,
#: one row changes little, and the leverages of the linearised fit serve.
_REFIT_EACH_ROW = 60


def trial(task: Task, strength: float, sizes: Floats) -> Task:
    """The task with this λ. The caller's method and its limits are for the final fit alone."""
    spec = with_strength(task.spec, strength)._replace(method=MethodChoice())
    control = Control(task.control.deadline)
    if spec.loss.is_robust or not (task.model.is_linear or spec.loss.name == "l2"):
        control = Control(control.deadline, 30, 1e-3)
    return Task(spec, task.data, task.model, constrain(spec, task.data, task.model, sizes), control)


def with_strength(spec: FitSpec, strength: float) -> FitSpec:
    if spec.penalty is None:
        return spec
    return spec._replace(penalty=spec.penalty._replace(strength=strength))


def by_leverage(task: Task) -> bool:
    """Whether one fit shows the errors that each row would have if it were left out."""
    spec = task.spec
    exact = task.model.is_linear and not any(rule.is_bounded for rule in spec.parameters.values())
    near = exact or spec.loss.is_robust or task.data.rows.count > _REFIT_EACH_ROW
    return near and leaves_one_out(spec)


def _left_out(block: Block, model: Model, params: Floats, root: Floats) -> Block:
    """A left-out row's error is r / (1 − leverage), exactly so for least squares and ridge."""
    rest = 1 - leverages(block, model, params, root)
    return block._replace(y=model.residuals(block, params) / np.where(rest > 1e-12, rest, math.nan))


def leverage_scorer(task: Task, sizes: Floats, refit: Callable[[Task], Outcome]) -> Scorer:
    def score(strength: float) -> float:
        task.control.deadline.check()
        found = refit(trial(task, strength, sizes))
        params, root = found.solution.params, found.precision.root
        errors = task.data.rows.derive(_left_out, task.model, params, root)
        return loss_of(by_absolute_error(task), errors)

    return lambda strengths: np.array([score(strength) for strength in strengths.tolist()])


def fold_scorer(task: Task, sizes: Floats, refit: Callable[[Task], Solution]) -> Scorer:
    folds, data, judge = Folds.of(task), task.data, by_absolute_error(task)

    def score(strengths: Floats) -> Floats:
        trials = [trial(task, strength * folds.share, sizes) for strength in strengths.tolist()]
        totals = np.zeros(len(trials))
        for fold in range(folds.number):
            rest = data._replace(rows=data.rows.derive(folds.masked, fold, False), whole=None)
            own = judge.data._replace(rows=data.rows.derive(folds.masked, fold, True))
            for index, part in enumerate(trials):
                task.control.deadline.check()
                params = refit(part._replace(data=rest)).params
                totals[index] += loss_at(judge._replace(data=own), params)
        return totals

    return score


def strength_range(task: Task, sizes: Floats, plain: Outcome) -> tuple[float, float]:
    """λ matters from where it rivals the softest coefficient of the unpenalised least-squares fit
    up to where it rivals the stiffest."""
    spec, transform, factor = task.spec, task.model.transform, plain.precision.factor
    centred = np.linalg.solve(transform.T, factor[int(task.model.has_intercept) :, :-1].T)
    stiffest = (lengths(centred) / sizes)[sizes > 0].max(initial=0.0)
    reach = np.array([1 / (lengths(transform @ plain.precision.root) * sizes).max(), stiffest])
    strengths = reach * objective_root(spec, task.data) ** 2
    ratio = spec.penalty.l1_ratio if spec.penalty else 0.0
    strengths *= math.sqrt(plain.sums.variation) / ratio if ratio else reach
    if spec.loss.is_piecewise:
        strengths /= math.sqrt(plain.sums.variation / task.data.survey.weight) or 1.0
    low, high = strengths.tolist()
    high = high if 1e-250 < high < 1e250 else 1.0
    return max(1e-30 * high, low if low < high else high) / 100, high
