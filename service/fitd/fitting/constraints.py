"""The caller's bounds, fixed values and penalty, in the units in which a fit is solved."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fitd.data.observations import Observations
from fitd.fitting.spec import FitSpec, ParameterRule
from fitd.fitting.task import Constraints, Model
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, listed, pointer_to, quoted

#: A scaled coefficient this large is no bound, or else a mistake.
_HUGE = 1e100


def check_names(rules: Mapping[str, ParameterRule], names: Sequence[str]) -> None:
    for name in rules:
        if name not in names:
            raise FitError(
                f"parameters has {quoted(name)}, which the model has not. Its parameters are "
                f"{listed(names)}.",
                pointer_to("parameters", name),
                "unknown parameter",
            )


def check_enough_rows(spec: FitSpec, rows: int, parameters: int) -> None:
    if rows >= parameters:
        return
    free = parameters - sum(rule.is_fixed for rule in spec.parameters.values())
    if rows < free and not spec.is_penalised:
        raise FitError(
            f"The model has {free} parameters to fit, but there {'is' if rows == 1 else 'are'} "
            f"only {rows} usable row{'' if rows == 1 else 's'}. Send more rows, choose a simpler "
            'model, or add a "penalty".',
            "/y",
            "fewer rows than parameters",
        )


def objective_root(spec: FitSpec, data: Observations) -> float:
    """The square root of what a scaled objective of 1 is in the caller's units."""
    if not spec.loss.is_piecewise:
        return data.unit
    return math.sqrt(data.unit) * math.sqrt(
        1.0 if data.weights.kind == "sigma" else data.weights.root
    )


def rule_values(spec: FitSpec, model: Model, key: str, default: float) -> Floats:
    """`start`, `min` or `max` for each scaled parameter. A fixed value stands for all three."""
    values = np.full(len(model.names), default)
    for name, rule in spec.parameters.items():
        value = getattr(rule, key) if rule.fixed is None else rule.fixed
        if value is not None:
            index = model.names.index(name)
            scaled = float(np.ldexp(value, -model.exponents[index]))
            if model.is_linear and abs(scaled) > _HUGE:
                if rule.is_fixed or math.copysign(math.inf, scaled) != default:
                    raise FitError(
                        f"The value given for {quoted(name)} is too large for these data. Check "
                        "its units.",
                        pointer_to("parameters", name),
                    )
                continue
            values[index] = scaled
    return values


def constrain(
    spec: FitSpec, data: Observations, model: Model, sizes: Floats | None = None
) -> Constraints | None:
    """`sizes` turn the scaled parameters into those that are penalised, by default the caller's."""
    if not spec.is_constrained:
        return None
    lower, upper = rule_values(spec, model, "min", -np.inf), rule_values(spec, model, "max", np.inf)
    if spec.penalty is None or not spec.penalty.strength:
        return Constraints(lower, upper, np.zeros(len(lower)), np.zeros(len(lower)))
    strength, ratio = spec.penalty.strength, spec.penalty.l1_ratio
    root = objective_root(spec, data)
    sizes = (penalty_sizes(spec, model) if sizes is None else sizes) / root
    # A penalty beyond these caps already holds its parameter at zero.
    ridge = np.minimum(math.sqrt(strength * (1 - ratio)) * np.minimum(sizes, 1e300), 1e140)
    lasso = np.minimum(strength * ratio * np.minimum(sizes / root, 1e300), 1e100)
    return Constraints(lower, upper, ridge, lasso)


def penalty_sizes(spec: FitSpec, model: Model) -> Floats:
    """The caller's parameters over the scaled ones, with 0 for an intercept that is exempt."""
    sizes = np.ldexp(1.0, model.exponents)
    if model.has_intercept and not (spec.penalty and spec.penalty.penalize_intercept):
        sizes[0] = 0.0
    return sizes
