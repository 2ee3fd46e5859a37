"""The reasons to doubt a fit. Each rule gives its message, or `None` if it has nothing to say.

A rule is asked only of the fits that show its `Sign`, which most do not.
"""

import functools
import itertools
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from fitd.estimation import methods
from fitd.estimation.facts import FACTS
from fitd.estimation.linear import lost_rank
from fitd.estimation.lot import Lot
from fitd.inference.covariance import Covariance
from fitd.inference.edge import held_by_edge
from fitd.inference.identifiability import may_be_poorly_determined, poorly_determined
from fitd.inference.levels import LEVELS, Covariances
from fitd.inference.notice import Notice, notice
from fitd.inference.peaks import doubtful_peaks
from fitd.inference.statistics import ROUNDING_RESIDUAL
from fitd.models.curves.model import CurveModel, as_curve
from fitd.models.peaks.model import PeakModel
from fitd.objectives.m_estimators import MEstimator
from fitd.objectives.piecewise import MaximumError
from fitd.problem.estimate import NO_FREEDOM, Estimate
from fitd.problem.spec import MethodChoice
from fitd.problem.ties import lost_scale
from fitd.runtime.arrays import Flags, Ints, Records
from fitd.runtime.errors import Remedy, listed
from fitd.runtime.jit import BOOL, INT, check_shapes, kernel, read
from fitd.runtime.wording import option
from fitd.solvers.solution import Stop

WarningRule = Callable[[Estimate, Covariance], str | None]

_NO_MARKS = np.empty(0, bool)


class Sign(IntEnum):
    """What a fit shows. Each is a bit of the number that holds all of its signs."""

    STOPPED_SHORT = 1 << 0
    UNIDENTIFIED = 1 << 1
    NO_FREEDOM = 1 << 2
    CONSTANT_Y = 1 << 3
    MAY_BE_HELD = 1 << 4
    DROPPED_ROWS = 1 << 5
    MAY_BE_LOOSE = 1 << 6
    # These are the model's or the loss's, and so the same for a whole lot.
    UNUSED_COLUMNS = 1 << 7
    PEAKS = 1 << 8
    LINEAR = 1 << 9
    M_ESTIMATE = 1 << 10


@kernel(FACTS, LEVELS, read(1, BOOL), INT, brief=True)
def _signs(facts: Records, levels: Records, may_be_loose: Flags, of_model: int) -> Ints:
    """Each fit's. `may_be_loose` is empty where the model is no curve."""
    check_shapes(len(levels) == len(facts))
    signs = np.empty(len(facts), np.int64)
    for k in range(len(facts)):
        fit = facts[k]
        has_freedom = levels[k].degrees_of_freedom > NO_FREEDOM or fit.has_known_noise
        signs[k] = (
            of_model
            + Sign.STOPPED_SHORT.value * (fit.stop > Stop.CONVERGED)
            + Sign.UNIDENTIFIED.value * (fit.unidentified > 0)
            + Sign.NO_FREEDOM.value * (not has_freedom)
            + Sign.CONSTANT_Y.value * fit.y_is_constant
            + Sign.MAY_BE_HELD.value * (fit.active > 0 or fit.is_reweighted)
            + Sign.DROPPED_ROWS.value * fit.has_dropped_rows
            + Sign.MAY_BE_LOOSE.value * (k < len(may_be_loose) and may_be_loose[k])
        )
    return signs


def _signs_of(lot: Lot, levels: Records) -> Ints:
    model, of_model = lot.first.model, Sign.M_ESTIMATE * isinstance(lot.first.spec.loss, MEstimator)
    if not isinstance(model, CurveModel):
        return _signs(lot.facts, levels, _NO_MARKS, of_model + Sign.LINEAR)
    of_model += Sign.UNUSED_COLUMNS * bool(model.formula.unused_columns)
    of_model += Sign.PEAKS * isinstance(model, PeakModel)
    return _signs(lot.facts, levels, may_be_poorly_determined(lot, model, levels), of_model)


