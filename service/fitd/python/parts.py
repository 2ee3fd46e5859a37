"""The parts of a result. `/docs` and docs/api.md say what each field means.

A number that does not exist is None, or in an array NaN. Type checkers cannot read a `TypedDict`'s
keys as attributes, so each part lists them again, and a test holds the two lists together.
"""

from typing import Any, TypeAlias

from fitd.python.view import View
from fitd.runtime.arrays import Floats

#: [low, high]. An end that the data do not bound is None.
Interval: TypeAlias = list[float | None]


class ResidualNorms(View):
    """Norms of the plain, unweighted residuals."""

    l1: float
    l2: float
    linf: float


class Parameter(View):
    """A fitted parameter, or a quantity derived from them."""

    value: float
    standard_error: float | None
    interval: Interval | None
    p_value: float | None


class Statistics(View):
    """How well the model fits."""

    n: int
    rank: int
    degrees_of_freedom: float
    rss: float | None
    rmse: float | None
    residual_sd: float | None
    r_squared: float | None
    adjusted_r_squared: float | None
    uncentered_r_squared: float | None
    aic: float | None
    bic: float | None
    scale: float | None


class HypothesisTest(View):
    """A test of the model against the data."""

    statistic: float | None
    degrees_of_freedom: list[float]
    p_value: float | None


class Notice(View):
    """A reason to doubt the answer, with its remedy."""

    code: str
    message: str
    remedy: dict[str, Any] | None


class Trial(View):
    """A candidate for an automatic choice. A lower score is better."""

    degree: int | None
    count: int | None
    lambda_: float | None
    smoothing: float | None
    score: float | None


class Selection(View):
    """What was chosen automatically."""

    degree: int | None
    lambda_: float | None
    standardize: bool | None
    l1_ratio: float | None
    count: int | None
    smoothing: float | None
    criterion: str
    candidates: list[Trial]


class Diagnostics(View):
    """Each row's influence."""

    leverage: Floats
    cooks_distance: Floats
    studentized_residuals: Floats
    robust_weights: Floats | None
    outlier: list[bool | None]


class Prediction(View):
    """The curve at new points. A band has a row of [low, high] for each."""

    y: Floats
    confidence: Floats | None
    prediction: Floats | None
    warnings: list[Notice]


class Inversion(View):
    """For each reading, every x that gives it, and an interval for each x."""

    x: list[list[float] | None]
    intervals: list[list[Interval] | None] | None
    status: list[str]
    warnings: list[Notice]


class Predictions(Prediction, Inversion):
    """The answer to a fit's `predict`: a prediction if that held x, and an inversion if y."""


class Problem(View):
    """Why one data set or candidate has no fit."""

    status: int
    code: str
    detail: str


class Estimates(View):
    """What a fit of one data set and a joint fit of several both have."""

    parameters: dict[str, Parameter]
    derived: dict[str, Parameter]
    tests: dict[str, HypothesisTest]
    residual_norms: ResidualNorms
    statistics: Statistics
    objective: float | None
    iterations: int
    converged: bool
    stop_reason: str
    warnings: list[Notice]
