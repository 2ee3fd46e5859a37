"""Fits whose noise depends on the curve, by IRLS: counts, weights from the fit, and errors in x.

The estimate holds the last weights in its problem's rows. So its errors, diagnostics and checks are
those of weighted least squares, and the rows as they were observed are the data's `original`.
"""

import functools
import math
import operator
from collections.abc import Sequence

from fitd.data.observations import Observations
from fitd.data.rows import STACK_ROWS, Block, Rows
from fitd.data.survey import Sums
from fitd.estimation.curves.kinks import may_meet_boundary
from fitd.estimation.curves.local import CurveSteps, active_set
from fitd.estimation.curves.passes import Passes
from fitd.estimation.families import FromLeastSquares, Steps, family_of
from fitd.estimation.irls import NEAR, Outset, Weighting, iterate
from fitd.estimation.m_estimates import MEstimation
from fitd.estimation.pooling import pooled
from fitd.models.curves.model import CurveModel
from fitd.models.factoring import best_factor
from fitd.models.model import Model, with_residuals
from fitd.objectives.noise import NoiseModel, located
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, in_view_of_deadline, residual_sums
from fitd.problem.information import information_at
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import Floats
from fitd.runtime.attempts import attempt, only
from fitd.runtime.errors import FitError, NumericalError
from fitd.solvers.solution import Solution, Stop

#: A step that changes the loss by less than this share has gained nothing.
_NO_GAIN = 1e-12
#: The last digits of the params take a few steps that the loss cannot see. This many are too many.
_IDLE_STEPS = 10
#: A relaxed loss is tightened once a step gains less than this share of it.
_SETTLED = 1e-3


class NoiseEstimation(FromLeastSquares):
    """The solver for any `NoiseModel`. It starts from the least squares of pooled counts, or of the
    rows under their first weights, or under their second: each where those before it fail."""

    def __call__(self, problems: Sequence[Problem]) -> list[Estimate | FitError]:
        results = {k: attempt(self._from_pooled, problem) for k, problem in enumerate(problems)}
        if left := [k for k, found in results.items() if found is None or _has_failed(found)]:
            results |= zip(left, self._from_rows([problems[k] for k in left]), strict=True)
        return [found for found in results.values() if found is not None]

    def _from_pooled(self, problem: Problem) -> Estimate | None:
        problem = as_observed(problem)
        if problem.control.max_iterations is not None or not (few := pooled(problem)):
            return None
        least_squares = family_of(problem).least_squares
        start = only(least_squares([with_start_weights(few).without_limits()]))
        if _has_failed(start) or start.information.unidentified:
            return None
        # Counts in all the rows have a χ² of about their number.
        squares = problem.data.rows.count / problem.data.unit / problem.data.unit
        whole = start.problem._replace(data=problem.data, control=problem.control)
        sums = start.sums._replace(weighted_squares=squares)
        return in_view_of_deadline(self.refit(start._replace(problem=whole, sums=sums)))

    def _from_rows(self, problems: Sequence[Problem]) -> list[Estimate | FitError]:
        results = super().__call__([with_start_weights(problem) for problem in problems])
        for index, found in enumerate(results):
            if _has_failed(found) and (second := _for_second_start(problems[index])):
                (again,) = super().__call__([second])
                results[index] = found if _has_failed(again) else again
        return results

    def refit(self, start: Estimate) -> Estimate:
        problem = as_observed(start.problem)
        steps, noise = family_of(problem).steps(problem), _noise_of(problem).relaxed()
        weighting = _kind_of_weighting(problem)(problem, Outset.of(start), steps, noise)
        solution, active = iterate(weighting, start.params, start.active, problem.control)
        weighting.noise.check(problem.data, weighting.rows)
        if not math.isfinite(weighting.value):
            raise NumericalError
        solution = solution._replace(params=family_of(problem).accept(start, solution.params))
        return weighting.estimate(solution, active)


def as_observed(problem: Problem) -> Problem:
    """The problem on its rows as they were observed, where it holds other weights."""
    return problem._replace(data=problem.data.original or problem.data)


def _noise_of(problem: Problem) -> NoiseModel:
    noise = noise_model(problem.spec.loss, problem.data)
    assert noise is not None
    return noise


def with_start_weights(problem: Problem) -> Problem:
    """The problem whose least squares are the start, which is itself if its noise is plain."""
    problem = as_observed(problem)
    noise = noise_model(problem.spec.loss, problem.data)
    return problem._replace(data=noise.for_start(problem.data)) if noise else problem


