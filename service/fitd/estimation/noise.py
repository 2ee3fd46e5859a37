"""Fits whose noise depends on the curve, by IRLS: counts, weights from the fit, and errors in x.

The estimate holds the last weights in its problem's rows. So its errors, diagnostics and checks are
those of weighted least squares, and the rows as they were observed are the data's `original`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.data.survey import Sums
from fitd.estimation.curves.passes import Passes
from fitd.estimation.families import Steps
from fitd.estimation.irls import Outset, Weighting, iterate
from fitd.estimation.m_estimates import MEstimation
from fitd.models.curves.model import CurveModel
from fitd.models.factoring import best_factor
from fitd.models.model import Model, with_residuals
from fitd.objectives.noise import NoiseModel, located
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, residual_sums
from fitd.problem.information import information_at
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import TINY, Floats
from fitd.solvers.solution import Control, Solution, Stop

#: A step that changes the loss by less than this share has gained nothing.
_NO_GAIN = 1e-12
#: The last digits of the params take a few steps that the loss cannot see. This many are too many.
_IDLE_STEPS = 10


class Held(NamedTuple):
    """What an estimate takes from the rows at its solution."""

    located: Rows
    #: The rows with their last weights, the factor of [Jacobian | residual] on them, and its sums.
    rows: Rows
    factor: Floats
    sums: Sums
    #: The loss and the penalty.
    objective: float


def as_observed(problem: Problem) -> Problem:
    """The problem on its rows as they were observed, where it holds other weights."""
    return problem._replace(data=problem.data.original or problem.data)


def with_start_weights(problem: Problem) -> Problem:
    """The problem whose least squares are the start, which is itself if its noise is plain."""
    problem = as_observed(problem)
    noise = noise_model(problem.spec.loss, problem.data)
    return problem._replace(data=noise.for_start(problem.data)) if noise else problem


class NoiseWeighting(Weighting):
    """The weights of a `NoiseModel`. No step may raise its loss."""

    #: The present params, and the located rows and the loss with the penalty there.
    params: Floats
    rows: Rows
    value: float = math.inf
    _rounding: float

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
        # A value that has run far off, as the rate of a curve that became a step does, has lost the
        # slope that the outset gives it. So it counts no larger than it began.
        self._rounding = super().rounding(np.minimum(abs(params), abs(self.outset.params)))
        self.slack = _NO_GAIN * self.value + 4 * self._rounding * math.sqrt(abs(self.value))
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
        return not (self.noise.is_relaxed or self._is_outside())

    def moved(self, params: Floats, step: Floats) -> Floats:
        return self.problem.model.moved(params, step)

    def objective(self, params: Floats, active: ActiveSet) -> float:
        loss = self.rows.reduce(self.noise.objective, operator.add)
        return loss + self.problem.penalty_at(params, active)

    def residual_length(self) -> float:
        return math.sqrt(self.outset.squares)

    def rounding(self, params: Floats) -> float:
        """It is that where the rows were last weighed, which these params are near."""
        return self._rounding

    def check(self) -> None:
        """Refuse a fit that has ended outside the domain."""
        self.noise.check(self.problem.data, self.rows)

    def estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        """At the solution where the rows were last weighed."""
        return held_estimate(self.problem, self.noise, self.rows, solution, active)

    def _next_noise(self) -> NoiseModel:
        """A relaxed loss is kept while its steps gain much. Under a tighter one they are shorter,
        so a fit that is still far off would creep along the edge of the domain."""
        if not self.noise.is_relaxed:
            return self.noise
        tighter = self.noise.tightened(self._is_outside())
        gain = (self.lowest - self.value) / (abs(self.value) + TINY)
        return self.noise if tighter.is_relaxed and not self.noise.is_settled(gain) else tighter

    def _is_outside(self) -> bool:
        return self.rows.reduce(self.noise.is_outside, operator.or_)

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


class RobustNoiseWeighting(NoiseWeighting):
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


Kind = TypeVar("Kind", bound=NoiseWeighting)


def iterate_patiently(
    weighting_under: Callable[[NoiseModel], Kind],
    noise: NoiseModel,
    params: Floats,
    active: ActiveSet,
    control: Control,
) -> tuple[Kind, Solution, ActiveSet]:
    """The fixed point from this start, and the weighting that is left there.

    A curve that has met the edge of the domain too soon can only creep along it. So after a stall,
    or the usual limit of steps, the fit goes on under the noise model's patient form.
    """
    first = weighting_under(noise)
    solution, active = iterate(first, params, active, control)
    has_crept = solution.stop == Stop.ITERATION_LIMIT and control.max_iterations is None
    if (solution.stop == Stop.STALLED or has_crept) and (patient := noise.patient()):
        second = weighting_under(patient)
        further, its_active = iterate(second, solution.params, active, control.after(solution))
        if not second.noise.is_relaxed and second.value <= first.value + first.slack:
            return second, solution.then(further), its_active
    return first, solution, active


def held_data(data: Observations, noise: NoiseModel, rows: Rows) -> Observations:
    """The data with the weights that the noise model gives these located rows."""
    return _with_held_rows(data, noise, rows.derive(noise.held))


def _with_held_rows(data: Observations, noise: NoiseModel, held: Rows) -> Observations:
    return data.with_rows(held)._replace(weights=noise.held_weights(data.weights, held))


def held_estimate(
    observed: Problem, noise: NoiseModel, rows: Rows, solution: Solution, active: ActiveSet
) -> Estimate:
    """The estimate at a solution, at which `rows` are located."""
    held, model, params = rows.derive(noise.held), observed.model, solution.params
    if isinstance(model, CurveModel):
        factor, sums = Passes(observed, held).measure(params)
    else:
        residuals = held.derive(with_residuals, model, params)
        factor = best_factor(model, residuals, functools.partial(model.design, params=params))
        sums = residual_sums(residuals)
    objective = rows.reduce(noise.objective, operator.add) + observed.penalty_at(params, active)
    found = Held(rows, held, factor, sums, objective)
    return estimate_from(observed, noise, found, solution, active)


def estimate_from(
    observed: Problem, noise: NoiseModel, held: Held, solution: Solution, active: ActiveSet
) -> Estimate:
    data, params = _with_held_rows(observed.data, noise, held.rows), solution.params
    problem, sums = observed._replace(data=data), held.sums
    active, information = information_at(problem, held.factor, params, active)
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
        held.objective,
        located=held.located,
    )


def _rise(before: Block, noise: NoiseModel, model: Model, params: Floats) -> float:
    return noise.rise(
        before, located(before._replace(y=before.y[:, 0]), model.at(before.x, params))
    )
