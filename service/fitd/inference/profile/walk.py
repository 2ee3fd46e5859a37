"""The search for one end of a profile interval. It sees only numbers, and so serves any objective.

A walk names a target for its quantity, is told the profile's height there, and names the next. The
height is the square root of the objective's rise, as a share of that at the end. It is 0 at the
estimate and 1 at the end, and for a linear model it is a straight line between them.

It steps outward until the height passes 1, and then narrows that bracket by interpolation. Its
state is a record, so that the kernels of `trace.py` can step many walks in one call.
"""

import math
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.jit import inner

#: No step multiplies the distance from the estimate by more than this, lest it leap over the first
#: rise; and none divides a guarded quantity by more than the second.
_GROWTH, _SHRINKAGE = 4.0, 8.0
#: A step that gains less than this share of the height still lacking finds the profile level. Where
#: it nears its limit as 1/distance, all further steps together would gain a third as much again.
_LEVEL = 0.02
#: Refits are not exact, so gains in height of this size cannot be compared.
_HEIGHT_NOISE = 1e-5
#: A height that is this near 1 is no chance.
_EXACT = 1e-7
#: A level profile is open after this many first steps, or this near zero beside the estimate.
_FAR, _NEAR_ZERO = 100.0, 1e-3
#: Beyond this ratio of sizes, the arithmetic of a refit is mostly rounding.
_HORIZON = 1e12
#: A bracket whose ends differ in size by more than this is halved on the log scale.
_DECADES_APART = 16.0
#: An ordinary end takes 2 to 5 refits, an open one about 8, and the edge of a domain about 30.
_MOST_REFITS = 80
#: The estimate, those refits, and one that is made again.
_MOST_POINTS = _MOST_REFITS + 2
#: The height of a target that a derived quantity could not move towards at all.
_OUT_OF_RANGE = 1e3


class Zero(IntEnum):
    """What zero is to a quantity."""

    #: A value like any other.
    ORDINARY = 0
    #: Where a term vanishes. Beyond it may lie another branch that fits well, so a walk looks there
    #: before it crosses.
    VISITED = 1
    #: Where the curve may degenerate, or have its mirror image beyond. It is crossed with care.
    GUARDED = 2
    #: The limit of a positive scale, which is never reached.
    UNREACHABLE = 3


#: A place is the quantity times the walk's sign, so that it grows outward.
WALK = np.dtype(
    [
        ("sign", np.float64),
        # The places of the estimate, of the bound and of the next refit.
        ("origin", np.float64),
        ("bound", np.float64),
        ("aim", np.float64),
        ("first_step", np.float64),
        # Of the place by the height at the estimate, as `_slope` takes it; NaN if it is not known.
        ("first_slope", np.float64),
        ("tolerance", np.float64),
        ("zero", np.int64),
        # The points below a height of 1, from the estimate outward.
        ("inside", np.int64),
        ("inside_places", np.float64, _MOST_POINTS),
        ("inside_heights", np.float64, _MOST_POINTS),
        # The nearest point above it, if there is one; and how long the step to that was. Its height
        # is infinite if the refit failed.
        ("has_outer", np.bool_),
        ("outer", np.float64),
        ("outer_height", np.float64),
        ("leap", np.float64),
        # How many refits were made, and the places of the last three.
        ("refits", np.int64),
        ("tried", np.float64, 3),
        # How many points are known, which are the estimate and the refits that succeeded; and the
        # last three of them.
        ("points", np.int64),
        ("places", np.float64, 3),
        ("heights", np.float64, 3),
        # How many refits in a row fell inside; or outside, if it is negative.
        ("streak", np.int64),
        # The end is infinite if it is open. Its height is less than 1 if it is open or a bound.
        ("has_ended", np.bool_),
        ("end", np.float64),
        ("end_height", np.float64),
    ],
    align=True,
)
#: A record of that type.
Walk: TypeAlias = Any


@inner()
def begin(
    walk: Walk,
    estimate: float,
    first_step: float,
    margin: float,
    bound: float,
    zero: int,
    tolerance: float,
) -> None:
    """Set out, from a record of zeros. `first_step` has the walk's direction as its sign. `margin`
    is the distance at which the profile's tangent reaches a height of 1, or NaN.

    The end is found once the height is within `tolerance` of 1, and a last interpolation leaves an
    error of about its square.
    """
    walk.sign = math.copysign(1.0, first_step)
    walk.origin, walk.bound = walk.sign * estimate, walk.sign * bound
    walk.first_step, walk.zero, walk.tolerance = abs(first_step), zero, tolerance
    walk.first_slope = margin / walk.origin if zero == Zero.UNREACHABLE else margin
    walk.end_height = 1.0
    _add_point(walk, walk.origin, 0.0)
    _add_inside(walk, walk.origin, 0.0)
    walk.aim = min(walk.origin + walk.first_step, _guard(walk), walk.bound)
    if walk.origin >= walk.bound:
        _stop_short(walk, walk.bound)


