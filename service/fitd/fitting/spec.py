"""What to fit, apart from the data."""

import math
from collections.abc import Mapping

from fitd.data.dataset import NewPoints
from fitd.fitting.psi import PSI
from fitd.runtime.record import Record


class Polynomial(Record, frozen=True):
    """All terms up to a total degree. The linear model has degree 1; `None` asks for a choice."""

    degree: int | None = 1
    intercept: bool = True
    max_degree: int | None = None


class Curve(Record, frozen=True):
    """A named curve, or `formula` with its text."""

    name: str
    formula: str | None = None


class Loss(Record, frozen=True):
    name: str = "l2"
    tau: float = 0.5
    tuning: float = math.nan
    scale: float | None = None

    @property
    def is_piecewise(self) -> bool:
        return self.name in ("l1", "quantile", "linf")

    @property
    def is_robust(self) -> bool:
        return self.name in PSI


class Penalty(Record, frozen=True):
    """strength · (l1_ratio Σ|β| + (1 − l1_ratio) Σβ²). A strength of `None` asks for a choice."""

    strength: float | None
    l1_ratio: float
    standardize: bool | None = None
    penalize_intercept: bool = False
    folds: int = 10
    seed: int = 0


class MethodChoice(Record, frozen=True):
    name: str = "auto"
    max_iterations: int | None = None
    tolerance: float | None = None
    learning_rate: float | None = None
    initial: str | None = None
    seed: int = 0
    batch_size: int | None = None


class ParameterRule(Record, frozen=True):
    start: float | None = None
    min: float | None = None
    max: float | None = None
    fixed: float | None = None

    @property
    def is_fixed(self) -> bool:
        return self.fixed is not None or (self.min is not None and self.min == self.max)

    @property
    def is_bounded(self) -> bool:
        return not self.is_fixed and (self.min is not None or self.max is not None)


class FitSpec(Record, frozen=True):
    model: Polynomial | Curve = Polynomial()
    loss: Loss = Loss()
    penalty: Penalty | None = None
    method: MethodChoice = MethodChoice()
    parameters: Mapping[str, ParameterRule] = {}
    drop_missing: bool = False
    confidence: float = 0.95
    predict: NewPoints | None = None
    include: frozenset[str] = frozenset()

    @property
    def is_penalised(self) -> bool:
        return self.penalty is not None and self.penalty.strength != 0

    @property
    def is_constrained(self) -> bool:
        if not self.parameters:
            return self.is_penalised
        return self.is_penalised or any(
            r.is_fixed or r.is_bounded for r in self.parameters.values()
        )

    @property
    def chooses(self) -> bool:
        """Whether λ is left to cross-validation."""
        return self.penalty is not None and self.penalty.strength is None
