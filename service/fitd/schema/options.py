"""The options of a fit: model, loss, penalty, method and parameters."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fitd.estimation.methods import METHODS
from fitd.models.curves.named import NAMED_CURVES
from fitd.models.curves.spec import FormulaSpec, NamedSpec
from fitd.models.linear.polynomial import PolynomialSpec
from fitd.models.linear.spline import Monotone, SplineSpec
from fitd.models.peaks.shapes import SHAPES
from fitd.models.peaks.spec import MAX_BACKGROUND, PeaksSpec
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import LIKELIHOODS, Likelihood
from fitd.objectives.loss import Norm
from fitd.objectives.m_estimators import M_ESTIMATORS, MEstimator
from fitd.objectives.piecewise import AbsoluteError, MaximumError, Quantile
from fitd.problem import spec

if TYPE_CHECKING:
    CurveName = str
    ShapeName = str
    RobustName = str
    CountName = str
    DirectName = str
    IterativeName = str
else:
    RobustName = Literal[tuple(M_ESTIMATORS)]
    CountName = Literal[tuple(LIKELIHOODS)]
    CurveName = Literal[tuple(NAMED_CURVES)]
    ShapeName = Literal[tuple(SHAPES)]
    DirectName = Literal[tuple(m.name for m in METHODS if not m.iterative)]
    IterativeName = Literal[
        ("auto", *(m.name for m in METHODS if m.iterative and m.name != "gradient_descent"))
    ]

_NORMS = {norm.name: norm for norm in (SquaredError(), AbsoluteError(), MaximumError())}
#: Some languages write every number with a point.
_WHOLE = BeforeValidator(lambda v: int(v) if type(v) is float and v.is_integer() else v)
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32), _WHOLE]


class Strict(BaseModel):
    """Refuses unknown keys, and values of another type."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # The command line needs only one of the requests.
    )


class Textual(Strict):
    """For a query or a form, in which numbers and booleans come as text."""

    model_config = ConfigDict(strict=False)


_WORDS = re.compile(r"[\w ]*")


