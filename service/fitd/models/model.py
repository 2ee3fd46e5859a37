"""The interfaces of every model: as it is asked for, as it is solved, and once it is fitted."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.formula.syntax import TypedFormula
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, TooLargeError
from fitd.runtime.memory_limits import source_of


class FittedCurve(Protocol):
    """A fitted model as a function of x, in the caller's units. It needs the data no more."""

    @property
    def values(self) -> Floats:
        """The coefficients that its Jacobian refers to."""

    @property
    def is_periodic(self) -> bool: ...

    @property
    def has_free_power(self) -> bool:
        """Whether x is raised to a fitted power, so that it cannot be negative."""

    def evaluate(self, x: Floats, with_jacobian: bool) -> tuple[Floats, Floats]:
        """At x (rows, columns): the curve, and its Jacobian (values, rows) if that is wanted."""


class Model(Protocol):
    """A model of one data set, in the coordinates in which it is solved.

    Its parameters pass through three forms. `params` are the solvers'. `scaled` ones are
    `transform @ params`, and are what bounds and penalties act on. The caller's `values` are those
    times 2**exponents.
    """

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def is_linear(self) -> bool:
        """Whether the Jacobian is the same for all params."""

    @property
    def has_intercept(self) -> bool:
        """Whether params[0] is a constant term."""

    @property
    def positive(self) -> tuple[str, ...]:
        """The names of its scales, whose Wald intervals are taken on the log scale."""

    @property
    def nonlinear(self) -> tuple[str, ...]:
        """The names of those that do not enter linearly."""

    @property
    def x_origin(self) -> float:
        """The value from which the caller's parameters measure x."""

    @property
    def transform(self) -> Floats: ...

    @property
    def exponents(self) -> Sequence[int]: ...

    @property
    def rounding(self) -> Floats:
        """How much of the length of each of the Jacobian's columns is only the rounding of x."""

    def scaled(self, params: Floats) -> Floats: ...

    def reported(self, scaled: Floats) -> Floats:
        """The caller's parameters in scaled units, from scaled parameters along the first axis.
        They differ only where the bounds act on combinations of the caller's."""

    def moved(self, params: Floats, step: Floats) -> Floats:
        """params + step, in whatever precision the params have."""

    def at(self, x: Floats, params: Floats) -> Floats:
        """The curve at x (rows, columns), in the caller's units."""

    def with_slope(self, x: Floats, params: Floats) -> tuple[Floats, Floats]:
        """The same for one column, and the curve's derivative by that."""

    def residuals(self, block: Block, params: Floats) -> Floats:
        """(y − model) · y_scale."""

    def design(self, block: Block, params: Floats) -> Floats:
        """√w · [Jacobian; the block's y as it is], shaped (params + 1, rows)."""

    def equation(self, params: Floats, values: list[float]) -> str | None:
        """The fitted curve in the formula syntax, if it has a formula."""

    def values_lose_curve(self, values: list[float]) -> bool:
        """Whether the caller's parameters, rounded to doubles, no longer give the fitted curve."""

    def fitted_curve(self, params: Floats) -> FittedCurve: ...

    def curve_covariance_root(self, root: Floats) -> Floats:
        """A root of the params' covariance as one of the fitted curve's `values`."""


class OwnBounds(NamedTuple):
    """[low, high] for one parameter, as its model sets them."""

    #: Beyond these it has no meaning.
    possible: tuple[float, float]
    #: These hold unless the caller's rule says otherwise.
    usual: tuple[float, float]
    #: What a refusal says of a value that is not possible, after the parameter's name.
    requirement: str = ""


class ModelSpec:
    """A model as it is asked for, before any data are seen. Like `Loss`, it is no `ABC`."""

    #: Whether its models are linear in their parameters.
    is_linear: ClassVar[bool]
    #: Whether it penalises its own roughness, and so has coefficients that mean little singly.
    is_smoother: ClassVar[bool] = False

    @property
    @abstractmethod
    def label(self) -> str:
        """What a plot's title calls it."""

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to an automatic choice."""
        return True

    @property
    def is_monotone(self) -> bool:
        """Whether it is held to rise only, or to fall only."""
        return False

    @property
    def has_bounds(self) -> bool:
        """Whether it bounds parameters that the caller cannot name."""
        return False

    @property
    def may_be_line(self) -> bool:
        """Whether, on one column, it is a straight line."""
        return False

    @property
    def log_x(self) -> bool:
        """Whether it is usually drawn on a logarithmic x axis."""
        return False

    @property
    def derived(self) -> Mapping[str, str]:
        """Named formulas of its parameters, which every fit reports beside the caller's."""
        return {}

    def typed_formula(self, limits: Limits) -> TypedFormula | None:
        """The caller's own formula, which may name a file's columns."""
        return None

    def own_bounds(self, data: Observations) -> Mapping[str, OwnBounds]:
        """By name, for the parameters that its model of these data keeps within bounds."""
        return {}

    def declaring(self, parameters: tuple[str, ...]) -> "ModelSpec":
        """The spec, once the caller has listed these names as parameters."""
        return self

    @abstractmethod
    def check(self, limits: Limits) -> None:
        """Refuse what no data could make right."""

    @abstractmethod
    def width(self, columns: int) -> int:
        """About how many values a row becomes in the fit, which sets the size of a block."""

    def expected_parameters(self, rows: int, columns: int) -> int:
        """About how many its model of such data has, for a guess at the cost."""
        return self.width(columns) - 1

    @abstractmethod
    def build(self, data: Observations, limits: Limits) -> Model:
        """The model of these data. It must be settled."""


def check_size(terms: int, rows: int, limits: Limits) -> None:
    """Refuse a model or a design that is beyond the limits."""
    if terms > limits.max_terms:
        raise FitError(
            f"The model has {terms if terms < 10**15 else 'countless'} terms, and the limit is "
            f"{limits.max_terms} ({source_of(limits, 'FITD_MAX_TERMS')}). Send fewer columns, or "
            "lower the degree.",
            "/model",
            "too many terms",
        )
    if terms * rows > limits.max_cells:
        raise TooLargeError(
            f"{rows} rows of {terms} terms make {terms * rows} cells, and the limit is "
            f"{limits.max_cells:.0f} (FITD_MAX_CELLS). Send fewer rows or terms, or fit the data "
            "as a Parquet source."
        )


def with_residuals(block: Block, model: Model, params: Floats) -> Block:
    """The block with its residuals for y."""
    return block._replace(y=model.residuals(block, params))


def linearised(block: Block, model: Model, params: Floats) -> Floats:
    """√w · [Jacobian; residuals], shaped (params + 1, rows)."""
    return model.design(with_residuals(block, model, params), params)


def tangent_rows(block: Block, model: Model, params: Floats, along: Floats | None = None) -> Block:
    """The linear model that is tangent at `params`: x becomes the Jacobian, and y the residuals.

    With `along`, the Jacobian is for steps along its columns.
    """
    residuals = model.residuals(block, params)
    jacobian = model.design(Block(block.x, residuals, np.ones(len(residuals))), params)[:-1]
    if along is not None:
        jacobian = along.T @ jacobian
    return block._replace(x=jacobian.T, y=residuals)


def leverages(block: Block, model: Model, params: Floats, unit_root: Floats) -> Floats:
    """The diagonal of the hat matrix, from K with K Kᵀ = (JᵀWJ)⁻¹."""
    projected = unit_root.T @ model.design(block, params)[:-1]
    return np.einsum("kr,kr->r", projected, projected)
