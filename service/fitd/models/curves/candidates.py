"""Candidate starts for a stack of fits, as (fits, candidates, params).

The draws are seeded by the search's `turn` and scale with the data, so a fit depends neither on its
units nor on the other members of its batch. The shares below are not critical: they only keep
every kind of candidate in play, and `benchmarks/studies/starts.py` measures the outcome.
"""

from typing import NamedTuple

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.dimensions import dimensions
from fitd.formula.structure import Subformula, structure_of, value_at_each
from fitd.models.curves.guesses import InitialGuess
from fitd.models.curves.named import NamedCurve
from fitd.runtime import claims
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.memo import memoised

#: The fractional parts of √2, √3, √5 and the golden ratio, whose multiples fill a cube evenly.
_KRONECKER_STEPS = np.array(
    [0.6180339887498949, 0.4142135623730951, 0.7320508075688772, 0.2360679775]
)
#: Each turn takes its own stretch of that sequence.
_DRAWS_PER_TURN = 1000

#: Dimensional analysis misses constants, so a size is scattered by a log-normal factor: mostly a
#: small one, and now and then a huge one. (Share of the draws up to here, deviation of the log.)
_SCATTER = ((0.6, 0.8), (0.88, 2.5), (1.0, 6.0))
#: The other draws ignore the data's units, in case the analysis is wrong.
_SHARE_WITH_UNITS = 0.98
#: The size of a column is its value in some row for this share. For the rest it is its span, times
#: a factor from about 1/70 to 3, whose logarithm lies in this range.
_SHARE_AT_A_ROW, _LOG_SPAN_RANGE = 0.3, (-4.2, 1.2)
_SHARE_POSITIVE = 0.7
#: Beyond this, exp overflows.
_LARGEST_LOG = 690
#: How many sets of values for fitted exponents a turn tries, each with its own analysis.
_EXPONENT_SETS = 16

#: The shares of candidates whose wave is tuned to the data, whose offset is put at a row, and of
#: those, whose row is any rather than an extreme one.
_SHARE_TUNED, _SHARE_AT_POINTS, _SHARE_AT_ANY_ROW = 0.9, 0.65, 0.7
#: Moves an offset just off its row, where a pole such as 1/(x − c) would be infinite.
_JITTER = 1e-9
#: Arrays of one fit's candidates that are held at once: for the draws, and for each fit.
_DRAW_COPIES, _FIT_COPIES = 9, 2


def named_candidates(
    curve: NamedCurve, formula: Formula, guess: InitialGuess, count: int, turn: int
) -> Floats:
    """By the curve's own rule. The first of turn 0 is the likeliest."""
    candidates = np.zeros((len(guess.x), count, len(formula.names)))
    for name, values in curve.starts(guess, _even_draws(count, turn)).items():
        candidates[:, :, formula.names.index(name)] = values
    return candidates


@memoised
def _even_draws(count: int, turn: int) -> Floats:
    """(4, count) draws that fill the unit cube evenly, and begin at its middle."""
    return (0.5 + np.outer(_KRONECKER_STEPS, np.arange(count) + _DRAWS_PER_TURN * turn)) % 1


def formula_candidates(
    formula: Formula, x: Floats, guesses: list[InitialGuess], count: int, turn: int
) -> Floats:
    """Sizes come from dimensional analysis. Then, in most candidates, a wave gets a frequency that
    is in the data, and an offset puts its feature at one of the points.

    x is (fits, rows, columns), and there is a guess for each column.
    """
    structure, (fits, rows, columns) = structure_of(formula), x.shape
    copies = _DRAW_COPIES + 2 * columns * bool(structure.exponents) + _FIT_COPIES * fits
    claims.need(8 * copies * count * len(formula.names), "candidates")
    candidates = _sized(formula, guesses, count, turn)
    if not (structure.waves or structure.offsets):
        return candidates
    random = np.random.default_rng(turn)
    for wave in structure.waves:
        wanted = guesses[wave.column].frequency(random.random(count))
        tuned = _tuned(wave, x, candidates, wanted)
        _replace(candidates, wave.parameter, tuned, random.random(count) < _SHARE_TUNED)
    for offset in structure.offsets:
        any_row = random.integers(rows, size=(1, count))
        extreme_row = guesses[0].extreme_rows(random.random(count))
        chosen = np.where(random.random(count) < _SHARE_AT_ANY_ROW, any_row, extreme_row)
        placed = zero_at(offset, x[np.arange(fits)[:, None], chosen], candidates)
        placed *= 1 + _JITTER * random.standard_normal(count)
        _replace(candidates, offset.parameter, placed, random.random(count) < _SHARE_AT_POINTS)
    return candidates


