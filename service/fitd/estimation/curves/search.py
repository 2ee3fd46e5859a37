"""The search for the lowest minimum, where there is no start.

Each round compares many candidates by their cost alone, takes a few steps from some, and follows
the best of those to the end. Later rounds also redraw one or two parameters of the best fits so
far, which mends a fit that has one term in the wrong place.

The counts trade time against the share of minima found, which `benchmarks/studies/starts.py`
measures.
"""

import functools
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
from fitd.runtime.memo import memoised
from fitd.runtime.record import Record
from fitd.solvers.nonlinear.jacobian import Stack
from fitd.solvers.nonlinear.stack_kernel import Minima
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Stop

#: Where the stack is a sample of one data set: the cost that a start leads to on all its rows.
Judge = Callable[[Floats], float]

#: Enough to tell minima apart. The caller polishes the winner.
ROUGH_TOLERANCE = 1e-5
#: Steps from each candidate that is tried, and from each that is followed.
TRIAL_STEPS, FOLLOWED_STEPS = 10, 200
#: Most of those that are followed end within so many steps. Another goes on only if it could reach
#: the best cost so far at twice its pace in them.
_FIRST_STEPS = 25
_PACES_LEFT = 2 * (FOLLOWED_STEPS - _FIRST_STEPS) / _FIRST_STEPS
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
        params, cost, *_ = self._descend(part, hasty._rounds(coarse, fits), _STEPS_AFTER_AVERAGING)
        pool = take_each(params, ranked(self.formula, part, params, cost))
        return pool, ~leaves_only_noise(part, pool[:, 0], WILD_RESIDUAL)

    def _descend(self, stack: Stack, starts: Floats, steps: int) -> Minima:
        control = Control(self.control.deadline, steps, self.control.tolerance_or(ROUGH_TOLERANCE))
        return minimise(stack, starts, solvable(self.formula, stack, False), control)

    def _follow(
        self, stack: Stack, starts: Floats, start_costs: Floats, to_beat: Floats
    ) -> tuple[Floats, Floats]:
        """Where these starts end, and their costs. One that creeps far above its fit's best, as on
        its way to infinity, is left where it is."""
        params, cost, stop, *_ = self._descend(stack, starts, _FIRST_STEPS)
        within_reach = cost - _PACES_LEFT * (start_costs - cost)
        best = np.minimum(to_beat, cost.min(axis=1))[:, None]
        fits, places = np.nonzero((stop == Stop.ITERATION_LIMIT.value) & (within_reach <= best))
        if len(fits):
            steps = FOLLOWED_STEPS - _FIRST_STEPS
            further = self._descend(stack.take(fits), params[fits, places, None], steps)
            params[fits, places], cost[fits, places] = further.params[:, 0], further.cost[:, 0]
        return params, cost

    def _rounds(self, stack: Stack, wanted: Ints) -> Floats:
        """The best few finds for each of the wanted fits, best first."""
        formula, effort, deadline = self.formula, self.effort, self.control.deadline
        has_waves = bool(structure_of(formula).waves)
        part = stack if len(wanted) == len(stack.y) else stack.take(wanted)
        pool = np.zeros((len(wanted), effort.followed, len(formula.names)))
        costs = np.full((len(wanted), effort.followed), np.inf)
        if self.known is not None:
            finds = self.known.shape[1]
            pool[:, :finds], costs[:, :finds] = screen(formula, part, self.known[wanted], deadline)
        # `part`, `pool`, `costs` and `idle_rounds` are of the fits that are still `active`.
        found, active = np.empty((len(stack.y), *pool.shape[1:])), wanted
        idle_rounds = np.zeros(len(wanted), int)
        for turn in range(1, 3 * effort.patience + 2 + _WAVE_PATIENCE * has_waves):
            chosen = self._worth_trying(part, active, pool, turn)
            tried, tried_costs, *_ = self._descend(part, chosen, TRIAL_STEPS)
            best = ranked(formula, part, tried, tried_costs)[:, : effort.followed]
            lowest, floor = costs.min(axis=1), rounding_floor(part)
            followed, followed_costs = self._follow(
                part, take_each(tried, best), take_each(tried_costs, best), lowest
            )

            params = np.concatenate([pool, followed], axis=1)
            cost = np.concatenate([costs, followed_costs], axis=1)
            best = ranked(formula, part, params, cost)[:, : effort.followed]
            pool, costs = take_each(params, best), take_each(cost, best)
            found[active] = pool
            if not effort.patience or deadline.expired():
                break
            has_gained = costs[:, 0] < lowest * (1 - _LEAST_GAIN) - floor[:, 0]
            idle_rounds = np.where(has_gained, 0, idle_rounds + 1)
            witnesses = (tried_costs <= costs[:, :1] * _AGREEMENT + floor).sum(axis=1)
            (going,) = (
                idle_rounds < self._patience(part, pool[:, 0], costs[:, 0], witnesses)
            ).nonzero()
            if not len(going):
                break
            if len(going) < len(active):
                part, active = part.take(going), active[going]
                pool, costs, idle_rounds = pool[going], costs[going], idle_rounds[going]
        return found[wanted]

    def _worth_trying(self, part: Stack, active: Ints, pool: Floats, turn: int) -> Floats:
        """The most promising of this round's candidates, which are drawn for a few fits at once."""
        formula, chosen = self.formula, []
        at_once = max(1, _CANDIDATE_CELLS // (self._candidate_count(turn) * len(formula.names)))
        for first in range(0, len(active), at_once):
            some = slice(first, first + at_once)
            few = part if len(active) <= at_once else part.take(some)
            candidates = self._candidates(few, active[some], pool[some], turn)
            candidates, cost = screen(formula, few, candidates, self.control.deadline)
            chosen.append(_promising(formula, few, candidates, cost, self.effort.tried))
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
        patience: Ints | int = self.effort.patience
        if structure_of(self.formula).waves:
            patience = patience + _WAVE_PATIENCE * (cost > _POOR_WAVE_SHARE * variation(part))
        return np.where(is_noise, is_unproven, patience)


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
    parents, is_inherited = _inheritance(formula, fresh.shape[1], pool.shape[1], turn)
    return np.where(is_inherited, pool[:, parents], fresh)


@memoised
def _inheritance(formula: Formula, count: int, pool_size: int, turn: int) -> tuple[Ints, Flags]:
    """Each candidate's parent in the pool, and which of its parameters come from that."""
    random = np.random.default_rng(turn)
    # Squaring the draw favours the best of the pool.
    parents = (random.random(count) ** 2 * pool_size).astype(int)
    is_inherited = np.ones((count, len(formula.names)), bool)
    is_inherited[np.arange(count), random.choice(formula.nonlinear, (2, count))] = False
    is_inherited[::3] = False
    return parents, is_inherited


def _promising(
    formula: Formula, stack: Stack, candidates: Floats, cost: Floats, count: int
) -> Floats:
    """So many candidates to try. The best are often alike, so half come from ever further down."""
    usable = np.isfinite(cost).sum(axis=1, keepdims=True)
    skipped = _depths(count // 2) * np.maximum(_DEPTH * usable - count, 0)
    ranks = np.arange(skipped.shape[1]) + skipped.astype(int)
    return take_each(candidates, take_each(ranked(formula, stack, candidates, cost), ranks))


@functools.cache
def _depths(half: int) -> Floats:
    """So many zeros, and then as many shares that grow towards 1."""
    return (np.arange(-half + 1, half + 1).clip(0) / (half + 1)) ** 2
