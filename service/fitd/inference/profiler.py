"""Which of a lot's intervals are stretched or profiled, in place of Wald's."""

import math
from collections.abc import Sequence

import numpy as np

from fitd.estimation.facts import FACTS
from fitd.estimation.lot import Lot
from fitd.formula.quantity import Quantity
from fitd.inference.notice import Notice
from fitd.inference.parameters import LOW, VALUE, Table, replace_intervals, stretch_intervals
from fitd.inference.profile.screen import (
    Parabolas,
    parameter_stretches,
    quantity_stretches,
    triage,
)
from fitd.inference.profile.surface import Surface, SurfaceOf
from fitd.inference.profile.trace import Profiles, lone_steps, trace
from fitd.inference.profile.walk import Zero
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Flags, Floats, Ints, Records
from fitd.runtime.errors import OutOfTimeError
from fitd.runtime.jit import INT, kernel
from fitd.runtime.record import Record
from fitd.runtime.wording import option

#: How near a walk must come to an end. Its last interpolation then leaves an error of about 1e-7 of
#: the interval under "profile", and of 1e-3 under "auto".
_TOLERANCES = {"profile": 1e-4, "auto": 2e-2}
#: Profiles take time as the fourth power of the parameters: for this many, about a second.
MOST_AUTOMATIC_PARAMETERS = 50