@inner()
def target_of(walk: Walk) -> float:
    """The value at which to hold the quantity next."""
    return float(walk.sign * walk.aim)


@inner()
def record(walk: Walk, value: float, height: float) -> bool:
    """Take the outcome of a refit, whose `value` may have fallen short of the target. Says whether
    that lies inside the interval."""
    place, before = walk.sign * value, _last_inside(walk)
    if not (place < math.inf and height < math.inf):
        place, height = walk.aim, math.inf
    elif place <= before:
        place, height = walk.aim, _OUT_OF_RANGE
    else:
        _add_point(walk, place, height)
    if height < 1:
        if walk.aim == 0 and walk.zero == Zero.VISITED:
            walk.zero = Zero.ORDINARY.value
        _add_inside(walk, place, height)
        walk.streak = max(walk.streak, 0) + 1
        if walk.outer <= max(place, walk.aim):
            walk.has_outer = False
    else:
        walk.has_outer, walk.outer, walk.outer_height = True, place, height
        walk.leap = place - before
        walk.streak = min(walk.streak, 0) - 1
    _push(walk.tried, place)
    walk.refits += 1
    _choose(walk, place, height)
    return height < 1


@inner()
def _push(last_three: Floats, value: float) -> None:
    last_three[0], last_three[1], last_three[2] = last_three[1], last_three[2], value


@inner()
def _add_point(walk: Walk, place: float, height: float) -> None:
    _push(walk.places, place)
    _push(walk.heights, height)
    walk.points += 1


@inner()
def _add_inside(walk: Walk, place: float, height: float) -> None:
    walk.inside_places[walk.inside], walk.inside_heights[walk.inside] = place, height
    walk.inside += 1


@inner()
def _last_inside(walk: Walk) -> float:
    """The furthest place that is known to lie inside."""
    return float(walk.inside_places[walk.inside - 1])


@inner()
def _choose(walk: Walk, place: float, height: float) -> None:
    """End the walk or aim its next refit, after one at this point."""
    is_exact = abs(height - 1) < _EXACT
    guess = place if is_exact else _interpolated(walk)
    if is_exact or _has_arrived(walk, place, height, guess):
        _stop(walk, min(guess, walk.bound))
    elif _last_inside(walk) >= walk.bound:
        _stop_short(walk, walk.bound)
    elif walk.has_outer:
        _narrow(walk, guess)
    else:
        _extend(walk, guess)


@inner()
def _has_arrived(walk: Walk, place: float, height: float, guess: float) -> bool:
    """One refit cannot show that the profile is rising there, so two must."""
    if abs(height - 1) > walk.tolerance or walk.points < 3:
        return False
    is_rising = (height - walk.heights[1]) * (place - walk.places[1]) >= 0
    allowed = _GROWTH * walk.tolerance * (place - walk.origin)
    return bool(is_rising and abs(guess - place) <= allowed)


@inner()
def _stop(walk: Walk, place: float) -> None:
    walk.has_ended, walk.end = True, walk.sign * place + 0.0


@inner()
def _stop_short(walk: Walk, place: float) -> None:
    """End where the height has not reached 1."""
    _stop(walk, place)
    walk.end_height = 0.0
    for k in range(walk.inside):
        walk.end_height = max(walk.end_height, walk.inside_heights[k])


@inner()
def _extend(walk: Walk, guess: float) -> None:
    """No point is known to lie outside yet."""
    before, inside = walk.inside_places[walk.inside - 2], _last_inside(walk)
    distance, advance, is_level = inside - walk.origin, inside - before, _is_level(walk)
    furthest = inside + max((_GROWTH - 1) * distance, walk.first_step)
    if advance < (walk.aim - before) / 2:
        # A derived quantity nears the limit of its range, as a square does zero.
        if advance * _HORIZON < distance:
            _stop_short(walk, 0.0 if abs(inside) * _FAR < advance * _HORIZON else inside)
            return
        furthest = inside + (_GROWTH - 1) * advance
    guard = _guard(walk)
    is_far = distance > (_FAR if is_level else _HORIZON) * walk.first_step
    is_at_zero = guard < 0 and inside / walk.origin < (_NEAR_ZERO if is_level else 1 / _HORIZON)
    if is_far or walk.refits >= _MOST_REFITS or (is_at_zero and walk.zero == Zero.UNREACHABLE):
        _stop_short(walk, walk.bound)
        return
    if is_at_zero:
        guess = guard = -inside
    walk.aim = min(guess if guess > inside else math.inf, furthest, guard, walk.bound)