def _not_converged(estimate: Estimate, _: Covariance) -> str:
    problem, stop = estimate.problem, estimate.solution.stop
    method = methods.BY_NAME[estimate.method]
    stalled = "stopped making progress short of a minimum"
    if stop == Stop.ITERATION_LIMIT:
        event, remedy = "reached its limit of iterations", 'Raise "max_iterations"'
    elif stop == Stop.TIME_LIMIT:
        event = "ran out of time, so this is its best so far"
        remedy = "Send less data, or choose a simpler model"
    elif method.stall_remedy:
        event, remedy = stalled, method.stall_remedy(problem)
    elif problem.spec.l1_ratio:
        event, remedy = stalled, lost_rank.stall_remedy(problem)
    else:
        remedy = "The best fit may lie at infinity: bound or fix a parameter"
        return f"{method.name} {stalled}. {remedy}."
    automatic = methods.automatic_method(problem)
    stalls_alike = stop == Stop.STALLED and automatic.stall_remedy is method.stall_remedy
    if problem.spec.method.name not in (None, automatic.name) and not stalls_alike:
        remedy += ", or use auto"
    return f"{method.name} {event}. {remedy}."


def _is_stranded(estimate: Estimate) -> bool:
    """Whether a slow method left a curve far from any minimum. Its slopes there, which may all be
    zero, then say nothing of what the data can determine."""
    return (
        estimate.solution.stop > Stop.CONVERGED
        and methods.BY_NAME[estimate.method].needs_good_condition
        and not estimate.problem.model.is_linear
    )


def _rank_deficient(estimate: Estimate, _: Covariance) -> str | None:
    if _is_stranded(estimate):
        return None
    names = listed(estimate.problem.model.names[k] for k in estimate.information.unidentified)
    comfort = "Fitted values are still right. " if estimate.solution.stop <= Stop.CONVERGED else ""
    return (
        f"The data cannot tell apart {names}. {comfort}Remove or fix one of them, or send more "
        "varied x."
    )


def _no_degrees_of_freedom(estimate: Estimate, _: Covariance) -> str:
    rows = estimate.problem.data.rows.count
    return (
        f"The model has as many parameters as there are rows ({rows}), so errors and intervals do "
        "not exist. Send more rows, or choose a simpler model."
    )


def _constant_response(estimate: Estimate, _: Covariance) -> str:
    return "Every y is the same, so R² does not exist. Check the column."


def _at_bound(estimate: Estimate, _: Covariance) -> str | None:
    if estimate.problem.spec.model.has_bounds:  # They are its shape, and were asked for.
        return None
    if not estimate.active:
        return held_by_edge(estimate)
    names, (lower, upper) = estimate.problem.model.names, estimate.problem.bounds()
    pressed = [
        names[k]
        for k, value in sorted(estimate.active.items())
        if lower[k] < upper[k] and value in (lower[k], upper[k])
    ]
    if not pressed:
        return held_by_edge(estimate)
    remedy = "Widen the bound if it is not a hard limit"
    if not _without_pressed_bounds(estimate):
        remedy = "The bound is the model's own, so check the model's options, or fix the value"
    return (
        f"The fit presses {listed(pressed)} against a bound, so it has no standard error. {remedy}."
    )


def _rows_dropped(estimate: Estimate, _: Covariance) -> str:
    count = estimate.problem.data.dropped
    rows, were = ("rows", "were") if count > 1 else ("row", "was")
    return f"{count} {rows} with a missing value {were} left out. Fill in the values to use them."


def _unused_column(estimate: Estimate, _: Covariance) -> str:
    unused = listed(as_curve(estimate.problem.model).formula.unused_columns)
    return f"The formula does not use {unused}. Check its spelling, or leave the column out."


def _poorly_determined(estimate: Estimate, covariance: Covariance) -> str | None:
    if _is_stranded(estimate):
        return None
    return poorly_determined(estimate, as_curve(estimate.problem.model), covariance.noise)


def _doubtful_peaks(estimate: Estimate, _: Covariance) -> str | None:
    model = estimate.problem.model
    assert isinstance(model, PeakModel)
    return doubtful_peaks(estimate, model)


def _coefficients_imprecise(estimate: Estimate, _: Covariance) -> str | None:
    if not estimate.problem.model.values_lose_curve(estimate.values):
        return None
    return (
        f"The raw coefficients of {listed(estimate.problem.data.names, 5)} cancel or overflow, so "
        "evaluating them loses the curve. Use `equation`, which is centred, or `predict`."
    )


def _max_degree_reached(estimate: Estimate, _: Covariance) -> str | None:
    selection = estimate.selection
    if selection is None or "degree" not in selection:
        return None
    degree, is_exact = selection["degree"], estimate.sums.largest <= ROUNDING_RESIDUAL
    if is_exact or any(trial["degree"] > degree for trial in selection["candidates"]):
        return None
    remedy = 'Raise "max_degree"'
    if len(estimate.problem.data.names) == 1:
        remedy += f", or better, set {option('model', 'spline')}, which follows any smooth curve"
    return (
        f"The automatic degree ended on {degree}, the highest that was tried, so the polynomial "
        f"may still lack some of the data's shape. {remedy}."
    )


