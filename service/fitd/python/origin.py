"""What a result remembers of its request, so that it can predict and draw."""

from collections.abc import Mapping
from typing import Any

from fitd.presentation.report import report
from fitd.python.engine import Engine, Reply, Request, Solved
from fitd.python.local import IN_PROCESS
from fitd.python.requests import sample_of_borrowed
from fitd.runtime.errors import FitError
from fitd.schema.requests import FitOptions

_DEFAULT_CONFIDENCE: float = FitOptions.model_fields["confidence"].default


class Origin:
    """A request, and the engine that answered it."""

    def __init__(
        self, engine: Engine, request: Request, y_name: str = "y", solved: Solved | None = None
    ) -> None:
        self.engine, self.request, self.y_name = engine, request, y_name
        self._solved = solved
        self._sample = sample_of_borrowed(request)
        self._fitted_model: Reply | None = None
        self._with_models: Reply | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no client, and so no key. It works in the process that opens it."""
        fitted_model = self._solved.fitted_model() if self._solved else self._fitted_model
        return vars(self) | {"engine": IN_PROCESS, "_solved": None, "_fitted_model": fitted_model}

    def report(self, reply: Reply) -> str:
        """The reply to this request, as the command line prints it."""
        confidence = self.request.get("confidence", _DEFAULT_CONFIDENCE)
        readings = self.request.get("predict", {}).get("y", ())
        return report(reply, self.y_name, confidence, readings).rstrip("\n")

    def fitted_model(self) -> Reply:
        if self._fitted_model is None:
            self._fitted_model = self._solve().fitted_model()
        return self._fitted_model

    def plot(self, options: Mapping[str, Any]) -> bytes:
        if sample_of_borrowed(self.request) != self._sample:
            raise FitError("The fit's arrays have been overwritten since. Fit a copy, to draw it.")
        if "datasets" in self.request:
            return self.engine.plot_batch(self.request, options)
        return self._solve().plot({"y_name": self.y_name, **options})

    def _solve(self) -> Solved:
        """Batches, comparisons and pickles keep only replies, so such a fit is made again."""
        if self._solved is None:
            self._solved = self.engine.fit(self.request)
        return self._solved

    def of_member(self, index: int) -> "Origin":
        """The origin of one fit in this batch."""
        if "shared" in self.request:
            return _JointMember(self, index)
        request = self.request | self.request["datasets"][index]
        del request["datasets"]
        request.pop("id", None)
        return Origin(self.engine, request)

    def of_candidate(self, entry: Reply) -> "Origin":
        """The origin of one fit in this comparison."""
        request = dict(self.request)
        candidates = request.pop("candidates", None)
        candidate = candidates[entry["candidate"]] if candidates else {"model": entry["model"]}
        return Origin(self.engine, request | candidate, self.y_name)

    def member_model(self, index: int) -> Reply:
        """The stored model of one member, from a fit of this whole batch."""
        if self._with_models is None:
            request = self.request | {"include": ["fitted_model"]}
            self._with_models = self.engine.fit_batch(request)
        return self._with_models["results"][index]["fit"]["fitted_model"]


class _JointMember(Origin):
    """A data set that shares parameters with others, and so has no fit of its own to make."""

    def __init__(self, batch: Origin, index: int) -> None:
        super().__init__(batch.engine, batch.request)
        self._batch, self._index = batch, index

    def fitted_model(self) -> Reply:
        return self._batch.member_model(self._index)

    def plot(self, options: Mapping[str, Any]) -> bytes:
        raise FitError("Data sets that share parameters are drawn together. Plot the batch.")
