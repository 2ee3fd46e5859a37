"""Choosing a polynomial's degree, its λ, or both."""

import math
from collections.abc import Sequence

import numpy as np

from fitd.data.observations import Observations
from fitd.estimation import methods
from fitd.models.linear.polynomial import DEFAULT_MAX_DEGREE, PolynomialSpec
from fitd.models.linear.terms import count_terms, term_names
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.noise import variation_of
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.choice import Selection
from fitd.problem.constraints import constrain, penalty_sizes
from fitd.problem.definition import Problem, pose
from fitd.problem.estimate import Estimate
from fitd.problem.memory import outgrown_bytes
from fitd.problem.noise import noise_model
from fitd.problem.spec import FitSpec
from fitd.runtime import claims
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, OutOfTimeError
from fitd.selection import grids, paths, refits
from fitd.selection.candidates import Candidate, best_candidate, candidates_from, selection_of
from fitd.selection.folds import leaves_one_out
from fitd.selection.piecewise import piecewise_scorer
from fitd.selection.ridge import ridge_scorer
from fitd.selection.taming import choose_in_turns
from fitd.solvers.solution import Control

#: How many degrees past the best are tried: with several columns, where the terms multiply; and
#: where each score takes many fits. Otherwise all are.
_PATIENCE_WITH_COLUMNS, _PATIENCE_WITH_REFITS = 2, 4


def choose(spec: FitSpec, data: Observations, budget: Budget) -> Estimate:
    """The fit whose degree and λ best predict rows that are left out."""

    def choose_on(judged: Observations) -> Estimate:
        problem, sizes, strength, selection = _best(spec, judged, budget)
        if judged is not data:
            problem, sizes = _pose(problem.spec, data, budget)
        chosen = problem.spec.with_strength(strength)
        constraints = constrain(chosen, data, problem.model, sizes)
        found = methods.solve(problem._replace(spec=chosen, constraints=constraints))
        return found._replace(selection=selection)

    return choose_in_turns(data, choose_on) if spec.loss.resists_outliers else choose_on(data)


def _best(
    spec: FitSpec, data: Observations, budget: Budget
) -> tuple[Problem, Floats, float, Selection]:
    """The best degree's problem and `penalty_sizes`, its λ, and the record of the choice."""
    model, penalty = spec.model, spec.penalty
    assert isinstance(model, PolynomialSpec)
    l1_ratio = None
    if penalty and spec.chooses_strength and 0 < penalty.l1_ratio < 1:
        l1_ratio = _ratio_in_callers_units(penalty.l1_ratio, data)
        spec = spec._replace(penalty=penalty._replace(l1_ratio=l1_ratio))
    top = model.max_degree or min(DEFAULT_MAX_DEGREE, budget.limits.max_degree)
    patience = _patience(spec, data, top)

    posed: dict[int | None, tuple[Problem, Floats]] = {}
    candidates: list[Candidate] = []
    best = None
    for degree in _degrees(spec, model, data, budget, top):
        try:
            own = spec if degree is None else spec._replace(model=model.of_degree(degree))
            problem, sizes = _pose(own, data, budget)
            if candidates:
                claims.need(outgrown_bytes(data.rows.count, len(sizes)), "earlier degrees")
            candidates += candidates_from(_scores(problem, sizes), degree)
            posed[degree] = problem, sizes
            best = best_candidate(problem, candidates)
        except OutOfTimeError:
            raise
        except FitError:
            if best is None:
                raise
            break  # This degree is too high for the data or the limits, and so are the rest.
        if degree and best.degree and best.degree <= degree - patience:
            break
    assert best is not None

    problem, sizes = posed[best.degree]
    selection = selection_of(problem, candidates, best, _standardizes(spec))
    if l1_ratio is not None:
        selection["l1_ratio"] = l1_ratio
    return problem, sizes, best.strength, selection


def _pose(spec: FitSpec, data: Observations, budget: Budget) -> tuple[Problem, Floats]:
    """The problem of one degree, and its `penalty_sizes`."""
    problem = pose(spec, data, budget)
    sizes = penalty_sizes(spec, data, problem.model, _standardizes(spec))
    return problem, sizes * spec.is_penalised


def _standardizes(spec: FitSpec) -> bool:
    if spec.penalty and spec.penalty.standardize is not None:
        return spec.penalty.standardize
    return spec.chooses_strength


def _ratio_in_callers_units(ratio: float, data: Observations) -> float:
    """The l1_ratio that mixes the penalties on y as `ratio` does on y of unit variance.

    Σ|β| grows with y's units and Σβ² with their square, so no λ can make up for a change of units.
    As glmnet does, the ridge is divided by y's standard deviation s: ρ becomes ρ s / (ρ s + 1 − ρ).
    """
    lasso = ratio * math.sqrt(variation_of(data) / data.survey.weight) / data.y_scale
    return lasso / (lasso + (1 - ratio)) if lasso else ratio


def _degrees(
    spec: FitSpec, model: PolynomialSpec, data: Observations, budget: Budget, top: int
) -> Sequence[int | None]:
    """The degrees to try, from the lowest that has every parameter which the caller names."""
    if model.degree is not None:
        return [None]
    for lowest in range(1, top + 1):
        if count_terms(len(data.names), lowest, model.intercept) > budget.limits.max_terms:
            break
        if spec.parameters.keys() <= set(term_names(data.names, lowest, model.intercept)):
            return range(lowest, top + 1)
    return [1]  # It will be refused, for the name or for its size.


def _patience(spec: FitSpec, data: Observations, top: int) -> int:
    if len(data.names) > 1:
        return _PATIENCE_WITH_COLUMNS
    if spec.chooses_strength and not isinstance(spec.loss, SquaredError):
        return _PATIENCE_WITH_REFITS
    return top


def _scores(problem: Problem, sizes: Floats) -> grids.Scores:
    """The scores of one degree by λ, in the cheapest way that the problem allows."""
    spec = problem.spec
    given = spec.penalty.strength if spec.penalty else 0.0
    noise = noise_model(spec.loss, problem.data)
    is_plain_ridge = isinstance(spec.loss, SquaredError) and not (
        spec.has_bounds or spec.fixed_count or noise
    )
    if isinstance(spec.loss, PiecewiseLinear):
        scorer = piecewise_scorer(problem, sizes)
    elif not leaves_one_out(spec):
        return paths.lasso_scores(problem, sizes, given)
    elif not refits.by_leverage(problem):
        scorer = paths.Paths(problem, sizes, problem.data.rows).score
    elif spec.chooses_strength and is_plain_ridge:
        return grids.search_all_at_once(*ridge_scorer(problem, sizes))
    else:
        scorer = refits.leverage_scorer(problem, sizes, methods.solve)
    if given is not None:
        return grids.scored(scorer, np.array([given]))
    control = Control(problem.control.deadline)
    unpenalised = FitSpec(spec.model, spec.loss) if noise else FitSpec(spec.model)
    plain = methods.solve(Problem(unpenalised, problem.data, problem.model, None, control))
    return grids.search_by_halving(scorer, *refits.strength_range(problem, sizes, plain))
