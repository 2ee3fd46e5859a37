"""Each parameter's value, standard error, interval and p-value."""

import math
from collections.abc import Sequence

import numpy as np
from typing_extensions import TypedDict

from fitd.inference.covariance import Covariance
from fitd.inference.student import critical_value, two_sided_p_values
from fitd.problem.estimate import Estimate
from fitd.runtime.shapes import described

#: e to this power is near the largest double.
_LARGEST_EXPONENT = 709.0


@described
class Parameter(TypedDict):
    """One fitted parameter."""

    value: float
    """The estimate."""
    standard_error: float | None
    """Null for `linf`, for penalised fits, and where it is fixed, on a bound or not identified."""
    interval: list[float | None] | None
    """[low, high] at the request's confidence."""
    p_value: float | None
    """Two-sided, against a true value of zero."""


def wald_parameters(
    estimates: Sequence[Estimate], covariances: Sequence[Covariance]
) -> list[dict[str, Parameter]]:
    """Each fit's parameters, with Wald's intervals: value ± t · standard error.

    The p-values of all the fits come from one call, which costs as much as for a single fit.
    """
    values = [value for estimate in estimates for value in estimate.values]
    errors = [error for own in covariances for error in own.standard_errors]
    degrees = [own.degrees_of_freedom for own in covariances for _ in own.standard_errors]
    p_values = iter(two_sided_p_values(np.divide(values, errors), degrees).tolist())

    tables = []
    for estimate, covariance in zip(estimates, covariances, strict=True):
        model, confidence = estimate.problem.model, estimate.problem.spec.confidence
        critical, scales = critical_value(covariance.degrees_of_freedom, confidence), model.positive
        table: dict[str, Parameter] = {}
        rows = zip(model.names, estimate.values, covariance.standard_errors, strict=True)
        for name, value, error in rows:
            p_value, has_error = next(p_values), error < math.inf
            table[name] = {
                "value": value,
                "standard_error": error,
                "interval": _interval(value, critical * error, name in scales)
                if has_error
                else None,
                "p_value": p_value if has_error else None,
            }
        tables.append(table)
    return tables


def _interval(value: float, margin: float, is_scale: bool) -> list[float | None]:
    """A positive scale's interval is taken on the log scale, so that it stays positive."""
    if not (is_scale and value > 0):
        return [value - margin, value + margin]
    exponent = margin / value
    factor = math.inf if exponent > _LARGEST_EXPONENT else math.exp(exponent)
    return [value / factor, value * factor]
