"""Requests answered in this process, by the operations that the service's routes call."""

import math
from collections.abc import Mapping
from typing import Any

from fitd import driver, operations, plots
from fitd.data.dataset import Dataset
from fitd.estimation.cost import dataset_cost
from fitd.inference.fit import Fit
from fitd.jobs.tables import Job
from fitd.plots.query import PlotQuery
from fitd.problem.spec import FitSpec
from fitd.python.engine import Reply, Request
from fitd.python.running import run
from fitd.runtime.budget import Budget
from fitd.runtime.collector import collector_paused
from fitd.schema.replies import fit_reply
from fitd.schema.requests import BatchRequest, CompareRequest, FitRequest, PredictRequest
from fitd.schema.stored import store
from fitd.schema.validation import validate

#: A generous guess at what evaluating one term of a model at one point takes.
_SECONDS_PER_VALUE = 1e-7


class _SolvedHere:
    def __init__(self, spec: FitSpec, data: Dataset) -> None:
        def solve(budget: Budget) -> tuple[Fit, Reply]:
            fit = driver.fit_one(spec, data, budget)
            return fit, fit_reply(fit)  # Its extras may take as long as the fit.

        self._fit, self.reply = run(solve, dataset_cost(spec, data).seconds)

    def fitted_model(self) -> Reply:
        return store(self._fit.predictor())

    def plot(self, options: Mapping[str, Any]) -> bytes:
        query = validate(PlotQuery, options)
        return run(lambda _: plots.plot(self._fit, query))


class InProcess:
    """The `Engine` of `fitd.fit` and its like."""

    def fit(self, request: Request) -> _SolvedHere:
        checked = validate(FitRequest, request)
        return _SolvedHere(checked.to_spec(), checked.to_dataset())

    def fit_batch(self, request: Request) -> Reply:
        with collector_paused():
            checked = validate(BatchRequest, request)
            spec, members = checked.to_spec(), checked.to_members()
        return run(lambda budget: operations.fit_batch(spec, members, budget))

    def plot_batch(self, request: Request, options: Mapping[str, Any]) -> bytes:
        checked, query = validate(BatchRequest, request), validate(PlotQuery, options)
        job = Job(checked.to_spec(), [*checked.to_members()])
        return run(lambda budget: plots.plot_job(job, budget, query)[1])

    def compare(self, request: Request) -> Reply:
        checked = validate(CompareRequest, request)
        candidates, data = checked.to_candidates(), checked.to_dataset()
        return run(lambda budget: operations.compare(candidates, data, budget))

    def predict(self, request: Request) -> Reply:
        checked = validate(PredictRequest, request)
        seconds = math.inf  # Inversion is a search, of no known length.
        if checked.x is not None:
            terms = len(checked.fitted_model["values"])
            seconds = _SECONDS_PER_VALUE * len(checked.x.values) * terms
        return run(lambda budget: operations.predict(checked, budget), seconds)


IN_PROCESS = InProcess()
