"""Least squares for a stack of small curve fits, from the caller's starts or from none."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fitd.arrays import Flags, Floats, Ints
from fitd.fitting.curves.draws import formula_draws, named_draws
from fitd.fitting.curves.formula import Formula
from fitd.fitting.curves.landmarks import Landmarks
from fitd.fitting.curves.named import NamedCurve
from fitd.fitting.curves.search import effort_for, screen, search, solvable
from fitd.fitting.curves.structure import structure_of
from fitd.fitting.curves.symmetry import nearest_equivalent
from fitd.solvers.nonlinear import Minima, Stack, invert_factors, linearise, minimise
from fitd.solvers.rows import Block
from fitd.solvers.solution import Control, Stop


class Linearised(NamedTuple):
    """A stack at its params. `roots` and `spreads` mean something only where `conditions` do."""

    factors: Floats
    sums: Floats
    roots: Floats
    spreads: Floats
    lengths: Floats
    conditions: Floats


class Locator(NamedTuple):
    formula: Formula
    named: NamedCurve | None
    stack: Stack
    y_means: Floats
    #: The caller's start or fixed value for each parameter, or NaN; `None` if there is none.
    given: Floats | None
    restrained: bool
    control: Control
    #: More rows of the one data set that the stack is a sample of, if the curve has a wave.
    more: Block | None = None

    def locate(self) -> tuple[Minima, Linearised]:
        """One minimum for each fit, in canonical form. Its cost is infinite if none is finite."""
        if self.given is not None and not np.isnan(self.given[~self.formula.linear]).any():
            return self._from_starts(self.given)
        everyone, size = np.arange(len(self.y_means)), len(self.formula.names)
        if self.named is None or self.given is not None or self.restrained or not self.named.tries:
            start = self.searched(everyone, np.empty((len(everyone), 0, size)))
            return self._finish(self._polish(self.stack, start))

        candidates = named_draws(
            self.named, self.formula, self._marks(self.stack)[0], self.named.tries, 0
        )
        candidates, cost = screen(self.formula, self.stack, candidates, self.control.deadline)
        start = candidates[everyone, cost.argmin(axis=1)]
        quick = self.control._replace(max_iterations=self.control.iterations_or(40))
        found, there = self._finish(
            minimise(self.stack, start[:, None], self.formula.linear, quick)
        )
        doubtful = np.flatnonzero(self._in_doubt(found, there))
        if not len(doubtful) or self.formula.linear.all():
            return found, there
        part = self.stack.take(doubtful)
        again = self._polish(part, self.searched(doubtful, found.params[doubtful]))
        return self._finish(_with(found, doubtful, again))

    def _marks(self, stack: Stack) -> list[Landmarks]:
        marks = [
            Landmarks(stack.x[:, :, k], stack.y, stack.weights) for k in range(stack.x.shape[2])
        ]
        if self.more is not None:
            for column in {wave.column for wave in structure_of(self.formula).waves}:
                marks[column].use_spectrum_of(
                    self.more.x[:, column], self.more.y, self.more.weights
                )
        return marks

    def searched(self, fits: Ints, known: Floats, tolerance: float | None = None) -> Floats:
        """The search's starts for some of the stack's fits."""
        formula, named, given, stack = self.formula, self.named, self.given, self.stack.take(fits)
        control = Control(self.control.deadline, None, tolerance)
        if formula.linear.all():
            return np.zeros((len(fits), len(formula.names)))

        if given is not None:
            # The others are sought with the given ones held, so that the start is honoured.
            held = np.flatnonzero(~np.isnan(given) & ~formula.linear)
            stack.restraints[:, :2, held] = given[held]

        @functools.cache
        def marks(chosen: tuple[int, ...]) -> list[Landmarks]:
            return self._marks(stack.take(np.array(chosen)))

        def draw(chosen: Ints, count: int, turn: int) -> Floats:
            data = marks(tuple(chosen.tolist()))
            if named and not self.restrained:
                candidates = named_draws(named, formula, data[0], count, turn)
            else:
                candidates = formula_draws(formula, stack.x[chosen], data, count, turn)
                if named:
                    candidates[:, ::2] = named_draws(named, formula, data[0], count, turn)[:, ::2]
                candidates = _within_bounds(candidates, stack.restraints[chosen], turn)
            return candidates if given is None else np.where(np.isnan(given), candidates, given)

        unknown = ~formula.linear if given is None else ~formula.linear & np.isnan(given)
        effort = effort_for(max(1, int(unknown.sum())), named is not None and not self.restrained)
        return search(formula, stack, draw, effort, known, control)[0]

    def _polish(self, stack: Stack, start: Floats) -> Minima:
        return minimise(stack, start[:, None], solvable(self.formula, stack, False), self.control)

    def starts_from(self, given: Floats) -> Floats:
        """The given starts, with the best values for linear parameters that have none."""
        start = np.tile(np.nan_to_num(given), (len(self.y_means), 1, 1))
        missing = np.isnan(given)
        if not missing.any():
            return start
        return minimise(self.stack, start, missing, Control(self.control.deadline, 0)).params

    def _from_starts(self, given: Floats) -> tuple[Minima, Linearised]:
        """Iterate on all the parameters. Where that runs onto a plateau or off to infinity, go
        again from the same start, in two more careful ways."""
        start, nothing = self.starts_from(given), np.zeros(len(given), bool)
        found, there = self._finish(minimise(self.stack, start, nothing, self.control))
        lost = (found.stop[:, 0] == Stop.STALLED) | ~(there.conditions < 1e8)
        lost |= (self._errors(found, there) > np.abs(found.params[:, 0]).T).any(axis=0)
        if self.control.max_iterations is None:
            lost |= found.stop[:, 0] == Stop.ITERATION_LIMIT
        again = np.flatnonzero(lost)
        if not len(again):
            return found, there
        part = self.stack.take(again)
        for solved, boldness in ((solvable(self.formula, part, False), 1.0), (nothing, 0.01)):
            other = minimise(part, start[again], solved, self.control, boldness)
            better = np.flatnonzero(other.cost[:, 0] < found.cost[again, 0] * (1 - 1e-9))
            found = _with(found, again[better], other.take(better))
        return self._finish(found)

    def _errors(self, found: Minima, there: Linearised) -> Floats:
        """Standard errors, as (params, fits)."""
        freedom = max(1, self.stack.y.shape[1] - len(self.formula.names))
        return there.spreads.T * np.sqrt(found.cost[:, 0] / freedom)

    def _in_doubt(self, found: Minima, there: Linearised) -> Flags:
        """A close, sharply determined fit leaves no room for a better one elsewhere."""
        variation = there.sums[:, 3]
        swing = (self._errors(found, there) * there.lengths.T).max(axis=0)
        sure = (found.cost[:, 0] <= 0.03 * variation) & (swing * swing <= 0.05 * variation)
        return ~(sure & (found.stop[:, 0] == Stop.CONVERGED))

    def canonical(self, params: Floats) -> Floats:
        """Shapes: (fits, params)."""
        if self.named is None:
            starts = np.full_like(params, math.nan if self.given is None else self.given)
            return nearest_equivalent(
                self.formula, self.stack, params, starts, self.control.deadline
            )
        if self.named.canonical is None:
            return params
        form = self.named.canonical
        usual = np.array(
            [form(*row) if math.isfinite(sum(row)) else row for row in params.tolist()]
        )
        if not self.restrained:
            return usual
        lower, upper, ridge = self.stack.restraints.transpose(1, 0, 2)
        allowed = ((usual >= lower) & (usual <= upper)).all(axis=1)
        allowed &= ((ridge * usual) ** 2).sum(axis=1) <= ((ridge * params) ** 2).sum(axis=1) * (
            1 + 1e-12
        )
        return np.where(allowed[:, None], usual, params)

    def _finish(self, found: Minima) -> tuple[Minima, Linearised]:
        params = self.canonical(found.params[:, 0])
        factors, sums = linearise(*self.stack[:5], self.y_means, params)
        # Far out towards infinity, the usual signs can make huge terms cancel and lose the curve.
        spoilt = sums[:, 2] > found.cost[:, 0] * 1.0001 + 1e-20 * sums[:, 3]
        if spoilt.any():
            params = np.where(spoilt[:, None], found.params[:, 0], params)
            factors, sums = linearise(*self.stack[:5], self.y_means, params)
        return Minima(params[:, None], *found[1:]), Linearised(
            factors, sums, *invert_factors(factors)
        )


def _with(found: Minima, fits: Ints, other: Minima) -> Minima:
    """The minima, with those of some fits replaced."""
    history = np.zeros((*found.cost.shape, max(found.history.shape[2], other.history.shape[2])))
    history[:, :, : found.history.shape[2]] = found.history
    history[fits, :, : other.history.shape[2]] = other.history
    for mine, theirs in zip(found[:4], other[:4], strict=True):
        mine[fits] = theirs
    return found._replace(history=history)


def _within_bounds(candidates: Floats, restraints: Floats, turn: int) -> Floats:
    """Candidates outside their bounds are mirrored in zero, or else spread between the bounds."""
    lower, upper = restraints[:, None, 0], restraints[:, None, 1]
    u = np.random.default_rng(turn).random(candidates.shape[1:])
    candidates = np.where((candidates < lower) | (candidates > upper), -candidates, candidates)
    beyond = np.where(np.isfinite(lower), lower + np.abs(candidates), upper - np.abs(candidates))
    between = np.where(np.isfinite(upper - lower), lower + u * (upper - lower), beyond)
    return np.where((candidates < lower) | (candidates > upper), between, candidates)
