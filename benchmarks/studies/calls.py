"""Requests to fitd in this process."""

from fitd import operations
from fitd.budget import Budget
from fitd.schema.problems import validate
from fitd.schema.requests import FitRequest, PredictRequest


def fit(x, y, **options):
    request = validate(FitRequest, {"x": x, "y": y, **options})
    return operations.fit(request, request.to_dataset(), Budget())


def predict(**request):
    return operations.predict(validate(PredictRequest, request), Budget())
