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
from fitd.runtime.arrays import Floats, Ints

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
    walks, tangents = _set_out(wald, derived, profiles, tolerance)
    fits, quantities = profiles.fits.repeat(2), profiles.quantities.repeat(2)
    size, reach = wald.values.shape[1], wald.reach[fits]
    # Rows of the parameters and then the quantity: at the last refit inside the interval, and at
    # the last two that can guide. At first, the tangent stands in for the earlier of those.
    inner = np.column_stack([wald.values[fits], _values_of(quantities, wald.values[fits], derived)])
    latest, before = inner.copy(), inner - tangents.repeat(2, axis=0)

    while len(going := np.array([k for k, walk in enumerate(walks) if walk.end is None], int)):
        own = [walks[k] for k in going.tolist()]
        targets, held = np.array([walk.target for walk in own]), quantities[going]
        stiffness = np.zeros(len(going))
        if derived:
            steps = np.maximum(np.abs(targets - inner[going, -1]), _SHORTEST_STEP * np.abs(targets))
            np.divide(_STIFFNESS * reach[going], steps, stiffness, where=held >= size)
        starts = _starts(targets, inner[going], latest[going], before[going])
        holds = Holds(fits[going], held, targets, stiffness, starts)
        values, rises = surface.refit(holds, derived, refit_tolerance)

        reached = _values_of(held, values, derived)
        rises -= (stiffness * (targets - reached)) ** 2
        heights = np.sqrt(np.maximum(rises, 0.0)) / reach[going]
        is_inside = np.array(list(map(Walk.record, own, reached.tolist(), heights.tolist())))
        points, is_guide = np.column_stack([values, reached]), heights < _HIGHEST_GUIDE
        inner[going[is_inside]] = points[is_inside]
        moved = going[is_guide]
        before[moved], latest[moved] = latest[moved], points[is_guide]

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
    """Two walks for each profile; and a short step along its tangent, with the quantity last."""
    fits, quantities, zeros, lone_steps = profiles
    values, roots, size = wald.values[fits], wald.unit_roots[fits], wald.values.shape[1]
    gradients = (quantities[:, None] == np.arange(size)).astype(float)
    for index, quantity in enumerate(derived, size):
        chosen = quantities == index
        gradients[chosen] = quantity.gradient_at(values[chosen])
    slopes = gradients[:, None] @ roots
    unit_errors = np.hypot.reduce(slopes[:, 0], axis=1, initial=0.0)
    follows = np.nan_to_num((slopes / unit_errors[:, None, None] @ roots.mT)[:, 0])
    tangents = np.column_stack([follows, unit_errors]) * (wald.reach[fits, None] / _STIFFNESS)

    estimates = _values_of(quantities, values, derived).tolist()
    margins = (unit_errors * wald.reach[fits]).tolist()
    alone = np.where(gradients == 0, 0.0, np.abs(gradients) * lone_steps).max(axis=1).tolist()
    walks = []
    for k, (fit, index) in enumerate(zip(fits.tolist(), quantities.tolist(), strict=True)):
        estimate = estimates[k]
        # A parameter on its bound has no margin.
        step = min(margins[k] or alone[k], _LONGEST_FIRST_STEP * max(abs(estimate), alone[k]))
        bounds = [-math.inf, math.inf]
        if wald.bounds is not None and index < size:
            bounds = wald.bounds[fit, :, index].tolist()
        for side, bound in zip(_SIDES, bounds, strict=True):
            own = side * step
            if zeros[k] is Zero.UNREACHABLE:
                own = estimate * math.expm1(min(own / estimate, math.log(_LONGEST_FIRST_STEP)))
            walks.append(Walk(estimate, own, bound, zeros[k], tolerance))
    return walks, tangents


def _starts(targets: Floats, inner: Floats, latest: Floats, before: Floats) -> Floats:
    """Three candidates for each refit: on the line through the last two; on that line in logs, as
    suits a valley that follows a power law; and the last refit inside the interval."""
    share = ((targets - latest[:, -1]) / (latest[:, -1] - before[:, -1]))[:, None]
    ratios = latest / before
    # Where the quantity itself keeps its sign, the second line takes its log too.
    log_share = np.log(targets / latest[:, -1])[:, None] / np.log(ratios[:, -1:])
    log_share = np.where(np.isfinite(log_share), log_share, share)
    starts = np.empty((len(targets), 3, inner.shape[1]))
    starts[:, 0] = latest + share * (latest - before)
    starts[:, 1] = latest * ratios**log_share
    starts[:, 2] = inner
    return np.where(np.isfinite(starts), starts, inner[:, None])[:, :, :-1]
