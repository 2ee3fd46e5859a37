"""The endpoints that take JSON data."""

from collections import Counter
from collections.abc import Sequence

from fitd import operations
from fitd.data.dataset import Dataset
from fitd.estimation.cost import Cost, dataset_cost, expected_cost, inversion_cost
from fitd.http import examples
from fitd.http.endpoint import Call, Work, endpoint
from fitd.http.results import ResultsQuery
from fitd.problem.memory import BASE_BYTES
from fitd.problem.spec import FitSpec
from fitd.runtime.errors import FitError
from fitd.schema.requests import BatchRequest, CompareRequest, FitRequest, PredictRequest
from fitd.schema.responses import BatchReply, CompareReply, FitReply, PredictReply

#: A member's refusal, as objects and as text.
_ERROR_BYTES = 3000.0


def fit_cost(spec: FitSpec, data: Dataset) -> Cost:
    cost = dataset_cost(spec, data)
    return Cost(cost.seconds, BASE_BYTES + cost.bytes)


def batch_cost(spec: FitSpec, datasets: Sequence[Dataset | FitError]) -> Cost:
    shapes = Counter(
        [
            (*own.x.values.shape, own.may_be_reweighted)
            for own in datasets
            if isinstance(own, Dataset)
        ]
    )
    seconds, size = 0.0, BASE_BYTES + _ERROR_BYTES * (len(datasets) - shapes.total())
    for shape, count in shapes.items():
        cost = expected_cost(spec, *shape)
        seconds += count * cost.seconds
        size += count * cost.bytes
    return Cost(seconds, size)


def compare_cost(candidates: Sequence[tuple[object, FitSpec]], data: Dataset) -> Cost:
    specs = [spec for _, spec in candidates]
    costs = [dataset_cost(spec, data) for spec in specs]
    # They are fitted in turn, so only what they add to the reply adds up.
    size = (sum if specs[0].include or specs[0].predict else max)(cost.bytes for cost in costs)
    return Cost(sum(cost.seconds for cost in costs), BASE_BYTES + size)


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
    model = request.fitted_model
    terms, length = len(model["values"]), len(model.get("formula", ""))
    points = 0 if request.x is None else len(request.x.values)
    seconds, size = 1e-5 * length + 1e-8 * points * (30 + terms + length), 200.0 * points
    if request.y is not None:
        inversion = inversion_cost(len(request.y), terms + length)
        seconds, size = inversion.seconds, BASE_BYTES + inversion.bytes
    yield Cost(seconds, size)
    return operations.predict(request, call.budget)
