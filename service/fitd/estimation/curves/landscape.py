"""The cost of a stack of fits, as a search sees it: what to try, and how good each try is."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.data.rows import Block
from fitd.formula.binding import Formula
from fitd.formula.program import evaluate
from fitd.formula.structure import structure_of
from fitd.models.curves.candidates import (
    formula_candidates,
    frequencies,
    named_candidates,
    within_bounds,
)
from fitd.models.curves.guesses import InitialGuess
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import LOWER, UPPER, Y_MEAN, Y_SCALE, Stack
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: With y scaled to about 1, a residual of 1e-13 is rounding. This is its square.
_ROUNDING = 1e-26
#: Ranking allows for a hundred times as much in each residual, since a rough fit leaves more.
_RANKING_FLOOR = 1e4
#: Costs this near each other are one minimum, reached twice.
_SAME_MINIMUM = 1e-7
#: Enough to prefer the lowest of a wave's aliases, whose costs are equal, and too little to prefer
#: a worse fit.
_FREQUENCY_PENALTY = 1e-6
#: A fit that leaves less than this share of y's variation, with no pattern, has left only noise.
#: One that leaves less than the second is exact, whatever pattern its rounding has.
NOISE_SHARE, _EXACT_SHARE = 0.1, 1e-20
#: On more rows than this, a missed feature shows as a pattern, or as a residual so many times the
#: usual, which noise on a thousand rows never is.
MANY_ROWS, WILD_RESIDUAL = 320, 5.0
#: Residuals show a pattern if neighbours are correlated by this many standard errors. Noise does so
#: about one time in fifteen, which costs only a longer search.
_PATTERN_ERRORS = 1.5


def solvable(formula: Formula, stack: Stack, bounded: bool) -> Flags:
    """The parameters to solve for directly. With `bounded`, also those to be clipped after."""
    lower, upper = stack.constraints[0, :2]
    return formula.linear & (lower < upper if bounded else np.isinf(lower) & np.isinf(upper))


def screen(
    formula: Formula, stack: Stack, candidates: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """The candidates with their linear parameters solved for, and their costs."""
    found = minimise(stack, candidates, solvable(formula, stack, True), Control(deadline, 0))
    return found.params, found.cost


def holding(stack: Stack, parameters: Ints | list[int], values: Floats | float) -> Stack:
    """The stack with these parameters fixed at `values`, for all its fits or for each."""
    constraints = stack.constraints.copy()
    constraints[:, LOWER, parameters] = constraints[:, UPPER, parameters] = values
    return stack._replace(constraints=constraints)


def without_bounds(stack: Stack) -> Stack:
    """The stack with only its fixed values and its ridge."""
    constraints = stack.constraints.copy()
    is_free = constraints[0, LOWER] < constraints[0, UPPER]
    constraints[:, LOWER, is_free] = -np.inf
    constraints[:, UPPER, is_free] = np.inf
    return stack._replace(constraints=constraints)


def take_each(values: NDArray[Any], chosen: Ints) -> NDArray[Any]:
    """Each fit's own choice along the second axis."""
    return values[_each_fit(len(values)), chosen]


@functools.lru_cache(16)
def _each_fit(fits: int) -> Ints:
    return np.arange(fits)[:, None]


def curves(stack: Stack, params: Floats) -> Floats:
    """Each fit's curve at its rows. Shapes: params (fits, params), and the result (fits, rows)."""
    pairs = zip(stack.x, params, strict=True)
    return np.array([evaluate(stack.program, x, own, False)[0] for x, own in pairs])


def sum_of_squares(stack: Stack, values: Floats) -> Floats:
    """Of each fit's values (fits, rows), weighted and scaled as its cost is."""
    return (stack.weights * (values * stack.units[:, Y_SCALE, None]) ** 2).sum(axis=1)


def variation(stack: Stack) -> Floats:
    """The cost of each fit's mean."""
    return sum_of_squares(stack, stack.y - stack.units[:, Y_MEAN, None])


