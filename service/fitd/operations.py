"""What fitd does, for the routes and the command line alike: a spec and data in, a reply out."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from fitd import driver
from fitd.data.dataset import Dataset
from fitd.data.observations import Observations
from fitd.estimation.methods import METHODS
from fitd.inference.fit import Fit
from fitd.inference.joint.summary import JointFit
from fitd.inference.predictions import answer
from fitd.inference.statistics import corrected_aic
from fitd.models.curves.named import NAMED_CURVES
from fitd.objectives.losses import LOSSES
from fitd.objectives.m_estimators import MEstimator
from fitd.problem.memory import text_bytes
from fitd.problem.spec import FitSpec
from fitd.runtime import claims
from fitd.runtime.attempts import attempt
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, TooLargeError
from fitd.runtime.threads import parallel_map
from fitd.schema.problems import problem_for
from fitd.schema.replies import FitReply, fit_reply, joint_reply
from fitd.schema.responses import BatchReply, BatchResult, CompareReply, ModelsReply, PredictReply
from fitd.schema.stored import restore

if TYPE_CHECKING:
    from fitd.schema.requests import PredictRequest

Kept = TypeVar("Kept")


def fit(spec: FitSpec, data: Dataset | Observations, budget: Budget) -> FitReply:
    """Fit one model to one data set."""
    return fit_reply(driver.fit_one(spec, data, budget))


def fit_batch(
    spec: FitSpec,
    members: Sequence[tuple[str | int | None, Dataset | FitError]],
    budget: Budget,
    pack: Callable[[FitReply], Any] = lambda reply: reply,
) -> BatchReply:
    """`pack` is given each fit's reply as soon as it is made, and may encode it."""
    return batch_reply(*fit_members(spec, members, budget, lambda fit: pack(fit_reply(fit))))


def fit_members(
    spec: FitSpec,
    members: Sequence[tuple[str | int | None, Dataset | FitError]],
    budget: Budget,
    keep: Callable[[Fit], Kept],
) -> tuple[list[tuple[str | int | None, Kept | FitError]], JointFit | None]:
    """Each member's id, with what `keep` makes of its fit or with its error; and the joint fit, if
    they share parameters."""
    if len(members) > budget.limits.max_datasets:
        raise TooLargeError(
            f"The batch has {len(members)} data sets, and the limit is "
            f"{budget.limits.max_datasets} (FITD_MAX_DATASETS). Split it."
        )
    claims.keep(text_bytes("".join([name for name, _ in members if isinstance(name, str)])))
    fits: Sequence[Kept | FitError]
    if spec.shared is None:
        fits, joint = driver.fit_many(spec, [data for _, data in members], budget, keep), None
    else:
        fits, joint = driver.fit_jointly(spec, members, budget, keep)
    return [(name, found) for (name, _), found in zip(members, fits, strict=True)], joint


def batch_reply(
    replies: Sequence[tuple[str | int | None, FitReply | FitError]], joint: JointFit | None
) -> BatchReply:
    """From each member's id with its reply or its error, and any joint fit."""
    results: list[BatchResult] = [
        {"id": name, "error": problem_for(found)}
        if isinstance(found, FitError)
        else {"id": name, "fit": found}
        for name, found in replies
    ]
    if joint is None:
        return {"results": results}
    return {"results": results, "joint": joint_reply(joint)}


def compare(
    candidates: Sequence[tuple[dict[str, Any], FitSpec]], data: Dataset, budget: Budget
) -> CompareReply:
    """Rank the candidates by AICc. Akaike's weights are exp(−ΔAICc / 2), scaled to sum to 1."""
    specs = [spec for _, spec in candidates]
    # A fault in the data is the request's, not each candidate's.
    widest = max(specs, key=lambda spec: spec.model.width(len(data.x.names)))
    observations = driver.observed(widest, budget, data)

    def rank(spec: FitSpec) -> tuple[float, FitReply]:
        budget.deadline.check()
        fit = driver.fit_one(spec, observations, budget)
        return corrected_aic(fit.estimate), fit_reply(fit)

    reply: CompareReply = {"ranking": [], "failed": []}
    ranked_all = parallel_map(lambda spec: attempt(rank, spec), specs)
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
    """Use a stored model at new points, or read x off it."""
    predictor = restore(request.fitted_model, budget.limits)
    confidence = request.confidence or predictor.confidence
    predictions, warnings = answer(predictor, request.to_asked(), confidence, budget)
    return cast(PredictReply, {**predictions, "warnings": warnings})


def list_models() -> ModelsReply:
    """The named curves, the losses and the methods."""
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
        "losses": [
            {"name": loss.name, "title": loss.title, "tuned": issubclass(loss, MEstimator)}
            for loss in LOSSES
        ],
        "methods": [
            {
                "name": method.name,
                "description": method.summary,
                "iterative": method.iterative,
                "solves": [form.value for form in method.solvers],
            }
            for method in METHODS
        ],
    }
