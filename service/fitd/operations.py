"""What fitd does, for the routes and the command line alike: a request in, a reply out."""

from collections.abc import Sequence

from fitd.budget import Budget
from fitd.errors import FitError
from fitd.fitting.data import Dataset
from fitd.schema.requests import CompareRequest, FitOptions, PredictRequest
from fitd.schema.responses import BatchReply, CompareReply, FitReply, ModelsReply, PredictReply


def fit(options: FitOptions, data: Dataset, budget: Budget) -> FitReply:
    raise NotImplementedError


def fit_batch(
    options: FitOptions,
    members: Sequence[tuple[str | int | None, Dataset | FitError]],
    budget: Budget,
) -> BatchReply:
    raise NotImplementedError


def compare(request: CompareRequest, budget: Budget) -> CompareReply:
    raise NotImplementedError


def predict(request: PredictRequest, budget: Budget) -> PredictReply:
    raise NotImplementedError


def list_models() -> ModelsReply:
    raise NotImplementedError