class _SizeDraws(NamedTuple):
    """All that is random in the sizes of the nonlinear parameters: (candidates, parameters)."""

    #: Where among the rows to take a column's size, in [0, 1); or NaN, to take it from the span.
    place: Floats
    log_span_share: Floats
    log_scatter: Floats
    has_units: Flags
    signs: Ints
    #: (candidates, parameters, [each column, y, 1]), as `Structure.dimensions`.
    dimensions: Floats


@memoised
def _size_draws(formula: Formula, count: int, turn: int) -> _SizeDraws:
    random, shape = np.random.default_rng([turn, 1]), (count, len(formula.nonlinear))
    kind = random.random(shape)
    place = random.random(shape) / _SHARE_AT_A_ROW
    deviation = np.select([kind < share for share, _ in _SCATTER], [own for _, own in _SCATTER])
    log_scatter = deviation * random.standard_normal(shape)
    log_span_share = random.uniform(*_LOG_SPAN_RANGE, shape)
    signs = np.where(random.random(shape) < _SHARE_POSITIVE, 1, -1)
    usual = structure_of(formula).dimensions[formula.nonlinear]
    draws = _SizeDraws(
        np.where(place < 1, place, np.nan),
        log_span_share,
        log_scatter,
        kind < _SHARE_WITH_UNITS,
        signs,
        np.broadcast_to(usual, (count, *usual.shape)),
    )
    return _for_fitted_exponents(formula, draws)


def _for_fitted_exponents(formula: Formula, draws: _SizeDraws) -> _SizeDraws:
    """In xⁿ/(k + xⁿ), the units of k depend on n. So every other candidate takes its exponents from
    one of a few sets, and its other sizes from the analysis for that set."""
    structure, nonlinear = structure_of(formula), formula.nonlinear
    usual = structure.dimensions[nonlinear]
    if not structure.exponents or np.allclose(
        dimensions(formula, dict.fromkeys(structure.exponents, 2.0))[nonlinear], usual
    ):
        return draws
    in_exponents = {
        k for vertex in structure.exponents for k in formula.graph.parameters_in(vertex)
    }
    shared = np.isin(nonlinear, list(in_exponents)) & np.isclose(usual[:, :-1], 0).all(axis=1)
    log_scatter, signs = draws.log_scatter.copy(), draws.signs.copy()
    analyses = draws.dimensions.copy()
    params = np.ones((1, 1, len(formula.names)))
    no_x = np.ones((1, 1, len(formula.columns)))
    for first in range(0, min(len(signs), 2 * _EXPONENT_SETS), 2):
        params[0, 0, nonlinear] = signs[first] * np.exp(usual[:, -1] + log_scatter[first])
        exponents = {
            vertex: float(np.nan_to_num(value_at_each(program, no_x, params)[0, 0]))
            for vertex, program in structure.exponents.items()
        }
        members = slice(first, None, 2 * _EXPONENT_SETS)
        analyses[members] = np.where(
            shared[:, None], usual, dimensions(formula, exponents)[nonlinear]
        )
        log_scatter[members, shared] = log_scatter[first, shared]
        signs[members, shared] = signs[first, shared]
    return draws._replace(log_scatter=log_scatter, signs=signs, dimensions=analyses)


