"""M-estimates by IRLS, as R's `MASS::rlm`.

Each step estimates the residuals' scale, and gives every row the weight ψ(u)/u. The fixed point
solves Σ √w ψ(u) ∇f = 0.
"""

import math
import operator

from fitd.data.quantiles import weighted_quantile
from fitd.data.rows import STACK_ROWS, Block, Rows
from fitd.estimation.families import FromLeastSquares, Steps, family_of
from fitd.estimation.irls import Outset, Weighting, iterate
from fitd.estimation.linear.lost_rank import in_view_of_lost_rank
from fitd.models.model import Model, with_residuals
from fitd.objectives.m_estimators import NORMAL_MEDIAN, MEstimator, residual_sizes
from fitd.problem import small_samples
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, moved_estimate
from fitd.problem.ties import Ties
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.errors import FitError

#: Keeps the scale's square within a double.
_LARGEST_SCALE = 1e150
#: Residuals that were exact beside one scale are too rough for a scale this many times finer.
_SCALE_COLLAPSE = 100
#: The new median is sought near the old one, within the last step and this share of the scale;
#: unless that bracket is wider than the second share, when a fresh sample does better.
_BRACKET_MARGIN, _WIDEST_BRACKET = 1e-3, 0.04
#: Total weight below this has underflowed in all but name.
_NO_WEIGHT = 1e-200


class MEstimation(FromLeastSquares):
    """The solver for `huber` and `bisquare`."""

    def refit(self, start: Estimate) -> Estimate:
        problem = start.problem
        weighting = RobustWeighting(problem, Outset.of(start), family_of(problem).steps(problem))
        params, active = start.params, start.active
        if (wild := small_samples.outlying_row(start)) is not None:
            residuals = weighting.steps.residuals(params, 0.0)
            without_wild = residuals.view(small_samples.without_row, wild)
            params, active = weighting.steps.improve(without_wild, params)
        solution, active = iterate(weighting, params, active, problem.control)
        solution = solution._replace(params=family_of(problem).accept(start, solution.params))
        found = moved_estimate(start, solution, active, weighting.residuals, weighting.loss_now())
        return in_view_of_lost_rank(found._replace(scale=weighting.scale))


def weighted_rows(estimate: Estimate) -> Rows:
    """The problem's rows, with their last weights in this estimate by IRLS."""
    problem = estimate.problem
    if not isinstance(problem.spec.loss, MEstimator):
        return problem.data.rows
    rule = problem.spec.loss, problem.data.weights.are_given, estimate.scale
    return problem.data.rows.derive(_with_robust_weights, problem.model, estimate.params, *rule)


class RobustWeighting(Weighting):
    """The weights ψ(u)/u, at a scale that is estimated anew in each step."""

    #: The rows at the present params, with their residuals for y.
    residuals: Rows

    def __init__(
        self, problem: Problem, outset: Outset, steps: Steps, curves: Ints | None = None
    ) -> None:
        """`curves` numbers each row's curve, where there are several."""
        loss = problem.spec.loss
        assert isinstance(loss, MEstimator)
        self.problem, self.outset, self.steps, self.loss = problem, outset, steps, loss
        self.is_weighted = problem.data.weights.are_given
        #: The length of a column of ones. Lengths over it are root mean squares.
        self.root_count = math.sqrt(problem.data.rows.count)
        self.scale = 0.0
        self.ends_before_last_step = problem.data.rows.count > STACK_ROWS
        #: Where least squares last led, which is surely inside the curve's domain.
        self.target: Floats | None = None
        #: Only where the scale must allow for the parameters.
        self.ties: Ties | None = None
        rows, parameters = problem.data.rows, outset.flexibility
        if not loss.scale and small_samples.is_small(rows.count, parameters):
            self.ties = Ties.of(rows.sample(rows.count), parameters, problem.data.y_scale, curves)

    def weigh(self, params: Floats, step_length: float) -> None:
        typical_root_weight = math.sqrt(self.problem.data.survey.weight) / self.root_count
        while True:
            self.residuals = self.steps.residuals(params, self.scale / typical_root_weight)
            earlier, self.scale = self.scale, self._scale_at(params, step_length)
            if not self.scale < earlier / _SCALE_COLLAPSE:
                return

    def improve(self, params: Floats) -> tuple[Floats, ActiveSet]:
        rows = self.residuals.view(self.loss.reweighted, self.is_weighted, self.scale)
        if self.loss.scale and not rows.reduce(_total_weight, operator.add) > _NO_WEIGHT:
            raise FitError(
                "loss.scale is so small that no row keeps any weight. Raise it, or leave it out.",
                "/loss/scale",
            )
        target, active = self.steps.improve(rows, params)
        self.target = target
        return target, active

    def admits(self, params: Floats, active: ActiveSet) -> bool:
        """The loss changes with the scale, so it cannot judge a step."""
        model, rows = self.problem.model, self.problem.data.rows
        if params is self.target:
            return True
        if not self.problem.is_within_bounds(params, active):
            return False
        return model.is_linear or rows.reduce(_is_in_domain, operator.and_, model, params)

    def moved(self, params: Floats, step: Floats) -> Floats:
        return self.problem.model.moved(params, step)

    def objective(self, params: Floats, active: ActiveSet) -> float:
        return self.loss_now() + self.problem.penalty_at(params, active)

    def loss_now(self) -> float:
        sizes = self.residuals.view(residual_sizes, self.is_weighted)
        return sizes.reduce(self.loss.of_sizes, operator.add, self.scale)

    def residual_length(self) -> float:
        """One wild row would make the residuals' own length a poor yardstick, so use the scale."""
        return min(self.scale * self.root_count, math.sqrt(self.outset.squares))

    def _scale_at(self, params: Floats, step_length: float) -> float:
        """median(√w |r|) / 0.6745, unless the caller gave the scale or the data are small."""
        if self.loss.scale:
            scale = self.loss.scale / self.problem.data.unit
        elif self.ties:
            whole = self.residuals.sample(self.residuals.count)
            scale = self.ties.scale(whole.y, residual_sizes(whole, self.is_weighted).y)
        else:
            sizes = self.residuals.view(residual_sizes, self.is_weighted)
            scale = weighted_quantile(sizes, 0.5, self._median_bracket(step_length)) / NORMAL_MEDIAN
        # Where most rows fit exactly, the scale is that of rounding, and not zero.
        return min(max(scale, self.rounding(params) / self.root_count), _LARGEST_SCALE)

    def _median_bracket(self, step_length: float) -> tuple[float, float] | None:
        """The median moves by less than the fit did."""
        margin = step_length / self.root_count / 2 + _BRACKET_MARGIN * self.scale
        if not margin < _WIDEST_BRACKET * self.scale:
            return None
        return NORMAL_MEDIAN * self.scale - margin, NORMAL_MEDIAN * self.scale + margin


def _total_weight(block: Block) -> float:
    return float(block.weights.sum())


def _is_in_domain(block: Block, model: Model, params: Floats) -> bool:
    return math.isfinite(model.residuals(block, params).sum())


def _with_robust_weights(
    block: Block, model: Model, params: Floats, loss: MEstimator, is_weighted: bool, scale: float
) -> Block:
    residuals = with_residuals(block, model, params)
    return loss.reweighted(residuals, is_weighted, scale)._replace(y=block.y)
