"""Named curves and formulas as they are asked for, with the refusals on the way to a model."""

from dataclasses import dataclass

from fitd.data.observations import Observations, row_error
from fitd.formula.binding import Formula, bind
from fitd.formula.names import MAX_PARAMETERS
from fitd.formula.syntax import TypedFormula, formula_error
from fitd.formula.tokens import words_in
from fitd.models.curves.model import CurveModel
from fitd.models.curves.named import NAMED_CURVES, NamedCurve
from fitd.models.model import ModelSpec, check_size
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, listed

#: Derivatives are as large as x² · y, which must stay below the largest double.
_LARGEST_SIZE = 1e100
#: With its operator, a parameter takes at least about this much of a formula's text.
_CHARACTERS_PER_PARAMETER = 4


class CurveSpec(ModelSpec):
    """A model that is a formula."""

    is_linear = False

    def width(self, columns: int) -> int:
        return columns + 1


@dataclass(frozen=True)
class FormulaSpec(CurveSpec):
    """A formula of the caller's own."""

    text: str
    #: Names that are parameters, whatever they look like.
    declared: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return "formula"

    def expected_parameters(self, rows: int, columns: int) -> int:
        return min(len(self.text) // _CHARACTERS_PER_PARAMETER + 1, MAX_PARAMETERS - 1)

    def declaring(self, parameters: tuple[str, ...]) -> "FormulaSpec":
        return FormulaSpec(self.text, parameters)

    def typed_formula(self, limits: Limits) -> TypedFormula:
        if len(self.text) > limits.max_formula_length:
            raise formula_error(
                f"The formula has {len(self.text)} characters, and the limit is "
                f"{limits.max_formula_length} (FITD_MAX_FORMULA_LENGTH). Shorten it."
            )
        return TypedFormula(self.text, self.declared)

    def check(self, limits: Limits) -> None:
        # Any of its words, such as m²s, may yet turn out to be a column.
        self.typed_formula(limits).parse(words_in(self.text))

    def build(self, data: Observations, limits: Limits) -> CurveModel:
        check_size(len(data.names), 0, limits)
        formula = bind(self.text, data.names, declared=self.declared)
        return curve_model(formula, None, data, limits)


@dataclass(frozen=True)
class NamedSpec(CurveSpec):
    """One of `NAMED_CURVES`."""

    name: str

    @property
    def curve(self) -> NamedCurve:
        return NAMED_CURVES[self.name]

    @property
    def label(self) -> str:
        return self.name

    @property
    def log_x(self) -> bool:
        return self.curve.log_x

    def expected_parameters(self, rows: int, columns: int) -> int:
        return len(self.curve.names)

    def check(self, limits: Limits) -> None:
        """It has no options."""

    def build(self, data: Observations, limits: Limits) -> CurveModel:
        check_one_column(self.name, data)
        curve = self.curve
        if data.survey.low[0] <= 0:
            self._check_domain(data)
        return curve_model(curve.bound, curve, data, limits)

    def _check_domain(self, data: Observations) -> None:
        domain, is_negative = self.curve.domain, data.survey.low[0] < 0
        if domain == "any" or (domain == "non-negative" and not is_negative):
            return
        outside = None
        if data.whole is not None:
            x = data.whole.x[:, 0]
            outside = x < 0 if is_negative else x == 0
        remedy = f"{self.name} needs {domain} x: remove the row, or choose another model."
        raise row_error(data, outside, "is negative" if is_negative else "is 0", remedy)


def curve_model(
    formula: Formula, named: NamedCurve | None, data: Observations, limits: Limits
) -> CurveModel:
    """The formula as a model of these data, if their size and their units allow it."""
    check_units(data)
    check_size(len(formula.names), data.rows.count, limits)
    return CurveModel(formula.names, formula, named, data.names, data.y_scale)


def check_one_column(model_name: str, data: Observations) -> None:
    """Refuse several columns, for a model that takes one."""
    if len(data.names) > 1:
        raise FitError(
            f"{model_name} takes one column, but x has {listed(data.names)}. Send one, or write a "
            "formula.",
            "/x",
            "more than one column",
        )


def check_units(data: Observations) -> None:
    """Refuse data so large or so small that a curve's derivatives would overflow."""
    x_size = max(map(abs, data.survey.low + data.survey.high)) or 1.0
    smallest, largest = 1 / _LARGEST_SIZE, _LARGEST_SIZE
    if not (smallest < x_size < largest and smallest < data.y_scale < largest):
        raise FitError(
            "A curve needs the largest x and y between 1e-100 and 1e100 in size, or its "
            "derivatives overflow. Use other units."
        )
