"""The caller's bounds, fixed values and penalty, in the units in which a fit is solved."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from fitd.data.observations import Observations
from fitd.models.linear.polynomial import Polynomial
from fitd.models.linear.spline import Spline, SplineSpec
from fitd.models.model import Model
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, pointer_to, quoted

#: A scaled coefficient is near 1. One this large is no bound, or else a mistake.
_HUGE_COEFFICIENT = 1e100
#: Penalties this heavy already hold a parameter at zero, and heavier ones could overflow.
_HEAVIEST_RIDGE, _HEAVIEST_LASSO = 1e140, 1e100
#: With √λ at this multiple of √(Σ w · range³), a spline is a line to 12 digits. A heavier penalty
#: would only drown that line in its rounding.
_STIFFEST_SPLINE = 1e5
#: The same under a piecewise loss, to 9 digits. From about 1e4, its program never leaves the start.
_STIFFEST_PROGRAM = 1e3
#: Keeps an infinite size from meeting a share of zero.
_LARGEST_SIZE = 1e300
#: How far the raw powers may cancel under a penalty. The lasso, the piecewise losses and the search
#: for λ work on the raw coefficients, so they need a few of a double's 16 digits to be left.
_MOST_CANCELLATION = 1e11
#: A given ridge stays in the centred basis. Beside 200-digit solutions, it first failed just above.
_MOST_RIDGE_CANCELLATION = 1e16
#: Wherever x lies, a faint lasso can stop short of its minimum if the degree is high and the terms
#: cancel. In a sweep, that began at degree 14, and at terms of 4e6 times y's half-range.
_SAFE_LASSO_DEGREE, _MOST_LASSO_CANCELLATION = 12, 1e6
#: Up to that degree, the piecewise losses reached their minima in a sweep until the terms were this
#: many times y's half-range. It takes bunched x to get so far within `_MOST_CANCELLATION`.
_MOST_PIECEWISE_CANCELLATION = 1e14

#: The scaled parameters that are fixed, on a bound, or set to zero by the lasso: values by index.
ActiveSet = Mapping[int, float]


class Constraints(NamedTuple):
    """On the scaled parameters b: lower ≤ b ≤ upper, and a penalty ‖ridge · b‖² + lasso · |b|.

    A fixed parameter has equal bounds. A spline's penalty is ‖roughness @ b‖².
    """

    lower: Floats
    upper: Floats
    ridge: Floats
    lasso: Floats
    roughness: Floats | None = None

    @classmethod
    def none(cls, size: int) -> "Constraints":
        return cls(np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size), np.zeros(size))

    def holding(self, indexes: list[int], values: Floats) -> "Constraints":
        """With these parameters fixed at these values."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[indexes] = upper[indexes] = values
        return self._replace(lower=lower, upper=upper)

    def penalty(self, scaled: Floats) -> float:
        shrunk = self.squared_terms(scaled)
        return float(shrunk @ shrunk + self.lasso @ abs(scaled))

    def squared_terms(self, scaled: Floats) -> Floats:
        """The terms whose squares are penalised. `scaled` is a vector, or columns of them."""
        if self.roughness is not None:
            return self.roughness @ scaled
        shrunk = self.ridge > 0
        return (scaled[shrunk].T * self.ridge[shrunk]).T

    def half_gradient(self, scaled: Floats) -> Floats:
        """Of the penalty."""
        if self.roughness is not None:
            return self.roughness @ scaled @ self.roughness
        return self.ridge * (self.ridge * scaled) + self.lasso * np.sign(scaled) / 2


def constrain(
    spec: FitSpec, data: Observations, model: Model, sizes: Floats | None = None
) -> Constraints | None:
    """The spec's constraints, if it has any. `sizes` are `penalty_sizes`, if those are known."""
    if not spec.is_constrained:
        return None
    if isinstance(model, Spline):
        return _of_spline(spec, data, model)
    lower, upper = rule_values(spec, model, "min", -np.inf), rule_values(spec, model, "max", np.inf)
    if spec.penalty is None or not spec.penalty.strength:
        return Constraints(lower, upper, np.zeros(len(lower)), np.zeros(len(lower)))
    if sizes is None:
        sizes = penalty_sizes(spec, data, model, bool(spec.penalty.standardize))
    strength, ratio = spec.penalty.strength, spec.penalty.l1_ratio
    root_unit = spec.loss.root_unit(data)
    sizes = sizes / root_unit
    ridge = math.sqrt(strength * (1 - ratio)) * np.minimum(sizes, _LARGEST_SIZE)
    lasso = strength * ratio * np.minimum(sizes / root_unit, _LARGEST_SIZE)
    return Constraints(
        lower, upper, np.minimum(ridge, _HEAVIEST_RIDGE), np.minimum(lasso, _HEAVIEST_LASSO)
    )


