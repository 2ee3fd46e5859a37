"""The bodies that the endpoints take."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from fitd.data.dataset import Dataset, NewNoise, NewPoints, Readings
from fitd.data.roles import ROLES
from fitd.models.curves.named import NAMED_CURVES
from fitd.objectives.weight_rule import WeightRule
from fitd.problem.spec import FitSpec, Intervals, StandardErrors
from fitd.runtime.errors import FitError
from fitd.schema.arrays import (
    ElementError,
    Explanatory,
    Numbers,
    NumbersOrOne,
    NumbersOrRule,
    Range,
    StoredExplanatory,
)
from fitd.schema.options import Loss, Method, Model, ParameterOptions, Penalty, Strict
from fitd.schema.stored import FittedModel
from fitd.schema.validation import explain

Extra = Literal["fitted", "residuals", "covariance", "diagnostics", "history", "fitted_model"]
Confidence = Annotated[float, Field(gt=0, lt=1)]
Formulas = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=100)], str], Field(max_length=100)
]

_DEFAULT = FitSpec()
_ROLE_NAMES = [role.name for role in ROLES]
_POLYNOMIALS: list[Any] = ["linear", *({"type": "polynomial", "degree": n} for n in (2, 3))]


class _Noise(Strict):
    weights: NumbersOrRule | None = None
    """The new readings' relative weights, as in a fit. By default the fit's formula, if any."""
    sigma: NumbersOrOne | None = None
    """Their standard deviations, as in a fit. By default the fit's, if that was one number."""
    trials: NumbersOrOne | None = None
    """Their binomial trials, as in a fit. By default the fit's, if all its rows had the same."""

    def to_noise(self) -> NewNoise:
        return NewNoise(self.weights, self.sigma, self.trials)


class Points(_Noise):
    """Either `x` to evaluate the fitted curve at, or `y` to invert it at."""

    x: Explanatory | None = None
    """Where to evaluate the curve, shaped like the fit's `x`."""
    y: Numbers | None = None
    """Readings for which to find every x. The model must have one column."""

    def to_asked(self, within: str = "") -> NewPoints | Readings:
        if self.x is not None and self.y is None:
            return NewPoints(self.x, self.to_noise())
        if self.y is not None and self.x is None:
            return Readings(self.y, self.to_noise())
        raise FitError(
            f'{within or "The body"} takes either "x", to evaluate the model, or "y", to invert '
            "it. Send one of them.",
            f"/{within or 'x'}",
        )


class Data(Strict):
    weights: NumbersOrRule | None = None
    """Relative weights, one a row, each at least 0. Rows of weight 0 count nowhere. Or a formula of
    the columns, `y` and `fitted`, such as "1/y^2"."""
    sigma: NumbersOrOne | None = None
    """Absolute standard deviations above 0: one a row, or one for all rows and for new points. Not
    together with `weights`."""
    x_sigma: NumbersOrOne | None = None
    """Standard deviations of the one column of `x`: one a row, or one for all. It needs `sigma`."""
    trials: NumbersOrOne | None = None
    """Under the binomial loss, how many trials each y is out of: one a row, or one for all. By
    default 1."""
    x: Explanatory
    """Numbers (column `x`), rows (columns `x1`, `x2`, …) or an object of named columns. A column
    of ISO 8601 dates is read as Unix seconds, in UTC where it has no offset."""
    y: Numbers
    """The values to fit, one a row."""

    def to_dataset(self) -> Dataset:
        return Dataset(self.x, self.y, self.weights, self.sigma, self.x_sigma, self.trials)


class Candidate(Strict):
    """A model, with its penalty and what is known of its parameters."""

    model: Model | None = None
    """What to fit. By default `linear`."""
    penalty: Penalty | None = None
    """What is added to the loss to shrink the coefficients. By default nothing."""
    parameters: dict[str, ParameterOptions] | None = None
    """Starts, bounds and fixed values, by parameter name."""


