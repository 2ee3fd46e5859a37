"""What answers requests: this process, or a service."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

#: A request as the service takes it, but with NumPy arrays for its data.
Request: TypeAlias = dict[str, Any]
#: A reply as the service gives it. It may hold NumPy arrays for lists, and NaN for null.
Reply: TypeAlias = Mapping[str, Any]


class Solved(Protocol):
    """A fit that an engine has made, and can say more of."""

    @property
    def reply(self) -> Reply: ...

    def fitted_model(self) -> Reply:
        """The stored model, whether or not the request included it."""

    def plot(self, options: Mapping[str, Any]) -> bytes:
        """`options` are the query of `/v1/plot`."""


class Engine(Protocol):
    """Each method does what the endpoint of its name does, and raises `FitError` for a refusal."""

    def fit(self, request: Request) -> Solved: ...

    def fit_batch(self, request: Request) -> Reply: ...

    def plot_batch(self, request: Request, options: Mapping[str, Any]) -> bytes: ...

    def compare(self, request: Request) -> Reply: ...

    def predict(self, request: Request) -> Reply: ...
