"""Choosing the ridge's λ for a curve."""

from fitd.data.observations import Observations
from fitd.estimation import methods
from fitd.estimation.curves.local import descend_from, estimate_at
from fitd.estimation.families import FromLeastSquares
from fitd.problem.constraints import penalty_sizes
from fitd.problem.definition import Problem, pose
from fitd.problem.estimate import Estimate
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Budget
from fitd.selection import grids, refits
from fitd.selection.candidates import best_candidate, candidates_from, selection_of
from fitd.selection.taming import tamed_around
from fitd.solvers.solution import Control, Solution

#: A trial starts near its minimum, and its score needs only a few digits.
_TRIAL_ITERATIONS, _TRIAL_TOLERANCE = 200, 1e-7


def choose(spec: FitSpec, data: Observations, budget: Budget) -> Estimate:
    """The fit whose λ best predicts rows that are left out.

    Each trial starts from the unpenalised fit, so that all stay at the same minimum.
    """
    problem, sizes, plain = _unpenalised(spec, data, budget)
    if spec.loss.resists_outliers and (tamed := tamed_around(plain, data)) is not data:
        problem, sizes, plain = _unpenalised(spec, tamed, budget)

    def descend(trial: Problem) -> Solution:
        control = Control(budget.deadline, _TRIAL_ITERATIONS, _TRIAL_TOLERANCE)
        return descend_from(trial, trial.data.rows, plain.params, control)

    def refit(trial: Problem) -> Estimate:
        found, solver = estimate_at(trial, descend(trial)), methods.automatic_solver(trial)
        return solver.refit(found) if isinstance(solver, FromLeastSquares) else found

    if refits.by_leverage(problem):
        scorer = refits.leverage_scorer(problem, sizes, refit)
    elif isinstance(methods.automatic_solver(problem), FromLeastSquares):
        scorer = refits.fold_scorer(problem, sizes, lambda trial, _: refit(trial).solution)
    else:
        scorer = refits.fold_scorer(problem, sizes, lambda trial, _: descend(trial))
    scores = grids.search_by_halving(scorer, *refits.strength_range(problem, sizes, plain))
    candidates = candidates_from(scores)
    best = best_candidate(problem, candidates)
    selection = selection_of(problem, candidates, best, standardize=False)
    chosen = pose(spec.with_strength(best.strength), data, budget)
    return methods.solve(chosen)._replace(selection=selection)


def _unpenalised(
    spec: FitSpec, data: Observations, budget: Budget
) -> tuple[Problem, Floats, Estimate]:
    """The problem in the coordinates of its unpenalised fit, its `penalty_sizes`, and that fit."""
    problem = pose(spec, data, budget)
    sizes = penalty_sizes(spec, data, problem.model, standardize=False)
    plain = methods.solve(refits.trial(problem, 0.0, sizes))
    return problem._replace(model=plain.problem.model), sizes, plain
