"""The search for one end of a profile interval. It sees only numbers, and so serves any objective.

A walk names a target for its quantity, is told the profile's height there, and names the next. The
height is the square root of the objective's rise, as a share of that at the end. It is 0 at the
estimate and 1 at the end, and for a linear model it is a straight line between them.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from fitd.runtime.record import Record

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
#: The height of a target that a derived quantity could not move towards at all.
_OUT_OF_RANGE = 1e3


class End(Record, frozen=True, gc=False):
    """Of an interval."""

    #: Infinite if it is open.
    value: float
    #: The t statistic of that value, as a share of the critical one: 1, but less at a bound or at
    #: an open end.
    height: float = 1.0


class Zero(Enum):
    """What zero is to a quantity."""

    #: A value like any other.
    ORDINARY = auto()
    #: Where a term vanishes. Beyond it may lie another branch that fits well, so a walk looks there
    #: before it crosses.
    VISITED = auto()
    #: Where the curve may degenerate, or have its mirror image beyond. It is crossed with care.
    GUARDED = auto()
    #: The limit of a positive scale, which is never reached.
    UNREACHABLE = auto()


class _Point(NamedTuple):
    #: The quantity times the walk's sign, so that it grows outward.
    place: float
    #: Infinite where the refit failed.
    height: float


class Walk:
    """Steps outward until the height passes 1, and then narrows that bracket by interpolation.

    `first_step` has the walk's direction as its sign. The end is found once the height is within
    `tolerance` of 1, and a last interpolation leaves an error of about its square.
    """

    def __init__(
        self, estimate: float, first_step: float, bound: float, zero: Zero, tolerance: float
    ) -> None:
        self._sign = math.copysign(1.0, first_step)
        self._origin, self._bound = self._sign * estimate, self._sign * bound
        self._first_step, self._zero, self._tolerance = abs(first_step), zero, tolerance
        #: The points below a height of 1, from the estimate outward; and the nearest above it.
        self._inside = [_Point(self._origin, 0.0)]
        self._outside: _Point | None = None
        #: How long the step to the outside point was.
        self._leap = 0.0
        #: The refits that succeeded, in the order in which they were made.
        self._history = self._inside.copy()
        #: How many refits in a row fell inside; or outside, if it is negative.
        self._streak = 0
        #: The place of every refit.
        self._tried: list[float] = []
        #: The end, once it is known. It is infinite if it is open.
        self.end: float | None = None
        #: The height at the end, which is less than 1 if it is open or a bound.
        self.height = 1.0
        self._aim = min(self._origin + self._first_step, self._guard(), self._bound)
        if self._origin >= self._bound:
            self._stop_short(self._bound)

    @property
    def target(self) -> float:
        """The value at which to hold the quantity next."""
        return self._sign * self._aim

    def record(self, value: float, height: float) -> bool:
        """Take the outcome of a refit, whose `value` may have fallen short of the target. Says
        whether that lies inside the interval."""
        point, before = _Point(self._sign * value, height), self._inside[-1].place
        if not (point.place < math.inf and height < math.inf):
            point = _Point(self._aim, math.inf)
        elif point.place <= before:
            point = _Point(self._aim, _OUT_OF_RANGE)
        else:
            self._history.append(point)
        is_inside = point.height < 1
        if is_inside:
            if self._aim == 0 and self._zero is Zero.VISITED:
                self._zero = Zero.ORDINARY
            self._inside.append(point)
            self._streak = max(self._streak, 0) + 1
            if self._outside and self._outside.place <= max(point.place, self._aim):
                self._outside = None
        else:
            self._outside, self._leap = point, point.place - before
            self._streak = min(self._streak, 0) - 1
        self._tried.append(point.place)
        self._choose(point)
        return is_inside

    def _choose(self, latest: _Point) -> None:
        guess, inner = self._interpolated(), self._inside[-1].place
        if abs(latest.height - 1) < _EXACT:
            guess = latest.place
        if self._has_arrived(latest, guess):
            self.end = self._sign * min(guess, self._bound)
        elif inner >= self._bound:
            self._stop_short(self._bound)
        elif self._outside:
            self._narrow(guess, *self._outside)
        else:
            self._extend(guess)

    def _has_arrived(self, latest: _Point, guess: float) -> bool:
        """One refit cannot show that the profile is rising there, so two must."""
        if abs(latest.height - 1) < _EXACT:
            return True
        if abs(latest.height - 1) > self._tolerance or len(self._history) < 3:
            return False
        earlier = self._history[-2]
        is_rising = (latest.height - earlier.height) * (latest.place - earlier.place) >= 0
        allowed = _GROWTH * self._tolerance * (latest.place - self._origin)
        return is_rising and abs(guess - latest.place) <= allowed

    def _stop_short(self, place: float) -> None:
        self.end = self._sign * place + 0.0
        self.height = max(point.height for point in self._inside)

    def _extend(self, guess: float) -> None:
        """No point is known to lie outside yet."""
        (before, _), (inner, _) = self._inside[-2:]
        distance, advance, is_level = inner - self._origin, inner - before, self._is_level()
        furthest = inner + max((_GROWTH - 1) * distance, self._first_step)
        if advance < (self._aim - before) / 2:
            # A derived quantity nears the limit of its range, as a square does zero.
            if advance * _HORIZON < distance:
                return self._stop_short(0.0 if abs(inner) * _FAR < advance * _HORIZON else inner)
            furthest = inner + (_GROWTH - 1) * advance
        is_far = distance > (_FAR if is_level else _HORIZON) * self._first_step
        if is_far or len(self._tried) >= _MOST_REFITS:
            return self._stop_short(self._bound)
        guard = self._guard()
        if guard < 0 and inner / self._origin < (_NEAR_ZERO if is_level else 1 / _HORIZON):
            if self._zero is Zero.UNREACHABLE:
                return self._stop_short(self._bound)
            guess = guard = -inner
        self._aim = min(guess if guess > inner else math.inf, furthest, guard, self._bound)
        return None

    def _guard(self) -> float:
        """The furthest that the next step may go towards zero."""
        inner = self._inside[-1].place
        if inner >= 0 or self._zero is Zero.ORDINARY:
            return math.inf
        return 0.0 if self._zero is Zero.VISITED else inner / _SHRINKAGE

    def _is_level(self) -> bool:
        """Whether the last step gained next to nothing, and no more than the one before."""
        if len(self._inside) < 3:
            return False
        first, second, third = (point.height for point in self._inside[-3:])
        return third - second <= min(_LEVEL * (1 - third), max(second - first, _HEIGHT_NOISE))

    def _narrow(self, guess: float, outer: float, outer_height: float) -> None:
        """The end lies between the last point inside and `outer`."""
        inner = self._inside[-1].place
        width, size = outer - inner, outer - self._origin
        spans_zero = inner <= 0 <= outer
        if not spans_zero:
            size = min(size, max(abs(inner), abs(outer)))
        least_width = max(self._tolerance * size / _GROWTH, _GROWTH * math.ulp(outer))
        if self._streak > 1 and not guess < outer and width < self._leap / _GROWTH:
            # The profile points beyond. That refit may have stuck in a local minimum, so it is made
            # again from this nearer start.
            self._aim = outer
        elif width <= least_width or len(self._tried) >= _MOST_REFITS:
            self._stop_at_edge(outer_height, spans_zero)
        elif inner < guess < outer and self._is_converging(guess):
            self._aim = guess
        elif not spans_zero and not 1 / _DECADES_APART < outer / inner < _DECADES_APART:
            self._aim = inner * math.sqrt(outer / inner)
        else:
            self._aim = inner + width / (_SHRINKAGE if self._streak < -1 else 2)

    def _is_converging(self, guess: float) -> bool:
        """Brent's test: the step to the guess is under half of the step before the last."""
        if len(self._tried) < 3:
            return True
        first, second, third = self._tried[-3:]
        return abs(guess - third) < abs(second - first) / 2

    def _stop_at_edge(self, outer_height: float, is_at_zero: bool) -> None:
        """The profile jumps here, or refits fail beyond. That is the edge of the curve's domain, or
        else an overflow on the way to an open end."""
        inner, height = self._inside[-1]
        halfway = [own for own in self._inside if own.place <= (self._origin + inner) / 2][-1]
        is_level = inner > self._origin and height - halfway.height <= _LEVEL * (1 - height)
        if is_at_zero:
            self._stop_short(0.0)
        elif outer_height == math.inf and (is_level or self._zero is not Zero.GUARDED):
            self._stop_short(self._bound)
        else:
            self.end = self._sign * inner

    def _interpolated(self) -> float:
        """Where the last three points put a height of 1, by inverse quadratic interpolation; or the
        last two, if that would change their step by more than half. NaN if they cannot say."""
        points = self._history[-3:]
        if len(points) < 2 or points[-1].height == points[-2].height:
            return math.nan
        in_logs = self._zero is Zero.UNREACHABLE
        places = [math.log(abs(place)) if in_logs else place for place, _ in points]
        heights = [height for _, height in points]
        slope = (places[-1] - places[-2]) / (heights[-1] - heights[-2])
        step = slope * (1 - heights[-1])
        if len(set(heights)) == 3:
            earlier_slope = (places[1] - places[0]) / (heights[1] - heights[0])
            bend = (slope - earlier_slope) / (heights[2] - heights[0])
            correction = bend * (1 - heights[2]) * (1 - heights[1])
            if abs(correction) <= abs(step) / 2:
                step += correction
        if in_logs:
            return points[-1].place * math.exp(min(step, math.log(_HORIZON)))
        return points[-1].place + step
