"""What the calls give: a fit, a batch, a comparison and a stored model."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from fitd.presentation.report import curve_text, ranking_report
from fitd.presentation.results import Cell, results_table
from fitd.python import arrays, parts
from fitd.python.engine import Engine, Reply
from fitd.python.errors import error_from
from fitd.python.local import IN_PROCESS
from fitd.python.origin import Origin
from fitd.python.pictures import Picture, notebook_html, picture
from fitd.python.requests import read_fields
from fitd.python.view import View, as_array, as_json
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError

_MOST_SHOWN = 12


class _Curve:
    """What can be done with a fitted curve, whether it was just fitted or was stored."""

    def _stored(self) -> tuple[Reply, Engine]:
        """The stored model, and the engine that evaluates it."""
        raise NotImplementedError

    @property
    def fitted_model(self) -> dict[str, Any]:
        """All that is needed to use the fit later, with `load` or at `/v1/predict`."""
        return as_json(self._stored()[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `fitted_model` as JSON, which `load` reads in this and every later release."""
        Path(path).write_bytes(orjson.dumps(self.fitted_model, option=orjson.OPT_APPEND_NEWLINE))

    def predict(self, x: Any, **options: Any) -> parts.Prediction:
        """The curve at new points, with its bands.

        `x` is shaped like the fit's. Named columns are matched by name, and those that the fit did
        not use are passed over. The options are the points' `weights` or `sigma`, and `confidence`.
        """
        if columns := arrays.columns_of(x):
            used = {column["name"] for column in self._stored()[0]["columns"]}
            if used < {str(label) for label, _ in columns}:
                x = {label: column for label, column in columns if str(label) in used}
        return parts.Prediction(self._ask({"x": x, **options}))

    def invert(self, y: Any, **options: Any) -> parts.Inversion:
        """For each reading, every x at which the curve gives it, with intervals.

        The options are the readings' `weights` or `sigma`, and `confidence`.
        """
        return parts.Inversion(self._ask({"y": y, **options}))

    def _ask(self, fields: dict[str, Any]) -> Reply:
        stored, engine = self._stored()
        return engine.predict(read_fields(fields) | {"fitted_model": stored})


class Model(_Curve):
    """A stored fit, as `load` gives it."""

    def __init__(self, stored: Reply, engine: Engine) -> None:
        self._model, self._engine = stored, engine

    def _stored(self) -> tuple[Reply, Engine]:
        return self._model, self._engine

    def to_dict(self) -> dict[str, Any]:
        """The `fitted_model`."""
        return self.fitted_model

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._model, IN_PROCESS)

    def __repr__(self) -> str:
        names = ", ".join(column["name"] for column in self._model["columns"])
        kind = "a spline" if "knots" in self._model else "linear in its terms"
        return f"<Model in {names}: {self._model.get('formula', kind)}>"


class _Result(View):
    """A whole reply, which knows the request that it answers."""

    def __init__(self, reply: Reply, origin: Origin) -> None:
        super().__init__(reply)
        self._origin = origin


class Fit(_Result, parts.Estimates, _Curve):
    """One model fitted to one data set. Its fields are those of the service's reply."""

    coefficients: Floats
    method: str
    equation: str | None
    alternatives: list[dict[str, float]] | None
    knots: Floats | None
    x_origin: float | None
    selection: parts.Selection | None
    predictions: parts.Predictions | None
    # These come only if `include` names them.
    fitted: Floats
    residuals: Floats
    covariance: Floats
    diagnostics: parts.Diagnostics
    history: Floats

    def _stored(self) -> tuple[Reply, Engine]:
        return self._reply.get("fitted_model") or self._origin.fitted_model(), self._origin.engine

    def plot(self, path: str | os.PathLike[str] | None = None, **options: Any) -> Picture:
        """Draw the data, the curve and the residuals; and save them if a .png or .svg is named.

        The options are the query of `/v1/plot`, such as `y_name` and `width`.
        """
        return picture(self._origin.plot, path, options)

    def __repr__(self) -> str:
        return self._origin.report(self._reply)

    def _repr_html_(self) -> str:
        return notebook_html(repr(self), self.plot)


