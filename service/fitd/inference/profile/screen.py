"""How far off Wald's intervals are, by how far the objective has risen at their ends.

Each step goes to an end along the covariance's column, as the profile of a linear model does. The
answer is a stretch: what the end's distance from the estimate must be multiplied by, to reach the
profile's end. It is infinite where only the profile itself can tell. The thresholds were set
with benchmarks/studies/profiles.py, so that an end is within a tenth of the interval's width.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitd.data.rows import STACK_ROWS
from fitd.formula.quantity import Quantity
from fitd.inference.profile.surface import Surface
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import BOOL, check_shapes, inner, kernel, read

#: A profile that is too low at Wald's end goes on flattening, and one too high on steepening. So
#: the stretch is the height to this power, and not to −1.
_STRETCH_POWER = -1.25


def _window(lowest: float, highest: float) -> tuple[float, float]:
    """The range of stretches for a range of the height at one of Wald's ends, which is √rise as a
    share of what ends an interval."""
    return highest**_STRETCH_POWER, lowest**_STRETCH_POWER


#: The ends stand if all the parameters' lie in this one.
_NEAR = _window(0.87, 1.17)
#: Where they do not, a derived quantity's must lie in this one to stand.
_VERY_NEAR = _window(0.93, 1.08)
#: Within this one, the height places a parameter's end well enough.
_MILD = _window(0.78, 1.4)
#: Beyond these heights at any end, the screen cannot be trusted at the fit's other ends either.
_LEAST_TRUSTED, _MOST_TRUSTED = 0.7, 1.6
#: The rows on which a large fit is screened first. The search for its start took the same sample.
SAMPLE_ROWS = STACK_ROWS // 2
#: A sample stands for all the rows if it puts each step's parabola right to within this factor.
FAIR_SAMPLE = 2.0
#: A sample's estimate of √rise is rougher, so it must come this near.
_ALLOWED_ON_SAMPLE = 0.05
_SIDES = np.array([-1.0, 1.0])
#: The `bounds` of fits that have none.
NO_BOUNDS = np.empty((0, 2, 0))


class Parabolas(NamedTuple):
    """Fits of one model, as Wald's intervals see them, in the caller's units."""

    #: (fits, parameters).
    values: Floats
    #: (fits, parameters, directions): K with K Kᵀ the covariance for unit noise.
    unit_roots: Floats
    #: √rise at an end, for each fit: t times the noise.
    reach: Floats
    #: (fits, [lower, upper], parameters), or `NO_BOUNDS`.
    bounds: Floats
    #: Which parameters are positive scales.
    is_scale: Flags

    def take(self, fits: list[int]) -> "Parabolas":
        bounds = self.bounds[fits] if len(self.bounds) else self.bounds
        arrays = self.values[fits], self.unit_roots[fits], self.reach[fits]
        return Parabolas(*arrays, bounds, self.is_scale)


def is_near_parabola(heights: Floats, lengths: Floats) -> bool:
    """Whether a sample of the rows shows a parabola clearly enough to stand for them all."""
    return bool((np.abs(heights - lengths) <= _ALLOWED_ON_SAMPLE * lengths).all())


def parameter_stretches(surface: Surface, wald: Parabolas) -> Floats:
    """(fits, 2 · parameters): each parameter's low and high end in turn."""
    steps, lengths = _steps_to_ends(wald.values, wald.unit_roots, wald.reach, wald.is_scale)
    stretches = _stretches(surface.heights(steps, lengths), lengths, wald.reach)
    return _within_bounds(wald, steps, stretches)


def quantity_stretches(surface: Surface, wald: Parabolas, derived: Sequence[Quantity]) -> Floats:
    """(fits, derived quantities, [low, high]). They show whether an end is off, but are too rough
    to place it."""
    (fits, size), roots = wald.values.shape, wald.unit_roots[:, None]
    slopes = np.stack([own.gradient_at(wald.values) for own in derived], axis=1) @ wald.unit_roots
    unit_errors = np.hypot.reduce(slopes, axis=2, initial=0.0, keepdims=True)
    # (fits, quantities, sides, directions), of length 1.
    directions = _SIDES[:, None] * (slopes / unit_errors)[:, :, None]
    reach = wald.reach[:, None, None]
    steps = reach[..., None] * directions @ roots.mT
    moves, gradients = np.empty(steps.shape[:3]), np.empty(steps.shape)
    for k, quantity in enumerate(derived):
        ends = (wald.values[:, None] + steps[:, k]).reshape(-1, size)
        moves[:, k] = quantity.at(ends).reshape(fits, 2) - quantity.at(wald.values)[:, None]
        gradients[:, k] = quantity.gradient_at(ends).reshape(fits, 2, size)
    # Where the gradient has turned, the same rise would take the quantity further another way.
    turned = _SIDES[:, None] * (gradients @ roots)
    further = np.hypot.reduce(turned, axis=3, initial=0.0) - (turned * directions).sum(axis=3)
    # In proportion, this gives the height at which the quantity has moved as far as Wald's end.
    proportions = (reach * unit_errors / (_SIDES * moves + reach * further)).reshape(fits, -1)
    steps = np.ascontiguousarray(steps.reshape(fits, -1, size))
    lengths = np.repeat(wald.reach[:, None], steps.shape[1], axis=1)
    stretches = _stretches(surface.heights(steps, lengths) * proportions, lengths, wald.reach)
    return _within_bounds(wald, steps, stretches).reshape(fits, -1, 2)