def _sized(formula: Formula, guesses: list[InitialGuess], count: int, turn: int) -> Floats:
    """Candidates of the sizes that the data's units suggest."""
    draws, (fits, rows) = _size_draws(formula, count, turn), guesses[0].y.shape
    *by_columns, by_y, constant = draws.dimensions.transpose(2, 0, 1)
    y_size = np.abs(guesses[0].y).max(axis=1)[:, None, None] + TINY
    logs = constant + by_y * np.log(y_size / 2)
    row = (np.fmax(draws.place, 0) * rows).astype(int)
    for power, guess in zip(by_columns, guesses, strict=True):
        if np.count_nonzero(power):
            at_row = np.log(np.abs(guess.x)).take(row, axis=1)
            across = np.log(guess.span)[:, :, None] + draws.log_span_share
            logs = logs + power * np.where(np.isfinite(at_row + draws.place), at_row, across)
    logs = logs * draws.has_units + draws.log_scatter
    candidates = np.ones((fits, count, len(formula.names)))
    sizes = np.exp(np.minimum(np.maximum(logs, -_LARGEST_LOG), _LARGEST_LOG))
    candidates[:, :, formula.nonlinear] = sizes * draws.signs
    return candidates


def _tuned(wave: Subformula, x: Floats, candidates: Floats, wanted: Floats) -> Floats:
    """The values of a wave's parameter that give it these frequencies. The frequency is taken to
    be a power of the parameter, as it is of a rate or a period."""
    doubled = candidates.copy()
    doubled[:, :, wave.parameter] *= 2
    present = frequencies(wave, x, candidates)
    power = np.log2(frequencies(wave, x, doubled) / present)
    return candidates[:, :, wave.parameter] * (wanted / present) ** (1 / power)


def zero_at(offset: Subformula, x: Floats, candidates: Floats) -> Floats:
    """The values of an offset's parameter that bring it to zero at each candidate's own x."""
    return candidates[:, :, offset.parameter] - offset.sign * offset.value(x, candidates)


def _replace(candidates: Floats, parameter: int, values: Floats, where: Flags) -> None:
    np.copyto(candidates[:, :, parameter], values, where=where & np.isfinite(values))


def frequencies(wave: Subformula, x: Floats, params: Floats) -> Floats:
    """How fast a wave's argument changes with its column, on average."""
    column, fits = x[:, :, wave.column], np.arange(len(x))
    low = x[fits, column.argmin(axis=1)][:, None]
    high = x[fits, column.argmax(axis=1)][:, None]
    span = (high - low)[:, :, wave.column]
    return np.abs(wave.value(high, params) - wave.value(low, params)) / span


def break_candidates(breaks: list[Subformula], x: Floats, params: Floats) -> Floats:
    """Each fit's params, with one kink or step moved to each gap between rows in turn.

    The cost can have a minimum in every gap, and gives a step no slope to follow.
    """
    fits = np.arange(len(x))[:, None]
    swept = []
    for offset in breaks:
        ordered = x[fits, x[:, :, offset.column].argsort(axis=1)]
        between = (ordered[:, 1:] + ordered[:, :-1]) / 2
        candidates = params[:, None].repeat(between.shape[1], axis=1)
        candidates[:, :, offset.parameter] = zero_at(offset, between, candidates)
        swept.append(candidates)
    return np.concatenate(swept, axis=1)


def within_bounds(candidates: Floats, constraints: Floats, turn: int) -> Floats:
    """Candidates outside their bounds are mirrored in zero, or else spread between the bounds."""
    lower, upper = constraints[:, None, 0], constraints[:, None, 1]
    u = np.random.default_rng(turn).random(candidates.shape[1:])
    candidates = np.where((candidates < lower) | (candidates > upper), -candidates, candidates)
    beyond = np.where(np.isfinite(lower), lower + np.abs(candidates), upper - np.abs(candidates))
    between = np.where(np.isfinite(upper - lower), lower + u * (upper - lower), beyond)
    return np.where((candidates < lower) | (candidates > upper), between, candidates)