def _as_object(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


def _as_model(value: Any) -> Any:
    """Text that is more than words is a formula. A misspelt name is still told what would work."""
    if isinstance(value, str) and not _WORDS.fullmatch(value):
        return {"type": "formula", "formula": value}
    return _as_object(value)


def _tagged(union: Any, takes_formula: bool = False) -> Any:
    """A union of objects told apart by `type`, in which a bare name stands for its object."""
    objects = Annotated[union, Field(discriminator="type")]
    bare_names = tuple(
        name
        for member in get_args(union)
        if sum(field.is_required() for field in member.model_fields.values()) == 1
        for name in get_args(member.model_fields["type"].annotation)
    )
    bare: Any = Literal[bare_names]
    if takes_formula:
        bare |= Annotated[str, Field(description="A formula, such as a*x+b.", pattern=r"[^\w ]")]
    expand = _as_model if takes_formula else _as_object
    return Annotated[objects, BeforeValidator(expand, json_schema_input_type=bare | union)]


class LinearModel(Strict):
    """A line, or a plane through several columns."""

    type: Literal["linear"]
    """The kind of model."""
    intercept: bool = True
    """Whether to fit a constant term."""

    def to_spec(self) -> PolynomialSpec:
        return PolynomialSpec(1, self.intercept)


class PolynomialModel(Strict):
    """All terms of the columns up to a total degree."""

    type: Literal["polynomial"]
    """The kind of model."""
    degree: Annotated[int, Field(ge=0), _WHOLE] | Literal["auto"] = "auto"
    """The highest total power, or "auto" to choose it by cross-validation."""
    max_degree: Annotated[int, Field(ge=1), _WHOLE] | None = None
    """The highest degree that "auto" tries. By default 10, or as many as the data allow."""
    intercept: bool = True
    """Whether to fit a constant term."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_degree is not None and self.degree != "auto":
            raise ValueError('has "max_degree", which needs "degree": "auto". Remove one of them')
        if self.degree == 0 and not self.intercept:
            raise ValueError('has no terms. Raise "degree", or keep the intercept')
        return self

    def to_spec(self) -> PolynomialSpec:
        degree = None if self.degree == "auto" else self.degree
        return PolynomialSpec(degree, self.intercept, self.max_degree)


class FormulaModel(Strict):
    """Any formula in the columns and in parameters that you name."""

    type: Literal["formula"]
    """The kind of model."""
    formula: str = Field(examples=["a*exp(-b*x)+c"])
    """Column names are variables, in backticks unless plain words. Other names are parameters."""

    def to_spec(self) -> FormulaSpec:
        return FormulaSpec(self.formula)


class NamedModel(Strict):
    """A curve in one column. `GET /v1/models` gives the formulas."""

    type: CurveName
    """The curve's name."""

    def to_spec(self) -> NamedSpec:
        return NamedSpec(self.type)


class PeaksModel(Strict):
    """A spectrum in one column: peaks of one shape, on a polynomial. They need no starts."""

    type: Literal["peaks"]
    """The kind of model."""
    shape: ShapeName = "gaussian"
    """The shape of every peak."""
    count: Annotated[int, Field(ge=1), _WHOLE] | Literal["auto"] = "auto"
    """How many peaks to fit, or "auto" for as many as stand out from the noise."""
    background: Annotated[int, Field(ge=0, le=MAX_BACKGROUND), _WHOLE] | None = 1
    """The degree of the polynomial under the peaks, or null for none."""
    direction: Literal["up", "down"] = "up"
    """`down` is for dips, whose heights and areas are negative."""

    def to_spec(self) -> PeaksSpec:
        count = None if self.count == "auto" else self.count
        sign = 1.0 if self.direction == "up" else -1.0
        return PeaksSpec(SHAPES[self.shape], count, self.background, sign)


class SplineModel(Strict):
    """A smooth curve of one column that has no formula: a penalised cubic spline."""

    type: Literal["spline"]
    """The kind of model."""
    smoothing: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """The λ of Σ w r² + λ∫f″², or "auto" to choose it from the data. A larger one is smoother."""
    monotone: Monotone | None = None
    """Whether the curve may only rise, or only fall."""

    def to_spec(self) -> SplineSpec:
        return SplineSpec(None if self.smoothing == "auto" else self.smoothing, self.monotone)


class NormLoss(Strict):
    """A norm of the residuals."""

    type: Literal["l2", "l1", "linf"]
    """`l2` is Σ w r², `l1` is Σ w |r|, and `linf` is max w |r|."""

    def to_spec(self) -> Norm:
        return _NORMS[self.type]


class QuantileLoss(Strict):
    """Σ w r (tau − [r < 0]): a curve with a share `tau` of the data below it."""

    type: Literal["quantile"]
    """The kind of loss."""
    tau: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The quantile to fit."""

    def to_spec(self) -> Quantile:
        return Quantile(self.tau)


class RobustLoss(Strict):
    """An M-estimate, as R's `rlm`: least squares that gives outliers less weight."""

    type: RobustName
    """`huber` bounds an outlier's pull, and `bisquare` removes it."""
    tuning: Positive | None = None
    """Where down-weighting sets in, in scales. By default 1.345 for huber, 4.685 for bisquare."""
    scale: Positive | None = None
    """The scale of √w r. By default it is estimated from their median size at each step."""

    def to_spec(self) -> MEstimator:
        kind = M_ESTIMATORS[self.type]
        return kind(self.tuning or kind.usual_tuning, self.scale)


class CountLoss(Strict):
    """The deviance of counts, as in R's `glm` but with no link function."""

    type: CountName
    """Under `poisson`, y are counts and the model is their mean. Under `binomial`, y are successes
    out of `trials` and the model is the probability."""

    def to_spec(self) -> Likelihood:
        return LIKELIHOODS[self.type]


class _Penalty(Strict):
    strength: Annotated[float, Field(ge=0)] | Literal["auto"] = Field("auto", alias="lambda")
    """The penalty's weight λ, or "auto" to choose it by cross-validation."""
    standardize: bool | None = None
    """Penalise the coefficients of unit-variance columns. By default, only when λ is "auto"."""
    penalize_intercept: bool = False
    """Whether the intercept is penalised too."""
    folds: Annotated[int, Field(ge=2, le=100), _WHOLE] = 10
    """How many folds choose λ, where leave-one-out does not."""
    seed: Seed = 0
    """Decides which rows fall in which fold."""

    def _to_spec(self, l1_ratio: float) -> spec.Penalty:
        strength = None if self.strength == "auto" else self.strength
        return spec.Penalty(
            strength, l1_ratio, self.standardize, self.penalize_intercept, self.folds, self.seed
        )


class PlainPenalty(_Penalty):
    """Shrinks the coefficients. The lasso sets some to exactly zero."""

    type: Literal["ridge", "lasso"]
    """`ridge` is λ Σ β², and `lasso` is λ Σ |β|."""

    def to_spec(self) -> spec.Penalty:
        return self._to_spec(float(self.type == "lasso"))


class ElasticNetPenalty(_Penalty):
    """λ (ρ Σ |β| + (1 − ρ) Σ β²)."""

    type: Literal["elastic_net"]
    """The kind of penalty."""
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The lasso's share, ρ."""

    def to_spec(self) -> spec.Penalty:
        return self._to_spec(self.l1_ratio)


class DirectMethod(Strict):
    """A least-squares method that needs no iteration."""

    type: DirectName
    """The method's name."""

    def to_spec(self) -> spec.MethodChoice:
        return spec.MethodChoice(self.type)


class _Iterative(Strict):
    max_iterations: Annotated[int, Field(ge=1, le=100_000_000), _WHOLE] | None = None
    """Stop after this many iterations. The default suits the method."""
    tolerance: Annotated[float, Field(ge=0)] | None = None
    """Stop once progress is smaller than this. The default gives every digit."""


class IterativeMethod(_Iterative):
    """An iterative method, or `auto`: the fastest that is accurate on these data."""

    type: IterativeName
    """The method's name."""

    def to_spec(self) -> spec.MethodChoice:
        name = None if self.type == "auto" else self.type
        return spec.MethodChoice(name, self.max_iterations, self.tolerance)


class GradientDescentMethod(_Iterative):
    """Steps down the gradient: self-scaling, or the textbook rule with a `learning_rate`."""

    type: Literal["gradient_descent"]
    """The method's name."""
    learning_rate: Positive | None = None
    """α in θ ← θ − α ∇(objective / 2), in your units. Without it, the method finds its own."""
    initial: Literal["zeros", "random"] | None = None
    """Where parameters with no `start` begin. By default at zeros, but a curve's at a guess."""
    seed: Seed = 0
    """Decides the random start, and the order of rows in mini-batches."""
    batch_size: Annotated[int, Field(ge=1, le=10**12), _WHOLE] | None = None
    """Rows per update. By default all of them; 1 is stochastic gradient descent."""

    def to_spec(self) -> spec.MethodChoice:
        return spec.MethodChoice(
            self.type,
            self.max_iterations,
            self.tolerance,
            self.learning_rate,
            self.initial,
            self.seed,
            self.batch_size,
        )


class ParameterOptions(Strict):
    """What is known of one parameter."""

    start: float | None = None
    """Where to start from. No model needs one."""
    min: float | None = None
    """The lowest value allowed."""
    max: float | None = None
    """The highest value allowed."""
    fixed: float | None = None
    """Hold the parameter at this value."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError('has "min" above "max". Swap them')
        for key, value in (("start", self.start), ("fixed", self.fixed)):
            below = value is not None and self.min is not None and value < self.min
            if below or (value is not None and self.max is not None and value > self.max):
                raise ValueError(f'has "{key}" outside its bounds. Move it, or widen them')
        if None not in (self.start, self.fixed) and self.start != self.fixed:
            raise ValueError('has both "start" and "fixed". Keep one of them')
        return self

    def to_spec(self) -> spec.ParameterRule:
        return spec.ParameterRule(self.start, self.min, self.max, self.fixed)


if TYPE_CHECKING:
    Model = LinearModel | PolynomialModel | FormulaModel | NamedModel | PeaksModel | SplineModel
    Loss = NormLoss | QuantileLoss | RobustLoss | CountLoss
    Penalty = PlainPenalty | ElasticNetPenalty
    Method = DirectMethod | IterativeMethod | GradientDescentMethod
else:
    Model = _tagged(
        LinearModel | PolynomialModel | FormulaModel | NamedModel | PeaksModel | SplineModel,
        takes_formula=True,
    )
    Loss = _tagged(NormLoss | QuantileLoss | RobustLoss | CountLoss)
    Penalty = _tagged(PlainPenalty | ElasticNetPenalty)
    Method = _tagged(DirectMethod | IterativeMethod | GradientDescentMethod)