def _of_spline(spec: FitSpec, data: Observations, model: Spline) -> Constraints:
    assert isinstance(spec.model, SplineSpec) and spec.model.smoothing is not None
    root_strength = math.sqrt(spec.model.smoothing) / smoothing_unit(spec, data)
    straight = math.sqrt(data.survey.weight) * (model.knots[-1] - model.knots[0]) ** 1.5
    stiffest = _STIFFEST_PROGRAM if isinstance(spec.loss, PiecewiseLinear) else _STIFFEST_SPLINE
    roughness = model.roughness(min(root_strength, stiffest * straight))
    none = np.zeros(len(model.names))
    return Constraints(*model.bounds(), none, none, roughness)


def smoothing_unit(spec: FitSpec, data: Observations) -> float:
    """The square root of what a spline's λ of 1, for scaled y and weights, is to the caller."""
    return spec.loss.root_unit(data) * data.y_scale


def penalty_sizes(spec: FitSpec, data: Observations, model: Model, standardize: bool) -> Floats:
    """What turns each scaled parameter into the β that is penalised; 0 for an exempt intercept."""
    sizes = np.ldexp(1.0, model.exponents)
    if standardize:
        assert isinstance(model, Polynomial)
        sizes[int(model.has_intercept) :] = model.standardised_sizes(data)
    if model.has_intercept and not (spec.penalty and spec.penalty.penalize_intercept):
        sizes[0] = 0.0
    return sizes


def check_raw_powers(spec: FitSpec, data: Observations, degree: int) -> None:
    """Refuse a penalty on raw powers that doubles cannot tell apart, as on timestamps.

    If the middle of a column is t half-ranges from zero, a curve of size 1 on the data can need
    terms of size (t + √(t² − 1))^(degree − 1), the growth of Chebyshev's polynomials out to t.
    """
    is_given_ridge = spec.penalty and not (spec.penalty.l1_ratio or spec.chooses_strength)
    is_centred = is_given_ridge and not isinstance(spec.loss, PiecewiseLinear)
    limit = math.log(_MOST_RIDGE_CANCELLATION if is_centred else _MOST_CANCELLATION)
    for name, low, high in zip(data.names, data.survey.low, data.survey.high, strict=True):
        half_range = high / 2 - low / 2
        distance = abs(high / 2 + low / 2) / half_range if half_range else 0.0
        growth = math.acosh(max(distance, 1.0))
        if growth * (degree - 1) > limit:
            raise FitError(
                f"{quoted(name)} is so far from zero that its powers up to {degree} cannot be "
                f"penalised accurately. Subtract {low:.12g} from it, lower the degree to "
                f"{1 + int(limit / growth)}, or leave out the penalty.",
                "/penalty",
                "x is too far from zero",
            )


def lasso_terms_cancel(spec: FitSpec, model: Model, values: list[float]) -> bool:
    """Whether a lasso fit's raw terms cancel so far that rounding hides which of them should be
    zero. The solvers then cannot tell that they have missed the minimum."""
    if not (spec.l1_ratio and isinstance(model, Polynomial)):
        return False
    if model.degree > _SAFE_LASSO_DEGREE:
        return model.terms_exceed(_MOST_LASSO_CANCELLATION, values)
    is_piecewise = isinstance(spec.loss, PiecewiseLinear) and model.degree > 1
    return is_piecewise and model.terms_exceed(_MOST_PIECEWISE_CANCELLATION, values)


def check_lasso_terms(spec: FitSpec, model: Model, values: list[float]) -> None:
    """Refuse a fit whose `lasso_terms_cancel`."""
    if isinstance(model, Polynomial) and lasso_terms_cancel(spec, model, values):
        other = "or lower the degree"
        if model.degree > _SAFE_LASSO_DEGREE:
            other = f"lower the degree to {_SAFE_LASSO_DEGREE}, or use ridge"
        raise FitError(
            f"The lasso is too faint to hold powers up to {model.degree} apart, so its minimum "
            f'cannot be found accurately. Raise "lambda" with "standardize": true, {other}.',
            "/penalty",
            "too faint for this degree",
        )


def rule_values(
    spec: FitSpec, model: Model, key: Literal["start", "min", "max"], default: float
) -> Floats:
    """The caller's `key` for each scaled parameter. A fixed value stands for all three."""
    values = np.full(len(model.names), default)
    for name, rule in spec.parameters.items():
        value = getattr(rule, key) if rule.fixed is None else rule.fixed
        if value is None:
            continue
        index = model.names.index(name)
        exponent = model.exponents[index]
        scaled = float(np.ldexp(value, -exponent)) if exponent else value
        if not model.is_linear or abs(scaled) <= _HUGE_COEFFICIENT:
            values[index] = scaled
        elif rule.is_fixed or math.copysign(math.inf, scaled) != default:
            raise FitError(
                f"The value given for {quoted(name)} is too large for these data. Check its units.",
                pointer_to("parameters", name),
            )
    return values
