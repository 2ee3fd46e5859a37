"""A fit, as the caller gets it.

These are plain dictionaries, so that a reply is encoded in one pass. orjson writes the NumPy
arrays in them, and writes NaN and infinity as null. Their docstrings become the OpenAPI schema.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from fitd.runtime.arrays import Floats

Shape = TypeVar("Shape")


def described(shape: Shape, **settings: object) -> Shape:
    """Have Pydantic, which this layer does not import, describe a TypedDict by its docstrings."""
    shape.__pydantic_config__ = {"use_attribute_docstrings": True, **settings}  # type: ignore[attr-defined]
    return shape


def stored(shape: Shape) -> Shape:
    """The same for what callers send back, which is validated like any other input."""
    return described(shape, strict=True, allow_inf_nan=False, extra="forbid")


class _FailFast:
    """Stops the validation of a list at its first bad item, since a caller can make it long."""

    def __get_pydantic_core_schema__(self, source: Any, generate: Any) -> Any:
        return {**generate(source), "fail_fast": True}


_Items = Annotated[list[Shape], _FailFast()]


class _Description:
    """Describes a field that cannot have a docstring."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __get_pydantic_json_schema__(self, schema: Any, generate: Any) -> Any:
        return {**generate(schema), "description": self.text}


if TYPE_CHECKING:
    Values = Floats | list[float]
    Table = Floats | list[list[float]]
else:
    Values = list[float | None]
    Table = list[list[float | None]]

StopReason = Literal["solved", "converged", "iteration_limit", "time_limit", "stalled"]


@described
class Notice(TypedDict):
    """A reason to doubt the fit."""

    code: str
    """`rank_deficient`, `poorly_determined`, `no_degrees_of_freedom`, `constant_response`,
    `coefficients_imprecise`, `unused_column`, `not_converged`, `at_bound`, `rows_dropped` or
    `extrapolation`."""
    message: str
    """The parameter or column concerned, and the remedy."""


@described
class ResidualNorms(TypedDict):
    """Norms of the plain, unweighted residuals."""

    l1: float | None
    """Σ |r|."""
    l2: float | None
    """√(Σ r²)."""
    linf: float | None
    """max |r|."""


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


@described
class Statistics(TypedDict):
    """How well the model fits."""

    n: int
    """The rows that were used."""
    rank: int
    """How many parameters the data can tell apart."""
    degrees_of_freedom: float
    """n less the parameters estimated, which under a penalty is their effective number."""
    rss: float | None
    """Σ w r², or Σ (r/σ)²."""
    rmse: float | None
    """√(rss / n)."""
    residual_sd: float | None
    """√(rss / degrees_of_freedom)."""
    r_squared: float | None
    """The share of the variation about the weighted mean that is explained."""
    adjusted_r_squared: float | None
    """R², allowing for the number of parameters."""
    aic: float | None
    """Akaike's criterion, as R gives it."""
    bic: float | None
    """The Bayesian criterion, as R gives it."""
    uncentered_r_squared: NotRequired[float | None]
    """R² about zero, for a model without an intercept."""
    scale: NotRequired[float | None]
    """The residuals' robust scale, under `huber` and `bisquare`."""


@described
class Predictions(TypedDict):
    """The fitted curve at new points."""

    y: Values
    """The curve's value at each."""
    confidence: Table | None
    """[low, high] for the curve itself."""
    prediction: Table | None
    """[low, high] for a new reading. After a weighted fit, it needs the points' own weights."""


@described
class Diagnostics(TypedDict):
    """One value for each row sent; null for a row that was dropped."""

    leverage: Values
    """The diagonal of the hat matrix."""
    cooks_distance: Values
    """How far the fit moves without this row."""
    studentized_residuals: Values
    """External, as R's `rstudent`."""
    robust_weights: NotRequired[Values]
    """Under `huber` and `bisquare`, the weight that the row kept."""
    outlier: list[bool | None]
    """Whether the row lies further from the curve than the noise explains."""


# "lambda" cannot be the name of a class's field.
_Strength = TypedDict(
    "_Strength", {"lambda": NotRequired[Annotated[float, _Description("The penalty's λ.")]]}
)


