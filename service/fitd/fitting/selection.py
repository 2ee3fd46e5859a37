"""Choosing λ and the degree by cross-validation."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitd.arrays import EPSILON, Floats
from fitd.budget import Limits
from fitd.errors import FitError, OutOfTimeError
from fitd.fitting import norms
from fitd.fitting.curves import fit as curves
from fitd.fitting.linear import fit as linear
from fitd.fitting.linear import scores
from fitd.fitting.linear.scores import Scorer, fold_of
from fitd.fitting.observations import Observations
from fitd.fitting.precision import lengths
from fitd.fitting.restraints import objective_root, penalty_sizes, restrain
from fitd.fitting.results import Selection, Trial
from fitd.fitting.spec import FitSpec, Loss, MethodChoice, Penalty, Polynomial
from fitd.fitting.task import Outcome, Task
from fitd.solvers.rows import Block
from fitd.solvers.solution import Control

_DEFAULT_MAX_DEGREE = 10
#: Up to this many rows, a curve or a bounded fit is refitted without each row in turn. With more,
#: one row changes little, and the leverages of the linearised fit serve.
_REFIT_EACH_ROW = 60
#: Two steps of the finest grid are a factor of 1.47, so its best is well within 1.5 of the minimum.
_STEPS_PER_DECADE = 12

Refit = Callable[[Task], Outcome]


class _Scored(NamedTuple):
    """The candidates for one model. Scores are sums of the loss, in scaled units."""

    task: Task
    sizes: Floats | None
    strengths: list[float | None]
    scores: list[float]
    criterion: str


def choose_for_polynomial(
    spec: FitSpec, model: Polynomial, data: Observations, limits: Limits, control: Control
) -> tuple[Task, Outcome, Selection]:
    penalty = spec.penalty
    standardize = bool(
        penalty and (spec.chooses if penalty.standardize is None else penalty.standardize)
    )
    top = model.max_degree or min(_DEFAULT_MAX_DEGREE, limits.max_degree)
    tried: dict[int, _Scored] = {}
    refusals: list[FitError] = []
    for degree in range(1, top + 1) if model.degree is None else [model.degree]:
        try:
            task = linear.polynomial_task(spec, degree, model.intercept, data, limits, control)
            if tried and len(task.model.names) >= data.rows.count + (
                10 if spec.is_penalised else 0
            ):
                break
            sizes = linear.penalised_sizes(task, standardize) if penalty else None
            tried[degree] = _score_polynomial(task, sizes)
            # With several columns the terms multiply fast, so stop two degrees past the best.
            if len(data.names) > 1 and _best(tried, True)[0] <= degree - 2:
                break
        except OutOfTimeError:
            raise
        except FitError as error:
            # A low degree may lack a parameter that is named, and a high one may be too large.
            refusals.append(error)
    if not tried:
        raise refusals[0]
    degree, strength, selection = _best(tried, model.degree is None)
    if spec.chooses:
        selection["standardize"] = standardize
    task = linear.restrained(_with_strength(tried[degree].task, strength), tried[degree].sizes)
    return task, linear.fit_polynomial(task), selection


def choose_for_curve(task: Task) -> tuple[Task, Outcome, Selection]:
    """Each fold's fit starts from the unpenalised one, so all stay at the same minimum."""
    plain = _quietly(_with_strength(task, 0.0))
    plain, start = curves.fit_curve(
        plain._replace(restraints=restrain(plain.spec, plain.data, plain.model))
    )

    def refit(part: Task) -> Outcome:
        control = Control(part.control.deadline, 200, 1e-7)
        found = curves.descend_from(part, part.data.rows, start.solution.params, control)
        if part.spec.loss.name != "l2":
            return curves.under_loss(
                part._replace(control=control._replace(max_iterations=30)),
                curves.outcome_at(part, found),
            )
        # Only leverages need more than the params.
        by_leverage = part.data.rows.count > _REFIT_EACH_ROW
        return curves.outcome_at(part, found) if by_leverage else start._replace(solution=found)

    based = task._replace(model=plain.model)
    sizes = penalty_sizes(task.spec, task.model)
    _, strength, selection = _best({0: _score_by_refitting(based, sizes, start, refit)}, False)
    selection["standardize"] = False
    task = _with_strength(task, strength)
    return *curves.fit_curve(
        task._replace(restraints=restrain(task.spec, task.data, task.model))
    ), selection