class _Reporting(Strict):
    missing: Literal["error", "drop"] = "error"
    """What to do with rows that hold a null."""
    range: Range | None = None
    """[low, high] of the one column, ends included, with null for an open end. Rows outside it
    count nowhere."""
    confidence: Confidence = 0.95
    """The level of all intervals."""
    intervals: Intervals = "auto"
    """`profile` follows the objective itself, and `wald` is value ± t · standard error. `auto`
    gives the profile wherever the two would differ much."""
    standard_errors: StandardErrors = "classical"
    """`hc3` allows for unequal scatter, and `ar1` for noise that is correlated from each row to the
    next along x. The coefficients do not change."""
    derived: Formulas | None = Field(default=None, examples=[{"half_life": "log(2)/k"}])
    """Named formulas of the parameters, to be given with errors and intervals. A name such as x^2
    goes in backticks."""
    predict: Points | None = None
    """New points at which to evaluate the fit, or readings whose x are wanted, with intervals."""
    include: Annotated[list[Extra], Field(fail_fast=True)] | None = None
    """Further parts of the reply."""


class FitOptions(_Reporting, Candidate):
    """Everything in a fit request but the data."""

    loss: Loss | None = None
    """What to minimise. By default `l2`, least squares."""
    method: Method | None = None
    """The algorithm. By default `auto`, the fastest that is accurate on these data."""

    def to_spec(self) -> FitSpec:
        model = self.model.to_spec() if self.model else _DEFAULT.model
        return FitSpec(
            model.declaring(tuple(self.parameters or ())),
            self.loss.to_spec() if self.loss else _DEFAULT.loss,
            self.penalty.to_spec() if self.penalty else None,
            self.method.to_spec() if self.method else _DEFAULT.method,
            {name: rule.to_spec() for name, rule in (self.parameters or {}).items()},
            self.missing == "drop",
            self.confidence,
            self.predict.to_asked("predict") if self.predict else None,
            frozenset(self.include or ()),
            standard_errors=self.standard_errors,
            x_range=self.range,
            intervals=self.intervals,
            derived=self.derived or {},
        )


class _BatchOptions(FitOptions):
    shared: Annotated[list[str], Field(max_length=2_000, fail_fast=True)] | None = None
    """Makes the data sets one fit, in which these parameters have one value for all. An empty list
    shares only the variance of the noise."""

    def to_spec(self) -> FitSpec:
        shared = None if self.shared is None else tuple(self.shared)
        return super().to_spec()._replace(shared=shared)


class _CommonNoise(Strict):
    weights: str | None = None
    """A formula of the x columns, `y` and `fitted`, in place of a column of weights."""
    sigma: float | None = None
    """The standard deviation of every y, in place of a column."""
    x_sigma: float | None = None
    """The standard deviation of every x, in place of a column."""
    trials: float | None = None
    """The binomial trials of every row, in place of a column."""

    def with_noise(self, spec: FitSpec) -> FitSpec:
        given = {name: getattr(self, name) for name in _ROLE_NAMES}
        for_all_rows = {
            name: WeightRule(value) if isinstance(value, str) else float(value)
            for name, value in given.items()
            if value is not None
        }
        return spec._replace(for_all_rows=for_all_rows)


class TableOptions(_CommonNoise, _BatchOptions):
    """The options of a fit to a file or a source, whose rows may have their noise in common."""

    def to_spec(self) -> FitSpec:
        return self.with_noise(super().to_spec())


class FitRequest(FitOptions, Data):
    """One model and one data set."""


Id = str | Annotated[int, Field(ge=-(2**63), lt=2**63)]


