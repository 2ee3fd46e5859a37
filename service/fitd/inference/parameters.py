"""Each parameter's and derived quantity's value, standard error, interval and p-value."""

import math
from collections.abc import Sequence

import numpy as np
from typing_extensions import TypedDict

from fitd.formula.quantity import Quantity
from fitd.inference.covariance import Covariance
from fitd.inference.notice import Notice
from fitd.inference.profile.walk import End
from fitd.inference.student import critical_value, two_sided_p_value
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record
from fitd.runtime.shapes import described

#: e to this power is near the largest double.
_LARGEST_EXPONENT = 709.0
#: A sum that is this small beside its terms is zero, but for the rounding of an SVD.
_CANCELLED = 1e-6


@described
class Parameter(TypedDict):
    """One fitted parameter."""

    value: float
    """The estimate."""
    standard_error: float | None
    """Null for `linf`, for penalised fits, and where it is fixed, on a bound or not identified."""
    interval: list[float | None] | None
    """[low, high] at the request's confidence. An end that the data do not bound is null."""
    p_value: float | None
    """Two-sided, against a true value of zero. Null for a named curve's positive scales."""


@described
class Derived(TypedDict):
    """A formula of the parameters."""

    value: float | None
    """At the fit. Null if that is outside the formula's domain."""
    standard_error: float | None
    """By the delta method. Null where the parameters have none that bear on it."""
    interval: list[float | None] | None
    """[low, high], found as a parameter's is."""
    p_value: float | None
    """Two-sided, against a true value of zero."""


class Tables(Record, frozen=True):
    """What one fit says of its quantities. A value that does not exist may be NaN or infinite."""

    parameters: dict[str, Parameter]
    derived: dict[str, Derived]
    #: Of the intervals.
    warnings: list[Notice]

    def entry(self, name: str) -> Parameter | Derived:
        return self.parameters.get(name) or self.derived[name]


def wald_parameters(estimate: Estimate, covariance: Covariance) -> Tables:
    """A fit's parameters, with Wald's intervals: value ± t · standard error."""
    model, degrees = estimate.problem.model, covariance.degrees_of_freedom
    critical, scales = critical_value(degrees, estimate.problem.spec.confidence), model.positive
    table: dict[str, Parameter] = {}
    rows = zip(model.names, estimate.values, covariance.standard_errors, strict=True)
    for name, value, error in rows:
        interval = p_value = None
        if error < math.inf:
            is_scale = name in scales
            interval = _interval(value, critical * error, is_scale)
            p_value = None if is_scale else two_sided_p_value(value, error, degrees)
        table[name] = {
            "value": value,
            "standard_error": error,
            "interval": interval,
            "p_value": p_value,
        }
    return Tables(table, {}, [])


def _interval(value: float, margin: float, is_scale: bool) -> list[float | None]:
    """A positive scale's interval is taken on the log scale, so that it stays positive."""
    if not (is_scale and value > 0):
        return [value - margin, value + margin]
    exponent = margin / value
    factor = math.inf if exponent > _LARGEST_EXPONENT else math.exp(exponent)
    return [value / factor, value * factor]


def wald_derived(
    estimates: Sequence[Estimate],
    covariances: Sequence[Covariance],
    quantity: Quantity,
    roots: Floats,
) -> list[Derived]:
    """One quantity of some fits, by the delta method: its error is |∇gᵀ K|, for `roots` K
    (fits, parameters, directions) of the covariances of the caller's parameters."""
    parameters = np.array([estimate.values for estimate in estimates])
    values, gradients = quantity.at(parameters), quantity.gradient_at(parameters)
    errors = np.hypot.reduce((gradients[:, None] @ roots)[:, 0], axis=1, initial=0.0)
    for k, (estimate, covariance) in enumerate(zip(estimates, covariances, strict=True)):
        if covariance.root is None or not _is_estimable(estimate, gradients[k]):
            errors[k] = math.nan
    errors[~np.isfinite(values)] = math.nan
    degrees = [covariance.degrees_of_freedom for covariance in covariances]

    confidence, entries = estimates[0].problem.spec.confidence, list[Derived]()
    for value, error, freedom in zip(values.tolist(), errors.tolist(), degrees, strict=True):
        margin, has_error = critical_value(freedom, confidence) * error, error < math.inf
        entries.append(
            {
                "value": value,
                "standard_error": error,
                "interval": _interval(value, margin, False) if has_error else None,
                "p_value": two_sided_p_value(value, error, freedom) if has_error else None,
            }
        )
    return entries


