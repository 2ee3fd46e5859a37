"""From candidates' scores to the choice, and the fit with it."""

import math
import operator
from typing import NamedTuple

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.fitting.constraints import constrain, objective_root, penalty_sizes
from fitd.fitting.curves import fit as curves
from fitd.fitting.linear import fit as linear
from fitd.fitting.linear.least_squares import polynomial_of
from fitd.fitting.objective import by_absolute_error
from fitd.fitting.results import Selection, Trial
from fitd.fitting.selection import grids, paths, refits
from fitd.fitting.selection.folds import leaves_one_out
from fitd.fitting.selection.ridge import ridge_scorer
from fitd.fitting.spec import FitSpec, Polynomial
from fitd.fitting.task import Outcome, Task
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, OutOfTimeError
from fitd.solvers.solution import Control, Solution

_DEFAULT_MAX_DEGREE = 10


class _Candidate(NamedTuple):
    degree: int
    strength: float
    score: float


def _variation(block: Block, mean: float, scale: float) -> float:
    return float(block.weights @ (block.y * scale - mean * scale) ** 2)


def _ratio_in_callers_units(ratio: float, data: Observations) -> float:
    """The l1_ratio that mixes the penalties on y as `ratio` does on y of unit variance.

    Σ|β| grows with y's units and Σβ² with their square, so no λ can make up for a change of units.
    As glmnet does, the ridge is divided by y's standard deviation s: ρ becomes ρ s / (ρ s + 1 − ρ).
    """
    variation = data.rows.reduce(_variation, operator.add, data.survey.y_mean, data.y_scale)
    lasso = ratio * math.sqrt(variation / data.survey.weight) / data.y_scale
    return lasso / (lasso + (1 - ratio)) if lasso else ratio


def for_polynomial(
    spec: FitSpec, model: Polynomial, data: Observations, limits: Limits, control: Control
) -> tuple[Task, Outcome, Selection]:
    penalty, ratio = spec.penalty, None
    if penalty and spec.chooses and 0 < penalty.l1_ratio < 1:
        ratio = _ratio_in_callers_units(penalty.l1_ratio, data)
        spec = spec._replace(penalty=penalty._replace(l1_ratio=ratio))
    standardize = bool(
        penalty and (spec.chooses if penalty.standardize is None else penalty.standardize)
    )
    top = model.max_degree or min(_DEFAULT_MAX_DEGREE, limits.max_degree)
    # With several columns the terms multiply, and under other losses each score takes many fits.
    patience = 2 if len(data.names) > 1 else 4 if spec.chooses and spec.loss.name != "l2" else top
    tasks: dict[int, tuple[Task, Floats]] = {}
    candidates, refusals = list[_Candidate](), list[FitError]()
    for degree in range(1, top + 1) if model.degree is None else [model.degree]:
        try:
            task = linear.polynomial_task(spec, degree, model.intercept, data, limits, control)
            sizes = linear.penalised_sizes(task, standardize) * spec.is_penalised
            candidates += _candidates(degree, _score_polynomial(task, sizes))
            tasks[degree] = task, sizes
        except OutOfTimeError:
            raise
        except FitError as error:
            # A low degree may lack a parameter that is named, and a high one may be too large.
            refusals.append(error)
        if candidates and _best(spec, data, candidates).degree <= degree - patience:
            break
    if not candidates:
        raise refusals[0]
    best = _best(spec, data, candidates)
    task, sizes = tasks[best.degree]
    selection = _selection(task, candidates, best, standardize)
    if ratio is not None:
        selection["l1_ratio"] = ratio
    task = linear.constrained(task._replace(spec=refits.with_strength(spec, best.strength)), sizes)
    return task, linear.fit_polynomial(task), selection