@with_config(Strict.model_config)
class BatchMember(TypedDict):
    """One data set of a batch."""

    # Not a model, since making thousands of those would take a tenth of a batch's time.
    weights: NotRequired[NumbersOrRule | None]
    """Relative weights, as in a fit."""
    sigma: NotRequired[NumbersOrOne | None]
    """Absolute standard deviations, as in a fit."""
    x_sigma: NotRequired[NumbersOrOne | None]
    """Standard deviations of x, as in a fit."""
    trials: NotRequired[NumbersOrOne | None]
    """Binomial trials, as in a fit."""
    id: NotRequired[Id | None]
    """Your name for it, which comes back with its result. By default its index."""
    x: NotRequired[Explanatory | None]
    """As in a fit. By default the batch's shared `x`."""
    y: Numbers
    """The values to fit, one a row."""


def _member_or_error(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Keep a bad member's error as its result, so that it cannot sink the others."""
    try:
        return validate(value)
    except ValidationError as error:
        if not isinstance(value, dict):
            return None, FitError('A data set should be an object, with "y".', "")
        name = value.get("id")
        usable = isinstance(name, str) or (type(name) is int and abs(name) < 2**63)
        return (name if usable else None), explain(error, value)


class BatchRequest(_BatchOptions):
    """One model and many data sets."""

    x: Explanatory | None = None
    """The `x` of every data set that has none of its own."""
    datasets: list[Annotated[BatchMember, WrapValidator(_member_or_error)]] = Field(min_length=1)
    """The data sets, which may differ in length."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_members_fields(cls, document: Any) -> Any:
        for name in ("y", *_ROLE_NAMES):
            if isinstance(document, dict) and name in document:
                advice = 'belongs to each data set of a batch. Put it in each item of "datasets"'
                raise ElementError(advice, name)
        return document

    def to_members(self) -> list[tuple[Id, Dataset | FitError]]:
        members: list[tuple[Id, Dataset | FitError]] = []
        shared = self.x
        data: Dataset | FitError
        for index, member in enumerate(self.datasets):
            if isinstance(member, tuple):
                name, data = member
            elif x := member.get("x") or shared:
                name = member.get("id")
                data = Dataset(x, member["y"], *map(member.get, _ROLE_NAMES))  # type: ignore[arg-type]
            else:
                name = member.get("id")
                data = FitError(
                    '"x" is missing. Give one here, or a shared one to the batch.', "/x"
                )
            members.append((index if name is None else name, data))
        return members


class _Comparing(_Reporting):
    candidates: (
        Annotated[list[Candidate], Field(min_length=1, max_length=100, fail_fast=True)] | None
    ) = None
    """By default, low-degree polynomials and every named curve."""

    def for_columns(self, count: int) -> list[tuple[dict[str, Any], FitSpec]]:
        """Each one's model as a fit request takes it, and its spec."""
        defaults = _POLYNOMIALS + list(NAMED_CURVES) * (count == 1)
        shared = {name: getattr(self, name) for name in _Reporting.model_fields}
        return [
            (
                each.model.model_dump(exclude_unset=True) if each.model else {"type": "linear"},
                FitOptions.model_construct(**shared, **dict(each)).to_spec(),
            )
            for each in self.candidates or [Candidate(model=model) for model in defaults]
        ]


class CompareRequest(_Comparing, Data):
    """One data set and several models, each fitted by least squares."""

    def to_candidates(self) -> list[tuple[dict[str, Any], FitSpec]]:
        return self.for_columns(len(self.x.names))


class TableCompareOptions(_CommonNoise, _Comparing):
    """The options of a comparison on a file."""

    def to_spec(self) -> FitSpec:
        """What the candidates have in common, which decides how the table is read."""
        return self.with_noise(FitSpec(drop_missing=self.missing == "drop"))


class PredictRequest(Points):
    """A stored fit, and either `x` to evaluate it at or `y` to invert it at."""

    fitted_model: FittedModel
    """As a fit gave it, when asked with `"include": ["fitted_model"]`."""
    x: StoredExplanatory | None = None
    """Where to evaluate the curve, shaped like the fit's `x`."""
    confidence: Confidence | None = None
    """The level of the intervals. By default the fit's."""