def rounding_floor(stack: Stack) -> Floats:
    """Costs below this are all rounding. Shape: (fits, 1)."""
    return _ROUNDING * stack.weights.sum(axis=1, keepdims=True)


def leaves_only_noise(stack: Stack, params: Floats, wild: float = np.inf) -> Flags:
    """Whether each fit leaves little of y's variation, and no pattern in its residuals: no serial
    correlation along the first column, and none that is `wild` times their usual size."""
    rows = stack.y.shape[1]
    row_scales = np.sqrt(stack.weights) * stack.units[:, Y_SCALE, None]
    residuals = (stack.y - curves(stack, params)) * row_scales
    residuals = take_each(residuals, stack.x[:, :, 0].argsort(axis=1))
    squares = (residuals**2).sum(axis=1)
    products = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=1)
    is_correlated = ~(products < _PATTERN_ERRORS * squares / np.sqrt(rows))
    has_wild_row = np.abs(residuals).max(axis=1) > wild * np.sqrt(squares / rows)
    share = squares / variation(stack)
    return (share < _EXACT_SHARE) | ((share < NOISE_SHARE) & ~is_correlated & ~has_wild_row)


def ranked(formula: Formula, stack: Stack, params: Floats, cost: Floats) -> Ints:
    """Best first, with repeats last. Of equally good fits, the lowest frequency comes first."""
    cost = score = cost + _RANKING_FLOOR * rounding_floor(stack)
    for wave in structure_of(formula).waves:
        span = np.ptp(stack.x[:, :, wave.column], axis=1, keepdims=True)
        angle = frequencies(wave, stack.x, params) * span
        score = score * (1 + _FREQUENCY_PENALTY * np.log1p(np.fmax(angle, 0.0)))
    order = score.argsort(axis=1, kind="stable")
    ordered = take_each(cost, order)
    is_repeat = np.isinf(ordered)
    is_repeat[:, 1:] |= np.abs(ordered[:, 1:] - ordered[:, :-1]) <= _SAME_MINIMUM * ordered[:, 1:]
    return take_each(order, is_repeat.argsort(axis=1, kind="stable"))


class Proposals:
    """Draws candidates for the fits of one stack, within their bounds.

    `more_rows` are further rows of the one data set that the stack is a sample of, from which a
    wave takes its frequencies.
    """

    def __init__(
        self,
        formula: Formula,
        named: NamedCurve | None,
        stack: Stack,
        is_constrained: bool,
        more_rows: Block | None = None,
    ) -> None:
        self._formula = formula
        self._named = named
        self._stack = stack
        self._is_constrained = is_constrained
        self._more_rows = more_rows
        self._guesses: dict[bytes, tuple[Floats, list[InitialGuess]]] = {}

    def draw(self, fits: Ints, count: int, turn: int) -> Floats:
        """So many candidates for each of these fits. Each turn gives others."""
        formula, named, key = self._formula, self._named, fits.tobytes()
        if key not in self._guesses:
            part = self._stack.take(fits)
            self._guesses[key] = part.x, initial_guesses(formula, part, self._more_rows)
        x, guesses = self._guesses[key]
        if named and not self._is_constrained:
            return named_candidates(named, formula, guesses[0], count, turn)
        candidates = formula_candidates(formula, x, guesses, count, turn)
        # A named curve's own rule assumes its usual form, which constraints may rule out.
        if named:
            candidates[:, ::2] = named_candidates(
                named, formula, guesses[0], (count + 1) // 2, turn
            )
        if self._is_constrained:
            return within_bounds(candidates, self._stack.constraints[fits], turn)
        return candidates


def initial_guesses(formula: Formula, stack: Stack, more_rows: Block | None) -> list[InitialGuess]:
    """One for each column."""
    columns = range(stack.x.shape[2])
    guesses = [InitialGuess(stack.x[:, :, k], stack.y, stack.weights) for k in columns]
    if more_rows is not None:
        for k in {wave.column for wave in structure_of(formula).waves}:
            guesses[k].use_spectrum_of(more_rows.x[:, k], more_rows.y, more_rows.weights)
    return guesses
