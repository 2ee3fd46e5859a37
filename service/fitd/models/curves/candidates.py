"""Candidate starts for a stack of fits, as (fits, draws, params).

The draws are seeded and scale with the data, so a fit depends neither on its units nor on the
other members of its batch.
"""

import functools

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.structure import Subformula, structure_of
from fitd.models.curves.guesses import InitialGuess
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import Flags, Floats


@functools.lru_cache(64)
def _even_draws(count: int, turn: int) -> Floats:
    """(4, count) draws that fill the cube evenly and begin at its middle (Roberts's sequence)."""
    steps = np.array([0.6180339887498949, 0.4142135623730951, 0.7320508075688772, 0.2360679775])
    return (0.5 + np.outer(steps, np.arange(count) + 1000 * turn)) % 1


def named_draws(
    curve: NamedCurve, formula: Formula, data: InitialGuess, count: int, turn: int
) -> Floats:
    candidates = np.zeros((len(data.x), count, len(formula.names)))
    for name, values in curve.starts(data, _even_draws(count, turn)).items():
        candidates[:, :, formula.names.index(name)] = values
    return candidates


@functools.lru_cache(64)
def _random_draws(count: int, size: int, turn: int) -> Floats:
    """Shaped (count, size): the log of a share of x's span; where to look among the rows, or NaN
    to use the span; the log of a scatter; whether to heed the dimensions; and a sign."""
    random, shape = np.random.default_rng([turn, 1]), (count, size)
    kind, place = random.random(shape), random.random(shape)
    scatter = np.select([kind < 0.6, kind < 0.88], [0.8, 2.5], 6.0) * random.standard_normal(shape)
    share, signs = random.uniform(-4.2, 1.2, shape), np.where(random.random(shape) < 0.7, 1, -1)
    return np.array(
        [share, np.where(place < 0.3, place / 0.3, np.nan), scatter, kind < 0.98, signs]
    )


def formula_draws(
    formula: Formula, x: Floats, marks: list[InitialGuess], count: int, turn: int
) -> Floats:
    """Sizes come from dimensional analysis. Then, in most draws, a wave gets a frequency that is
    in the data, and an offset puts its feature at one of the points."""
    random, structure = np.random.default_rng(turn), structure_of(formula)
    (fits, rows, _), unknown = x.shape, formula.nonlinear
    share, place, scatter, heeded, signs = _random_draws(count, len(unknown), turn)
    dimensions, at_row = structure.dimensions[unknown], (np.fmax(place, 0) * rows).astype(int)

    y_size = np.abs(marks[0].y).max(axis=1)[:, None, None] + 1e-300
    logs = dimensions[:, -1] + dimensions[:, -2] * np.log(y_size / 2)
    for column, data in enumerate(marks):
        if dimensions[:, column].any():
            there, across = np.log(np.abs(data.x))[:, at_row], np.log(data.span)[:, :, None] + share
            logs = logs + dimensions[:, column] * np.where(
                np.isfinite(there + place), there, across
            )
    candidates = np.ones((fits, count, len(formula.names)))
    candidates[:, :, unknown] = np.exp((logs * heeded + scatter).clip(-690, 690)) * signs

    for wave in structure.waves:
        wanted = marks[wave.column].frequency(random.random(count))
        present, doubled = frequencies(wave, x, candidates), candidates.copy()
        doubled[:, :, wave.parameter] *= 2
        power = np.log2(frequencies(wave, x, doubled) / present)
        tuned = candidates[:, :, wave.parameter] * (wanted / present) ** (1 / power)
        _replace(candidates, wave.parameter, tuned, random.random(count) < 0.9)
    for offset in structure.offsets:
        anywhere = random.integers(rows, size=(1, count))
        extreme = marks[0].extreme_rows(random.random(count))
        chosen = np.where(random.random(count) < 0.7, anywhere, extreme)
        left = offset.value(x[np.arange(fits)[:, None], chosen], candidates)
        jitter = 1 + 1e-9 * random.standard_normal(count)
        moved = (candidates[:, :, offset.parameter] - offset.sign * left) * jitter
        _replace(candidates, offset.parameter, moved, random.random(count) < 0.65)
    return candidates


def _replace(candidates: Floats, parameter: int, values: Floats, where: Flags) -> None:
    np.copyto(candidates[:, :, parameter], values, where=where & np.isfinite(values))


def frequencies(wave: Subformula, x: Floats, params: Floats) -> Floats:
    """How fast a wave's argument changes with its column, on average."""
    column, fits = x[:, :, wave.column], np.arange(len(x))
    low, high = (x[fits, ends][:, None] for ends in (column.argmin(axis=1), column.argmax(axis=1)))
    span = (high - low)[:, :, wave.column]
    return np.abs(wave.value(high, params) - wave.value(low, params)) / span


def within_bounds(candidates: Floats, constraints: Floats, turn: int) -> Floats:
    """Candidates outside their bounds are mirrored in zero, or else spread between the bounds."""
    lower, upper = constraints[:, None, 0], constraints[:, None, 1]
    u = np.random.default_rng(turn).random(candidates.shape[1:])
    candidates = np.where((candidates < lower) | (candidates > upper), -candidates, candidates)
    beyond = np.where(np.isfinite(lower), lower + np.abs(candidates), upper - np.abs(candidates))
    between = np.where(np.isfinite(upper - lower), lower + u * (upper - lower), beyond)
    return np.where((candidates < lower) | (candidates > upper), between, candidates)
