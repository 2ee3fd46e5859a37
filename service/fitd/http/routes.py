"""The endpoints that take JSON data."""

from collections.abc import Iterable

from fitd import operations
from fitd.fitting.cost import Cost, expected_cost
from fitd.fitting.data import Dataset
from fitd.fitting.spec import FitSpec
from fitd.http import examples
from fitd.http.endpoint import Call, Work, endpoint
from fitd.schema.requests import BatchRequest, CompareRequest, FitRequest, PredictRequest
from fitd.schema.responses import BatchReply, CompareReply, FitReply, PredictReply


def fit_cost(spec: FitSpec, data: Dataset) -> Cost:
    return expected_cost(spec, *data.x.values.shape)


def total(costs: Iterable[Cost]) -> Cost:
    seconds, size = 0.0, 0.0
    for cost in costs:
        seconds, size = seconds + cost.seconds, size + cost.bytes
    return Cost(seconds, size)


@endpoint("/v1/fit", takes=FitRequest, gives=FitReply, examples=examples.FIT)
def fit(request: FitRequest, call: Call) -> Work[FitReply]:
    """Fit one model to one data set.

    Running out of iterations or time still answers 200: read `stop_reason` and `warnings`.
    """
    data = request.to_dataset()
    yield fit_cost(request.to_spec(), data)
    return operations.fit(request, data, call.budget)


@endpoint("/v1/fit/batch", takes=BatchRequest, gives=BatchReply, examples=examples.BATCH)
def fit_batch(request: BatchRequest, call: Call) -> Work[BatchReply]:
    """Fit one model to many data sets.

    A bad data set gets an `error` in place of its `fit`, and affects no other.
    """
    members, spec = request.to_members(), request.to_spec()
    yield total(fit_cost(spec, data) for _, data in members if isinstance(data, Dataset))
    return operations.fit_batch(request, members, call.budget)


@endpoint("/v1/compare", takes=CompareRequest, gives=CompareReply, examples=examples.COMPARE)
def compare(request: CompareRequest, call: Call) -> Work[CompareReply]:
    """Rank several models on one data set by AICc."""
    yield Cost(1, 400 * request.x.values.size)
    return operations.compare(request, call.budget)


@endpoint("/v1/predict", takes=PredictRequest, gives=PredictReply, examples=examples.PREDICT)
def predict(request: PredictRequest, call: Call) -> Work[PredictReply]:
    """Evaluate or invert a model that was fitted earlier."""
    yield Cost(1, 0)
    return operations.predict(request, call.budget)
