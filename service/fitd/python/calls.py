"""The calls that `fitd` and a `Client` both have."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from fitd.python import arrays, requests
from fitd.python.engine import Engine
from fitd.python.origin import Origin
from fitd.python.results import Batch, Comparison, Fit, Model
from fitd.runtime.errors import MalformedError


class Calls:
    """Each turns its arguments into a request, and wraps the engine's reply."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def fit(self, x: Any, y: Any, **options: Any) -> Fit:
        """Fit one model to one data set.

            fit(dose, response, model="four_pl", loss="huber", parameters={"bottom": {"min": 0}})

        Args:
            x: Numbers or dates; a matrix with a row for each point; or a frame or a dictionary of
                named columns.
            y: A number for each point. NaN is a missing value.
            **options: The other fields of a request to `/v1/fit`, such as `model`, `loss`,
                `penalty`, `method`, `parameters`, `weights`, `sigma`, `missing` and `include`.

        Raises:
            FitError: The request cannot be answered. The message names the place and the remedy.
        """
        request = requests.fit_request(x, y, options)
        solved = self._engine.fit(request)
        return Fit(solved.reply, Origin(self._engine, request, arrays.name_of(y) or "y", solved))

    def fit_batch(self, x: Any = None, y: Any = None, **options: Any) -> Batch:
        """Fit one model to many data sets. A bad one gets an error, and affects no other.

            fit_batch(dose, plate, model="four_pl")
            fit_batch(datasets=[{"id": "a", "x": t1, "y": y1}, {"id": "b", "x": t2, "y": y2}])

        Args:
            x: The x of every data set; or a matrix shaped like y, with a row for each.
            y: A matrix with a row for each data set; or a frame or a dictionary with a column for
                each, whose names become their ids.
            **options: The other fields of a request to `/v1/fit/batch`. `weights`, `sigma` and
                the like are shaped like y, or else are the same for each data set.
        """
        request = requests.batch_request(x, y, options)
        return Batch(self._engine.fit_batch(request), Origin(self._engine, request))

    def compare(self, x: Any, y: Any, **options: Any) -> Comparison:
        """Fit several models to one data set, and rank them by AICc.

            compare(t, signal, candidates=[{"model": "linear"}, {"model": "exponential"}]).best

        The options are the other fields of a request to `/v1/compare`. With no `candidates`,
        low-degree polynomials and every named curve are tried.
        """
        request = requests.fit_request(x, y, options, copy_all=True)
        origin = Origin(self._engine, request, arrays.name_of(y) or "y")
        return Comparison(self._engine.compare(request), origin)

    def load(self, stored: Mapping[str, Any] | str | bytes | os.PathLike[str]) -> Model:
        """A stored model, with which to predict and invert.

        Args:
            stored: A `fitted_model`, or a reply that holds one: as a dictionary, as JSON, or as
                the path of a file of JSON, such as `Fit.save` writes.
        """
        document = stored if isinstance(stored, Mapping) else _read_json(stored)
        if isinstance(document, Mapping):
            document = document.get("fitted_model", document)
        request = requests.read_fields({"fitted_model": document, "x": []})
        self._engine.predict(request)  # A damaged model is refused now, not at its first use.
        return Model(request["fitted_model"], self._engine)


def _read_json(source: str | bytes | os.PathLike[str]) -> Any:
    if isinstance(source, bytes) or (isinstance(source, str) and source.lstrip().startswith("{")):
        text = source
    else:
        text = Path(source).read_bytes()
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise MalformedError(f"The stored model is not JSON: {error}. Save it again.") from None
