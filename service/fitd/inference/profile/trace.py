"""Tracing many profiles at once. All the walks take a step in each round, so that a surface can
make their refits in one stack."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitd.formula.quantity import Quantity
from fitd.inference.profile.screen import Parabolas
from fitd.inference.profile.surface import Holds, Surface
from fitd.inference.profile.walk import End, Walk, Zero
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import BOOL, INT, kernel, read, write

#: A derived quantity that stayed at its last value would cost this much, in heights. It then stops
#: short by about 1% of a step, and the valley is no narrower than it need be.
_STIFFNESS = 10.0
#: A shorter step than this share of the target would make its rounding count as a rise.
_SHORTEST_STEP = 1e-12
#: Where the error is far larger than the value, the parabola says nothing. So the first step is at
#: most this many times the value, or the step that would do with the other parameters held.
_LONGEST_FIRST_STEP = 10.0
#: A refit that ends above this height may have stuck in another minimum, so it guides no start.
_HIGHEST_GUIDE = 1.5
_SIDES = (-1.0, 1.0)
#: A walk's `known` points are (3, parameters + 1), with its quantity last. They are its last refit
#: inside the interval, and the last two that can guide.
_INNER, _LATEST, _BEFORE = range(3)


class Profiles(NamedTuple):
    """What to trace."""

    fits: Ints
    #: Indexes among the parameters and then the derived quantities.
    quantities: Ints
    zeros: Sequence[Zero]
    #: (profiles, parameters): the change in each that ends an interval, if the others are held.
    lone_steps: Floats


def trace(
    surface: Surface,
    wald: Parabolas,
    derived: Sequence[Quantity],
    profiles: Profiles,
    tolerance: float,
    refit_tolerance: float,
) -> list[tuple[End, End]]:
    """The low and the high end of each profile. `tolerance` is a `Walk`'s."""
    walks, known = _set_out(wald, derived, profiles, tolerance)
    fits, quantities = profiles.fits.repeat(2), profiles.quantities.repeat(2)
    size = wald.values.shape[1]

    while unfinished := [k for k, walk in enumerate(walks) if walk.end is None]:
        own, going = [walks[k] for k in unfinished], np.array(unfinished)
        targets, held = np.array([walk.target for walk in own]), quantities[going]
        own_fits, stiffness = fits[going], np.zeros(len(going))
        reach = wald.reach[own_fits]
        if derived:
            steps = np.abs(targets - known[going, _INNER, -1])
            steps = np.maximum(steps, _SHORTEST_STEP * np.abs(targets))
            np.divide(_STIFFNESS * reach, steps, stiffness, where=held >= size)
        holds = Holds(own_fits, held, targets, stiffness, _starts(known, going, targets))
        values, rises = surface.refit(holds, derived, refit_tolerance)

        reached = _values_of(held, values, derived)
        rises -= (stiffness * (targets - reached)) ** 2
        heights = np.sqrt(np.maximum(rises, 0.0)) / reach
        is_inside = np.array(list(map(Walk.record, own, reached.tolist(), heights.tolist())))
        _remember(known, going, values, reached, heights, is_inside)

    ends = [End(walk.end, walk.height) for walk in walks if walk.end is not None]
    return list(zip(ends[::2], ends[1::2], strict=True))


def _values_of(quantities: Ints, values: Floats, derived: Sequence[Quantity]) -> Floats:
    """Each row's own quantity."""
    if derived:
        values = np.column_stack([values, *(quantity.at(values) for quantity in derived)])
    return values[np.arange(len(values)), quantities]


def _set_out(
    wald: Parabolas, derived: Sequence[Quantity], profiles: Profiles, tolerance: float
) -> tuple[list[Walk], Floats]:
    """Two walks for each profile, and their `known` points."""
    fits, quantities, zeros, lone_steps = profiles
    values, size = wald.values[fits], wald.values.shape[1]
    gradients = np.eye(size + len(derived), size)[quantities]
    for index, quantity in enumerate(derived, size):
        chosen = quantities == index
        gradients[chosen] = quantity.gradient_at(values[chosen])
    estimates = _values_of(quantities, values, derived)
    known, steps = _along_tangents(
        values, estimates, gradients, wald.unit_roots[fits], wald.reach[fits], lone_steps
    )
    walks = []
    rows = zip(fits.tolist(), quantities.tolist(), estimates.tolist(), steps.tolist(), strict=True)
    for k, (fit, index, estimate, step) in enumerate(rows):
        bounds = [-math.inf, math.inf]
        if wald.bounds is not None and index < size:
            bounds = wald.bounds[fit, :, index].tolist()
        for side, bound in zip(_SIDES, bounds, strict=True):
            own = side * step
            if zeros[k] is Zero.UNREACHABLE:
                own = estimate * math.expm1(min(own / estimate, math.log(_LONGEST_FIRST_STEP)))
            walks.append(Walk(estimate, own, bound, zeros[k], tolerance))
    return walks, known


