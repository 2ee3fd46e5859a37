"""Among the ways to write one fitted curve, such as swapped terms or flipped signs, choose one."""

import functools
import itertools
import math

import numpy as np

from fitd.estimation.curves.search import screen
from fitd.formula.binding import Formula
from fitd.formula.structure import structure_of
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import Stack

_MOST_MOVES = 600


@functools.lru_cache(256)
def _moves(formula: Formula) -> tuple[Ints, Floats, Floats]:
    """Changes that might leave the curve as it is: params[source] · sign + shift."""
    size, unknown = len(formula.names), formula.nonlinear[:16]
    moves = []

    def add(
        swaps: tuple[tuple[int, ...], ...] = (),
        flips: tuple[int, ...] = (),
        turn: int | None = None,
    ) -> None:
        source, sign, shift = np.arange(size), np.ones(size), np.zeros(size)
        for a, b in swaps:
            source[[a, b]] = b, a
        sign[list(flips)] = -1
        shift[[] if turn is None else turn] = np.pi
        moves.append((source, sign, shift))

    add()
    for count in (1, 2, 3):
        for flips in itertools.combinations(
            unknown if count < 3 or len(unknown) < 7 else (), count
        ):
            add(flips=flips)
    for phase in structure_of(formula).phases:
        add(turn=phase)
        for other in unknown:
            add(flips=(phase, other), turn=phase)
    pairs = list(itertools.combinations(unknown, 2))
    for count in (1, 2, 3):
        for swaps in itertools.islice(itertools.combinations(pairs, count), 4 * _MOST_MOVES):
            if len(set(itertools.chain(*swaps))) == 2 * count and len(moves) < _MOST_MOVES:
                add(swaps)
    source, sign, shift = (np.array(part) for part in zip(*moves, strict=True))
    return source, sign, shift


def usual_form(curve: NamedCurve, params: Floats, constraints: Floats | None = None) -> Floats:
    """Each fit with the curve's usual signs and order, unless its constraints stand in the way.
    Shapes: params (fits, params), constraints (fits, [lower, upper, ridge], params)."""
    if (form := curve.canonical) is None:
        return params
    usual = np.array([form(*row) if math.isfinite(sum(row)) else row for row in params.tolist()])
    if constraints is None:
        return usual
    lower, upper, ridge = constraints.transpose(1, 0, 2)
    penalty, before = (((ridge * values) ** 2).sum(axis=1) for values in (usual, params))
    allowed = ((usual >= lower) & (usual <= upper)).all(axis=1) & (penalty <= before * (1 + 1e-12))
    return np.where(allowed[:, None], usual, params)


def nearest_equivalent(
    formula: Formula, stack: Stack, params: Floats, starts: Floats, deadline: Deadline
) -> Floats:
    """The equally good params nearest the starts. Where a start is NaN, positive values and
    small phases are preferred. Shapes: params and starts (fits, params)."""
    source, sign, shift = _moves(formula)
    phases, fits = structure_of(formula).phases, np.arange(len(params))
    given = ~np.isnan(starts[0])
    amplitudes_decide = given[formula.linear].any() and not given[formula.nonlinear].all()
    starts = starts[:, None]
    for _ in range(6):
        candidates = params[:, source] * sign + shift
        centre = np.nan_to_num(starts[:, :, phases])
        candidates[:, :, phases] -= math.tau * np.round(
            (candidates[:, :, phases] - centre) / math.tau
        )
        candidates = np.hstack([params[:, None], candidates])
        hopeful = _distance(formula, candidates, starts).argmin(axis=1) > 0
        hopeful |= bool(phases or amplitudes_decide)
        if not hopeful.any():
            break
        candidates, cost = screen(formula, stack, candidates, deadline)
        same = np.abs(cost - cost[:, :1]) <= 1e-9 * cost[:, :1] + 1e-26 * stack.weights.shape[1]
        distance = np.where(same, _distance(formula, candidates, starts), np.inf)
        nearer = hopeful & (distance.min(axis=1) < distance[:, 0] * (1 - 1e-6))
        if not nearer.any():
            break
        params = np.where(nearer[:, None], candidates[fits, distance.argmin(axis=1)], params)
    return params


def _distance(formula: Formula, candidates: Floats, starts: Floats) -> Floats:
    phases = structure_of(formula).phases
    gaps = np.abs(candidates - starts) / (np.abs(candidates) + np.abs(starts) + 1e-300)
    # A sign may move from a rate or a period to an amplitude, on its way out through a phase.
    gaps = np.where(np.isnan(starts), (candidates < 0) * (1.5 - 0.5 * formula.linear), gaps)
    turned = np.abs(candidates[:, :, phases] - np.nan_to_num(starts[:, :, phases]))
    gaps[:, :, phases] = turned / (2 * np.pi)
    return (gaps**2).sum(axis=2)
