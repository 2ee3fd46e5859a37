"""Each fit's tables of parameters and derived quantities, with the intervals that it asks for."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fitd.formula.quantity import Quantity
from fitd.inference.covariance import Covariance
from fitd.inference.derived import quantities_for
from fitd.inference.parameters import (
    Tables,
    replace_interval,
    stop_at_bounds,
    stretch_interval,
    wald_derived,
    wald_parameters,
)
from fitd.inference.profile.curves import CurveSurface
from fitd.inference.profile.linear import LinearSurface
from fitd.inference.profile.noise import NoiseSurface
from fitd.inference.profile.screen import (
    MILD,
    NEAR,
    VERY_NEAR,
    Parabolas,
    parameter_stretches,
    quantity_stretches,
    stacked_roots,
)
from fitd.inference.profile.surface import Surface
from fitd.inference.profile.trace import Profiles, trace
from fitd.inference.profile.walk import Zero
from fitd.inference.student import critical_value
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Binomial, Poisson
from fitd.problem.estimate import Estimate, alike
from fitd.problem.noise import minimised_noise
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.errors import FitError, OutOfTimeError
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field, option
from fitd.solvers.solution import Stop

#: How near a walk must come to an end. Its last interpolation then leaves an error of about 1e-7 of
#: the interval under "profile", and of 1e-3 under "auto".
_TOLERANCES = {"profile": 1e-4, "auto": 2e-2}
#: Profiles take time as the fourth power of the parameters: for this many, about a second.
MOST_AUTOMATIC_PARAMETERS = 50
#: An end must lie this many times further out than the rounding of the curve, to be worth a search.
_ABOVE_ROUNDING = 1e3

#: By a fit's index, what is to be traced: indexes among its parameters and then its derived ones.
_Due = dict[int, Sequence[int]]


def _least_squares(estimates: Sequence[Estimate]) -> Surface:
    if minimised_noise(estimates[0].problem):
        return NoiseSurface(estimates)
    is_linear = estimates[0].problem.model.is_linear
    return LinearSurface(estimates) if is_linear else CurveSurface(estimates)


#: The losses that have profiles, and what makes the surface of some fits of one model.
SURFACES: dict[type, Callable[[Sequence[Estimate]], Surface]] = {
    SquaredError: _least_squares,
    Poisson: NoiseSurface,
    Binomial: NoiseSurface,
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


class _Member(Record, frozen=True):
    estimate: Estimate
    covariance: Covariance
    tables: Tables


def tables_for(
    estimates: Sequence[Estimate],
    covariances: Sequence[Covariance],
    surface_of: Callable[[Sequence[Estimate]], Surface] | None = None,
) -> list[Tables]:
    """For estimates that share their loss, and what is asked of them. A joint fit's estimates have
    an objective of another kind, which `surface_of` gives."""
    tables = list(map(wald_parameters, estimates, covariances))
    spec, model = estimates[0].problem.spec, estimates[0].problem.model
    is_parabola = model.is_linear and type(spec.loss) is SquaredError and not spec.has_bounds
    is_parabola = is_parabola and not minimised_noise(estimates[0].problem)
    has_derived = bool(spec.derived or spec.model.derived)
    if is_parabola and not has_derived:
        return tables
    wants_profiles = spec.intervals != "wald" and not _why_no_profile(spec)
    if spec.has_bounds and spec.intervals != "wald":
        for estimate, covariance, own in zip(estimates, covariances, tables, strict=True):
            stop_at_bounds(estimate, covariance, own)
    if not (wants_profiles or has_derived):
        return tables
    for indexes in alike(estimates):
        members = [_Member(estimates[k], covariances[k], tables[k]) for k in indexes]
        first = members[0].estimate.problem
        derived = quantities_for(first.spec, first.model.names)
        if derived:
            _add_derived(members, derived)
        if wants_profiles and (able := [own for own in members if _has_profile(own)]):
            _Profiler(able, derived, is_parabola, surface_of or SURFACES[type(spec.loss)]).run()
    return tables


def _has_profile(member: _Member) -> bool:
    """A fit that was stopped early is no minimum, so only a caller who insists gets its profile."""
    estimate = member.estimate
    is_cut_short = estimate.solution.stop in (Stop.ITERATION_LIMIT, Stop.TIME_LIMIT)
    if is_cut_short and estimate.problem.spec.intervals == "auto":
        return False
    return member.covariance.root is not None and member.covariance.noise > 0


def _in_callers_units(members: Sequence[_Member], roots: Sequence[Floats]) -> Floats:
    """Roots of the params' covariances as those of the caller's parameters, in one array."""
    first = members[0].estimate.problem
    if not first.model.is_linear:
        stacked, exponents = stacked_roots(roots), first.model.exponents
        return np.ldexp(stacked, np.array(exponents)[:, None]) if any(exponents) else stacked
    models = [member.estimate.problem.model for member in members]
    stacked = np.array([model.transform for model in models]) @ stacked_roots(roots)
    if first.constraints is not None:
        for member, root in zip(members, stacked, strict=True):
            root[list(member.estimate.active)] = 0.0
    return np.ldexp(stacked, np.array([model.exponents for model in models])[:, :, None])


def _add_derived(members: Sequence[_Member], derived: Sequence[Quantity]) -> None:
    no_root = np.zeros((len(members[0].estimate.values), 0))
    roots = [no_root if own.covariance.root is None else own.covariance.root for own in members]
    estimates, covariances = [own.estimate for own in members], [own.covariance for own in members]
    stacked = _in_callers_units(members, roots)
    for quantity in derived:
        entries = wald_derived(estimates, covariances, quantity, stacked)
        for member, entry in zip(members, entries, strict=True):
            member.tables.derived[quantity.name] = entry


class _Profiler:
    """Puts profile intervals in the tables of some fits of one model, wherever they are due."""

    def __init__(
        self,
        members: Sequence[_Member],
        derived: Sequence[Quantity],
        is_parabola: bool,
        surface_of: Callable[[Sequence[Estimate]], Surface],
    ) -> None:
        self._members, self._derived, self._is_parabola = members, derived, is_parabola
        self._estimates = [member.estimate for member in members]
        problem = self._estimates[0].problem
        self._spec, self._model = problem.spec, problem.model
        self._surface = surface_of(self._estimates)
        self._wald = self._parabolas()

    def _parabolas(self) -> Parabolas:
        spec, model, estimates = self._spec, self._model, self._estimates
        roots = _in_callers_units(self._members, [own.information.unit_root for own in estimates])
        reach = [
            critical_value(own.covariance.degrees_of_freedom, spec.confidence)
            * own.covariance.noise
            for own in self._members
        ]
        bounds = None
        if spec.has_bounds:
            exponents = np.array([own.problem.model.exponents for own in estimates])
            bounds = np.ldexp([own.problem.bounds() for own in estimates], exponents[:, None])
        scales = model.positive
        is_scale = np.array([name in scales for name in model.names])
        values = np.array([estimate.values for estimate in estimates])
        return Parabolas(values, roots, np.array(reach), bounds, is_scale)

    def run(self) -> None:
        is_automatic = self._spec.intervals == "auto"
        due = self._screen() if is_automatic else self._all()
        if not due:
            return
        if is_automatic and self._estimates[0].problem.free_parameters > MOST_AUTOMATIC_PARAMETERS:
            self._leave(due, f"a model of over {MOST_AUTOMATIC_PARAMETERS} parameters")
            return
        try:
            self._trace(due)
        except OutOfTimeError:
            if not is_automatic:
                raise
            self._leave(due, "a fit that has run out of time")

    def _all(self) -> _Due:
        size = len(self._model.names)
        quantities = range(size if self._is_parabola else 0, size + len(self._derived))
        return dict.fromkeys(range(len(self._members)), quantities)

    def _screen(self) -> _Due:
        """Stretch the intervals that are a little off, and give what must be traced.

        If one parameter's interval is off, so is the parabola, and none is taken on trust.
        """
        surface, wald, size = self._surface, self._wald, len(self._model.names)
        if self._is_parabola:
            all_stretches = [[1.0]] * len(self._members)
        else:
            all_stretches = parameter_stretches(surface, wald).tolist()
        of_derived = []
        if self._derived:
            of_derived = quantity_stretches(surface, wald, self._derived).swapaxes(0, 1).tolist()
        due, fixed = _Due(), self._spec.fixed_count
        for fit, (estimate, stretches) in enumerate(
            zip(self._estimates, all_stretches, strict=True)
        ):
            # The parabola knows nothing of a parameter on its bound, or unidentified.
            is_blind = len(estimate.active) > fixed or estimate.information.unidentified
            if (is_blind and not self._is_parabola) or math.inf in stretches:
                due[fit] = range(size + len(of_derived))
                continue
            window, chosen = NEAR, []
            if not NEAR.holds(stretches):
                window, chosen = VERY_NEAR, self._stretch(fit, stretches)
            for index, own in enumerate(of_derived, size):
                if not window.holds(own[fit]):
                    chosen.append(index)
            if chosen:
                due[fit] = chosen
        return due

    def _stretch(self, fit: int, stretches: list[float]) -> list[int]:
        """Stretch a fit's intervals, and give the parameters for which that is too rough."""
        member, confidence, rough = self._members[fit], self._spec.confidence, []
        for index, entry in enumerate(member.tables.parameters.values()):
            own = stretches[2 * index : 2 * index + 2]
            stretch_interval(entry, own, member.covariance.degrees_of_freedom, confidence)
            if not MILD.holds(own):
                rough.append(index)
        return rough

    def _leave(self, fits: Iterable[int], subject: str) -> None:
        message = (
            f"The intervals are Wald's, which may mislead here, since profiles are not traced for "
            f'{subject}. Ask for {option("intervals", "profile")}, or accept these with "wald".'
        )
        for fit in fits:
            self._members[fit].tables.warnings.append(
                {"code": "intervals_approximate", "message": message}
            )

    def _trace(self, due: _Due) -> None:
        names = (*self._model.names, *(quantity.name for quantity in self._derived))
        chosen, zeros, lone_steps = [], [], []
        for fit in due:
            steps = self._lone_steps(fit)
            for index in self._traceable(fit, due[fit]) if steps is not None else ():
                chosen.append((fit, index))
                zeros.append(self._zero(fit, index))
                lone_steps.append(steps)
        if not chosen:
            return
        own_fits, quantities = np.array(chosen).T.copy()
        profiles = Profiles(own_fits, quantities, zeros, np.array(lone_steps))
        tolerance = _TOLERANCES[self._spec.intervals]
        # A refit's tolerance is relative to the whole objective, which grows with the rows.
        refit_tolerance = math.sqrt(tolerance / self._estimates[0].problem.data.rows.count) / 10
        found = trace(
            self._surface, self._wald, self._derived, profiles, tolerance, refit_tolerance
        )
        for (fit, index), ends in zip(chosen, found, strict=True):
            member = self._members[fit]
            degrees = member.covariance.degrees_of_freedom
            entry = member.tables.entry(names[index])
            replace_interval(entry, ends, degrees, self._spec.confidence)

    def _lone_steps(self, fit: int) -> Floats | None:
        """The change in each parameter that would end its interval, if the others were held. `None`
        if the fit is so near exact that an end could not be told from rounding."""
        estimate, reach = self._estimates[fit], self._wald.reach[fit]
        model, design = estimate.problem.model, estimate.information.design
        if model.is_linear:
            design = design @ np.linalg.inv(model.transform)
        norms = np.hypot.reduce(design, initial=0.0)
        rounding = EPSILON * (norms @ np.abs(model.scaled(estimate.params)))
        if not reach > _ABOVE_ROUNDING * rounding:
            return None
        return np.ldexp(reach / np.where(norms > 0, norms, reach), model.exponents)

    def _traceable(self, fit: int, due: Sequence[int]) -> list[int]:
        """Those of a fit's due quantities that are neither fixed nor unidentified."""
        estimate, tables = self._estimates[fit], self._members[fit].tables
        size = len(self._model.names)
        rules, lost = self._spec.parameters, estimate.information.unidentified
        free = [
            index
            for index, name in enumerate(self._model.names)
            if index not in lost and not (name in rules and rules[name].is_fixed)
        ]
        # A member's shared parameters are profiled once, for the whole joint fit.
        shared = self._spec.shared or ()
        chosen = [k for k in free if k in due and self._model.names[k] not in shared]
        for k, quantity in enumerate(self._derived):
            entry = tables.derived[quantity.name]
            on_bounds = not set(quantity.used).isdisjoint(set(free) & set(estimate.active))
            is_known = math.isfinite(entry["value"] or 0.0) and not set(quantity.used) & set(lost)
            if size + k in due and (entry["interval"] is not None or (on_bounds and is_known)):
                chosen.append(size + k)
        return chosen

    def _zero(self, fit: int, index: int) -> Zero:
        model = self._model
        if not model.nonlinear:
            return Zero.ORDINARY
        if index >= len(model.names):
            return Zero.VISITED
        if self._wald.is_scale[index] and self._wald.values[fit, index] > 0:
            return Zero.UNREACHABLE
        return Zero.GUARDED if model.names[index] in model.nonlinear else Zero.VISITED
