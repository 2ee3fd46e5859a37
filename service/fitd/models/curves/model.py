"""A formula as the model of one data set."""

import functools

import numpy as np

from fitd.data.rows import Block
from fitd.formula.binding import Formula, bind
from fitd.formula.derivatives import gradient
from fitd.formula.program import Program, evaluate, last_outputs
from fitd.formula.structure import has_free_power, is_periodic
from fitd.formula.syntax import spell_name
from fitd.models.curves.named import NamedCurve
from fitd.models.model import Model
from fitd.runtime.arrays import Floats
from fitd.runtime.memo import memoised
from fitd.runtime.record import Record


class FormulaCurve(Record, frozen=True):
    """A formula at its fitted values, with x measured from `x_origin`."""

    formula: Formula
    values: Floats
    x_origin: float

    @property
    def is_periodic(self) -> bool:
        return is_periodic(self.formula)

    @property
    def has_free_power(self) -> bool:
        return has_free_power(self.formula)

    def evaluate(self, x: Floats, with_jacobian: bool) -> tuple[Floats, Floats]:
        outputs = evaluate(self.formula.program, x - self.x_origin, self.values, with_jacobian)
        return outputs[-1], outputs[:-1]


@functools.lru_cache(256)
def _spelt(names: tuple[str, ...]) -> list[str]:
    return [spell_name(name) for name in names]


@memoised
def _identity(size: int) -> Floats:
    identity = np.eye(size)
    identity.flags.writeable = False
    return identity


@functools.lru_cache(256)
def _slope_program(formula: Formula) -> Program:
    """For the derivative by the first column, and the value. A program has an output for each
    parameter, so the derivative is repeated."""
    graph = formula.graph.copy()
    slopes = gradient(graph, formula.result, range(1)) * len(formula.names)
    return graph.program([*slopes, formula.result])


class CurveModel(Record, frozen=True):
    """A `Model` whose params are the scaled parameters themselves."""

    names: tuple[str, ...]
    formula: Formula
    named: NamedCurve | None
    #: The caller's names of the columns. A named curve's formula calls its column x.
    columns: tuple[str, ...]
    y_scale: float
    x_origin: float = 0.0
    is_linear: bool = False
    has_intercept: bool = False

    @property
    def is_typed(self) -> bool:
        """Whether the formula is the caller's own. One of fitd's is smooth, has one usual form, and
        calls its column x."""
        return self.named is None

    @property
    def positive(self) -> tuple[str, ...]:
        return self.named.positive if self.named else ()

    @property
    def nonlinear(self) -> tuple[str, ...]:
        return tuple(self.names[k] for k in self.formula.nonlinear)

    @property
    def transform(self) -> Floats:
        return _identity(len(self.names))

    @property
    def exponents(self) -> tuple[int, ...]:
        return self.formula.exponents

    @property
    def rounding(self) -> Floats:
        return np.zeros(len(self.names))

    def scaled(self, params: Floats) -> Floats:
        return params

    def reported(self, scaled: Floats) -> Floats:
        return scaled

    def moved(self, params: Floats, step: Floats) -> Floats:
        return params + step

    def measured_from(self, origin: float) -> "CurveModel":
        """The same kind of curve, with x measured from this origin."""
        return self._replace(x_origin=origin)

    def shifted(self, x: Floats) -> Floats:
        """x as the formula takes it."""
        return x - self.x_origin if self.x_origin else x

    def at(self, x: Floats, params: Floats) -> Floats:
        """The curve at x (rows, columns), in the caller's units."""
        return evaluate(self.formula.program, self.shifted(x), params, False)[0]

    def with_slope(self, x: Floats, params: Floats) -> tuple[Floats, Floats]:
        slope, value = last_outputs(_slope_program(self.formula), self.shifted(x), params, 2)
        return value, slope

    def residuals(self, block: Block, params: Floats) -> Floats:
        return (block.y - self.at(block.x, params)) * self.y_scale

    def design(self, block: Block, params: Floats) -> Floats:
        columns = evaluate(self.formula.program, self.shifted(block.x), params, True)
        columns[-1] = block.y / self.y_scale
        columns *= np.sqrt(block.weights) * self.y_scale
        return columns

    def equation(self, params: Floats, values: list[float]) -> str:
        columns = _spelt(self.columns)
        if self.x_origin:
            columns = [f"({columns[0]} {'+' if self.x_origin < 0 else '-'} {abs(self.x_origin)!r})"]
        return self.formula.spell(columns, values)

    def values_lose_curve(self, values: list[float]) -> bool:
        return False

    def fitted_curve(self, params: Floats) -> FormulaCurve:
        # A column may be named like one of a named curve's parameters.
        names = tuple(name + "_" * (name in self.columns) for name in self.names)
        formula = self.formula
        text = formula.text if self.is_typed else formula.written(_spelt(self.columns), names)
        values = np.ldexp(params, self.exponents)
        return FormulaCurve(bind(text, self.columns, names), values, self.x_origin)

    def curve_covariance_root(self, root: Floats) -> Floats:
        return np.ldexp(root.T, self.exponents).T


def as_curve(model: Model) -> CurveModel:
    """For a model that is known to be one."""
    assert isinstance(model, CurveModel)
    return model
