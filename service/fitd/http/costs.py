"""The time and memory that each kind of request is expected to take, by which it is admitted."""

from collections import Counter
from collections.abc import Sequence

from fitd.data.dataset import Dataset
from fitd.estimation.cost import Cost, dataset_cost, expected_cost, inversion_cost, rows_bytes
from fitd.jobs.tables import Job
from fitd.problem.memory import BASE_BYTES
from fitd.problem.spec import FitSpec
from fitd.runtime.errors import FitError
from fitd.schema.requests import PredictRequest

#: A member's refusal, as objects and as text.
_ERROR_BYTES = 3000.0
#: To compile a stored formula, and to evaluate one of a model's terms at one point.
_SECONDS_PER_CHARACTER, _SECONDS_PER_TERM = 1e-5, 1e-8
#: A point's bands and their text take as long as so many terms, and so many bytes.
_TERMS_PER_POINT, _BYTES_PER_POINT = 30, 200.0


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
    count, columns = data.x.values.shape
    rows = rows_bytes(specs[0], count, columns, data.may_be_reweighted)
    combine = sum if specs[0].include or specs[0].predict else max
    replies = combine(cost.bytes - rows for cost in costs)
    return Cost(sum(cost.seconds for cost in costs), BASE_BYTES + rows + replies)


def job_cost(job: Job) -> Cost:
    sets = job.datasets()
    cost = batch_cost(job.spec, sets)
    # A packed file's numbers take more memory than its body has claimed.
    held = sum(data.x.values.nbytes for data in sets if isinstance(data, Dataset))
    return Cost(cost.seconds, cost.bytes + held)


def predict_cost(request: PredictRequest) -> Cost:
    """It grows with the points, and with the model's terms or the length of its formula."""
    model = request.fitted_model
    terms, length = len(model["values"]), len(model.get("formula", ""))
    if request.y is not None:
        inversion = inversion_cost(len(request.y), terms + length)
        return Cost(inversion.seconds, BASE_BYTES + inversion.bytes)
    points = 0 if request.x is None else len(request.x.values)
    parsing = _SECONDS_PER_CHARACTER * length
    evaluating = _SECONDS_PER_TERM * points * (_TERMS_PER_POINT + terms + length)
    return Cost(parsing + evaluating, _BYTES_PER_POINT * points)