@inner()
def _guard(walk: Walk) -> float:
    """The furthest that the next step may go towards zero."""
    if _last_inside(walk) >= 0 or walk.zero == Zero.ORDINARY:
        return math.inf
    return 0.0 if walk.zero == Zero.VISITED else _last_inside(walk) / _SHRINKAGE


@inner()
def _is_level(walk: Walk) -> bool:
    """Whether the last step gained next to nothing, and no more than the one before."""
    heights, last = walk.inside_heights, walk.inside - 1
    if last < 2:
        return False
    gain, earlier_gain = heights[last] - heights[last - 1], heights[last - 1] - heights[last - 2]
    return bool(gain <= min(_LEVEL * (1 - heights[last]), max(earlier_gain, _HEIGHT_NOISE)))


@inner()
def _narrow(walk: Walk, guess: float) -> None:
    """The end lies between the last point inside and the outer one."""
    inside, outer = _last_inside(walk), walk.outer
    width, size = outer - inside, outer - walk.origin
    spans_zero = inside <= 0 <= outer
    if not spans_zero:
        size = min(size, max(abs(inside), abs(outer)))
    least_width = max(walk.tolerance * size / _GROWTH, _GROWTH * EPSILON * abs(outer))
    if walk.streak > 1 and not guess < outer and width < walk.leap / _GROWTH:
        # The profile points beyond. That refit may have stuck in a local minimum, so it is made
        # again from this nearer start.
        walk.aim = outer
    elif width <= least_width or walk.refits >= _MOST_REFITS:
        _stop_at_edge(walk, spans_zero)
    elif inside < guess < outer and _is_converging(walk, guess):
        walk.aim = guess
    elif not spans_zero and not 1 / _DECADES_APART < outer / inside < _DECADES_APART:
        walk.aim = inside * math.sqrt(outer / inside)
    else:
        walk.aim = inside + width / (_SHRINKAGE if walk.streak < -1 else 2.0)


@inner()
def _is_converging(walk: Walk, guess: float) -> bool:
    """Brent's test: the step to the guess is under half of the step before the last."""
    tried = walk.tried
    return bool(walk.refits < 3 or abs(guess - tried[2]) < abs(tried[1] - tried[0]) / 2)


@inner()
def _stop_at_edge(walk: Walk, is_at_zero: bool) -> None:
    """The profile jumps here, or refits fail beyond. That is the edge of the curve's domain, or
    else an overflow on the way to an open end."""
    inside, halfway = _last_inside(walk), walk.inside - 1
    height = walk.inside_heights[halfway]
    while halfway and walk.inside_places[halfway] > (walk.origin + inside) / 2:
        halfway -= 1
    gain = height - walk.inside_heights[halfway]
    is_level = inside > walk.origin and gain <= _LEVEL * (1 - height)
    if is_at_zero:
        _stop_short(walk, 0.0)
    elif walk.outer_height == math.inf and (is_level or walk.zero != Zero.GUARDED):
        _stop_short(walk, walk.bound)
    else:
        _stop(walk, inside)


@inner()
def _interpolated(walk: Walk) -> float:
    """Where the last three points put a height of 1, by inverse quadratic interpolation; or the
    last two, if that would change their step by more than half. NaN if they cannot say.

    After the first refit, the tangent at the estimate stands for the third point.
    """
    heights = walk.heights
    if walk.points < 2 or heights[2] == heights[1]:
        return math.nan
    slope, bend = _slope(walk, 1), 0.0
    if walk.points == 2:
        bend = (slope - walk.first_slope) / heights[2]
    elif heights[0] != heights[1] and heights[0] != heights[2]:
        bend = (slope - _slope(walk, 0)) / (heights[2] - heights[0])
    step, correction = slope * (1 - heights[2]), bend * (1 - heights[2]) * (1 - heights[1])
    if abs(correction) <= abs(step) / 2:
        step += correction
    if walk.zero == Zero.UNREACHABLE:
        return float(walk.places[2] * math.exp(min(step, math.log(_HORIZON))))
    return float(walk.places[2] + step)


@inner()
def _slope(walk: Walk, k: int) -> float:
    """Of the place by the height, from one of the last three points to the next. A positive scale
    is followed in its logarithm."""
    before, after = walk.places[k], walk.places[k + 1]
    change = math.log(after / before) if walk.zero == Zero.UNREACHABLE else after - before
    return float(change / (walk.heights[k + 1] - walk.heights[k]))