def _score_polynomial(task: Task, sizes: Floats) -> grids.Scores:
    spec, model, penalty = task.spec, polynomial_of(task), task.spec.penalty
    given = penalty.strength if penalty else 0.0
    if spec.loss.is_piecewise:
        scorer = paths.piecewise_scorer(task, sizes)
    elif not leaves_one_out(spec):
        return paths.lasso_scores(task, sizes, given)
    elif not refits.by_leverage(task):
        scorer = paths.Paths(task, sizes, task.data.rows).score
    elif spec.chooses and spec.loss.name == "l2" and not spec._replace(penalty=None).is_constrained:
        return grids.search_all_at_once(*ridge_scorer(task, model, sizes))
    else:
        scorer = refits.leverage_scorer(task, sizes, linear.fit_polynomial)
    if given is not None:
        return grids.scored(scorer, np.array([given]))
    plain = Task(FitSpec(spec.model), task.data, model, None, Control(task.control.deadline))
    return grids.search_by_halving(
        scorer, *refits.strength_range(task, sizes, linear.fit_polynomial(plain))
    )


def for_curve(task: Task) -> tuple[Task, Outcome, Selection]:
    """Each trial starts from the unpenalised fit, so that all stay at the same minimum."""
    spec, data, sizes = task.spec, task.data, penalty_sizes(task.spec, task.model)
    placed, plain = curves.fit_curve(refits.trial(task, 0.0, sizes))

    def descend(part: Task) -> Solution:
        control = Control(part.control.deadline, 200, 1e-7)
        return curves.descend_from(part, part.data.rows, plain.solution.params, control)

    def refit(part: Task) -> Outcome:
        found = curves.outcome_at(part, descend(part))
        return found if spec.loss.name == "l2" else curves.under_loss(part, found)

    placed = task._replace(model=placed.model)
    if refits.by_leverage(placed):
        scorer = refits.leverage_scorer(placed, sizes, refit)
    elif spec.loss.name == "l2":
        scorer = refits.fold_scorer(placed, sizes, descend)
    else:
        scorer = refits.fold_scorer(placed, sizes, lambda part: refit(part).solution)
    candidates = _candidates(
        0, grids.search_by_halving(scorer, *refits.strength_range(placed, sizes, plain))
    )
    best = _best(spec, data, candidates)
    chosen = refits.with_strength(spec, best.strength)
    task, outcome = curves.fit_curve(
        task._replace(spec=chosen, constraints=constrain(chosen, data, task.model))
    )
    return task, outcome, _selection(placed, candidates, best, False)


def _candidates(degree: int, scores: grids.Scores) -> list[_Candidate]:
    return [
        _Candidate(degree, strength, scores[strength]) for strength in sorted(scores, reverse=True)
    ]


def _best(spec: FitSpec, data: Observations, candidates: list[_Candidate]) -> _Candidate:
    """The lowest score. Ties, to rounding, go to the lower degree and then the larger λ."""
    lowest = min((each.score for each in candidates if each.score < math.inf), default=math.inf)
    floor = (16 * EPSILON) ** (2 if spec.loss.name == "l2" else 1) * data.survey.weight
    tied = (each for each in candidates if each.score <= lowest * (1 + 1e-10) + floor)
    return next(tied, candidates[0])


def _selection(
    task: Task,
    candidates: list[_Candidate],
    best: _Candidate,
    standardize: bool,
) -> Selection:
    spec, data = task.spec, task.data
    judge = by_absolute_error(task)
    unit = objective_root(judge.spec, judge.data)
    trials: list[Trial] = [
        {"score": each.score / data.rows.count * unit * unit} for each in candidates
    ]
    criterion = "leave_one_out" if leaves_one_out(spec) else "k_fold"
    selection: Selection = {"criterion": criterion, "candidates": trials}
    if isinstance(spec.model, Polynomial) and spec.model.degree is None:
        selection["degree"] = best.degree
        for trial, each in zip(trials, candidates, strict=True):
            trial["degree"] = each.degree
    if spec.chooses:
        strengths = [each.strength for each in candidates]
        grids.check_strengths(np.min(strengths), np.max(strengths))
        selection["lambda"], selection["standardize"] = best.strength, standardize
        for trial, each in zip(trials, candidates, strict=True):
            trial["lambda"] = each.strength
    return selection
