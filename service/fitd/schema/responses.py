"""The bodies that the endpoints give, besides a single fit."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from fitd.inference.notice import Notice
from fitd.inference.predictions import Answers
from fitd.runtime.shapes import described
from fitd.schema.columns import ColumnsUsed
from fitd.schema.problems import Problem
from fitd.schema.replies import FitReply, JointReply

__all__ = ["BatchReply", "CompareReply", "FitReply", "ModelsReply", "PredictReply"]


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
    joint: NotRequired[JointReply]
    """With `shared`, the one fit of them all."""
    columns: NotRequired[ColumnsUsed]
    """For a table, what each of its columns was taken for."""


@described
class Ranked(TypedDict):
    """A candidate that could be fitted."""

    candidate: int
    """Its index in the request."""
    model: dict[str, Any]
    """The candidate's model, as a fit request takes it."""
    aicc: float
    """AIC corrected for small samples; lower is better."""
    weight: float
    """Akaike's weight: the share of the evidence that favours this model."""
    fit: FitReply
    """The fit."""


@described
class Failed(TypedDict):
    """A candidate that could not be fitted."""

    candidate: int
    """Its index in the request."""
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
    columns: NotRequired[ColumnsUsed]
    """For a table, what each of its columns was taken for."""
    ids: NotRequired[list[str | int | None]]
    """For a table of several data sets, the id of each, in the order that `member` counts them."""


@described
class ParametersReply(TypedDict):
    """What a model would fit."""

    parameters: list[str] | None
    """In the order of `coefficients`. Null if the fit chooses the degree or the number of terms."""


@described
class PredictReply(Answers):
    """`y`, `confidence` and `prediction` when `x` was sent; the rest when `y` was."""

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
class LossInfo(TypedDict):
    """What a fit can minimise."""

    name: str
    """What to send as `loss`."""
    title: str
    """What a menu calls it."""
    tuned: bool
    """Whether it takes `tuning` and `scale`."""


@described
class ModelsReply(TypedDict):
    """What can be fitted, and how."""

    models: list[ModelInfo]
    """The named curves."""
    losses: list[LossInfo]
    """The losses, with the default first."""
    methods: list[MethodInfo]
    """The methods."""