def _for_second_start(problem: Problem) -> Problem | None:
    problem = as_observed(problem)
    if problem.control.max_iterations is not None or problem.control.deadline.expired():
        return None
    data = _noise_of(problem).for_second_start(problem.data)
    return None if data is None else problem._replace(data=data)


def _has_failed(found: Estimate | FitError) -> bool:
    return isinstance(found, FitError) or found.solution.stop > Stop.CONVERGED


class NoiseWeighting(Weighting):
    """The weights of a `NoiseModel`. No step may raise its loss."""

    #: The present params, and the located rows and the loss with the penalty there.
    params: Floats
    rows: Rows
    value: float = math.inf

    def __init__(self, problem: Problem, outset: Outset, steps: Steps, noise: NoiseModel) -> None:
        self.problem, self.outset, self.steps, self.noise = problem, outset, steps, noise
        #: The params that were last tried, with their located rows and their value.
        self.trial: tuple[Floats, Rows, float] | None = None
        self.slack, self.idle_steps = 0.0, 0
        #: The lowest value so far under this noise model.
        self.lowest = math.inf

    def weigh(self, params: Floats, step_length: float) -> None:
        self.params = params
        if self.trial is not None and self.trial[0] is params:
            _, self.rows, self.value = self.trial
        else:
            self.rows, self.value = self._located(params), math.nan
        noise = self._next_noise()
        if noise is not self.noise:
            self.lowest = math.inf
        if noise is not self.noise or math.isnan(self.value):
            self.noise = noise
            self.value = self._value(self.rows, params, {})
        self.slack = _NO_GAIN * self.value + 4 * self.rounding(params) * math.sqrt(abs(self.value))
        # Steps may lose up to the slack, so winning that back is no gain.
        is_idle = noise.is_minimised and self.lowest - self.slack <= self.value < math.inf
        self.lowest = min(self.lowest, self.value)
        self.idle_steps = self.idle_steps + 1 if is_idle else 0
        self.is_stagnant = not noise.is_relaxed and self.idle_steps >= _IDLE_STEPS

    def improve(self, params: Floats) -> tuple[Floats, ActiveSet]:
        return self.steps.towards(self.rows.derive(self.noise.working), params)

    def admits(self, params: Floats, active: ActiveSet) -> bool:
        if not self.problem.is_within_bounds(params, active):
            return False
        rows = self._located(params)
        value = self._value(rows, params, active)
        self.trial = params, rows, value
        if self.noise.is_minimised or value != self.value:
            return value <= self.value + self.slack
        return self._is_downhill(params, active)

    def may_end(self) -> bool:
        return not (self.noise.is_relaxed or self.rows.reduce(self.noise.is_outside, operator.or_))

    def moved(self, params: Floats, step: Floats) -> Floats:
        return self.problem.model.moved(params, step)

    def objective(self, params: Floats, active: ActiveSet) -> float:
        loss = self.rows.reduce(self.noise.objective, operator.add)
        return loss + self.problem.penalty_at(params, active)

    def residual_length(self) -> float:
        return math.sqrt(self.outset.squares)

    def estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        """At the solution where the rows were last weighed."""
        return held_estimate(self.problem, self.noise, self.rows, solution, active)

    def _next_noise(self) -> NoiseModel:
        """A relaxed loss is kept while its steps gain much. Under a tighter one they are shorter,
        so a fit that is still far off would creep along the edge of the domain."""
        tighter = self.noise.tightened(self.rows)
        is_falling = self.lowest - self.value > _SETTLED * abs(self.value)
        return self.noise if tighter.is_relaxed and is_falling else tighter

    def _is_downhill(self, params: Floats, active: ActiveSet) -> bool:
        """By the stand-in for a loss that is not minimised."""
        problem = self.problem
        rise = self.rows.reduce(_rise, operator.add, self.noise, problem.model, params)
        rise += problem.penalty_at(params, active) - problem.penalty_at(self.params, {})
        rounding = self.rounding(params) * self.residual_length()
        return rise <= _NO_GAIN * self.outset.squares + rounding

    def _located(self, params: Floats) -> Rows:
        rows = self.noise.observed_rows(self.problem.data)
        return rows.derive(self.noise.locate, self.problem.model, params)

    def _value(self, rows: Rows, params: Floats, active: ActiveSet) -> float:
        loss = rows.reduce(self.noise.loss, operator.add)
        return loss + self.problem.penalty_at(params, active) if self.noise.is_minimised else loss


