"""What fitd does, for the routes and the command line alike: a spec and data in, a reply out."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fitd.data.dataset import Dataset, NewPoints
from fitd.data.observations import Observations
from fitd.fitting import fit as fitting
from fitd.fitting.batch import fit_many
from fitd.fitting.methods import METHODS
from fitd.fitting.predictor import Predictor
from fitd.fitting.results import FitReply, Notice
from fitd.fitting.spec import FitSpec
from fitd.inference.inversion import invert
from fitd.models.curves.named import NAMED_CURVES
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, TooLargeError, attempt
from fitd.runtime.threads import parallel_map
from fitd.schema.problems import problem_for
from fitd.schema.responses import BatchReply, BatchResult, CompareReply, ModelsReply, PredictReply

if TYPE_CHECKING:
    from fitd.schema.requests import PredictRequest


def fit(spec: FitSpec, data: Dataset | Observations, budget: Budget) -> FitReply:
    return fitting.fit_one(spec, data, budget)


def fit_batch(
    spec: FitSpec,
    members: Sequence[tuple[str | int | None, Dataset | FitError]],
    budget: Budget,
    pack: Callable[[FitReply], Any] = lambda fit: fit,
) -> BatchReply:
    """`pack` is given each fit as soon as it is made, and may encode it."""
    if len(members) > budget.limits.max_datasets:
        raise TooLargeError(
            f"The batch has {len(members)} data sets, and the limit is "
            f"{budget.limits.max_datasets} (FITD_MAX_DATASETS). Split it."
        )
    fits = fit_many(spec, [data for _, data in members], budget, pack)
    results: list[BatchResult] = [
        {"id": name, "error": problem_for(found)}
        if isinstance(found, FitError)
        else {"id": name, "fit": found}
        for (name, _), found in zip(members, fits, strict=True)
    ]
    return {"results": results}


@np.errstate(all="ignore")
def compare(
    candidates: Sequence[tuple[dict[str, Any], FitSpec]], data: Dataset, budget: Budget
) -> CompareReply:
    specs = [spec for _, spec in candidates]
    # A fault in the data is the request's, not each candidate's.
    widest = max(specs, key=lambda spec: fitting.width_of(spec, len(data.x.names)))
    seen = fitting.observed(widest, data, budget)
    reply: CompareReply = {"ranking": [], "failed": []}
    ranked_all = parallel_map(lambda spec: attempt(fitting.rank, spec, seen, budget), specs)
    for index, ((model, _), found) in enumerate(zip(candidates, ranked_all, strict=True)):
        if isinstance(found, FitError):
            reply["failed"].append(
                {"candidate": index, "model": model, "error": problem_for(found)}
            )
        else:
            reply["ranking"].append(
                {
                    "candidate": index,
                    "model": model,
                    "aicc": found[0],
                    "weight": 0.0,
                    "fit": found[1],
                }
            )
    reply["ranking"].sort(key=lambda ranked: ranked["aicc"])
    odds = [math.exp((reply["ranking"][0]["aicc"] - r["aicc"]) / 2) for r in reply["ranking"]]
    for ranked, own in zip(reply["ranking"], odds, strict=True):
        ranked["weight"] = own / sum(odds)
    return reply


@np.errstate(all="ignore")
def predict(request: "PredictRequest", budget: Budget) -> PredictReply:
    predictor, warnings = Predictor(request.fitted_model, budget.limits), list[Notice]()
    confidence = request.confidence or request.fitted_model["confidence"]
    if request.x is not None and request.y is None:
        points = NewPoints(request.x, request.weights, request.sigma)
        return cast(
            PredictReply, {**predictor.predict(points, confidence, warnings), "warnings": warnings}
        )
    if request.y is None or request.x is not None:
        raise FitError('Send either "x", to evaluate the model, or "y", to invert it.', "/x")
    noise = predictor.reading_noise(len(request.y), request.weights, request.sigma, "y")
    x, intervals = invert(predictor, request.y, noise, confidence, warnings, budget.deadline)
    return {"x": x, "intervals": intervals, "warnings": warnings}


def list_models() -> ModelsReply:
    return {
        "models": [
            {
                "name": name,
                "formula": curve.formula,
                "parameters": list(curve.names),
                "description": curve.description,
                "log_x": curve.log_x,
            }
            for name, curve in NAMED_CURVES.items()
        ],
        "methods": [
            {
                "name": method.name,
                "description": method.summary,
                "iterative": method.iterative,
                "solves": [form.value for form in method.forms],
            }
            for method in METHODS
        ],
    }
