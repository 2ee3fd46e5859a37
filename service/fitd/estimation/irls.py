"""Iteratively reweighted least squares (IRLS): the one loop for every fit whose weights follow it.

Each step weighs the rows at the present params, and moves towards the least-squares fit under
those weights. A step that the `Weighting` does not admit is halved, and the last approach to the
fixed point is sped up by Anderson's method.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fitd.problem.constraints import ActiveSet
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import EPSILON, Floats
from fitd.solvers.nonlinear.anderson import Anderson
from fitd.solvers.solution import Control, Solution, Stop

_MAX_ITERATIONS = 1_000
#: It has converged when a step moves the fit by this share of the residuals.
_TOLERANCE = 1e-9
#: Where no step gains anything more, one of this share is still as good as converged: it promises
#: 1e-8 of the loss, which is where Levenberg–Marquardt draws the same line.
_LOOSE_TOLERANCE = 1e-4
#: Steps within this many roundings of the fit are noise.
_ROUNDINGS = 16
#: Acceleration begins once a step is this share of the residuals, so that it only hastens the
#: approach to the solution that plain steps would reach.
NEAR = 0.02
#: A plain step that leaves the next less than this share of its length needs no acceleration.
_FAST = 0.01
#: Keeps the square of a length within a double.
_SHORTEST_LENGTH = 1e-150


class Outset(NamedTuple):
    """What a weighting takes from the least-squares fit at which it starts."""

    params: Floats
    #: A small matrix that stands for the weighted Jacobian there.
    design: Floats
    #: Σ w r².
    squares: float
    #: How many rows the model could pass through.
    flexibility: float

    @classmethod
    def of(cls, start: Estimate) -> "Outset":
        squares = start.sums.weighted_squares
        return cls(start.params, start.information.design, squares, start.flexibility)


class Weighting(ABC):
    """How one fit's rows are weighted, and its state between the steps."""

    outset: Outset
    #: Whether several steps in a row have gained nothing.
    is_stagnant = False
    #: Whether a step costs passes over many rows, so that a negligible one is not worth taking.
    ends_before_last_step = False

    @abstractmethod
    def weigh(self, params: Floats, step_length: float) -> None:
        """Renew the weights at these params, which a step of this length has led to."""

    @abstractmethod
    def improve(self, params: Floats) -> tuple[Floats, ActiveSet]:
        """Params with a lower Σ w r² than these, at which the rows were last weighed."""

    @abstractmethod
    def admits(self, params: Floats, active: ActiveSet) -> bool:
        """Whether the fit may move there: inside the domain, and with no rise in any loss."""

    @abstractmethod
    def moved(self, params: Floats, step: Floats) -> Floats:
        """params + step."""

    @abstractmethod
    def objective(self, params: Floats, active: ActiveSet) -> float:
        """The loss and the penalty where the rows were last weighed."""

    @abstractmethod
    def residual_length(self) -> float:
        """The length of the weighted residuals, beside which a step is long or short."""

    def may_end(self) -> bool:
        """Whether the present params could be the answer, if the next step is negligible."""
        return True

    def effect(self, step: Floats) -> Floats:
        """A short vector that stands for how a step moves the weighted fit."""
        return self.outset.design @ step

    def rounding(self, params: Floats) -> float:
        """The length of the rounding errors in the weighted fit."""
        leading = params if params.ndim == 1 else params[0]
        return EPSILON * _length(self.outset.design * leading) + _SHORTEST_LENGTH


def iterate(
    weighting: Weighting, params: Floats, active: ActiveSet, control: Control
) -> tuple[Solution, ActiveSet]:
    """The fixed point from this start. The weighting is left there."""
    stop, iterations, history = Stop.RUNNING, 0, list[float]()
    accelerator, plain_length = Anderson(), 0.0
    weighting.weigh(params, math.inf)
    while not stop:
        iterations += 1
        target, target_active = weighting.improve(params)
        step = _difference(target, params)
        change = weighting.effect(step)
        length, residuals = _length(change), weighting.residual_length()
        rounding = _ROUNDINGS * weighting.rounding(params)
        negligible = control.tolerance_or(_TOLERANCE) * residuals + rounding
        has_arrived = length <= negligible and weighting.may_end()
        if has_arrived:
            stop = Stop.CONVERGED
        elif weighting.is_stagnant:
            is_close = length <= _LOOSE_TOLERANCE * residuals + rounding
            stop = Stop.CONVERGED if is_close else Stop.STALLED
        else:
            stop = control.interruption(iterations, _MAX_ITERATIONS)

        ahead, is_steady = None, target_active == active
        if is_steady and not stop and length >= _FAST * plain_length:
            leap = accelerator.leap(step, change, length < NEAR * residuals)
            if leap.any():
                ahead = _after_leap(weighting, target, active, leap, change)
                accelerator = Anderson() if ahead is None else accelerator
        else:
            accelerator = Anderson()
        plain_length = length if ahead is None else 0.0

        if not (has_arrived and is_steady and weighting.ends_before_last_step):
            if ahead is not None:
                params = ahead
            elif weighting.admits(target, target_active):
                params, active = target, target_active
            else:
                active = dict(active.items() & target_active.items())
                params = _halved(weighting, params, active, step)
                accelerator = Anderson()
            weighting.weigh(params, length)
        if control.keep_history:
            history.append(weighting.objective(params, active))
    return Solution(params, stop, iterations, history), active


def _difference(target: Floats, params: Floats) -> Floats:
    """In plain doubles, where a linear model's params are double-double."""
    difference = target - params
    return difference if difference.ndim == 1 else difference.sum(axis=0)


def _after_leap(
    weighting: Weighting, target: Floats, active: ActiveSet, leap: Floats, change: Floats
) -> Floats | None:
    """Where a leap from the target leads, if that is admitted. One to behind the last step, whose
    effect was `change`, is towards a solution that the steps are leaving."""
    if not weighting.effect(leap) @ change >= -(change @ change):
        return None
    ahead = weighting.moved(target, leap)
    return ahead if weighting.admits(ahead, active) else None


def _halved(weighting: Weighting, params: Floats, active: ActiveSet, step: Floats) -> Floats:
    """The params after the longest of a half, a quarter, … of the step that is admitted."""
    share = 0.5
    while share > EPSILON:
        trial = weighting.moved(params, share * step)
        if weighting.admits(trial, active):
            return trial
        share /= 2
    return params


def _length(values: Floats) -> float:
    return math.sqrt(np.vdot(values, values))