def _is_estimable(estimate: Estimate, gradient: Floats) -> bool:
    """Whether a quantity moves with some free parameter, and with no change that the data cannot
    see. The product of two unidentified parameters may well."""
    information, model = estimate.information, estimate.problem.model
    if not (estimate.active or information.unidentified):
        return True
    slopes = np.ldexp(gradient, model.exponents)
    slopes[list(estimate.active)] = 0.0
    if not slopes[list(information.unidentified)].any():
        return bool(slopes.any())
    # Each column moves one param, and undoes as much of that as the data can see.
    basis = information.design @ information.unit_root
    unseen = np.eye(len(slopes)) - information.unit_root @ basis.T @ information.design
    unseen = (model.transform @ unseen)[list(information.unidentified)]
    own = slopes[list(information.unidentified)]
    sizes = np.abs(own) @ np.abs(unseen)
    is_free = np.array([k not in estimate.active for k in range(len(slopes))])
    rounding = _CANCELLED * np.abs(slopes) @ np.abs(model.transform)
    return bool((np.abs(own @ unseen) <= _CANCELLED * sizes + rounding)[is_free].all())


def stop_at_bounds(estimate: Estimate, covariance: Covariance, tables: Tables) -> None:
    """Cut Wald's intervals where they pass the caller's bounds."""
    spec = estimate.problem.spec
    for name, rule in spec.parameters.items():
        entry = tables.parameters[name]
        if entry["interval"] is None or not rule.is_bounded:
            continue
        value, ends = entry["value"], []
        for end, bound, nearer in zip(
            entry["interval"], (rule.min, rule.max), (max, min), strict=True
        ):
            assert end is not None
            cut = end if bound is None else nearer(end, bound)
            ends.append(End(cut, 1.0 if cut == end else (cut - value) / (end - value)))
        replace_interval(entry, ends, covariance.degrees_of_freedom, spec.confidence)


def stretch_interval(
    entry: Parameter,
    stretches: Sequence[float],
    degrees_of_freedom: float,
    confidence: float,
) -> None:
    """Multiply the distances of the low and the high end from the estimate by these."""
    if entry["interval"] is None:
        return
    value, (low, high) = entry["value"], entry["interval"]
    assert low is not None and high is not None
    ends = End(value + stretches[0] * (low - value)), End(value + stretches[1] * (high - value))
    replace_interval(entry, ends, degrees_of_freedom, confidence)


def replace_interval(
    entry: Parameter | Derived, ends: Sequence[End], degrees_of_freedom: float, confidence: float
) -> None:
    """Give a quantity these ends, and a p-value that agrees with them on zero.

    Wald's p-value stands if it does. Otherwise zero's t statistic is read from the line between the
    estimate and the end on its side. There is none if only a bound keeps zero out.
    """
    (low, high), value, p_value = ends, entry["value"], entry["p_value"]
    entry["interval"], holds_zero = [low.value, high.value], low.value <= 0 <= high.value
    if value is None or p_value is None or (p_value >= 1 - confidence) == holds_zero:
        return
    end = low if value > 0 else high
    share = 1.0 if math.isinf(end.value) or end.value == value else value / (value - end.value)
    statistic = critical_value(degrees_of_freedom, confidence) * end.height * share
    p_value = two_sided_p_value(statistic, 1.0, degrees_of_freedom)
    entry["p_value"] = p_value if (p_value >= 1 - confidence) == holds_zero else None