def _within_bounds(wald: Parabolas, steps: Floats, stretches: Floats) -> Floats:
    """A bound on the way bends the profile."""
    if not len(wald.bounds):
        return stretches
    ends = wald.values[:, None] + steps * np.fmax(stretches, 1.0)[:, :, None]
    leave = ((ends < wald.bounds[:, :1]) | (ends > wald.bounds[:, 1:])).any(axis=2)
    return np.where(leave, math.inf, stretches)


@kernel(read(2), read(3), read(1), read(1, BOOL), brief=True)
def _steps_to_ends(
    values: Floats, unit_roots: Floats, reach: Floats, is_scale: Flags
) -> tuple[Floats, Floats]:
    """The steps (fits, 2 · parameters, parameters) to each parameter's low and high end, and √rise
    on the parabola there. Both are zero for a parameter that has no error."""
    fits, size, rank = unit_roots.shape
    steps, lengths = np.zeros((fits, 2 * size, size)), np.zeros((fits, 2 * size))
    for fit in range(fits):
        root = unit_roots[fit]
        for k in range(size):
            unit_error = 0.0
            for j in range(rank):
                unit_error = math.hypot(unit_error, root[k, j])
            if unit_error == 0:
                continue
            down = up = reach[fit]
            if is_scale[k] and values[fit, k] > 0:
                share = reach[fit] * unit_error / values[fit, k]
                down, up = down * -math.expm1(-share) / share, up * math.expm1(share) / share
            lengths[fit, 2 * k], lengths[fit, 2 * k + 1] = down, up
            for other in range(size):
                follows = 0.0
                for j in range(rank):
                    follows += root[other, j] * (root[k, j] / unit_error)
                steps[fit, 2 * k, other], steps[fit, 2 * k + 1, other] = (
                    -down * follows,
                    up * follows,
                )
    return steps, lengths


@kernel(read(2), read(2), read(1), brief=True)
def _stretches(heights: Floats, lengths: Floats, reach: Floats) -> Floats:
    fits, count = lengths.shape
    stretches = np.ones((fits, count))
    for fit in range(fits):
        for step in range(count):
            if lengths[fit, step] != 0:
                height = heights[fit, step] / reach[fit]
                is_trusted = _LEAST_TRUSTED <= height <= _MOST_TRUSTED
                stretches[fit, step] = height**_STRETCH_POWER if is_trusted else math.inf
    return stretches


@inner()
def _holds(window: tuple[float, float], stretches: Floats) -> bool:
    """Whether all of them lie in it."""
    is_within = True
    for stretch in stretches:
        is_within &= window[0] <= stretch <= window[1]
    return is_within


@kernel(read(2), read(3), read(1, BOOL), brief=True)
def triage(stretches: Floats, of_derived: Floats, is_blind: Flags) -> tuple[Flags, Flags]:
    """Marks the fits whose parameters' intervals are to be stretched; and the quantities, (fits,
    parameters + derived), that must be traced. All are, for a fit that the screen `is_blind` to.

    If one parameter's interval is off, so is the parabola, and none is taken on trust.
    """
    fits, size, derived = len(stretches), stretches.shape[1] // 2, of_derived.shape[1]
    check_shapes(len(of_derived) == len(is_blind) == fits)
    is_stretched, due = np.zeros(fits, np.bool_), np.ones((fits, size + derived), np.bool_)
    for fit in range(fits):
        own, is_trusted = stretches[fit], not is_blind[fit]
        for stretch in own:
            is_trusted &= stretch < math.inf
        if not is_trusted:
            continue
        is_stretched[fit] = not _holds(_NEAR, own)
        for k in range(size):
            due[fit, k] = not _holds(_MILD, own[2 * k : 2 * k + 2])
        window = _VERY_NEAR if is_stretched[fit] else _NEAR
        for k in range(derived):
            due[fit, size + k] = not _holds(window, of_derived[fit, k])
    return is_stretched, due
