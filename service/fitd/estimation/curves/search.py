"""The search for the lowest minimum, where there is no start.

Each round compares many candidates by their cost alone, takes a few steps from some, and follows
the best of those to the end. Later rounds also redraw one or two parameters of the best fits so
far, which mends a fit that has one term in the wrong place.

The counts trade time against the share of minima found, which `benchmarks/studies/starts.py`
measures.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitd.estimation.curves.landscape import (
    MANY_ROWS,
    WILD_RESIDUAL,
    Proposals,
    leaves_only_noise,
    ranked,
    rounding_floor,
    screen,
    solvable,
    take_each,
    variation,
)
from fitd.formula.binding import Formula
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import break_candidates
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.record import Record
from fitd.solvers.nonlinear.jacobian import Stack
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: Where the stack is a sample of one data set: the cost that a start leads to on all its rows.
Judge = Callable[[Floats], float]

#: Enough to tell minima apart. The caller polishes the winner.
ROUGH_TOLERANCE = 1e-5
#: Steps from each candidate that is tried, and from each that is followed.
TRIAL_STEPS, FOLLOWED_STEPS = 10, 200
#: A smaller fall in cost is the same minimum, reached more exactly.
_LEAST_GAIN = 1e-6
#: A fit that leaves only noise is proven once so many tries come within this factor of its cost.
_WITNESSES, _AGREEMENT = 3, 1.001
#: Further rounds for a wave that leaves over this share of y's variation.
_WAVE_PATIENCE, _POOR_WAVE_SHARE = 7, 0.5
#: After so many rounds, a fit that is still poor gets twice the candidates in each, up to a limit.
#: A wave's minima are narrow, so its limit is higher.
_PLAIN_ROUNDS, _MOST_DOUBLINGS, _MOST_WAVE_DOUBLINGS = 4, 2, 5
#: The tries that are not the best candidates come from this best share of them.
_DEPTH = 0.8
#: The values in the candidates that are held at once. With their copies they take some 2 MiB.
_CANDIDATE_CELLS = 2**15

#: Data with `MANY_ROWS` are first averaged into a quarter of that number.
_BINS = MANY_ROWS // 4
#: Averaging has blurred a feature unless it keeps this share of y's variation.
_KEPT_BY_AVERAGING = 0.9
#: Steps from the minimum of the averages to that of the rows, which is near.
_STEPS_AFTER_AVERAGING = 12

#: A sample may rank two minima wrongly if their costs differ by less than this many times the
#: noise's variance. Up to so many such rivals go before the judge.
_RIVAL_VARIANCES, _MOST_RIVALS = 20, 3


class Effort(NamedTuple):
    """How hard a search tries."""

    #: In each round: the candidates that are compared, tried, and followed to the end.
    candidates: int
    tried: int
    followed: int
    #: How many rounds in a row may find nothing better.
    patience: int
    #: Whether one round can never be enough.
    is_cautious: bool
    #: Whether the means of neighbouring rows are searched first.
    may_average: bool


def effort_for(formula: Formula, sought: int, has_own_candidates: bool) -> Effort:
    """By the number of parameters that cannot be solved for. A named curve has better candidates of
    its own, so it needs fewer."""
    if has_own_candidates:
        return Effort(24 * sought**2, 2 * sought**2 + 2, 2 * sought, 2 * (sought // 3), True, True)
    # More parameters than five are found a few at a time, over more rounds.
    size, structure = min(sought, 5), structure_of(formula)
    # A break is tried in every gap only from the second round. Averaging would blur it, and could
    # hide the fainter of a formula's waves.
    may_average = not (structure.waves or structure.breaks)
    return Effort(
        100 * size, 4 * size + 4, 2 + size, 2 * size - 1, bool(structure.breaks), may_average
    )


class Search(Record, frozen=True):
    """The rounds of candidates for one stack of fits."""

    formula: Formula
    proposals: Proposals
    effort: Effort
    control: Control
    #: Earlier finds, (fits, finds, params).
    known: Floats | None = None
    judge: Judge | None = None

    def run(self, stack: Stack) -> Floats:
        """Params near each fit's lowest minimum.

        Many rows are first averaged into a few. That find stands if it leaves them only noise.
        """
        fits, rows, columns = stack.x.shape
        pool = np.empty((fits, self.effort.followed, len(self.formula.names)))
        is_open = np.ones(fits, bool)
        if self.effort.may_average and rows > MANY_ROWS and columns == 1:
            coarse = _averaged(stack)
            smooth = np.flatnonzero(variation(coarse) > _KEPT_BY_AVERAGING * variation(stack))
            if len(smooth):
                pool[smooth], is_open[smooth] = self._from_averages(stack, coarse, smooth)
        if is_open.any():
            pool[is_open] = self._rounds(stack, np.flatnonzero(is_open))
        if self.judge is None:
            return pool[:, 0]
        return _judged(self.formula, stack, pool, self.judge, self.control.deadline)

    def _from_averages(self, stack: Stack, coarse: Stack, fits: Ints) -> tuple[Floats, Flags]:
        """The best few finds for these fits, and whether each fit still needs the full search."""
        hasty = self._replace(effort=self.effort._replace(patience=min(self.effort.patience, 1)))
        part = stack.take(fits)
        params, cost = self._descend(part, hasty._rounds(coarse, fits), _STEPS_AFTER_AVERAGING)
        pool = take_each(params, ranked(self.formula, part, params, cost))
        return pool, ~leaves_only_noise(part, pool[:, 0], WILD_RESIDUAL)

    def _descend(self, stack: Stack, starts: Floats, steps: int) -> tuple[Floats, Floats]:
        control = Control(self.control.deadline, steps, self.control.tolerance_or(ROUGH_TOLERANCE))
        found = minimise(stack, starts, solvable(self.formula, stack, False), control)
        return found.params, found.cost

    def _rounds(self, stack: Stack, wanted: Ints) -> Floats:
        """The best few finds for each of the wanted fits, best first."""
        formula, effort, deadline = self.formula, self.effort, self.control.deadline
        fits, has_waves = len(stack.y), bool(structure_of(formula).waves)
        pool = np.zeros((fits, effort.followed, len(formula.names)))
        costs = np.full((fits, effort.followed), np.inf)
        if self.known is not None:
            finds = self.known.shape[1]
            pool[:, :finds], costs[:, :finds] = screen(formula, stack, self.known, deadline)
        active, idle_rounds = wanted, np.zeros(fits, int)
        for turn in range(1, 3 * effort.patience + 2 + _WAVE_PATIENCE * has_waves):
            part = stack.take(active)
            chosen = self._worth_trying(stack, active, pool, turn)
            tried, tried_costs = self._descend(part, chosen, TRIAL_STEPS)
            best = ranked(formula, part, tried, tried_costs)[:, : effort.followed]
            followed, followed_costs = self._descend(part, take_each(tried, best), FOLLOWED_STEPS)

            to_beat = costs[active].min(axis=1) * (1 - _LEAST_GAIN) - rounding_floor(part)[:, 0]
            params = np.concatenate([pool[active], followed], axis=1)
            cost = np.concatenate([costs[active], followed_costs], axis=1)
            best = ranked(formula, part, params, cost)[:, : effort.followed]
            pool[active], costs[active] = take_each(params, best), take_each(cost, best)
            idle_rounds[active] = np.where(costs[active, 0] < to_beat, 0, idle_rounds[active] + 1)
            if not effort.patience or deadline.expired():
                break
            agreeing = tried_costs <= costs[active, :1] * _AGREEMENT + rounding_floor(part)
            patience = self._patience(part, pool[active, 0], costs[active, 0], agreeing.sum(axis=1))
            active = active[idle_rounds[active] < patience]
            if not len(active):
                break
        return pool[wanted]

    def _worth_trying(self, stack: Stack, active: Ints, pool: Floats, turn: int) -> Floats:
        """The most promising of this round's candidates, which are drawn for a few fits at once."""
        formula, chosen = self.formula, []
        at_once = max(1, _CANDIDATE_CELLS // (self._candidate_count(turn) * len(formula.names)))
        for first in range(0, len(active), at_once):
            fits = active[first : first + at_once]
            part = stack.take(fits)
            candidates = self._candidates(part, fits, pool[fits], turn)
            candidates, cost = screen(formula, part, candidates, self.control.deadline)
            chosen.append(_promising(formula, part, candidates, cost, self.effort.tried))
        return np.concatenate(chosen)

    def _candidate_count(self, turn: int) -> int:
        most = _MOST_WAVE_DOUBLINGS if structure_of(self.formula).waves else _MOST_DOUBLINGS
        return self.effort.candidates << min(max(0, turn - _PLAIN_ROUNDS), most)

    def _candidates(self, part: Stack, active: Ints, pool: Floats, turn: int) -> Floats:
        structure = structure_of(self.formula)
        fresh = self.proposals.draw(active, self._candidate_count(turn), turn)
        if turn == 1:
            return fresh
        candidates = _crossed(self.formula, pool, fresh, turn)
        if not structure.breaks:
            return candidates
        swept = break_candidates(structure.breaks, part.x, pool[:, 0])
        return np.concatenate([candidates, swept], axis=1)

    def _patience(self, part: Stack, best: Floats, cost: Floats, witnesses: Ints) -> Ints:
        """How many idle rounds each fit gets. One that leaves only noise needs a single one, or
        none if several tries found it."""
        is_noise = leaves_only_noise(part, best)
        is_unproven = (witnesses < _WITNESSES) | self.effort.is_cautious
        is_poor = cost > _POOR_WAVE_SHARE * variation(part)
        is_poor_wave = is_poor & bool(structure_of(self.formula).waves)
        return np.where(is_noise, is_unproven, self.effort.patience + _WAVE_PATIENCE * is_poor_wave)


def _judged(
    formula: Formula, stack: Stack, pool: Floats, judge: Judge, deadline: Deadline
) -> Floats:
    """A sample may rank close minima wrongly, so all the rows choose among those."""
    cost = screen(formula, stack, pool, deadline)[1][0]
    is_close = cost < cost[0] * (1 + _RIVAL_VARIANCES / stack.y.shape[1])
    rivals = [0]
    for k in np.flatnonzero(is_close).tolist():
        is_new = (np.abs(cost[rivals] - cost[k]) > _LEAST_GAIN * cost[k]).all()
        if is_new and len(rivals) < _MOST_RIVALS:
            rivals.append(k)
    if len(rivals) == 1 or deadline.expired():
        return pool[:, 0]
    # A tie goes to the earlier, which has the lower frequency.
    return pool[:, min(rivals, key=lambda k: judge(pool[0, k]) * (1 + _LEAST_GAIN * k))]


def _averaged(stack: Stack) -> Stack:
    """With each run of neighbours along the one column made a single row."""
    order = stack.x[:, :, 0].argsort(axis=1)
    x, y, weights = (take_each(own, order) for own in (stack.x[:, :, 0], stack.y, stack.weights))
    firsts = np.arange(_BINS) * order.shape[1] // _BINS
    x, y, weights = np.add.reduceat([x * weights, y * weights, weights], firsts, axis=2)
    return stack._replace(x=(x / weights)[:, :, None], y=y / weights, weights=weights)


def _crossed(formula: Formula, pool: Floats, fresh: Floats, turn: int) -> Floats:
    """Two in three candidates are good fits so far, with one or two fresh parameters."""
    random, count = np.random.default_rng(turn), fresh.shape[1]
    # Squaring the draw favours the best of the pool.
    parents = (random.random(count) ** 2 * pool.shape[1]).astype(int)
    is_inherited = np.ones(fresh.shape[1:], bool)
    is_inherited[np.arange(count), random.choice(formula.nonlinear, (2, count))] = False
    is_inherited[::3] = False
    return np.where(is_inherited, pool[:, parents], fresh)


def _promising(
    formula: Formula, stack: Stack, candidates: Floats, cost: Floats, count: int
) -> Floats:
    """So many candidates to try. The best are often alike, so half come from ever further down."""
    half, usable = count // 2, np.isfinite(cost).sum(axis=1, keepdims=True)
    depth = (np.arange(-half + 1, half + 1).clip(0) / (half + 1)) ** 2
    ranks = np.arange(2 * half) + (depth * np.maximum(_DEPTH * usable - count, 0)).astype(int)
    return take_each(candidates, take_each(ranked(formula, stack, candidates, cost), ranks))