def _zero_scale(estimate: Estimate, _: Covariance) -> str | None:
    if (scale := lost_scale(estimate)) is None:
        return None
    return (
        "Over half of the rows lie exactly on the curve, as rounded or repeated readings can by "
        "chance. So the robust scale is zero, and the errors and intervals are far too small. Set "
        f'the "scale" of the loss to that of the noise, which is about {scale:.3g}, or use l2.'
    )


#: By code, in the order in which a reply lists them.
RULES: dict[str, tuple[Sign, WarningRule]] = {
    "not_converged": (Sign.STOPPED_SHORT, _not_converged),
    "rank_deficient": (Sign.UNIDENTIFIED, _rank_deficient),
    "no_degrees_of_freedom": (Sign.NO_FREEDOM, _no_degrees_of_freedom),
    "constant_response": (Sign.CONSTANT_Y, _constant_response),
    "zero_scale": (Sign.M_ESTIMATE, _zero_scale),
    "at_bound": (Sign.MAY_BE_HELD, _at_bound),
    "rows_dropped": (Sign.DROPPED_ROWS, _rows_dropped),
    "unused_column": (Sign.UNUSED_COLUMNS, _unused_column),
    "poorly_determined": (Sign.MAY_BE_LOOSE, _poorly_determined),
    "doubtful_peaks": (Sign.PEAKS, _doubtful_peaks),
    "coefficients_imprecise": (Sign.LINEAR, _coefficients_imprecise),
    "max_degree_reached": (Sign.LINEAR, _max_degree_reached),
}


def _own_method(estimate: Estimate) -> Remedy | None:
    usual = MethodChoice(), MethodChoice(methods.automatic_method(estimate.problem).name)
    return None if estimate.problem.spec.method in usual else {"method": "auto"}


def _without_pressed_bounds(estimate: Estimate) -> Remedy | None:
    """Only the caller's bounds can be lifted, and not the model's own."""
    problem, lifted = estimate.problem, {}
    lower, _ = problem.bounds()
    for k, value in sorted(estimate.active.items()):
        name, side = problem.model.names[k], "min" if value == lower[k] else "max"
        rule = problem.spec.parameters.get(name)
        if (
            rule
            and rule.is_bounded
            and getattr(rule, side) is not None
            and side not in rule.own_bounds
        ):
            lifted[name] = {side: None}
    return {"parameters": lifted} if lifted else None


def _spline_instead(estimate: Estimate) -> Remedy | None:
    """If the request has nothing else that a spline refuses."""
    spec, columns = estimate.problem.spec, len(estimate.problem.data.names)
    has_options = spec.penalty or spec.parameters or spec.derived or spec.method.name
    is_usual = not spec.errors.is_sandwich and spec.intervals != "profile"
    takes_loss = not isinstance(spec.loss, MaximumError)
    return (
        {"model": "spline"}
        if columns == 1 and is_usual and takes_loss and not has_options
        else None
    )


def _with_lost_scale(estimate: Estimate) -> Remedy | None:
    return {"loss": {"type": estimate.problem.spec.loss.name, "scale": lost_scale(estimate)}}


#: By code, the options that lift a warning, where there are such.
REMEDIES: dict[str, Callable[[Estimate], Remedy | None]] = {
    "not_converged": _own_method,
    "zero_scale": _with_lost_scale,
    "at_bound": _without_pressed_bounds,
    "max_degree_reached": _spline_instead,
}


def warnings_for(lot: Lot, covariances: Covariances) -> list[list[Notice]]:
    """Each fit's, by the rules."""
    signs = _signs_of(lot, covariances.levels).tolist()
    warnings: list[list[Notice]] = [[] for _ in signs]
    for fit in itertools.compress(range(len(signs)), signs):
        estimate = lot.estimates[fit]
        for code, rule in _rules_for(signs[fit]):
            if message := rule(estimate, covariances.each[fit]):
                remedy = REMEDIES[code](estimate) if code in REMEDIES else None
                warnings[fit].append(notice(code, message, remedy))
    return warnings


@functools.cache
def _rules_for(signs: int) -> list[tuple[str, WarningRule]]:
    return [(code, rule) for code, (sign, rule) in RULES.items() if sign & signs]