def _with_strength(task: Task, strength: float | None) -> Task:
    if strength is None or task.spec.penalty is None:
        return task
    penalty = task.spec.penalty._replace(strength=strength)
    return task._replace(spec=task.spec._replace(penalty=penalty))


def _quietly(task: Task) -> Task:
    """The caller's method and its limits are for the final fit alone."""
    spec = task.spec._replace(method=MethodChoice())
    return task._replace(spec=spec, control=Control(task.control.deadline))


def _best(tried: dict[int, _Scored], by_degree: bool) -> tuple[int, float | None, Selection]:
    """The lowest score. Ties, to rounding, go to the lower degree and then the larger λ."""
    first = next(iter(tried.values()))
    data, spec = first.task.data, first.task.spec
    rows = [
        (d, s, score)
        for d, one in tried.items()
        for s, score in zip(one.strengths, one.scores, strict=True)
    ]
    lowest = min((score for _, _, score in rows if score < math.inf), default=math.inf)
    floor = (16 * EPSILON) ** (2 if spec.loss.name == "l2" else 1) * data.survey.weight
    degree, strength, _ = next(
        (row for row in rows if row[2] <= lowest * (1 + 1e-10) + floor), rows[0]
    )
    unit = objective_root(_scoring(spec), data)
    candidates: list[Trial] = []
    for own_degree, own_strength, score in rows:
        candidates.append({"score": score / data.rows.count * unit * unit})
        if by_degree:
            candidates[-1]["degree"] = own_degree
        if own_strength is not None:
            candidates[-1]["lambda"] = own_strength
    selection: Selection = {"criterion": first.criterion, "candidates": candidates}
    if by_degree:
        selection["degree"] = degree
    if strength is not None:
        if not 0 < strength < math.inf:
            raise FitError("λ would overflow in these units. Rescale x or y.", "/penalty/lambda")
        selection["lambda"] = strength
    return degree, strength, selection


def _score_polynomial(task: Task, sizes: Floats | None) -> _Scored:
    spec, model = task.spec, linear.model_of(task)
    penalty = spec.penalty or Penalty(0.0, 0.0)
    simple = spec.loss.name == "l2" and not any(
        r.is_bounded or r.is_fixed for r in spec.parameters.values()
    )
    if simple and not spec.chooses and not (spec.is_penalised and penalty.l1_ratio):
        quiet = linear.restrained(_quietly(task), sizes)
        outcome = linear.fit_polynomial(quiet)
        return _Scored(task, sizes, [None], [scores.leave_one_out(quiet, outcome)], "leave_one_out")
    if not simple or not spec.chooses or sizes is None:
        start = None
        if spec.chooses:
            plain = spec._replace(loss=Loss(), penalty=None, parameters={}, method=MethodChoice())
            start = linear.fit_polynomial(_quietly(task)._replace(spec=plain))
        return _score_by_refitting(task, sizes, start, linear.fit_polynomial)
    if not penalty.l1_ratio:
        scorer, low, high = scores.ridge_scorer(task, model, sizes)
        return _Scored(task, sizes, *_search_ridge(scorer, low, high), "leave_one_out")
    folds = _folds(task, penalty.folds)
    scorer, largest = scores.path_scorer(task, model, sizes, penalty.l1_ratio, folds, penalty.seed)
    return _Scored(task, sizes, *_search_path(scorer, largest), "k_fold")


def _folds(task: Task, wanted: int) -> int:
    if task.data.rows.count < 2:
        raise FitError(
            "One row is too few for cross-validation. Give a number in place of auto.", "/y"
        )
    return min(wanted, task.data.rows.count)


def _descending(high: float, decades: float, per_decade: float) -> Floats:
    return high * 10 ** (-np.arange(round(decades * per_decade) + 1) / per_decade)


def _search_ridge(
    scorer: Scorer, low: float, high: float, per_decade: float = 3
) -> tuple[list[float | None], list[float]]:
    """A coarse grid over all λ that change the fit, and far beyond; then a fine one at the best."""
    decades = min(np.nan_to_num(np.log10(high / low), posinf=0.0), 60) + 2
    coarse = np.concatenate(
        [
            _descending(1e7 * high, 5, 1),
            _descending(10 * high, decades, per_decade),
            _descending(10 * high / 10 ** (decades + 1), 12, 0.5),
        ]
    )
    found = scorer(coarse)
    best = int(np.argmin(np.nan_to_num(found, nan=np.inf)))
    above, below = coarse[max(best - 1, 0)], coarse[min(best + 1, len(coarse) - 1)]
    fine = _descending(
        above,
        np.nan_to_num(np.log10(above / below)),
        _STEPS_PER_DECADE / (1 if per_decade > 1 else 2),
    )[1:-1]
    fine = fine[np.abs(np.log(fine / coarse[best])) > 0.01]
    strengths, found = np.append(coarse, fine), np.append(found, scorer(fine))
    order = np.argsort(-strengths, kind="stable")
    return strengths[order].tolist(), found[order].tolist()