@kernel(read(2), read(1), read(2), read(3, layout="A"), read(1), read(2), brief=True)
def _along_tangents(
    values: Floats,
    estimates: Floats,
    gradients: Floats,
    unit_roots: Floats,
    reach: Floats,
    lone_steps: Floats,
) -> tuple[Floats, Floats]:
    """For each profile: its two walks' `known` points, where a short step back along its tangent
    stands in for the earliest; and the length of their first step."""
    profiles, size, rank = unit_roots.shape
    known, steps = np.empty((2 * profiles, 3, size + 1)), np.empty(profiles)
    slopes, tangent = np.empty(rank), np.empty(size + 1)
    for p in range(profiles):
        root, unit_error, alone = unit_roots[p], 0.0, 0.0
        for j in range(rank):
            slopes[j] = 0.0
            for k in range(size):
                slopes[j] += gradients[p, k] * root[k, j]
            unit_error = math.hypot(unit_error, slopes[j])
        tangent[size] = unit_error
        for k in range(size):
            follows = 0.0
            for j in range(rank):
                follows += root[k, j] * (slopes[j] / unit_error)
            tangent[k] = follows if math.isfinite(follows) else 0.0
            if gradients[p, k] != 0:
                alone = max(alone, abs(gradients[p, k]) * lone_steps[p, k])
        for k in range(size + 1):
            at_fit = values[p, k] if k < size else estimates[p]
            for walk in range(2 * p, 2 * p + 2):
                known[walk, _INNER, k] = known[walk, _LATEST, k] = at_fit
                known[walk, _BEFORE, k] = at_fit - tangent[k] * (reach[p] / _STIFFNESS)
        # A parameter on its bound has no margin.
        margin = unit_error * reach[p] if unit_error != 0 else alone
        steps[p] = min(margin, _LONGEST_FIRST_STEP * max(abs(estimates[p]), alone))
    return known, steps


@kernel(read(3), read(1, INT), read(1), brief=True)
def _starts(known: Floats, going: Ints, targets: Floats) -> Floats:
    """Three candidates for each refit: on the line through the last two; on that line in logs, as
    suits a valley that follows a power law; and the last refit inside the interval."""
    size = known.shape[2] - 1
    starts = np.empty((len(going), 3, size))
    for refit in range(len(going)):
        own, target = known[going[refit]], targets[refit]
        inner, latest, before = own[_INNER], own[_LATEST], own[_BEFORE]
        share = (target - latest[size]) / (latest[size] - before[size])
        # Where the quantity itself keeps its sign, the second line takes its log too.
        log_share = math.log(target / latest[size]) / math.log(latest[size] / before[size])
        if not math.isfinite(log_share):
            log_share = share
        for k in range(size):
            on_line = latest[k] + share * (latest[k] - before[k])
            in_logs = latest[k] * (latest[k] / before[k]) ** log_share
            starts[refit, 0, k] = on_line if math.isfinite(on_line) else inner[k]
            starts[refit, 1, k] = in_logs if math.isfinite(in_logs) else inner[k]
            starts[refit, 2, k] = inner[k]
    return starts


@kernel(write(3), read(1, INT), read(2, layout="A"), read(1), read(1), read(1, BOOL), brief=True)
def _remember(
    known: Floats, going: Ints, values: Floats, reached: Floats, heights: Floats, is_inside: Flags
) -> None:
    """Put a round's refits among their walks' `known` points."""
    size = known.shape[2] - 1
    for refit in range(len(going)):
        own = known[going[refit]]
        for k in range(size + 1):
            value = values[refit, k] if k < size else reached[refit]
            if is_inside[refit]:
                own[_INNER, k] = value
            if heights[refit] < _HIGHEST_GUIDE:
                own[_BEFORE, k], own[_LATEST, k] = own[_LATEST, k], value
