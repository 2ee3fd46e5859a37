"""The lone wild rows that a robust spline's smoothing is chosen without.

A robust loss bounds a row's pull, but where few rows hold the curve, as at its ends, that pull
still bends it. The bend asks for a smaller λ, which lets it grow until the curve passes through the
row and no residual shows it. So each row is judged by what the others predict for it, in a
least-squares fit without the suspects. Several rows that leave the curve together are a real
feature, and stay.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitd.data.observations import Observations
from fitd.data.rows import Block, HeldRows
from fitd.models.linear.spline import SplineSpec
from fitd.models.model import leverages
from fitd.objectives.m_estimators import NORMAL_MEDIAN
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import EPSILON, Flags, Floats
from fitd.runtime.budget import Deadline
from fitd.selection.taming import with_other_rows

#: With fewer distinct x, too few are left to judge by. With more rows, each coefficient has twenty,
#: and one of them cannot bend the curve.
_FEWEST_PLACES, _MOST_ROWS = 8, 10_000
#: The share of clean data sets in which some row may pass for wild.
_LEVEL = 0.01
#: Under normal noise, a median size is as precise as a standard deviation of this share of rows.
_MEDIAN_EFFICIENCY = 0.37
#: So many neighbours are a feature, if all lie this many deviations to one side.
_SEVERAL, _ASTRAY = 3, 2.5
#: A row is gross if it misses by this many deviations, and by the whole range of the others.
_GROSS = 20.0
#: From one row to the next, a bend grows by less than this factor.
_STEEPEST = 6.0
#: A row is a first suspect this many deviations from the median of its neighbours.
_SUSPECT = 4.0
#: The noise near a row is measured on so many, and discounted by this factor, which chance gives.
_NEARBY_ROWS, _LOUDER = 15, 1.25
#: Residuals below this share of the largest y are rounding.
_ROUNDING = 1e-10
_MOST_TURNS = 8


class Spikes(NamedTuple):
    """What the search for them found."""

    #: The very same data, if they have none.
    rest: Observations
    #: The gross ones, and the y that the other rows predict for them.
    gross: Block | None = None
    expected: Floats = np.empty(0)

    def have_drawn(self, fit: Estimate) -> bool:
        """Whether this fit lies nearer a gross spike than where the other rows would have it."""
        if self.gross is None or not len(self.expected):
            return False
        curve = fit.problem.model.at(self.gross.x, fit.params)
        return bool((np.abs(curve - self.gross.y) < np.abs(curve - self.expected)).any())


def find_spikes(
    data: Observations, fit: Callable[[Observations, int], Estimate], deadline: Deadline
) -> Spikes:
    """`fit` gives least squares with its own choice of λ, where so many rows have no weight."""
    count = data.rows.count
    if count > _MOST_ROWS:
        return Spikes(data)
    whole = data.rows.sample(count)
    if len(np.unique(whole.x)) < _FEWEST_PLACES:
        return Spikes(data)

    def held(rows: Block) -> HeldRows:
        return HeldRows.split(rows, SplineSpec().width(1), deadline)

    rows = whole.take(whole.x[:, 0].argsort(kind="stable"))
    wild, real, middle = _suspects(rows), np.zeros(count, bool), np.median(rows.y)
    for _ in range(_MOST_TURNS):
        deadline.check()
        others = Block(rows.x, np.where(wild, middle, rows.y), rows.weights * ~wild)
        found = fit(with_other_rows(data, held(others)), int(wild.sum()))
        scores = _studentised(held(rows), wild, found)
        sizes, expected = np.abs(scores), found.problem.model.at(rows.x, found.params)
        gross = (sizes > _GROSS) & (np.abs(rows.y - expected) > np.ptp(rows.y[~wild]))
        # A wild row that is still in the fit makes its neighbours look wild, but less so.
        is_worst = sizes >= _windows(sizes * ~wild).max(axis=1)
        # A feature's rows are back for good, or else ever more of it would be left out.
        real |= wild & _features(scores, wild, gross, real)
        before, wild = wild, (sizes > _limit(wild)) & (wild | is_worst) & ~real
        if (wild == before).all():
            break
    wild &= ~_features(scores, wild, gross, real)
    if not wild.any():
        return Spikes(data)
    rest = with_other_rows(data, held(rows.take(~wild)))
    return Spikes(rest, rows.take(wild & gross), expected[wild & gross])


def _suspects(rows: Block) -> Flags:
    """The rows far from a running median (Hampel's filter); and the ends, which it cannot judge."""
    roots = np.sqrt(rows.weights)
    steps = np.diff(rows.y) * np.minimum(roots[1:], roots[:-1])
    sizes = np.abs(rows.y - np.median(_windows(rows.y), axis=1)) * roots
    suspects = sizes > _SUSPECT * np.median(np.abs(steps)) / NORMAL_MEDIAN
    suspects[: _SEVERAL - 1] = suspects[1 - _SEVERAL :] = True
    return suspects


def _windows(values: Floats | Flags) -> Floats:
    """Each row's value with its neighbours', of which a run that is no feature is a minority."""
    return sliding_window_view(np.pad(values, _SEVERAL - 1, "reflect"), 2 * _SEVERAL - 1)


def _studentised(held: HeldRows, left_out: Flags, fit: Estimate) -> Floats:
    """√w r / √(1 − leverage), or 1 + leverage for a row that was left out, in robust deviations."""
    model, rows = fit.problem.model, held.sample(held.count)
    at_fit = model, fit.params, fit.information.unit_root
    shares = np.concatenate([leverages(block, *at_fit) for block in held.blocks])
    variances = np.maximum(np.where(left_out, 1 + shares, 1 - shares), EPSILON) / rows.weights
    scores = (rows.y - model.at(rows.x, fit.params)) / np.sqrt(variances)
    rounding = _ROUNDING * np.sqrt(rows.weights.mean()) / fit.problem.data.y_scale
    return scores / np.maximum(_deviations(np.abs(scores)), rounding)


def _deviations(sizes: Floats) -> Floats:
    """Of the noise at each row: that of all the rows, unless those nearby are clearly louder."""
    window = min(_NEARBY_ROWS, len(sizes))
    nearby = np.median(sliding_window_view(sizes, window), axis=1)
    firsts = (np.arange(len(sizes)) - window // 2).clip(0, len(sizes) - window)
    return np.maximum(np.median(sizes), nearby[firsts] / _LOUDER) / NORMAL_MEDIAN


def _limit(left_out: Flags) -> float:
    """Bonferroni's, by Student's t."""
    from scipy.special import stdtrit  # Slow to import, and seldom needed.

    spare = max(_MEDIAN_EFFICIENCY * (~left_out).sum(), 1.0)
    return -float(stdtrit(spare, _LEVEL / 2 / len(left_out)))


def _features(scores: Floats, wild: Flags, gross: Flags, known: Flags) -> Flags:
    """The rows that leave the curve in company, and the wild ones around them.

    That is several on one side; or two, if one is not gross and is the foot of a slope up to the
    other. `known` are those found before.
    """
    marked = known.copy()
    for side in (scores, -scores):
        runs = sliding_window_view(side, _SEVERAL).min(axis=1) > _ASTRAY
        foot, top = np.sort(sliding_window_view(side, 2)).T
        slopes = (foot > _ASTRAY) & (top < _STEEPEST * foot) & ~(gross[1:] & gross[:-1])
        marked[: len(runs)] |= runs
        marked[: len(slopes)] |= slopes
    # Without a feature's rows the fit swings from side to side, so those around it look wild too.
    while (reached := wild & ~marked & _windows(marked).any(axis=1)).any():
        marked |= reached
    return marked
