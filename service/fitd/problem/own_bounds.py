"""The bounds that a model sets on its own parameters, joined with the caller's rules."""

import math
from collections.abc import Mapping

from fitd.models.model import OwnBounds
from fitd.problem.spec import FitSpec, ParameterRule
from fitd.runtime.errors import FitError, pointer_to, quoted


def with_own_bounds(spec: FitSpec, bounds: Mapping[str, OwnBounds]) -> FitSpec:
    """The spec, as if the caller had given the model's bounds too."""
    joined = {name: _joined(name, spec.parameters.get(name), own) for name, own in bounds.items()}
    return spec._replace(parameters={**spec.parameters, **joined})


def _joined(name: str, rule: ParameterRule | None, own: OwnBounds) -> ParameterRule:
    """A usual bound gives way to the caller's, and to any value that the caller puts beyond it."""
    (least, most), (low, high) = own.possible, own.usual
    if rule is None:
        return ParameterRule(None, _finite(low), _finite(high), None, ("min", "max"))
    points = [value for value in (rule.start, rule.fixed) if value is not None]
    # The parameter must be able to go this low, and this high.
    lowest = min(points if rule.max is None else [*points, rule.max], default=math.inf)
    highest = max(points if rule.min is None else [*points, rule.min], default=-math.inf)
    if lowest < least or highest > most:
        raise FitError(
            f"{quoted(name)} {own.requirement}. Correct its rule in parameters.",
            pointer_to("parameters", name),
            own.requirement,
        )
    low = (low if lowest > low else least) if rule.min is None else max(rule.min, least)
    high = (high if highest < high else most) if rule.max is None else min(rule.max, most)
    sides = tuple(side for side in ("min", "max") if getattr(rule, side) is None)
    return rule._replace(min=_finite(low), max=_finite(high), own_bounds=sides)


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None
