"""Tracing many profiles at once. All the walks take a step in each round, so that a surface can
make their refits in one stack."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import from_dtype

from fitd.formula.quantity import Quantity
from fitd.inference.profile.screen import Parabolas
from fitd.inference.profile.surface import Holds, Surface
from fitd.inference.profile.walk import WALK, Zero, begin, record, target_of
from fitd.runtime.arrays import EPSILON, Flags, Floats, Ints, Records
from fitd.runtime.jit import BOOL, FLOAT, INT, check_shapes, inner, kernel, read, write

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
#: An end must lie this many times further out than the rounding of the curve, to be worth a search.
_ABOVE_ROUNDING = 1e3
#: A walk's `known` points are (3, parameters + 1), with its quantity last. They are its last refit
#: inside the interval, and the last two that can guide.
_INNER, _LATEST, _BEFORE = range(3)
_WALKS = write(1, from_dtype(WALK))


class Profiles(NamedTuple):
    """What to trace. Profile p has the walks 2p and 2p + 1, to its low end and to its high one."""

    fits: Ints
    #: Indexes among the parameters and then the derived quantities.
    quantities: Ints
    #: For each of those, its `Zero`, unless it is a positive scale.
    zeros: Ints
    #: (fits of the surface, parameters): what `lone_steps` gives.
    lone_steps: Floats


def trace(
    surface: Surface,
    wald: Parabolas,
    derived: Sequence[Quantity],
    profiles: Profiles,
    tolerance: float,
    refit_tolerance: float,
) -> tuple[Floats, Floats]:
    """Each profile's [low, high], and the heights there. `tolerance` is a walk's."""
    fits, quantities = profiles.fits, profiles.quantities
    walks = np.zeros(2 * len(fits), WALK)
    gradients = np.empty((len(wald.values), len(derived), wald.values.shape[1]))
    for k, quantity in enumerate(derived):
        gradients[:, k] = quantity.gradient_at(wald.values)
    estimates = _with_derived(wald.values, derived)
    known, going = _set_out(walks, estimates, gradients, *wald[1:], *profiles, tolerance)
    while len(going):
        holds = Holds(*_holds(walks, known, going, fits, quantities, wald.reach))
        values, rises = surface.refit(holds, derived, refit_tolerance)
        reached = _with_derived(values, derived)
        going = _step(walks, known, going, *holds[:4], wald.reach, reached, rises)
    return walks["end"].reshape(-1, 2), walks["end_height"].reshape(-1, 2)


def _with_derived(values: Floats, derived: Sequence[Quantity]) -> Floats:
    if not derived:
        return values
    return np.column_stack([values, *(quantity.at(values) for quantity in derived)])


@kernel(read(1, INT), read(2), read(2), read(2, INT), read(1), brief=True)
def lone_steps(fits: Ints, norms: Floats, scaled: Floats, exponents: Ints, reach: Floats) -> Floats:
    """The change in each parameter that would end its interval, if the others were held.

    `reach` and the answer have a row for every fit. The others are of these `fits`: the lengths of
    the Jacobian's columns, and the scaled parameters with their exponents. The answer is NaN for
    the rest, and for a fit that is so near exact that an end could not be told from rounding.
    """
    check_shapes(norms.shape == scaled.shape == exponents.shape and len(fits) == len(norms))
    size = norms.shape[1]
    steps = np.full((len(reach), size), math.nan)
    for row, fit in enumerate(fits):
        rounding = 0.0
        for k in range(size):
            rounding += EPSILON * norms[row, k] * abs(scaled[row, k])
        if reach[fit] > _ABOVE_ROUNDING * rounding:
            for k in range(size):
                step = reach[fit] / norms[row, k] if norms[row, k] > 0 else 1.0
                steps[fit, k] = math.ldexp(step, exponents[row, k])
    return steps


@inner()
def _fill_tangent(gradient: Floats, unit_root: Floats, slopes: Floats, tangent: Floats) -> None:
    """How each parameter, and last the quantity itself, moves along its profile at the estimate,
    for each unit of √rise. `slopes` is working space."""
    (size, rank), unit_error = unit_root.shape, 0.0
    for j in range(rank):
        slopes[j] = 0.0
        for k in range(size):
            slopes[j] += gradient[k] * unit_root[k, j]
        unit_error = math.hypot(unit_error, slopes[j])
    tangent[size] = unit_error
    for k in range(size):
        follows = 0.0
        for j in range(rank):
            follows += unit_root[k, j] * (slopes[j] / unit_error)
        tangent[k] = follows if math.isfinite(follows) else 0.0


@inner()
def _first_step(estimate: float, margin: float, gradient: Floats, lone: Floats) -> float:
    """Its length, which as a rule is Wald's `margin`. A parameter on its bound has none."""
    alone = 0.0
    for k in range(len(gradient)):
        if gradient[k] != 0:
            alone = max(alone, abs(gradient[k]) * lone[k])
    return min(margin if margin != 0 else alone, _LONGEST_FIRST_STEP * max(abs(estimate), alone))


@inner(allocates=True)
def _unfinished(walks: Records) -> Ints:
    going, count = np.empty(len(walks), np.int64), 0
    for k in range(len(walks)):
        if not walks[k].has_ended:
            going[count] = k
            count += 1
    return going[:count]