class Profiler(Record, frozen=True):
    """Puts profile intervals in a lot's table, wherever they are due.

    What is `due` is marked in an array (fits, quantities).
    """

    lot: Lot
    table: Table
    wald: Parabolas
    derived: Sequence[Quantity]
    #: Whether the objective is one, so that only derived quantities can need profiles.
    is_parabola: bool

    def run(self, fits: list[int], surface_of: SurfaceOf) -> dict[int, Notice]:
        """For these fits. Gives a warning, by its index, for each whose profiles were due but were
        not traced."""
        if len(fits) == len(self.lot.estimates):
            return self._run(surface_of(self.lot))
        if not fits:
            return {}
        lot, table, wald = self.lot.take(fits), self.table.take(fits), self.wald.take(fits)
        warnings = self._replace(lot=lot, table=table, wald=wald)._run(surface_of(lot))
        self.table.entries[fits] = table.entries
        return {fits[fit]: warning for fit, warning in warnings.items()}

    def _run(self, surface: Surface) -> dict[int, Notice]:
        problem = self.lot.first
        is_automatic = problem.spec.intervals == "auto"
        due = self._screen(surface) if is_automatic else self._all()
        if not np.count_nonzero(due):
            return {}
        if is_automatic and problem.free_parameters > MOST_AUTOMATIC_PARAMETERS:
            return _left(due, f"a model of over {MOST_AUTOMATIC_PARAMETERS} parameters")
        try:
            self._trace(surface, due)
        except OutOfTimeError:
            if not is_automatic:
                raise
            return _left(due, "a fit that has run out of time")
        return {}

    def _all(self) -> Flags:
        due = np.ones(self.table.entries.shape[:2], bool)
        if self.is_parabola:
            due[:, : self.wald.values.shape[1]] = False
        return due

    def _screen(self, surface: Surface) -> Flags:
        """Stretch the intervals that are a little off, and give what must be traced."""
        fits, size = self.wald.values.shape
        if self.is_parabola:
            stretches, is_blind = np.ones((fits, 2 * size)), np.zeros(fits, bool)
        else:
            stretches = parameter_stretches(surface, self.wald)
            is_blind = _are_blind(self.lot.facts, self.lot.first.spec.fixed_count)
        of_derived = np.empty((fits, 0, 2))
        if self.derived:
            of_derived = quantity_stretches(surface, self.wald, self.derived)
        is_stretched, due = triage(stretches, of_derived, is_blind)
        if np.count_nonzero(is_stretched):
            stretch_intervals(*self.table, stretches, is_stretched)
        return due

    def _trace(self, surface: Surface, due: Flags) -> None:
        problem, having = self.lot.first, _having(due)
        steps = self._lone_steps(having)
        self._keep_traceable(due, having, steps)
        fits, quantities = map(np.ascontiguousarray, due.nonzero())
        if not len(fits):
            return
        profiles = Profiles(fits, quantities, self._zeros(), steps)
        tolerance = _TOLERANCES[problem.spec.intervals]
        # A refit's tolerance is relative to the whole objective, which grows with the rows.
        refit_tolerance = math.sqrt(tolerance / problem.data.rows.count) / 10
        found = trace(surface, self.wald, self.derived, profiles, tolerance, refit_tolerance)
        replace_intervals(*self.table, fits, quantities, *found)

    def _lone_steps(self, fits: list[int]) -> Floats:
        estimates = [self.lot.estimates[fit] for fit in fits]
        norms = np.array(list(map(_column_norms, estimates)))
        scaled = np.array([own.problem.model.scaled(own.params) for own in estimates])
        exponents = np.array([own.problem.model.exponents for own in estimates], np.int64)
        return lone_steps(np.array(fits), norms, scaled, exponents, self.wald.reach)

    def _keep_traceable(self, due: Flags, fits: list[int], lone_steps: Floats) -> None:
        """Unmark what is fixed or unidentified in these fits, and all of one that is near exact."""
        spec, names = self.lot.first.spec, self.lot.first.model.names
        fixed = {names.index(name) for name, rule in spec.parameters.items() if rule.is_fixed}
        # A member's shared parameters are profiled once, for the whole joint fit.
        for index in (*fixed, *map(names.index, spec.shared or ())):
            due[:, index] = False
        for fit in fits:
            estimate = self.lot.estimates[fit]
            lost = estimate.information.unidentified
            if any(map(math.isnan, lone_steps[fit].tolist())):
                due[fit] = False
            for index in lost:
                due[fit, index] = False
            for index, quantity in enumerate(self.derived, len(names)):
                entry, used = self.table.entries[fit, index], set(quantity.used)
                is_known = math.isfinite(entry[VALUE]) and used.isdisjoint(lost)
                on_bounds = not (used - fixed).isdisjoint(estimate.active)
                due[fit, index] &= not math.isnan(entry[LOW]) or (on_bounds and is_known)

    def _zeros(self) -> Ints:
        names, nonlinear = self.lot.first.model.names, self.lot.first.model.nonlinear
        usual = Zero.VISITED if nonlinear else Zero.ORDINARY
        zeros = [Zero.GUARDED if name in nonlinear else usual for name in names]
        return np.array(zeros + [usual] * len(self.derived), np.int64)


@kernel(FACTS, INT, brief=True)
def _are_blind(facts: Records, fixed: int) -> Flags:
    """The parabola knows nothing of a parameter on its bound, or unidentified."""
    are_blind = np.empty(len(facts), np.bool_)
    for k in range(len(facts)):
        are_blind[k] = facts[k].active > fixed or facts[k].unidentified > 0
    return are_blind


def _column_norms(estimate: Estimate) -> Floats:
    """Of the Jacobian by the scaled parameters."""
    model, design = estimate.problem.model, estimate.information.design
    if model.is_linear:
        design = design @ np.linalg.inv(model.transform)
    return np.hypot.reduce(design, initial=0.0)


def _having(due: Flags) -> list[int]:
    """The fits of which something is due."""
    return list(dict.fromkeys(due.nonzero()[0].tolist()))


def _left(due: Flags, subject: str) -> dict[int, Notice]:
    message = (
        f"The intervals are Wald's, which may mislead here, since profiles are not traced for "
        f'{subject}. Ask for {option("intervals", "profile")}, or accept these with "wald".'
    )
    return {fit: {"code": "intervals_approximate", "message": message} for fit in _having(due)}
