"""Which fits need profiles: those whose objective rises amiss at one of Wald's ends.

Each step goes to an end along the covariance's column, as the profile of a linear model does.
"""

import math
from collections.abc import Sequence

import numpy as np

from fitd.inference.derived import Quantity
from fitd.inference.profile.surface import Surface
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.jit import BOOL, kernel, read
from fitd.runtime.record import Record

#: How far one of Wald's ends may seem to be off, as a share of its distance from the estimate. A
#: fifth is allowed, and the rest is room for the screen's own error: see benchmarks/studies/.
_ALLOWED = 0.15
#: A sample's estimate of √rise is rougher, so it must come this near.
_ALLOWED_ON_SAMPLE = 0.05
_SIDES = np.array([-1.0, 1.0])


class Parabolas(Record, frozen=True):
    """Fits of one model, as Wald's intervals see them, in the caller's units."""

    #: (fits, parameters).
    values: Floats
    #: (fits, parameters, directions): K with K Kᵀ the covariance for unit noise.
    unit_roots: Floats
    #: √rise at an end, for each fit: t times the noise.
    reach: Floats
    #: (fits, [lower, upper], parameters), if there are bounds.
    bounds: Floats | None
    #: Which parameters are positive scales.
    is_scale: Flags


def stacked_roots(roots: Sequence[Floats]) -> Floats:
    """With columns of zeros for those that have fewer than others."""
    try:
        return np.array(roots)
    except ValueError:
        stacked = np.zeros((len(roots), len(roots[0]), max(root.shape[1] for root in roots)))
        for room, root in zip(stacked, roots, strict=True):
            room[:, : root.shape[1]] = root
        return stacked


def is_near_parabola(heights: Floats, lengths: Floats) -> bool:
    """Whether a sample of the rows shows a parabola clearly enough to stand for them all."""
    return bool((np.abs(heights - lengths) <= _ALLOWED_ON_SAMPLE * lengths).all())


def doubtful_parameters(surface: Surface, wald: Parabolas) -> Flags:
    """For each fit, whether any parameter's interval may be misleading. Then all are profiled,
    since one that looks right alone often is not."""
    steps, lengths = _steps_to_ends(wald.values, wald.unit_roots, wald.reach, wald.is_scale)
    doubtful = _any_off(surface.heights(steps, lengths), lengths, wald.reach)
    return doubtful if wald.bounds is None else doubtful | _leave_bounds(wald, steps).any(axis=1)


def doubtful_quantity(surface: Surface, wald: Parabolas, quantity: Quantity) -> Flags:
    """For each fit, whether a derived quantity's interval may be misleading."""
    fits, size = wald.values.shape
    slopes = (quantity.gradient_at(wald.values)[:, None] @ wald.unit_roots)[:, 0]
    unit_errors = np.hypot.reduce(slopes, axis=1, initial=0.0)
    # (fits, sides, directions), of length 1.
    directions = _SIDES[:, None] * (slopes / unit_errors[:, None])[:, None]
    reach = np.repeat(wald.reach[:, None], 2, axis=1)
    steps = np.ascontiguousarray(reach[..., None] * directions @ wald.unit_roots.mT)
    ends = (wald.values[:, None] + steps).reshape(-1, size)
    moves = _SIDES * (quantity.at(ends).reshape(fits, 2) - quantity.at(wald.values)[:, None])
    # Where the gradient has turned, the same rise would take the quantity further another way.
    turned = _SIDES[:, None] * (quantity.gradient_at(ends).reshape(fits, 2, size) @ wald.unit_roots)
    moves += reach * (np.hypot.reduce(turned, axis=2, initial=0.0) - (turned * directions).sum(2))
    ratios = moves / (surface.heights(steps, reach) * unit_errors[:, None])
    doubtful = ~(np.abs(ratios - 1) <= _ALLOWED)
    return (doubtful if wald.bounds is None else doubtful | _leave_bounds(wald, steps)).any(axis=1)


def _leave_bounds(wald: Parabolas, steps: Floats) -> Flags:
    assert wald.bounds is not None
    ends = wald.values[:, None] + steps
    return ((ends < wald.bounds[:, :1]) | (ends > wald.bounds[:, 1:])).any(axis=2)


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
def _any_off(heights: Floats, lengths: Floats, reach: Floats) -> Flags:
    off = np.zeros(len(reach), np.bool_)
    for fit in range(len(reach)):
        for step in range(heights.shape[1]):
            is_near = abs(reach[fit] / heights[fit, step] - 1) <= _ALLOWED
            off[fit] |= lengths[fit, step] != 0 and not is_near
    return off
