"""Each fit's tables of parameters and derived quantities, with the intervals that it asks for."""

from collections.abc import Sequence

import numpy as np

from fitd.estimation.lot import Lot
from fitd.inference.covariance import Covariance
from fitd.inference.delta_method import delta_method, in_callers_units
from fitd.inference.derived import quantities_for
from fitd.inference.levels import Covariances
from fitd.inference.notice import Notice
from fitd.inference.parameters import Derived, Parameter, stop_at_bounds, wald_table, written
from fitd.inference.profile.curves import CurveSurface
from fitd.inference.profile.linear import LinearSurface
from fitd.inference.profile.noise import NoiseSurface
from fitd.inference.profile.screen import NO_BOUNDS, Parabolas
from fitd.inference.profile.surface import Surface, SurfaceOf
from fitd.inference.profiler import Profiler
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Binomial, Poisson
from fitd.problem.definition import Problem
from fitd.problem.noise import minimised_noise
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.errors import FitError
from fitd.runtime.memo import memoised
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.solvers.solution import Stop

_CUT_SHORT = (Stop.ITERATION_LIMIT, Stop.TIME_LIMIT)


def _with_noise(lot: Lot) -> Surface:
    return NoiseSurface(lot.estimates)


def _least_squares(lot: Lot) -> Surface:
    if minimised_noise(lot.first):
        return _with_noise(lot)
    return LinearSurface(lot.estimates) if lot.first.model.is_linear else CurveSurface(lot)


#: The losses that have profiles.
SURFACES: dict[type, SurfaceOf] = {
    SquaredError: _least_squares,
    Poisson: _with_noise,
    Binomial: _with_noise,
}


def check_intervals(spec: FitSpec) -> None:
    """Refuse a profile that does not exist."""
    if spec.intervals == "profile" and (reason := _why_no_profile(spec)):
        raise FitError(
            f'There are no "profile" intervals {reason}. Leave out {form_field("intervals")}.',
            "/intervals",
            f"no profile {reason}",
        )


def _why_no_profile(spec: FitSpec) -> str | None:
    if type(spec.loss) not in SURFACES:
        return f"under the {spec.loss.name} loss, which is no likelihood"
    if spec.model.is_smoother:
        return "for a spline, whose smoothing biases the coefficients"
    if spec.is_penalised:
        return "under a penalty, which biases the coefficients"
    if spec.errors.is_sandwich:
        return f'with "{spec.standard_errors}" standard errors, whose intervals are Wald\'s'
    return None


class Tables(Record, frozen=True):
    """What each fit of a lot says of its quantities. A number that does not exist may be NaN or
    infinite."""

    parameters: list[dict[str, Parameter]]
    derived: list[dict[str, Derived]]
    #: Of the intervals, by the fit's index.
    warnings: dict[int, Notice]


def tables_for(
    lot: Lot,
    covariances: Covariances,
    surface_of: SurfaceOf | None = None,
    shared: dict[str, Parameter] | None = None,
) -> Tables:
    """Wald's intervals for all, and then better ones where they are due. A joint fit's estimates
    have an objective of another kind, which `surface_of` gives; and its members are given the
    `shared` parameters."""
    spec, model = lot.first.spec, lot.first.model
    derived = quantities_for(spec, model.names)
    values, errors = lot.values, covariances.unit_errors
    if derived:
        derived_values, derived_errors = delta_method(lot, covariances.each, derived)
        values, errors = np.hstack([values, derived_values]), np.hstack([errors, derived_errors])
    is_scale = _marked(model.names, model.positive)
    table, warnings = wald_table(values, errors, is_scale, covariances.levels), {}

    is_parabola = _is_parabola(lot.first)
    if spec.intervals != "wald" and (derived or not is_parabola):
        bounds = _bounds(lot)
        if len(bounds):
            stop_at_bounds(*table, bounds)
        if not _why_no_profile(spec):
            roots = in_callers_units(lot, lot.unit_roots)
            reach = table.levels["critical"] * table.levels["noise"]
            wald = Parabolas(lot.values, roots, reach, bounds, is_scale)
            profiler = Profiler(lot, table, wald, derived, is_parabola)
            able = _with_profiles(lot, covariances.each)
            warnings = profiler.run(able, surface_of or SURFACES[type(spec.loss)])

    size = len(model.names)
    if not derived:
        parameters = written(table.entries, model.names, shared)
        return Tables(parameters, [{} for _ in parameters], warnings)
    return Tables(
        written(table.entries[:, :size], model.names, shared),
        written(table.entries[:, size:], [quantity.name for quantity in derived]),
        warnings,
    )


@memoised
def _marked(names: tuple[str, ...], chosen: tuple[str, ...]) -> Flags:
    return np.array([name in chosen for name in names], bool)


def _is_parabola(problem: Problem) -> bool:
    """Whether the objective is one, so that Wald's intervals of the parameters are exact."""
    spec = problem.spec
    is_plain = problem.model.is_linear and type(spec.loss) is SquaredError and not spec.has_bounds
    return is_plain and not minimised_noise(problem)


def _bounds(lot: Lot) -> Floats:
    """Those on the caller's parameters, as `Parabolas` has them. A monotone spline's are not."""
    if not (lot.first.spec.parameters and lot.first.spec.has_bounds):
        return NO_BOUNDS
    problems = [estimate.problem for estimate in lot.estimates]
    exponents = np.array([problem.model.exponents for problem in problems])
    return np.ldexp([problem.bounds() for problem in problems], exponents[:, None])


def _with_profiles(lot: Lot, covariances: Sequence[Covariance]) -> list[int]:
    """A fit that was stopped early is no minimum, so only a caller who insists gets its profile."""
    barred = _CUT_SHORT if lot.first.spec.intervals == "auto" else ()
    return [
        fit
        for fit, own in enumerate(covariances)
        if own.unit_root is not None
        and own.noise > 0
        and lot.estimates[fit].solution.stop not in barred
    ]
