"""Least squares for a stack of small curve fits, from the caller's starts or from none."""

import functools
import itertools
import math

import numpy as np

from fitd.data.rows import Block
from fitd.data.survey import Sums
from fitd.estimation.curves.search import Judge, effort_for, search, solvable
from fitd.estimation.curves.symmetry import nearest_equivalent, usual_form
from fitd.formula.binding import Formula
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import formula_draws, named_draws, within_bounds
from fitd.models.curves.guesses import InitialGuess
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.record import Record
from fitd.solvers.nonlinear.jacobian import Stack, invert_factors, linearise, unconstrained
from fitd.solvers.nonlinear.stacked import Minima, minimise
from fitd.solvers.solution import Control, Stop

#: A quick attempt that needs more steps than this has gone astray.
_QUICK_ITERATIONS = 40


class StackFit(Record, frozen=True):
    """A minimum for each fit, and the linearisation there. A cost is infinite if the curve is not
    finite. `roots` and `unit_errors` mean something only where the condition number is finite."""

    minima: Minima
    values: list[list[float]]
    costs: list[float]
    sums: list[Sums]
    factors: Floats
    roots: Floats
    unit_errors: list[list[float]]
    conditions: list[float]


class Multistart(Record, frozen=True):
    formula: Formula
    named: NamedCurve | None
    stack: Stack
    #: The caller's start or fixed value for each parameter, or NaN; `None` if there is none.
    given: Floats | None
    constrained: bool
    control: Control
    #: More rows of the one data set that the stack is a sample of, if the curve has a wave.
    more: Block | None = None
    judge: Judge | None = None

    def locate(self) -> StackFit:
        found = self.without_search()
        doubtful = self.in_doubt(found) if found else range(len(self.stack.y))
        if found and not doubtful:
            return found
        fits = np.array(doubtful)
        part = self._replace(stack=self.stack.take(fits))
        best = part._polish(part._search(found.minima.params[fits] if found else None))
        if self.named and self.constrained:
            best = part._unmirrored(self.named, best)
        return self._finish(found.minima.replacing(fits, best) if found else best)

    def without_search(self) -> StackFit | None:
        """From the caller's starts, or for a named curve from the best of a few candidates, which
        settles most of its fits."""
        named, stack = self.named, self.stack
        if (start := self._given_start()) is not None:
            return self._from_starts(start)
        if named is None or not named.tries or not self._has_only_bounds():
            return None
        candidates = named_draws(named, self.formula, self._marks(stack)[0], named.tries, 0)
        quick = self.control._replace(max_iterations=self.control.iterations_or(_QUICK_ITERATIONS))
        if not self.constrained:
            found = minimise(stack, candidates, self.formula.linear, quick, best_only=True)
            return self._finish(found)
        # Bounds and fixed values mostly lie near the free fit.
        free = stack._replace(constraints=unconstrained(candidates.shape[2], len(candidates)))
        loose = Control(quick.deadline, _QUICK_ITERATIONS, 1e-2)
        found = minimise(free, candidates, self.formula.linear, loose, best_only=True)
        start = usual_form(named, found.params[:, 0])
        return self._finish(self._replace(control=quick)._polish(start))

    def _has_only_bounds(self) -> bool:
        """No start that is to be honoured, and no penalty."""
        if not self.constrained:
            return self.given is None
        lower, upper, ridge = self.stack.constraints[0]
        return not ridge.any() and (self.given is None or np.isnan(self.given[lower < upper]).all())

    def rough_start(self) -> Floats:
        """For one fit by another method: the caller's start, or else a loose find of the search."""
        start = self._given_start()
        if start is not None:
            return start[0, 0]
        return self.canonical(self._search(tolerance=0.1))[0]

    def in_doubt(self, found: StackFit) -> list[int]:
        """The fits that need the search after all. A close, sharply determined one leaves no room
        for a better one elsewhere."""
        unknown = self.formula.nonlinear
        if not unknown or self._has_start():
            return []
        freedom = max(1, self.stack.y.shape[1] - len(self.formula.names))
        # With few rows to spare, a wrong curve comes close by chance.
        close = min(0.03, 0.001 * freedom)
        stops = found.minima.stop[:, 0]
        if self.constrained:  # Past a bound on a phase, say, the same curve may come round again.
            lower, upper, _ = self.stack.constraints.transpose(1, 0, 2)
            params = found.minima.params[:, 0]
            pressed = ((params == lower) != (params == upper))[:, unknown].any(axis=1)
            stops = np.where(pressed, Stop.STALLED, stops)
        ends = stops.tolist()
        return [
            fit
            for fit, (sums, condition) in enumerate(zip(found.sums, found.conditions, strict=True))
            if ends[fit] != Stop.CONVERGED
            or not sums.weighted_squares * max(1, 0.6 * condition * condition / freedom)
            <= close * sums.variation
        ]

    def _marks(self, stack: Stack) -> list[InitialGuess]:
        marks = [
            InitialGuess(stack.x[:, :, k], stack.y, stack.weights) for k in range(stack.x.shape[2])
        ]
        if self.more is not None:
            for column in {wave.column for wave in structure_of(self.formula).waves}:
                marks[column].use_spectrum_of(
                    self.more.x[:, column], self.more.y, self.more.weights
                )
        return marks

    def _search(self, known: Floats | None = None, tolerance: float | None = None) -> Floats:
        """A start for each fit."""
        formula, named, given = self.formula, self.named, self.given
        stack = self.stack._replace(constraints=self.stack.constraints.copy())
        sought = ~formula.linear
        if given is not None:
            # The others are sought with the given ones held, so that the start is honoured.
            held = np.flatnonzero(sought & ~np.isnan(given))
            stack.constraints[:, :2, held], sought[held] = given[held], False
        if not sought.any():
            return np.zeros((len(stack.y), len(formula.names)))

        @functools.cache
        def marks(chosen: tuple[int, ...]) -> list[InitialGuess]:
            return self._marks(stack.take(np.array(chosen)))

        def draw(chosen: Ints, count: int, turn: int) -> Floats:
            data = marks(tuple(chosen.tolist()))
            if named and not self.constrained:
                return named_draws(named, formula, data[0], count, turn)
            candidates = formula_draws(formula, stack.x[chosen], data, count, turn)
            if named:
                candidates[:, ::2] = named_draws(named, formula, data[0], (count + 1) // 2, turn)
            return (
                within_bounds(candidates, stack.constraints[chosen], turn)
                if self.constrained
                else candidates
            )

        effort = effort_for(int(sought.sum()), bool(named and not self.constrained))
        control = Control(self.control.deadline, None, tolerance)
        return search(formula, stack, draw, effort, known, control, self.judge)

    def _polish(self, start: Floats) -> Minima:
        solved = solvable(self.formula, self.stack, False)
        return minimise(self.stack, start[:, None], solved, self.control)

    def _has_start(self) -> bool:
        """Whether only linear parameters lack one."""
        return self.given is not None and not np.isnan(self.given[self.formula.nonlinear]).any()

    def _given_start(self) -> Floats | None:
        """The caller's starts, with their best values for linear parameters that have none."""
        if self.given is None or not self._has_start():
            return None
        missing = np.isnan(self.given)
        start = np.where(missing, 0.0, self.given)[None, None].repeat(len(self.stack.y), axis=0)
        if not missing.any():
            return start
        return minimise(self.stack, start, missing, Control(self.control.deadline, 0)).params

    def _from_starts(self, start: Floats) -> StackFit:
        """Iterate on all the parameters. Where that runs onto a plateau or off to infinity, go
        again from the same start, in two more careful ways."""
        nothing = np.zeros(start.shape[2], bool)
        found = self._finish(minimise(self.stack, start, nothing, self.control))
        minima, freedom = found.minima, max(1, self.stack.y.shape[1] - start.shape[2])
        errors = found.unit_errors * np.sqrt(minima.cost / freedom)
        lost = ~(errors < np.abs(found.values)).all(axis=1) | ~np.less(found.conditions, 1e8)
        lost |= minima.stop[:, 0] == Stop.STALLED
        if self.control.max_iterations is None:
            lost |= minima.stop[:, 0] == Stop.ITERATION_LIMIT
        if not lost.any():
            return found
        again = np.flatnonzero(lost)
        part = self.stack.take(again)
        for solved, initial_radius in ((solvable(self.formula, part, False), 1.0), (nothing, 0.01)):
            other = minimise(part, start[again], solved, self.control, initial_radius)
            better = np.flatnonzero(other.cost[:, 0] < minima.cost[again, 0] * (1 - 1e-9))
            minima = minima.replacing(again[better], other.take(better))
        return self._finish(minima)

    def canonical(self, params: Floats) -> Floats:
        """Shapes: (fits, params)."""
        named, stack = self.named, self.stack
        if named and not self.constrained:
            return usual_form(named, params)
        # Where constraints rule out a named curve's form, come as near to it as they allow.
        starts = np.full_like(params, math.nan if named or self.given is None else self.given)
        params = nearest_equivalent(self.formula, stack, params, starts, self.control.deadline)
        return usual_form(named, params, stack.constraints) if named else params

    def _unmirrored(self, named: NamedCurve, found: Minima) -> Minima:
        """A bound such as top ≤ 100 can be dodged by swapping top and bottom, which nobody means.
        The usual form is kept against its bounds, unless that loses half of the fit."""
        stack, params = self.stack, found.params[:, 0]
        usual = usual_form(named, params)
        dodging = np.flatnonzero(
            (usual != usual_form(named, params, stack.constraints)).any(axis=1)
        )
        if not len(dodging):
            return found
        part = stack.take(dodging)
        kept = self._replace(stack=part)._polish(usual[dodging])
        variation = (part.weights * ((part.y - part.units[:, 1:]) * part.units[:, :1]) ** 2).sum(
            axis=1
        )
        is_usual = (
            usual_form(named, kept.params[:, 0])
            == usual_form(named, kept.params[:, 0], part.constraints)
        ).all(axis=1)
        good = np.flatnonzero(
            is_usual & (2 * kept.cost[:, 0] <= found.cost[dodging, 0] + variation)
        )
        return found.replacing(dodging[good], kept.take(good))

    def _finish(self, found: Minima) -> StackFit:
        params, costs = (
            self.canonical(np.ascontiguousarray(found.params[:, 0])),
            found.cost.ravel().tolist(),
        )
        factors, totals = linearise(*self.stack[:5], params)
        sums = list(itertools.starmap(Sums, totals.tolist()))
        # Far out towards infinity, the usual signs can make huge terms cancel and lose the curve.
        spoilt = [
            k
            for k, own in enumerate(sums)
            if own.weighted_squares > 1.0001 * costs[k] + 1e-20 * own.variation
        ]
        if spoilt:
            params[spoilt] = found.params[spoilt, 0]
            factors, totals = linearise(*self.stack[:5], params)
            sums = list(itertools.starmap(Sums, totals.tolist()))
        roots, unit_errors, conditions = invert_factors(factors)
        minima = Minima(params[:, None], *found[1:])
        return StackFit(
            minima,
            params.tolist(),
            costs,
            sums,
            factors,
            roots,
            unit_errors.tolist(),
            conditions.tolist(),
        )
