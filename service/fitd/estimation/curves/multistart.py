"""Least squares for a stack of small curve fits, from the caller's starts or from none.

With a start for every nonlinear parameter, the answer is the minimum that it leads to. A named
curve first tries a few candidates of its own, which settles most of its fits. The rest go to the
search, and every answer is then polished and put in its preferred form.
"""

import itertools

import numpy as np
from msgspec.structs import astuple

from fitd.data.rows import Block
from fitd.data.survey import Sums
from fitd.estimation.curves.landscape import (
    MANY_ROWS,
    NOISE_SHARE,
    WILD_RESIDUAL,
    Proposals,
    holding,
    initial_guesses,
    leaves_only_noise,
    screen,
    solvable,
    take_each,
    variation,
    without_bounds,
)
from fitd.estimation.curves.pursuit import assigned, pursue, pursued_components
from fitd.estimation.curves.search import (
    FOLLOWED_STEPS,
    ROUGH_TOLERANCE,
    Judge,
    Search,
    effort_for,
)
from fitd.estimation.curves.symmetry import preferred_form, usual_form
from fitd.formula.binding import Formula
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import break_candidates, named_candidates
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.record import Record
from fitd.runtime.threads import unlocked
from fitd.solvers.nonlinear.jacobian import Stack, invert_factors, linearise, unconstrained
from fitd.solvers.nonlinear.stack_kernel import Minima
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control, Stop

#: A quick attempt that needs more steps than this has gone astray.
_QUICK_STEPS = 40
#: For a fit that is only the start of another: of a bounded fit, and of gradient descent.
_FREE_FIT_TOLERANCE, _ROUGH_START_TOLERANCE = 1e-2, 0.1
#: A quick attempt stands if it leaves at most this share of y's variation. With few rows to spare,
#: a wrong curve comes close by chance, so the share is at most the second for each of them.
_CLOSE_SHARE, _CLOSE_SHARE_PER_ROW = 0.03, 0.001
#: An ill-conditioned fit must be closer still: its squares count this many times the squared
#: condition number for each degree of freedom, which is about its parameters' relative variance.
_CONDITION_WEIGHT = 0.6
#: Past this condition number half of the digits are lost, as on a plateau.
_PLATEAU_CONDITION = 1e8
#: The first step of the most careful attempt moves the curve by this share of the residuals.
_CAREFUL_RADIUS = 0.01
#: Once a later step has moved, an earlier one may have a better place, so they take turns.
_STEP_SWEEPS = 3
#: A second attempt replaces the first only if it is better by more than rounding.
_LEAST_GAIN = 1e-9
#: The preferred form has lost the curve if it raises the cost by this factor, and by more than this
#: share of y's variation, which is rounding.
_SPOILT_FACTOR, _SPOILT_SHARE = 1.0001, 1e-20


def close_share(freedom: int) -> float:
    """The share of y's variation that the `inflated` squares of a close fit stay within."""
    return min(_CLOSE_SHARE, _CLOSE_SHARE_PER_ROW * freedom)


def inflated(squares: float, condition: float, freedom: int) -> float:
    """A fit's Σ w r², counted for more if it is ill-conditioned."""
    inflation = _CONDITION_WEIGHT * condition * condition / freedom
    return squares * inflation if inflation > 1 else squares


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

    def replacing(self, fits: Ints, other: "StackFit") -> "StackFit":
        """With the other's in place of some fits'. This one is used up."""
        for mine, theirs in zip(astuple(self)[1:], astuple(other)[1:], strict=True):
            for fit, value in zip(fits.tolist(), theirs, strict=True):
                mine[fit] = value
        return self._replace(minima=self.minima.replacing(fits, other.minima))


