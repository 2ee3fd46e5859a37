"""The endpoints that take JSON data."""

from fitd import operations
from fitd.http import examples
from fitd.http.costs import batch_cost, compare_cost, fit_cost, predict_cost
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.results import ResultsQuery
from fitd.schema.requests import BatchRequest, CompareRequest, FitRequest, PredictRequest
from fitd.schema.responses import BatchReply, CompareReply, FitReply, PredictReply


@endpoint("/v1/fit", takes=FitRequest, gives=FitReply, examples=examples.FIT)
def fit(request: FitRequest, call: Call) -> Work[FitReply]:
    """Fit one model to one data set.

    Running out of iterations or time still answers 200: read `stop_reason` and `warnings`.
    """
    spec, data = request.to_spec(), request.to_dataset()
    yield fit_cost(spec, data)
    return operations.fit(spec, data, call.budget)


@endpoint(
    "/v1/fit/batch",
    takes=BatchRequest,
    gives=BatchReply,
    query=ResultsQuery,
    examples=examples.BATCH,
)
def fit_batch(request: BatchRequest, call: Call) -> Work[BatchReply]:
    """Fit one model to many data sets.

    A bad data set gets an `error` in place of its `fit`, and affects no other. With `shared`, the
    data sets are one fit, which a bad one refuses.
    """
    members, spec = request.to_members(), request.to_spec()
    query = call.query(ResultsQuery)
    query.check(spec)
    yield batch_cost(spec, [data for _, data in members])
    return query.answer(operations.fit_batch(spec, members, call.budget, query.pack), spec)


@endpoint("/v1/compare", takes=CompareRequest, gives=CompareReply, examples=examples.COMPARE)
def compare(request: CompareRequest, call: Call) -> Work[CompareReply]:
    """Rank several models on one data set by AICc."""
    candidates, data = request.to_candidates(), request.to_dataset()
    yield compare_cost(candidates, data)
    return operations.compare(candidates, data, call.budget)


@endpoint("/v1/predict", takes=PredictRequest, gives=PredictReply, examples=examples.PREDICT)
def predict(request: PredictRequest, call: Call) -> Work[PredictReply]:
    """Evaluate or invert a model that was fitted earlier."""
    yield predict_cost(request)
    return operations.predict(request, call.budget)
