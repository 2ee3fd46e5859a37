"""Where to try λ. Each search follows the data's scale, so that no edge hides the optimum."""

import math
from collections.abc import Callable

import numpy as np

from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError

#: The loss on left-out rows, in scaled units, for each λ of a descending list.
Scorer = Callable[[Floats], Floats]
#: Scores by λ.
Scores = dict[float, float]

#: Scores within this share of each other are tied.
TIE = 1e-10
#: Two such steps are a factor of 1.47, so the best of a grid is well within 1.5 of the minimum.
_STEPS_PER_DECADE = 12
#: A path is followed for this many decades before its scores decide whether to go on.
_FIRST_DECADES = 3
#: A ridge weighs squares of singular values that may span 1e30, so no range is wider than this.
_MOST_DECADES = 60
#: The end of a path is its last half decade.
_TAIL = _STEPS_PER_DECADE // 2
#: Scores that differ by a factor of this are still moving.
_MOVING = 1.03
#: Gains under these shares of the score are not followed up: near the grid, and far beyond it.
_LEAST_GAIN, _LEAST_FAR_GAIN = 1e-4, 1e-3
#: A search by halving strides by the first factor, and ends below the second.
_FIRST_STRIDE, _LAST_STRIDE = 30.0, 1.3
#: It takes at most this many strides across the expected range, and this many beyond each end.
_MOST_STRIDES, _MOST_EXTENSIONS = 20, 6


def check_strengths(lowest: float, highest: float) -> None:
    """Refuse a range of λ that doubles cannot hold."""
    if not 0 < lowest <= highest < math.inf:
        raise FitError("λ would overflow in these units. Rescale x or y.", "/penalty/lambda")


def _descending(high: float, decades: float, per_decade: float) -> Floats:
    return high * 10 ** (-np.arange(round(decades * per_decade) + 1) / per_decade)


def scored(scorer: Scorer, grid: Floats) -> Scores:
    """By λ. One that cannot be scored gets infinity."""
    found = np.nan_to_num(scorer(grid), nan=np.inf, posinf=np.inf)
    return dict(zip(grid.tolist(), found.tolist(), strict=True))


def best_of(scores: Scores) -> float:
    """The largest λ with the lowest score, so that rounding does not steer a search where the
    scores are level."""
    lowest = min(scores.values())
    return max(at for at, score in scores.items() if score <= lowest + TIE * abs(lowest))


def search_all_at_once(scorer: Scorer, low: float, high: float) -> Scores:
    """For a scorer that is cheap by the λ: a coarse grid from far above `high` to far below `low`,
    and then a fine one around the best."""
    decades = min(np.nan_to_num(np.log10(high / low), posinf=0.0), _MOST_DECADES) + 2
    above = _descending(10**7 * high, decades=5, per_decade=1)
    within = _descending(10 * high, decades, per_decade=3)
    below = _descending(within[-1] / 10, decades=12, per_decade=0.5)
    coarse = np.concatenate([above, within, below])
    scores = scored(scorer, coarse)

    best = int(np.argmax(coarse == best_of(scores)))
    top, bottom = coarse[max(best - 1, 0)], coarse[min(best + 1, len(coarse) - 1)]
    span = np.nan_to_num(np.log10(top / bottom), posinf=0)
    fine = _descending(top, span, _STEPS_PER_DECADE)[1:-1]
    is_new = np.abs(np.log(fine / coarse[best])) > 0.01
    return scores | scored(scorer, fine[is_new])


def search_path(scorer: Scorer, largest: float, decades: int) -> Scores:
    """Down from the λ that zeroes everything, and on for as long as the best is near the end, or
    the scores there are close to it and still moving. A term may yet come in after a long plateau,
    so the rest of the way is tried once a decade."""
    grid = _descending(largest, decades, _STEPS_PER_DECADE)
    check_strengths(grid[-1], grid[0])
    done = _FIRST_DECADES * _STEPS_PER_DECADE + 1
    scores = scored(scorer, grid[:done])
    while done < len(grid) and _end_is_promising(list(scores.values())):
        scores |= scored(scorer, grid[done : done + _STEPS_PER_DECADE])
        done += _STEPS_PER_DECADE

    rest = grid[done - 1 + _STEPS_PER_DECADE :: _STEPS_PER_DECADE]
    further = scored(scorer, rest) if len(rest) else {}
    lowest = min(further.values(), default=math.inf)
    if not lowest < (1 - _LEAST_FAR_GAIN) * min(scores.values()):
        return scores
    good = (1 + _LEAST_FAR_GAIN) * lowest
    first = next(strength for strength, score in further.items() if score <= good)
    within_a_decade = (grid < 9 * first) & (grid > first / 9)
    return further | scores | scored(scorer, grid[within_a_decade])


def _end_is_promising(scores: list[float]) -> bool:
    tail, best_before = scores[-_TAIL:], min(scores[:-_TAIL], default=0.0)
    if max(tail) > _MOVING * min(tail):
        return min(tail) < 2 * best_before
    return min(tail) < (1 - _LEAST_GAIN) * best_before


def search_by_halving(scorer: Scorer, low: float, high: float) -> Scores:
    """For a scorer that refits: long strides, and then ever shorter ones around the best."""
    stride = _FIRST_STRIDE
    count = min(math.ceil(math.log(high / low, stride)), _MOST_STRIDES) + 2
    scores = scored(scorer, high * stride ** -np.arange(-1.0, count - 1))
    for end_of, factor in ((max, stride), (min, 1 / stride)):
        for _ in range(_MOST_EXTENSIONS):
            end = end_of(scores)
            others = min((score for at, score in scores.items() if at != end), default=0)
            if not scores[end] < (1 - _LEAST_GAIN) * others:
                break
            scores |= scored(scorer, np.array([end * factor]))
    while stride > _LAST_STRIDE:
        stride = math.sqrt(stride)
        scores |= scored(scorer, best_of(scores) * np.array([stride, 1 / stride]))
    return scores