@described
class Trial(_Strength):
    """A candidate for an automatic choice."""

    degree: NotRequired[int]
    """The polynomial's degree."""
    score: float | None
    """The mean loss on rows that were left out. Lower is better."""


@described
class Selection(_Strength):
    """What was chosen automatically."""

    degree: NotRequired[int]
    """The polynomial's degree."""
    standardize: NotRequired[bool]
    """Whether λ applies to the coefficients of unit-variance columns."""
    l1_ratio: NotRequired[float]
    """The elastic net's ρ in y's own units, which goes with this λ."""
    criterion: str
    """`leave_one_out` or `k_fold`."""
    candidates: list[Trial]
    """What was tried."""


@stored
class Term(TypedDict):
    """A polynomial's term: terms[parent] · (x[column] · scale − shift)."""

    parent: int
    """An earlier term, or −1 for none."""
    column: int
    """A column's index, or −1 for the constant term."""
    scale: float
    """Multiplies the column."""
    shift: float
    """Is taken from the scaled column."""


@stored
class StoredColumn(TypedDict):
    """A column that the model was fitted on."""

    name: str
    """Its name."""
    min: float
    """Its smallest value in the data."""
    max: float
    """Its largest value in the data."""


@stored
class FittedModel(TypedDict):
    """All that is needed to use a fit later. Store it as it is."""

    format_version: Literal[1]
    """Later releases read every earlier version."""
    columns: _Items[StoredColumn]
    """The columns of `x`."""
    terms: NotRequired[_Items[Term]]
    """The terms of a linear or polynomial model, in centred and scaled form."""
    formula: NotRequired[str]
    """The formula of a curve."""
    parameters: NotRequired[_Items[str]]
    """The formula's parameters, in the order of `values`."""
    x_origin: NotRequired[float]
    """What is taken from x before the formula is evaluated."""
    values: _Items[float]
    """The coefficients of `terms`, or the values of `parameters`."""
    covariance_root: _Items[_Items[float]] | None
    """A matrix K for which K Kᵀ is the covariance of `values`."""
    noise: float | None
    """The standard deviation of a reading of weight 1."""
    degrees_of_freedom: float | None
    """Of Student's t for intervals. Null means the normal distribution."""
    weighting: Literal["none", "weights", "sigma"]
    """How the fit was weighted."""
    confidence: float
    """The level of the fit's intervals."""


@described
class FitReply(TypedDict):
    """A fit. A value that does not exist is null."""

    coefficients: list[float]
    """The parameters' values, in the model's order."""
    residual_norms: ResidualNorms
    """The sizes of y − model."""
    iterations: int
    """0 for a direct method."""
    converged: bool
    """Whether the minimum was reached."""
    stop_reason: StopReason
    """Why the method stopped."""
    method: str
    """The method that ran."""
    objective: float | None
    """Loss plus penalty at the fit."""
    equation: str
    """The fitted curve in the formula syntax."""
    parameters: dict[str, Parameter]
    """By name, in the order of `coefficients`."""
    statistics: Statistics
    """How well the model fits."""
    warnings: list[Notice]
    """Reasons to doubt the fit. An ordinary one has none."""
    x_origin: NotRequired[float]
    """The value from which x is measured, where the curve would overflow from zero."""
    selection: NotRequired[Selection]
    """What was chosen automatically. Sending it back gives the same fit."""
    predictions: NotRequired[Predictions]
    """The answer to `predict`."""
    fitted: NotRequired[Values]
    """The curve at each row sent; null for a row that was dropped."""
    residuals: NotRequired[Values]
    """y − model at each row sent; null for a row that was dropped."""
    covariance: NotRequired[Table]
    """Of the parameters, in the order of `coefficients`."""
    diagnostics: NotRequired[Diagnostics]
    """Each row's influence."""
    history: NotRequired[Values]
    """The objective by iteration, thinned to 1,000 entries."""
    fitted_model: NotRequired[FittedModel]
    """Store this to use the fit later at `/v1/predict`."""