@kernel(
    *(_WALKS, read(2), read(3)),
    *(read(3), read(1), read(3), read(1, BOOL)),
    *(read(1, INT), read(1, INT), read(1, INT), read(2)),
    FLOAT,
    brief=True,
)
def _set_out(
    walks: Records,
    estimates: Floats,
    derived_gradients: Floats,
    unit_roots: Floats,
    reach: Floats,
    bounds: Floats,
    is_scale: Flags,
    fits: Ints,
    quantities: Ints,
    zeros: Ints,
    lone: Floats,
    tolerance: float,
) -> tuple[Floats, Ints]:
    """Begin the walks. Gives their `known` points, where a short step back along the tangent stands
    in for the earliest; and the walks that are under way."""
    _, size, rank = unit_roots.shape
    check_shapes(len(walks) == 2 * len(fits) and estimates.shape == (len(reach), len(zeros)))
    known = np.empty((len(walks), 3, size + 1))
    gradient, slopes, tangent = np.empty(size), np.empty(rank), np.empty(size + 1)
    for profile in range(len(fits)):
        fit, index = fits[profile], quantities[profile]
        estimate, zero, is_parameter = estimates[fit, index], zeros[index], index < size
        for k in range(size):
            gradient[k] = k == index if is_parameter else derived_gradients[fit, index - size, k]
        _fill_tangent(gradient, unit_roots[fit], slopes, tangent)
        margin = tangent[size] * reach[fit]
        length = _first_step(estimate, margin, gradient, lone[fit])
        if zero != Zero.ORDINARY and is_parameter and is_scale[index] and estimate > 0:
            zero = Zero.UNREACHABLE.value
        for side in range(2):
            walk, sign = 2 * profile + side, 2.0 * side - 1
            step, bound = sign * length, sign * math.inf
            if len(bounds) and is_parameter:
                bound = bounds[fit, side, index]
            if zero == Zero.UNREACHABLE:
                step = estimate * math.expm1(min(step / estimate, math.log(_LONGEST_FIRST_STEP)))
            begin(walks[walk], estimate, step, margin or math.nan, bound, zero, tolerance)
            for k in range(size + 1):
                at_fit = estimates[fit, k] if k < size else estimate
                known[walk, _INNER, k] = known[walk, _LATEST, k] = at_fit
                known[walk, _BEFORE, k] = at_fit - tangent[k] * (reach[fit] / _STIFFNESS)
    return known, _unfinished(walks)


@inner()
def _fill_starts(known: Floats, target: float, starts: Floats) -> None:
    """Three candidates for a refit: on the line through the last two; on that line in logs, as
    suits a valley that follows a power law; and the last refit inside the interval."""
    inside, latest, before, size = known[_INNER], known[_LATEST], known[_BEFORE], starts.shape[1]
    share = (target - latest[size]) / (latest[size] - before[size])
    # Where the quantity itself keeps its sign, the second line takes its log too.
    log_share = math.log(target / latest[size]) / math.log(latest[size] / before[size])
    if not math.isfinite(log_share):
        log_share = share
    for k in range(size):
        on_line = latest[k] + share * (latest[k] - before[k])
        in_logs = latest[k] * (latest[k] / before[k]) ** log_share
        starts[0, k] = on_line if math.isfinite(on_line) else inside[k]
        starts[1, k] = in_logs if math.isfinite(in_logs) else inside[k]
        starts[2, k] = inside[k]


@kernel(_WALKS, read(3), read(1, INT), read(1, INT), read(1, INT), read(1), brief=True)
def _holds(
    walks: Records, known: Floats, going: Ints, fits: Ints, quantities: Ints, reach: Floats
) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """The fields of `Holds`, for the next refit of each walk that is `going`."""
    count, size = len(going), known.shape[2] - 1
    own_fits, held = np.empty(count, np.int64), np.empty(count, np.int64)
    targets, stiffness, starts = np.empty(count), np.zeros(count), np.empty((count, 3, size))
    for refit, walk in enumerate(going):
        fit, target = fits[walk // 2], target_of(walks[walk])
        own_fits[refit], held[refit], targets[refit] = fit, quantities[walk // 2], target
        if held[refit] >= size:
            step = max(abs(target - known[walk, _INNER, size]), _SHORTEST_STEP * abs(target))
            stiffness[refit] = _STIFFNESS * reach[fit] / step
        _fill_starts(known[walk], target, starts[refit])
    return own_fits, held, targets, stiffness, starts


@kernel(
    *(_WALKS, write(3), read(1, INT)),
    *(read(1, INT), read(1, INT), read(1), read(1)),
    *(read(1), read(2, layout="A"), read(1, layout="A")),
    brief=True,
)
def _step(
    walks: Records,
    known: Floats,
    going: Ints,
    fits: Ints,
    held: Ints,
    targets: Floats,
    stiffness: Floats,
    reach: Floats,
    reached: Floats,
    rises: Floats,
) -> Ints:
    """Tell the walks that were `going` of their refits, which `reached` these parameters and
    derived quantities. Gives those that go on."""
    size = known.shape[2] - 1
    check_shapes(len(going) == len(reached) == len(rises) and reached.shape[1] >= size)
    for refit, walk in enumerate(going):
        own, value = known[walk], reached[refit, held[refit]]
        rise = rises[refit] - (stiffness[refit] * (targets[refit] - value)) ** 2
        height = 0.0 if rise < 0 else math.sqrt(rise) / reach[fits[refit]]
        is_inside = record(walks[walk], value, height)
        for k in range(size + 1):
            found = reached[refit, k] if k < size else value
            if is_inside:
                own[_INNER, k] = found
            if height < _HIGHEST_GUIDE:
                own[_BEFORE, k], own[_LATEST, k] = own[_LATEST, k], found
    return _unfinished(walks)