class _LargeCurveWeighting(NoiseWeighting):
    """Levenberg–Marquardt spends a pass on judging each step, which `admits` does anyway. So near
    the end the Gauss–Newton step is taken as it is, unless one has been refused."""

    steps: CurveSteps
    ends_before_last_step = True
    #: Over the working rows of the last step, and the located rows that they came from.
    _last: tuple[Passes, Rows] | None = None
    _was_refused = False

    def improve(self, params: Floats) -> tuple[Floats, ActiveSet]:
        passes = Passes(self.problem, self.rows.derive(self.noise.working))
        self._last = passes, self.rows
        step, share = passes.gauss_newton_step(params)
        target = params + step
        if share < NEAR and not self._was_refused and self.problem.is_within_bounds(target, {}):
            return target, active_set(self.problem, target)
        return self.steps.descend(passes, params)

    def admits(self, params: Floats, active: ActiveSet) -> bool:
        is_admitted = super().admits(params, active)
        self._was_refused |= not is_admitted
        return is_admitted

    def estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        """The last step's pass serves again, if it was over the rows that are held."""
        assert self._last is not None
        passes, rows = self._last
        if rows is self.rows and rows.reduce(self.noise.holds_working_rows, operator.and_):
            return held_estimate(self.problem, self.noise, rows, solution, active, passes)
        return super().estimate(solution, active)


class _RobustNoiseWeighting(NoiseWeighting):
    """Each step is an M-estimate under the present weights, in place of least squares."""

    #: Of the last M-estimate.
    _objective = math.nan

    def improve(self, params: Floats) -> tuple[Floats, ActiveSet]:
        found = self._m_estimate(Solution(params, Stop.CONVERGED), {})
        self._objective = found.objective
        return found.params, found.active

    def objective(self, params: Floats, active: ActiveSet) -> float:
        return self._objective

    def estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        found = self._m_estimate(solution, active)
        solution = solution._replace(
            params=found.params, stop=max(solution.stop, found.solution.stop)
        )
        return found._replace(
            solution=solution, problem=found.problem._replace(control=self.problem.control)
        )

    def _is_downhill(self, params: Floats, active: ActiveSet) -> bool:
        """That stand-in counts the outliers in full."""
        return True

    def _m_estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        held = super().estimate(solution, active)
        return MEstimation().refit(held._replace(problem=held.problem.without_limits()))


def _kind_of_weighting(problem: Problem) -> type[NoiseWeighting]:
    if problem.spec.loss.resists_outliers:
        return _RobustNoiseWeighting
    model = problem.model
    is_smooth_curve = isinstance(model, CurveModel) and not may_meet_boundary(model)
    is_large = problem.data.rows.count > STACK_ROWS
    return _LargeCurveWeighting if is_smooth_curve and is_large else NoiseWeighting


def held_data(data: Observations, noise: NoiseModel, rows: Rows) -> Observations:
    """The data with the weights that the noise model gives these located rows."""
    return _with_held_rows(data, noise, rows.derive(noise.held))


def _with_held_rows(data: Observations, noise: NoiseModel, held: Rows) -> Observations:
    return data.with_rows(held)._replace(weights=noise.held_weights(data.weights, held))


def held_estimate(
    observed: Problem,
    noise: NoiseModel,
    rows: Rows,
    solution: Solution,
    active: ActiveSet,
    passes: Passes | None = None,
) -> Estimate:
    """The estimate at a solution, at which `rows` are located. A curve may come with the `passes`
    that have measured its held rows."""
    held = passes.rows if passes else rows.derive(noise.held)
    data, params = _with_held_rows(observed.data, noise, held), solution.params
    problem = observed._replace(data=data)
    factor, sums = passes.measure(params) if passes else _measure(problem, params)
    active, information = information_at(problem, factor, params, active)
    if observed.data.with_x_sigma is not None:
        # The norms are of y − f(x), and not of the rows that have been moved along the curve.
        plain = residual_sums(observed.residual_rows(params))
        sums = plain._replace(weighted_squares=sums.weighted_squares)
    return Estimate(
        problem,
        solution,
        problem.values_at(params, active),
        active,
        sums._replace(variation=noise.variation(observed.data, data)),
        information,
        rows.reduce(noise.objective, operator.add) + problem.penalty_at(params, active),
        located=rows,
    )


def _measure(problem: Problem, params: Floats) -> tuple[Floats, Sums]:
    """The factor of [Jacobian | residual], and the residuals' sums."""
    model, rows = problem.model, problem.data.rows
    if isinstance(model, CurveModel):
        return Passes(problem, rows).measure(params)
    residuals = rows.derive(with_residuals, model, params)
    factor = best_factor(model, residuals, functools.partial(model.design, params=params))
    return factor, residual_sums(residuals)


def _rise(before: Block, noise: NoiseModel, model: Model, params: Floats) -> float:
    return noise.rise(
        before, located(before._replace(y=before.y[:, 0]), model.at(before.x, params))
    )
