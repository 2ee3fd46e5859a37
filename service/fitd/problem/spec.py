"""What to fit, apart from the data: a request's options, once they are valid."""

from collections.abc import Mapping
from typing import Literal

from fitd.data.dataset import NewPoints, Readings, Rule
from fitd.data.intake import Intake
from fitd.models.linear.polynomial import PolynomialSpec
from fitd.models.model import ModelSpec
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.loss import Loss
from fitd.runtime.record import Record

Intervals = Literal["auto", "profile", "wald"]
StandardErrors = Literal["classical", "hc3", "ar1"]

#: The extras that have a value for each row.
PER_ROW = frozenset({"fitted", "residuals", "diagnostics"})


class Penalty(Record, frozen=True):
    """strength · (l1_ratio Σ|β| + (1 − l1_ratio) Σβ²). A strength of `None` asks for a choice."""

    strength: float | None
    l1_ratio: float
    #: Whether β are the coefficients of unit-variance columns. By default, only for a choice.
    standardize: bool | None = None
    penalize_intercept: bool = False
    folds: int = 10
    seed: int = 0

    @property
    def label(self) -> str:
        return {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, "elastic_net")


class MethodChoice(Record, frozen=True):
    """The method that was asked for, with its options. No name leaves the choice to fitd."""

    name: str | None = None
    max_iterations: int | None = None
    tolerance: float | None = None
    learning_rate: float | None = None
    initial: Literal["zeros", "random"] | None = None
    seed: int = 0
    batch_size: int | None = None


class ErrorsKind(Record, frozen=True):
    """What a kind of standard errors allows for in the noise."""

    allows_unequal_variance: bool = False
    allows_correlation: bool = False

    @property
    def is_sandwich(self) -> bool:
        """Whether they take from the residuals what the loss would otherwise assume."""
        return self.allows_unequal_variance or self.allows_correlation


_ERRORS_KINDS: dict[StandardErrors, ErrorsKind] = {
    "classical": ErrorsKind(),
    "hc3": ErrorsKind(allows_unequal_variance=True),
    "ar1": ErrorsKind(allows_correlation=True),
}


class ParameterRule(Record, frozen=True):
    """What the caller knows of one parameter."""

    start: float | None = None
    min: float | None = None
    max: float | None = None
    fixed: float | None = None
    #: Which of "min" and "max" the model has set, where the caller gave none.
    own_bounds: tuple[str, ...] = ()

    @property
    def is_fixed(self) -> bool:
        return self.fixed is not None or (self.min is not None and self.min == self.max)

    @property
    def is_bounded(self) -> bool:
        return not self.is_fixed and (self.min is not None or self.max is not None)


class FitSpec(Record, frozen=True):
    """All the options of a fit. The members of a batch share one."""

    model: ModelSpec = PolynomialSpec()
    loss: Loss = SquaredError()
    penalty: Penalty | None = None
    method: MethodChoice = MethodChoice()
    parameters: Mapping[str, ParameterRule] = {}
    drop_missing: bool = False
    confidence: float = 0.95
    predict: NewPoints | Readings | None = None
    include: frozenset[str] = frozenset()
    standard_errors: StandardErrors = "classical"
    intervals: Intervals = "auto"
    #: Formulas of the parameters, by name.
    derived: Mapping[str, str] = {}
    #: [low, high] of the one column, outside which rows do not count.
    x_range: tuple[float, float] | None = None
    #: For a table: by the name of a role, a number or a rule that stands in for its column.
    for_all_rows: Mapping[str, float | Rule] = {}
    #: The names of the parameters that a batch's members share, if they are one joint fit.
    shared: tuple[str, ...] | None = None

    @property
    def errors(self) -> ErrorsKind:
        return _ERRORS_KINDS[self.standard_errors]

    @property
    def intake(self) -> Intake:
        counting = self.loss if isinstance(self.loss, Likelihood) else None
        return Intake(self.drop_missing, self.x_range, counting)

    @property
    def label(self) -> str:
        """The model, with any loss and penalty but the usual, as a plot's title names them."""
        parts = [self.model.label]
        if not isinstance(self.loss, SquaredError):
            parts.append(self.loss.name)
        if self.penalty:
            parts.append(self.penalty.label)
        return ", ".join(parts)

    @property
    def is_penalised(self) -> bool:
        return self.model.is_smoother if self.penalty is None else self.penalty.strength != 0

    @property
    def l1_ratio(self) -> float | None:
        """The lasso's share of the penalty, or `None` if there is no penalty."""
        if not self.is_penalised:
            return None
        return self.penalty.l1_ratio if self.penalty else 0.0

    @property
    def has_bounds(self) -> bool:
        if not self.parameters:
            return self.model.has_bounds
        return any(rule.is_bounded for rule in self.parameters.values())

    @property
    def fixed_count(self) -> int:
        return sum(rule.is_fixed for rule in self.parameters.values()) if self.parameters else 0

    @property
    def is_constrained(self) -> bool:
        """Whether there is a penalty, a bound or a fixed value."""
        return self.is_penalised or self.has_bounds or self.fixed_count > 0

    @property
    def chooses_strength(self) -> bool:
        """Whether λ is left to cross-validation."""
        return self.penalty is not None and self.penalty.strength is None

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to an automatic choice."""
        return self.model.is_settled and not self.chooses_strength

    def with_strength(self, strength: float) -> "FitSpec":
        if self.penalty is None:
            return self
        return self._replace(penalty=self.penalty._replace(strength=strength))
