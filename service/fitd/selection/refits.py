"""Cross-validation by fitting again, for any model, loss and constraints."""

import math
import operator
from collections.abc import Callable

import numpy as np

from fitd.data.quantiles import weighted_quantile
from fitd.data.rows import Block
from fitd.models.model import Model, leverages
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.m_estimators import MEstimator, residual_sizes
from fitd.objectives.noise import NoiseModel, located
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.constraints import constrain, lasso_terms_cancel
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.noise import minimised_noise, noise_model
from fitd.problem.spec import MethodChoice
from fitd.runtime.arrays import Floats, lengths
from fitd.selection.folds import Folds, leaves_one_out
from fitd.selection.grids import Scorer
from fitd.solvers.solution import Control, Solution, Stop

#: Up to this many rows, a curve or a bounded fit is refitted without each row in turn. With more,
#: one row changes little, and the leverages of the linearised fit serve.
_REFIT_EACH_ROW = 60
#: A score needs only a few digits, so a trial that nests one iteration in another stops early.
_TRIAL_ITERATIONS, _TRIAL_TOLERANCE = 30, 1e-3
#: A row whose leverage is this close to 1 decides a parameter alone, so nothing predicts it.
_EXACT_ROW = 1e-12
#: Under an M-estimator, a left-out error counts up to this many of their medians, as in the τ-scale
#: of Yohai and Zamar (1988). That is 8 deviations of normal noise, so ordinary rows count in full.
_LARGEST_ERROR = 12.0
#: The range of λ spans at most the first factor, and stays within the second of 1, which leaves a
#: search room to go beyond it.
_WIDEST_RANGE, _LARGEST_STRENGTH = 1e30, 1e250


def trial(problem: Problem, strength: float, sizes: Floats) -> Problem:
    """The problem with this λ. The caller's method and its limits are for the final fit alone."""
    spec = problem.spec.with_strength(strength)._replace(method=MethodChoice())
    control = Control(problem.control.deadline)
    is_nested = isinstance(spec.loss, MEstimator) or (
        isinstance(spec.loss, PiecewiseLinear) and not problem.model.is_linear
    )
    if is_nested:
        control = Control(control.deadline, _TRIAL_ITERATIONS, _TRIAL_TOLERANCE)
    constraints = constrain(spec, problem.data, problem.model, sizes)
    return Problem(spec, problem.data, problem.model, constraints, control)


def by_leverage(problem: Problem) -> bool:
    """Whether one fit shows the errors that each row would have if it were left out."""
    spec = problem.spec
    if noise_model(spec.loss, problem.data):
        return leaves_one_out(spec)
    is_exact = problem.model.is_linear and not spec.has_bounds
    is_near = problem.data.rows.count > _REFIT_EACH_ROW
    return leaves_one_out(spec) and (is_exact or is_near or not isinstance(spec.loss, SquaredError))


def _left_out(
    block: Block, model: Model, params: Floats, unit_root: Floats, largest: float = math.inf
) -> Block:
    """A left-out row's error is r / (1 − leverage), exactly so for least squares and ridge.

    Its deviation goes as 1 / √(w (1 − leverage)), and it is cut off at `largest` times that.
    """
    rest = 1 - leverages(block, model, params, unit_root)
    rest = np.where(rest > _EXACT_ROW, rest, math.nan)
    errors = model.residuals(block, params) / rest
    if largest < math.inf:
        limits = largest / np.sqrt(block.weights * rest)
        errors = errors.clip(-limits, limits)
    return block._replace(y=errors)


def _left_out_loss(
    block: Block, noise: NoiseModel, model: Model, params: Floats, unit_root: Floats
) -> float:
    """The noise model's loss, where the curve at each row is as it would be without that row."""
    here = noise.locate(block, model, params)
    held = noise.held(here)
    curve = held.y - _left_out(held, model, params, unit_root).y / noise.y_scale
    curve = np.where(noise.at_edge(here), here.y[:, 1], curve)
    return noise.objective(located(here._replace(y=held.y), curve))


