"""The bodies that the endpoints give.

They are plain dictionaries, so that a reply is encoded in one pass. orjson writes the NumPy
arrays in them, and writes NaN and infinity as null.
"""

from typing import TYPE_CHECKING, Any, Literal, NotRequired

from typing_extensions import TypedDict

from fitd.arrays import Floats
from fitd.schema.fitted_model import FittedModel
from fitd.schema.problems import Problem, described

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


Trial = described(
    TypedDict("Trial", {"degree": int, "lambda": float, "score": float | None}, total=False)
)
Selection = described(
    TypedDict(
        "Selection",
        {
            "degree": NotRequired[int],
            "lambda": NotRequired[float],
            "standardize": NotRequired[bool],
            "criterion": str,
            "candidates": list[Trial],
        },
    )
)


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


@described
class BatchResult(TypedDict):
    """Either a fit or an error."""

    id: str | int | None
    """The data set's `id` or index, or the group's value."""
    fit: NotRequired[FitReply]
    """The fit, if there is one."""
    error: NotRequired[Problem]
    """Why there is no fit. Its pointer starts at the data set."""


@described
class BatchReply(TypedDict):
    """Many fits."""

    results: list[BatchResult]
    """In the order sent."""


@described
class Ranked(TypedDict):
    """A candidate that could be fitted."""

    model: dict[str, Any]
    """The candidate's model, as a fit request takes it."""
    aicc: float | None
    """AIC corrected for small samples; lower is better."""
    weight: float
    """Akaike's weight: the share of the evidence that favours this model."""
    fit: FitReply
    """The fit."""


@described
class Failed(TypedDict):
    """A candidate that could not be fitted."""

    model: dict[str, Any]
    """The candidate's model."""
    error: Problem
    """Why not."""


@described
class CompareReply(TypedDict):
    """Several models on one data set."""

    ranking: list[Ranked]
    """Best first."""
    failed: list[Failed]
    """The candidates that gave no fit."""


@described
class PredictReply(TypedDict):
    """`y`, `confidence` and `prediction` when `x` was sent; `x` and `intervals` when `y` was."""

    y: NotRequired[Values]
    """The curve's value at each x."""
    confidence: NotRequired[Table | None]
    """[low, high] for the curve itself."""
    prediction: NotRequired[Table | None]
    """[low, high] for a new reading."""
    x: NotRequired[list[list[float]]]
    """For each y, every x that gives it, ascending."""
    intervals: NotRequired[list[list[list[float | None]]] | None]
    """[low, high] beside each x, allowing for the reading's noise. An open end is null."""
    warnings: list[Notice]
    """Reasons to doubt the answer."""


@described
class ModelInfo(TypedDict):
    """A named curve."""

    name: str
    """What to send as `model`."""
    formula: str
    """The curve, in the formula syntax."""
    parameters: list[str]
    """In the order of `coefficients`."""
    description: str
    """What it is for, and the signs and order of its parameters."""
    log_x: bool
    """Whether it is usually drawn on a logarithmic x axis."""


@described
class MethodInfo(TypedDict):
    """An algorithm."""

    name: str
    """What to send as `method`."""
    description: str
    """When to pick it."""
    iterative: bool
    """Whether it takes `max_iterations` and `tolerance`."""
    solves: list[str]
    """The kinds of problem that it solves."""


@described
class ModelsReply(TypedDict):
    """What can be fitted, and how."""

    models: list[ModelInfo]
    """The named curves."""
    methods: list[MethodInfo]
    """The methods."""
