"""Requests to fitd in this process."""

from fitd import operations
from fitd.runtime.budget import Budget
from fitd.schema.requests import FitRequest, PredictRequest
from fitd.schema.validation import validate


def fit(x, y, **options):
    request = validate(FitRequest, {"x": x, "y": y, **options})
    return operations.fit(request.to_spec(), request.to_dataset(), Budget())


def predict(**request):
    return operations.predict(validate(PredictRequest, request), Budget())