def _search_path(scorer: Scorer, largest: float) -> tuple[list[float | None], list[float]]:
    """Down from the λ that zeroes everything, and on for as long as the best is near the end."""
    grid, found = _descending(largest, 15, _STEPS_PER_DECADE), list[float]()
    while len(found) < len(grid):
        found += scorer(grid[len(found) : len(found) + (37 if not found else 12)]).tolist()
        if not min(found[-6:]) < min(found[:-6]) * (1 - 1e-6):
            break
    return grid[: len(found)].tolist(), found


def _scoring(spec: FitSpec) -> FitSpec:
    """Robust fits are scored by absolute error, which needs no scale."""
    robust = spec.loss.name != "l2" and not spec.loss.is_piecewise
    return spec._replace(loss=Loss("l1")) if robust else spec


def _in_fold(block: Block, folds: int, seed: int, fold: int, inside: bool) -> Block:
    chosen = (fold_of(block.start, len(block.y), folds, seed) == fold) == inside
    return block._replace(weights=block.weights * chosen)


def _score_by_refitting(
    task: Task, sizes: Floats | None, start: Outcome | None, refit: Refit
) -> _Scored:
    """For any model, loss and restraints. To choose λ, it needs the unpenalised fit `start`."""
    spec, rows = task.spec, task.data.rows
    penalty = spec.penalty or Penalty(0.0, 0.0)
    one_out = spec.loss.name == "l2" and not (spec.is_penalised and penalty.l1_ratio)
    folds = _folds(task, rows.count if one_out else penalty.folds)
    share = 1.0 if one_out or spec.loss.name == "linf" else (folds - 1) / folds
    scoring = task._replace(spec=_scoring(spec))

    def score(strengths: list[float]) -> Floats:
        tasks = [_quietly(_with_strength(task, strength * share)) for strength in strengths]
        tasks = [t._replace(restraints=restrain(t.spec, t.data, t.model, sizes)) for t in tasks]
        if one_out and rows.count > _REFIT_EACH_ROW:
            return np.array([scores.leave_one_out(part, refit(part)) for part in tasks])
        totals = np.zeros(len(strengths))
        for fold in range(folds):
            rest, own = (
                task.data._replace(rows=rows.derive(_in_fold, folds, penalty.seed, fold, inside))
                for inside in (False, True)
            )
            for index, part in enumerate(tasks):
                task.control.deadline.check()
                params = refit(part._replace(data=rest)).solution.params
                totals[index] += norms.loss_at(scoring._replace(data=own), params)
        return totals

    criterion = "leave_one_out" if one_out else "k_fold"
    if start is None or sizes is None:
        return _Scored(task, sizes, [None], score([penalty.strength or 0.0]).tolist(), criterion)
    # λ matters from where it rivals the stiffest coefficient down to the softest.
    penalised, unit = sizes > 0, objective_root(spec, task.data)
    stiffness = lengths(
        np.linalg.solve(task.model.transform.T, start.precision.factor[:, :-1].T)[
            :, int(task.model.has_intercept) :
        ]
    )
    softness = lengths(task.model.transform @ start.precision.root)
    noise = math.sqrt(start.sums[2] / task.data.survey.weight) if spec.loss.is_piecewise else 1.0
    reach = np.array(
        [(stiffness / sizes)[penalised].max(initial=0.0), 1 / (softness * sizes).max()]
    )
    high, low = (unit * reach) ** 2 / (noise or 1.0)
    if penalty.l1_ratio:
        high, low = np.array([high / reach[0], 1e-4 * low / reach[1]]) * math.sqrt(start.sums[3])
    if not 0 < low <= high < math.inf:
        high = low = high if 0 < high < math.inf else 1.0
    return _Scored(
        task, sizes, *_search_ridge(lambda grid: score(grid.tolist()), low, high, 0.5), criterion
    )
