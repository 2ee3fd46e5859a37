"""Drawing wild rows in, so that their size has no say in a choice.

Under a loss that resists outliers, a row far from the curve pulls by its side alone. Moving it
nearer, while it stays far, changes no fit that keeps clear of it, and takes the same amount from
each such candidate's absolute error. But left where it is, it would set the range of λ, the
tolerance of a tie and the start of each trial, and round away the errors of the other rows.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitd.data.observations import Observations, y_scale_for
from fitd.data.quantiles import weighted_quantile
from fitd.data.rows import STACK_ROWS, Block, Rows
from fitd.data.survey import merge_surveys, survey
from fitd.models.model import Model
from fitd.objectives.noise import NoiseModel
from fitd.problem.estimate import Estimate
from fitd.problem.noise import noise_model
from fitd.problem.small_samples import corrected_median_level
from fitd.runtime.arrays import Floats

#: A row is drawn in to this many median residuals. That is 27 deviations of normal noise: far
#: beyond where a loss stops telling sizes apart, and beyond what ordinary data hold.
_REACH = 40.0
#: A loose band is this many times as wide as holds this share of the rows. It leaves the others
#: some ten digits.
_LOOSE_REACH, _MOST_ROWS = 1e5, 0.85
#: Where most rows fit exactly, the reach is this share of the curve's size, which clears rounding.
_LEAST_REACH = 1e-10
#: A fit whose typical residual is this many times the last one's has gone after a wild row.
_CAPTURED = 2.0
#: Wild rows mostly take two choices. Real ones that were drawn in at first can take another.
_MOST_TURNS = 4
#: The spread of x is measured on about so many rows. Its tail widens the first band up to so many
#: times, lest a wild x let every wild y in.
_SPREAD_ROWS, _LONGEST_TAIL = 64, 1e3


class _Level(NamedTuple):
    """A flat curve."""

    y: float

    def at(self, block: Block) -> tuple[Floats, Floats]:
        """The curve's values, and the square roots of the rows' weights."""
        return np.full(len(block.y), self.y), np.sqrt(block.weights)


class _Fitted(NamedTuple):
    """A model's curve, which the weights may follow."""

    model: Model
    params: Floats
    noise: NoiseModel | None

    def at(self, block: Block) -> tuple[Floats, Floats]:
        weighed = block
        if self.noise:
            weighed = self.noise.held(self.noise.locate(block, self.model, self.params))
        return self.model.at(block.x, self.params), np.sqrt(weighed.weights)


class _Band(NamedTuple):
    """The y for which √w |y − curve| ≤ reach."""

    curve: _Level | _Fitted
    reach: float

    def drawn_in(self, block: Block) -> Block:
        values, roots = self.curve.at(block)
        width = np.maximum(self.reach / roots, _LEAST_REACH * np.abs(values))
        return block._replace(y=np.fmin(np.fmax(block.y, values - width), values + width))

    def tamed(self, data: Observations) -> Observations:
        """The very same data, if all their rows lie within."""
        if not data.rows.reduce(self._moves_any, operator.or_):
            return data
        return with_other_rows(data, data.rows.derive(self.drawn_in))

    def overrules(self, block: Block, earlier: "_Band") -> bool:
        """Whether the earlier band left a row far outside this, or moved one that is well in it."""
        values, roots = self.curve.at(block)
        before, now = earlier.drawn_in(block).y, self.drawn_in(block).y
        is_near = np.abs(block.y - values) * roots < self.reach / 2
        allowed = np.where(is_near, 0.0, self.reach)
        return bool((np.abs(before - now) * roots > allowed).any())

    def _moves_any(self, block: Block) -> bool:
        return bool((self.drawn_in(block).y != block.y).any())


def tamed_around(fit: Estimate, data: Observations) -> Observations:
    """The data with the rows that are wild for this robust fit of them drawn in."""
    return _around_fit(fit, data).tamed(data)


def loosely_tamed(data: Observations) -> Observations:
    """With only the rows drawn in that no curve through the others comes near. That suits a
    smoother, which must see a narrow peak at its full height."""
    return _around_median(data, _MOST_ROWS, _LOOSE_REACH).tamed(data)


def choose_in_turns(data: Observations, choose: Callable[[Observations], Estimate]) -> Estimate:
    """`choose` makes its choice on tamed data, and gives that choice's fit to the data as they are.

    Which rows are wild depends on the choice. So they are first drawn in towards the median, and
    then towards each choice's fit, until that changes little. Without wild rows, one turn does.
    """
    band, kept = _around_median(data, 0.5, _REACH * _tail_of_x(data)), None
    for _ in range(_MOST_TURNS):
        found = choose(band.tamed(data))
        earlier, band = band, _around_fit(found, data)
        if kept and band.reach > _CAPTURED * earlier.reach:
            return kept
        kept = found
        if not data.rows.reduce(band.overrules, operator.or_, earlier):
            break
    return found


def with_other_rows(data: Observations, rows: Rows) -> Observations:
    """With these rows in place of its own, surveyed and scaled anew. They serve only a choice, so
    they are not traced back to those that were sent."""
    found = rows.reduce(survey, merge_surveys)
    is_stacked = data.whole is not None and rows.count <= STACK_ROWS
    whole = rows.sample(rows.count) if is_stacked else None
    return Observations(data.names, rows, found, y_scale_for(found), data.weights, whole=whole)


def _tail_of_x(data: Observations) -> float:
    """A column's range over four median deviations, which is 1 for even x; the largest of them.

    Where x has a long tail, as dilutions do, real y lie that much further from their median. Drawn
    in, they could lose the curve its bend, and would then seem wild to every later fit.
    """
    x, tail = data.rows.sample(_SPREAD_ROWS).x, 1.0
    deviations = np.median(np.abs(x / 2 - np.median(x / 2, axis=0)), axis=0).tolist()
    for low, high, half in zip(data.survey.low, data.survey.high, deviations, strict=True):
        if half:
            tail = max(tail, (high / 2 - low / 2) / half / 4)
    return min(tail, _LONGEST_TAIL)


def _around_median(data: Observations, share: float, times: float) -> _Band:
    """So many times as wide as holds this share of the rows. Those that tie with the median, as
    most may, say nothing of how far the others spread."""
    level = _Level(weighted_quantile(data.rows.view(_equally_weighted), 0.5))
    if data.y_is_constant:
        return _Band(level, 0.0)
    sizes = data.rows.view(_sizes, level).view(_without_zeros)
    return _Band(level, times * weighted_quantile(sizes, share))


def _around_fit(fit: Estimate, data: Observations) -> _Band:
    problem = fit.problem
    curve = _Fitted(problem.model, fit.params, noise_model(problem.spec.loss, data))
    level = corrected_median_level(data.rows.count, fit.flexibility)
    return _Band(curve, _REACH * weighted_quantile(data.rows.view(_sizes, curve), level))


def _sizes(block: Block, curve: _Level | _Fitted) -> Block:
    """y becomes √w |y − curve|, after which the rows count equally."""
    values, roots = curve.at(block)
    return _equally_weighted(block._replace(y=np.abs(block.y - values) * roots))


def _equally_weighted(block: Block) -> Block:
    return Block(block.x[:, :0], block.y, np.ones(len(block.y)), block.start)


def _without_zeros(block: Block) -> Block:
    return block._replace(weights=block.weights * (block.y > 0))