class Multistart(Record, frozen=True):
    """Finds the minima of one formula on a stack of data sets."""

    formula: Formula
    named: NamedCurve | None
    stack: Stack
    #: The caller's start or fixed value for each parameter, or NaN; `None` if there is none.
    given: Floats | None
    constrained: bool
    control: Control
    #: More rows of the one data set that the stack is a sample of, if the curve has a wave.
    more_rows: Block | None = None
    judge: Judge | None = None

    def locate(self) -> StackFit:
        """Each fit's minimum."""
        found = self._without_search()
        doubtful = self._in_doubt(found) if found else range(len(self.stack.y))
        if found and not doubtful:
            return found
        fits = np.array(doubtful)
        part = self._replace(stack=self.stack.take(fits))
        best = part._polish(part._search(found.minima.params[fits] if found else None))
        if self.named and self.constrained:
            best = part._unmirrored(self.named, best)
        searched = part._finish(best)
        return found.replacing(fits, searched) if found else searched

    def _without_search(self) -> StackFit | None:
        """From the caller's starts, or for a named curve from the best of a few candidates."""
        formula, named, stack = self.formula, self.named, self.stack
        if (start := self._given_start()) is not None:
            return self._from_starts(start)
        if named is None or not named.tries or not self._has_only_bounds():
            return None
        (guess,) = initial_guesses(formula, stack, self.more_rows)
        candidates = named_candidates(named, formula, guess, named.tries, 0)
        quick = self.control._replace(max_iterations=self.control.iterations_or(_QUICK_STEPS))
        if not self.constrained:
            return self._finish(minimise(stack, candidates, formula.linear, quick, best_only=True))
        # Bounds and fixed values mostly lie near the free fit.
        free = stack._replace(constraints=unconstrained(len(formula.names), len(candidates)))
        loose = Control(quick.deadline, _QUICK_STEPS, _FREE_FIT_TOLERANCE)
        found = minimise(free, candidates, formula.linear, loose, best_only=True)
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
        return self.canonical(self._search(tolerance=_ROUGH_START_TOLERANCE))[0]

    def _in_doubt(self, found: StackFit) -> list[int]:
        """The fits that need the search after all. A close, sharply determined one leaves no room
        for a better one elsewhere. On many rows, nor does one that leaves only noise."""
        nonlinear = self.formula.nonlinear
        if not nonlinear or self.has_start():
            return []
        stops, params = found.minima.stop[:, 0], found.minima.params[:, 0]
        if self.named and self.named.half_width:
            is_cut_off = self.named.shows_one_flank(self.stack.x, params)
            stops = np.where(is_cut_off, Stop.STALLED, stops)
        if self.constrained:  # Past a bound on a phase, say, the same curve may come round again.
            lower, upper, _ = self.stack.constraints.transpose(1, 0, 2)
            is_active = (params == lower) != (params == upper)
            stops = np.where(is_active[:, nonlinear].any(axis=1), Stop.STALLED, stops)
        freedom, converged = self._degrees_of_freedom(), int(Stop.CONVERGED)
        close = close_share(freedom)
        doubtful, loose = [], []
        for fit, stop in enumerate(stops.tolist()):
            sums = found.sums[fit]
            squares = inflated(sums.weighted_squares, found.conditions[fit], freedom)
            if stop != converged or not squares <= NOISE_SHARE * sums.variation:
                doubtful.append(fit)
            elif squares > close * sums.variation:
                loose.append(fit)
        if loose and self._rows_can_vouch():
            fits = np.array(loose)
            is_noise = leaves_only_noise(self.stack.take(fits), params[fits], WILD_RESIDUAL)
            loose = fits[~is_noise].tolist()
        return sorted(doubtful + loose)

    def _rows_can_vouch(self) -> bool:
        """Whether a wrong minimum would show as a pattern in the residuals. That takes many rows,
        and a wave's alias leaves none."""
        return self.stack.y.shape[1] > MANY_ROWS and not structure_of(self.formula).waves

    def _degrees_of_freedom(self) -> int:
        return max(1, self.stack.y.shape[1] - len(self.formula.names))

    def _search(self, known: Floats | None = None, tolerance: float | None = None) -> Floats:
        """A start for each fit. `known` are earlier finds, (fits, 1, params)."""
        formula, stack, given = self.formula, self.stack, self.given
        sought = formula.nonlinear
        if given is not None:
            # The others are sought with the given ones held, so that the start is honoured.
            started = [k for k in sought if not np.isnan(given[k])]
            sought = [k for k in sought if k not in started]
            stack = holding(stack, started, given[started])
        if not sought:
            return np.zeros((len(stack.y), len(formula.names)))

        effort = effort_for(formula, len(sought), bool(self.named and not self.constrained))
        proposals = Proposals(formula, self.named, stack, self.constrained, self.more_rows)
        control = Control(self.control.deadline, None, tolerance)
        search = Search(formula, proposals, effort, control, known, self.judge)
        return (
            self._search_components(search, stack)
            if pursued_components(formula)
            else search.run(stack)
        )

    def _search_components(self, search: Search, held: Stack) -> Floats:
        """For a sum of many components. `held` has the given starts fixed.

        Bounds and starts tie each component to one feature, and can trap it on its way there. So
        the fit is also found without them, and its components are then dealt out to suit them.
        """
        formula, deadline = self.formula, self.control.deadline
        # Averaging would blur the narrow ones.
        search = search._replace(effort=search.effort._replace(may_average=False))
        found = search._replace(known=pursue(formula, held, deadline)[:, None]).run(held)
        free = without_bounds(self.stack)
        if np.array_equal(free.constraints, held.constraints):
            return found
        free_fit = self._replace(stack=free, given=None)._search()
        free_fit = preferred_form(formula, free, free_fit, None, deadline)
        starts = np.stack([found, assigned(formula, free_fit, held.constraints)], axis=1)
        control = Control(deadline, FOLLOWED_STEPS, ROUGH_TOLERANCE)
        released = minimise(self.stack, starts, solvable(formula, self.stack, False), control)
        return released.params[np.arange(len(starts)), released.cost.argmin(axis=1)]

    def _polish(self, start: Floats) -> Minima:
        solved = solvable(self.formula, self.stack, False)
        return minimise(self.stack, start[:, None], solved, self.control)

    def has_start(self) -> bool:
        """Whether only linear parameters lack one."""
        return self.given is not None and not np.isnan(self.given[self.formula.nonlinear]).any()

    def _given_start(self) -> Floats | None:
        """The caller's starts, with their best values for linear parameters that have none."""
        if self.given is None or not self.has_start():
            return None
        missing = np.isnan(self.given)
        start = np.tile(np.where(missing, 0.0, self.given), (len(self.stack.y), 1, 1))
        if not missing.any():
            return start
        return minimise(self.stack, start, missing, Control(self.control.deadline, 0)).params

    def _from_starts(self, start: Floats) -> StackFit:
        """Iterate on all the parameters. Where that runs onto a plateau or off to infinity, go
        again from the same start: by variable projection, and with a short first step."""
        none_solved = np.zeros(start.shape[2], bool)
        start = self._with_steps_placed(start)
        found = self._finish(minimise(self.stack, start, none_solved, self.control))
        minima, stops = found.minima, found.minima.stop[:, 0]
        errors = found.unit_errors * np.sqrt(minima.cost / self._degrees_of_freedom())
        is_lost = ~(errors < np.abs(found.values)).all(axis=1)
        is_lost |= ~np.less(found.conditions, _PLATEAU_CONDITION)
        is_lost |= stops == Stop.STALLED
        if self.control.max_iterations is None:
            is_lost |= stops == Stop.ITERATION_LIMIT
        if not is_lost.any():
            return found
        lost = np.flatnonzero(is_lost)
        part = self.stack.take(lost)
        attempts = ((solvable(self.formula, part, False), 1.0), (none_solved, _CAREFUL_RADIUS))
        for solved, initial_radius in attempts:
            other = minimise(part, start[lost], solved, self.control, initial_radius)
            better = np.flatnonzero(other.cost[:, 0] < minima.cost[lost, 0] * (1 - _LEAST_GAIN))
            minima = minima.replacing(lost[better], other.take(better))
        return self._finish(minima)

    def _with_steps_placed(self, start: Floats) -> Floats:
        """A step has no slope for the solver to follow, so each in turn goes to its best gap."""
        formula, stack, deadline = self.formula, self.stack, self.control.deadline
        lower, upper = stack.constraints[0, :2]
        steps = [s for s in structure_of(formula).steps if lower[s.parameter] < upper[s.parameter]]
        for step in steps * min(len(steps), _STEP_SWEEPS):
            if deadline.expired():
                break
            candidates = np.hstack([start, break_candidates([step], stack.x, start[:, 0])])
            candidates, costs = screen(formula, stack, candidates, deadline)
            start = take_each(candidates, costs.argmin(axis=1)[:, None])
        return start

    def canonical(self, params: Floats) -> Floats:
        """Each fit's params in their preferred form. Shapes: (fits, params)."""
        named, stack, deadline = self.named, self.stack, self.control.deadline
        if named is None:
            return preferred_form(self.formula, stack, params, self.given, deadline)
        if not self.constrained:
            return usual_form(named, params)
        # Where constraints rule out a named curve's form, come as near to it as they allow.
        params = preferred_form(self.formula, stack, params, None, deadline)
        return usual_form(named, params, stack.constraints)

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
        ends = kept.params[:, 0]
        is_usual = (usual_form(named, ends) == usual_form(named, ends, part.constraints)).all(
            axis=1
        )
        keeps_half = 2 * kept.cost[:, 0] <= found.cost[dodging, 0] + variation(part)
        good = np.flatnonzero(is_usual & keeps_half)
        return found.replacing(dodging[good], kept.take(good))

    def _finish(self, found: Minima) -> StackFit:
        """The minima in their preferred form, with the linearisation there."""
        params = self.canonical(found.params[:, 0].copy())
        costs = found.cost.ravel().tolist()
        factors, sums = self._linearise(params)
        # Far out towards infinity, the usual signs can make huge terms cancel and lose the curve.
        spoilt = [
            k
            for k, own in enumerate(sums)
            if own.weighted_squares > _SPOILT_FACTOR * costs[k] + _SPOILT_SHARE * own.variation
        ]
        if spoilt:
            params[spoilt] = found.params[spoilt, 0]
            factors, sums = self._linearise(params)
        roots, unit_errors, conditions = invert_factors(factors)
        return StackFit(
            Minima(params[:, None], *found[1:]),
            params.tolist(),
            costs,
            sums,
            factors,
            roots,
            unit_errors.tolist(),
            conditions.tolist(),
        )

    def _linearise(self, params: Floats) -> tuple[Floats, list[Sums]]:
        program, x, y, weights, units, _ = self.stack
        factors, totals = unlocked(linearise, program, x, y, weights, units, params)
        return factors, list(itertools.starmap(Sums, totals.tolist()))