def _left_out_score(problem: Problem, found: Estimate) -> float:
    held = found.problem.data
    arguments = problem.model, found.params, found.information.unit_root
    if noise := minimised_noise(found.problem):
        rows = noise.observed_rows(problem.data)
        return rows.reduce(_left_out_loss, operator.add, noise, *arguments)
    yardstick = problem.spec.loss.yardstick
    errors = held.rows.derive(_left_out, *arguments)
    if isinstance(problem.spec.loss, MEstimator):
        # A wild row pulls far less than r / (1 − leverage) supposes. Uncut, it would count against
        # every leverage, and yet a curve that bent to it could gain more than all the rest lose.
        typical = weighted_quantile(errors.view(residual_sizes, held.weights.are_given), 0.5)
        errors = held.rows.view(_left_out, *arguments, _LARGEST_ERROR * typical)
    total = yardstick.total(held, errors)
    # Weights that follow the fit are brought to one geometric mean, lest small ones win.
    excess = (held.weights.log_sum - problem.data.weights.log_sum) / held.rows.count
    return total * math.exp(-excess * yardstick.power / 2)


def leverage_scorer(
    problem: Problem, sizes: Floats, refit: Callable[[Problem], Estimate]
) -> Scorer:
    """One fit for each λ."""

    def score(strength: float) -> float:
        problem.control.deadline.check()
        return _left_out_score(problem, refit(trial(problem, strength, sizes)))

    return lambda strengths: np.array([score(strength) for strength in strengths.tolist()])


def fold_scorer(
    problem: Problem, sizes: Floats, refit: Callable[[Problem, int], Solution]
) -> Scorer:
    """One fit for each λ and fold. `refit` is given the rows outside a fold, and its number.

    A λ too faint to be solved accurately scores infinity.
    """
    folds, data = Folds.of(problem), problem.data

    def score(strengths: Floats) -> Floats:
        trials = [trial(problem, strength * folds.share, sizes) for strength in strengths.tolist()]
        totals = np.zeros(len(trials))
        for fold in range(folds.number):
            training = data._replace(rows=data.rows.derive(folds.masked, fold, False), whole=None)
            held_out = data._replace(rows=data.rows.derive(folds.masked, fold, True))
            for index, own in enumerate(trials):
                problem.control.deadline.check()
                found = refit(own._replace(data=training), fold)
                totals[index] += problem._replace(data=held_out).loss_at(found.params)
                if _is_lost_in_rounding(own, found):
                    totals[index] = math.inf
        return totals

    return score


def _is_lost_in_rounding(problem: Problem, found: Solution) -> bool:
    """Nothing else stalls the fit of a linear model."""
    if problem.model.is_linear and found.stop == Stop.STALLED:
        return True
    return lasso_terms_cancel(problem.spec, problem.model, problem.values_at(found.params, {}))


def strength_range(problem: Problem, sizes: Floats, plain: Estimate) -> tuple[float, float]:
    """λ matters from where it rivals the softest coefficient of the unpenalised least-squares fit
    up to where it rivals the stiffest."""
    spec, model, information = problem.spec, problem.model, plain.information
    centred = np.linalg.solve(model.transform.T, information.design[int(model.has_intercept) :].T)
    stiffest = (lengths(centred) / sizes)[sizes > 0].max(initial=0.0)
    softest = 1 / (lengths(model.transform @ information.unit_root) * sizes).max()
    stiffness = np.array([softest, stiffest])

    # Ridge rivals a stiffness squared, and the lasso a stiffness times the length of y.
    strengths = stiffness * spec.loss.root_unit(problem.data) ** 2
    strengths *= math.sqrt(plain.sums.variation) / spec.l1_ratio if spec.l1_ratio else stiffness
    if isinstance(spec.loss, PiecewiseLinear):
        strengths /= math.sqrt(plain.sums.variation / problem.data.survey.weight) or 1.0
    low, high = strengths.tolist()
    high = high if 1 / _LARGEST_STRENGTH < high < _LARGEST_STRENGTH else 1.0
    # A hundredth of the softest stiffness changes the fit by about 1%.
    return max(high / _WIDEST_RANGE, low if low < high else high) / 100, high
