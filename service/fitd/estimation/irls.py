"""M-estimates by iteratively reweighted least squares (IRLS), as R's `MASS::rlm`.

Each step estimates the residuals' scale, gives every row the weight ψ(u)/u, and solves weighted
least squares. The fixed point solves Σ √w ψ(u) ∇f = 0. The last approach to it is sped up by
Anderson's method.
"""

import math
import operator

import numpy as np

from fitd.data.quantiles import weighted_quantile
from fitd.data.rows import Block, Rows
from fitd.estimation.families import FromLeastSquares, Steps, family_of
from fitd.models.model import Model, with_residuals
from fitd.objectives.m_estimators import NORMAL_MEDIAN, MEstimator, residual_sizes
from fitd.problem import small_samples
from fitd.problem.constraints import ActiveSet
from fitd.problem.estimate import Estimate, moved_estimate
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.anderson import Anderson
from fitd.solvers.solution import Solution, Stop

_MAX_ITERATIONS = 1_000
#: It has converged when a step moves the fit by this share of the residuals.
_TOLERANCE = 1e-9
#: Steps within this many roundings of the fit are noise.
_ROUNDINGS = 16
#: Acceleration begins once a step is this share of the residuals, so that it only hastens the
#: approach to the solution that `rlm` would reach.
_NEAR = 0.02
#: Keeps the scale's square within a double.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-150, 1e150
#: Residuals that were exact beside one scale are too rough for a scale this many times finer.
_SCALE_COLLAPSE = 100
#: The new median is sought near the old one, within the last step and this share of the scale;
#: unless that bracket is wider than the second share, when a fresh sample does better.
_BRACKET_MARGIN, _WIDEST_BRACKET = 1e-3, 0.04
#: Total weight below this has underflowed in all but name.
_NO_WEIGHT = 1e-200


class Reweighting(FromLeastSquares):
    def refit(self, start: Estimate) -> Estimate:
        return _Iteration(start).run()


def weighted_rows(estimate: Estimate) -> Rows:
    """The problem's rows, with their weights in this M-estimate."""
    problem = estimate.problem
    rule = problem.spec.loss, problem.data.weights.are_given, estimate.scale
    return problem.data.rows.derive(_with_robust_weights, problem.model, estimate.params, *rule)


