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

#: Two such steps are a factor of 1.47, so the best of a grid is well within 1.5 of the minimum.
_STEPS_PER_DECADE = 12


def check_strengths(lowest: float, highest: float) -> None:
    """Refuse a range of λ that doubles cannot hold."""
    if not 0 < lowest <= highest < math.inf:
        raise FitError("λ would overflow in these units. Rescale x or y.", "/penalty/lambda")


def _descending(high: float, decades: float, per_decade: float) -> Floats:
    return high * 10 ** (-np.arange(round(decades * per_decade) + 1) / per_decade)


def scored(scorer: Scorer, grid: Floats) -> Scores:
    found = np.nan_to_num(scorer(grid), nan=np.inf, posinf=np.inf)
    return dict(zip(grid.tolist(), found.tolist(), strict=True))


def best_of(scores: Scores) -> float:
    return min(scores, key=scores.__getitem__)


def search_all_at_once(scorer: Scorer, low: float, high: float) -> Scores:
    """For a scorer that is cheap by the λ: a coarse grid from far above `high` to far below `low`,
    and then a fine one around the best."""
    decades = min(np.nan_to_num(np.log10(high / low), posinf=0.0), 60) + 2
    above, within = _descending(1e7 * high, 5, 1), _descending(10 * high, decades, 3)
    coarse = np.concatenate([above, within, _descending(within[-1] / 10, 12, 0.5)])
    scores = scored(scorer, coarse)
    best = int(np.argmax(coarse == best_of(scores)))
    top, bottom = coarse[max(best - 1, 0)], coarse[min(best + 1, len(coarse) - 1)]
    fine = _descending(top, np.nan_to_num(np.log10(top / bottom), posinf=0), _STEPS_PER_DECADE)[
        1:-1
    ]
    return scores | scored(scorer, fine[np.abs(np.log(fine / coarse[best])) > 0.01])


def search_path(scorer: Scorer, largest: float, decades: int) -> Scores:
    """Down from the λ that zeroes everything, and on for as long as the best is near the end, or
    the scores there are close to it and still moving. A term may yet come in after a long plateau,
    so the rest of the way is tried once a decade."""
    grid, done = _descending(largest, decades, _STEPS_PER_DECADE), 3 * _STEPS_PER_DECADE + 1
    check_strengths(grid[-1], grid[0])
    scores = scored(scorer, grid[:done])
    while done < len(grid):
        found = list(scores.values())
        lowest, highest, best = min(found[-6:]), max(found[-6:]), min(found[:-6], default=0.0)
        if not lowest < best * (2 if highest > 1.03 * lowest else 1 - 1e-4):
            break
        scores |= scored(scorer, grid[done : done + _STEPS_PER_DECADE])
        done += _STEPS_PER_DECADE
    rest = grid[done - 1 + _STEPS_PER_DECADE :: _STEPS_PER_DECADE]
    further = scored(scorer, rest) if len(rest) else {}
    lowest = min(further.values(), default=math.inf)
    if not lowest < 0.999 * min(scores.values()):
        return scores
    first = next(strength for strength, score in further.items() if score <= 1.001 * lowest)
    return further | scores | scored(scorer, grid[(grid < 9 * first) & (grid > first / 9)])


def search_by_halving(scorer: Scorer, low: float, high: float) -> Scores:
    """For a scorer that refits: long strides, and then ever shorter ones around the best."""
    stride = 30.0
    count = min(math.ceil(math.log(high / low, stride)), 20) + 2
    grid = high * stride ** -np.arange(-1.0, count - 1)
    scores = scored(scorer, grid)
    for edge, factor in ((max, stride), (min, 1 / stride)):
        for _ in range(6):
            last = edge(scores)
            if not scores[last] < (1 - 1e-4) * min(
                (s for k, s in scores.items() if k != last), default=0
            ):
                break
            scores |= scored(scorer, np.array([last * factor]))
    while stride > 1.3:
        stride = math.sqrt(stride)
        scores |= scored(scorer, best_of(scores) * np.array([stride, 1 / stride]))
    return scores
