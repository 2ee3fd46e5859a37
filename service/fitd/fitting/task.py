"""One fit in progress: what is asked, and what has been found."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.data.survey import Sums
from fitd.fitting.results import FittedModel, Notice
from fitd.fitting.spec import FitSpec
from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record
from fitd.solvers.solution import Control, Solution


class Model(Protocol):
    """A model of one data set, in the coordinates in which it is solved.

    Its parameters pass through three forms. `params` are the solvers'. `scaled` ones are
    `transform @ params`. The caller's are those times 2**exponents.
    """

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def is_linear(self) -> bool: ...

    @property
    def has_intercept(self) -> bool:
        """Whether params[0] is a constant term."""

    @property
    def transform(self) -> Floats: ...

    @property
    def exponents(self) -> Sequence[int]: ...

    @property
    def noise(self) -> Floats:
        """How much of each of the Jacobian's columns is only the rounding of x."""

    def scaled(self, params: Floats) -> Floats: ...

    def moved(self, params: Floats, step: Floats) -> Floats: ...

    def residuals(self, block: Block, params: Floats) -> Floats:
        """(y − model) · y_scale."""

    def design(self, block: Block, params: Floats) -> Floats:
        """√w · [Jacobian; the block's y as it is], shaped (params + 1, rows)."""

    def equation(self, task: "Task", outcome: "Outcome", warnings: list[Notice]) -> str: ...

    def store(self, params: Floats, root: Floats | None, stored: FittedModel) -> None:
        """Fill in the curve, its values and their covariance's root."""


#: The scaled parameters that are fixed, on a bound, or set to zero by the lasso, by index.
Held = Mapping[int, float]


def with_residuals(block: Block, model: Model, params: Floats) -> Block:
    return Block(block.x, model.residuals(block, params), block.weights, block.start)


def linearised(block: Block, model: Model, params: Floats) -> Floats:
    """√w · [Jacobian; residuals]."""
    return model.design(with_residuals(block, model, params), params)


class Constraints(NamedTuple):
    """On the scaled parameters b: lower ≤ b ≤ upper, and a penalty ‖ridge · b‖² + lasso · |b|."""

    lower: Floats
    upper: Floats
    ridge: Floats
    lasso: Floats

    def penalty(self, scaled: Floats) -> float:
        shrunk = self.ridge * scaled
        return float(shrunk @ shrunk + self.lasso @ abs(scaled))


class Task(Record, frozen=True):
    spec: FitSpec
    data: Observations
    model: Model
    constraints: Constraints | None
    control: Control


class Precision(Record, frozen=True):
    """How well the data pin the parameters down."""

    #: The factor of [Jacobian | residuals], and K with K Kᵀ the params' covariance for unit noise.
    factor: Floats
    root: Floats
    #: The standard errors of the caller's parameters for unit noise, or NaN.
    unit_errors: list[float]
    rank: int
    #: The rank, or under a penalty the effective number of parameters.
    estimated: float
    condition: float
    unidentified: Sequence[int] = ()


class Outcome(Record, frozen=True):
    solution: Solution
    method: str
    #: The caller's parameters.
    values: list[float]
    held: Held
    sums: Sums
    precision: Precision
    #: The loss and the penalty, in the task's scaled units.
    objective: float
    #: For losses other than l2: a root that includes the noise, and the residuals' scale.
    covariance_root: Floats | None = None
    scale: float = math.nan