class _Iteration:
    """The state of one fit between its steps."""

    def __init__(self, start: Estimate) -> None:
        problem, loss = start.problem, start.problem.spec.loss
        assert isinstance(loss, MEstimator)
        self.start, self.problem, self.loss = start, problem, loss
        self.steps: Steps = family_of(problem).steps(problem)
        self.is_weighted = problem.data.weights.are_given
        #: The length of a column of ones. Lengths over it are root mean squares.
        self.root_count = math.sqrt(problem.data.rows.count)
        self.accelerator = Anderson()

        self.params = start.params
        self.active: ActiveSet = start.active
        self.scale = 0.0
        #: How far the last step moved the weighted fit.
        self.step_length = math.inf

    def run(self) -> Estimate:
        problem, control = self.problem, self.problem.control
        if (wild := small_samples.outlying_row(self.start)) is not None:
            residuals = self.steps.residuals(self.params, self.scale)
            self._improve(residuals.view(small_samples.without_row, wild))

        stop, iterations, history = Stop.RUNNING, 0, list[float]()
        residuals = self._measure()
        while not stop:
            iterations += 1
            step = self._improve(self._reweighted(residuals))
            change = self.start.information.design @ step
            self.step_length = _length(change)
            if self.step_length <= self._negligible_step(step):
                stop = Stop.CONVERGED
            else:
                stop = control.interruption(iterations, _MAX_ITERATIONS)
            if not stop and not self.active:
                self._accelerate(step, change)
            residuals = self._measure()
            if control.keep_history:
                history.append(self._loss(residuals) + problem.penalty_at(self.params, self.active))

        params = family_of(problem).accept(self.start, self.params)
        solution = Solution(params, stop, iterations, history)
        found = moved_estimate(self.start, solution, self.active, residuals, self._loss(residuals))
        return found._replace(scale=self.scale)

    def _measure(self) -> Rows:
        """The residuals at the present params. The scale is renewed from them."""
        typical_root_weight = math.sqrt(self.problem.data.survey.weight) / self.root_count
        while True:
            residuals = self.steps.residuals(self.params, self.scale / typical_root_weight)
            earlier, self.scale = self.scale, self._scale_of(residuals)
            if not self.scale < earlier / _SCALE_COLLAPSE:
                return residuals

    def _scale_of(self, residuals: Rows) -> float:
        """median(√w |r|) / 0.6745, unless the caller gave the scale."""
        if self.loss.scale:
            scale = self.loss.scale / self.problem.data.unit
        else:
            count, parameters = self.problem.data.rows.count, self.start.flexibility
            level = 0.5
            if small_samples.is_small(count, parameters):
                level = small_samples.corrected_median_level(count, parameters)
            sizes = residuals.view(residual_sizes, self.is_weighted)
            scale = weighted_quantile(sizes, level, self._median_bracket()) / NORMAL_MEDIAN
        # Where most rows fit exactly, the scale is that of rounding, and not zero.
        return min(max(scale, self._rounding(self.params) / self.root_count), _LARGEST_SCALE)

    def _median_bracket(self) -> tuple[float, float] | None:
        """The median moves by less than the fit did."""
        margin = self.step_length / self.root_count / 2 + _BRACKET_MARGIN * self.scale
        if not margin < _WIDEST_BRACKET * self.scale:
            return None
        return NORMAL_MEDIAN * self.scale - margin, NORMAL_MEDIAN * self.scale + margin

    def _rounding(self, params: Floats) -> float:
        """The length of the rounding errors in the weighted fit."""
        terms = self.start.information.design * np.atleast_2d(params)[0]
        return EPSILON * _length(terms) + _SMALLEST_SCALE

    def _residual_length(self) -> float:
        """One wild row would make the residuals' own length a poor yardstick, so use the scale."""
        return min(self.scale * self.root_count, math.sqrt(self.start.sums.weighted_squares))

    def _negligible_step(self, step: Floats) -> float:
        tolerance = self.problem.control.tolerance_or(_TOLERANCE)
        return tolerance * self._residual_length() + _ROUNDINGS * self._rounding(self.params - step)

    def _reweighted(self, residuals: Rows) -> Rows:
        rows = residuals.view(self.loss.reweighted, self.is_weighted, self.scale)
        if self.loss.scale and not rows.reduce(_total_weight, operator.add) > _NO_WEIGHT:
            raise FitError(
                "loss.scale is so small that no row keeps any weight. Raise it, or leave it out.",
                "/loss/scale",
            )
        return rows

    def _improve(self, weighted: Rows) -> Floats:
        """Move to the weighted least-squares fit, and give the step."""
        before = self.params
        self.params, self.active = self.steps.improve(weighted, before)
        return np.atleast_2d(self.params - before).sum(axis=0)

    def _accelerate(self, step: Floats, change: Floats) -> None:
        model, rows = self.problem.model, self.problem.data.rows
        is_near = self.step_length < _NEAR * self._residual_length()
        leap = self.accelerator.leap(step, change, is_near)
        # A leap to behind the last step is towards a solution that the steps are leaving.
        if (self.start.information.design @ leap) @ change < -self.step_length * self.step_length:
            self.accelerator = Anderson()
            return
        ahead = model.moved(self.params, leap)
        if model.is_linear or rows.reduce(_is_in_domain, operator.and_, model, ahead):
            self.params = ahead

    def _loss(self, residuals: Rows) -> float:
        sizes = residuals.view(residual_sizes, self.is_weighted)
        return sizes.reduce(self.loss.of_sizes, operator.add, self.scale)


def _length(values: Floats) -> float:
    return math.sqrt(np.vdot(values, values))


def _total_weight(block: Block) -> float:
    return float(block.weights.sum())


def _is_in_domain(block: Block, model: Model, params: Floats) -> bool:
    return math.isfinite(model.residuals(block, params).sum())


def _with_robust_weights(
    block: Block, model: Model, params: Floats, loss: MEstimator, is_weighted: bool, scale: float
) -> Block:
    residuals = with_residuals(block, model, params)
    return loss.reweighted(residuals, is_weighted, scale)._replace(y=block.y)