class Member(_Result):
    """One data set of a batch, with either its `fit` or an `error`."""

    id: str | int
    error: parts.Problem | None

    @functools.cached_property
    def fit(self) -> Fit | None:
        return Fit(self._reply["fit"], self._origin) if "fit" in self._reply else None

    def __repr__(self) -> str:
        outcome = curve_text(self._reply["fit"]) if self.error is None else self.error.detail
        return f"<Member {self.id!r}: {outcome}>"


class Batch(_Result):
    """One model fitted to many data sets. `batch[id]` is one's fit; iteration gives `results`."""

    joint: parts.Estimates | None

    @functools.cached_property
    def results(self) -> list[Member]:
        """In the order given."""
        results = self._reply["results"]
        return [Member(result, self._origin.of_member(k)) for k, result in enumerate(results)]

    @functools.cached_property
    def _by_id(self) -> dict[str | int, list[Member]]:
        members: dict[str | int, list[Member]] = {}
        for member in self.results:
            members.setdefault(member.id, []).append(member)
        return members

    def __len__(self) -> int:
        return len(self._reply["results"])

    def __iter__(self) -> Iterator[Member]:
        return iter(self.results)

    def __contains__(self, id: object) -> bool:
        return id in self._by_id

    def __getitem__(self, id: str | int) -> Fit:
        """The fit of the data set with this id. If it has none, its `FitError` is raised."""
        member, *others = self._by_id[id]
        if others:
            raise KeyError(f"Several data sets have the id {id!r}. Take them from results.")
        if member.fit is None:
            raise error_from(member._reply["error"])
        return member.fit

    def plot(self, path: str | os.PathLike[str] | None = None, **options: Any) -> Picture:
        """Draw every fit, overlaid or as a grid; and save them if a .png or .svg is named."""
        return picture(self._origin.plot, path, options)

    def table(self) -> dict[str, NDArray[Any]]:
        """The columns of `?format=csv`, with a row for each data set, as `pandas.DataFrame` takes.

        They are `id`; each parameter's value, and the same name with `_standard_error`, `_low` and
        `_high`; the norms and statistics; `warnings` and `error`. A missing number is NaN.
        """
        return {name: _column(cells) for name, cells in results_table(self._reply).items()}

    def __str__(self) -> str:
        return self._origin.report(self._reply)

    def __repr__(self) -> str:
        """Only the first fits, since a batch may have thousands."""
        first = {**self._reply, "results": self._reply["results"][:_MOST_SHOWN]}
        text = self._origin.report(first)
        more = len(self) - _MOST_SHOWN
        return text if more <= 0 else f"{text}\n\n... and {more:,} more. table() has them all."

    def _repr_html_(self) -> str | None:
        """Drawing fits the batch again, so a large one is drawn only on request."""
        return notebook_html(repr(self), self.plot) if len(self) <= _MOST_SHOWN else None


def _column(cells: list[Cell]) -> NDArray[Any]:
    kinds = {float} if cells and isinstance(cells[0], float) else set(map(type, cells))
    if str in kinds:
        return np.array(cells, object)
    if bool in kinds:
        return np.array(cells, bool)  # A data set with no fit has not converged.
    return np.array(cells, np.int64) if kinds == {int} else as_array(cells)


class Ranked(_Result):
    """A candidate that could be fitted."""

    candidate: int
    model: dict[str, Any]
    aicc: float
    weight: float

    @functools.cached_property
    def fit(self) -> Fit:
        return Fit(self._reply["fit"], self._origin)

    def __repr__(self) -> str:
        return f"<Ranked {self.model}: AICc {self.aicc:.6g}, weight {self.weight:.3g}>"


class Failed(View):
    """A candidate that could not be fitted."""

    candidate: int
    model: dict[str, Any]
    error: parts.Problem


class Comparison(_Result):
    """Several models on one data set."""

    failed: list[Failed]

    @functools.cached_property
    def ranking(self) -> list[Ranked]:
        """Best first."""
        return [Ranked(entry, self._origin.of_candidate(entry)) for entry in self._reply["ranking"]]

    @property
    def best(self) -> Fit:
        """The fit with the lowest AICc."""
        if not self.ranking:
            raise FitError(
                f"No candidate could be fitted. The first: {self.failed[0].error.detail}"
            )
        return self.ranking[0].fit

    def __repr__(self) -> str:
        return ranking_report(self._reply).rstrip("\n")

    def _repr_html_(self) -> str:
        return notebook_html(repr(self), lambda: self.best.plot())
